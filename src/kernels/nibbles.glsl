// Weights of fewer than 8 bits, two at a time, in float16. A pair of values is laid into the
// significands of a power of two, from which that number and the zero point are then taken away.
// All of this is exact.
//
// A `coding` has the low bits, the high bits and the table of an ir::Coding, and an `octet` has the
// low and the high bits of eight weights.

#define NONLINEAR 1
#define FLOAT4 2

// An instruction that does both "and" and "or" has room for one constant, so the other must not
// look like one.
#define IN_REGISTER(bits) (bits - 1u + gl_NumWorkGroups.z)

// No level is further than this from its zero point.
float nibbles_unit(const ivec3 coding) {
  return coding.z == NONLINEAR ? 128.0 : coding.z == FLOAT4 ? 8.0 : float(1 << coding.x + coding.y);
}

// What to take away for a zero point, from the significands of 16.0 and of 1.0.
f16vec2 nibbles_offsets(const ivec3 coding, float zero) {
  return f16vec2(vec2(16.0, 1.0) + zero / nibbles_unit(coding));
}

// The i-th pair of fields of that width, moved up or down to the bit `to` of each half.
uint nibbles_moved(uint word, const int i, const int width, const int to) {
  return (to >= i * width ? word << to - i * width : word >> i * width - to) & ((1u << width) - 1u << to) * 0x10001u;
}

// The i-th pair of an octet, less the zero point, in units.
f16vec2 nibbles_pair(const ivec3 coding, ivec2 octet, const int i, f16vec2 offsets) {
  uint low = uint(octet.x);
  if (coding.z == FLOAT4) {
    // Taken for normal floats, 0 and 0.5 come out as 0.5 and 0.75.
    f16vec2 size = unpackFloat2x16((nibbles_moved(low, i, 4, 9) & 0x0e000e00u) + 0x2c002c00u);
    size = min(size, fma(size, f16vec2(2.0), f16vec2(-0.125)));
    return unpackFloat2x16(packFloat2x16(size) | low << 12 - 4 * i & 0x80008000u);
  }
  uint bits;
  float16_t offset = offsets.y;
  if (coding.z == NONLINEAR) {
    bits = (levels_raised(levels_nibble(octet.x, 2 * i)) | levels_raised(levels_nibble(octet.x, 2 * i + 1)) << 16) << 2 | 0x40004000u;
    offset = float16_t(3.0);
  } else if (coding.xy == ivec2(4, 0)) {
    // One shift serves two pairs.
    uint shifted = i < 2 ? low << 2 : low >> 6;
    bits = i % 2 == 0 ? shifted & 0x003c003cu | IN_REGISTER(0x4c004c00u) : shifted & 0x03c003c0u | IN_REGISTER(0x3c003c00u);
    offset = offsets[i % 2];
  } else {
    bits = nibbles_moved(low, i, coding.x, 10 - coding.x - coding.y) | IN_REGISTER(0x3c003c00u);
    if (coding.y > 0) bits |= nibbles_moved(uint(octet.y), i, coding.y, 10 - coding.y);
  }
#if PRECISE_IS_FREE
  precise
#endif
  f16vec2 pair = unpackFloat2x16(bits) - offset;
  return pair;
}

// Eight weights.
uvec4 nibbles_decode(const ivec3 coding, ivec2 octet, float zero, float scale, float offset) {
  f16vec2 offsets = nibbles_offsets(coding, zero);
  f16vec2 scaling = f16vec2(vec2(clamp(scale * nibbles_unit(coding), -65504.0, 65504.0), offset));
  uvec4 pack;
  [[unroll]] for (int i = 0; i < 4; ++i) pack[i] = packFloat2x16(fma(nibbles_pair(coding, octet, i, offsets), scaling.xx, scaling.yy));
  return pack;
}

// Adds the products with eight inputs. No weight exceeds 1, so a few dozen products do not overflow
// unless the inputs nearly do.
f16vec2 nibbles_dot(const ivec3 coding, ivec2 octet, float zero, uvec4 inputs, f16vec2 acc) {
  f16vec2 offsets = nibbles_offsets(coding, zero);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    acc = fma(nibbles_pair(coding, octet, i, offsets), unpackFloat2x16(inputs[i]), acc);
  }
  return acc;
}

// Adds the inputs alone.
f16vec2 nibbles_sum(uvec4 inputs, f16vec2 acc) {
  return acc + ((unpackFloat2x16(inputs.x) + unpackFloat2x16(inputs.y)) + (unpackFloat2x16(inputs.z) + unpackFloat2x16(inputs.w)));
}

float nibbles_total(f16vec2 acc) { return float(acc.x) + float(acc.y); }
