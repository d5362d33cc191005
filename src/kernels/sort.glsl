// Sorts the positions of each run of RUN keys, with a bitonic network in shared memory. A workgroup
// holds SLOTS keys, which are several runs if rows are short.

#pragma hooks

#include "sort_order.glsl"

shared TYPE keys[SLOTS];
shared int positions[SLOTS];

void exchange(int low, int high) {
  TYPE a = keys[low];
  TYPE b = keys[high];
  int a_at = positions[low];
  int b_at = positions[high];
  // The positions that fill up a row's last run stay behind the real ones.
  if (max(a_at, b_at) >= LENGTH ? a_at < b_at : before(a, a_at, b, b_at)) return;
  keys[low] = b;
  keys[high] = a;
  positions[low] = b_at;
  positions[high] = a_at;
}

// The row and the position that a slot stands for.
ivec2 place_of(int slot) {
  int run = GROUP * (SLOTS / RUN) + slot / RUN;
  int runs = ceil_div(LENGTH, RUN);
  return ivec2(udiv(run, runs), umod(run, runs) * RUN + slot % RUN);
}

void main() {
  if (SPARE_GROUP) return;
  for (int slot = THREAD; slot < SLOTS; slot += THREADS) {
    ivec2 place = place_of(slot);
    keys[slot] = key(min(place.x, ROWS - 1), min(place.y, LENGTH - 1));
    positions[slot] = place.y;
  }
  barrier();
  for (int sorted = 1; sorted < RUN; sorted *= 2) {
    for (int apart = sorted; apart > 0; apart /= 2) {
      for (int pair = THREAD; pair < SLOTS / 2; pair += THREADS) {
        int low = 2 * pair - (pair & (apart - 1));
        // Mirroring in the first step spares sorting every other half backward.
        exchange(low, apart == sorted ? low ^ (2 * apart - 1) : low + apart);
      }
      barrier();
    }
  }
  for (int slot = THREAD; slot < SLOTS; slot += THREADS) {
    ivec2 place = place_of(slot);
    if (place.x < ROWS && place.y < LENGTH) store(place.x, place.y, positions[slot]);
  }
}
