// How a workgroup's threads share out the loads of a tile of `height` lines with `packs` each.

#define FOR(i, count) [[unroll]] for (int i = 0; i < (count); ++i)
#define LOADS(height, packs) ceil_div((height) * (packs), THREADS)
#define FOR_LOADS(height, packs) \
  FOR(i, LOADS(height, packs)) if ((i + 1) * THREADS <= (height) * (packs) || THREAD + i * THREADS < (height) * (packs))
#define LINE(packs) udiv(THREAD + i * THREADS, packs)
#define PACK(packs) umod(THREAD + i * THREADS, packs)
