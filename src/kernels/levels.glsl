// Quantized values of 4 bits that stand for other numbers. Each is the i-th of its word.

int levels_nibble(int word, int i) { return word >> (i & 1) * 16 + (i >> 1) * 4 & 15; }

// The levels of IQ4_NL, plus 128: -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69,
// 89, 113.
uint levels_raised(int value) {
  uvec2 eight = value < 8 ? uvec2(0x3f2d1801u, 0x766a5d4fu) : uvec2(0xa6998d81u, 0xf1d9c5b5u);
  return ((value & 4) == 0 ? eight.x : eight.y) >> (value & 3) * 8 & 255u;
}

float levels_nonlinear(int word, int i) { return float(int(levels_raised(levels_nibble(word, i))) - 128); }

// A float with a sign, two bits of exponent and one of fraction.
float levels_float4(int word, int i) {
  int value = levels_nibble(word, i);
  float size = 0.5 * float(0xc8643210u >> (value & 7) * 4 & 15u);
  return value < 8 ? size : -size;
}
