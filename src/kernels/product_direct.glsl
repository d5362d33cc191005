// A product whose factors go from memory straight into the registers of the matrix units. No
// subgroup waits for another before the end, so it suits small tiles that many SLICES share.
//
// In each step a subgroup takes four packs of each of its lines, one for each of four neighbouring
// lanes. Any order of the depth gives the same sum, so those packs can simply be taken for matrices
// if the device deals a matrix's rows out to lanes in the same way. Vulkan does not say whether it
// does, so each subgroup tries it, and otherwise goes through shared memory.

#define DOWN (PART_M / MATRIX_M)
#define ACROSS (PART_N / MATRIX_N)
#define DEEP (4 * PACK_SIZE / MATRIX_K)
#define MatrixA coopmat<float16_t, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<float16_t, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>

#pragma hooks

#include "tiles.glsl"

// The lines that a subgroup loads at once, and the loads that a square matrix takes.
#define SWEEP (SUBGROUP / 4)
#define SWEEPS (MATRIX_M / SWEEP)
#define LANE_LINE udiv(gl_SubgroupInvocationID, 4)
#define LANE_PACK umod(gl_SubgroupInvocationID, 4)
#define SCRATCH_PITCH 5
#define SCRATCH (int(gl_SubgroupID) * MATRIX_M * SCRATCH_PITCH)
#define FOR(name, count) [[unroll]] for (int name = 0; name < count; ++name)

int slice;
int own_row;
int own_column;
Sums sums[DOWN][ACROSS];
uvec4 next_a[STAGES][DOWN][SWEEPS];
uvec4 next_b[STAGES][ACROSS][SWEEPS];

// Lines beyond the edge repeat the last one; their sums are never stored.
void fetch(const int stage, int step) {
  int pack = step * TILE_PACKS + slice * 4 + LANE_PACK;
  FOR(r, DOWN) FOR(i, SWEEPS) {
    next_a[stage][r][i] = load_a(batch, min(first_row + own_row + r * MATRIX_M + i * SWEEP + LANE_LINE, M - 1), pack);
  }
  FOR(c, ACROSS) FOR(i, SWEEPS) {
    next_b[stage][c][i] = load_b(batch, min(first_column + own_column + c * MATRIX_N + i * SWEEP + LANE_LINE, N - 1), pack);
  }
}

void put_in_scratch(uvec4 packs[SWEEPS]) {
  subgroupBarrier();
  FOR(i, SWEEPS) FOR(word, 4) tile[SCRATCH + (i * SWEEP + LANE_LINE) * SCRATCH_PITCH + word][LANE_PACK] = packs[i][word];
  subgroupBarrier();
}

#define FROM_SCRATCH(matrix, d, order) coopMatLoad(matrix, tile, SCRATCH + d * (MATRIX_K / 8), SCRATCH_PITCH, order)

void multiply_through_scratch() {
  MatrixB b[ACROSS][DEEP];
  FOR(c, ACROSS) {
    put_in_scratch(next_b[0][c]);
    FOR(d, DEEP) FROM_SCRATCH(b[c][d], d, gl_CooperativeMatrixLayoutColumnMajor);
  }
  FOR(r, DOWN) {
    put_in_scratch(next_a[0][r]);
    FOR(d, DEEP) {
      MatrixA a;
      FROM_SCRATCH(a, d, gl_CooperativeMatrixLayoutRowMajor);
      FOR(c, ACROSS) sums[r][c] = coopMatMulAdd(a, b[c][d], sums[r][c]);
    }
  }
}

#if SWEEPS == 2 && DEEP == 2

// The order of the elements is that of the `mma` instruction in NVIDIA's PTX.
MatrixA as_a(uvec4 packs[SWEEPS], const int d) {
  MatrixA a;
  FOR(e, min(a.length(), 8)) a[e] = unpackFloat2x16(packs[e / 2 % 2][2 * d + e / 4])[e % 2];
  return a;
}

MatrixB as_b(uvec4 packs[SWEEPS], const int d) {
  MatrixB b;
  FOR(e, min(b.length(), 8)) b[e] = unpackFloat2x16(packs[e / 4][2 * d + e / 2 % 2])[e % 2];
  return b;
}

bool packs_are_matrices() {
  // Every element is another normal number.
  uvec4 packs[SWEEPS];
  FOR(i, SWEEPS) packs[i] = 0x44004000u + (gl_SubgroupInvocationID * 8u + uint(i) * 4u + uvec4(0, 1, 2, 3)) * 0x10001u;
  put_in_scratch(packs);
  MatrixA a;
  MatrixB b;
  FROM_SCRATCH(a, 0, gl_CooperativeMatrixLayoutRowMajor);
  FROM_SCRATCH(b, 0, gl_CooperativeMatrixLayoutColumnMajor);
  MatrixA taken_a = as_a(packs, 0);
  MatrixB taken_b = as_b(packs, 0);
  bool same = a.length() == 8 && b.length() == 8;
  FOR(e, min(min(a.length(), b.length()), 8)) same = same && a[e] == taken_a[e] && b[e] == taken_b[e];
  return subgroupAll(same);
}

void multiply(const int stage) {
  FOR(d, DEEP) FOR(r, DOWN) FOR(c, ACROSS) {
    sums[r][c] = coopMatMulAdd(as_a(next_a[stage][r], d), as_b(next_b[stage][c], d), sums[r][c]);
  }
}

#else
bool packs_are_matrices() { return false; }
void multiply(const int stage) {}
#endif

#define START(stage) \
  if (stage < STEPS) fetch(stage, stage);

#define ADVANCE(stage)                 \
  if (first + stage >= STEPS) break;   \
  multiply(stage);                     \
  if (first + stage + STAGES < STEPS) fetch(stage, first + stage + STAGES);

void main() {
  if (SPARE_GROUP) return;
  find_tile();
  int part = int(gl_SubgroupID);
  own_column = umod(part, TILE_N / PART_N) * PART_N;
  own_row = umod(udiv(part, TILE_N / PART_N), TILE_M / PART_M) * PART_M;
  slice = udiv(part, TILE_N / PART_N * (TILE_M / PART_M));

  EACH_STAGE(START)
  fetch_held();
  FOR(r, DOWN) FOR(c, ACROSS) sums[r][c] = Sums(0.0);
  if (packs_are_matrices()) {
    for (int first = 0; first < STEPS; first += STAGES) {
      EACH_STAGE(ADVANCE)
    }
  } else {
    [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
      fetch(0, step);
      multiply_through_scratch();
    }
  }

  barrier();
  FOR(r, DOWN) FOR(c, ACROSS) {
    int start = (slice * TILE_M + own_row + r * MATRIX_M) * SUMS_PITCH + udiv(own_column + c * MATRIX_N, 4);
    coopMatStore(sums[r][c], tile, start, SUMS_PITCH, gl_CooperativeMatrixLayoutRowMajor);
  }
  store_staged_sums();
}
