// The point on the unit circle after so many turns. Whole quarters come off without rounding, which
// an angle in radians would not allow.

#define DEFINE_TURNS(real, pair, terms) \
  pair turns_point(real turns) { \
    real quarters = roundEven(4.0 * turns); \
    real angle = (turns - 0.25 * quarters) * real(TURNS_CIRCLE); \
    pair series = pair(1.0); \
    [[unroll]] for (int k = 2 * terms; k > 0; k -= 2) { \
      series = 1.0 - series * (angle * angle) * (1.0 / pair(k * (k - 1), k * (k + 1))); \
    } \
    series.y *= angle; \
    pair turned = (int(quarters) & 1) != 0 ? pair(-series.y, series.x) : series; \
    return (int(quarters) & 2) != 0 ? -turned : turned; \
  }

#define TURNS_CIRCLE 6.28318530718
DEFINE_TURNS(float, vec2, 4)
#if USES_FLOAT64
#undef TURNS_CIRCLE
#define TURNS_CIRCLE 6.28318530717958647692lf
DEFINE_TURNS(double, dvec2, 8)
#endif
