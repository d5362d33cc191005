// A product with a few rows. A team reads one column of B, once, and keeps a sum for each row.
//
//   mat2x4 load_a(int batch, int row, int pack)      eight values along the depth
//   mat2x4 load_b(int batch, int column, int pack)
//   void store_c(int batch, int row, int column, float sum)

#include "team.glsl"

#pragma hooks

float plus(float a, float b) { return a + b; }
DEFINE_TEAM_FOLD(team_sum, partial_sums, float, plus, SHUFFLE, SUBGROUP)

void main() {
  if (SPARE_GROUP) return;
  int blocks = ceil_div(N, TEAMS);
  int batch = udiv(GROUP, blocks);
  int column = umod(GROUP, blocks) * TEAMS + TEAM_INDEX;

  float sums[TILE_M];
  [[unroll]] for (int row = 0; row < TILE_M; ++row) sums[row] = 0.0;

  // STAGES loads are asked for before the first is used, which hides their latency.
  for (int first = MEMBER; first < PACKS; first += TEAM * STAGES) {
    mat2x4 b[STAGES];
    [[unroll]] for (int s = 0; s < STAGES; ++s) b[s] = load_b(batch, min(column, N - 1), first + s * TEAM);
    [[unroll]] for (int s = 0; s < STAGES; ++s) {
      [[unroll]] for (int row = 0; row < TILE_M; ++row) {
        mat2x4 a = load_a(batch, min(row, M - 1), first + s * TEAM);
        sums[row] += dot(a[0], b[s][0]) + dot(a[1], b[s][1]);
      }
    }
  }

  [[unroll]] for (int row = 0; row < TILE_M; ++row) {
    float sum = team_sum(sums[row]);
    if (MEMBER == row % TEAM && row < M && column < N) store_c(batch, row, column, sum);
  }
}
