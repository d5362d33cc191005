// A tiled product for any GPU. Each thread keeps PART_M x PART_N sums in registers. With several
// SLICES, as many sets of threads share each step's depth, which fills the GPU on small problems.

#define PACK_SIZE 4
#define DOWN (TILE_M / PART_M)
#define ACROSS (TILE_N / PART_N)
// A thread's columns come in fours. Interleaving them makes neighbours read different banks.
#define B_LINE(column) (umod(column, 4) * QUADS + udiv(column, 4))

#pragma hooks

#include "tiles.glsl"

int slice;
int own_row;
int own_quad;
vec4 sums[PART_M][PART_N / 4];

void multiply(int step) {
  for (int i = 0; i < TILE_PACKS / SLICES; ++i) {
    int pack = slice + i * SLICES;
    [[unroll]] for (int q = 0; q < PART_N / 4; ++q) {
      mat4 b;
      [[unroll]] for (int j = 0; j < 4; ++j) {
        b[j] = uintBitsToFloat(tile[B_START + (j * QUADS + own_quad + q * ACROSS) * PITCH + pack]);
      }
      [[unroll]] for (int r = 0; r < PART_M; ++r) {
        vec4 a = uintBitsToFloat(tile[(own_row + r * DOWN) * PITCH + pack]);
        [[unroll]] for (int k = 0; k < 4; ++k) {
          sums[r][q] = fma(vec4(a[k]), vec4(b[0][k], b[1][k], b[2][k], b[3][k]), sums[r][q]);
        }
      }
    }
  }
}

#define FOR_SUMS                                \
  [[unroll]] for (int r = 0; r < PART_M; ++r)   \
    [[unroll]] for (int q = 0; q < PART_N / 4; ++q)

void main() {
  if (SPARE_GROUP) return;
  find_tile();
  own_quad = umod(THREAD, ACROSS);
  own_row = umod(udiv(THREAD, ACROSS), DOWN);
  slice = udiv(THREAD, ACROSS * DOWN);

  FOR_SUMS sums[r][q] = vec4(0);
  multiply_all();

#if SUMS_STAGED
  FOR_SUMS {
    tile[(slice * TILE_M + own_row + r * DOWN) * SUMS_PITCH + own_quad + q * ACROSS] = floatBitsToUint(sums[r][q]);
  }
  store_staged_sums();
#else
  FOR_SUMS {
    store_c(batch, first_row + own_row + r * DOWN, udiv(first_column, 4) + own_quad + q * ACROSS, sums[r][q]);
  }
#endif
}
