// What the tiled matmuls share: which tile a workgroup has. The operands come in 16-byte packs.
//
//   bool is_idle(int batch)      whether nothing reads these results

#define TILE_PACKS (TILE_K / PACK_SIZE)
#define STEPS ceil_div(PACKS, TILE_PACKS)

// The operands' tiles, and afterwards the accumulators.
shared uvec4 tile[SHARED_PACKS];

int batch;
int first_row;
int first_column;

// Neighbouring workgroups go down a band of rows, so that they find each other's data in cache.
void find_tile() {
  int down = ceil_div(M, TILE_M);
  int across = ceil_div(N, TILE_N);
  batch = udiv(GROUP, down * across);
  int place = umod(GROUP, down * across);
  int band = udiv(place, BAND * across) * BAND;
  int height = min(BAND, down - band);
  place -= band * across;
  first_row = (band + umod(place, height)) * TILE_M;
  first_column = udiv(place, height) * TILE_N;
}
