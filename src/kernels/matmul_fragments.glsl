// A tiled matmul whose lanes fill their own fragments, so that B goes from memory straight to the
// tensor cores, and the results straight back. A passes through shared memory, unless BUFFERS is 0.
//
// K goes in chunks of 32, of which a lane loads eight neighbours as one pack. They are not the
// eight that its fragments stand for, but A and B agree, and a sum may be taken in any order.
// Likewise a lane takes GROUP_SIZE neighbouring columns of B for as many halves of matrices, which
// leaves it twice as many neighbouring results.
//
//   uvec4 load_a(int batch, int row, ivec3 pack)      zero beyond K
//   void load_b(int batch, int group, ivec3 pack, bool early, uvec4 held[HELD_B], out uvec4 packs[SPAN * GROUP_SIZE])
//   void store_c(int batch, int row, int run, float acc[RUN], bool early, uvec4 held[HELD])
//
// A pack is given by its step, its chunk in the step and its place in the chunk, so that most of an
// address is the same in all steps. An early call only loads, into `held`.
//
// Quantized weights come for SPAN chunks at once, in which a lane's packs are neighbours. Those
// share a load and a scale.

#define RUN (2 * GROUP_SIZE)

#pragma hooks

#include "tiles.glsl"
#include "fragments.glsl"

#define DOWN (PART_M / 16)
#define ACROSS (PART_N / 16)
#define COLUMN_GROUPS (PART_N / 8 / GROUP_SIZE)
#define CHUNKS (TILE_K / 32)
#define OWN_CHUNKS (CHUNKS / SLICES)
#define PARTS (THREADS / 32 / SLICES)
#define FOR(i, count) [[unroll]] for (int i = 0; i < (count); ++i)

int lane;
int part;
int slice;
int own_row;
int own_column;
Accumulators acc[DOWN][ACROSS];

int row_at(int row) { return min(first_row + row, M - 1); }
ivec3 pack_at(int step, int chunk) { return ivec3(step, slice * OWN_CHUNKS + chunk, lane & 3); }
int group_at(int group) {
  return min(udiv(first_column + own_column, GROUP_SIZE) + group * 8 + (lane >> 2), ceil_div(N, GROUP_SIZE) - 1);
}

// The fragment for one half of a chunk, from the packs of two rows.
uvec4 fragment_of(uvec4 upper, uvec4 lower, const int h) {
  return uvec4(upper[2 * h], lower[2 * h], upper[2 * h + 1], lower[2 * h + 1]);
}

#if BUFFERS > 0

// A thread stages the two fragments that one lane has of 16 rows in a chunk. Swapping places in
// every other chunk spreads the writes over the banks.
#define ITEMS (TILE_M * CHUNKS * 2)
#define FOR_ITEMS FOR(i, ceil_div(ITEMS, THREADS)) if ((i + 1) * THREADS <= ITEMS || ITEM < ITEMS)
#define ITEM (THREAD + i * THREADS)
#define ITEM_PACK umod(ITEM, 4 * CHUNKS)
#define ITEM_LINE umod(udiv(ITEM, 4 * CHUNKS), 8)
#define ITEM_BLOCK udiv(ITEM, 32 * CHUNKS)
#define STAGED(step, block, chunk, h, lane) \
  tile[umod(step, BUFFERS) * BUFFER_PACKS + ((block) * CHUNKS + (chunk)) * 64 + h * 32 + ((lane) ^ ((chunk) & 1) * 4)]
uvec4 next_a[ceil_div(ITEMS, THREADS)][2];

void fetch_a(int step) {
  FOR_ITEMS FOR(h, 2) {
    next_a[i][h] = load_a(batch, row_at(ITEM_BLOCK * 16 + h * 8 + ITEM_LINE), ivec3(step, ITEM_PACK >> 2, ITEM_PACK & 3));
  }
}

void stash_a(int step) {
  FOR_ITEMS FOR(h, 2) {
    STAGED(step, ITEM_BLOCK, ITEM_PACK >> 2, h, ITEM_LINE * 4 + (ITEM_PACK & 3)) = fragment_of(next_a[i][0], next_a[i][1], h);
  }
}

#define FRAGMENT_A(r, h) STAGED(step, udiv(own_row, 16) + r, slice * OWN_CHUNKS + chunk, h, lane)

#else

uvec4 next_a[STAGES][2 * DOWN];
#define FRAGMENT_A(r, h) fragment_of(next_a[chunk % STAGES][2 * r], next_a[chunk % STAGES][2 * r + 1], h)

#endif

// With one set of registers for B, the next span is asked for as soon as this one has arrived.
#define B_STAGES (SPAN > 1 && BUFFERS > 0 ? 1 : STAGES / SPAN)
#define LOADS_FIRST (SPAN > 1 && B_STAGES == 1)
uvec4 next_b[B_STAGES][COLUMN_GROUPS][HELD_B];

// A chunk beyond the step's is one of the `next` step.
#define AHEAD(chunk) pack_at((chunk) < OWN_CHUNKS ? step : next, (chunk) % OWN_CHUNKS)

void fetch_b(int step, int next, const int chunk) {
  uvec4 unused[SPAN * GROUP_SIZE];
  if (STEPS > 1 || chunk < OWN_CHUNKS) FOR(g, COLUMN_GROUPS) {
    load_b(batch, group_at(g), AHEAD(chunk), true, next_b[chunk % OWN_CHUNKS / SPAN % B_STAGES][g], unused);
  }
}

void fetch_direct_a(int step, int next, const int chunk) {
#if BUFFERS == 0
  if (STEPS > 1 || chunk < OWN_CHUNKS) FOR(r, 2 * DOWN) {
    next_a[chunk % STAGES][r] = load_a(batch, row_at(own_row + r * 8 + (lane >> 2)), AHEAD(chunk));
  }
#endif
}

void multiply(int step, const int chunk, uvec4 fetched[COLUMN_GROUPS][HELD_B]) {
  uvec4 b[COLUMN_GROUPS][SPAN * GROUP_SIZE];
  FOR(g, COLUMN_GROUPS) load_b(batch, group_at(g), pack_at(step, chunk), false, fetched[g], b[g]);
#define PACK_B(column) b[(column) / GROUP_SIZE][chunk % SPAN * GROUP_SIZE + (column) % GROUP_SIZE]
  FOR(h, 2) {
    uvec4 a[DOWN];
    FOR(r, DOWN) a[r] = FRAGMENT_A(r, h);
    FOR(r, DOWN) FOR(c, ACROSS) multiply_add(acc[r][c], a[r], fragment_of(PACK_B(2 * c), PACK_B(2 * c + 1), h).xzyw);
  }
}

// A lane has RUNS runs of results, which the slices share out, MERGED in each round.
#define RUNS (2 * DOWN * COLUMN_GROUPS)
#define OWN_RUNS ceil_div(MERGED, SLICES)
#define RESULT(run, i) \
  acc[run / (2 * COLUMN_GROUPS)][(run % COLUMN_GROUPS * GROUP_SIZE + (i) % GROUP_SIZE) / 2] \
     [run / COLUMN_GROUPS % 2 * 4 + (i) % 2 * 2 + (i) / GROUP_SIZE]
#define PARTIAL(slice, run, quad) tile[(((slice * PARTS + part) * MERGED + run) * (RUN / 4) + quad) * 32 + lane]
uvec4 held[OWN_RUNS][HELD];

void store(int round, const int i, const bool early) {
  int run = round * MERGED + i * SLICES + (SLICES == 1 ? 0 : slice);
  if ((RUNS % SLICES != 0 || RUNS % MERGED != 0) && run >= RUNS) return;
  float sums[RUN];
  FOR(j, RUN) sums[j] = 0.0;
  if (!early) {
#if SLICES == 1
    FOR(j, RUN) sums[j] = RESULT(run, j);
#else
    FOR(other, SLICES) FOR(quad, RUN / 4) {
      vec4 partial = uintBitsToFloat(PARTIAL(other, i * SLICES + slice, quad));
      FOR(j, 4) sums[quad * 4 + j] += partial[j];
    }
#endif
  }
  store_c(batch, first_row + own_row + udiv(run, COLUMN_GROUPS) * 8 + (lane >> 2),
          udiv(first_column + own_column, RUN) + umod(run, COLUMN_GROUPS) * 4 + (lane & 3), sums, early, held[i]);
}

void main() {
  if (SPARE_GROUP) return;
  find_tile();
  if (is_idle(batch)) return;
  lane = THREAD & 31;
  part = umod(udiv(THREAD, 32), PARTS);
  slice = SLICES == 1 ? 0 : udiv(THREAD, 32 * PARTS);
  own_column = umod(part, TILE_N / PART_N) * PART_N;
  own_row = TILE_M == PART_M ? 0 : udiv(part, TILE_N / PART_N) * PART_M;

#if BUFFERS > 0
  fetch_a(0);
#endif
  FOR(span, B_STAGES) {
    fetch_b(0, 0, span * SPAN);
    FOR(i, SPAN) fetch_direct_a(0, 0, span * SPAN + i);
  }
  // What the epilogue reads for a small tile is asked for at the very start.
  const bool held_from_start = PART_M * PART_N <= 1024 * SLICES && MERGED == RUNS && OWN_RUNS <= 4;
  if (held_from_start) FOR(i, OWN_RUNS) store(0, i, true);
  FOR(r, DOWN) FOR(c, ACROSS) acc[r][c] = NO_SUMS;
#if STASHES_LAST
  stash_a(0);
  barrier();
#endif

  // Loading the last step again is quicker than a condition would be.
  [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
    int next = min(step + 1, STEPS - 1);
#if BUFFERS > 0 && !STASHES_LAST
    if (BUFFERS == 1 && STEPS > 1) barrier();
    stash_a(step);
    barrier();
#endif
#if BUFFERS > 0
    if (STEPS > 1) fetch_a(next);
#endif
    FOR(span, OWN_CHUNKS / SPAN) {
      uvec4 fetched[COLUMN_GROUPS][HELD_B] = next_b[span % B_STAGES];
      if (LOADS_FIRST) fetch_b(step, next, (span + 1) * SPAN);
      FOR(i, SPAN) {
        multiply(step, span * SPAN + i, fetched);
        if (!LOADS_FIRST && i == SPAN - 1) fetch_b(step, next, (span + B_STAGES) * SPAN);
        fetch_direct_a(step, next, span * SPAN + i + STAGES);
      }
    }
#if STASHES_LAST
    if (BUFFERS == 1) barrier();
    stash_a(step + 1);
    barrier();
#endif
  }

#if SLICES > 1
  for (int round = 0; round < ceil_div(RUNS, MERGED); ++round) {
    if (!held_from_start) FOR(i, OWN_RUNS) store(round, i, true);
    if (BUFFERS > 0 || round > 0) barrier();
    FOR(run, RUNS) if (run / MERGED == round) FOR(quad, RUN / 4) {
      vec4 partial;
      FOR(i, 4) partial[i] = RESULT(run, quad * 4 + i);
      PARTIAL(slice, run % MERGED, quad) = floatBitsToUint(partial);
    }
    barrier();
    FOR(i, OWN_RUNS) store(round, i, false);
  }
#else
  FOR(round, ceil_div(RUNS, MERGED)) {
    if (!held_from_start) FOR(i, OWN_RUNS) store(round, i, true);
    FOR(i, OWN_RUNS) store(round, i, false);
  }
#endif
}
