// Elementary functions, within a few units in the last place and with C's special cases. GLSL's
// own may be wrong in the twelfth bit, and are undefined at the edges of their domains.
// Nothing here counts on fma(), which need not be fused.

#define LIBM_INFINITY uintBitsToFloat(0x7f800000u)
#define LIBM_NAN uintBitsToFloat(0x7fc00000u)
#define LIBM_PI 3.14159265359

bool libm_signbit(float x) { return floatBitsToInt(x) < 0; }
bool libm_finite(float x) { return (floatBitsToUint(x) & 0x7fffffffu) < 0x7f800000u; }
float libm_negated_if(bool negate, float x) {
  return uintBitsToFloat(floatBitsToUint(x) ^ (negate ? 0x80000000u : 0u));
}

// The leading 12 bits. Products of two such numbers, or of what is left over, are exact.
float libm_head(float x) { return uintBitsToFloat(floatBitsToUint(x) & 0xfffff000u); }

// x * 2^n, in two steps since 2^n alone may be out of range.
float libm_scale(float x, int n) {
  int first = n >> 1;
  precise float scaled = x * intBitsToFloat((first + 127) << 23) * intBitsToFloat((n - first + 127) << 23);
  return scaled;
}

// Corrected by its remainder, so that 6 / 3 is 2 and survives a truncation.
float libm_div(float a, float b) {
  float q = a / b;
  float q_head = libm_head(q);
  float b_head = libm_head(b);
  precise float rest = a - q_head * b_head - q_head * (b - b_head) - (q - q_head) * b_head - (q - q_head) * (b - b_head);
  precise float corrected = q + rest / b;
  return libm_finite(corrected) && abs(a) > 1e-25 ? corrected : q;
}

// Exact: long division of the significands, eight bits at a time.
float libm_fmod(float a, float b) {
  uvec2 bits = floatBitsToUint(vec2(a, b)) & 0x7fffffffu;
  if (!libm_finite(a) || is_nan(b) || bits.y == 0u) return LIBM_NAN;
  if (bits.x < bits.y) return a;
  ivec2 exponent = max(ivec2(bits >> 23), 1);
  uvec2 significand = bits - (uvec2(exponent - 1) << 23);
  uint rest = significand.x % significand.y;
  for (int gap = exponent.x - exponent.y; gap > 0; gap -= 8) rest = (rest << min(gap, 8)) % significand.y;
  return libm_negated_if(libm_signbit(a), libm_scale(float(rest), exponent.y - 150));
}

// Exponentials.

// 2^(head + tail), where the sum would lose bits that matter.
float libm_exp2(float head, float tail) {
  float whole = roundEven(head + tail);
  precise float fraction = head - whole + tail;
  if (abs(whole) > 200.0) return whole > 0.0 ? LIBM_INFINITY : 0.0;
  return libm_scale(exp2(fraction), int(whole));
}

float libm_exp2(float x) { return is_nan(x) ? x : libm_exp2(x, 0.0); }

float libm_exp(float x) {
  float within = clamp(x, -120.0, 120.0);
  float whole = roundEven(within * 1.44269504089);
  precise float rest = within - whole * 0.693115234375 - whole * 3.19461849453e-5;
  return is_nan(x) ? x : libm_scale(exp(rest), int(whole));
}

float libm_expm1(float x) {
  float series = 1.0;
  [[unroll]] for (int k = 9; k > 1; --k) series = 1.0 + series * x * (1.0 / float(k));
  return abs(x) < 0.5 ? x * series : libm_exp(x) - 1.0;
}

// Logarithms.

// log2 of a positive finite number to about 30 bits, as a head and a tail.
vec2 libm_log2_parts(float x) {
  int bits = floatBitsToInt(x);
  bool subnormal = bits < 0x800000;
  if (subnormal) bits = floatBitsToInt(float(bits));
  // x = 2^exponent * (1 + f), with 1 + f within a factor of sqrt(2) of 1.
  int exponent = (bits - 0x3f3504f3) >> 23;
  precise float f = intBitsToFloat(bits - (exponent << 23)) - 1.0;
  float whole = float(subnormal ? exponent - 149 : exponent);
  // log(1 + f) = 2 atanh(s).
  float s = f / (2.0 + f);
  float s_head = libm_head(s);
  float f_head = libm_head(f);
  precise float s_tail = (f - 2.0 * s_head - s_head * f_head - s_head * (f - f_head)) / (2.0 + f);
  float q = s * s;
  float series = s * q * (1.0 / 3.0 + q * (1.0 / 5.0 + q * (1.0 / 7.0 + q * (1.0 / 9.0 + q * (1.0 / 11.0)))));
  precise float large = 2.884765625 * s_head;
  precise float small = 6.24456777927e-4 * s_head + 2.88539008178 * (s_tail + series);
  float head = libm_head(whole + large + small);
  precise float tail = whole - head + large + small;
  return vec2(head, tail);
}

// log2(x) times a factor that is given as a head and a tail.
float libm_log_times(float x, float head, float tail) {
  vec2 parts = libm_log2_parts(x);
  precise float product = parts.x * head + (parts.x * tail + parts.y * (head + tail));
  if (floatBitsToUint(x) << 1 == 0u) return -LIBM_INFINITY;
  if (libm_signbit(x)) return LIBM_NAN;
  return libm_finite(x) ? product : x;
}

float libm_log(float x) { return libm_log_times(x, 0.693115234375, 3.19461849453e-5); }
float libm_log2(float x) { return libm_log_times(x, 1.0, 0.0); }
float libm_log10(float x) { return libm_log_times(x, 0.301025390625, 4.605038981e-6); }

float libm_log1p(float x) {
  precise float sum = 1.0 + x;
  precise float lost = x - (sum - 1.0);
  if (sum == 1.0) return x;
  return libm_log(sum) + (sum > 0.0 && sum < 1e7 ? lost / sum : 0.0);
}

float libm_logaddexp(float a, float b) {
  float larger = nan_max(a, b);
  return libm_finite(larger) ? larger + libm_log1p(libm_exp(-abs(a - b))) : larger;
}

float libm_pow(float x, float y) {
  if (y == 0.0 || x == 1.0) return 1.0;
  if (is_nan(x) || is_nan(y)) return LIBM_NAN;
  bool whole = y == floor(y);
  if (x < 0.0 && libm_finite(x) && !whole) return LIBM_NAN;
  float base = abs(x);
  float power = 1.0;
  if (whole && y > 0.0 && y <= 10.0) {
    // Exact wherever the result can be.
    for (int k = int(y); k > 0; k >>= 1, base *= base) power *= (k & 1) != 0 ? base : 1.0;
  } else if (base == 0.0 || !libm_finite(base) || abs(y) > 1e10) {
    if (base != 1.0) power = (base > 1.0) == (y > 0.0) ? LIBM_INFINITY : 0.0;
  } else {
    vec2 parts = libm_log2_parts(base);
    float y_head = libm_head(y);
    precise float tail = (y - y_head) * parts.x + y * parts.y;
    power = libm_exp2(y_head * parts.x, tail);
  }
  return libm_negated_if(libm_signbit(x) && whole && abs(y) < 2e7 && (int(y) & 1) != 0, power);
}

// Hyperbolic functions. exp(x) overflows a little before they do, so it is taken in halves.

float libm_cosh(float x) {
  float root = libm_exp(0.5 * abs(x));
  precise float sum = 0.5 * root * root + 0.5 / (root * root);
  return sum;
}

float libm_sinh(float x) {
  float grown = libm_expm1(abs(x));
  return libm_negated_if(libm_signbit(x), abs(x) < 10.0 ? 0.5 * (grown + grown / (grown + 1.0)) : libm_cosh(x));
}

float libm_asinh(float x) {
  float a = abs(x);
  bool large = a > 1e9;
  float magnitude = libm_log1p(large ? a : a + a * a / (1.0 + sqrt(1.0 + a * a)));
  return libm_negated_if(libm_signbit(x), large ? magnitude + 0.69314718056 : magnitude);
}

float libm_acosh(float x) {
  precise float above = x - 1.0;
  if (x < 1.0) return LIBM_NAN;
  bool large = x > 1e9;
  return libm_log1p(large ? x : above + sqrt(above * (above + 2.0))) + (large ? 0.69314718056 : 0.0);
}

float libm_atanh(float x) {
  float a = abs(x);
  float magnitude = a == 1.0 ? LIBM_INFINITY : 0.5 * libm_log1p(2.0 * a / (1.0 - a));
  return a > 1.0 ? LIBM_NAN : libm_negated_if(libm_signbit(x), magnitude);
}

// Circular functions.

// |x| = quadrant * pi / 2 + the result, which lies within pi / 4 of zero. Of the bits of 1 / 2 pi,
// earlier ones than the 96 used give whole turns, and later ones are too small (Payne and Hanek).
float libm_reduce_angle(float x, out uint quadrant) {
  const uint turns[8] = {0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau};
  quadrant = 0u;
  if (!libm_finite(x)) return LIBM_NAN;
  if (abs(x) < 0.25 * LIBM_PI) return abs(x);
  uint bits = floatBitsToUint(abs(x));
  uint start = (bits >> 23) - 118u;
  uint word = start >> 5;
  uvec4 words = uvec4(turns[word], turns[word + 1u], turns[word + 2u], turns[word + 3u]);
  uvec3 window = words.xyz << (start & 31u) | words.yzw >> 1 >> (31u - (start & 31u));
  uvec3 high;
  uvec3 low;
  umulExtended(window, uvec3(bits & 0x7fffffu | 0x800000u), high, low);
  uint fine = low.y + high.z;
  uint coarse = low.x + high.y + uint(fine < low.y);
  quadrant = (coarse + 0x20000000u) >> 30;
  return (float(int(coarse - (quadrant << 30))) + float(fine) * (1.0 / 4294967296.0)) * (LIBM_PI / 2147483648.0);
}

// The sine and the cosine.
vec2 libm_sincos(float x) {
  uint quadrant;
  float r = libm_reduce_angle(x, quadrant);
  float q = r * r;
  float sine = r + r * q * (-1.0 / 6.0 + q * (1.0 / 120.0 + q * (-1.0 / 5040.0 + q * (1.0 / 362880.0))));
  float cosine = 1.0 + q * (-0.5 + q * (1.0 / 24.0 + q * (-1.0 / 720.0 + q * (1.0 / 40320.0 - q * (1.0 / 3628800.0)))));
  vec2 turned = (quadrant & 1u) != 0u ? vec2(cosine, -sine) : vec2(sine, cosine);
  bool opposite = (quadrant & 2u) != 0u;
  return vec2(libm_negated_if(opposite != libm_signbit(x), turned.x), libm_negated_if(opposite, turned.y));
}

float libm_tan(float x) {
  vec2 both = libm_sincos(x);
  return both.x / both.y;
}

float libm_atan2(float y, float x) {
  if (is_nan(x) || is_nan(y)) return LIBM_NAN;
  float larger = max(abs(x), abs(y));
  float smaller = min(abs(x), abs(y));
  // Division is accurate only for divisors below 2^126.
  float shrink = larger > 1e30 ? 0.125 : 1.0;
  precise float t = larger == 0.0 ? 0.0 : (smaller == larger ? 1.0 : (smaller * shrink) / (larger * shrink));
  bool upper = t > 0.41421356;
  if (upper) t = (t - 1.0) / (t + 1.0);
  float series = 0.0;
  [[unroll]] for (int k = 17; k > 0; k -= 2) series = 1.0 / float(k) - t * t * series;
  float angle = t * series + (upper ? 0.25 * LIBM_PI : 0.0);
  if (abs(y) > abs(x)) angle = 0.5 * LIBM_PI - angle;
  return libm_negated_if(libm_signbit(y), libm_signbit(x) ? LIBM_PI - angle : angle);
}

// The other leg of a right triangle whose hypotenuse is 1.
float libm_leg(float x) {
  precise float square = (1.0 - x) * (1.0 + x);
  return square < 0.0 ? LIBM_NAN : sqrt(square);
}

#if USES_FLOAT64
bool libm_signbit(double x) { return int(unpackDouble2x32(x).y) < 0; }
// A driver may multiply by the inverse of a fixed divisor, which makes 49 / 49 less than 1.
double libm_div(double a, double b) {
  double q = a / b;
  double q_head = packDouble2x32(unpackDouble2x32(q) & uvec2(0xf8000000u, ~0u));
  double b_head = packDouble2x32(unpackDouble2x32(b) & uvec2(0xf8000000u, ~0u));
  precise double rest = a - q_head * b_head - q_head * (b - b_head) - (q - q_head) * b_head - (q - q_head) * (b - b_head);
  precise double corrected = q + rest / b;
  bool finite = (unpackDouble2x32(corrected).y & 0x7fffffffu) < 0x7ff00000u;
  return finite && abs(a) > 1e-250lf ? corrected : q;
}

// Exact: each step takes away the largest b * 2^n that fits.
double libm_fmod(double a, double b) {
  double rest = abs(a);
  double part = abs(b);
  if (unpackDouble2x32(rest).y >= 0x7ff00000u || is_nan(b) || b == 0.0) return double(LIBM_NAN);
  while (part * 2.0 <= rest) part *= 2.0;
  for (; rest >= abs(b); part *= 0.5) rest -= rest >= part ? part : 0.0;
  return libm_signbit(a) ? -rest : rest;
}
#endif
