// Stockham's FFT of LOCAL_ROWS rows of LENGTH points. In each pass a thread does some butterflies in
// its registers, and between passes the points change hands through shared memory.
//
//   PAIR load(int row, int point)
//   void store(int row, int frequency, PAIR value)
//   void butterfly_RADIX(inout PAIR points[RADIX])   a transform of that length
//
// PASSES is FIRST, then EXCHANGE and NEXT for each further pass, and LAST. A pass's `span` is the
// product of the radices before it.

#pragma hooks

// One part at a time, which doubles the length that fits.
shared REAL staged[LOCAL_ROWS * PITCH];

// With `across`, neighbouring threads have neighbouring rows, since those adjoin in memory.
#define ROW_OF(across) (across ? THREAD % LOCAL_ROWS : THREAD / ROW_THREADS)
#define PLACE_OF(across) (across ? THREAD / LOCAL_ROWS : THREAD % ROW_THREADS)
#define SLOT(across, point) staged[ROW_OF(across) * PITCH + (point) + ((point) >> 5)]

// Runs `work` for each of the thread's butterflies. That is the j-th of its row, and has the points
// from own[b * radix] on.
#define EACH_BUTTERFLY(radix, across, work) \
  [[unroll]] for (int b = 0; b < ceil_div(LENGTH / radix, ROW_THREADS); ++b) { \
    int j = PLACE_OF(across) + b * ROW_THREADS; \
    if (LENGTH / radix % ROW_THREADS == 0 || j < LENGTH / radix) { work; } \
  }
#define EACH_POINT(radix) [[unroll]] for (int r = 0; r < radix; ++r)

PAIR times(PAIR a, PAIR b) { return PAIR(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }

// Only the first and the fourth twiddle factor are worked out. The rest are products of few of those.
#define TRANSFORM(radix, span) \
  PAIR points[radix]; \
  PAIR twiddles[radix]; \
  EACH_POINT(radix) { \
    points[r] = own[b * radix + r]; \
    if (span == 1 || r == 0) continue; \
    int near = r < 4 ? 1 : (r % 4 == 0 ? 4 : r % 4); \
    twiddles[r] = r == near ? turns_point(REAL(-r * umod(j, span)) / REAL(span * radix)) : times(twiddles[r - near], twiddles[near]); \
    points[r] = times(points[r], twiddles[r]); \
  } \
  butterfly_##radix(points); \
  EACH_POINT(radix) own[b * radix + r] = points[r];

#define FIRST(radix, across) \
  EACH_BUTTERFLY(radix, across, EACH_POINT(radix) own[b * radix + r] = load(min(first_row + ROW_OF(across), ROWS - 1), j + r * (LENGTH / radix))) \
  NEXT(radix, 1, across)

#define NEXT(radix, span, across) EACH_BUTTERFLY(radix, across, TRANSFORM(radix, span))

#define EXCHANGE(radix, span, across, next_radix, next_across) \
  [[unroll]] for (int part = 0; part < 2; ++part) { \
    if (span > 1 || part > 0) barrier(); \
    EACH_BUTTERFLY(radix, across, EACH_POINT(radix) SLOT(across, udiv(j, span) * (span * radix) + umod(j, span) + r * span) = own[b * radix + r][part]) \
    barrier(); \
    EACH_BUTTERFLY(next_radix, next_across, EACH_POINT(next_radix) own[b * next_radix + r][part] = SLOT(next_across, j + r * (LENGTH / next_radix))) \
  }

#define LAST(radix, across) \
  if (first_row + ROW_OF(across) < ROWS) { \
    EACH_BUTTERFLY(radix, across, EACH_POINT(radix) store(first_row + ROW_OF(across), j + r * (LENGTH / radix), own[b * radix + r])) \
  }

void main() {
  if (SPARE_GROUP) return;
  int first_row = GROUP * LOCAL_ROWS;
  PAIR own[OWN_POINTS];
  PASSES
}
