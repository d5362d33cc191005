// Merges sorted runs of RUN positions, WAYS at a time. An element's new place is the number of
// elements that come before it, which a binary search of each run finds.
//
//   int position_at(int row, int place)   the order so far, which is also that of `key`

#pragma hooks

#include "sort_order.glsl"

void main() {
  int item = GROUP * THREADS + THREAD;
  if (SPARE_GROUP || item >= ROWS * LENGTH) return;
  int row = udiv(item, LENGTH);
  int old_place = umod(item, LENGTH);
  TYPE own = key(row, old_place);

  int own_run = udiv(old_place, RUN);
  int first_run = own_run - own_run % WAYS;
  // The searches go side by side, so that their loads overlap. Past its end a row repeats its last
  // key.
  int runs[WAYS - 1];
  int last_before[WAYS - 1];
  [[unroll]] for (int i = 0; i < WAYS - 1; ++i) {
    runs[i] = first_run + i + int(first_run + i >= own_run);
    last_before[i] = min(runs[i], udiv(LENGTH - 1, RUN) + 1) * RUN - 1;
  }
  // Steps of RUN / 2 down to 1 add up to one less than a run, so the last is taken twice.
  for (int left = RUN; left > 0; left >>= 1) {
    [[unroll]] for (int i = 0; i < WAYS - 1; ++i) {
      int probe = last_before[i] + max(left >> 1, 1);
      if (before(key(row, min(probe, LENGTH - 1)), runs[i], own, own_run)) last_before[i] = probe;
    }
  }
  int place = first_run * RUN + umod(old_place, RUN);
  [[unroll]] for (int i = 0; i < WAYS - 1; ++i) {
    if (runs[i] <= udiv(LENGTH - 1, RUN)) place += min(last_before[i] + 1, LENGTH) - runs[i] * RUN;
  }
  store(row, place, position_at(row, old_place));
}
