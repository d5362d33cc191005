#include "formats/pte.h"

#include "lower/lower.h"
#include "planning.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const pumice::Bytes file = pumice::testing::borrowed(data, size);
  const auto read = [&] {
    pumice::ir::Model model =
        pumice::formats::read_pte(file, "model.pte", {""}, "absent.ptd").at(0);
    pumice::lower::settle_sizes(model);
    return model;
  };
  if (pumice::formats::is_pte(file)) pumice::testing::plan_or_refuse(read, size);
  return 0;
}
