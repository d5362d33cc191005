// A gradient of attention for any GPU, in float32. ROW_THREADS threads share PART_M rows. Each has
// PART_N of their weights, and then a share of their results. All three matmuls take their operands
// through shared memory in small chunks.

#pragma hooks

#include "attention_lines.glsl"

#define LOCAL_ROWS (THREADS / ROW_THREADS)
#define PART_M (TILE_M / LOCAL_ROWS)
#define PART_N (TILE_N / ROW_THREADS)
#define OWN_ROW(r) (udiv(THREAD, ROW_THREADS) + (r) * LOCAL_ROWS)
#define OWN_LINE(c) (umod(THREAD, ROW_THREADS) + (c) * ROW_THREADS)
#define QUADS (COLUMNS / 4)
#define OWN_QUADS ceil_div(QUADS, ROW_THREADS)

// A chunk is HEAD_CHUNK packs of all rows and lines, or the weights and terms of ROW_THREADS lines. An
// odd pitch spreads the lines over the banks.
#define HEAD_PITCH (HEAD_CHUNK | 1)
#define WEIGHT_PITCH (ROW_THREADS / 4 | 1)
#define TERMS (TILE_M * WEIGHT_PITCH)

shared uvec4 tile[SHARED_PACKS];

float products[PART_M][PART_N];
float seconds[PART_M][PART_N];
vec4 results[PART_M][OWN_QUADS];

#define MULTIPLY(sums, load_row, load_line, size) { \
    FOR(r, PART_M) FOR(c, PART_N) sums[r][c] = 0.0; \
    [[dont_unroll]] for (int done = 0; done < size / 4; done += HEAD_CHUNK) { \
      uvec4 rows[LOADS(TILE_M, HEAD_CHUNK)]; \
      uvec4 lines[LOADS(TILE_N, HEAD_CHUNK)]; \
      FOR_LOADS(TILE_M, HEAD_CHUNK) rows[i] = load_row(batch, row_at(LINE(HEAD_CHUNK)), done + PACK(HEAD_CHUNK)); \
      FOR_LOADS(TILE_N, HEAD_CHUNK) lines[i] = load_line(batch, round, line_at(first + LINE(HEAD_CHUNK)), done + PACK(HEAD_CHUNK)); \
      barrier(); \
      FOR_LOADS(TILE_M, HEAD_CHUNK) tile[LINE(HEAD_CHUNK) * HEAD_PITCH + PACK(HEAD_CHUNK)] = rows[i]; \
      FOR_LOADS(TILE_N, HEAD_CHUNK) tile[(TILE_M + LINE(HEAD_CHUNK)) * HEAD_PITCH + PACK(HEAD_CHUNK)] = lines[i]; \
      barrier(); \
      UNROLL for (int pack = 0; pack < HEAD_CHUNK; ++pack) { \
        vec4 others[PART_N]; \
        FOR(c, PART_N) others[c] = uintBitsToFloat(tile[(TILE_M + OWN_LINE(c)) * HEAD_PITCH + pack]); \
        FOR(r, PART_M) { \
          vec4 own = uintBitsToFloat(tile[OWN_ROW(r) * HEAD_PITCH + pack]); \
          FOR(j, 4) FOR(c, PART_N) sums[r][c] = fma(own[j], others[c][j], sums[r][c]); \
        } \
      } \
    } \
  }

#if SECOND
#define LOAD_TERM load_other
#else
#define LOAD_TERM load_extra
#endif

// For the c-th of each thread's lines.
void add_terms(int round, int first, const int c) {
  uvec4 terms[LOADS(ROW_THREADS, QUADS)];
  FOR_LOADS(ROW_THREADS, QUADS) {
    terms[i] = LOAD_TERM(batch, round, line_at(first + c * ROW_THREADS + LINE(QUADS)), udiv(first_column, 4) + PACK(QUADS));
  }
  barrier();
  FOR(r, PART_M) tile[OWN_ROW(r) * WEIGHT_PITCH + (OWN_LINE(0) >> 2)][OWN_LINE(0) & 3] = floatBitsToUint(products[r][c]);
  FOR_LOADS(ROW_THREADS, QUADS) tile[TERMS + THREAD + i * THREADS] = terms[i];
  barrier();
  [[dont_unroll]] for (int pack = 0; pack < ROW_THREADS / 4; ++pack) {
    vec4 weights[PART_M];
    FOR(r, PART_M) weights[r] = uintBitsToFloat(tile[OWN_ROW(r) * WEIGHT_PITCH + pack]);
    FOR(j, 4) FOR(q, OWN_QUADS) {
      vec4 term = uintBitsToFloat(tile[TERMS + (pack * 4 + j) * QUADS + min(OWN_LINE(q), QUADS - 1)]);
      FOR(r, PART_M) results[r][q] = fma(vec4(weights[r][j]), term, results[r][q]);
    }
  }
}

void main() {
  if (SPARE_GROUP) return;
  find_tile();
  FOR(r, PART_M) FOR(q, OWN_QUADS) results[r][q] = vec4(0);
  [[dont_unroll]] for (int round = 0; round < ROUNDS; ++round) {
    [[dont_unroll]] for (int first = begin; first < end; first += TILE_N) {
      MULTIPLY(products, load_own, load_other, HEAD_SIZE)
#if SECOND
      MULTIPLY(seconds, load_own_second, load_extra, WIDTH)
#endif
      FOR(r, PART_M) FOR(c, PART_N) {
        vec4 of_query = statistics(batch, round, ROWS_ARE_QUERIES ? row_at(OWN_ROW(r)) : line_at(first + OWN_LINE(c)));
        products[r][c] = weight_at(round, OWN_ROW(r), first + OWN_LINE(c), products[r][c], SECOND == 1 ? seconds[r][c] : 0.0, of_query);
      }
      FOR(c, PART_N) add_terms(round, first, c);
    }
  }
  FOR(r, PART_M) FOR(q, OWN_QUADS) if (OWN_LINE(q) < QUADS) store_quad(OWN_ROW(r), OWN_LINE(q), results[r][q]);
}
