// int64: the device's own if it has one, and otherwise a pair of words with the low one first.

#if NATIVE_INT64

#define i64 int64_t
#define to_i64(x) int64_t(x)
#define i64_to_bool(x) ((x) != 0l)
#define i64_to_int(x) int(x)
#define i64_to_float(x) float(x)
#define i64_to_double(x) double(x)
#define i64_from_words(low, high) int64_t(packUint2x32(uvec2(low, high)))
#define i64_words(x) unpackUint2x32(uint64_t(x))

i64 trunc_div(i64 a, i64 b) {
  i64 quotient = i64(uint64_t(abs(a)) / max(uint64_t(abs(b)), 1ul));
  return (a < 0l) != (b < 0l) ? -quotient : quotient;
}

i64 integer_pow(i64 base, i64 exponent) {
  i64 power = exponent < 0l && abs(base) != 1l ? 0l : 1l;
  for (uint64_t rest = uint64_t(exponent); rest != 0ul; rest >>= 1, base *= base) {
    if ((rest & 1ul) != 0ul) power *= base;
  }
  return power;
}

#else

#define i64 uvec2
#define i64_from_words(low, high) uvec2(low, high)
#define i64_words(x) (x)
#define i64_to_bool(x) ((x) != uvec2(0))
#define i64_to_int(value) int((value).x)
#define i64_eq(a, b) ((a) == (b))
#define i64_bit_and(a, b) ((a) & (b))
#define i64_bit_or(a, b) ((a) | (b))
#define i64_bit_xor(a, b) ((a) ^ (b))
#define i64_bit_not(a) (~(a))

bool i64_negative(i64 a) { return int(a.y) < 0; }
bool i64_lt(i64 a, i64 b) { return a.y == b.y ? a.x < b.x : int(a.y) < int(b.y); }
bool i64_le(i64 a, i64 b) { return !i64_lt(b, a); }
i64 i64_min(i64 a, i64 b) { return i64_lt(a, b) ? a : b; }
i64 i64_max(i64 a, i64 b) { return i64_lt(a, b) ? b : a; }
i64 i64_add(i64 a, i64 b) { return uvec2(a.x + b.x, a.y + b.y + uint(a.x + b.x < a.x)); }
i64 i64_sub(i64 a, i64 b) { return uvec2(a.x - b.x, a.y - b.y - uint(a.x < b.x)); }
i64 i64_neg(i64 a) { return i64_sub(uvec2(0), a); }
i64 i64_abs(i64 a) { return i64_negative(a) ? i64_neg(a) : a; }

i64 i64_mul(i64 a, i64 b) {
  uint high;
  uint low;
  umulExtended(a.x, b.x, high, low);
  return uvec2(low, high + a.x * b.y + a.y * b.x);
}

i64 i64_shift_left(i64 a, i64 count) {
  uint n = count.x & 31u;
  return count.x < 32u ? uvec2(a.x << n, a.y << n | a.x >> 1 >> (31u - n)) : uvec2(0, a.x << n);
}

i64 i64_shift_right(i64 a, i64 count) {
  uint n = count.x & 31u;
  int high = int(a.y) >> n;
  return count.x < 32u ? uvec2(a.x >> n | a.y << 1 << (31u - n), high) : uvec2(high, high >> 31);
}

i64 i64_pow(i64 base, i64 exponent) {
  i64 power = uvec2(i64_negative(exponent) && i64_abs(base) != uvec2(1, 0) ? 0 : 1, 0);
  for (i64 rest = exponent; rest != uvec2(0); rest = uvec2(rest.x >> 1 | rest.y << 31, rest.y >> 1)) {
    if ((rest.x & 1u) != 0u) power = i64_mul(power, base);
    base = i64_mul(base, base);
  }
  return power;
}

// Rounds toward zero. Long division, a bit at a time, unless both operands fit a word.
i64 i64_div(i64 a, i64 b) {
  i64 quotient = i64_abs(a);
  i64 divisor = i64_abs(b);
  if ((quotient.y | divisor.y) == 0u) {
    quotient.x /= max(divisor.x, 1u);
  } else {
    i64 rest = uvec2(0);
    for (int bit = 0; bit < 64; ++bit) {
      rest = uvec2(rest.x << 1 | quotient.y >> 31, rest.y << 1 | rest.x >> 31);
      bool fits = rest.y == divisor.y ? rest.x >= divisor.x : rest.y > divisor.y;
      quotient = uvec2(quotient.x << 1 | uint(fits), quotient.y << 1 | quotient.x >> 31);
      if (fits) rest = i64_sub(rest, divisor);
    }
  }
  return i64_negative(a) != i64_negative(b) ? i64_neg(quotient) : quotient;
}

i64 to_i64(bool x) { return uvec2(x, 0); }
i64 to_i64(int x) { return uvec2(x, x >> 31); }

#define FLOAT_CONVERSIONS(type, name) \
  i64 to_i64(type x) { \
    type high = floor(abs(x) * (1.0 / 4294967296.0)); \
    i64 magnitude = uvec2(abs(x) - high * 4294967296.0, high); \
    return x < 0.0 ? i64_neg(magnitude) : magnitude; \
  } \
  type name(i64 a) { \
    i64 magnitude = i64_abs(a); \
    type x = type(magnitude.y) * 4294967296.0 + type(magnitude.x); \
    return i64_negative(a) ? -x : x; \
  }
FLOAT_CONVERSIONS(float, i64_to_float)
#if USES_FLOAT64
FLOAT_CONVERSIONS(double, i64_to_double)
#endif

#endif


i64 to_uint32(i64 x) { return i64_from_words(i64_words(x).x, 0u); }
