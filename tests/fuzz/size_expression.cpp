// The expression becomes the length of a model's second input.
#include "formats/size_expression.h"

#include "planning.h"

namespace {

using pumice::ir::Index;
using pumice::ir::Name;
using pumice::ir::NodeArgument;

pumice::ir::Model model_with(std::string_view text) {
  pumice::ir::Model model;
  model.symbols = {{1, 64}, {0, pumice::ir::Range::kUnbounded}};
  const auto symbol = [&](int id) { return Index::symbol(id, model.symbols[id]); };
  const Index length = pumice::formats::parse_size(
      text, [&](std::string_view name) { return symbol(name.ends_with('0') ? 0 : 1); });
  model.main.inputs = {"sizes", "x"};
  model.main.types["sizes"] = {.sizes = {symbol(0), symbol(1)}, .strides = {symbol(1), 1}};
  model.main.types["x"] = {.sizes = {length}, .strides = {1}};
  model.main.nodes.push_back({.target = "aten.cumsum.default",
                              .inputs = {{"self", Name{"x"}}, {"dim", Index(0)}},
                              .outputs = {NodeArgument(Name{"y"})}});
  model.main.outputs = {Name{"y"}};
  return model;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const pumice::Bytes text = pumice::testing::borrowed(data, size);
  pumice::testing::plan_or_refuse([&] { return model_with(text.text()); }, size);
  return 0;
}
