// Sums, products, extremes and truth values along axes.
#include "builder/formulas.h"
#include "builder/reduction.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

Build accumulation(const ir::Function& function, double identity) {
  return [&function, identity](const Call& c) {
    const Tensor x = widened_input(c);
    const Reduction over(c, x);
    return over.finish(x.dtype(),
                       over.reduce(function, constant(identity, x.dtype()), elements_of(x)));
  };
}

Tensor mean(const Call& c) {
  const Tensor x = widened_input(c);
  if (!is_float(x.dtype())) fail("a mean needs a float type, not {}", x.dtype());
  const Reduction over(c, x);
  return over.finish(x.dtype(), over.mean(x.dtype(), elements_of(x)));
}

Tensor nansum(const Call& c) {
  const Tensor x = widened_input(c);
  const Tensor original = c.self();
  const Reduction over(c, x);
  return over.finish(x.dtype(), over.sum(x.dtype(), [&](const Coords& at) {
    return where(is_nan(original.at(at)), constant(0, x.dtype()), x.at(at));
  }));
}

Tensor count_nonzero(const Call& c) {
  const Tensor x = c.self();
  const Reduction over(c, x);
  return over.finish(DType::Int64, over.sum(DType::Int32, [&](const Coords& at) {
    return cast(x.at(at), DType::Bool);
  }));
}

/// any is fn::max of bools, and all is fn::min.
Build truth(const ir::Function& function) {
  return [&function](const Call& c) {
    const Tensor x = c.self();
    // Unlike in a sum, an empty list of axes means none.
    const bool none = c.has("dim") && c.sizes("dim").empty();
    Reduction over =
        none ? Reduction(c.builder(), x.sizes(), {}, c.flag("keepdim")) : Reduction(c, x);
    return over.finish(x.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool,
                       over.extreme(function, DType::Bool, elements_of(x)));
  };
}

Reduction over_something(const Call& c) {
  const Reduction over(c, c.self());
  c.builder().require_le(1, over.length(), "there is no extreme among no elements");
  return over;
}

Tensor extreme(const Call& c, const ir::Function& function) {
  const Tensor x = c.self();
  Reduction over = over_something(c);
  return over.finish(x.dtype(), over.extreme(function, x.dtype(), elements_of(x)));
}

Tensor extreme_position(const Call& c, const ir::Function& function) {
  const Tensor x = c.self();
  return position_of_extreme(over_something(c), function, x.dtype(),
                             [&](const Coords& at) { return cast(x.at(at), x.dtype()); });
}

}  // namespace

void define_reductions(Registry& r) {
  r.def("sum(self, dtype=None)", accumulation(fn::add, 0));
  r.def("sum.dim_IntList(self, dim, keepdim=False, dtype=None)", accumulation(fn::add, 0));
  r.def("prod(self, dtype=None)", accumulation(fn::mul, 1));
  r.def("prod.dim_int(self, dim, keepdim=False, dtype=None)", accumulation(fn::mul, 1));
  r.def("mean(self, dtype=None)", mean);
  r.def("mean.dim(self, dim, keepdim=False, dtype=None)", mean);
  r.def("nansum(self, dim=None, keepdim=False, dtype=None)", nansum);
  r.def("count_nonzero(self, dim=None)", count_nonzero);
  r.def("count_nonzero.dim_IntList(self, dim)", count_nonzero);

  for (const ir::Function* function : {&fn::min, &fn::max}) {
    const std::string_view name = function->name;
    const Build value = [=](const Call& c) { return extreme(c, *function); };
    r.def(fmt::format("{}(self)", name), value);
    r.def(fmt::format("a{}(self, dim=[], keepdim=False)", name), value);
    r.def(fmt::format("arg{}(self, dim=None, keepdim=False)", name),
          [=](const Call& c) { return extreme_position(c, *function); });
    r.def(fmt::format("{}.dim(self, int dim, keepdim=False)", name), [=](const Call& c) {
      return List{extreme(c, *function), extreme_position(c, *function)};
    });

    const char* quantifier = function == &fn::max ? "any" : "all";
    r.def(fmt::format("{}(self)", quantifier), truth(*function));
    r.def(fmt::format("{}.dim(self, dim, keepdim=False)", quantifier), truth(*function));
    r.def(fmt::format("{}.dims(self, dim=None, keepdim=False)", quantifier), truth(*function));
  }
  r.def("aminmax(self, dim=None, keepdim=False)",
        [](const Call& c) { return List{extreme(c, fn::min), extreme(c, fn::max)}; });
}

}  // namespace pumice::ops
