// Cooperative matrices of 16 x 16 x 16 on devices where it is known which lane has which element.
//
// Of 32 lanes, `lane / 4` has the lines `lane / 4` and `lane / 4 + 8`: rows of A and of the
// accumulators, and columns of B. Within each of them it has two pairs, at `lane % 4 * 2` and eight
// further on. A lane's elements go by line, then by pair. Its fragment of an operand is a uvec4
// of those pairs, in the order of the hardware's registers: B's by line, and A's by pair.

#if EMULATED

#define Accumulators float[8]
#define NO_SUMS float[8](0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
shared uvec4 fragments[2][THREADS];

void multiply_add(inout Accumulators acc, uvec4 a, uvec4 b) {
  barrier();
  fragments[0][THREAD] = a.xzyw;
  fragments[1][THREAD] = b;
  barrier();
  [[unroll]] for (int e = 0; e < 8; ++e) {
    for (int pair = 0; pair < 8; ++pair) {
      uint left = fragments[0][THREAD / 4 * 4 + pair % 4][e / 4 * 2 + pair / 4];
      uint right = fragments[1][THREAD / 32 * 32 + (THREAD % 4 * 2 + e % 2) * 4 + pair % 4][e / 2 % 2 * 2 + pair / 4];
      acc[e] += dot(UNPACK(left), UNPACK(right));
    }
  }
}

#else

#define Accumulators coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define NO_SUMS Accumulators(0.0)
spirv_instruction(id = 124) OperandPair as_pair(uint word);  // OpBitcast

void multiply_add(inout Accumulators acc, uvec4 a, uvec4 b) {
  coopmat<Operand, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> left;
  coopmat<Operand, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB> right;
  [[unroll]] for (int e = 0; e < 8; ++e) {
    left[e] = as_pair(a.xzyw[e / 2])[e % 2];
    right[e] = as_pair(b[e / 2])[e % 2];
  }
  acc = coopMatMulAdd(left, right, acc);
}

#endif
