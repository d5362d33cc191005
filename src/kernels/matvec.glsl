// A matmul with a few rows. A set of LANES threads reads COLUMNS columns of B, once, and keeps a
// SUM for each row and column: a float, or a vec2 if there is a second B. A workgroup does that in
// as many ROUNDS as its tile takes, and the loads of one are under way before the last has ended.
//
//   void prepare(int batch, int row_thread)         with STAGED_A, all compute the row of A into `staged`,
//                                                   and call start_loads() on the way
//   void load_a(int batch, int row, int pack)       otherwise, VECTORS uvec4 of it into a[row]
//   void multiply(int batch, int column, int pack, bool early, uvec4 held[HELD], SUM acc[TILE_M])
//   void store_c(int batch, int row, int column, SUM sum, bool early, uvec4 held[HELD_C])
//   SUM wide_sum(int batch, int row, int column)    with HALVES, one whole sum in float32
//
// An early call only loads, into `held`.
#include "half_dot.glsl"
#include "row_reducer.glsl"

#if HALVES && HALF_DOT
// As in nibbles.glsl, but with a sum in float32.
float nibbles_dot(const ivec3 coding, ivec2 octet, float zero, uvec4 inputs, float acc) {
  f16vec2 offsets = nibbles_offsets(coding, zero);
  [[unroll]] for (int i = 0; i < 4; ++i) acc = add_dot(packFloat2x16(nibbles_pair(coding, octet, i, offsets)), inputs[i], acc);
  return acc;
}
float nibbles_sum(uvec4 inputs, float acc) {
  [[unroll]] for (int i = 0; i < 4; ++i) acc = add_dot(0x3c003c00u, inputs[i], acc);
  return acc;
}
float nibbles_total(float acc) { return acc; }
#endif

// Floats, or halves beside weights of few bits and for HALF_DOT.
uvec4 a[TILE_M][VECTORS];
#if STAGED_A
// Neighbouring lanes read neighbouring vectors, and the spare one spreads the writes over the
// banks.
shared uvec4 staged[VECTORS * (PACKS + 1)];
#define STAGED(vector) staged[umod(vector, VECTORS) * (PACKS + 1) + udiv(vector, VECTORS)]
#endif

void start_loads();

#pragma hooks

#define ROUND_COLUMNS (THREADS / LANES * COLUMNS)
#define ROUNDS (TILE_N / ROUND_COLUMNS)
// The lanes that can shuffle, and the columns that each has left after they have.
#define NEAR (LANES < SUBGROUP ? LANES : SUBGROUP)
#define KEPT ceil_div(COLUMNS, NEAR)
shared SUM partial[LANES / NEAR][TILE_M * TILE_N];

#define FOR_COLUMNS [[unroll]] for (int c = 0; c < COLUMNS; ++c)
#define FOR_ROWS [[unroll]] for (int r = 0; r < TILE_M; ++r)
#define EXISTS(pack) (PACKS % (LANES * STAGES) == 0 || pack < PACKS)
#define OWN(round) ((round) * ROUND_COLUMNS + udiv(THREAD, LANES) * COLUMNS)
#define MULTIPLY(round, pack, early, weights) \
  FOR_COLUMNS multiply(batch, min(first_column + OWN(round) + c, N - 1), pack, early, weights[c], acc[c])
#define OWN_RESULTS ceil_div(TILE_M * TILE_N, THREADS)
#define ROW udiv(THREAD + i * THREADS, TILE_N)
#define COLUMN (first_column + umod(THREAD + i * THREADS, TILE_N))
#define FOR_RESULTS [[unroll]] for (int i = 0; i < OWN_RESULTS; ++i) if (ROW < min(TILE_M, M) && COLUMN < N)

int batch;
int first_column;
int lane;
SUM acc[COLUMNS][TILE_M];
uvec4 held[STAGES][COLUMNS][HELD];
uvec4 held_c[OWN_RESULTS][HELD_C];

// The first weights, and what the epilogue reads, are on their way while A is computed.
void start_loads() {
  [[unroll]] for (int s = 0; s < STAGES; ++s) {
    if (EXISTS(lane + s * LANES)) MULTIPLY(0, lane + s * LANES, true, held[s]);
  }
  FOR_RESULTS store_c(batch, ROW, COLUMN, SUM(0), true, held_c[i]);
}

void read_a(int pack) {
#if STAGED_A
  [[unroll]] for (int q = 0; q < VECTORS; ++q) a[0][q] = staged[q * (PACKS + 1) + pack];
#else
  FOR_ROWS load_a(batch, r, pack);
#endif
}

// Whether all of the row is below 2^-10, where float16 loses digits. The first pack mostly tells.
bool is_faint() {
  [[dont_unroll]] for (int pack = 0; pack < PACKS; ++pack) {
    read_a(pack);
    uvec4 raised = uvec4(0);
    [[unroll]] for (int q = 0; q < VECTORS; ++q) raised |= (a[0][q] & 0x7fff7fffu) + 0x6c006c00u;
    if (((raised.x | raised.y | raised.z | raised.w) & 0x80008000u) != 0) return false;
  }
  return true;
}

void multiply_round(int round) {
  FOR_COLUMNS FOR_ROWS acc[c][r] = SUM(0);
  ROLLED for (int first = 0; first < PACKS; first += LANES * STAGES) {
    bool ends = first + LANES * STAGES >= PACKS;
    int next_round = ROUNDS > 1 && ends ? round + 1 : round;
    [[unroll]] for (int s = 0; s < STAGES; ++s) {
      int pack = first + s * LANES + lane;
      int next = ends ? s * LANES + lane : pack + LANES * STAGES;
      bool goes_on = (!ends || round + 1 < ROUNDS) && EXISTS(next);
      uvec4 arrived[COLUMNS][HELD] = held[s];
      if (LOADS_FIRST && goes_on) MULTIPLY(next_round, next, true, held[s]);
      if (EXISTS(pack)) {
        read_a(pack);
        MULTIPLY(round, pack, false, arrived);
      }
      if (!LOADS_FIRST && goes_on) MULTIPLY(next_round, next, true, held[s]);
    }
  }
}

// Of two lanes, each gives away half of its columns and adds up the other half.
void join_lanes(int own) {
  [[unroll]] for (int apart = 1; apart < NEAR; apart *= 2) {
    int half_way = COLUMNS / (2 * apart);
    bool upper = half_way > 0 && (lane & apart) != 0;
    [[unroll]] for (int c = 0; c < ceil_div(COLUMNS, 2); ++c) {
      if (c >= max(half_way, 1)) continue;
      FOR_ROWS {
        SUM low = acc[c][r];
        SUM high = acc[c + half_way][r];
        SUM given = upper ? low : high;
        acc[c][r] = (upper ? high : low) + SHUFFLE(given, apart);
      }
    }
    own += upper ? half_way : 0;
  }
  if (umod(lane, NEAR) < COLUMNS) {
    [[unroll]] for (int c = 0; c < KEPT; ++c) {
      FOR_ROWS partial[udiv(lane, NEAR)][r * TILE_N + own + c] = acc[c][r];
    }
  }
}

void main() {
  if (SPARE_GROUP) return;
  int blocks = ceil_div(N, TILE_N);
  batch = udiv(GROUP, blocks);
  first_column = umod(GROUP, blocks) * TILE_N;
  lane = umod(THREAD, LANES);
#if STAGED_A
  prepare(batch, THREAD);
  barrier();
#else
  start_loads();
#endif
  bool faint = NARROWS_A && THREAD < TILE_N && is_faint();
  [[dont_unroll]] for (int round = 0; round < ROUNDS; ++round) {
    multiply_round(round);
    join_lanes(OWN(round));
  }
  barrier();
  FOR_RESULTS {
    SUM sum = SUM(0);
    for (int part = 0; part < LANES / NEAR; ++part) sum += partial[part][THREAD + i * THREADS];
#if HALVES
    // An input or a partial sum may have overflowed float16.
    if (faint || any(greaterThanEqual(floatBitsToUint(vec2(sum)) << 1, uvec2(0xff000000u)))) sum = wide_sum(batch, ROW, COLUMN);
#endif
    store_c(batch, ROW, COLUMN, sum, false, held_c[i]);
  }
}
