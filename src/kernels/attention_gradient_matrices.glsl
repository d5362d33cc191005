// A gradient of attention on cooperative matrices. A subgroup keeps BLOCKS matrices' worth of rows and
// of their results in registers, and the lines pass through shared memory.

#pragma hooks

#define KEEPS_NAN
#include "attention_lines.glsl"
#include "matrix_elements.glsl"

#define HEAD_PACKS (HEAD_SIZE / 8)
#define WIDTH_PACKS (WIDTH / 8)
#define HEAD_PITCH (HEAD_PACKS + 1)
#define WIDTH_PITCH (WIDTH_PACKS + 1)
#define EXTRAS (TILE_N * HEAD_PITCH)
#define STATISTICS (EXTRAS + TILE_N * WIDTH_PITCH)
#define BUFFER_PACKS (STATISTICS + TILE_N)
#define RESULT_PITCH (MATRIX_N / 4 + 1)
#define TERMS (SECOND == 1 ? 0 : EXTRAS)
#define TERM_PITCH (SECOND == 1 ? HEAD_PITCH : WIDTH_PITCH)
#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor

// The rows, then the lines, and then the results.
shared uvec4 tile[SHARED_PACKS];

int own_row;
MatrixA own[BLOCKS][HEAD_SIZE / MATRIX_K];
MatrixA own_second[BLOCKS][SECOND == 1 ? WIDTH / MATRIX_K : 1];
MatrixC results[BLOCKS][COLUMNS / MATRIX_N];
vec4 of_rows[BLOCKS][ELEMENTS];

#define TAKE_ROWS(matrices, load, packs) { \
    FOR_LOADS(TILE_M, packs) tile[LINE(packs) * (packs + 1) + PACK(packs)] = load(batch, row_at(LINE(packs)), PACK(packs)); \
    barrier(); \
    FOR(b, BLOCKS) FOR_MATRICES(k, packs * 8 / MATRIX_K) { \
      coopMatLoad(matrices[b][k], tile, (own_row + b * MATRIX_M) * (packs + 1) + k * (MATRIX_K / 8), packs + 1, ROW_MAJOR); \
    } \
    barrier(); \
  }

// The next lines wait in registers while those before them are used.
uvec4 next_others[LOADS(TILE_N, HEAD_PACKS)];
uvec4 next_extras[LOADS(TILE_N, WIDTH_PACKS)];
vec4 next_statistics[LOADS(TILE_N, 1)];

void fetch(int round, int first) {
  FOR_LOADS(TILE_N, HEAD_PACKS) next_others[i] = load_other(batch, round, line_at(first + LINE(HEAD_PACKS)), PACK(HEAD_PACKS));
  FOR_LOADS(TILE_N, WIDTH_PACKS) next_extras[i] = load_extra(batch, round, line_at(first + LINE(WIDTH_PACKS)), PACK(WIDTH_PACKS));
  if (!ROWS_ARE_QUERIES) FOR_LOADS(TILE_N, 1) next_statistics[i] = statistics(batch, round, line_at(first + LINE(1)));
}

void stash(int start) {
  FOR_LOADS(TILE_N, HEAD_PACKS) tile[start + LINE(HEAD_PACKS) * HEAD_PITCH + PACK(HEAD_PACKS)] = next_others[i];
  FOR_LOADS(TILE_N, WIDTH_PACKS) tile[start + EXTRAS + LINE(WIDTH_PACKS) * WIDTH_PITCH + PACK(WIDTH_PACKS)] = next_extras[i];
  if (!ROWS_ARE_QUERIES) FOR_LOADS(TILE_N, 1) tile[start + STATISTICS + LINE(1)] = floatBitsToUint(next_statistics[i]);
}

#define MULTIPLY(sums, rows, size, lines, pitch) { \
    FOR(b, BLOCKS) sums[b] = MatrixC(0.0); \
    FOR_MATRICES(k, size / MATRIX_K) { \
      MatrixB other; \
      coopMatLoad(other, tile, lines + k * (MATRIX_K / 8), pitch, COLUMN_MAJOR); \
      FOR(b, BLOCKS) sums[b] = coopMatMulAdd(rows[b][k], other, sums[b]); \
    } \
  }

// For MATRIX_K lines, from the `near`-th of the tile on.
void add_terms(int round, int first, int near, int start) {
  Elements weights[BLOCKS][MATRIX_K / MATRIX_N];
  FOR(c, MATRIX_K / MATRIX_N) {
    int line = near + c * MATRIX_N;
    MatrixC products[BLOCKS];
    MatrixC seconds[BLOCKS];
    MULTIPLY(products, own, HEAD_SIZE, start + line * HEAD_PITCH, HEAD_PITCH)
#if SECOND
    MULTIPLY(seconds, own_second, WIDTH, start + EXTRAS + line * WIDTH_PITCH, WIDTH_PITCH)
#endif
    FOR(b, BLOCKS) {
      Elements x = elements_of(products[b]);
#if SECOND
      Elements y = elements_of(seconds[b]);
#else
      Elements y = x;
#endif
      FOR_ELEMENTS {
        vec4 of_query = ROWS_ARE_QUERIES ? of_rows[b][SLOT(e)] : uintBitsToFloat(tile[start + STATISTICS + line + COLUMN_OF(e)]);
        x[e] = weight_at(round, own_row + b * MATRIX_M + ROW_OF(e), first + line + COLUMN_OF(e), x[e], y[e], of_query);
      }
      weights[b][c] = x;
    }
  }
  MatrixA rounded[BLOCKS];
  FOR(b, BLOCKS) rounded[b] = as_operand(weights[b]);
  FOR_MATRICES(w, COLUMNS / MATRIX_N) {
    MatrixB terms;
    coopMatLoad(terms, tile, start + TERMS + near * TERM_PITCH + udiv(first_column, 8) + w * (MATRIX_N / 8), TERM_PITCH, ROW_MAJOR);
    FOR(b, BLOCKS) results[b][w] = coopMatMulAdd(rounded[b], terms, results[b][w]);
  }
}

void main() {
  if (SPARE_GROUP) return;
  find_tile();
  own_row = int(gl_SubgroupID) * BLOCKS * MATRIX_M;
  fetch(0, begin);
  TAKE_ROWS(own, load_own, HEAD_PACKS)
#if SECOND
  TAKE_ROWS(own_second, load_own_second, WIDTH_PACKS)
#endif
  FOR(b, BLOCKS) {
    FOR_MATRICES(w, COLUMNS / MATRIX_N) results[b][w] = MatrixC(0.0);
    if (ROWS_ARE_QUERIES) FOR_STATISTICS of_rows[b][e] = statistics(batch, 0, row_at(own_row + b * MATRIX_M + ROW_OF(e)));
  }

  int start = 0;
  int first = begin;
  [[dont_unroll]] for (int round = begin < end ? 0 : ROUNDS; round < ROUNDS;) {
    if (BUFFERS == 1) barrier();
    stash(start);
    barrier();
    int next = first + TILE_N < end ? first + TILE_N : begin;
    int next_round = next == begin ? round + 1 : round;
    // Loading a tile again is quicker than a condition would be.
    fetch(min(next_round, ROUNDS - 1), next);
    FOR_MATRICES(k, TILE_N / MATRIX_K) add_terms(round, first, k * MATRIX_K, start);
    start = (BUFFERS - 1) * BUFFER_PACKS - start;
    first = next;
    round = next_round;
  }

  FOR_MATRICES(w, COLUMNS / MATRIX_N) {
    barrier();
    FOR(b, BLOCKS) coopMatStore(results[b][w], tile, (own_row + b * MATRIX_M) * RESULT_PITCH, RESULT_PITCH, ROW_MAJOR);
    barrier();
    FOR_LOADS(TILE_M, MATRIX_N / 4) {
      vec4 sums = uintBitsToFloat(tile[LINE(MATRIX_N / 4) * RESULT_PITCH + PACK(MATRIX_N / 4)]);
      store_quad(LINE(MATRIX_N / 4), w * (MATRIX_N / 4) + PACK(MATRIX_N / 4), sums);
    }
  }
}
