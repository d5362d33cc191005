// Non-maximum suppression by one workgroup, for THREADS entries at a time. What came before these is
// settled. Among themselves they all decide at once, again and again until none changes its mind.
// That takes as many turns as their longest chain of conflicts has links.
//
//   int conflicts(int entry, int word)
//   void store(int entry, bool kept)

#pragma hooks

#define ROUND_WORDS (THREADS / 32)

shared int kept[MOST_WORDS];
shared bool changed;

void main() {
  for (int first = 0; first * 32 < ENTRIES; first += ROUND_WORDS) {
    int entry = first * 32 + THREAD;
    int row = min(entry, ENTRIES - 1);
    if (THREAD < ROUND_WORDS) kept[first + THREAD] = 0;
    int beaten = 0;
    for (int start = 0; start < first; start += ROUND_WORDS) {
      [[unroll]] for (int i = 0; i < ROUND_WORDS; ++i) beaten |= conflicts(row, start + i) & kept[start + i];
    }
    int rivals[ROUND_WORDS];
    [[unroll]] for (int i = 0; i < ROUND_WORDS; ++i) rivals[i] = (first + i) * 32 <= row ? conflicts(row, first + i) : 0;

    bool is_kept = false;
    barrier();
    do {
      int now = beaten;
      [[unroll]] for (int i = 0; i < ROUND_WORDS; ++i) now |= rivals[i] & kept[first + i];
      barrier();
      if (THREAD == 0) changed = false;
      barrier();
      if (is_kept != (now == 0)) {
        is_kept = !is_kept;
        atomicXor(kept[entry >> 5], 1 << (entry & 31));
        changed = true;
      }
      barrier();
    } while (changed);
    if (entry < ENTRIES) store(entry, is_kept);
  }
}
