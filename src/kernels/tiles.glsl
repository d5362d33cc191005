// What the tiled products share: which tile a workgroup has, and the way of A and B from memory
// through registers into shared memory. Both have the depth innermost, in 16-byte packs.
//
//   uvec4 load_a(int batch, int row, int pack)      zero beyond the depth
//   uvec4 load_b(int batch, int column, int pack)
//   void store_c(int batch, int row, int quad, vec4 sums)   four columns; checks the bounds
//
// With HELD, store_c also takes `bool early` and `held`. The early call only loads, into `held`.
// With HELD_B, so does load_b. With A_ACROSS or B_ACROSS, that factor has its lines innermost, and its
// hook takes `int batch, int pack, int k`.

#define TILE_PACKS (TILE_K / PACK_SIZE)
#define STEPS ceil_div(PACKS, TILE_PACKS)
#define QUADS (TILE_N / 4)

// One spare pack in each row spreads the rows over the banks of shared memory.
#define PITCH (TILE_PACKS + 1)
#define SUMS_PITCH (QUADS + 1)
#define ACROSS_PITCH(lines) (lines / PACK_SIZE + 1)
#define B_START (A_ACROSS == 1 ? TILE_K * ACROSS_PITCH(TILE_M) : A_STAGED * TILE_M * PITCH)

// The factors' tiles, and afterwards the sums.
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

// The line and pack of a thread's i-th load. Neighbouring threads go the way that memory does.
ivec2 share(int i, int lines, bool along_depth) {
  int n = THREAD + i * THREADS;
  return along_depth ? ivec2(udiv(n, TILE_PACKS), umod(n, TILE_PACKS)) : ivec2(umod(n, lines), udiv(n, lines));
}

#define ACROSS_PACK(lines) umod(THREAD + i * THREADS, lines / PACK_SIZE)
#define ACROSS_K(lines) udiv(THREAD + i * THREADS, lines / PACK_SIZE)
#define FETCH_ACROSS(next, load, lines, first, all) \
  FOR_LOADS(lines) next[stage][i] = load(batch, min(udiv(first, PACK_SIZE) + ACROSS_PACK(lines), udiv(all, PACK_SIZE) - 1), step * TILE_K + ACROSS_K(lines))
#define STASH_ACROSS(next, lines, start) \
  FOR_LOADS(lines) tile[start + ACROSS_K(lines) * ACROSS_PITCH(lines) + ACROSS_PACK(lines)] = next[stage][i]

#define LOADS(lines) ceil_div(lines * TILE_PACKS, THREADS)
#define FOR_LOADS(lines)                                \
  [[unroll]] for (int i = 0; i < LOADS(lines); ++i)     \
    if (lines * TILE_PACKS >= THREADS || THREAD < lines * TILE_PACKS)

uvec4 next_a[STAGES][LOADS(TILE_M)];
#ifdef HELD_B
// Quantized weights wait as they are. Decoding them at once would stall until they arrive.
uvec4 next_b[STAGES][LOADS(TILE_N)][HELD_B];
#define FETCH_B(column, pack) load_b(batch, column, pack, true, next_b[stage][i])
#define FETCHED_B(column, pack) load_b(batch, column, pack, false, next_b[stage][i])
#else
uvec4 next_b[STAGES][LOADS(TILE_N)];
#define FETCH_B(column, pack) next_b[stage][i] = load_b(batch, column, pack)
#define FETCHED_B(column, pack) next_b[stage][i]
#endif

// Lines beyond the edge repeat the last one; their sums are never stored.
void fetch(const int stage, int step) {
#if A_ACROSS
  FETCH_ACROSS(next_a, load_a, TILE_M, first_row, M);
#elif A_STAGED
  FOR_LOADS(TILE_M) {
    ivec2 at = share(i, TILE_M, A_ALONG_DEPTH);
    next_a[stage][i] = load_a(batch, min(first_row + at.x, M - 1), step * TILE_PACKS + at.y);
  }
#endif
#if B_ACROSS
  FETCH_ACROSS(next_b, load_b, TILE_N, first_column, N);
#elif B_STAGED
  FOR_LOADS(TILE_N) {
    ivec2 at = share(i, TILE_N, B_ALONG_DEPTH);
    FETCH_B(min(first_column + at.x, N - 1), step * TILE_PACKS + at.y);
  }
#endif
}

void stash(const int stage, int step) {
#if A_ACROSS
  STASH_ACROSS(next_a, TILE_M, 0);
#elif A_STAGED
  FOR_LOADS(TILE_M) {
    ivec2 at = share(i, TILE_M, A_ALONG_DEPTH);
    tile[at.x * PITCH + at.y] = next_a[stage][i];
  }
#endif
#if B_ACROSS
  STASH_ACROSS(next_b, TILE_N, B_START);
#elif B_STAGED
  FOR_LOADS(TILE_N) {
    ivec2 at = share(i, TILE_N, B_ALONG_DEPTH);
    tile[B_START + B_LINE(at.x) * PITCH + at.y] =
        FETCHED_B(min(first_column + at.x, N - 1), step * TILE_PACKS + at.y);
  }
#endif
}

void multiply(int step);

// Drivers do not always unroll a loop with barriers, and would then keep next_a and next_b in
// memory, which makes each load wait. So the preprocessor unrolls this one.
#if STAGES == 1
#define EACH_STAGE(work) work(0)
#elif STAGES == 2
#define EACH_STAGE(work) work(0) work(1)
#else
#define EACH_STAGE(work) work(0) work(1) work(2) work(3)
#endif

#define START(stage) \
  if (stage < STEPS) fetch(stage, stage);

#define ADVANCE(stage)                                                        \
  if (first + stage >= STEPS) break;                                          \
  if (first + stage > 0) barrier();                                           \
  stash(stage, first + stage);                                                \
  if (first + stage + STAGES < STEPS) fetch(stage, first + stage + STAGES);   \
  barrier();                                                                  \
  multiply(first + stage);

#define OWN_QUADS ceil_div(TILE_M * QUADS, THREADS)
#define FOR_OWN_QUADS                                   \
  [[unroll]] for (int i = 0; i < OWN_QUADS; ++i)        \
    if (TILE_M * QUADS >= THREADS || THREAD < TILE_M * QUADS)
#define OWN_ROW udiv(THREAD + i * THREADS, QUADS)
#define OWN_QUAD umod(THREAD + i * THREADS, QUADS)

#if HELD
// What the epilogue reads, such as a bias and a residual, is asked for at the very start.
uvec4 held[OWN_QUADS][HELD];
void fetch_held() {
  FOR_OWN_QUADS store_c(batch, first_row + OWN_ROW, udiv(first_column, 4) + OWN_QUAD, vec4(0), true, held[i]);
}
#else
void fetch_held() {}
#endif

// The loads of the next STAGES steps are under way while one step is multiplied.
void multiply_all() {
  EACH_STAGE(START)
  fetch_held();
  for (int first = 0; first < STEPS; first += STAGES) {
    EACH_STAGE(ADVANCE)
  }
  barrier();
}

// Adds up the slices' sums, which are in shared memory, and stores them.
void store_staged_sums() {
  barrier();
  FOR_OWN_QUADS {
    vec4 sums = vec4(0);
    [[unroll]] for (int slice = 0; slice < SLICES; ++slice) {
      sums += uintBitsToFloat(tile[(slice * TILE_M + OWN_ROW) * SUMS_PITCH + OWN_QUAD]);
    }
#if HELD
    store_c(batch, first_row + OWN_ROW, udiv(first_column, 4) + OWN_QUAD, sums, false, held[i]);
#else
    store_c(batch, first_row + OWN_ROW, udiv(first_column, 4) + OWN_QUAD, sums);
#endif
  }
}
