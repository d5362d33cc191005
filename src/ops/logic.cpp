// Comparisons, logic, bit operations, and choices between elements.
#include <limits>

#include "builder/formulas.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

Build comparison(const Binary& formula) {
  return [=](const Call& c) {
    const std::vector operands{c.self(), c.tensor("other")};
    const DType dtype = result_type(operands);
    return elementwise(operands, dtype, DType::Bool, [&](const Exprs& x) {
      return formula(cast(x[0], dtype), cast(x[1], dtype));
    });
  };
}

Item is_close(const Call& c) {
  return comparison([&](const Expr& a, const Expr& b) {
    const Expr same = equal(a, b) | (ir::boolean(c.flag("equal_nan")) & is_nan(a) & is_nan(b));
    const DType dtype = to_float(c.builder(), a->dtype);
    const Expr error = magnitude(cast(a, dtype) - cast(b, dtype));
    const Expr allowed = c.real("atol") + magnitude(c.real("rtol") * cast(b, dtype));
    return same | ((error <= allowed) & ~is_infinite(error));
  })(c);
}

Build logical(const Binary& formula) {
  return [=](const Call& c) {
    return elementwise({c.self(), c.tensor("other")}, DType::Bool, DType::Bool,
                       [&](const Exprs& x) { return formula(x[0], x[1]); });
  };
}

/// A count that is negative or too large shifts every bit out.
Build shift(const ir::Function& function) {
  return promoted([&function](const Expr& x, const Expr& count) {
    const auto top = static_cast<double>(item_size(x->dtype) * 8 - 1);
    const Expr fits = (count >= 0) & (count <= top);
    const Expr shifted = call(function, {x, where(fits, count, number_like(top, x))});
    return &function == &libm::shift_left ? where(fits, shifted, number_like(0, x)) : shifted;
  });
}

Tensor clamp(const Call& c) {
  std::vector operands{c.self()};
  for (const char* bound : {"min", "max"})
    if (c.has(bound)) operands.push_back(c.tensor(bound));
  const DType dtype = result_type(operands);
  return elementwise(operands, dtype, dtype, [&](const Exprs& x) {
    const Expr raised = c.has("min") ? maximum(x[0], x[1]) : x[0];
    return c.has("max") ? minimum(raised, x.back()) : raised;
  });
}

Tensor choose(const Tensor& condition, const Tensor& yes, const Tensor& no, DType dtype) {
  Builder& builder = condition.builder();
  const Shape sizes = broadcast_shapes(builder, broadcast_shapes(builder, yes.sizes(), no.sizes()),
                                       condition.sizes());
  return builder.map(sizes, dtype, [&](const Coords& at) {
    const auto side = [&](const Tensor& x) {
      return cast(x.broadcast_at(at), compute_type(dtype));
    };
    return where(cast(condition.broadcast_at(at), DType::Bool), side(yes), side(no));
  });
}

double largest_finite(DType dtype) {
  if (dtype == DType::Float16) return 0x1.ffcp15;
  if (dtype == DType::BFloat16) return 0x1.fep127;
  return dtype == DType::Float32 ? std::numeric_limits<float>::max()
                                 : std::numeric_limits<double>::max();
}

Item nan_to_num(const Call& c) {
  const DType dtype = c.self().dtype();
  const auto given = [&](std::string_view name, double otherwise) {
    return c.has(name) ? c.real(name) : otherwise;
  };
  const double nan = given("nan", 0);
  const double high = given("posinf", largest_finite(dtype));
  const double low = given("neginf", -largest_finite(dtype));
  return same_type([&](const Expr& x) {
    if (!is_float(dtype)) return x;
    const Expr bound = where(x > 0, number_like(high, x), number_like(low, x));
    return where(is_nan(x), number_like(nan, x), where(is_infinite(cast(x, dtype)), bound, x));
  })(c);
}

using E = const Expr&;

void define_comparisons(Registry& r) {
  const auto def = [&](std::initializer_list<std::string_view> names, const Binary& formula) {
    for (const std::string_view name : names)
      r.def(fmt::format("{}.Tensor|Scalar(self, other)", name), comparison(formula));
  };
  def({"eq"}, [](E a, E b) { return equal(a, b); });
  def({"ne", "not_equal"}, [](E a, E b) { return ~equal(a, b); });
  def({"lt", "less"}, [](E a, E b) { return a < b; });
  def({"le", "less_equal"}, [](E a, E b) { return a <= b; });
  def({"gt", "greater"}, [](E a, E b) { return a > b; });
  def({"ge", "greater_equal"}, [](E a, E b) { return a >= b; });
  r.def("isclose(self, other, rtol=1e-05, atol=1e-08, equal_nan=False)", is_close);
  r.def("isnan(self)", predicate(is_nan));
  r.def("isinf(self)", predicate(is_infinite));
  r.def("isposinf(self)", predicate([](E x) { return is_infinite(x) & (x > 0); }));
  r.def("isneginf(self)", predicate([](E x) { return is_infinite(x) & (x < 0); }));
  r.def("isfinite(self)", predicate([](E x) { return ~(is_nan(x) | is_infinite(x)); }));
  r.def("signbit(self)",
        predicate([](E x) { return is_float(x->dtype) ? call(libm::signbit, {x}) : x < 0; }));
}

void define_bit_operations(Registry& r) {
  const auto def = [&](std::string_view name, const Binary& formula) {
    r.def(fmt::format("bitwise_{}.Tensor|Scalar|Scalar_Tensor(self, other)", name),
          promoted(formula));
    r.def(fmt::format("__{}__.Tensor|Scalar(self, other)", name), promoted(formula));
    r.def(fmt::format("logical_{}(self, other)", name), logical(formula));
  };
  def("and", [](E a, E b) { return a & b; });
  def("or", [](E a, E b) { return a | b; });
  def("xor", [](E a, E b) { return a ^ b; });
  r.def("bitwise_not(self)", same_type([](E x) { return ~x; }));
  r.def("logical_not(self)", predicate([](E x) { return ~cast(x, DType::Bool); }));
  r.def("bitwise_left_shift.Tensor|Tensor_Scalar|Scalar_Tensor(self, other)",
        shift(libm::shift_left));
  r.def("bitwise_right_shift.Tensor|Tensor_Scalar|Scalar_Tensor(self, other)",
        shift(libm::shift_right));
  r.def("__lshift__.Tensor|Scalar(self, other)", shift(libm::shift_left));
  r.def("__rshift__.Tensor|Scalar(self, other)", shift(libm::shift_right));
}

void define_choices(Registry& r) {
  for (const ir::Function* function : {&fn::min, &fn::max}) {
    const Build passing_nan = promoted([=](E a, E b) { return call(*function, {a, b}); });
    r.def(fmt::format("{}imum(self, other)", function->name), passing_nan);
    r.def(fmt::format("{}.other(self, other)", function->name), passing_nan);
    r.def(fmt::format("f{}(self, other)", function->name), promoted([=](E a, E b) {
            return where(is_nan(a), b, where(is_nan(b), a, call(*function, {a, b})));
          }));
  }
  r.def("clamp.default|Tensor(self, min=None, max=None)", clamp);
  r.def("clip.default|Tensor(self, min=None, max=None)", clamp);
  r.def("clamp_min.default|Tensor(self, min)", clamp);
  r.def("clamp_max.default|Tensor(self, max)", clamp);
  r.def("where.self|ScalarSelf|ScalarOther|Scalar(condition, self, other)", [](const Call& c) {
    const std::vector sides{c.tensor("self"), c.tensor("other")};
    return choose(c.tensor("condition"), sides[0], sides[1], result_type(sides));
  });
  r.def("masked_fill.Scalar|Tensor(self, mask, value)", [](const Call& c) {
    require_rank(c.tensor("value"), 0, 0, "the value");
    return choose(c.tensor("mask"), c.tensor("value"), c.self(), c.self().dtype());
  });
  r.def("nan_to_num(self, nan=None, posinf=None, neginf=None)", nan_to_num);
}

}  // namespace

void define_logic(Registry& r) {
  define_comparisons(r);
  define_bit_operations(r);
  define_choices(r);
}

}  // namespace pumice::ops
