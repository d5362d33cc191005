// Flash attention on cooperative matrices, which hold the queries, the scores and the results. A
// subgroup has BLOCKS matrices' worth of queries, one of SLICES of each step's keys, and one of
// PARTS of a large head.

#pragma hooks

#include "attention_keys.glsl"
#include "matrix_elements.glsl"

#define HEAD_PACKS (HEAD_SIZE / 8)
#define WIDTH_PACKS (WIDTH / 8)
#define KEY_PITCH (HEAD_PACKS + 1)
#define VALUE_PITCH (WIDTH_PACKS + 1)
#define VALUES (TILE_N * KEY_PITCH)
#define BUFFER_PACKS (VALUES + TILE_N * VALUE_PITCH)
// In the end, a row has CHUNK of its results and then its statistics.
#define RESULT_PITCH (CHUNK / 4 + 1)

#define DOWN (TILE_M / MATRIX_M / BLOCKS)
#define OWN_KEYS (TILE_N / SLICES)
#define OWN_HEAD (HEAD_SIZE / PARTS)
#define OWN_WIDTH (WIDTH / PARTS)

// The queries, then keys and values, and then the results.
shared uvec4 tile[SHARED_PACKS];

int own_row;
int part;
int slice;
MatrixA queries[BLOCKS][OWN_HEAD / MATRIX_K];
MatrixC results[BLOCKS][OWN_WIDTH / MATRIX_N];

Elements along_rows(Elements x, const bool adds) {
  FOR_STATISTICS [[unroll]] for (int apart = 1; apart < ROW_LANES; apart *= 2) {
    float other = subgroupShuffleXor(x[e], apart);
    x[e] = adds ? x[e] + other : max(x[e], other);
  }
  return x;
}

Elements scores[BLOCKS][OWN_KEYS / MATRIX_N];
// An element's statistics are in its SLOT of these. The high score is the same all along a row,
// while the totals are yet to be added up along it.
Elements highest[BLOCKS];
Elements totals[BLOCKS];
#define FOR_SCORES FOR(b, BLOCKS) FOR_MATRICES(c, OWN_KEYS / MATRIX_N)

#if PARTS > 1
shared float partial[SUBGROUPS * BLOCKS * MATRIX_M * OWN_KEYS];
#define PARTIAL(part) partial, (((part * DOWN + umod(gl_SubgroupID, DOWN)) * BLOCKS + b) * (OWN_KEYS / MATRIX_N) + c) * AREA, MATRIX_N, ROW_MAJOR
#endif

void find_scores(int first_key, int start) {
  MatrixC products[BLOCKS][OWN_KEYS / MATRIX_N];
  FOR_SCORES products[b][c] = MatrixC(0.0);
  FOR_MATRICES(k, OWN_HEAD / MATRIX_K) FOR_MATRICES(c, OWN_KEYS / MATRIX_N) {
    MatrixB keys;
    coopMatLoad(keys, tile, start + (slice * OWN_KEYS + c * MATRIX_N) * KEY_PITCH + part * (OWN_HEAD / 8) + k * (MATRIX_K / 8),
                KEY_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
    FOR(b, BLOCKS) products[b][c] = coopMatMulAdd(queries[b][k], keys, products[b][c]);
  }
#if PARTS > 1
  FOR_SCORES coopMatStore(products[b][c], PARTIAL(part));
  barrier();
  FOR_SCORES FOR(other, PARTS) {
    MatrixC one;
    coopMatLoad(one, PARTIAL(other));
    products[b][c] = other == 0 ? one : products[b][c] + one;
  }
#endif
#define KEY_OF(e) (first_key + c * MATRIX_N + COLUMN_OF(e))
  FOR_SCORES {
    Elements x = elements_of(products[b][c]);
    FOR_ELEMENTS x[e] = score_at(own_row + b * MATRIX_M + ROW_OF(e), KEY_OF(e), x[e]);
    scores[b][c] = x;
  }
}

// Weights may be up to 2^8, so after the first tiles the high scores seldom have to follow.
void follow_scores(int first_key) {
  if (KEYS % TILE_N != 0 && first_key + OWN_KEYS > KEYS) FOR_SCORES {
    Elements x = scores[b][c];
    FOR_ELEMENTS x[e] = KEY_OF(e) < KEYS ? x[e] : MINUS_INFINITY;
    scores[b][c] = x;
  }
  Elements tops[BLOCKS];
  bool outgrown = false;
  FOR(b, BLOCKS) {
    Elements high = highest[b];
    Elements top = high;
    FOR_MATRICES(c, OWN_KEYS / MATRIX_N) {
      Elements x = scores[b][c];
      FOR_ELEMENTS top[SLOT(e)] = max(top[SLOT(e)], x[e]);
    }
    FOR_STATISTICS outgrown = exponent_of(top[e], high[e]) > 8.0 ? true : outgrown;
    tops[b] = top;
  }
  if (subgroupAny(outgrown)) FOR(b, BLOCKS) {
    Elements high = highest[b];
    Elements total = totals[b];
    Elements top = along_rows(tops[b], false);
    Elements factors;
    FOR_ELEMENTS {
      factors[e] = exp2(exponent_of(high[SLOT(e)], top[SLOT(e)]));
      total[e] *= factors[e];
    }
    MatrixC fade = matrix_of(factors);
    highest[b] = top;
    totals[b] = total;
    FOR_MATRICES(w, OWN_WIDTH / MATRIX_N) results[b][w] = results[b][w] * fade;
  }
}

void add_values(int start, int first_key) {
  FOR_MATRICES(k, OWN_KEYS / MATRIX_K) {
    MatrixA rounded[BLOCKS];
    FOR(b, BLOCKS) {
      Elements high = highest[b];
      Elements total = totals[b];
      Elements weights[MATRIX_K / MATRIX_N];
      FOR(c, MATRIX_K / MATRIX_N) {
        Elements x = scores[b][k * (MATRIX_K / MATRIX_N) + c];
        FOR_ELEMENTS {
          x[e] = exp2(exponent_of(x[e], high[SLOT(e)]));
          total[SLOT(e)] += x[e];
          x[e] = dropped(batch, row_at(own_row + b * MATRIX_M + ROW_OF(e)), k * MATRIX_K + KEY_OF(e), x[e]);
        }
        weights[c] = x;
      }
      totals[b] = total;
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
  barrier();
  FOR(b, BLOCKS) {
    Elements high = highest[b];
    Elements total = along_rows(totals[b], true);
    FOR_STATISTICS if (COLUMN_OF(e) == 0) {
      tile[STASHED(slice, line + b * MATRIX_M + ROW_OF(e), CHUNK / 4)] = floatBitsToUint(vec4(high[e], total[e], 0.0, 0.0));
    }
  }
  for (int chunk = 0; chunk < OWN_WIDTH / CHUNK; ++chunk) {
    if (chunk > 0) barrier();
    FOR(b, BLOCKS) FOR_MATRICES(w, OWN_WIDTH / MATRIX_N) if (w * MATRIX_N / CHUNK == chunk) {
      coopMatStore(results[b][w], tile, STASHED(slice, line + b * MATRIX_M, w * MATRIX_N % CHUNK / 4), RESULT_PITCH, ROW_MAJOR);
    }
    barrier();
    FOR_LOADS(PARTS * TILE_M, CHUNK / 4) join_slices(LINE(CHUNK / 4), PACK(CHUNK / 4), chunk * (CHUNK / 4));
  }
}

// Keys and values wait in registers while those before them are used.
uvec4 next_keys[LOADS(TILE_N, HEAD_PACKS)];
uvec4 next_values[LOADS(TILE_N, WIDTH_PACKS)];

void fetch_keys(int first) {
  FOR_LOADS(TILE_N, HEAD_PACKS) next_keys[i] = KEY_PACK(first + LINE(HEAD_PACKS), PACK(HEAD_PACKS));
}

// A condition on these loads would let a driver put them off until they are needed.
void fetch_values(int first) {
  FOR_LOADS(TILE_N, WIDTH_PACKS) {
    next_values[i] = LATEST(load_value, load_new_value, WITHIN(first + LINE(WIDTH_PACKS)), PACK(WIDTH_PACKS));
  }
}

void stash_keys(int start) {
  FOR_LOADS(TILE_N, HEAD_PACKS) tile[start + LINE(HEAD_PACKS) * KEY_PITCH + PACK(HEAD_PACKS)] = next_keys[i];
}

void stash_values(int start, int first) {
  FOR_LOADS(TILE_N, WIDTH_PACKS) {
    tile[start + VALUES + LINE(WIDTH_PACKS) * VALUE_PITCH + PACK(WIDTH_PACKS)] =
        WHOLE_TILES || first + LINE(WIDTH_PACKS) < end ? next_values[i] : uvec4(0);
  }
}

// A step weighs the values of one tile and finds the scores of the next. No branch lies between the
// two, so exponentials, multiplications and loads can all overlap.
void attend(int first) {
  int next = next_tile(first + STRIDE);
  barrier();
  stash_keys(0);
  barrier();
  if (KEYS > TILE_N) fetch_keys(next < end ? next : first);
  find_scores(first + slice * OWN_KEYS, 0);
  int start = (BUFFERS - 1) * BUFFER_PACKS;
  if (KEYS > TILE_N) {
    if (BUFFERS == 1) barrier();
    stash_keys(start);
  }
  stash_values(start, first);
  [[dont_unroll]] for (;;) {
    follow_scores(first + slice * OWN_KEYS);
    barrier();
    if (KEYS <= TILE_N || next >= end) break;
    int before = first;
    first = next;
    next = next_tile(first + STRIDE);
    // Loading a tile again is quicker than a condition would be.
    fetch_keys(next < end ? next : first);
    fetch_values(first);
    add_values(start, before + slice * OWN_KEYS);
    find_scores(first + slice * OWN_KEYS, start);
    start = (BUFFERS - 1) * BUFFER_PACKS - start;
    if (BUFFERS == 1) barrier();
    stash_keys(start);
    stash_values(start, first);
  }
  add_values(start, first + slice * OWN_KEYS);
}

void main() {
  if (SPARE_GROUP) return;
  int first = find_tile();
  own_row = umod(gl_SubgroupID, DOWN) * BLOCKS * MATRIX_M;
  part = PARTS == 1 ? 0 : udiv(gl_SubgroupID, DOWN);
  slice = SLICES == 1 ? 0 : udiv(gl_SubgroupID, DOWN);
  if (first < end) {
    fetch_keys(first);
    fetch_values(first);
  }
  FOR_LOADS(TILE_M, HEAD_PACKS) {
    tile[LINE(HEAD_PACKS) * KEY_PITCH + PACK(HEAD_PACKS)] = load_query(batch, row_at(LINE(HEAD_PACKS)), PACK(HEAD_PACKS));
  }
  barrier();
  FOR(b, BLOCKS) {
    FOR_MATRICES(k, OWN_HEAD / MATRIX_K) {
      coopMatLoad(queries[b][k], tile, (own_row + b * MATRIX_M) * KEY_PITCH + part * (OWN_HEAD / 8) + k * (MATRIX_K / 8), KEY_PITCH, ROW_MAJOR);
    }
    FOR_MATRICES(w, OWN_WIDTH / MATRIX_N) results[b][w] = MatrixC(0.0);
    FOR_ELEMENTS {
      highest[b][e] = LOWEST;
      totals[b][e] = 0.0;
    }
  }
  if (first < end) attend(first);
  store_results();
}
