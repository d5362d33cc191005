// A scan. The threads of a row go along it in rounds. In each, a thread scans STRETCH neighbours, and
// takes in the totals of all before it.
//
//   void load(int row, int stretch, out TYPE elements[STRETCH])   the identity beyond the end
//   TYPE combine(TYPE a, TYPE b)
//   TYPE identity()
//   void store(int row, int stretch, TYPE totals[STRETCH])

#include "row_reducer.glsl"

#pragma hooks

shared TYPE totals[THREADS];

void main() {
  if (SPARE_GROUP) return;
  int row = GROUP * LOCAL_ROWS + LOCAL_ROW;
  TYPE carried = identity();
  for (int first = 0; first < STRETCHES; first += ROW_THREADS) {
    int stretch = first + ROW_THREAD;
    TYPE own[STRETCH];
    load(min(row, ROWS - 1), min(stretch, STRETCHES - 1), own);
    [[unroll]] for (int i = 1; i < STRETCH; ++i) own[i] = combine(own[i - 1], own[i]);

    TYPE before = carried;
    TYPE total = own[STRETCH - 1];
#if ROW_THREADS > 1
    for (int apart = 1; apart <= ROW_THREADS; apart *= 2) {
      barrier();
      totals[THREAD] = total;
      barrier();
      if (ROW_THREAD >= apart) total = combine(totals[THREAD - apart * THREAD_STRIDE], total);
    }
    if (ROW_THREAD > 0) before = combine(carried, totals[THREAD - THREAD_STRIDE]);
    total = totals[THREAD + (ROW_THREADS - 1 - ROW_THREAD) * THREAD_STRIDE];
#endif
    carried = combine(carried, total);
    [[unroll]] for (int i = 0; i < STRETCH; ++i) own[i] = combine(before, own[i]);
    if (row < ROWS && stretch < STRETCHES) store(row, stretch, own);
  }
}
