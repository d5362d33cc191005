// Samplers that reject some of their draws. Each takes what philox_word does, and then the bits of its
// parameters, which are valid. It gives the bits of a float.

// Strictly between 0 and 1. It moves the key on.
float draws_uniform(inout ivec3 stream) {
  stream.z = scramble(stream.z + 1);
  return (float(philox_word(stream.x, stream.y, stream.z) & 0x7fffff) + 0.5) * (1.0 / 8388608.0);
}

// Each attempt succeeds more often than not, so this many never all fail.
#define DRAWS_ATTEMPTS 64

// The logarithm of a gamma sample, which itself may vanish (Marsaglia and Tsang, 2000).
int draws_log_gamma(int position, int call, int key, int shape_bits) {
  ivec3 stream = ivec3(position, call, key);
  float shape = intBitsToFloat(shape_bits);
  float boost = shape < 1.0 ? libm_log(draws_uniform(stream)) / shape : 0.0;
  float d = shape + (shape < 1.0 ? 2.0 / 3.0 : -1.0 / 3.0);
  float cube = 1.0;
  for (int attempt = 0; attempt < DRAWS_ATTEMPTS; ++attempt) {
    float normal = special_ndtri(draws_uniform(stream));
    float root = 1.0 + normal * inversesqrt(9.0 * d);
    if (root <= 0.0) continue;
    cube = root * root * root;
    if (libm_log(draws_uniform(stream)) < 0.5 * normal * normal + d * special_log_less_line(cube, 1.0)) break;
  }
  return floatBitsToInt(libm_log(d * cube) + boost);
}

// Small rates count arrivals. Others take transformed rejection (Hoermann, 1993).
int draws_poisson(int position, int call, int key, int rate_bits) {
  ivec3 stream = ivec3(position, call, key);
  float rate = intBitsToFloat(rate_bits);
  float k = 0.0;
  if (rate < 10.0) {
    for (float left = rate + libm_log(draws_uniform(stream)); left > 0.0; left += libm_log(draws_uniform(stream))) ++k;
    return floatBitsToInt(k);
  }
  float b = 0.931 + 2.53 * sqrt(rate);
  float a = 0.02483 * b - 0.059;
  float alpha = 1.1239 + 1.1328 / (b - 3.4);
  for (int attempt = 0; attempt < DRAWS_ATTEMPTS; ++attempt) {
    float u = draws_uniform(stream) - 0.5;
    float edge = 0.5 - abs(u);
    k = floor((2.0 * a / edge + b) * u + rate + 0.43);
    float height = draws_uniform(stream) * alpha / (a / (edge * edge) + b);
    if (k >= 0.0 && libm_log(height) <= special_log_poisson(k, rate)) break;
  }
  return floatBitsToInt(k);
}

// The logarithm of a binomial probability, but for a constant.
float draws_log_binomial(float k, float count, float p) {
  return special_log_poisson(k, count * p) + special_log_poisson(count - k, count * (1.0 - p));
}

// The same two ways, with the gaps between successes for arrivals.
int draws_binomial(int position, int call, int key, int count_bits, int chance_bits) {
  ivec3 stream = ivec3(position, call, key);
  float count = intBitsToFloat(count_bits);
  float chance = intBitsToFloat(chance_bits);
  float p = min(chance, 1.0 - chance);
  float k = 0.0;
  if (count * p >= 10.0) {
    float spread = sqrt(count * p * (1.0 - p));
    float b = 1.15 + 2.53 * spread;
    float a = 0.0248 * b + 0.01 * p - 0.0873;
    float alpha = (2.83 + 5.1 / b) * spread;
    float at_mode = draws_log_binomial(floor((count + 1.0) * p), count, p);
    for (int attempt = 0; attempt < DRAWS_ATTEMPTS; ++attempt) {
      float u = draws_uniform(stream) - 0.5;
      float edge = 0.5 - abs(u);
      k = floor((2.0 * a / edge + b) * u + count * p + 0.5);
      float height = draws_uniform(stream) * alpha / (a / (edge * edge) + b);
      if (k >= 0.0 && k <= count && libm_log(height) <= draws_log_binomial(k, count, p) - at_mode) break;
    }
  } else if (p > 0.0) {
    for (float trials = 0.0; (trials += ceil(libm_log(draws_uniform(stream)) / libm_log1p(-p))) <= count;) ++k;
  }
  return floatBitsToInt(chance > 0.5 ? count - k : k);
}
