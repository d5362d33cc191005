// The scalar functions of ir/functions.h that GLSL lacks or that drivers get wrong.

// PyTorch passes NaN on, where GLSL's min and max may return either operand.
float nan_min(float a, float b) { return a < b || is_nan(a) ? a : b; }
float nan_max(float a, float b) { return a > b || is_nan(a) ? a : b; }

// Drivers take a product with a literal zero to be zero, some even when told to preserve NaN.
float times_zero(float x, uint zero) {
  uint bits = floatBitsToUint(x);
  return uintBitsToFloat((bits & 0x7f800000u) == 0x7f800000u ? 0x7fc00000u : (bits & 0x80000000u) ^ zero);
}

// A product is rounded before anything is taken from it. Otherwise x * scale, less the largest of
// such products, would leave the rounding error, which a softmax then exponentiates.
#define DEFINE_DIFFERENCE(type) type difference(type a, type b) { precise type d = a - b; return d; }
#if PRECISE_IS_FREE
DEFINE_DIFFERENCE(float)
#else
// MoltenVK makes each `precise` operation the call of a function that it does not optimize. So the
// operands are settled instead, by a zero that no compiler knows of.
float difference(float a, float b) { return a - b; }
float settled(float x) { return uintBitsToFloat(floatBitsToUint(x) ^ gl_WorkGroupID.z); }
#endif

// An integer in the order of the floats, with both zeros equal and NaN the greatest.
int sort_key(float x) {
  int size = floatBitsToInt(x) & 0x7fffffff;
  return is_nan(x) ? 0x7fffffff : (floatBitsToInt(x) < 0 ? -size : size);
}

int trunc_div(int a, int b) {
  int quotient = udiv(abs(a), max(uint(abs(b)), 1u));
  return (a < 0) != (b < 0) ? -quotient : quotient;
}

// By squaring. A negative power is 0, unless the base is 1 or -1.
int integer_pow(int base, int exponent) {
  int power = exponent < 0 && abs(base) != 1 ? 0 : 1;
  for (uint rest = uint(exponent); rest != 0u; rest >>= 1, base *= base) {
    if ((rest & 1u) != 0u) power *= base;
  }
  return power;
}

#if PRESERVE_NAN
#define safe_exp exp
#else
float safe_exp(float x) { return is_nan(x) ? x : exp(x); }
#endif

float sigmoid(float x) { return 1.0 / (1.0 + safe_exp(-x)); }

// The built-in gives NaN for large arguments on several drivers. Near zero, where the quotient
// cancels, the Taylor series takes over.
float safe_tanh(float x) {
  float square = x * x;
  float series = x + x * square * (-1.0 / 3.0 + square * (2.0 / 15.0 - square * (17.0 / 315.0)));
  float small = exp(-2.0 * abs(x));
  float magnitude = (1.0 - small) / (1.0 + small);
  return square < 0.04 ? series : (x < 0.0 ? -magnitude : magnitude);
}

// Abramowitz and Stegun 7.1.26, within 1.5e-7, and the Taylor series for relative accuracy near 0.
float erf(float x) {
  float square = x * x;
  float series = 1.128379167 * x * (1.0 + square * (-1.0 / 3.0 + square * (0.1 - square * (1.0 / 42.0))));
  float t = 1.0 / (1.0 + 0.3275911 * abs(x));
  float tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  float magnitude = 1.0 - tail * exp(-square);
  return square < 0.06 ? series : (x < 0.0 ? -magnitude : magnitude);
}

// (1 + erf(x / sqrt(2))) / 2 by the same formula, with all factors folded in. GELU spends it on each
// result of a matmul.
float normal_cdf(float x) {
  float t = 1.0 / (1.0 + 0.231641888 * abs(x));
  float tail = t * (0.127414796 + t * (-0.142248368 + t * (0.710706871 + t * (-0.726576014 + t * 0.530702715))));
  tail *= exp2(x * x * -0.721347520);
  return x < 0.0 ? tail : 1.0 - tail;
}

#if USES_FLOAT64
DEFINE_DIFFERENCE(double)
bool is_nan(double x) {
  uvec2 words = unpackDouble2x32(x);
  return (words.y & 0x7fffffffu) + min(words.x, 1u) > 0x7ff00000u;
}
double nan_min(double a, double b) { return a < b || is_nan(a) ? a : b; }
double nan_max(double a, double b) { return a > b || is_nan(a) ? a : b; }
#endif

// The i-th value of a word, as ir::shift_of() places it.
float quantized_at(int word, int i, int bits) {
  int first = (i >> 1) * bits;
#if PRECISE_IS_FREE
  // It is laid into the significand of a power of two, which is then taken away.
  uint power = uint(150 - first) << 23;
  uint field = uint(word) >> (i & 1) * 16 & ((1u << bits) - 1u) << first;
  return difference(uintBitsToFloat(field | power), uintBitsToFloat(power));
#else
  return float(field_of(uint(word), (i & 1) * 16 + first, bits));
#endif
}

// Each bit of the result depends on all of x. This is MurmurHash3's finalizer.
int scramble(int x) {
  uint bits = uint(x);
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return int(bits ^ bits >> 16);
}
