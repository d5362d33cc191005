// A tiled matmul on VK_KHR_cooperative_matrix: 16-bit operands and fp32 accumulators, or int8 and
// int32. Each subgroup keeps PART_M x PART_N accumulators, in matrices of the device's own shape.
// With several SLICES, as many sets of subgroups share each step's K, which fills the GPU on small
// problems.

#define TRANSPOSED 0
#define DOWN (PART_M / MATRIX_M)
#define ACROSS (PART_N / MATRIX_N)
#if INTEGERS
#define Accumulator int
#else
#define Accumulator float
#endif
#define MatrixA coopmat<Operand, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<Operand, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define MatrixC coopmat<Accumulator, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>

#pragma hooks

#include "tiles.glsl"
#include "quads.glsl"
#include "staging.glsl"

int slice;
int own_row;
int own_column;
MatrixC acc[DOWN][ACROSS];

void multiply(int step) {
#if UNROLLED == 1
  [[dont_unroll]]
#else
  [[unroll]]
#endif
  for (int i = 0; i < TILE_K / MATRIX_K / SLICES; ++i) {
    int pack = (slice + i * SLICES) * (MATRIX_K / PACK_SIZE);
    MatrixB b[ACROSS];
    [[unroll]] for (int c = 0; c < ACROSS; ++c) {
#if B_ACROSS
      coopMatLoad(b[c], tile, B_START(step) + pack * PACK_SIZE * ACROSS_PITCH(TILE_N) + udiv(own_column + c * MATRIX_N, PACK_SIZE),
                  ACROSS_PITCH(TILE_N), gl_CooperativeMatrixLayoutRowMajor);
#else
      coopMatLoad(b[c], tile, B_START(step) + (own_column + c * MATRIX_N) * PITCH + pack, PITCH,
                  gl_CooperativeMatrixLayoutColumnMajor);
#endif
    }
    [[unroll]] for (int r = 0; r < DOWN; ++r) {
      MatrixA a;
#if A_ACROSS
      coopMatLoad(a, tile, A_START(step) + pack * PACK_SIZE * ACROSS_PITCH(TILE_M) + udiv(own_row + r * MATRIX_M, PACK_SIZE),
                  ACROSS_PITCH(TILE_M), gl_CooperativeMatrixLayoutColumnMajor);
#else
      coopMatLoad(a, tile, A_START(step) + (own_row + r * MATRIX_M) * PITCH + pack, PITCH, gl_CooperativeMatrixLayoutRowMajor);
#endif
      [[unroll]] for (int c = 0; c < ACROSS; ++c) acc[r][c] = coopMatMulAdd(a, b[c], acc[r][c]);
    }
  }
}

#define FOR_ACC \
  [[unroll]] for (int r = 0; r < DOWN; ++r) \
    [[unroll]] for (int c = 0; c < ACROSS; ++c)

void main() {
  if (SPARE_GROUP) return;
  find_tile();
  if (is_idle(batch)) return;
  int part = int(gl_SubgroupID);
  own_column = umod(part, TILE_N / PART_N) * PART_N;
  own_row = umod(udiv(part, TILE_N / PART_N), TILE_M / PART_M) * PART_M;
  slice = udiv(part, TILE_N / PART_N * (TILE_M / PART_M));

  FOR_ACC acc[r][c] = MatrixC(0);
  multiply_all();

  // Which lane has which element is not specified, so the accumulators go through shared memory.
#if ACC_STAGED
  FOR_ACC {
    int start = (slice * TILE_M + own_row + r * MATRIX_M) * ACC_PITCH + udiv(own_column + c * MATRIX_N, 4);
    coopMatStore(acc[r][c], tile, start, ACC_PITCH, gl_CooperativeMatrixLayoutRowMajor);
  }
  store_staged_acc();
#else
  // The whole tile would take too much room, so each subgroup passes one strip at a time.
  const int strip_quads = PART_N / 4;
  int strip = part * MATRIX_M * (strip_quads + 1);
  [[unroll]] for (int r = 0; r < DOWN; ++r) {
    [[unroll]] for (int c = 0; c < ACROSS; ++c) {
      coopMatStore(acc[r][c], tile, strip + c * (MATRIX_N / 4), strip_quads + 1, gl_CooperativeMatrixLayoutRowMajor);
    }
    subgroupBarrier();
#define IN_STRIP(i) ivec2(udiv(gl_SubgroupInvocationID + (i) * SUBGROUP, strip_quads), umod(gl_SubgroupInvocationID + (i) * SUBGROUP, strip_quads))
#define STRIP_PLACE(i) (IN_STRIP(i) + ivec2(own_row + r * MATRIX_M, udiv(own_column, 4)))
#define STRIP_ACC(i) ACC_FROM(tile[strip + IN_STRIP(i).x * (strip_quads + 1) + IN_STRIP(i).y])
    if (MATRIX_M * strip_quads >= SUBGROUP || gl_SubgroupInvocationID < MATRIX_M * strip_quads) {
      STORE_QUADS(ceil_div(MATRIX_M * strip_quads, SUBGROUP), STRIP_PLACE, STRIP_ACC)
    }
    subgroupBarrier();
  }
#endif
}
