// How accumulators are stored, four columns at a time.
//
//   void store_c(int batch, int row, int quad, vec4 acc, bool early, uvec4 held[HELD])
//
// It checks the bounds. An early call only loads, into `held`.

#define QUADS (TILE_N / 4)
#define ACC_PITCH (QUADS + 1)

// Four accumulators from their bits.
#define ACC_FROM(bits) (INTEGERS == 1 ? vec4(ivec4(bits)) : uintBitsToFloat(bits))

#define OWN_QUADS ceil_div(TILE_M * QUADS, THREADS)
#define HAS_QUADS (TILE_M * QUADS >= THREADS || THREAD < TILE_M * QUADS)
#define STAGED_PLACE(i) ivec2(udiv(THREAD + (i) * THREADS, QUADS), umod(THREAD + (i) * THREADS, QUADS))
#define AT(place) batch, first_row + place.x, udiv(first_column, 4) + place.y

// Stores `count` quads, with macros for the row and quad of each within the tile and for its
// accumulators. What the epilogue reads, such as a bias and a residual, is asked for ahead: a few
// quads' at the very start, and more in batches.
#define HELD_QUADS 4
#define HELD_FROM_START (ACC_STAGED == 1 && OWN_QUADS <= HELD_QUADS)
uvec4 held[HELD_QUADS][HELD];
#define FOR_BATCH(count) [[unroll]] for (int i = 0; i < min(count, HELD_QUADS); ++i)
#define HOLD(count, place, done) FOR_BATCH(count) store_c(AT(place(done + i)), vec4(0), true, held[i]);
#define STORE_QUADS(count, place, acc) \
  [[unroll]] for (int done = 0; done < count; done += HELD_QUADS) { \
    if (!HELD_FROM_START) HOLD(count, place, done) \
    FOR_BATCH(count) store_c(AT(place(done + i)), acc(done + i), false, held[i]); \
  }
void fetch_held() {
  if (HELD_FROM_START && HAS_QUADS) HOLD(OWN_QUADS, STAGED_PLACE, 0)
}

// Adds up the slices' accumulators, which are in shared memory.
vec4 staged_acc(int i) {
  ivec2 place = STAGED_PLACE(i);
  vec4 acc = vec4(0);
  [[unroll]] for (int slice = 0; slice < SLICES; ++slice) {
    acc += ACC_FROM(tile[(slice * TILE_M + place.x) * ACC_PITCH + place.y]);
  }
  return acc;
}

void store_staged_acc() {
  barrier();
  if (HAS_QUADS) STORE_QUADS(OWN_QUADS, STAGED_PLACE, staged_acc)
}
