// Tensors made from numbers.
#include "ops/families.h"

namespace pumice::ops {
namespace {

constexpr std::string_view kOptions = "dtype=None, ~layout=None, ~device=None, ~pin_memory=None";

Tensor number(const Call& c, bool one) { return {c.builder(), ir::boolean(one)}; }

Tensor like(const Call& c, const Tensor& value) {
  return full(c.builder(), c.self().sizes(), c.dtype("dtype", c.self().dtype()), value);
}

}  // namespace

void define_factories(Registry& r) {
  for (const bool one : {false, true}) {
    const char* name = one ? "ones" : "zeros";
    r.def(fmt::format("{}(size, {})", name, kOptions), [=](const Call& c) {
      return full(c.builder(), c.sizes("size"), c.dtype("dtype", DType::Float32), number(c, one));
    });
    r.def(fmt::format("{}_like(self, {}, ~memory_format=None)", name, kOptions),
          [=](const Call& c) { return like(c, number(c, one)); });
    r.def(fmt::format("new_{}(self, size, {})", name, kOptions), [=](const Call& c) {
      return full(c.builder(), c.sizes("size"), c.dtype("dtype", c.self().dtype()), number(c, one));
    });
  }
  r.def(fmt::format("full(size, fill_value, {})", kOptions), [](const Call& c) {
    const Tensor value = c.tensor("fill_value");
    return full(c.builder(), c.sizes("size"), c.dtype("dtype", result_type({value})), value);
  });
  r.def(fmt::format("full_like(self, fill_value, {}, ~memory_format=None)", kOptions),
        [](const Call& c) { return like(c, c.tensor("fill_value")); });
  r.def("fill.Scalar|Tensor(self, value)",
        [](const Call& c) { return like(c, c.tensor("value")); });
  r.def("zero(self)", [](const Call& c) { return like(c, number(c, false)); });
}

}  // namespace pumice::ops
