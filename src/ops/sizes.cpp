// Arithmetic on sizes and other numbers, and assertions about them.
#include "ops/sizes.h"

#include <unordered_map>

#include "builder/formulas.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

using I = const Index&;
using E = const Expr&;

constexpr ir::Range kTruth{0, 1};

Index below(I a, I b) { return min(max(b - a, 0), 1); }
Index differ(I a, I b) { return max(below(a, b), below(b, a)); }
bool is_truth(I a) { return a.range().lo >= 0 && a.range().hi <= 1; }

bool is_real(const Item& item) {
  return std::holds_alternative<double>(item) || std::holds_alternative<Tensor>(item);
}

Expr real(const Call& c, std::string_view name) {
  const Tensor number = c.tensor(name);
  if (!number.is_number()) fail("the argument {} must be a number", name);
  return cast(number.at({}), DType::Float64);
}

Expr to_real(I a) { return from_index(a, DType::Float64); }
Expr floored(E x) { return call(fn::floor, {x}); }
Expr host_power(E a, E b) { return call(fn::host_pow, {a, b}); }

/// A float stays an expression, but the host must work out a truth value.
Item as_item(Builder& builder, E value) {
  if (value->dtype == DType::Bool) return builder.ask_host(value, kTruth);
  return Tensor(builder, value);
}

Index integer_power(Builder& builder, I a, I b) {
  constexpr int64_t kMostFactors = 8;
  if (b.is_constant() && b.offset() >= 0 && b.offset() <= kMostFactors)
    return ir::product(Shape(b.offset(), a));
  if (a.is(2) && b.is_constant() && b.offset() >= 0 && b.offset() < 62) return 1LL << b.offset();
  builder.require_le(0, b, "an integer's exponent is negative");
  return builder.ask_host(host_power(to_real(a), to_real(b)));
}

Index divide_sizes(Builder& builder, I a, I b) {
  if (b.range().hi < 0) return -a / -b;
  if (b.range().lo < 0) return builder.ask_host(floored(to_real(a) / to_real(b)));
  builder.require_le(1, b, "an integer is divided by zero");
  return a / b;
}

Index modulo(Builder& builder, I a, I b) {
  const Index quotient = divide_sizes(builder, a, b);
  return b.range().lo >= 0 ? a % b : a - quotient * b;
}

Expr only_element(const Tensor& x) {
  x.builder().require_equal(x.numel(), 1, "the number of elements and 1");
  return convert(reshape(x, {}), compute_type(x.dtype())).at({});
}

Item item(const Call& c) {
  const Tensor x = c.self();
  if (!is_float(x.dtype())) return read_integer(x);
  // A float can stay on the GPU until some size depends on it.
  return Tensor(c.builder(), cast(only_element(x), DType::Float64));
}

Item choose_number(const Call& c) {
  const Index chosen = c.size("b");
  if (!is_real(c.item("t"))) return c.size("f") + chosen * (c.size("t") - c.size("f"));
  return Tensor(c.builder(), where(ir::less(0, chosen), real(c, "t"), real(c, "f")));
}

Item truncate(const Call& c, std::string_view name) {
  if (!is_real(c.item(name))) return c.size(name);
  return c.builder().ask_host(call(fn::trunc, {real(c, name)}));
}

Item constrain(const Call& c, std::optional<Index> lowest) {
  const Index size = c.size("size");
  if (c.has("min")) lowest = c.size("min");
  if (lowest) c.builder().require_le(*lowest, size, fmt::format("{} is below {}", size, *lowest));
  if (c.has("max"))
    c.builder().require_le(size, c.size("max"), fmt::format("{} is over {}", size, c.size("max")));
  return {};
}

Item assert_on_gpu(const Call& c) {
  Builder& builder = c.builder();
  const Expr holds = only_element(convert(c.self(), DType::Bool));
  const std::string message = c.has("assert_msg") ? c.text("assert_msg") : "the assertion failed";
  const ir::ValueId check =
      builder.map({}, DType::Bool, [&](const Coords&) { return builder.checked(holds, message); })
          .storage_value();
  builder.graph()[check].pinned = true;
  builder.graph().updates.push_back(check);
  return {};
}

/// `number` with its float64 arithmetic done in `dtype`, by functions that shaders have.
Expr computed_in(E number, DType dtype) {
  std::unordered_map<std::uint64_t, Expr> done;
  const auto convert_node = [&](E node) {
    Exprs args;
    for (const Expr& arg : node->args) args.push_back(done.at(arg->hash));
    if (node->op == ir::Op::Where) return where(args[0], args[1], args[2]);
    if (node->dtype != DType::Float64) return node;
    if (node->op != ir::Op::Call) return cast(args.empty() ? node : args[0], dtype);
    return node->function == &fn::host_pow ? power(args[0], args[1]) : call(*node->function, args);
  };
  ir::for_each_node(number, [&](E node) { done[node->hash] = convert_node(node); });
  return done.at(number->hash);
}

void define_binary(Registry& r) {
  using OnIntegers = std::function<Index(Builder&, I, I)>;
  const auto def_with = [&](std::string_view name, const OnIntegers& integers,
                            Expr (*reals)(E, E)) {
    r.def(fmt::format(":{}(a, b)", name), [=](const Call& c) -> Item {
      if (integers && !is_real(c.item("a")) && !is_real(c.item("b")))
        return integers(c.builder(), c.size("a"), c.size("b"));
      if (reals == nullptr) unsupported("this is supported only for integers");
      return as_item(c.builder(), reals(real(c, "a"), real(c, "b")));
    });
  };
  const auto def = [&](std::string_view name, Index (*integers)(I, I), Expr (*reals)(E, E)) {
    def_with(name, [=](Builder&, I a, I b) { return integers(a, b); }, reals);
  };
  def("_operator.add", [](I a, I b) { return a + b; }, ir::operator+);
  def("_operator.sub", [](I a, I b) { return a - b; }, ir::operator-);
  def("_operator.mul", [](I a, I b) { return a * b; }, ir::operator*);
  def("_operator.lt", below, ir::operator<);
  def("_operator.gt", [](I a, I b) { return below(b, a); }, ir::operator>);
  def("_operator.le", [](I a, I b) { return below(a, b + 1); }, ir::operator<=);
  def("_operator.ge", [](I a, I b) { return below(b, a + 1); }, ir::operator>=);
  def("_operator.eq", [](I a, I b) { return 1 - differ(a, b); }, ir::equal);
  def("_operator.ne", differ, [](E a, E b) { return equal(equal(a, b), 0); });
  def("torch.sym_min", ir::min, ir::minimum);
  def("torch.sym_max", ir::max, ir::maximum);
  def_with("_operator.truediv", {}, ir::operator/);
  def_with("_operator.pow", integer_power, host_power);
  def_with("_operator.floordiv", divide_sizes, [](E a, E b) { return floored(a / b); });
  def_with("_operator.mod", modulo, [](E a, E b) { return a - floored(a / b) * b; });
  const auto def_bits = [&](std::string_view name, const OnIntegers& integers) {
    def_with(name, integers, nullptr);
  };
  def_bits("_operator.lshift", [](Builder& in, I a, I b) { return a * integer_power(in, 2, b); });
  def_bits("_operator.rshift", [](Builder& in, I a, I b) { return a / integer_power(in, 2, b); });
  def_bits("_operator.and_", [](Builder& in, I a, I b) {
    if (is_truth(a) && is_truth(b)) return min(a, b);
    return in.ask_host(from_index(a, DType::Int64) & from_index(b, DType::Int64));
  });
  def_bits("_operator.or_", [](Builder& in, I a, I b) {
    if (is_truth(a) && is_truth(b)) return max(a, b);
    return in.ask_host(from_index(a, DType::Int64) | from_index(b, DType::Int64));
  });
}

}  // namespace

Index read_integer(const Tensor& x, ir::Range range) {
  return x.builder().ask_host(only_element(x), x.dtype() == DType::Bool ? kTruth : range);
}

Item for_shaders(Item item, bool in_float64) {
  auto* number = std::get_if<Tensor>(&item);
  if (number == nullptr || !number->is_number() || is_complex(number->dtype())) return item;
  return Tensor(number->builder(),
                computed_in(number->at({}), in_float64 ? DType::Float64 : DType::Float32));
}

bool reads_float64(const Item& item) {
  const auto* x = std::get_if<Tensor>(&item);
  if (x == nullptr) return false;
  if (!x->is_number() || is_complex(x->dtype())) return real_of(x->dtype()) == DType::Float64;
  bool found = false;
  ir::for_each_node(x->at({}), [&](E node) {
    found = found || (node->op == ir::Op::Load && node->dtype == DType::Float64);
  });
  return found;
}

void define_sizes(Registry& r) {
  define_binary(r);
  r.def(":_operator.pos(a)", [](const Call& c) { return c.item("a"); });
  r.def(":_operator.neg(a)", [](const Call& c) {
    return is_real(c.item("a")) ? as_item(c.builder(), -real(c, "a")) : Item(-c.size("a"));
  });
  r.def(":torch.sym_not(a)", [](const Call& c) { return 1 - c.size("a"); });
  r.def(":torch.sym_ite(b, t, f)", choose_number);
  r.def(":torch.sym_float(a)", [](const Call& c) { return Tensor(c.builder(), real(c, "a")); });
  r.def(":torch._sym_sqrt(a)",
        [](const Call& c) { return Tensor(c.builder(), call(fn::sqrt, {real(c, "a")})); });
  r.def(":torch.sym_int(a)", [](const Call& c) { return truncate(c, "a"); });
  r.def(":math.ceil(x)", [](const Call& c) {
    return is_real(c.item("x")) ? -c.builder().ask_host(floored(-real(c, "x"))) : c.size("x");
  });
  r.def(":math.trunc(x)", [](const Call& c) { return truncate(c, "x"); });

  r.def("item(self)", item);
  r.def("_local_scalar_dense(self)", item);
  r.def("is_nonzero(self)",
        [](const Call& c) { return read_integer(convert(c.self(), DType::Bool)); });
  r.def("sym_size.int(self, dim)", [](const Call& c) { return c.self().size(c.integer("dim")); });
  r.def("sym_numel(self)", [](const Call& c) { return c.self().numel(); });

  r.def("_assert_scalar(self, assert_msg)", [](const Call& c) {
    c.builder().require_le(1, c.size("self"), c.text("assert_msg"));
    return Item{};
  });
  r.def("sym_constrain_range(size, min=None, max=None)",
        [](const Call& c) { return constrain(c, {}); });
  r.def("sym_constrain_range_for_size(size, min=None, max=None)",
        [](const Call& c) { return constrain(c, Index(0)); });
  r.def("_assert_async(self)", assert_on_gpu);
  r.def("_assert_async.msg(self, assert_msg)", assert_on_gpu);
  // Lowering checks the dtype and sizes of every tensor anyway.
  r.def(
      "_assert_tensor_metadata(~a, ~size=None, ~stride=None, ~dtype=None, ~device=None, "
      "~layout=None)",
      [](const Call&) { return Item{}; });
}

}  // namespace pumice::ops
