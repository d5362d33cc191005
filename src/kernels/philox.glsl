// 32 random bits for each counter and key: Philox-2x32-10 (Salmon et al., 2011).
int philox_word(int position, int call, int key) {
  uvec2 state = uvec2(position, call);
  [[unroll]] for (uint turn = 0u; turn < 10u; ++turn) {
    uint high;
    uint low;
    umulExtended(state.x, 0xd256d193u, high, low);
    state = uvec2(high ^ state.y ^ (uint(key) + turn * 0x9e3779b9u), low);
  }
  return int(state.x);
}
