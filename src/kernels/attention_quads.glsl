// Flash attention for GPUs with few registers. Both matmuls are sums of outer products, as in
// matmul_portable.glsl: for each word of K, a thread reads quads of four neighbouring lines, so that
// few operands are in registers at once. ROW_THREADS threads share PART_M queries. A word is a
// float, or with HALF_DOT two float16.

#include "half_dot.glsl"
#include "row_reducer.glsl"

#pragma hooks

#include "attention_keys.glsl"

// Addresses that follow from the thread's number would be worked out once, and then take registers
// throughout. So each round gets that number anew, by way of a zero that no compiler knows of.
int own_thread() { return THREAD; }
int thread;
#undef THREAD
#define THREAD thread
void forget_addresses(int round) { thread = (own_thread() + (round & int(gl_WorkGroupID.z))) & (THREADS - 1); }

#define PART_M (TILE_M / LOCAL_ROWS)
#define ROW_QUADS (PART_M / 4)
#define KEY_QUADS (TILE_N / 4 / ROW_THREADS)
#define QUADS (WIDTH / 4)
#define OWN_QUADS ceil_div(QUADS, ROW_THREADS)
#define ROW_QUAD(r) (LOCAL_ROW + (r) * LOCAL_ROWS)
#define OWN_QUAD(c) (ROW_THREAD + (c) * ROW_THREADS)
#define OWN_ROW(r) (ROW_QUAD((r) / 4) * 4 + (r) % 4)
#define PER_WORD (PACK_SIZE / 4)

// Shared memory has a row for each word of a chunk: of HEAD_CHUNK packs of all queries and keys, or
// of the weights and values of CHUNK keys. The spare quad spreads a line's packs over the banks.
#define HEAD_CHUNKS (HEAD_SIZE / PACK_SIZE / HEAD_CHUNK)
#define HEAD_PITCH ((TILE_M + TILE_N) / 4)
#define HEAD_ROW(word) ((word) * HEAD_PITCH + udiv(word, 4))
#define VALUE_ROW(word) ((word) * (TILE_M / 4 + QUADS + 1))
#define VALUE_PACKS (WIDTH / PACK_SIZE)

shared uvec4 tile[SHARED_PACKS];

// Sums and maxima share their scratch memory.
bool adds = false;
vec4 join(vec4 a, vec4 b) { return adds ? a + b : max(a, b); }
DEFINE_ROW_REDUCTION(along_rows, partial, vec4, join, SHUFFLE, SUBGROUP)

vec4 highest[ROW_QUADS];
vec4 totals[ROW_QUADS];  // of this thread's keys
vec4 scores[PART_M][KEY_QUADS];
vec4 results[PART_M][OWN_QUADS];

// Some compilers do all the reads of an unrolled loop first, and then have no registers for them.
#define FOR_WORDS(count) \
  [[dont_unroll]] for (int round = 0; round < (count); round += UNROLLED) \
    FOR(turn, UNROLLED) if ((count) % UNROLLED == 0 || round + turn < (count))
#define WORD (round + turn)

#define ADD_OUTER_PRODUCT(acc, quads, row_start, column_at) { \
    uvec4 columns[quads]; \
    FOR(c, quads) columns[c] = tile[row_start + TILE_M / 4 + column_at]; \
    FOR(r, ROW_QUADS) { \
      uvec4 rows = tile[row_start + ROW_QUAD(r)]; \
      FOR(i, 4) FOR(c, quads) acc[4 * r + i][c] = add_products(acc[4 * r + i][c], rows[i], columns[c]); \
    } \
  }

void multiply_keys(int first) {
  FOR(r, PART_M) FOR(c, KEY_QUADS) scores[r][c] = vec4(0);
  [[dont_unroll]] for (int chunk = 0; chunk < HEAD_CHUNKS; ++chunk) {
    forget_addresses(chunk);
    uvec4 queries[LOADS(TILE_M, HEAD_CHUNK)];
    uvec4 keys[LOADS(TILE_N, HEAD_CHUNK)];
    FOR_LOADS(TILE_M, HEAD_CHUNK) queries[i] = load_query(batch, row_at(LINE(HEAD_CHUNK)), chunk * HEAD_CHUNK + PACK(HEAD_CHUNK));
    FOR_LOADS(TILE_N, HEAD_CHUNK) keys[i] = KEY_PACK(first + LINE(HEAD_CHUNK), chunk * HEAD_CHUNK + PACK(HEAD_CHUNK));
    barrier();
#define STASH(line, pack) FOR(w, 4) tile[HEAD_ROW(4 * PACK(HEAD_CHUNK)) + w * HEAD_PITCH + udiv(line, 4)][(line) & 3] = pack[w];
    FOR_LOADS(TILE_M, HEAD_CHUNK) STASH(LINE(HEAD_CHUNK), queries[i])
    FOR_LOADS(TILE_N, HEAD_CHUNK) STASH(TILE_M + LINE(HEAD_CHUNK), keys[i])
    barrier();
    FOR_WORDS(4 * HEAD_CHUNK) ADD_OUTER_PRODUCT(scores, KEY_QUADS, HEAD_ROW(round) + HEAD_ROW(turn), OWN_QUAD(c))
  }
}

// Turns the scores into weights.
void weigh(int first) {
  forget_addresses(first);
  FOR(q, ROW_QUADS) {
    vec4 top = highest[q];
    FOR(i, 4) FOR(c, KEY_QUADS) FOR(j, 4) {
      int key = first + 4 * OWN_QUAD(c) + j;
      float one = score_at(OWN_ROW(4 * q + i), key, scores[4 * q + i][c][j]);
      one = KEYS % TILE_N == 0 || key < KEYS ? one : MINUS_INFINITY;
      scores[4 * q + i][c][j] = one;
      top[i] = max(top[i], one);
    }
    top = along_rows(top);
    FOR(i, 4) {
      float fade = exp2(exponent_of(highest[q][i], top[i]));
      FOR(c, OWN_QUADS) results[4 * q + i][c] *= fade;
      totals[q][i] *= fade;
      FOR(c, KEY_QUADS) FOR(j, 4) {
        float weight = exp2(exponent_of(scores[4 * q + i][c][j], top[i]));
        scores[4 * q + i][c][j] = dropped(batch, row_at(OWN_ROW(4 * q + i)), first + 4 * OWN_QUAD(c) + j, weight);
        totals[q][i] += weight;
      }
    }
    highest[q] = top;
  }
}

#if HALF_DOT
#define WEIGHT_WORD(quad, w) pack_halves(quad[2 * w], quad[2 * w + 1])
#define VALUE_WORD(packs, column) join_halves(packs[0][(column) / 2], (column) % 2, packs[1][(column) / 2], (column) % 2)
#else
#define WEIGHT_WORD(quad, w) floatBitsToUint(quad[w])
#define VALUE_WORD(packs, column) packs[0][column]
#endif

void add_values(int first) {
  const int words = CHUNK / PER_WORD;
  [[dont_unroll]] for (int done = 0; done < TILE_N; done += CHUNK) {
    forget_addresses(done);
    uvec4 values[LOADS(words, VALUE_PACKS)][PER_WORD];
    FOR_LOADS(words, VALUE_PACKS) FOR(j, PER_WORD) {
      values[i][j] = VALUE_PACK(first + done + LINE(VALUE_PACKS) * PER_WORD + j, PACK(VALUE_PACKS));
    }
    barrier();
    FOR(c, KEY_QUADS) if (uint(4 * OWN_QUAD(c) - done) < uint(CHUNK)) FOR(w, 4 / PER_WORD) FOR(r, ROW_QUADS) {
      uvec4 weights;
      FOR(i, 4) weights[i] = WEIGHT_WORD(scores[4 * r + i][c], w);
      tile[VALUE_ROW(umod(4 * OWN_QUAD(c), CHUNK) / PER_WORD + w) + ROW_QUAD(r)] = weights;
    }
    FOR_LOADS(words, VALUE_PACKS) FOR(q, PER_WORD) {
      uvec4 quad;
      FOR(j, 4) quad[j] = VALUE_WORD(values[i], 4 * q + j);
      tile[VALUE_ROW(LINE(VALUE_PACKS)) + TILE_M / 4 + PACK(VALUE_PACKS) * PER_WORD + q] = quad;
    }
    barrier();
    FOR_WORDS(words) ADD_OUTER_PRODUCT(results, OWN_QUADS, VALUE_ROW(WORD), min(OWN_QUAD(c), QUADS - 1))
  }
}

void main() {
  if (SPARE_GROUP) return;
  int first = find_tile();
  FOR(q, ROW_QUADS) {
    highest[q] = vec4(LOWEST);
    totals[q] = vec4(0);
  }
  FOR(r, PART_M) FOR(c, OWN_QUADS) results[r][c] = vec4(0);
  for (; first < end; first = next_tile(first + STRIDE)) {
    multiply_keys(first);
    weigh(first);
    add_values(first);
  }
  forget_addresses(first);
  adds = true;
  FOR(q, ROW_QUADS) totals[q] = along_rows(totals[q]);
  FOR(r, PART_M) FOR(c, OWN_QUADS) store_mean(OWN_ROW(r), OWN_QUAD(c), results[r][c], highest[r / 4][r % 4], totals[r / 4][r % 4]);
}
