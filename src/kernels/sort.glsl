// Sorts the positions of each run of RUN keys with a bitonic network. A workgroup holds SLOTS keys
// in shared memory, which are several runs if rows are short. Between two barriers a thread takes
// eight of them through three steps of the network.
//
//   TYPE last_key()   one that no other comes after

#pragma hooks

#include "sort_order.glsl"

shared TYPE keys[SLOTS + SLOTS / 32];
shared int positions[SLOTS + SLOTS / 32];

// Slots that are a power of two apart lie in different banks.
int padded(int slot) { return slot + (slot >> 5); }

// Compares the slots that differ in bit `top`, then in the two bits below it, on the way to sorted
// stretches of `size`. Every other stretch is sorted backward, except in the last stage.
void three_steps(int size, int top) {
  int shift = max(top - 2, 0);
  int first = ((THREAD >> shift) << (shift + 3)) | (THREAD & ((1 << shift) - 1));
  TYPE own[8];
  int at[8];
  [[unroll]] for (int i = 0; i < 8; ++i) {
    own[i] = keys[padded(first + (i << shift))];
    at[i] = positions[padded(first + (i << shift))];
  }
  [[unroll]] for (int bit = 2; bit >= 0; --bit) {
    if (bit > top) continue;
    [[unroll]] for (int pair = 0; pair < 4; ++pair) {
      int low = 2 * pair - (pair & ((1 << bit) - 1));
      int high = low + (1 << bit);
      bool backward = ((first + (low << shift)) & size & (RUN - 1)) != 0;
      bool stays = before(own[low], at[low], own[high], at[high]) != backward;
      TYPE low_key = own[low];
      int low_at = at[low];
      own[low] = stays ? low_key : own[high];
      at[low] = stays ? low_at : at[high];
      own[high] = stays ? own[high] : low_key;
      at[high] = stays ? at[high] : low_at;
    }
  }
  [[unroll]] for (int i = 0; i < 8; ++i) {
    keys[padded(first + (i << shift))] = own[i];
    positions[padded(first + (i << shift))] = at[i];
  }
}

// The row and the position that a slot stands for.
ivec2 place_of(int slot) {
  int run = GROUP * (SLOTS / RUN) + slot / RUN;
  int runs = ceil_div(LENGTH, RUN);
  return ivec2(udiv(run, runs), umod(run, runs) * RUN + slot % RUN);
}

void main() {
  if (SPARE_GROUP) return;
  [[unroll]] for (int i = 0; i < 8; ++i) {
    int slot = i * THREADS + THREAD;
    ivec2 place = place_of(slot);
    TYPE found = key(min(place.x, ROWS - 1), min(place.y, LENGTH - 1));
    // What fills up a row's last run stays behind the real keys.
    keys[padded(slot)] = place.y < LENGTH ? found : last_key();
    positions[padded(slot)] = place.y;
  }
  barrier();
  for (int stage = 1; (1 << stage) <= RUN; ++stage) {
    for (int top = stage - 1; top >= 0; top -= 3) {
      three_steps(1 << stage, top);
      barrier();
    }
  }
  [[unroll]] for (int i = 0; i < 8; ++i) {
    int slot = i * THREADS + THREAD;
    ivec2 place = place_of(slot);
    if (place.x < ROWS && place.y < LENGTH) store(place.x, place.y, positions[padded(slot)]);
  }
}
