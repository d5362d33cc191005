// The threads of a row do its reductions together, then share out the row's elements.
// This is sum and max, and also softmax and the norms.
//
//   void compute(int row, int row_thread, bool active_row)   stores only if the row is active

#include "row_reducer.glsl"

#pragma hooks

void main() {
  if (SPARE_GROUP) return;
  int row = GROUP * LOCAL_ROWS + LOCAL_ROW;
  // Threads without a row repeat the last one, since every thread must reach the barriers.
  compute(min(row, ROWS - 1), ROW_THREAD, row < ROWS);
}
