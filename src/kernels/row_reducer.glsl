// Reductions across the ROW_THREADS threads of a row, whose numbers lie THREAD_STRIDE apart. Both
// are powers of two.

#define ROW_SPAN (ROW_THREADS * THREAD_STRIDE)
#define LOCAL_ROWS (THREADS / ROW_THREADS)
#define ROW_THREAD umod(udiv(THREAD, THREAD_STRIDE), ROW_THREADS)
#define LOCAL_ROW (udiv(THREAD, ROW_SPAN) * THREAD_STRIDE + umod(THREAD, THREAD_STRIDE))

#if SUBGROUP > 1
#define SHUFFLE(x, mask) subgroupShuffleXor(x, mask)
#else
#define SHUFFLE(x, mask) x
#endif
#define NO_SHUFFLE(x, mask) x

vec4 plus(vec4 a, vec4 b) { return a + b; }

// Defines `type name(type x)`, which all threads must call and which gives each its row's total.
// Threads less than `reach` apart exchange by `shuffle`; the rest go through `scratch`. From there
// a subgroup takes a partial result for each lane if it can. Otherwise they are joined in pairs
// until few are left.
#define DEFINE_ROW_REDUCTION(name, scratch, type, combine, shuffle, reach) \
  shared type scratch[ROW_SPAN > reach && ROW_THREADS > 1 ? THREADS : 1]; \
  type name(type x) { \
    int apart = THREAD_STRIDE; \
    [[unroll]] for (; apart < min(reach, ROW_SPAN); apart *= 2) { \
      x = combine(x, shuffle(x, apart)); \
    } \
    if (ROW_SPAN <= reach || ROW_THREADS == 1) return x; \
    if (THREAD_STRIDE == 1 && ROW_SPAN > 8 * reach && ROW_SPAN <= reach * reach) { \
      if (umod(THREAD, reach) == 0) scratch[udiv(THREAD, reach)] = x; \
      barrier(); \
      x = scratch[udiv(THREAD - ROW_THREAD, reach) + umod(THREAD, ceil_div(ROW_SPAN, reach))]; \
      [[unroll]] for (int i = 1; i * reach < ROW_SPAN; i *= 2) x = combine(x, shuffle(x, i)); \
      barrier(); \
      return x; \
    } \
    [[unroll]] for (; apart * 8 < ROW_SPAN; apart *= 2) { \
      scratch[THREAD] = x; \
      barrier(); \
      x = combine(x, scratch[THREAD ^ apart]); \
      barrier(); \
    } \
    scratch[THREAD] = x; \
    barrier(); \
    int leader = THREAD - ROW_THREAD * THREAD_STRIDE; \
    x = scratch[leader]; \
    [[unroll]] for (int i = apart; i < ROW_SPAN; i += apart) { \
      x = combine(x, scratch[leader + i]); \
    } \
    barrier(); \
    return x; \
  }
