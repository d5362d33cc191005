// What the tiled attention kernels share. A workgroup takes TILE_M queries through the keys, TILE_N
// at a time, and keeps for each query a high score, the sum of weights and the weighted sum of
// values (flash attention). Workgroups that share queries (split-KV) take the tiles of keys in turn.
//
//   uvec4 load_query(int batch, int row, int pack)     16-byte packs, zero beyond the head size
//   uvec4 load_key(int batch, int key, int pack)
//   uvec4 load_value(int batch, int key, int pack)
//   float score(int batch, int row, int key, float product)   masked, and yet to be times SCALE
//   float dropped(int batch, int row, int key, float weight)  the weight after dropout
//   int key_limit(int batch, int row)                  with LIMITED, all keys from here on are masked
//   int live_blocks(int batch, int row, int key)       with LIVE_WORDS, as in ir::Attention
//   int split_of(int batch)                            which of SPLITS workgroups this one is
//   load_new_key, load_new_value, new_position(batch)  with FORWARDS, for a position not yet stored
//   void store(int batch, int row, int quad, vec4 results)
//   void store_statistics(int batch, int row, float highest, float total)

#define MINUS_INFINITY uintBitsToFloat(0xff800000u)
// High scores start at the lowest float, since infinity less itself is NaN. A driver must not see
// that it is constant, or it may scale it apart from the score, and the two no longer cancel.
#define LOWEST uintBitsToFloat(0xff7ffffeu + gl_NumWorkGroups.z)
#define STRIDE (SPLITS * TILE_N)
#define WORD_KEYS (BLOCK_KEYS * WORD_BLOCKS)

#include "tile_loads.glsl"

int batch;
int first_row;
int end;

int row_at(int row) { return ROWS % TILE_M == 0 ? first_row + row : min(first_row + row, ROWS - 1); }

#ifdef FORWARDS
#define LATEST(load, load_new, key, pack) ((key) == new_position(batch) ? load_new(batch, 0, pack) : load(batch, key, pack))
#else
#define LATEST(load, load_new, key, pack) load(batch, key, pack)
#endif
// What lies beyond the end may be left over from other tokens, and need not be finite.
#define WHOLE_TILES (LIMITED == 0 && KEYS % TILE_N == 0)
#define WITHIN(key) (WHOLE_TILES ? key : min(key, end - 1))
#define KEY_PACK(key, pack) LATEST(load_key, load_new_key, WITHIN(key), pack)
#define VALUE_PACK(key, pack) (WHOLE_TILES || (key) < end ? LATEST(load_value, load_new_value, key, pack) : uvec4(0))

float score_at(int row, int key, float product) {
  return score(batch, row_at(row), KEYS % TILE_N == 0 ? key : min(key, KEYS - 1), product);
}

// The power of two that a score weighs beside a high one.
float exponent_of(float score, float high) { return difference(score, high) * (SCALE * 1.44269504); }

void store_mean(int row, int quad, vec4 sum, float highest, float total) {
  if (first_row + row >= ROWS || quad >= RESULT_QUADS) return;
  store(batch, first_row + row, quad, total == 0.0 ? vec4(empty_row()) : sum * (1.0 / total));
  if (STATISTICS && quad == 0) store_statistics(batch, first_row + row, highest * SCALE, total);
}

#if LIMITED || LIVE_WORDS > 0
// The keys that any of the rows has: the words of their blocks, and last their limit.
shared int live[LIVE_WORDS + 1];

void gather_live_keys() {
  for (int word = THREAD; word <= LIVE_WORDS; word += THREADS) live[word] = 0;
  barrier();
  for (int row = THREAD; row < TILE_M; row += THREADS) {
    atomicMax(live[LIVE_WORDS], min(key_limit(batch, row_at(row)), KEYS));
#if LIVE_WORDS > 0
    int seen = 0;
    for (int word = 0; word * WORD_KEYS < KEYS; ++word) {
      int blocks = live_blocks(batch, row_at(row), word * WORD_KEYS);
      if (blocks != 0) atomicOr(live[word], blocks);
      seen |= blocks;
    }
    // In a row that has only masked keys, these do have weight.
    if (seen >> WORD_BLOCKS == 0) for (int word = 0; word < LIVE_WORDS; ++word) atomicOr(live[word], -1);
#endif
  }
  barrier();
  end = live[LIVE_WORDS];
}
#endif

// The first of this workgroup's tiles from `first` on that is not all masked.
int next_tile(int first) {
#if LIVE_WORDS > 0
  const int blocks = (1 << ceil_div(TILE_N, BLOCK_KEYS)) - 1;
  while (first < end && (live[udiv(first, WORD_KEYS)] >> umod(udiv(first, BLOCK_KEYS), WORD_BLOCKS) & blocks) == 0) first += STRIDE;
#endif
  return first;
}

// Finds the workgroup's queries, and returns its first key.
int find_tile() {
  int tiles = ceil_div(ROWS, TILE_M);
#if LIMITED
  // Under a causal mask the last rows have the most keys, so they start first.
  batch = umod(GROUP, BATCH);
  first_row = (tiles - 1 - udiv(GROUP, BATCH)) * TILE_M;
#else
  batch = udiv(GROUP, tiles);
  first_row = umod(GROUP, tiles) * TILE_M;
#endif
  end = KEYS;
#if LIMITED || LIVE_WORDS > 0
  gather_live_keys();
#endif
  return next_tile(split_of(batch) * TILE_N);
}
