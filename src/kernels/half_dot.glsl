// With HALF_DOT, add_dot(a, b, acc) adds the two products of two words of float16 to a float32. At
// 2, it is emulated.

#if HALF_DOT == 1
spirv_instruction(extensions = ["SPV_VALVE_mixed_float_dot_product"], capabilities = [6912], id = 6916)
float dot_into_float(f16vec2 a, f16vec2 b, float acc);  // OpFDot2MixAcc32VALVE
float add_dot(uint a, uint b, float acc) { return dot_into_float(unpackFloat2x16(a), unpackFloat2x16(b), acc); }
#elif HALF_DOT == 2
float add_dot(uint a, uint b, float acc) { return acc + dot(unpackHalf2x16(a), unpackHalf2x16(b)); }
#endif

// The products of one word with each of four.
vec4 add_products(vec4 acc, uint a, uvec4 b) {
#if HALF_DOT
  [[unroll]] for (int j = 0; j < 4; ++j) acc[j] = add_dot(a, b[j], acc[j]);
  return acc;
#else
  return fma(vec4(uintBitsToFloat(a)), uintBitsToFloat(b), acc);
#endif
}
