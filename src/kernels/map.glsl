// Each invocation computes a few elements that lie side by side in memory.
//
//   void compute(int item)   computes and stores the item-th run of elements

#pragma hooks

void main() {
  int item = GROUP * THREADS + THREAD;
  if (item < ITEMS) compute(item);
}
