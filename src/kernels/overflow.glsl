// Finds finite values that become infinite in float16. An invocation keeps one running minimum, at
// two instructions for each value, and branches once, when the kernel has ended.

// These are the bits of 65520, from which on floats round to infinity, and of infinity, without the
// sign bit.
#define FIRST_OVERFLOW (0x477ff000u << 1)
#define OVERFLOWS ((0x7f800000u << 1) - FIRST_OVERFLOW)

// The least distance of a magnitude above FIRST_OVERFLOW. Those below it wrap around.
uint nearest_overflow = ~0u;

void watch_range(float x) { nearest_overflow = min(nearest_overflow, floatBitsToUint(x) * 2u - FIRST_OVERFLOW); }

// Whether neither this invocation nor a kernel that it depends on has overflowed.
bool nothing_overflowed() { return nearest_overflow >= OVERFLOWS && STATUS < OVERFLOW_BIT; }

void kernel_main();

void main() {
  kernel_main();
  if (nearest_overflow < OVERFLOWS) {
    // The first layer to overflow is the one to name.
    if (STATUS < OVERFLOW_BIT) STATUS = OVERFLOW_BIT | uint(OVERFLOW_ERROR);
  }
}

#define main kernel_main
