// Flash attention. A workgroup takes TILE_M queries through the keys, TILE_N at a time, and keeps
// for each query the highest score so far, the sum of weights and the weighted sum of values.
// ROW_THREADS threads own each query. With MATRICES, both matmuls run on cooperative matrices.
//
//   uvec4 load_query(int batch, int row, int pack)     16-byte packs, zero beyond the head size
//   uvec4 load_key(int batch, int key, int pack)
//   uvec4 load_value(int batch, int key, int pack)
//   vec4 score(int batch, int row, int quad, vec4 products)   scaled and masked, for four keys
//   int key_limit(int batch, int row)                  all keys from here on are masked
//   int split_of(int batch)                            which of SPLITS workgroups this one is
//   load_new_key, load_new_value, int new_position()   with FORWARDS, for a position not yet stored
//   void store(int batch, int row, int quad, vec4 results)
//   void store_statistics(int batch, int row, float highest, float total)
//
// Workgroups that share queries (split-KV) take the tiles of keys in turn. Each stores its highest
// score and its sum of weights too, and only those if it had no keys.

#include "row_reducer.glsl"

#pragma hooks

#define PACK_SIZE (MATRICES == 1 ? 8 : 4)
#define HEAD_PACKS (HEAD_SIZE / PACK_SIZE)
#define WIDTH_PACKS (WIDTH / PACK_SIZE)
#define PITCH (max(HEAD_PACKS, WIDTH_PACKS) + 1)
#define WEIGHTS_PITCH (TILE_N / PACK_SIZE + 1)
#define ACC_PITCH (max(TILE_N, WIDTH) / 4 + 1)
// A thread's keys come in runs of eight, and its share of the result in fours.
#define RUNS (TILE_N / 8 / ROW_THREADS)
#define QUADS ceil_div(WIDTH / 4, ROW_THREADS)
// Only the largest heads on the smallest GPUs leave a thread too much to keep in registers.
#if WIDTH / ROW_THREADS > 64
#define OVER_WIDTH [[dont_unroll]]
#else
#define OVER_WIDTH [[unroll]]
#endif
#ifdef FORWARDS
#define LATEST(load, stored, packs) \
  (first + LINE(packs) == new_position() ? load(batch, 0, PACK(packs)) : stored)
#else
#define LATEST(load, stored, packs) stored
#endif
#define MINUS_INFINITY uintBitsToFloat(0xff800000u)

shared uvec4 queries[TILE_M * PITCH];
shared uvec4 lines[TILE_N * PITCH];  // the keys, and then the values
shared uvec4 weights[TILE_M * WEIGHTS_PITCH];

float plus(float a, float b) { return a + b; }
DEFINE_ROW_REDUCTION(row_sum, partial_sums, float, plus, SHUFFLE, SUBGROUP)
DEFINE_ROW_REDUCTION(row_max, partial_maxima, float, max, SHUFFLE, SUBGROUP)

#define LOADS(height, packs) ceil_div(height * packs, THREADS)
#define FOR_LOADS(height, packs) \
  OVER_WIDTH for (int i = 0; i < LOADS(height, packs); ++i) \
    if (height * packs % THREADS == 0 || THREAD + i * THREADS < height * packs)
#define LINE(packs) udiv(THREAD + i * THREADS, packs)
#define PACK(packs) umod(THREAD + i * THREADS, packs)

#if MATRICES

#define MatrixA coopmat<float16_t, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<float16_t, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define MatrixC coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor

shared uvec4 acc[TILE_M * ACC_PITCH];

// The subgroups share out the matrices of a TILE_M x columns result, which goes to `acc`.
#define MULTIPLY(columns, k_size, left, left_pitch, right_start, right_layout) \
  [[unroll]] for (int i = 0; i < ceil_div(TILE_M / MATRIX_M * (columns / MATRIX_N), THREADS / SUBGROUP); ++i) { \
    int part = int(gl_SubgroupID) + i * (THREADS / SUBGROUP); \
    int top = udiv(part, columns / MATRIX_N) * MATRIX_M; \
    int column = umod(part, columns / MATRIX_N) * MATRIX_N; \
    if (top >= TILE_M) break; \
    MatrixC sum = MatrixC(0.0); \
    UNROLL for (int k = 0; k < k_size; k += MATRIX_K) { \
      MatrixA a; \
      MatrixB b; \
      coopMatLoad(a, left, top * left_pitch + k / 8, left_pitch, ROW_MAJOR); \
      coopMatLoad(b, lines, right_start, PITCH, right_layout); \
      sum = coopMatMulAdd(a, b, sum); \
    } \
    coopMatStore(sum, acc, top * ACC_PITCH + udiv(column, 4), ACC_PITCH, ROW_MAJOR); \
  } \
  barrier();

void multiply_keys(out vec4 products[2 * RUNS]) {
  MULTIPLY(TILE_N, HEAD_SIZE, queries, PITCH, column * PITCH + k / 8, gl_CooperativeMatrixLayoutColumnMajor)
  [[unroll]] for (int i = 0; i < 2 * RUNS; ++i) {
    products[i] = uintBitsToFloat(acc[LOCAL_ROW * ACC_PITCH + (ROW_THREAD + i / 2 * ROW_THREADS) * 2 + i % 2]);
  }
}

void put_weights(int run, vec4 low, vec4 high) {
  weights[LOCAL_ROW * WEIGHTS_PITCH + run] = uvec4(pack_halves(low.x, low.y), pack_halves(low.z, low.w),
                                                    pack_halves(high.x, high.y), pack_halves(high.z, high.w));
}

void add_values(inout vec4 results[QUADS]) {
  MULTIPLY(WIDTH, TILE_N, weights, WEIGHTS_PITCH, k * PITCH + udiv(column, 8), ROW_MAJOR)
  OVER_WIDTH for (int i = 0; i < QUADS; ++i) {
    results[i] += uintBitsToFloat(acc[LOCAL_ROW * ACC_PITCH + min(ROW_THREAD + i * ROW_THREADS, WIDTH / 4 - 1)]);
  }
}

#else

void multiply_keys(out vec4 products[2 * RUNS]) {
  [[unroll]] for (int i = 0; i < 2 * RUNS; ++i) products[i] = vec4(0);
  for (int pack = 0; pack < HEAD_PACKS; ++pack) {
    vec4 query = uintBitsToFloat(queries[LOCAL_ROW * PITCH + pack]);
    [[unroll]] for (int i = 0; i < 8 * RUNS; ++i) {
      int key = (ROW_THREAD + i / 8 * ROW_THREADS) * 8 + i % 8;
      products[i / 4][i % 4] += dot(query, uintBitsToFloat(lines[KEY_LINE(key) * PITCH + pack]));
    }
  }
  barrier();
}

void put_weights(int run, vec4 low, vec4 high) {
  weights[LOCAL_ROW * WEIGHTS_PITCH + run * 2] = floatBitsToUint(low);
  weights[LOCAL_ROW * WEIGHTS_PITCH + run * 2 + 1] = floatBitsToUint(high);
}

void add_values(inout vec4 results[QUADS]) {
  for (int pack = 0; pack < TILE_N / 4; ++pack) {
    vec4 weight = uintBitsToFloat(weights[LOCAL_ROW * WEIGHTS_PITCH + pack]);
    OVER_WIDTH for (int i = 0; i < QUADS; ++i) {
      int quad = min(ROW_THREAD + i * ROW_THREADS, WIDTH / 4 - 1);
      [[unroll]] for (int j = 0; j < 4; ++j) results[i] += weight[j] * uintBitsToFloat(lines[(pack * 4 + j) * PITCH + quad]);
    }
  }
  barrier();
}

#endif

void main() {
  if (SPARE_GROUP) return;
  int tiles = ceil_div(ROWS, TILE_M);
  int batch = udiv(GROUP, tiles);
  int first_row = umod(GROUP, tiles) * TILE_M;
  int row = min(first_row + LOCAL_ROW, ROWS - 1);
  int end = 0;
  for (int i = 0; i < TILE_M; ++i) end = max(end, min(key_limit(batch, min(first_row + i, ROWS - 1)), KEYS));
  bool stores = first_row + LOCAL_ROW < ROWS;
  int start = split_of(batch) * TILE_N;
  if (SPLITS > 1 && start >= end) {
    if (stores && ROW_THREAD == 0) store_statistics(batch, row, MINUS_INFINITY, 0.0);
    return;
  }

  // Keys and values wait in registers while those before them are used.
  uvec4 keys[LOADS(TILE_N, HEAD_PACKS)];
  uvec4 values[LOADS(TILE_N, WIDTH_PACKS)];
  // What lies beyond the end may be left over from other tokens, and need not be finite.
#define FETCH(held, load, packs, first) \
  FOR_LOADS(TILE_N, packs) held[i] = first + LINE(packs) < end ? load(batch, first + LINE(packs), PACK(packs)) : uvec4(0)
#define FETCH_KEYS(first) FETCH(keys, load_key, HEAD_PACKS, first)
#define FETCH_VALUES(first) FETCH(values, load_value, WIDTH_PACKS, first)
  FETCH_KEYS(start);
  FETCH_VALUES(start);
  FOR_LOADS(TILE_M, HEAD_PACKS) {
    queries[LINE(HEAD_PACKS) * PITCH + PACK(HEAD_PACKS)] = load_query(batch, min(first_row + LINE(HEAD_PACKS), ROWS - 1), PACK(HEAD_PACKS));
  }

  float highest = MINUS_INFINITY;
  float total = 0.0;  // of this thread's keys
  vec4 results[QUADS];
  OVER_WIDTH for (int i = 0; i < QUADS; ++i) results[i] = vec4(0);

  for (int first = start; first < end; first += SPLITS * TILE_N) {
    int next = first + SPLITS * TILE_N;
    FOR_LOADS(TILE_N, HEAD_PACKS) {
      lines[KEY_LINE(LINE(HEAD_PACKS)) * PITCH + PACK(HEAD_PACKS)] = LATEST(load_new_key, keys[i], HEAD_PACKS);
    }
    barrier();
    if (next < end) FETCH_KEYS(next);
    vec4 scores[2 * RUNS];
    multiply_keys(scores);
    FOR_LOADS(TILE_N, WIDTH_PACKS) {
      lines[LINE(WIDTH_PACKS) * PITCH + PACK(WIDTH_PACKS)] = LATEST(load_new_value, values[i], WIDTH_PACKS);
    }
    if (next < end) FETCH_VALUES(next);

    float top = highest;
    [[unroll]] for (int i = 0; i < 2 * RUNS; ++i) {
      scores[i] = score(batch, row, udiv(first, 4) + (ROW_THREAD + i / 2 * ROW_THREADS) * 2 + i % 2, scores[i]);
      top = max(max(top, max(scores[i].x, scores[i].y)), max(scores[i].z, scores[i].w));
    }
    top = row_max(top);
    // While all is masked the scores are measured from zero, since infinity less itself is NaN.
    float origin = top == MINUS_INFINITY ? 0.0 : top;
    float fade = exp(highest - origin);
    highest = top;
    total *= fade;
    OVER_WIDTH for (int i = 0; i < QUADS; ++i) results[i] *= fade;
    [[unroll]] for (int i = 0; i < RUNS; ++i) {
      vec4 low = exp(difference(scores[2 * i], vec4(origin)));
      vec4 high = exp(difference(scores[2 * i + 1], vec4(origin)));
      total += dot(low + high, vec4(1));
      put_weights(ROW_THREAD + i * ROW_THREADS, low, high);
    }
    barrier();
    add_values(results);
  }

  total = row_sum(total);
  if (SPLITS > 1 && stores && ROW_THREAD == 0) {
    store_statistics(batch, row, highest, total);
  }
  OVER_WIDTH for (int i = 0; i < QUADS; ++i) {
    int quad = ROW_THREAD + i * ROW_THREADS;
    if (stores && quad < RESULT_QUADS) {
      store(batch, row, quad, total == 0.0 ? vec4(empty_row()) : results[i] / total);
    }
  }
}
