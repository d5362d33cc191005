// A tiled matmul on VK_NV_cooperative_matrix2: fp16 operands, fp32 accumulators, one matrix for the
// whole workgroup. An operand that is a plain fp16 matrix in memory is loaded by the driver; any
// other comes through shared memory.
//
//   int a_start(int batch), b_start(...), c_start(...)           where plain matrices begin
//   float epilogue(int batch, int row, int column, float sum)    if the accumulators are not staged

#define B_LINE(column) (column)
#define MatrixA coopmat<float16_t, gl_ScopeWorkgroup, TILE_M, TILE_K, gl_MatrixUseA>
#define MatrixB coopmat<float16_t, gl_ScopeWorkgroup, TILE_K, TILE_N, gl_MatrixUseB>
#define Tile(type) coopmat<type, gl_ScopeWorkgroup, TILE_M, TILE_N, gl_MatrixUseAccumulator>

// Checking bounds costs time, so it is left out where the tiles divide the matrix.
#define CLAMP(ragged) (ragged ? gl_CooperativeMatrixClampModeConstantNV : gl_CooperativeMatrixClampModeUndefinedNV)
#define WINDOW(ragged, rows, columns, stride, row, height, column, width) \
  sliceTensorLayoutNV( \
      setTensorLayoutStrideNV( \
          setTensorLayoutDimensionNV(createTensorLayoutNV(2, CLAMP(ragged)), rows, columns), stride, 1), \
      row, height, column, width)

#pragma hooks

#include "tiles.glsl"
#include "staging.glsl"

Tile(float) acc;

void multiply(int step) {
  MatrixA a;
  MatrixB b;
#if A_STAGED
  coopMatLoad(a, tile, A_START(step), PITCH, gl_CooperativeMatrixLayoutRowMajor);
#else
  coopMatLoadTensorNV(a, A_DATA, a_start(batch),
                      WINDOW(A_RAGGED, M, K, A_STRIDE, first_row, TILE_M, step * TILE_K, TILE_K));
#endif
#if B_STAGED
  coopMatLoad(b, tile, B_START(step), PITCH, gl_CooperativeMatrixLayoutColumnMajor);
#else
  coopMatLoadTensorNV(b, B_DATA, b_start(batch),
                      WINDOW(B_RAGGED, N, K, B_STRIDE, first_column, TILE_N, step * TILE_K, TILE_K),
                      createTensorViewNV(2, false, 1, 0));
#endif
  acc = coopMatMulAdd(a, b, acc);
}

#if !ACC_STAGED
float finish(const in uint row, const in uint column, const in float sum) {
#if C_NARROWED
  // What lies beyond the edges is not stored, and must not count as an overflow.
  if (C_RAGGED && (first_row + int(row) >= M || first_column + int(column) >= N)) return 0.0;
#endif
  return epilogue(batch, min(first_row + int(row), M - 1), min(first_column + int(column), N - 1), sum);
}
#endif

void main() {
  if (SPARE_GROUP) return;
  find_tile();
  acc = Tile(float)(0.0);

#if A_STAGED || B_STAGED
  multiply_all();
#else
  fetch_held();
  // The driver overlaps the loads of steps that are unrolled.
  int step = 0;
#define MULTIPLY(stage) multiply(step + stage);
  for (; step + STAGES <= STEPS; step += STAGES) {
    EACH_STAGE(MULTIPLY)
  }
  for (; step < STEPS; ++step) multiply(step);
#endif

#if ACC_STAGED
  coopMatStore(acc, tile, 0, ACC_PITCH, gl_CooperativeMatrixLayoutRowMajor);
  store_staged_acc();
#else
  coopMatPerElementNV(acc, acc, finish);
#if C_NARROWED
  [[unroll]] for (int i = 0; i < acc.length(); ++i) watch_range(acc[i]);
#endif
  coopMatStoreTensorNV(Tile(C_TYPE)(acc), C_DATA, c_start(batch),
                       WINDOW(C_RAGGED, M, N, C_STRIDE, first_row, TILE_M, first_column, TILE_N));
#endif
}
