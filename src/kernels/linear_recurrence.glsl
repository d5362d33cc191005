// ir::LinearRecurrence. A workgroup takes COLUMNS columns of one head through all steps, TILE at a
// time. LANES threads keep the state of a column in registers, in OWN quads each.
//
//   vec4 load_query(int head, int step, int quad)      zero beyond the state
//   vec4 load_key(int head, int step, int quad)
//   vec4 load_numbers(int head, int step, int column)  the value, the decay and the rate
//   vec4 load_decay(int head, int step, int column, int quad)     a further factor, or ones
//   vec4 load_state(int head, int column, int quad)
//   void store_state(int head, int column, int quad, vec4 state)
//   void store(int head, int step, int column, float result)

#pragma hooks

#define COLUMNS (THREADS / LANES)
#define QUADS (OWN * LANES)
#define FOR_OWN [[unroll]] for (int i = 0; i < OWN; ++i)
#define QUAD (lane + i * LANES)
#define ITEM (THREAD + i * THREADS)
#define FOR_ITEMS(width) [[unroll]] for (int i = 0; i < ceil_div(TILE * width, THREADS); ++i) if (ITEM < TILE * width)

shared vec4 queries[TILE * QUADS];
shared vec4 keys[TILE * QUADS];
shared vec4 numbers[TILE * COLUMNS];  // a result takes the place of the last component

vec4 next_queries[ceil_div(TILE * QUADS, THREADS)];
vec4 next_keys[ceil_div(TILE * QUADS, THREADS)];
vec4 next_numbers[ceil_div(TILE * COLUMNS, THREADS)];

void fetch(int head, int first_step, int first_column) {
  FOR_ITEMS(QUADS) {
    int step = min(first_step + udiv(ITEM, QUADS), STEPS - 1);
    next_queries[i] = load_query(head, step, umod(ITEM, QUADS));
    next_keys[i] = load_key(head, step, umod(ITEM, QUADS));
  }
  FOR_ITEMS(COLUMNS) {
    next_numbers[i] = load_numbers(head, min(first_step + udiv(ITEM, COLUMNS), STEPS - 1), min(first_column + umod(ITEM, COLUMNS), WIDTH - 1));
  }
}

float over_lanes(vec4 parts) {
  float sum = (parts.x + parts.y) + (parts.z + parts.w);
#if LANES > 1
  [[unroll]] for (int apart = 1; apart < LANES; apart *= 2) sum += subgroupShuffleXor(sum, apart);
#endif
  return sum;
}

void main() {
  if (SPARE_GROUP) return;
  int head = udiv(GROUP, ceil_div(WIDTH, COLUMNS));
  int first_column = umod(GROUP, ceil_div(WIDTH, COLUMNS)) * COLUMNS;
  int own = udiv(THREAD, LANES);
  int column = min(first_column + own, WIDTH - 1);
  int lane = umod(THREAD, LANES);

  vec4 state[OWN];
  FOR_OWN state[i] = load_state(head, column, QUAD);
  fetch(head, 0, first_column);
  [[dont_unroll]] for (int first = 0; first < STEPS; first += TILE) {
    FOR_ITEMS(QUADS) {
      queries[ITEM] = next_queries[i];
      keys[ITEM] = next_keys[i];
    }
    FOR_ITEMS(COLUMNS) numbers[ITEM] = next_numbers[i];
    barrier();
    if (first + TILE < STEPS) fetch(head, first + TILE, first_column);
    int steps = min(STEPS - first, TILE);
    ROLLED for (int t = 0; t < TILE; ++t) {
      if (t >= steps) break;
      vec3 given = numbers[t * COLUMNS + own].xyz;
      float added = given.x;
      FOR_OWN state[i] *= given.y * load_decay(head, first + t, column, QUAD);
#if DELTA
      vec4 known = vec4(0);
      FOR_OWN known += state[i] * keys[t * QUADS + QUAD];
      added = (added - over_lanes(known)) * given.z;
#endif
      vec4 answer = vec4(0);
      FOR_OWN {
        state[i] += added * keys[t * QUADS + QUAD];
        answer += state[i] * queries[t * QUADS + QUAD];
      }
      float result = over_lanes(answer);
      if (lane == 0) numbers[t * COLUMNS + own].w = result;
    }
    barrier();
    FOR_ITEMS(COLUMNS) {
      int place = first_column + umod(ITEM, COLUMNS);
      if (udiv(ITEM, COLUMNS) < steps && place < WIDTH) store(head, first + udiv(ITEM, COLUMNS), place, numbers[ITEM].w);
    }
  }
  if (first_column + own < WIDTH) FOR_OWN store_state(head, column, QUAD, state[i]);
}
