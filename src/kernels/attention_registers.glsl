// Flash attention whose scores never leave the matrix registers, for devices that can reduce and
// convert matrices there. Each subgroup has MATRIX_M queries and one of SLICES of each step's keys.
//
// The hooks are those of attention.glsl, but for
//   float score(int batch, int row, int key, float product)

#pragma hooks

#define HEAD_PACKS (HEAD_SIZE / 8)
#define WIDTH_PACKS (WIDTH / 8)
#define KEY_PITCH (HEAD_PACKS + 1)
#define VALUE_PITCH (WIDTH_PACKS + 1)
#define VALUES (TILE_N * KEY_PITCH)
// In the end, a row has one matrix's width of statistics and then CHUNK of its results.
#define RESULT_PITCH ((MATRIX_N + CHUNK) / 4 + 1)
#define OWN_KEYS (TILE_N / SLICES)
#define MINUS_INFINITY uintBitsToFloat(0xff800000u)

#define MatrixA coopmat<float16_t, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<float16_t, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define MatrixC coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor

#define LOADS(height, packs) ceil_div(height * packs, THREADS)
#define FOR_LOADS(height, packs) \
  [[unroll]] for (int i = 0; i < LOADS(height, packs); ++i) \
    if (height * packs % THREADS == 0 || THREAD + i * THREADS < height * packs)
#define LINE(packs) udiv(THREAD + i * THREADS, packs)
#define PACK(packs) umod(THREAD + i * THREADS, packs)
#define FOR_ELEMENTS [[unroll]] for (int e = 0; e < highest.length(); ++e)
#define FOR_BLOCKS(name, size) UNROLL for (int name = 0; name < size / MATRIX_N; ++name)

// The queries, then keys and values, and then the results.
shared uvec4 tile[SHARED_PACKS];

int batch;
int first_row;
int own_row;
int slice;
MatrixA queries[HEAD_SIZE / MATRIX_K];
MatrixC results[WIDTH / MATRIX_N];
MatrixC highest;  // the same all along a row
MatrixC totals;   // of the weights, yet to be added up along each row

float larger(const in float a, const in float b) { return max(a, b); }
float plus(const in float a, const in float b) { return a + b; }

float scored(const in uint row, const in uint column, const in float product, const in int first_key) {
  int key = first_key + int(column);
  if (KEYS % TILE_N != 0 && key >= KEYS) return MINUS_INFINITY;
  return score(batch, min(first_row + own_row + int(row), ROWS - 1), key, product);
}

float statistic(const in uint row, const in uint column, const in float top, const in float total) {
  return column == 0u ? top : total;
}

// While all is masked the scores are measured from zero, since infinity less itself is NaN.
float weight_of(float value, float top) { return exp(difference(value, top == MINUS_INFINITY ? 0.0 : top)); }

void attend(int first_key) {
  MatrixC scores[OWN_KEYS / MATRIX_N];
  MatrixC top = highest;
  FOR_BLOCKS(c, OWN_KEYS) {
    int start = (slice * OWN_KEYS + c * MATRIX_N) * KEY_PITCH;
    MatrixC products = MatrixC(0.0);
    FOR_BLOCKS(k, HEAD_SIZE) {
      MatrixB keys;
      coopMatLoad(keys, tile, start + k * (MATRIX_K / 8), KEY_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
      products = coopMatMulAdd(queries[k], keys, products);
    }
    coopMatPerElementNV(products, products, scored, first_key + c * MATRIX_N);
    FOR_ELEMENTS top[e] = max(top[e], products[e]);
    scores[c] = products;
  }
  coopMatReduceNV(top, top, gl_CooperativeMatrixReduceRowNV, larger);
  MatrixC fade;
  FOR_ELEMENTS fade[e] = weight_of(highest[e], top[e]);
  highest = top;
  totals = totals * fade;
  FOR_BLOCKS(w, WIDTH) results[w] = results[w] * fade;
  FOR_BLOCKS(c, OWN_KEYS) {
    MatrixC weights = scores[c];
    FOR_ELEMENTS weights[e] = weight_of(weights[e], top[e]);
    totals = totals + weights;
    MatrixA rounded = MatrixA(weights);
    int start = VALUES + (slice * OWN_KEYS + c * MATRIX_N) * VALUE_PITCH;
    FOR_BLOCKS(w, WIDTH) {
      MatrixB values;
      coopMatLoad(values, tile, start + w * (MATRIX_N / 8), VALUE_PITCH, ROW_MAJOR);
      results[w] = coopMatMulAdd(rounded, values, results[w]);
    }
  }
}

vec4 stashed(int part, int row, int quad) { return uintBitsToFloat(tile[(part * TILE_M + row) * RESULT_PITCH + quad]); }

void join_slices(int row, int quad, int first_quad) {
  float top = MINUS_INFINITY;
  [[unroll]] for (int part = 0; part < SLICES; ++part) top = max(top, stashed(part, row, 0).x);
  float total = 0.0;
  vec4 acc = vec4(0);
  [[unroll]] for (int part = 0; part < SLICES; ++part) {
    vec2 statistics = stashed(part, row, 0).xy;
    float weight = weight_of(statistics.x, top);
    total += weight * statistics.y;
    acc += weight * stashed(part, row, MATRIX_N / 4 + quad);
  }
  if (first_row + row < ROWS && first_quad + quad < RESULT_QUADS) {
    store(batch, first_row + row, first_quad + quad, total == 0.0 ? vec4(empty_row()) : acc / total);
  }
}

void store_results() {
  int start = (slice * TILE_M + own_row) * RESULT_PITCH;
  MatrixC statistics;
  coopMatReduceNV(totals, totals, gl_CooperativeMatrixReduceRowNV, plus);
  coopMatPerElementNV(statistics, highest, statistic, totals);
  [[unroll]] for (int done = 0; done < WIDTH; done += CHUNK) {
    barrier();
    if (done == 0) coopMatStore(statistics, tile, start, RESULT_PITCH, ROW_MAJOR);
    FOR_BLOCKS(w, CHUNK) {
      coopMatStore(results[done / MATRIX_N + w], tile, start + (w + 1) * (MATRIX_N / 4), RESULT_PITCH, ROW_MAJOR);
    }
    barrier();
    FOR_LOADS(TILE_M, (CHUNK / 4)) join_slices(LINE(CHUNK / 4), PACK(CHUNK / 4), done / 4);
  }
}

void main() {
  if (SPARE_GROUP) return;
  // Under a causal mask the last rows have the most keys, so they start first.
  int tiles = ceil_div(ROWS, TILE_M);
  batch = umod(GROUP, BATCH);
  first_row = (tiles - 1 - udiv(GROUP, BATCH)) * TILE_M;
  own_row = umod(gl_SubgroupID, TILE_M / MATRIX_M) * MATRIX_M;
  slice = udiv(gl_SubgroupID, TILE_M / MATRIX_M);
  int end = 0;
  for (int i = 0; i < TILE_M; ++i) end = max(end, min(key_limit(batch, min(first_row + i, ROWS - 1)), KEYS));

  // What lies beyond the end may be left over from other tokens, and need not be finite.
  uvec4 keys[LOADS(TILE_N, HEAD_PACKS)];
  uvec4 values[LOADS(TILE_N, WIDTH_PACKS)];
#define FETCH(held, load, packs, first) \
  FOR_LOADS(TILE_N, packs) held[i] = first + LINE(packs) < end ? load(batch, first + LINE(packs), PACK(packs)) : uvec4(0)
  FETCH(keys, load_key, HEAD_PACKS, 0);
  FETCH(values, load_value, WIDTH_PACKS, 0);
  FOR_LOADS(TILE_M, HEAD_PACKS) {
    tile[LINE(HEAD_PACKS) * KEY_PITCH + PACK(HEAD_PACKS)] = load_query(batch, min(first_row + LINE(HEAD_PACKS), ROWS - 1), PACK(HEAD_PACKS));
  }
  barrier();
  FOR_BLOCKS(k, HEAD_SIZE) coopMatLoad(queries[k], tile, own_row * KEY_PITCH + k * (MATRIX_K / 8), KEY_PITCH, ROW_MAJOR);
  FOR_BLOCKS(w, WIDTH) results[w] = MatrixC(0.0);
  highest = MatrixC(MINUS_INFINITY);
  totals = MatrixC(0.0);

  for (int first = 0; first < end; first += TILE_N) {
    barrier();
    FOR_LOADS(TILE_N, HEAD_PACKS) tile[LINE(HEAD_PACKS) * KEY_PITCH + PACK(HEAD_PACKS)] = keys[i];
    FOR_LOADS(TILE_N, WIDTH_PACKS) tile[VALUES + LINE(WIDTH_PACKS) * VALUE_PITCH + PACK(WIDTH_PACKS)] = values[i];
    barrier();
    FETCH(keys, load_key, HEAD_PACKS, first + TILE_N);
    FETCH(values, load_value, WIDTH_PACKS, first + TILE_N);
    if (first + slice * OWN_KEYS < end) attend(first + slice * OWN_KEYS);
  }
  store_results();
}
