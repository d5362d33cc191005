// Flash attention for any GPU, in float32. ROW_THREADS threads share PART_M queries. Each has PART_N
// of their scores, and then a share of their results. Both matmuls take their operands through
// shared memory in small chunks, so that neither the head size nor that memory limits the tile.

#include "row_reducer.glsl"

#pragma hooks

#include "attention_keys.glsl"

#define PART_M (TILE_M / LOCAL_ROWS)
#define PART_N (TILE_N / ROW_THREADS)
#define OWN_ROW(r) (LOCAL_ROW + (r) * LOCAL_ROWS)
#define OWN_KEY(c) (ROW_THREAD + (c) * ROW_THREADS)
#define QUADS (WIDTH / 4)
#define OWN_QUADS ceil_div(QUADS, ROW_THREADS)

// A chunk is HEAD_CHUNK packs of all queries and keys, or the weights and values of CHUNK keys. An
// odd pitch spreads the lines over the banks.
#define HEAD_CHUNKS (HEAD_SIZE / 4 / HEAD_CHUNK)
#define HEAD_PITCH (HEAD_CHUNK | 1)
#define WEIGHT_PITCH (CHUNK / 4 | 1)
#define VALUES (TILE_M * WEIGHT_PITCH)

shared uvec4 tile[SHARED_PACKS];

DEFINE_ROW_REDUCTION(row_sum, partial_sums, vec4, plus, SHUFFLE, SUBGROUP)
DEFINE_ROW_REDUCTION(row_max, partial_maxima, vec4, max, SHUFFLE, SUBGROUP)

// By row, in fours.
#define ROW_QUADS ceil_div(PART_M, 4)
#define OF_ROW(statistic, r) statistic[r / 4][r % 4]
vec4 highest[ROW_QUADS];
vec4 totals[ROW_QUADS];  // of this thread's keys
float scores[PART_M][PART_N];
vec4 results[PART_M][OWN_QUADS];

// The next chunk waits in registers while one is used.
uvec4 next_queries[LOADS(TILE_M, HEAD_CHUNK)];
uvec4 next_keys[LOADS(TILE_N, HEAD_CHUNK)];
uvec4 next_values[LOADS(CHUNK, QUADS)];
int start = 0;

void fetch_head(int first, int chunk) {
  FOR_LOADS(TILE_M, HEAD_CHUNK) next_queries[i] = load_query(batch, row_at(LINE(HEAD_CHUNK)), chunk * HEAD_CHUNK + PACK(HEAD_CHUNK));
  FOR_LOADS(TILE_N, HEAD_CHUNK) next_keys[i] = KEY_PACK(first + LINE(HEAD_CHUNK), chunk * HEAD_CHUNK + PACK(HEAD_CHUNK));
}

void fetch_values(int first) {
  FOR_LOADS(CHUNK, QUADS) next_values[i] = VALUE_PACK(first + LINE(QUADS), PACK(QUADS));
}

void make_room() {
  if (BUFFERS == 1) barrier();
  start = (BUFFERS - 1) * (SHARED_PACKS / 2) - start;
}

void multiply_keys(int first) {
  FOR(r, PART_M) FOR(c, PART_N) scores[r][c] = 0.0;
  [[dont_unroll]] for (int chunk = 0; chunk < HEAD_CHUNKS; ++chunk) {
    make_room();
    FOR_LOADS(TILE_M, HEAD_CHUNK) tile[start + LINE(HEAD_CHUNK) * HEAD_PITCH + PACK(HEAD_CHUNK)] = next_queries[i];
    FOR_LOADS(TILE_N, HEAD_CHUNK) tile[start + (TILE_M + LINE(HEAD_CHUNK)) * HEAD_PITCH + PACK(HEAD_CHUNK)] = next_keys[i];
    barrier();
    if (chunk + 1 < HEAD_CHUNKS) fetch_head(first, chunk + 1);
    UNROLL for (int pack = 0; pack < HEAD_CHUNK; ++pack) {
      vec4 keys[PART_N];
      FOR(c, PART_N) keys[c] = uintBitsToFloat(tile[start + (TILE_M + OWN_KEY(c)) * HEAD_PITCH + pack]);
      FOR(r, PART_M) {
        vec4 query = uintBitsToFloat(tile[start + OWN_ROW(r) * HEAD_PITCH + pack]);
        FOR(j, 4) FOR(c, PART_N) scores[r][c] = fma(query[j], keys[c][j], scores[r][c]);
      }
    }
  }
}

// Turns the scores into weights.
void weigh(int first) {
  vec4 top[ROW_QUADS] = highest;
  FOR(r, PART_M) FOR(c, PART_N) {
    float one = score_at(OWN_ROW(r), first + OWN_KEY(c), scores[r][c]);
    scores[r][c] = KEYS % TILE_N == 0 || first + OWN_KEY(c) < KEYS ? one : MINUS_INFINITY;
    OF_ROW(top, r) = max(OF_ROW(top, r), scores[r][c]);
  }
  FOR(q, ROW_QUADS) top[q] = row_max(top[q]);
  FOR(r, PART_M) {
    float fade = exp2(exponent_of(OF_ROW(highest, r), OF_ROW(top, r)));
    FOR(q, OWN_QUADS) results[r][q] *= fade;
    OF_ROW(totals, r) *= fade;
    FOR(c, PART_N) {
      scores[r][c] = exp2(exponent_of(scores[r][c], OF_ROW(top, r)));
      OF_ROW(totals, r) += scores[r][c];
      scores[r][c] = dropped(batch, row_at(OWN_ROW(r)), first + OWN_KEY(c), scores[r][c]);
    }
  }
  highest = top;
}

void add_values(int first, int next) {
  [[dont_unroll]] for (int done = 0; done < TILE_N; done += CHUNK) {
    make_room();
    FOR(c, PART_N) if (uint(OWN_KEY(c) - done) < uint(CHUNK)) {
      int key = umod(OWN_KEY(c), CHUNK);
      FOR(r, PART_M) tile[start + OWN_ROW(r) * WEIGHT_PITCH + (key >> 2)][key & 3] = floatBitsToUint(scores[r][c]);
    }
    FOR_LOADS(CHUNK, QUADS) tile[start + VALUES + THREAD + i * THREADS] = next_values[i];
    barrier();
    if (done + CHUNK < TILE_N) {
      fetch_values(first + done + CHUNK);
    } else if (next < end) {
      fetch_head(next, 0);
    }
    UNROLL for (int pack = 0; pack < CHUNK / 4; ++pack) {
      vec4 weights[PART_M];
      FOR(r, PART_M) weights[r] = uintBitsToFloat(tile[start + OWN_ROW(r) * WEIGHT_PITCH + pack]);
      FOR(j, 4) FOR(q, OWN_QUADS) {
        vec4 value = uintBitsToFloat(tile[start + VALUES + (pack * 4 + j) * QUADS + min(OWN_KEY(q), QUADS - 1)]);
        FOR(r, PART_M) results[r][q] = fma(vec4(weights[r][j]), value, results[r][q]);
      }
    }
  }
}

void main() {
  if (SPARE_GROUP) return;
  int first = find_tile();
  if (first < end) fetch_head(first, 0);
  FOR(q, ROW_QUADS) {
    highest[q] = vec4(LOWEST);
    totals[q] = vec4(0);
  }
  FOR(r, PART_M) FOR(q, OWN_QUADS) results[r][q] = vec4(0);
  while (first < end) {
    multiply_keys(first);
    fetch_values(first);
    weigh(first);
    int next = next_tile(first + STRIDE);
    add_values(first, next);
    first = next;
  }
  FOR(q, ROW_QUADS) totals[q] = row_sum(totals[q]);
  FOR(r, PART_M) FOR(q, OWN_QUADS) store_mean(OWN_ROW(r), OWN_KEY(q), results[r][q], OF_ROW(highest, r), OF_ROW(totals, r));
}
