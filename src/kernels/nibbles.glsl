// 4-bit weights two at a time, in float16. A pair of values is laid into the significands of 16.0
// or of 1.0, from which that number and the zero point are then taken away. All of this is exact.

// What to take away for a zero point, in the two cases.
f16vec2 nibbles_offsets(float zero) { return f16vec2(vec2(16.0, 1.0) + zero / 16.0); }

// The i-th pair of a word, less the zero point, in sixteenths.
f16vec2 nibbles_pair(uint word, const int i, f16vec2 offsets) {
  uint shifted = i < 2 ? word << 2 : word >> 6;
  uint bits = i % 2 == 0 ? shifted & 0x003c003cu | 0x4c004c00u : shifted & 0x03c003c0u | 0x3c003c00u;
#if PRECISE_IS_FREE
  precise
#endif
  f16vec2 pair = unpackFloat2x16(bits) - offsets[i % 2];
  return pair;
}

// Eight weights.
uvec4 nibbles_decode(int word, float zero, float scale) {
  f16vec2 offsets = nibbles_offsets(zero);
  float16_t times = float16_t(min(scale * 16.0, 65504.0));
  uvec4 pack;
  [[unroll]] for (int i = 0; i < 4; ++i) pack[i] = packFloat2x16(nibbles_pair(uint(word), i, offsets) * times);
  return pack;
}

// Adds the products with eight inputs. No weight exceeds 1, so a few dozen products do not overflow
// unless the inputs nearly do.
f16vec2 nibbles_dot(int word, float zero, uvec4 inputs, f16vec2 acc) {
  f16vec2 offsets = nibbles_offsets(zero);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    acc = fma(nibbles_pair(uint(word), i, offsets), unpackFloat2x16(inputs[i]), acc);
  }
  return acc;
}

float nibbles_total(f16vec2 acc, float scale) { return (float(acc.x) + float(acc.y)) * (scale * 16.0); }
