// Folds across a team: TEAM threads whose numbers lie TEAM_STRIDE apart. Both are powers of two.

#define TEAM_SPAN (TEAM * TEAM_STRIDE)
#define TEAMS (THREADS / TEAM)
#define MEMBER umod(udiv(THREAD, TEAM_STRIDE), TEAM)
#define TEAM_INDEX (udiv(THREAD, TEAM_SPAN) * TEAM_STRIDE + umod(THREAD, TEAM_STRIDE))

#if SUBGROUP > 1
#define SHUFFLE(x, mask) subgroupShuffleXor(x, mask)
#else
#define SHUFFLE(x, mask) x
#endif
#define NO_SHUFFLE(x, mask) x

// Defines `type name(type x)`, which all threads must call and which gives each its team's total.
// Threads less than `reach` apart exchange by `shuffle`; the rest go through `scratch`, in pairs
// until few partial results are left.
#define DEFINE_TEAM_FOLD(name, scratch, type, combine, shuffle, reach)         \
  shared type scratch[TEAM_SPAN > reach && TEAM > 1 ? THREADS : 1];            \
  type name(type x) {                                                          \
    int apart = TEAM_STRIDE;                                                   \
    [[unroll]] for (; apart < min(reach, TEAM_SPAN); apart *= 2) {             \
      x = combine(x, shuffle(x, apart));                                       \
    }                                                                          \
    if (TEAM_SPAN <= reach || TEAM == 1) return x;                             \
    [[unroll]] for (; apart * 8 < TEAM_SPAN; apart *= 2) {                     \
      scratch[THREAD] = x;                                                     \
      barrier();                                                               \
      x = combine(x, scratch[THREAD ^ apart]);                                 \
      barrier();                                                               \
    }                                                                          \
    scratch[THREAD] = x;                                                       \
    barrier();                                                                 \
    int leader = THREAD - MEMBER * TEAM_STRIDE;                                \
    x = scratch[leader];                                                       \
    [[unroll]] for (int i = apart; i < TEAM_SPAN; i += apart) {                \
      x = combine(x, scratch[leader + i]);                                     \
    }                                                                          \
    barrier();                                                                 \
    return x;                                                                  \
  }
