// What the tiled matmuls share: which tile a workgroup has, and how its accumulators are stored.
// The operands come with K innermost, in 16-byte packs.
//
//   uvec4 load_a(int batch, int row, int pack)      zero beyond K
//   uvec4 load_b(int batch, int column, int pack)
//   void store_c(int batch, int row, int quad, vec4 acc)   four columns; checks the bounds
//
// With HELD, store_c also takes `bool early` and `held`. The early call only loads, into `held`.

#define TILE_PACKS (TILE_K / PACK_SIZE)
#define STEPS ceil_div(PACKS, TILE_PACKS)
#define QUADS (TILE_N / 4)

#define ACC_PITCH (QUADS + 1)

// Four accumulators from their bits.
#define ACC_FROM(bits) (INTEGERS == 1 ? vec4(ivec4(bits)) : uintBitsToFloat(bits))

// The operands' tiles, and afterwards the accumulators.
shared uvec4 tile[SHARED_PACKS];

int batch;
int first_row;
int first_column;

// Neighbouring workgroups go down a band of rows, so that they find each other's data in cache.
void find_tile() {
  int down = ceil_div(M, TILE_M);
  int across = ceil_div(N, TILE_N);
  batch = udiv(GROUP, down * across);
  int place = umod(GROUP, down * across);
  int band = udiv(place, BAND * across) * BAND;
  int height = min(BAND, down - band);
  place -= band * across;
  first_row = (band + umod(place, height)) * TILE_M;
  first_column = udiv(place, height) * TILE_N;
}

// Drivers do not always unroll a loop with barriers, and would then keep next_a and next_b in
// memory, which makes each load wait. So the preprocessor unrolls this one.
#if STAGES == 1
#define EACH_STAGE(work) work(0)
#elif STAGES == 2
#define EACH_STAGE(work) work(0) work(1)
#elif STAGES == 3
#define EACH_STAGE(work) work(0) work(1) work(2)
#elif STAGES == 4
#define EACH_STAGE(work) work(0) work(1) work(2) work(3)
#else
#define EACH_STAGE(work) work(0) work(1) work(2) work(3) work(4) work(5)
#endif

#define OWN_QUADS ceil_div(TILE_M * QUADS, THREADS)
#define HAS_QUADS (TILE_M * QUADS >= THREADS || THREAD < TILE_M * QUADS)
#define STAGED_PLACE(i) ivec2(udiv(THREAD + (i) * THREADS, QUADS), umod(THREAD + (i) * THREADS, QUADS))
#define AT(place) batch, first_row + place.x, udiv(first_column, 4) + place.y

// Stores `count` quads, with macros for the row and quad of each within the tile and for its
// accumulators. What the epilogue reads, such as a bias and a residual, is asked for ahead: a few
// quads' at the very start, and more in batches.
#define HELD_QUADS 4
#define HELD_FROM_START (HELD > 0 && ACC_STAGED == 1 && OWN_QUADS <= HELD_QUADS)
#if HELD
uvec4 held[HELD_QUADS][HELD];
#define FOR_BATCH(count) [[unroll]] for (int i = 0; i < min(count, HELD_QUADS); ++i)
#define HOLD(count, place, done) FOR_BATCH(count) store_c(AT(place(done + i)), vec4(0), true, held[i]);
#define STORE_QUADS(count, place, acc) \
  [[unroll]] for (int done = 0; done < count; done += HELD_QUADS) { \
    if (!HELD_FROM_START) HOLD(count, place, done) \
    FOR_BATCH(count) store_c(AT(place(done + i)), acc(done + i), false, held[i]); \
  }
void fetch_held() {
  if (HELD_FROM_START && HAS_QUADS) HOLD(OWN_QUADS, STAGED_PLACE, 0)
}
#else
#define STORE_QUADS(count, place, acc) \
  [[unroll]] for (int i = 0; i < count; ++i) store_c(AT(place(i)), acc(i));
void fetch_held() {}
#endif

// Adds up the slices' accumulators, which are in shared memory.
vec4 staged_acc(int i) {
  ivec2 place = STAGED_PLACE(i);
  vec4 acc = vec4(0);
  [[unroll]] for (int slice = 0; slice < SLICES; ++slice) {
    acc += ACC_FROM(tile[(slice * TILE_M + place.x) * ACC_PITCH + place.y]);
  }
  return acc;
}

void store_staged_acc() {
  barrier();
  if (HAS_QUADS) STORE_QUADS(OWN_QUADS, STAGED_PLACE, staged_acc)
}
