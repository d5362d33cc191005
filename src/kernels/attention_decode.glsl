// Decode attention: a few queries, as when a language model makes one token. ROW_THREADS threads
// have OWN_ROWS queries, for which they load each key once. Sets of LANES among them take a key
// each, and keep a softmax of their own until the end; so the loop has no barrier. The hooks are
// those of attention_keys.glsl, and SCALE is 1.

#include "half_dot.glsl"

#pragma hooks

#define MINUS_INFINITY uintBitsToFloat(0xff800000u)
#define KEY_SETS (ROW_THREADS / LANES)
#define TILE_N (KEY_SETS * TURNS)
#define ROW_SUBGROUPS (ROW_THREADS / SUBGROUP)
#define QUADS (PACK_SIZE / 4)
#define OWN_PACKS ceil_div(max(HEAD_SIZE, WIDTH) / PACK_SIZE, LANES)

#if PACK_SIZE == 8
#define QUAD(pack, q) vec4(UNPACK(pack[2 * q]), UNPACK(pack[2 * q + 1]))
#else
#define QUAD(pack, q) uintBitsToFloat(pack)
#endif

#define FOR_ROWS [[unroll]] for (int r = 0; r < OWN_ROWS; ++r)
#define FOR_TURNS [[unroll]] for (int t = 0; t < TURNS; ++t)
#define FOR_PACKS [[unroll]] for (int p = 0; p < OWN_PACKS; ++p)
#define FOR_QUADS FOR_PACKS [[unroll]] for (int q = 0; q < QUADS; ++q)
#define ROW min(slot + r, ROWS - 1)
#define PACK (lane + p * LANES)
#define KEY(first) (first + t * KEY_SETS + key_set)
#define FETCH(packs, load, size, first) \
  FOR_TURNS FOR_PACKS packs[t][p] = KEY(first) < end && PACK < size / PACK_SIZE \
                                        ? load(batch, KEY(first), PACK) : uvec4(0)

shared uvec4 lines[TILE_M + 2][OWN_PACKS * LANES];
shared vec2 statistics[TILE_M][ROW_SUBGROUPS];
shared vec4 acc[TILE_M][ROW_SUBGROUPS][OWN_PACKS * LANES * QUADS];

// While all is masked the scores are measured from zero, since infinity less itself is NaN.
float weight_of(float score, float top) { return exp(difference(score, top == MINUS_INFINITY ? 0.0 : top)); }

void main() {
  if (SPARE_GROUP) return;
  int batch = GROUP;
  int slot = udiv(THREAD, ROW_THREADS) * OWN_ROWS;
  int row_thread = umod(THREAD, ROW_THREADS);
  int key_set = udiv(row_thread, LANES);
  int lane = umod(row_thread, LANES);

  int limits[OWN_ROWS];
  int end = 0;
  FOR_ROWS end = max(end, limits[r] = min(key_limit(batch, ROW), KEYS));
  int start = split_of(batch) * TILE_N;
#ifdef FORWARDS
  int fresh = new_position(batch);
#define UPDATE(packs, line) if (KEY(first) == fresh && fresh < end) FOR_PACKS packs[t][p] = lines[line][PACK]
#else
#define UPDATE(packs, line)
#endif
  uvec4 keys[TURNS][OWN_PACKS];
  uvec4 values[TURNS][OWN_PACKS];
  FETCH(keys, load_key, HEAD_SIZE, start);
  FETCH(values, load_value, WIDTH, start);

  // While those are on their way, a subgroup each computes the queries, the new key and the new
  // value.
  for (int line = udiv(THREAD, SUBGROUP); line < TILE_M + 2; line += THREADS / SUBGROUP) {
    for (int pack = umod(THREAD, SUBGROUP); pack < OWN_PACKS * LANES; pack += SUBGROUP) {
      uvec4 elements = uvec4(0);
      if (line < TILE_M && pack < HEAD_SIZE / PACK_SIZE) elements = load_query(batch, min(line, ROWS - 1), pack);
#ifdef FORWARDS
      if (line == TILE_M && pack < HEAD_SIZE / PACK_SIZE) elements = load_new_key(batch, 0, pack);
      if (line > TILE_M && pack < WIDTH / PACK_SIZE) elements = load_new_value(batch, 0, pack);
#endif
      lines[line][pack] = elements;
    }
  }
  barrier();

  uvec4 query[OWN_ROWS][OWN_PACKS];
  float highest[OWN_ROWS];
  float total[OWN_ROWS];
  vec4 results[OWN_ROWS][OWN_PACKS][QUADS];
  FOR_ROWS {
    FOR_PACKS query[r][p] = lines[slot + r][PACK];
    highest[r] = MINUS_INFINITY;
    total[r] = 0.0;
    FOR_QUADS results[r][p][q] = vec4(0);
  }
  for (int first = start; first < end; first += SPLITS * TILE_N) {
    float scores[OWN_ROWS][TURNS];
    FOR_TURNS {
      UPDATE(keys, TILE_M);
      FOR_ROWS {
        float product = 0.0;
#if HALF_DOT
        FOR_PACKS [[unroll]] for (int w = 0; w < 4; ++w) product = add_dot(query[r][p][w], keys[t][p][w], product);
#else
        FOR_QUADS [[unroll]] for (int i = 0; i < 4; ++i) product = fma(QUAD(query[r][p], q)[i], QUAD(keys[t][p], q)[i], product);
#endif
        [[unroll]] for (int apart = 1; apart < LANES; apart *= 2) product += subgroupShuffleXor(product, apart);
        scores[r][t] = KEY(first) < limits[r] ? score(batch, ROW, KEY(first), product) : MINUS_INFINITY;
      }
    }
    FETCH(keys, load_key, HEAD_SIZE, first + SPLITS * TILE_N);
    FOR_ROWS {
      float top = highest[r];
      FOR_TURNS top = max(top, scores[r][t]);
      float fade = weight_of(highest[r], top);
      highest[r] = top;
      total[r] *= fade;
      FOR_QUADS results[r][p][q] *= fade;
    }
    FOR_TURNS {
      UPDATE(values, TILE_M + 1);
      FOR_ROWS {
        float weight = weight_of(scores[r][t], highest[r]);
        total[r] += weight;
        weight = dropped(batch, ROW, KEY(first), weight);
        // A value beyond one row's limit need not be finite.
        if (OWN_ROWS == 1 || SAME_LIMITS || KEY(first) < limits[r]) FOR_QUADS results[r][p][q] += weight * QUAD(values[t][p], q);
      }
    }
    FETCH(values, load_value, WIDTH, first + SPLITS * TILE_N);
  }

  // The sets of a subgroup join their results, and then the subgroups of a row.
  FOR_ROWS {
    float top = highest[r];
    [[unroll]] for (int apart = LANES; apart < SUBGROUP; apart *= 2) top = max(top, subgroupShuffleXor(top, apart));
    float fade = weight_of(highest[r], top);
    total[r] *= fade;
    FOR_QUADS results[r][p][q] *= fade;
    [[unroll]] for (int apart = LANES; apart < SUBGROUP; apart *= 2) {
      total[r] += subgroupShuffleXor(total[r], apart);
      FOR_QUADS results[r][p][q] += subgroupShuffleXor(results[r][p][q], apart);
    }
    if (umod(row_thread, SUBGROUP) < LANES) {
      FOR_QUADS acc[slot + r][udiv(row_thread, SUBGROUP)][PACK * QUADS + q] = results[r][p][q];
      if (lane == 0) statistics[slot + r][udiv(row_thread, SUBGROUP)] = vec2(top, total[r]);
    }
  }
  barrier();
  for (int item = THREAD; item < min(ROWS, TILE_M) * RESULT_QUADS; item += THREADS) {
    int row = udiv(item, RESULT_QUADS);
    int quad = umod(item, RESULT_QUADS);
    float top = MINUS_INFINITY;
    [[unroll]] for (int s = 0; s < ROW_SUBGROUPS; ++s) top = max(top, statistics[row][s].x);
    float weights = 0.0;
    vec4 sum = vec4(0);
    [[unroll]] for (int s = 0; s < ROW_SUBGROUPS; ++s) {
      float weight = weight_of(statistics[row][s].x, top);
      weights += weight * statistics[row][s].y;
      sum += weight * acc[row][s][quad];
    }
    store(batch, row, quad, weights == 0.0 ? vec4(empty_row()) : sum / weights);
    if (STATISTICS && quad == 0) store_statistics(batch, row, top, weights);
  }
}
