// The error and gamma functions, and orthogonal polynomials. No argument is NaN. The tables are
// Chebyshev interpolants, as coefficients from the highest power down.

#define SPECIAL_POLYNOMIAL(name, table) \
  float name(float t) { \
    float total = 0.0; \
    [[unroll]] for (int i = 0; i < table.length(); ++i) total = total * t + table[i]; \
    return total; \
  }

// Error functions.

// (1 + 2x) erfcx(x), where t = (x - 2) / (x + 2).
const float special_erfcx_table[] = {-2.01089312e-05, 6.31001855e-05, 0.000221105452, -0.000357177892, -0.00146351167, 0.0012166655, 0.00872429454, -0.00801863569, -0.0542201861, 0.164049395, -0.166030391, -0.0927637598, 1.27697838};
SPECIAL_POLYNOMIAL(special_erfcx_fit, special_erfcx_table)

float special_erfcx_of_positive(float x) {
  return x > 1e8 ? 0.564189584 / x : (x == 0.0 ? 1.0 : special_erfcx_fit((x - 2.0) / (x + 2.0)) / (1.0 + 2.0 * x));
}

// exp(factor * x * x), without the error of rounding the square. The factor is a power of two.
float special_gaussian(float x, float factor) {
  float within = min(abs(x), 16.0);
  float head = libm_head(within);
  return libm_exp(factor * head * head) * exp(factor * (within - head) * (within + head));
}

float special_erfcx(float x) {
  float tail = special_erfcx_of_positive(abs(x));
  return x < 0.0 ? 2.0 * special_gaussian(x, 1.0) - tail : tail;
}

float special_erfc(float x) {
  float tail = special_gaussian(x, -1.0) * special_erfcx_of_positive(abs(x));
  return x < 0.0 ? 2.0 - tail : tail;
}

float special_log_ndtr(float x) {
  float scaled = 0.5 * special_erfcx_of_positive(abs(x) * 0.707106781);
  return x < 0.0 ? libm_log(scaled) - 0.5 * x * x : libm_log1p(-special_gaussian(x, -0.5) * scaled);
}

// erfinv(x) / x in terms of w = -log(1 - x^2), for w up to 5, up to 17.5, and beyond.
const float special_erfinv_near[] = {-8.93192597e-09, 2.33359672e-08, 4.68131348e-07, -3.46398527e-06, -4.97241969e-06, 0.000218349386, -0.00125272639, -0.00417739288, 0.246640279, 1.50140936};
const float special_erfinv_middle[] = {9.9808857e-05, -0.000116937303, -0.000358410269, 0.00116136501, -0.00199352826, 0.00292263519, -0.00429405923, 0.00597661114, 1.00469244, 3.03363651};
const float special_erfinv_far[] = {1.65150703e-07, -6.49248769e-07, 2.96473758e-06, -2.41527233e-05, 0.000225864617, -0.000362424183, -0.0123979498, 0.975992033};
SPECIAL_POLYNOMIAL(special_erfinv_near_fit, special_erfinv_near)
SPECIAL_POLYNOMIAL(special_erfinv_middle_fit, special_erfinv_middle)
SPECIAL_POLYNOMIAL(special_erfinv_far_fit, special_erfinv_far)

// `rest` is 1 - x^2, which callers know better than x tells.
float special_erfinv(float x, float rest) {
  if (rest <= 0.0) return rest < 0.0 ? LIBM_NAN : x * LIBM_INFINITY;
  float w = -libm_log(rest);
  if (w < 5.0) return x * special_erfinv_near_fit(w - 2.5);
  float root = sqrt(w);
  return x * (w < 17.5 ? special_erfinv_middle_fit(root - 3.2) : root * special_erfinv_far_fit(16.0 / root - 2.72));
}

float special_erfinv(float x) {
  precise float rest = (1.0 - x) * (1.0 + x);
  return special_erfinv(x, rest);
}

float special_ndtri(float p) {
  precise float rest = 4.0 * p * (1.0 - p);
  return 1.41421356 * special_erfinv(2.0 * p - 1.0, rest);
}

// Gamma functions.

// lgamma(2 + t) / t, for t from -0.5 to 0.5.
const float special_lgamma_table[] = {0.00011347282, -0.000253817096, 0.000506517143, -0.00118586003, 0.00289079532, -0.00738617416, 0.0205807995, -0.0673522815, 0.322467033, 0.422784335};
SPECIAL_POLYNOMIAL(special_lgamma_fit, special_lgamma_table)

// What Stirling's formula lacks of the logarithm of x!, for an x of 8 or more.
float special_stirling(float x) {
  float r = 1.0 / x;
  return r * (1.0 / 12.0 - r * r * (1.0 / 360.0 - r * r * (1.0 / 1260.0)));
}

float special_lgamma_of_positive(float x) {
  if (x >= 8.0) return (x - 0.5) * (libm_log(x) - 1.0) + 0.418938533 + special_stirling(x);
  float whole = roundEven(x);
  precise float t = x - whole;
  float factor = whole == 0.0 ? x * (x + 1.0) : (whole == 1.0 ? x : 1.0);
  for (float k = 2.0; k < whole; ++k) factor *= k + t;
  return t * special_lgamma_fit(t) + (whole < 2.0 ? -libm_log(factor) : libm_log(factor));
}

// The cosine and the sine of pi times the distance to the nearest integer.
vec2 special_reflection(float x) {
  precise float fraction = x - roundEven(x);
  return turns_point(0.5 * fraction);
}

float special_lgamma(float x) {
  if (!libm_finite(x) || (x <= 0.0 && x == floor(x))) return LIBM_INFINITY;
  float direct = special_lgamma_of_positive(abs(x));
  return x > 0.0 ? direct : -libm_log(abs(special_reflection(x).y) * (1.0 / LIBM_PI)) - libm_log(-x) - direct;
}

// digamma(x) - log(x), for an x of 6 or more.
float special_digamma_tail(float x) {
  float r = 1.0 / (x * x);
  return -0.5 / x - r * (1.0 / 12.0 - r * (1.0 / 120.0 - r * (1.0 / 252.0 - r * (1.0 / 240.0))));
}

float special_digamma(float x) {
  if (x == 0.0) return libm_negated_if(!libm_signbit(x), LIBM_INFINITY);
  if (x < 0.0 && x == floor(x)) return LIBM_NAN;
  float y = x < 0.0 ? 1.0 - x : x;
  float steps = 0.0;
  for (; y < 6.0; ++y) steps += 1.0 / y;
  float direct = libm_log(y) + special_digamma_tail(y) - steps;
  vec2 turned = special_reflection(x);
  return x < 0.0 ? direct - LIBM_PI * turned.x / turned.y : direct;
}

// The sum of (q + k)^-x over all k, with the tail by Euler and Maclaurin's formula.
float special_zeta(float x, float q) {
  if (x <= 1.0) return x == 1.0 ? LIBM_INFINITY : LIBM_NAN;
  if (q <= 0.0 && q == floor(q)) return LIBM_INFINITY;
  if (q <= 0.0 && x != floor(x)) return LIBM_NAN;
  // Far terms on the negative side are a tail too.
  const float near = 9.0;
  float skipped = max(ceil(-q - near), 0.0);
  float total = 0.0;
  float a = q + skipped;
  float first = a;
  for (int k = 0; k < 9 || a <= near; ++k, ++a) total += libm_pow(a, -x);
  // B(2k) / (2k)!
  const float bernoulli[] = {1.0 / 12.0, -1.0 / 720.0, 1.0 / 30240.0, -1.0 / 1209600.0, 1.0 / 47900160.0};
  float odd = mod(x, 2.0) == 1.0 ? -1.0 : 1.0;
  vec3 starts = vec3(a, 1.0 - first, 1.0 - q);
  vec3 signs = vec3(1.0, odd, -odd);
  for (int tail = 0; tail < (skipped > 0.0 ? 3 : 1); ++tail) {
    float start = starts[tail];
    float series = start / (x - 1.0) + 0.5;
    float term = x / start;
    for (int k = 0; k < 5; ++k) {
      series += bernoulli[k] * term;
      term *= (x + float(2 * k + 1)) * (x + float(2 * k + 2)) / (start * start);
    }
    float power = libm_pow(start, -x);
    if (power != 0.0) total += signs[tail] * power * series;
  }
  return total;
}

float special_trigamma(float x) {
  if (x == 0.0) return LIBM_INFINITY;
  float direct = special_zeta(2.0, x < 0.5 ? 1.0 - x : x);
  // PyTorch rounds pi x, which shows near the poles.
  float sine = libm_sincos(LIBM_PI * x).x;
  return x < 0.5 ? LIBM_PI * LIBM_PI / (sine * sine) - direct : direct;
}

// log(x / a) - (x - a) / a, whose terms nearly cancel.
float special_log_less_line(float x, float a) {
  float d = (x - a) / a;
  float s = d / (2.0 + d);
  float q = s * s;
  float series = 0.0;
  [[unroll]] for (int k = 15; k > 1; k -= 2) series = 1.0 / float(k) + q * series;
  return abs(d) < 0.5 ? s * (2.0 * q * series - d) : libm_log(x / a) - d;
}

// The logarithm of rate^count e^-rate / count!.
float special_log_poisson(float count, float rate) {
  if (count < 8.0) return count * libm_log(rate) - rate - special_lgamma_of_positive(count + 1.0);
  return count * special_log_less_line(rate, count) - 0.5 * libm_log(2.0 * LIBM_PI * count) - special_stirling(count);
}

// The regularized incomplete gamma functions, the lower and the upper.
vec2 special_incomplete_gamma(float a, float x) {
  if (a < 0.0 || x < 0.0 || (a == 0.0 && x == 0.0) || (!libm_finite(a) && !libm_finite(x))) return vec2(LIBM_NAN);
  if (a == 0.0 || !libm_finite(x)) return vec2(1.0, 0.0);
  if (x == 0.0 || !libm_finite(a)) return vec2(0.0, 1.0);
  if (a > 1000.0) {
    // The first term of Temme's expansion.
    float eta = libm_negated_if(x < a, sqrt(-2.0 * special_log_less_line(x, a)));
    float c = abs(eta) < 0.3 ? -1.0 / 3.0 + eta * (1.0 / 12.0 - eta * (2.0 / 135.0 - eta / 864.0)) : a / (x - a) - 1.0 / eta;
    float rest = exp(-0.5 * a * eta * eta) * inversesqrt(2.0 * LIBM_PI * a) * (c - 1.0 / (540.0 * a));
    float z = eta * sqrt(0.5 * a);
    return vec2(0.5 * special_erfc(-z) - rest, 0.5 * special_erfc(z) + rest);
  }
  float factor = libm_exp(special_log_poisson(a, x));
  if (x < a + 1.0) {
    float series = 1.0;
    for (float k = 1.0, term = 1.0; term > 1e-8 * series; ++k) {
      term *= x / (a + k);
      series += term;
    }
    float lower = min(factor * series, 1.0);
    return vec2(lower, 1.0 - lower);
  }
  // Legendre's continued fraction, from its far end.
  float fraction = 0.0;
  for (float k = ceil(24.0 + 2.0 * sqrt(a)); k > 0.0; --k) fraction = k * (a - k) / (x - a + 2.0 * k + 1.0 + fraction);
  float upper = a * factor / (x - a + 1.0 + fraction);
  return vec2(1.0 - upper, upper);
}

// How a sample moves with its parameter, if its quantile stays: the integral of the score over a tail,
// relative to the density at the sample. In the logarithm of a gamma sample, or the logit of a beta
// sample, both tails are smooth. The one on which the score keeps its sign is taken.
#define SPECIAL_TAIL(score, slope, curvature, score_step, log_density) \
  float width = 1.0 / ((score > 0.0 ? -1.0 : 1.0) * (slope) * float(score * (slope) < 0.0) + sqrt(curvature)); \
  float total = 0.0; \
  for (float t = -3.0; t < 6.0; t += 0.25) { \
    float s = (score > 0.0 ? width : -width) * exp(t - exp(-t)); \
    float weight = exp(log_density); \
    if (weight > 0.0) total += (score + (score_step)) * weight * s * (1.0 + exp(-t)); \
  }

// Near an end a tail falls too abruptly for that, and the derivative of a power series serves. Each
// term is the last times x (above + k) / (below + k), where `rises` is 1, or else times x above / (below + k).
// `score` is that of the first term, and `own` is 1 if `below` moves with the parameter.
float special_series_gradient(float x, float above, float rises, float below, float own, float score) {
  float total = 0.0;
  float term = 1.0;
  for (float k = 0.0; k < 32.0; ++k) {
    total += term * score;
    term *= x * (above + rises * k) / (below + k);
    score += rises / (above + k) - own / (below + k);
  }
  return total;
}

float special_gamma_gradient(float alpha, float x) {
  if (x <= 0.0) return 0.0;
  if (x < 1.0) return -x / alpha * special_series_gradient(x, 1.0, 0.0, alpha + 1.0, 1.0, libm_log(x) - special_digamma(alpha + 1.0));
  float score = alpha < 6.0 ? libm_log(x) - special_digamma(alpha) : libm_log1p((x - alpha) / alpha) - special_digamma_tail(alpha);
  SPECIAL_TAIL(score, alpha - x, min(x, alpha * alpha + x * float(score > 0.0)) + float(score > 0.0) * 0.01, s, (alpha - x) * s - x * (libm_expm1(s) - s))
  return 0.25 * x * total;
}

// The same for a beta sample and its first parameter, over 1 - x.
float special_beta_gradient(float x, float alpha, float sum) {
  if (x <= 0.0 || x >= 1.0) return 0.0;
  float beta = sum - alpha;
  float score = libm_log(x) - special_digamma(alpha) + special_digamma(sum);
  if (x * max(sum, 2.0) <= 1.0) return -x / alpha * special_series_gradient(x, sum, 1.0, alpha + 1.0, 1.0, libm_log(x) - special_digamma(alpha + 1.0) + special_digamma(sum));
  if ((1.0 - x) * max(sum, 2.0) <= 1.0) return x / beta * special_series_gradient(1.0 - x, sum, 1.0, beta + 1.0, 0.0, score);
  SPECIAL_TAIL(score, alpha - sum * x, min(sum * x * (1.0 - x) + 0.01, score > 0.0 ? beta * beta : alpha * alpha), -libm_log1p((1.0 - x) * libm_expm1(-s)),
               s > 0.0 ? -beta * s - sum * libm_log1p((1.0 - x) * libm_expm1(-s)) : alpha * s - sum * libm_log1p(x * libm_expm1(s)))
  return 0.25 * x * total;
}

// Orthogonal polynomials, by their recurrences. `step` gives the one after the k-th, which is `now`.
#define SPECIAL_RECURRENCE(name, step) \
  float name(float x, float degree, float first) { \
    float before = 1.0; \
    float now = first; \
    for (float k = 1.0; k < trunc(degree) && !is_nan(now); ++k) { \
      precise float next = step; \
      before = now; \
      now = next; \
    } \
    return degree <= -1.0 ? 0.0 : (degree < 1.0 ? 1.0 : now); \
  }
SPECIAL_RECURRENCE(special_chebyshev, (x + x) * now - before)
SPECIAL_RECURRENCE(special_hermite, (x + x) * now - 2.0 * k * before)
SPECIAL_RECURRENCE(special_hermite_e, x * now - k * before)
SPECIAL_RECURRENCE(special_laguerre, libm_div((k + k + (1.0 - x)) * now - k * before, k + 1.0))
SPECIAL_RECURRENCE(special_legendre, libm_div((k + k + 1.0) * x * now - k * before, k + 1.0))
