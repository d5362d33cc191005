#include "formats/npy.h"

#include "planning.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    const auto npy = pumice::formats::parse_npy(pumice::testing::borrowed(data, size));
    std::vector<std::byte> elements(pumice::dense_bytes(npy.dtype, npy.sizes));
    npy.copy_to(elements);
  } catch (const pumice::Error&) {  // NOLINT(*-empty-catch)
  }
  return 0;
}
