// Tensors made from numbers. What PyTorch leaves uninitialised is zero here.
#include <cmath>

#include "builder/formulas.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

using Filling = std::function<Tensor(const Call&)>;

Filling ones_or_zeros(bool one) {
  return [=](const Call& c) { return Tensor(c.builder(), ir::boolean(one)); };
}

Filling argument(const char* name) {
  return [=](const Call& c) { return c.tensor(name); };
}

/// Sizes and type are given, or else are those of `self`.
Build filled(const Filling& filling) {
  return [=](const Call& c) {
    const DType dtype =
        c.dtype("dtype", c.has("self") ? c.self().dtype() : c.builder().default_float);
    return full(c.builder(), c.has("size") ? c.sizes("size") : c.self().sizes(), dtype, filling(c));
  };
}

Tensor integer_range(Builder& builder, const Index& start, const Index& end, int64_t step,
                     DType dtype) {
  if (step == 0) fail("the step must not be zero");
  const Index span = step > 0 ? end - start : start - end;
  builder.require_le(0, span, "the step leads away from the end");
  // As an index, a position can be seen through by whatever it is used to look up.
  const auto is_small = [](const Index& bound) { return std::abs(bound.offset()) < (1 << 30); };
  return builder.map({ceil_div(span, std::abs(step))}, dtype, [&](const Coords& at) {
    if (is_small(start) && is_small(end) && is_small(step)) return from_index(start + at[0] * step);
    return from_index(start, DType::Int64) +
           from_index(at[0], DType::Int64) * ir::integer_constant(step, DType::Int64);
  });
}

Tensor arange(const Call& c) {
  const double step = c.has("step") ? c.real("step") : 1;
  bool integers = true;
  bool whole = true;
  for (const char* name : {"start", "end", "step"}) {
    if (!c.has(name) || !is_float(c.tensor(name).dtype())) continue;
    integers = false;
    whole &= c.real(name) == std::trunc(c.real(name)) && std::abs(c.real(name)) < 0x1p53;
  }
  const DType dtype = c.dtype("dtype", integers ? DType::Int64 : c.builder().default_float);
  // For int64, PyTorch truncates the arguments before it counts the steps.
  if (whole || dtype == DType::Int64) {
    const auto bound = [&](const char* name, int64_t otherwise) -> Index {
      if (!c.has(name)) return otherwise;
      if (!is_float(c.tensor(name).dtype())) return c.size(name);
      return constant(c.real(name), DType::Int64)->integer;
    };
    return integer_range(c.builder(), bound("start", 0), bound("end", 0), bound("step", 1).value(),
                         dtype);
  }
  const double start = c.has("start") ? c.real("start") : 0;
  const double length = std::ceil((c.real("end") - start) / step);
  if (!(length >= 0 && length < 0x1p62)) fail("steps of {} do not lead to {}", step, c.real("end"));
  return c.builder().map({static_cast<int64_t>(length)}, dtype, [&](const Coords& at) {
    return start + from_index(at[0], compute_type(dtype)) * step;
  });
}

/// Evenly spaced numbers, passed through `transform`. Each counts from the nearer end, so that both
/// ends are exact.
Tensor spaced(const Call& c, const Unary& transform) {
  const DType dtype = c.dtype("dtype", c.builder().default_float);
  // Integers are truncated, which makes every bit of PyTorch's arithmetic in float64 matter.
  const DType real = is_float(dtype) ? compute_type(dtype) : DType::Float64;
  const Index steps = c.size("steps");
  // PyTorch rounds the ends to the result's type, unless there is a single step.
  const Expr given = c.tensor("start").at({});
  const Expr start = where(ir::less(steps, 2), cast(given, real), cast(cast(given, dtype), real));
  const Expr end = cast(cast(c.tensor("end").at({}), dtype), real);
  const Expr step = call(libm::div, {end - start, from_index(max(steps - 1, 1), real)});
  return c.builder().map({steps}, dtype, [&](const Coords& at) {
    return transform(where(ir::less(at[0], max(steps / 2, 1)),
                           start + step * from_index(at[0], real),
                           end - step * from_index(steps - 1 - at[0], real)));
  });
}

Tensor eye(const Call& c) {
  return c.builder().map({c.size("n"), c.size(c.has("m") ? "m" : "n")},
                         c.dtype("dtype", c.builder().default_float),
                         [](const Coords& at) { return ir::in_range(at[0] - at[1], 1); });
}

}  // namespace

void define_factories(Registry& r) {
  const auto def = [&](std::string_view head, const Build& build, std::string_view tail = "") {
    r.def(fmt::format("{}, {}{})", head, kTensorOptions, tail), build);
  };
  constexpr std::string_view kFormat = ", ~memory_format=None";
  const Build zeros = filled(ones_or_zeros(false));
  def("zeros(size", zeros);
  def("ones(size", filled(ones_or_zeros(true)));
  def("empty.memory_format(size", zeros, kFormat);
  def("empty_strided(size, ~stride", zeros);
  def("empty_permuted(size, ~physical_layout", zeros);
  def("new_empty_strided(self, size, ~stride", zeros);
  for (const std::string_view name : {"zeros", "ones", "empty"}) {
    def(fmt::format("{}_like(self", name), filled(ones_or_zeros(name == "ones")), kFormat);
    def(fmt::format("new_{}(self, size", name), filled(ones_or_zeros(name == "ones")));
  }
  def("full(size, fill_value", [](const Call& c) {
    const Tensor value = c.tensor("fill_value");
    return full(c.builder(), c.sizes("size"), c.dtype("dtype", result_type({value})), value);
  });
  def("full_like(self, fill_value", filled(argument("fill_value")), kFormat);
  def("new_full(self, size, fill_value", filled(argument("fill_value")));
  def("scalar_tensor(s", [](const Call& c) {
    return full(c.builder(), {}, c.dtype("dtype", c.builder().default_float), c.tensor("s"));
  });
  r.def("fill.Scalar|Tensor(self, value)", filled(argument("value")));
  r.def("zero(self)", zeros);

  def("arange(end", arange);
  def("arange.start(start, end", arange);
  def("arange.start_step(start, end, step=1", arange);
  def("linspace.default|Tensor_Tensor|Tensor_Scalar|Scalar_Tensor(start, end, steps",
      [](const Call& c) { return spaced(c, std::identity{}); });
  def("logspace.default|Tensor_Tensor|Tensor_Scalar|Scalar_Tensor(start, end, steps, base=10.0",
      [](const Call& c) {
        return spaced(c, [&](const Expr& x) { return power(scalar(c, "base", x->dtype), x); });
      });
  def("eye(n", eye);
  def("eye.m(n, m", eye);
}

}  // namespace pumice::ops
