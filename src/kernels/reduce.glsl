// A team of threads does the folds of one row together, then shares out the row's elements.
// This is sum and max, and also softmax and the norms.
//
//   void compute(int row, int member, bool active_row)   stores only if the row is active

#include "team.glsl"

#pragma hooks

void main() {
  if (SPARE_GROUP) return;
  int row = GROUP * TEAMS + TEAM_INDEX;
  // A team without a row repeats the last one, since every thread must reach the barriers.
  compute(min(row, ROWS - 1), MEMBER, row < ROWS);
}
