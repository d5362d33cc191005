// float8, as PyTorch converts it: to nearest even. What is too large becomes the largest e4m3fn, or an
// infinite e5m2.

// Both are the upper bits of a float16, e4m3fn with one bit less of exponent. They go by way of
// float32's bits, since a GPU may flush the subnormal halves.
float float8_decode(uint byte, const int fraction_bits) {
  const int bias = (1 << (6 - fraction_bits)) - 1;
  uint size = byte & 0x7fu;
  float normal = uintBitsToFloat((size << (23 - fraction_bits)) + (uint(127 - bias) << 23));
  float value = size < 1u << fraction_bits ? 2.0 * normal - uintBitsToFloat(uint(128 - bias) << 23) : normal;
  uint bits = floatBitsToUint(value);
  if (size >= (fraction_bits == 3 ? 0x7fu : 0x7cu)) bits = size == 0x7cu ? 0x7f800000u : 0x7fc00000u;
  return uintBitsToFloat(bits | (byte & 0x80u) << 24);
}

uint float8_encode(float x, const int fraction_bits) {
  const int bias = (1 << (6 - fraction_bits)) - 1;
  uint size = (rounded_bits(abs(x), 23 - fraction_bits) - (uint(127 - bias) << 23)) >> (23 - fraction_bits);
  if (abs(x) < uintBitsToFloat(uint(128 - bias) << 23)) {
    size = uint(roundEven(abs(x) * float(1 << (bias - 1 + fraction_bits))));
  }
  size = is_nan(x) ? 0x7fu : min(size, fraction_bits == 3 ? 0x7eu : 0x7cu);
  return size | floatBitsToUint(x) >> 24 & 0x80u;
}

float to_float8_e4m3fn(float x) { return float8_decode(float8_encode(x, 3), 3); }
float to_float8_e5m2(float x) { return float8_decode(float8_encode(x, 2), 2); }
