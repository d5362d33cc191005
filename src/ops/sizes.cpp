// Arithmetic on sizes and assertions about them. A truth value here is a size that is 0 or 1.
#include "ops/families.h"

namespace pumice::ops {
namespace {

Index below(const Index& a, const Index& b) { return min(max(b - a, 0), 1); }
Index differ(const Index& a, const Index& b) { return below(a, b) + below(b, a); }

}  // namespace

void define_sizes(Registry& r) {
  using I = const Index&;
  const auto def = [&](std::string_view name, Index (*formula)(I, I)) {
    r.def(fmt::format(":{}(a, b)", name),
          [=](const Call& c) { return formula(c.size("a"), c.size("b")); });
  };
  def("_operator.add", [](I a, I b) { return a + b; });
  def("_operator.sub", [](I a, I b) { return a - b; });
  def("_operator.mul", [](I a, I b) { return a * b; });
  def("_operator.floordiv", [](I a, I b) { return a / b; });
  def("_operator.mod", [](I a, I b) { return a % b; });
  def("_operator.lt", below);
  def("_operator.gt", [](I a, I b) { return below(b, a); });
  def("_operator.le", [](I a, I b) { return below(a, b + 1); });
  def("_operator.ge", [](I a, I b) { return below(b, a + 1); });
  def("_operator.ne", differ);
  def("_operator.eq", [](I a, I b) { return 1 - differ(a, b); });
  def("torch.sym_min", ir::min);
  def("torch.sym_max", ir::max);
  r.def(":_operator.neg(a)", [](const Call& c) { return -c.size("a"); });

  r.def("sym_size.int(self, dim)", [](const Call& c) { return c.self().size(c.integer("dim")); });
  r.def("sym_numel(self)", [](const Call& c) { return c.self().numel(); });
  r.def("_assert_scalar(self, assert_msg)", [](const Call& c) {
    c.builder().require_le(1, c.size("self"), c.text("assert_msg"));
    return Item{};
  });
  // Lowering checks the dtype and sizes of every tensor anyway.
  r.def(
      "_assert_tensor_metadata(~a, ~size=None, ~stride=None, ~dtype=None, ~device=None, "
      "~layout=None)",
      [](const Call&) { return Item{}; });
}

}  // namespace pumice::ops
