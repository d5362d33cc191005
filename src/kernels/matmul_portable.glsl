// A tiled matmul for any GPU. Each thread keeps PART_M x PART_N accumulators in registers. With
// several SLICES, as many sets of threads share each step's K, which fills the GPU on small
// problems. With HALVES, a word has two elements, and each 16 products are summed in float16.

#define DOWN (TILE_M / PART_M)
#define ACROSS (TILE_N / PART_N)
#define TRANSPOSED 1

#pragma hooks

#include "half_dot.glsl"
#include "tiles.glsl"
#include "quads.glsl"
#include "staging.glsl"

int slice;
int own_row;
int own_quad;
#if INTEGERS
#define Quad ivec4
#define BITS_OF(quad) uvec4(quad)
// The products of one word of A with one of each of four columns.
ivec4 add_products(ivec4 acc, uint a, uvec4 b) {
#if MIXED_SIGNS
  // B is read as unsigned, and so is 128 too high. Sums may wrap around on the way.
  [[unroll]] for (int j = 0; j < 4; ++j) acc[j] += dotPacked4x8EXT(int(a), b[j] ^ 0x80808080u);
#else
  [[unroll]] for (int j = 0; j < 4; ++j) acc[j] += dotPacked4x8EXT(int(a), int(b[j]));
#endif
  return acc;
}
#else
#define Quad vec4
#define BITS_OF(quad) floatBitsToUint(quad)
#endif
Quad acc[PART_M][PART_N / 4];
#if INTEGERS && MIXED_SIGNS
int excess[PART_M];
#endif

#if HALVES
f16vec2 group_sums[PART_M][PART_N];
shared bool overflowed;
bool wide = false;  // on a second attempt, which sums in float32
#endif

#define FOR_ACC \
  [[unroll]] for (int r = 0; r < PART_M; ++r) \
    [[unroll]] for (int q = 0; q < PART_N / 4; ++q)

// A thread's rows and columns come in fours, between those of its neighbours.
#define OWN_ROW(r) ((own_row + udiv(r, 4) * DOWN) * 4 + umod(r, 4))

// Multiplies the word `w` of a pack.
void add_outer_product(int step, int pack, int w, const bool in_float32) {
  uvec4 a[PART_M / 4];
  uvec4 b[PART_N / 4];
  [[unroll]] for (int r = 0; r < PART_M / 4; ++r) {
    a[r] = tile[A_START(step) + pack * (TILE_M + SKEW) + w * (TILE_M / 4) + own_row + r * DOWN];
  }
  [[unroll]] for (int q = 0; q < PART_N / 4; ++q) {
    b[q] = tile[B_START(step) + pack * (TILE_N + SKEW) + w * QUADS + own_quad + q * ACROSS];
  }
#if HALVES
  FOR_ACC [[unroll]] for (int j = 0; j < 4; ++j) {
    f16vec2 x = unpackFloat2x16(a[r / 4][r % 4]);
    f16vec2 y = unpackFloat2x16(b[q][j]);
    if (in_float32) {
      acc[r][q][j] += dot(vec2(x), vec2(y));
    } else {
      group_sums[r][4 * q + j] = fma(x, y, group_sums[r][4 * q + j]);
    }
  }
#else
  FOR_ACC acc[r][q] = add_products(acc[r][q], a[r / 4][r % 4], b[q]);
#endif
#if INTEGERS && MIXED_SIGNS
  [[unroll]] for (int r = 0; r < PART_M; ++r) excess[r] += dotPacked4x8EXT(int(a[r / 4][r % 4]), 0x80808080u);
#endif
}

// UNROLLED counts words.
void multiply(int step) {
  const int own_packs = TILE_PACKS / SLICES;
#if HALVES
  if (wide) {
    [[dont_unroll]] for (int word = 0; word < 4 * own_packs; ++word) add_outer_product(step, slice + (word >> 2) * SLICES, word & 3, true);
    return;
  }
#define FOR_SUMS FOR_ACC [[unroll]] for (int j = 0; j < 4; ++j)
  for (int first = 0; first < own_packs; first += 2) {
    FOR_SUMS group_sums[r][4 * q + j] = f16vec2(0);
    [[unroll]] for (int i = 0; i < min(own_packs, 2); ++i) {
      [[unroll]] for (int w = 0; w < 4; ++w) add_outer_product(step, slice + (first + i) * SLICES, w, false);
    }
    FOR_SUMS acc[r][q][j] += float(group_sums[r][4 * q + j].x + group_sums[r][4 * q + j].y);
  }
#elif UNROLLED >= 4
  ROLLED for (int first = 0; first < own_packs; first += UNROLLED / 4)
  [[unroll]] for (int i = 0; i < min(own_packs, UNROLLED / 4); ++i) {
    [[unroll]] for (int w = 0; w < 4; ++w) add_outer_product(step, slice + (first + i) * SLICES, w, false);
  }
#else
  ROLLED for (int first = 0; first < 4 * own_packs; first += UNROLLED) {
    [[unroll]] for (int w = 0; w < UNROLLED; ++w) add_outer_product(step, slice + (first >> 2) * SLICES, (first & 3) + w, false);
  }
#endif
}

void main() {
  if (SPARE_GROUP) return;
  find_tile();
  if (is_idle(batch)) return;
  own_quad = umod(THREAD, ACROSS);
  own_row = umod(udiv(THREAD, ACROSS), DOWN);
  slice = udiv(THREAD, ACROSS * DOWN);

  FOR_ACC acc[r][q] = Quad(0);
#if INTEGERS && MIXED_SIGNS
  FOR_ACC excess[r] = 0;
  multiply_all();
  FOR_ACC acc[r][q] -= excess[r];
#elif HALVES
  if (THREAD == 0) overflowed = false;
  multiply_all();
  vec4 total = vec4(0);
  FOR_ACC total += acc[r][q];
  if (any(greaterThanEqual(floatBitsToUint(total) << 1, uvec4(0xff000000u)))) overflowed = true;
  barrier();
  if (overflowed) {
    wide = true;
    FOR_ACC acc[r][q] = Quad(0);
    multiply_all();
  }
#else
  multiply_all();
#endif

#if ACC_STAGED
  FOR_ACC {
    tile[(slice * TILE_M + OWN_ROW(r)) * ACC_PITCH + own_quad + q * ACROSS] = BITS_OF(acc[r][q]);
  }
  store_staged_acc();
#else
#define OWN_PLACE(i) ivec2(OWN_ROW(udiv(i, PART_N / 4)), own_quad + umod(i, PART_N / 4) * ACROSS)
#define OWN_ACC(i) vec4(acc[udiv(i, PART_N / 4)][umod(i, PART_N / 4)])
  STORE_QUADS(PART_M * PART_N / 4, OWN_PLACE, OWN_ACC)
#endif
}
