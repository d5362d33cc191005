// The way of A and B from memory through registers into shared memory.
//
//   uvec4 load_a(int batch, int row, int pack)      zero beyond K
//   uvec4 load_b(int batch, int column, int pack)
//
// With HELD_B, load_b also takes `bool early` and `held`, as store_c does. With A_ACROSS or
// B_ACROSS, that operand has its lines innermost, and its hook takes `int batch, int pack, int k`.

#if TRANSPOSED
// Shared memory has a row of words for each K. The skew spreads a line's packs over the banks.
#define SKEW max(8 / TILE_PACKS, 1)
#define ACROSS_LINES 4
#define ACROSS_AT(lines, k) ((k) * (lines / 4) + udiv(k, 4) * SKEW)
#define A_PACKS ((TILE_M + SKEW) * TILE_PACKS)
#define STASH(start, lines, at, pack) { \
    uvec4 words = pack; \
    [[unroll]] for (int w = 0; w < 4; ++w) { \
      tile[start + at.y * (lines + SKEW) + w * (lines / 4) + udiv(at.x, 4)][at.x & 3] = words[w]; \
    } \
  }
#else
// One spare pack in each row spreads the rows over the banks of shared memory.
#define PITCH (TILE_PACKS + 1)
#define ACROSS_LINES PACK_SIZE
#define ACROSS_PITCH(lines) (lines / PACK_SIZE + 1)
#define ACROSS_AT(lines, k) ((k) * ACROSS_PITCH(lines))
#define A_PACKS (A_ACROSS == 1 ? TILE_K * ACROSS_PITCH(TILE_M) : TILE_M * PITCH)
#define STASH(start, lines, at, pack) tile[start + at.x * PITCH + at.y] = pack;
#endif
#define A_START(step) (umod(step, BUFFERS) * BUFFER_PACKS)
#define B_START(step) (A_START(step) + A_PACKS)

// The line and pack of a thread's i-th load. Neighbouring threads go the way that memory does.
ivec2 share(int i, int lines, bool along_k) {
  int n = THREAD + i * THREADS;
  if (!along_k) return ivec2(umod(n, lines), udiv(n, lines));
  int line = udiv(n, TILE_PACKS);
#if TILE_PACKS < 8
  // Eight neighbours store at once, and find eight different banks in lines this far apart.
  if (lines >= 8) line = (line & ~7) + umod(line, 8 / TILE_PACKS) * TILE_PACKS + udiv(line & 7, 8 / TILE_PACKS);
#endif
  return ivec2(line, umod(n, TILE_PACKS));
}

#define ACROSS_PACK(lines) umod(THREAD + i * THREADS, lines / ACROSS_LINES)
#define ACROSS_K(lines) udiv(THREAD + i * THREADS, lines / ACROSS_LINES)
#define FETCH_ACROSS(next, load, lines, first, all) \
  FOR_LOADS(lines) next[stage][i] = load(batch, min(udiv(first, ACROSS_LINES) + ACROSS_PACK(lines), udiv(all, ACROSS_LINES) - 1), step * TILE_PACKS * ACROSS_LINES + ACROSS_K(lines))
#define STASH_ACROSS(next, lines, start) \
  FOR_LOADS(lines) tile[start + ACROSS_AT(lines, ACROSS_K(lines)) + ACROSS_PACK(lines)] = next[stage][i]

#define LOADS(lines) ceil_div(lines * TILE_PACKS, THREADS)
#define FOR_LOADS(lines) \
  [[unroll]] for (int i = 0; i < LOADS(lines); ++i) \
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

// Lines beyond the edge repeat the last one; their accumulators are never stored.
void fetch(const int stage, int step) {
#if A_ACROSS
  FETCH_ACROSS(next_a, load_a, TILE_M, first_row, M);
#else
  FOR_LOADS(TILE_M) {
    ivec2 at = share(i, TILE_M, A_ALONG_K);
    next_a[stage][i] = load_a(batch, min(first_row + at.x, M - 1), step * TILE_PACKS + at.y);
  }
#endif
#if B_ACROSS
  FETCH_ACROSS(next_b, load_b, TILE_N, first_column, N);
#else
  FOR_LOADS(TILE_N) {
    ivec2 at = share(i, TILE_N, B_ALONG_K);
    FETCH_B(min(first_column + at.x, N - 1), step * TILE_PACKS + at.y);
  }
#endif
}

void stash(const int stage, int step) {
#if A_ACROSS
  STASH_ACROSS(next_a, TILE_M, A_START(step));
#else
  FOR_LOADS(TILE_M) {
    ivec2 at = share(i, TILE_M, A_ALONG_K);
    STASH(A_START(step), TILE_M, at, next_a[stage][i])
  }
#endif
#if B_ACROSS
  STASH_ACROSS(next_b, TILE_N, B_START(step));
#else
  FOR_LOADS(TILE_N) {
    ivec2 at = share(i, TILE_N, B_ALONG_K);
    STASH(B_START(step), TILE_N, at, FETCHED_B(min(first_column + at.x, N - 1), step * TILE_PACKS + at.y))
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
#elif STAGES == 3
#define EACH_STAGE(work) work(0) work(1) work(2)
#elif STAGES == 4
#define EACH_STAGE(work) work(0) work(1) work(2) work(3)
#else
#define EACH_STAGE(work) work(0) work(1) work(2) work(3) work(4) work(5)
#endif

#define START(stage) \
  if (stage < STEPS) fetch(stage, stage);

// Loads that start before the barrier would hold it up.
#define ADVANCE(stage) \
  if ((!LONG_LOOP || STEPS % STAGES != 0) && first + stage >= STEPS) break; \
  if (BUFFERS == 1 && (LONG_LOOP || first + stage > 0)) barrier(); \
  stash(stage, first + stage); \
  barrier(); \
  if (LONG_LOOP || first + stage + STAGES < STEPS) { \
    fetch(stage, min(first + stage + STAGES, STEPS - 1)); \
  } \
  multiply(first + stage);

#if PREFETCHES
// The loads of the next STAGES steps are under way while one step is multiplied.
void multiply_all() {
  EACH_STAGE(START)
  fetch_held();
  for (int first = 0; first < STEPS; first += STAGES) {
    EACH_STAGE(ADVANCE)
  }
  barrier();
}
#else
// Other subgroups work while these wait, so loads and multiplications can share registers.
void multiply_all() {
  [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
    fetch(0, step);
    if (BUFFERS == 1) barrier();
    stash(0, step);
    barrier();
    multiply(step);
  }
  fetch_held();
  barrier();
}
#endif
