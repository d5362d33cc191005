// What every kernel starts with.

#if PRESERVE_NAN
// SignedZeroInfNanPreserve for 32-bit floats; without it a driver may assume that there are none.
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);
#endif

#if ROUNDS_HALVES
// RoundingModeRTE and DenormPreserve for 16-bit floats. glslang keeps one width for each mode, so
// the mode above cannot be given for these too.
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4467], 4462, 16);
#if KEEPS_SMALL_HALVES
spirv_execution_mode(capabilities = [4464], 4459, 16);
#endif
#endif

#if SUBGROUP > 1
// Vulkan does not say how lanes map to invocation ids, so threads are numbered by lane.
#define THREAD int(gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID)
#else
#define THREAD int(gl_LocalInvocationIndex)
#endif

#if defined(ROW_WORDS)
#define GROUP group_of_row
#define SPARE_GROUP false
#elif defined(GROUPS)
// There are more workgroups than one axis takes, and those that fill up the last row do nothing.
#define GROUP (FIRST_GROUP + int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x))
#define SPARE_GROUP (GROUP >= GROUPS)
#else
#define GROUP (FIRST_GROUP + int(gl_WorkGroupID.x))
#define SPARE_GROUP false
#endif

// For operands that are not negative. Unsigned division is the cheaper one.
#define udiv(a, b) int(uint(a) / uint(b))
#define umod(a, b) int(uint(a) % uint(b))
#define ceil_div(a, b) (((a) + (b) - 1) / (b))

// For a positive divisor. GLSL leaves / and % of negative numbers open.
int floor_div(int a, int b) { return a < 0 ? ~udiv(~a, b) : udiv(a, b); }
int floor_mod(int a, int b) { return a - floor_div(a, b) * b; }

// The address of the element `index`, where each takes `bytes`.
uvec2 address_at(uvec2 base, int index, uint bytes) {
  uvec2 offset;
  umulExtended(uint(index), bytes, offset.y, offset.x);
  uint low = base.x + offset.x;
  return uvec2(low, base.y + offset.y + uint(low < offset.x));
}

// Replaces a word by `updated`, an expression of its present value `seen`.
#define UPDATE_WORD(word, updated) \
  for (uint seen = word;;) { \
    uint found = atomicCompSwap(word, seen, updated); \
    if (found == seen) break; \
    seen = found; \
  }

bool is_nan(float x) { return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }

int to_uint8(int x) { return x & 0xff; }
int to_uint16(int x) { return x & 0xffff; }
// For an offset that varies, where NVIDIA's bitfieldExtract can err.
uint field_of(uint word, int offset, int bits) { return (word >> offset) & (~0u >> (32 - bits)); }
int field_of(int word, int offset, int bits) { return (word << (32 - bits - offset)) >> (32 - bits); }
uint with_field(uint word, uint field, int offset, int bits) {
  uint mask = (~0u >> (32 - bits)) << offset;
  return (word & ~mask) | ((field << offset) & mask);
}

int to_int8(int x) { return bitfieldExtract(x, 0, 8); }
int to_int16(int x) { return bitfieldExtract(x, 0, 16); }

// Rounds to nearest even, to a float whose lowest `dropped` bits are zero.
uint rounded_bits(float x, int dropped) {
  uint bits = floatBitsToUint(x);
  uint kept = (bits + (1u << (dropped - 1)) - 1u + (bits >> dropped & 1u)) >> dropped << dropped;
  return is_nan(x) ? 0x7fc00000u : kept;
}

// The half `i` of one word, with the half `j` of another above it.
uint join_halves(uint low, const int i, uint high, const int j) {
  return (i == 0 ? low & 0xffffu : low >> 16) | (j == 0 ? high << 16 : high & 0xffff0000u);
}

vec2 unpack_bfloats(uint word) { return uintBitsToFloat(uvec2(word << 16, word & 0xffff0000u)); }
// Converting to bfloat16_t would not do: NVIDIA's driver rounds that toward zero.
uint pack_bfloats(float low, float high) { return rounded_bits(low, 16) >> 16 | rounded_bits(high, 16); }
float to_bfloat16(float x) { return uintBitsToFloat(rounded_bits(x, 16)); }

// Below its normal numbers, float16 has the multiples of 2^-24.
#define IS_SMALL_HALF(x) (abs(x) < 6.103515625e-5)
#define SMALL_HALF(x) (roundEven(x * 16777216.0) * (1.0 / 16777216.0))

#if PACKS_TO_NEAREST
uint pack_halves(float low, float high) { return packHalf2x16(vec2(low, high)); }
float to_float16(float x) { return unpackHalf2x16(pack_halves(x, 0.0)).x; }
#elif ROUNDS_HALVES
uint pack_halves(float low, float high) { return packFloat2x16(f16vec2(vec2(low, high))); }
float to_float16(float x) {
  float rounded = unpackHalf2x16(pack_halves(x, 0.0)).x;
  return KEEPS_SMALL_HALVES == 0 && IS_SMALL_HALF(x) ? SMALL_HALF(x) : rounded;
}
#else
// packHalf2x16 may round toward zero, so it is given only values that it can hold exactly.
float to_float16(float x) {
  if (IS_SMALL_HALF(x)) return SMALL_HALF(x);
  uint infinity = (floatBitsToUint(x) & 0x80000000u) | 0x7f800000u;
  return uintBitsToFloat(abs(x) >= 65520.0 ? infinity : rounded_bits(x, 13));
}
#if PACKS_INFINITIES
uint pack_halves(float low, float high) {
  return packHalf2x16(vec2(to_float16(low), to_float16(high)));
}
#else
uint half_bits(float x) {
  uint bits = floatBitsToUint(to_float16(x));
  uint special = (bits >> 16 & 0x8000u) | (bits >> 13 & 0x7fffu);
  return (bits & 0x7f800000u) == 0x7f800000u ? special : packHalf2x16(vec2(uintBitsToFloat(bits), 0.0));
}
uint pack_halves(float low, float high) { return half_bits(low) | half_bits(high) << 16; }
#endif
#endif

