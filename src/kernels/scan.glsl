// A scan. A workgroup takes one row: each thread reduces a stretch of it, the stretches'
// totals are scanned, and each thread goes over its stretch again.
//
//   TYPE element(int row, int position)
//   TYPE combine(TYPE a, TYPE b)
//   TYPE identity()
//   void store(int row, int position, TYPE total)

#pragma hooks

shared TYPE totals[THREADS];

void main() {
  if (SPARE_GROUP) return;
  int stretch = ceil_div(LENGTH, THREADS);
  int begin = THREAD * stretch;
  int end = min(begin + stretch, LENGTH);

  TYPE total = identity();
  for (int i = begin; i < end; ++i) total = combine(total, element(GROUP, i));
  totals[THREAD] = total;
  barrier();
  for (int apart = 1; apart < THREADS; apart *= 2) {
    if (THREAD >= apart) total = combine(totals[THREAD - apart], total);
    barrier();
    totals[THREAD] = total;
    barrier();
  }

  total = THREAD > 0 ? totals[THREAD - 1] : identity();
  for (int i = begin; i < end; ++i) {
    total = combine(total, element(GROUP, i));
    store(GROUP, i, total);
  }
}
