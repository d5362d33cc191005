// Bessel's functions of the orders 0 and 1, and Airy's. No argument is NaN. Near zero they are power
// series, and else Hankel's integral, on which the trapezoidal rule converges fast.

// The mean of (1 + u w)^(order - 1/2), for a complex w, under the weight u^(order - 1/2) e^-u.
vec2 bessel_hankel(float order, vec2 w) {
  vec3 total = vec3(0.0);
  for (float t = -3.75; t < 3.2; t += 0.25) {
    float log_u = t - exp(-t);
    float u = exp(log_u);
    float weight = exp((order + 0.5) * log_u - u) * (1.0 + exp(-t));
    vec2 base = vec2(1.0, 0.0) + u * w;
    float size = libm_pow(dot(base, base), 0.5 * order - 0.25);
    total += weight * vec3(size * turns_point((order - 0.5) * libm_atan2(base.y, base.x) * (0.5 / LIBM_PI)), 1.0);
  }
  return total.xy / total.z;
}

// The series of J (sign -1) or I (sign 1), and that of what Y or K have beside a logarithm.
vec2 bessel_series(float order, float x, float sign) {
  float term = order == 0.0 ? 1.0 : 0.5 * x;
  float digammas = order - 1.15443133;
  vec2 total = vec2(0.0);
  for (float k = 1.0; k < 8.0 + 2.0 * x; ++k) {
    total += term * vec2(1.0, digammas);
    term *= sign * 0.25 * x * x / (k * (k + order));
    digammas += 1.0 / k + 1.0 / (k + order);
  }
  return total;
}

// J and Y, for an x that is not negative.
vec2 bessel_jy(float order, float x) {
  if (x == 0.0) return vec2(1.0 - order, -LIBM_INFINITY);
  if (x < 2.0) {
    vec2 series = bessel_series(order, x, -1.0);
    return vec2(series.x, (2.0 * libm_log(0.5 * x) * series.x - series.y - 2.0 * order / x) * (1.0 / LIBM_PI));
  }
  vec2 mean = bessel_hankel(order, vec2(0.0, 0.5 / x));
  vec2 wave = libm_sincos(x);
  // e^(ix), turned back by 45 or 135 degrees.
  wave = order == 0.0 ? vec2(wave.y + wave.x, wave.x - wave.y) : vec2(wave.x - wave.y, -wave.x - wave.y);
  return vec2(wave.x * mean.x - wave.y * mean.y, wave.x * mean.y + wave.y * mean.x) * inversesqrt(LIBM_PI * x);
}

float bessel_j(float order, float x) { return libm_negated_if(order == 1.0 && x < 0.0, bessel_jy(order, abs(x)).x); }
float bessel_y(float order, float x) { return x < 0.0 ? LIBM_NAN : bessel_jy(order, x).y; }

// I, or with `scaled` I e^-|x|.
float bessel_i(float order, float x, bool scaled) {
  float size = abs(x);
  float value = 0.0;
  if (size < 9.0) {
    value = bessel_series(order, size, 1.0).x * (scaled ? libm_exp(-size) : 1.0);
  } else {
    for (float k = 1.0, term = 1.0; k < 14.0; ++k) {
      value += term;
      term *= ((2.0 * k - 1.0) * (2.0 * k - 1.0) - 4.0 * order) / (8.0 * k * size);
    }
    value *= inversesqrt(2.0 * LIBM_PI * size) * (scaled ? 1.0 : libm_exp(size));
  }
  return libm_negated_if(order == 1.0 && x < 0.0, value);
}

// K, or with `scaled` K e^x.
float bessel_k(float order, float x, bool scaled) {
  if (x <= 0.0) return x == 0.0 ? LIBM_INFINITY : LIBM_NAN;
  if (x > 1.0) return sqrt(0.5 * LIBM_PI / x) * bessel_hankel(order, vec2(0.5 / x, 0.0)).x * (scaled ? 1.0 : libm_exp(-x));
  vec2 series = bessel_series(order, x, 1.0);
  float value = (1.0 - 2.0 * order) * (0.5 * series.y - libm_log(0.5 * x) * series.x) + order / x;
  return scaled ? value * libm_exp(x) : value;
}

float bessel_airy(float x) {
  if (!libm_finite(x)) return LIBM_NAN;
  if (abs(x) < 2.0) {
    vec2 terms = vec2(0.355028054, -0.258819404 * x);
    float total = 0.0;
    for (float k = 3.0; k < 33.0; k += 3.0) {
      total += terms.x + terms.y;
      terms *= x * x * x / (k * vec2(k - 1.0, k + 1.0));
    }
    return total;
  }
  float root = sqrt(abs(x));
  precise float zeta = libm_div(2.0 * abs(x) * root, 3.0);
  vec2 mean = bessel_hankel(1.0 / 3.0, x > 0.0 ? vec2(0.5 / zeta, 0.0) : vec2(0.0, 0.5 / zeta));
  float scale = inversesqrt(LIBM_PI * root);
  if (x > 0.0) return 0.5 * scale * libm_exp(-zeta) * mean.x;
  vec2 wave = libm_sincos(zeta);
  return 0.707106781 * scale * ((wave.y + wave.x) * mean.x - (wave.x - wave.y) * mean.y);
}
