// Flash attention on cooperative matrices, which hold the queries, the scores and the results. A
// subgroup has BLOCKS matrices' worth of queries, one of SLICES of each step's keys, and one of
// PARTS of a large head.

#pragma hooks

#include "attention_keys.glsl"

#define HEAD_PACKS (HEAD_SIZE / 8)
#define WIDTH_PACKS (WIDTH / 8)
#define KEY_PITCH (HEAD_PACKS + 1)
#define VALUE_PITCH (WIDTH_PACKS + 1)
#define VALUES (TILE_N * KEY_PITCH)
#define BUFFER_PACKS (VALUES + TILE_N * VALUE_PITCH)
// In the end, a row has CHUNK of its results and then its statistics.
#define RESULT_PITCH (CHUNK / 4 + 1)

#define SUBGROUPS (THREADS / SUBGROUP)
#define DOWN (TILE_M / MATRIX_M / BLOCKS)
#define OWN_KEYS (TILE_N / SLICES)
#define OWN_HEAD (HEAD_SIZE / PARTS)
#define OWN_WIDTH (WIDTH / PARTS)
#define AREA (MATRIX_M * MATRIX_N)

#define MatrixA coopmat<Operand, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<Operand, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define MatrixC coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor

#define FOR_ELEMENTS FOR(e, totals[0].length())
#define FOR_STATISTICS FOR_ELEMENTS if (SLOT(e) == e)
#define FOR_MATRICES(i, count) UNROLL for (int i = 0; i < (count); ++i)

// The queries, then keys and values, and then the results.
shared uvec4 tile[SHARED_PACKS];

int own_row;
int part;
int slice;
MatrixA queries[BLOCKS][OWN_HEAD / MATRIX_K];
MatrixC results[BLOCKS][OWN_WIDTH / MATRIX_N];
// An element's statistics are in its SLOT of these. The high score is the same all along a row,
// while the totals are yet to be added up along it.
MatrixC highest[BLOCKS];
MatrixC totals[BLOCKS];

// A NaN may get lost here, but not in the totals.
#if BFLOATS
uint raised(float weight) { return floatBitsToUint(weight) + 0x8000u; }
#define ROUNDED(weight) uintBitsToFloat(raised(weight) & 0xffff0000u)
#define PACKED(low, high) join_halves(raised(low), 1, raised(high), 1)
#else
#define ROUNDED to_float16
#define PACKED pack_halves
#endif

#if FRAGMENTS
spirv_instruction(id = 124) OperandPair as_pair(uint word);  // OpBitcast

// As in fragments.glsl.
#define ROW_OF(e) (int(gl_SubgroupInvocationID >> 2) + e / 4 * 8)
#define COLUMN_OF(e) (int(gl_SubgroupInvocationID & 3u) * 2 + e / 2 % 2 * 8 + e % 2)
#define SLOT(e) (e / 4 * 4)

void find_places() {}

MatrixC along_rows(MatrixC x, const bool adds) {
  FOR_STATISTICS FOR(i, 2) {
    float other = subgroupShuffleXor(x[e], 1u << i);
    x[e] = adds ? x[e] + other : max(x[e], other);
  }
  return x;
}

MatrixA as_operand(MatrixC weights[MATRIX_K / MATRIX_N]) {
  MatrixA rounded;
  FOR(e, 4) {
    OperandPair pair = as_pair(PACKED(weights[0][2 * e], weights[0][2 * e + 1]));
    rounded[2 * e] = pair.x;
    rounded[2 * e + 1] = pair.y;
  }
  return rounded;
}
#else
// Which lane has which element is not specified. A matrix of the places tells, and whatever moves
// between lanes goes through shared memory.
shared float spread[SUBGROUPS * AREA];
shared Operand narrow[SUBGROUPS * MATRIX_M * MATRIX_K];
MatrixC places;
#define ROW_OF(e) udiv(int(places[e]), MATRIX_N)
#define COLUMN_OF(e) umod(int(places[e]), MATRIX_N)
#define SLOT(e) e

void find_places() {
  for (uint i = gl_SubgroupInvocationID; i < AREA; i += SUBGROUP) spread[gl_SubgroupID * AREA + i] = float(i);
  SUBGROUP_BARRIER();
  coopMatLoad(places, spread, gl_SubgroupID * AREA, MATRIX_N, ROW_MAJOR);
}

MatrixC along_rows(MatrixC x, const bool adds) {
  SUBGROUP_BARRIER();
  coopMatStore(x, spread, gl_SubgroupID * AREA, MATRIX_N, ROW_MAJOR);
  SUBGROUP_BARRIER();
  FOR_ELEMENTS {
    int start = int(gl_SubgroupID) * AREA + ROW_OF(e) * MATRIX_N;
    float whole = spread[start];
    for (int i = 1; i < MATRIX_N; ++i) whole = adds ? whole + spread[start + i] : max(whole, spread[start + i]);
    x[e] = whole;
  }
  return x;
}

MatrixA as_operand(MatrixC weights[MATRIX_K / MATRIX_N]) {
  int start = int(gl_SubgroupID) * MATRIX_M * MATRIX_K;
  SUBGROUP_BARRIER();
  FOR(c, MATRIX_K / MATRIX_N) FOR_ELEMENTS {
    narrow[start + ROW_OF(e) * MATRIX_K + c * MATRIX_N + COLUMN_OF(e)] = Operand(ROUNDED(weights[c][e]));
  }
  SUBGROUP_BARRIER();
  MatrixA rounded;
  coopMatLoad(rounded, narrow, start, MATRIX_K, ROW_MAJOR);
  return rounded;
}
#endif

MatrixC scores[BLOCKS][OWN_KEYS / MATRIX_N];
#define FOR_SCORES FOR(b, BLOCKS) FOR_MATRICES(c, OWN_KEYS / MATRIX_N)

#if PARTS > 1
shared float partial[SUBGROUPS * BLOCKS * MATRIX_M * OWN_KEYS];
#define PARTIAL(part) partial, (((part * DOWN + umod(gl_SubgroupID, DOWN)) * BLOCKS + b) * (OWN_KEYS / MATRIX_N) + c) * AREA, MATRIX_N, ROW_MAJOR
#endif

void multiply_keys(int start) {
  FOR_SCORES scores[b][c] = MatrixC(0.0);
  FOR_MATRICES(k, OWN_HEAD / MATRIX_K) FOR_MATRICES(c, OWN_KEYS / MATRIX_N) {
    MatrixB keys;
    coopMatLoad(keys, tile, start + (slice * OWN_KEYS + c * MATRIX_N) * KEY_PITCH + part * (OWN_HEAD / 8) + k * (MATRIX_K / 8),
                KEY_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
    FOR(b, BLOCKS) scores[b][c] = coopMatMulAdd(queries[b][k], keys, scores[b][c]);
  }
#if PARTS > 1
  FOR_SCORES coopMatStore(scores[b][c], PARTIAL(part));
  barrier();
  FOR_SCORES FOR(other, PARTS) {
    MatrixC one;
    coopMatLoad(one, PARTIAL(other));
    scores[b][c] = other == 0 ? one : scores[b][c] + one;
  }
#endif
}

// Weights may be up to 2^8, so after the first tiles the high scores seldom have to follow.
void follow_scores(const int b) {
  MatrixC top = highest[b];
  FOR_MATRICES(c, OWN_KEYS / MATRIX_N) FOR_ELEMENTS top[SLOT(e)] = max(top[SLOT(e)], scores[b][c][e]);
  bool outgrown = false;
  FOR_STATISTICS outgrown = outgrown || exponent_of(top[e], highest[b][e]) > 8.0;
  if (!subgroupAny(outgrown)) return;
  top = along_rows(top, false);
  MatrixC fade;
  FOR_ELEMENTS fade[e] = exp2(exponent_of(highest[b][SLOT(e)], top[SLOT(e)]));
  FOR_STATISTICS {
    highest[b][e] = top[e];
    totals[b][e] *= fade[e];
  }
  FOR_MATRICES(w, OWN_WIDTH / MATRIX_N) results[b][w] = results[b][w] * fade;
}

void attend(int first_key, int start) {
  multiply_keys(start);
#define KEY_OF(e) (first_key + c * MATRIX_N + COLUMN_OF(e))
  FOR_SCORES FOR_ELEMENTS scores[b][c][e] = score_at(own_row + b * MATRIX_M + ROW_OF(e), KEY_OF(e), scores[b][c][e]);
  if (KEYS % TILE_N != 0 && first_key + OWN_KEYS > KEYS) {
    FOR_SCORES FOR_ELEMENTS scores[b][c][e] = KEY_OF(e) < KEYS ? scores[b][c][e] : MINUS_INFINITY;
  }
  FOR(b, BLOCKS) follow_scores(b);
  FOR_MATRICES(k, OWN_KEYS / MATRIX_K) {
    MatrixA rounded[BLOCKS];
    FOR(b, BLOCKS) {
      MatrixC weights[MATRIX_K / MATRIX_N];
      FOR(c, MATRIX_K / MATRIX_N) FOR_ELEMENTS {
        weights[c][e] = exp2(exponent_of(scores[b][k * (MATRIX_K / MATRIX_N) + c][e], highest[b][SLOT(e)]));
        totals[b][SLOT(e)] += weights[c][e];
      }
      rounded[b] = as_operand(weights);
    }
    FOR_MATRICES(w, OWN_WIDTH / MATRIX_N) {
      MatrixB values;
      coopMatLoad(values, tile, start + VALUES + (slice * OWN_KEYS + k * MATRIX_K) * VALUE_PITCH + part * (OWN_WIDTH / 8) + w * (MATRIX_N / 8),
                  VALUE_PITCH, ROW_MAJOR);
      FOR(b, BLOCKS) results[b][w] = coopMatMulAdd(rounded[b], values, results[b][w]);
    }
  }
}

// `line` counts the rows of one part after those of another.
#define STASHED(slice, line, quad) (((slice) * PARTS * TILE_M + (line)) * RESULT_PITCH + (quad))

void join_slices(int line, int quad, int first_quad) {
  float top = LOWEST;
  FOR(s, SLICES) top = max(top, uintBitsToFloat(tile[STASHED(s, line, CHUNK / 4)].x));
  float total = 0.0;
  vec4 sum = vec4(0);
  FOR(s, SLICES) {
    vec2 statistics = uintBitsToFloat(tile[STASHED(s, line, CHUNK / 4)].xy);
    float weight = SLICES == 1 ? 1.0 : exp2(exponent_of(statistics.x, top));
    total += weight * statistics.y;
    sum += weight * uintBitsToFloat(tile[STASHED(s, line, quad)]);
  }
  store_mean(umod(line, TILE_M), udiv(line, TILE_M) * (OWN_WIDTH / 4) + first_quad + quad, sum, top, total);
}

void store_results() {
  int line = part * TILE_M + own_row;
  FOR(b, BLOCKS) totals[b] = along_rows(totals[b], true);
  barrier();
  FOR(b, BLOCKS) FOR_STATISTICS if (COLUMN_OF(e) == 0) {
    tile[STASHED(slice, line + b * MATRIX_M + ROW_OF(e), CHUNK / 4)] = floatBitsToUint(vec4(highest[b][e], totals[b][e], 0.0, 0.0));
  }
  FOR(chunk, OWN_WIDTH / CHUNK) {
    if (chunk > 0) barrier();
    FOR(b, BLOCKS) FOR_MATRICES(w, CHUNK / MATRIX_N) {
      coopMatStore(results[b][chunk * (CHUNK / MATRIX_N) + w], tile, STASHED(slice, line + b * MATRIX_M, w * (MATRIX_N / 4)), RESULT_PITCH, ROW_MAJOR);
    }
    barrier();
    for (int i = 0; THREAD + i * THREADS < PARTS * TILE_M * (CHUNK / 4); ++i) join_slices(LINE(CHUNK / 4), PACK(CHUNK / 4), chunk * (CHUNK / 4));
  }
}

// Keys and values wait in registers while those before them are used.
uvec4 next_keys[LOADS(TILE_N, HEAD_PACKS)];
uvec4 next_values[LOADS(TILE_N, WIDTH_PACKS)];

void fetch(int first) {
  FOR_LOADS(TILE_N, HEAD_PACKS) next_keys[i] = KEY_PACK(first + LINE(HEAD_PACKS), PACK(HEAD_PACKS));
  FOR_LOADS(TILE_N, WIDTH_PACKS) next_values[i] = VALUE_PACK(first + LINE(WIDTH_PACKS), PACK(WIDTH_PACKS));
}

void main() {
  if (SPARE_GROUP) return;
  int first = find_tile();
  own_row = umod(gl_SubgroupID, DOWN) * BLOCKS * MATRIX_M;
  part = PARTS == 1 ? 0 : udiv(gl_SubgroupID, DOWN);
  slice = SLICES == 1 ? 0 : udiv(gl_SubgroupID, DOWN);
  fetch(first);
  FOR_LOADS(TILE_M, HEAD_PACKS) {
    tile[LINE(HEAD_PACKS) * KEY_PITCH + PACK(HEAD_PACKS)] = load_query(batch, row_at(LINE(HEAD_PACKS)), PACK(HEAD_PACKS));
  }
  find_places();
  barrier();
  FOR(b, BLOCKS) {
    FOR_MATRICES(k, OWN_HEAD / MATRIX_K) {
      coopMatLoad(queries[b][k], tile, (own_row + b * MATRIX_M) * KEY_PITCH + part * (OWN_HEAD / 8) + k * (MATRIX_K / 8), KEY_PITCH, ROW_MAJOR);
    }
    FOR_MATRICES(w, OWN_WIDTH / MATRIX_N) results[b][w] = MatrixC(0.0);
    highest[b] = MatrixC(LOWEST);
    totals[b] = MatrixC(0.0);
  }

  if (BUFFERS > 1) barrier();
  for (int start = 0; first < end; start = (BUFFERS - 1) * BUFFER_PACKS - start) {
    if (BUFFERS == 1) barrier();
    FOR_LOADS(TILE_N, HEAD_PACKS) tile[start + LINE(HEAD_PACKS) * KEY_PITCH + PACK(HEAD_PACKS)] = next_keys[i];
    FOR_LOADS(TILE_N, WIDTH_PACKS) tile[start + VALUES + LINE(WIDTH_PACKS) * VALUE_PITCH + PACK(WIDTH_PACKS)] = next_values[i];
    barrier();
    int next = next_tile(first + STRIDE);
    fetch(next);
    if (SLICES == 1 || first + slice * OWN_KEYS < end) attend(first + slice * OWN_KEYS, start);
    first = next;
  }
  store_results();
}
