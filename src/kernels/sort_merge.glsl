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
  int place = first_run * RUN + umod(old_place, RUN);
  for (int run = first_run; run < min(first_run + WAYS, udiv(LENGTH - 1, RUN) + 1); ++run) {
    int begin = run * RUN;
    int size = run == own_run ? 0 : min(RUN, LENGTH - begin);
    int low = 0;
    for (int step = run == own_run ? 0 : RUN; step > 0; step >>= 1) {
      if (low + step <= size && before(key(row, begin + low + step - 1), run, own, own_run)) low += step;
    }
    place += low;
  }
  store(row, place, position_at(row, old_place));
}
