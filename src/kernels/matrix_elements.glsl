// The elements of cooperative matrices, for kernels that compute with the results of one
// multiplication and then multiply them again. A lane has ELEMENTS of each matrix, and those in one
// row have the same SLOT.

#define SUBGROUPS (THREADS / SUBGROUP)
#define AREA (MATRIX_M * MATRIX_N)

#define MatrixA coopmat<Operand, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<Operand, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define MatrixC coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor

#define FOR_ELEMENTS FOR(e, ELEMENTS)
#define FOR_STATISTICS FOR_ELEMENTS if (SLOT(e) == e)
#define FOR_MATRICES(i, count) UNROLL for (int i = 0; i < (count); ++i)

#if BFLOATS
// A NaN with all its bits set would wrap around to zero.
#ifdef KEEPS_NAN
uint raised(float weight) { return is_nan(weight) ? 0x7fc00000u : floatBitsToUint(weight) + 0x8000u; }
#else
uint raised(float weight) { return floatBitsToUint(weight) + 0x8000u; }
#endif
#define PACKED(low, high) join_halves(raised(low), 1, raised(high), 1)
#else
#define PACKED pack_halves
#endif

#if FRAGMENTS
spirv_instruction(id = 124) OperandPair as_pair(uint word);  // OpBitcast

// The places are as in fragments.glsl. Writing to an element of a matrix within an array would put
// that array in memory, so a lane takes its elements out.
#define Elements float[8]
#define ELEMENTS 8
#define ROW_OF(e) (int(gl_SubgroupInvocationID >> 2) + e / 4 * 8)
#define COLUMN_OF(e) (int(gl_SubgroupInvocationID & 3u) * 2 + e / 2 % 2 * 8 + e % 2)
#define SLOT(e) (e / 4 * 4)
#define ROW_LANES 4

Elements elements_of(MatrixC matrix) {
  Elements x;
  FOR_ELEMENTS x[e] = matrix[e];
  return x;
}

MatrixC matrix_of(Elements x) {
  MatrixC matrix;
  FOR_ELEMENTS matrix[e] = x[e];
  return matrix;
}

MatrixA as_operand(Elements weights[MATRIX_K / MATRIX_N]) {
  MatrixA rounded;
  FOR(e, 4) {
    OperandPair pair = as_pair(PACKED(weights[0][2 * e], weights[0][2 * e + 1]));
    rounded[2 * e] = pair.x;
    rounded[2 * e + 1] = pair.y;
  }
  return rounded;
}
#else
// Which lane has which element is not specified. So a matrix passes through shared memory, where
// each lane takes a run of neighbours.
shared uint spread[SUBGROUPS * AREA];
shared uint narrow[SUBGROUPS * MATRIX_M * MATRIX_K / 2];
#define ELEMENTS (AREA / SUBGROUP)
#define Elements float[ELEMENTS]
#define PLACE(e) (int(gl_SubgroupInvocationID) * ELEMENTS + e)
#define ROW_OF(e) (udiv(PLACE(0), MATRIX_N) + (e) / MATRIX_N)
#define COLUMN_OF(e) (umod(PLACE(0), MATRIX_N) + (e) % MATRIX_N)
#define SLOT(e) (e / MATRIX_N * MATRIX_N)
#define OWN_SPREAD (gl_SubgroupID * AREA)

Elements elements_of(MatrixC matrix) {
  SUBGROUP_BARRIER();
  coopMatStore(matrix, spread, OWN_SPREAD, MATRIX_N, ROW_MAJOR);
  SUBGROUP_BARRIER();
  Elements x;
  FOR_ELEMENTS x[e] = uintBitsToFloat(spread[OWN_SPREAD + PLACE(e)]);
  return x;
}

MatrixC matrix_of(Elements x) {
  SUBGROUP_BARRIER();
  FOR_ELEMENTS spread[OWN_SPREAD + PLACE(e)] = floatBitsToUint(x[e]);
  SUBGROUP_BARRIER();
  MatrixC matrix;
  coopMatLoad(matrix, spread, OWN_SPREAD, MATRIX_N, ROW_MAJOR);
  return matrix;
}

MatrixA as_operand(Elements weights[MATRIX_K / MATRIX_N]) {
  uint start = gl_SubgroupID * (MATRIX_M * MATRIX_K / 2);
  SUBGROUP_BARRIER();
  FOR(c, MATRIX_K / MATRIX_N) FOR(e, ELEMENTS / 2) {
    narrow[start + udiv(ROW_OF(2 * e) * MATRIX_K + c * MATRIX_N + COLUMN_OF(2 * e), 2)] = PACKED(weights[c][2 * e], weights[c][2 * e + 1]);
  }
  SUBGROUP_BARRIER();
  MatrixA rounded;
  coopMatLoad(rounded, narrow, start, MATRIX_K / 2, ROW_MAJOR);
  return rounded;
}

#define ROW_LANES ceil_div(MATRIX_N, ELEMENTS)
#endif
