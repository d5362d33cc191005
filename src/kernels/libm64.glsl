// Elementary functions in float64, for tables of positions and the samplers of distributions. GLSL has
// none. The error of a power grows with its logarithm, as the ulp of that does.

#define LIBM64_INFINITY packDouble2x32(uvec2(0, 0x7ff00000))
#define LIBM64_NAN packDouble2x32(uvec2(0, 0x7ff80000))
// Each constant is a head of 33 bits or fewer, whose multiples are exact, and what is left.
#define LIBM64_LN2_HEAD 6.93147180369123816490e-01lf
#define LIBM64_LN2_TAIL 1.90821492927058770002e-10lf

bool libm64_finite(double x) { return (unpackDouble2x32(x).y & 0x7fffffffu) < 0x7ff00000u; }
bool libm64_negative(double x) { return int(unpackDouble2x32(x).y) < 0; }
double libm64_two_to(int n) { return packDouble2x32(uvec2(0, (n + 1023) << 20)); }

double libm64_exp(double x) {
  if (is_nan(x)) return x;
  double within = clamp(x, -800.0lf, 800.0lf);
  int n = int(roundEven(within * 1.4426950408889634lf));
  precise double rest = within - double(n) * LIBM64_LN2_HEAD - double(n) * LIBM64_LN2_TAIL;
  double series = 1.0;
  [[unroll]] for (int k = 13; k > 0; --k) series = 1.0 + series * rest * (1.0lf / double(k));
  precise double scaled = series * libm64_two_to(n >> 1) * libm64_two_to(n - (n >> 1));
  return scaled;
}

double libm64_log(double x) {
  if (is_nan(x)) return x;
  if (x == 0.0) return -LIBM64_INFINITY;
  if (libm64_negative(x)) return LIBM64_NAN;
  if (!libm64_finite(x)) return x;
  int boost = x < 1e-300lf ? 64 : 0;
  uvec2 words = unpackDouble2x32(x * libm64_two_to(boost));
  // x = 2^exponent * m, with m within a factor of sqrt(2) of 1, and log(m) = 2 atanh(s).
  int exponent = int(words.y - 0x3fe6a09eu) >> 20;
  double m = packDouble2x32(uvec2(words.x, words.y - uint(exponent << 20)));
  double s = (m - 1.0) / (m + 1.0);
  double series = 0.0;
  [[unroll]] for (int k = 21; k > 0; k -= 2) series = 1.0lf / double(k) + s * s * series;
  double whole = double(exponent - boost);
  precise double sum = whole * LIBM64_LN2_HEAD + (whole * LIBM64_LN2_TAIL + 2.0 * s * series);
  return sum;
}

double libm64_exp2(double x) {
  double whole = is_nan(x) ? 0.0lf : roundEven(clamp(x, -1100.0lf, 1100.0lf));
  precise double scaled = libm64_exp((x - whole) * 0.6931471805599453lf) * libm64_two_to(int(whole) >> 1) * libm64_two_to(int(whole) - (int(whole) >> 1));
  return scaled;
}

double libm64_expm1(double x) {
  double series = 1.0;
  [[unroll]] for (int k = 15; k > 1; --k) series = 1.0 + series * x * (1.0lf / double(k));
  return abs(x) < 0.5 && !is_nan(x) ? x * series : libm64_exp(x) - 1.0;
}

double libm64_log1p(double x) {
  precise double sum = 1.0 + x;
  precise double lost = x - (sum - 1.0);
  return libm64_log(sum) + (sum > 0.0 && sum < 1e17lf ? lost / sum : 0.0lf);
}

double libm64_logaddexp(double a, double b) {
  double larger = nan_max(a, b);
  return libm64_finite(larger) ? larger + libm64_log1p(libm64_exp(-abs(a - b))) : larger;
}

double libm64_sigmoid(double x) { return 1.0 / (1.0 + libm64_exp(-x)); }

double libm64_cosh(double x) {
  double root = libm64_exp(0.5 * abs(x));
  precise double sum = 0.5 * root * root + 0.5 / (root * root);
  return sum;
}

double libm64_sinh(double x) {
  double grown = libm64_expm1(abs(x));
  double size = abs(x) < 20.0 ? 0.5 * (grown + grown / (grown + 1.0)) : libm64_cosh(x);
  return libm64_negative(x) ? -size : size;
}

double libm64_tanh(double x) {
  double shrunk = libm64_expm1(-2.0 * abs(x));
  return (libm64_negative(x) ? shrunk : -shrunk) / (2.0 + shrunk);
}

double libm64_pow(double x, double y) {
  if (is_nan(x) || is_nan(y)) return (!is_nan(x) && x == 1.0) || (!is_nan(y) && y == 0.0) ? 1.0lf : LIBM64_NAN;
  bool whole = !libm64_finite(y) || y == floor(y);
  if (x < 0.0 && libm64_finite(x) && !whole) return LIBM64_NAN;
  double base = abs(x);
  double power = 1.0;
  if (whole && y >= 0.0 && y <= 64.0) {
    // Exact wherever the result can be.
    for (int k = int(y); k > 0; k >>= 1, base *= base) power *= (k & 1) != 0 ? base : 1.0;
  } else if (base != 1.0) {
    power = libm64_exp(y * libm64_log(base));
  }
  bool odd = whole && libm64_finite(y) && y * 0.5 != floor(y * 0.5);
  return libm64_negative(x) && odd ? -power : power;
}

// For an x of 2^19 or more, with 192 bits of 1 / 2 pi (Payne and Hanek).
double libm64_reduce_large_angle(double x, out int quadrant) {
  const uint turns[39] = {
      0u, 0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u,
      0x7f9458eau, 0xf7aef158u, 0x6dc91b8eu, 0x909374b8u, 0x01924bbau, 0x82746487u, 0x3f877ac7u, 0x2c4a69cfu,
      0xba208d7du, 0x4baed121u, 0x3a671c09u, 0xad17df90u, 0x4e64758eu, 0x60d4ce7du, 0x272117e2u, 0xef7e4a0eu,
      0xc7fe25ffu, 0xf7816603u, 0xfbcbc462u, 0xd6829b47u, 0xdb4d9fb3u, 0xc9f2c26du, 0xd3d18fd9u, 0xa797fa8bu,
      0x5d49eeb1u, 0xfaf97c5eu, 0xcf41ce7du, 0xe294a4bau, 0x9afed7ecu, 0x47e35742u, 0x1580cc11u};
  uvec2 bits = unpackDouble2x32(x);
  uint start = (bits.y >> 20) - 1011u;
  uvec2 mantissa = uvec2(bits.x, bits.y & 0xfffffu | 0x100000u);
  // The words of the fraction of a turn, from the lowest.
  uint fraction[6] = {0u, 0u, 0u, 0u, 0u, 0u};
  [[unroll]] for (int m = 0; m < 2; ++m) {
    uint carry = 0u;
    [[unroll]] for (int i = m; i < 6; ++i) {
      uint word = (start >> 5) + uint(5 - i + m);
      uint window = turns[word] << (start & 31u) | turns[word + 1u] >> 1 >> (31u - (start & 31u));
      uint high;
      uint low;
      umulExtended(window, mantissa[m], high, low);
      low += carry;
      fraction[i] += low;
      carry = high + uint(low < carry) + uint(fraction[i] < low);
    }
  }
  quadrant = int((fraction[5] + 0x20000000u) >> 30);
  precise double rest = double(int(fraction[5] - (uint(quadrant) << 30)));
  [[unroll]] for (int i = 1; i < 4; ++i) rest += double(fraction[5 - i]) * libm64_two_to(-32 * i);
  return rest * (3.14159265358979323846lf / 2147483648.0lf);
}

// x = quadrant * pi / 2 + the result, for an x that is not negative.
double libm64_reduce_angle(double x, out int quadrant) {
  if (x >= 524288.0) return libm64_reduce_large_angle(x, quadrant);
  double quarters = roundEven(x * 0.63661977236758134lf);
  quadrant = int(quarters);
  precise double rest = x - quarters * 1.57079632673412561417lf - quarters * 6.07710050630396597660e-11lf - quarters * 2.02226624879595063154e-21lf;
  return rest;
}

// The sine and the cosine.
dvec2 libm64_sincos(double x) {
  if (!libm64_finite(x)) return dvec2(LIBM64_NAN);
  int quadrant;
  double r = libm64_reduce_angle(abs(x), quadrant);
  dvec2 series = dvec2(1.0);
  [[unroll]] for (int k = 16; k > 0; k -= 2) series = 1.0 - series * (r * r) * (1.0lf / dvec2(k * (k + 1), k * (k - 1)));
  dvec2 turned = (quadrant & 1) != 0 ? dvec2(series.y, -r * series.x) : dvec2(r * series.x, series.y);
  if ((quadrant & 2) != 0) turned = -turned;
  return dvec2(libm64_negative(x) ? -turned.x : turned.x, turned.y);
}

double libm64_tan(double x) {
  dvec2 both = libm64_sincos(x);
  return both.x / both.y;
}

double libm64_atan2(double y, double x) {
  const double pi = 3.14159265358979323846lf;
  if (is_nan(x) || is_nan(y)) return LIBM64_NAN;
  double larger = max(abs(x), abs(y));
  double smaller = min(abs(x), abs(y));
  double t = larger == 0.0 ? 0.0lf : (smaller == larger ? 1.0lf : smaller / larger);
  bool upper = t > 0.41421356;
  if (upper) t = (t - 1.0) / (t + 1.0);
  double series = 0.0;
  [[unroll]] for (int k = 41; k > 0; k -= 2) series = 1.0lf / double(k) - t * t * series;
  double angle = t * series + (upper ? 0.25 * pi : 0.0lf);
  if (abs(y) > abs(x)) angle = 0.5 * pi - angle;
  if (libm64_negative(x)) angle = pi - angle;
  return libm64_negative(y) ? -angle : angle;
}

double libm64_leg(double x) {
  precise double square = (1.0 - x) * (1.0 + x);
  return square < 0.0 ? LIBM64_NAN : sqrt(square);
}
