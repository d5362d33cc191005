// torch.special, and the gamma and error functions.
#include <cmath>
#include <numbers>

#include "builder/formulas.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

using E = const Expr&;
using enum ir::Function::Class;

/// A function of kernels/special.glsl or kernels/bessel.glsl.
struct Row {
  ir::Function function;
  std::string_view parameters = "self";
};

// clang-format off
constexpr ir::Function kLgamma{"lgamma", Transcendental, "special_lgamma({0})"};
constexpr ir::Function kDigamma{"digamma", Transcendental, "special_digamma({0})"};
constexpr ir::Function kTrigamma{"trigamma", Transcendental, "special_trigamma({0})"};
constexpr ir::Function kZeta{"zeta", Transcendental, "special_zeta({0}, {1})"};
constexpr ir::Function kErfc{"erfc", Transcendental, "special_erfc({0})"};

constexpr std::array kRows = {
    Row{kLgamma}, Row{kDigamma}, Row{kErfc},
    Row{{"erfinv", Transcendental, "special_erfinv({0})"}},
    Row{{"special_erfcx", Transcendental, "special_erfcx({0})"}},
    Row{{"special_log_ndtr", Transcendental, "special_log_ndtr({0})"}},
    Row{{"special_ndtri", Transcendental, "special_ndtri({0})"}},
    Row{{"igamma", Transcendental, "special_incomplete_gamma({0}, {1}).x"}, "self, other"},
    Row{{"igammac", Transcendental, "special_incomplete_gamma({0}, {1}).y"}, "self, other"},
    Row{{"_standard_gamma_grad", Transcendental, "special_gamma_gradient({0}, {1})"}, "self, output"},
    Row{{"_dirichlet_grad", Transcendental, "special_beta_gradient({0}, {1}, {2})"}, "x, alpha, total"},
    Row{{"i0", Transcendental, "bessel_i(0.0, {0}, false)"}},
    Row{{"special_i0e", Transcendental, "bessel_i(0.0, {0}, true)"}},
    Row{{"special_i1", Transcendental, "bessel_i(1.0, {0}, false)"}},
    Row{{"special_i1e", Transcendental, "bessel_i(1.0, {0}, true)"}},
    Row{{"special_modified_bessel_i0", Transcendental, "bessel_i(0.0, {0}, false)"}},
    Row{{"special_modified_bessel_i1", Transcendental, "bessel_i(1.0, {0}, false)"}},
    Row{{"special_modified_bessel_k0", Transcendental, "bessel_k(0.0, {0}, false)"}},
    Row{{"special_modified_bessel_k1", Transcendental, "bessel_k(1.0, {0}, false)"}},
    Row{{"special_scaled_modified_bessel_k0", Transcendental, "bessel_k(0.0, {0}, true)"}, "x"},
    Row{{"special_scaled_modified_bessel_k1", Transcendental, "bessel_k(1.0, {0}, true)"}, "x"},
    Row{{"special_bessel_j0", Transcendental, "bessel_j(0.0, {0})"}},
    Row{{"special_bessel_j1", Transcendental, "bessel_j(1.0, {0})"}},
    Row{{"special_bessel_y0", Transcendental, "bessel_y(0.0, {0})"}},
    Row{{"special_bessel_y1", Transcendental, "bessel_y(1.0, {0})"}},
    Row{{"special_airy_ai", Transcendental, "bessel_airy({0})"}, "x"},
};

// They take the position, the degree, and the polynomial of degree 1.
constexpr ir::Function kChebyshev{"chebyshev", Transcendental, "special_chebyshev({0}, {1}, {2})"};
constexpr ir::Function kHermite{"hermite", Transcendental, "special_hermite({0}, {1}, {2})"};
constexpr ir::Function kHermiteE{"hermite_e", Transcendental, "special_hermite_e({0}, {1}, {2})"};
constexpr ir::Function kLaguerre{"laguerre", Transcendental, "special_laguerre({0}, {1}, {2})"};
constexpr ir::Function kLegendre{"legendre", Transcendental, "special_legendre({0}, {1}, {2})"};
// clang-format on

/// The function is kept away from NaN, on which its loops might not end.
Expr unless_nan(const ir::Function& function, Exprs args) {
  Expr any = ir::boolean(false);
  for (E arg : args) any = any | is_nan(arg);
  for (Expr& arg : args) arg = where(any, number_like(1, arg), arg);
  return where(any, number_like(NAN, args[0]), call(function, args));
}

/// `formula` of all the arguments, in their common float type.
Build of_all(const std::function<Expr(const Exprs&)>& formula) {
  return [=](const Call& c) {
    std::vector<Tensor> operands;
    for (const Item& item : c.all()) {
      const auto operand = as_tensor(c.builder(), item);
      if (!operand) fail("each argument must be a tensor or a number");
      operands.push_back(*operand);
    }
    const DType dtype = to_float(c.builder(), result_type(operands));
    return elementwise(operands, dtype, dtype, formula);
  };
}

Tensor polygamma(const Call& c) {
  const int64_t n = c.integer("n");
  if (n < 0) fail("n must not be negative, but is {}", n);
  const Tensor x = c.tensor("self");
  const DType dtype = to_float(c.builder(), x.dtype());
  return elementwise({x}, dtype, dtype, [&](const Exprs& v) {
    if (n < 2) return unless_nan(n == 0 ? kDigamma : kTrigamma, v);
    const auto order = static_cast<double>(n + 1);
    return unless_nan(kZeta, {number_like(order, v[0]), v[0]}) *
           (std::tgamma(order) * (n % 2 == 0 ? -1 : 1));
  });
}

Item mvlgamma(const Call& c) {
  const auto p = static_cast<double>(c.integer("p"));
  if (p < 1) fail("p must be at least 1, but is {}", p);
  return floating([&](E x) {
    return c.builder().sum({c.size("p")}, x->dtype, [&](const Coords& i) {
      return unless_nan(kLgamma, {x - from_index(i[0], x->dtype) * 0.5});
    }) + p * (p - 1) / 4 * std::log(std::numbers::pi);
  })(c);
}

void define_polynomials(Registry& r) {
  // That of degree 1 is slope * x + offset.
  const auto def = [&](const std::string& name, const ir::Function& function, double slope,
                       double offset) {
    r.def(fmt::format("special_{}.default|x_scalar|n_scalar(x, n)", name),
          of_all([=, &function](const Exprs& v) {
            const Expr x = name.starts_with("shifted") ? v[0] + v[0] - 1 : v[0];
            return call(function, {x, v[1], x * slope + offset});
          }));
  };
  for (const std::string prefix : {"chebyshev_polynomial_", "shifted_chebyshev_polynomial_"}) {
    def(prefix + "t", kChebyshev, 1, 0);
    def(prefix + "u", kChebyshev, 2, 0);
    def(prefix + "v", kChebyshev, 2, -1);
    def(prefix + "w", kChebyshev, 2, 1);
  }
  def("hermite_polynomial_h", kHermite, 2, 0);
  def("hermite_polynomial_he", kHermiteE, 1, 0);
  def("laguerre_polynomial_l", kLaguerre, -1, 1);
  def("legendre_polynomial_p", kLegendre, 1, 0);
}

Expr sine_over(E x) { return where(equal(x, 0), number_like(1, x), call(libm::sin, {x}) / x); }

}  // namespace

void define_special(Registry& r) {
  for (const Row& row : kRows) {
    r.def(fmt::format("{}({})", row.function.name, row.parameters),
          of_all([&row](const Exprs& x) { return unless_nan(row.function, x); }));
  }
  define_polynomials(r);
  r.def("polygamma(n, self)", polygamma);
  r.def("polygamma_(self, n)", in_place(polygamma));
  r.def("mvlgamma(self, p)", mvlgamma);
  r.def("special_zeta.default|self_scalar|other_scalar(self, other)",
        of_all([](const Exprs& x) { return unless_nan(kZeta, x); }));
  r.def("special_ndtr(self)",
        floating([](E x) { return unless_nan(kErfc, {x * -std::sqrt(0.5)}) * 0.5; }));
  r.def("special_xlog1py.default|self_scalar|other_scalar(self, other)",
        promoted_to_float([](E x, E y) {
          return where(equal(x, 0) & ~is_nan(y), number_like(0, x), x * call(libm::log1p, {y}));
        }));
  r.def("special_entr(self)", floating([](E x) {
          return where(x < 0, ir::lowest(x->dtype),
                       where(equal(x, 0), number_like(0, x), -x * call(libm::log, {x})));
        }));
  r.def("sinc(self)", floating([](E x) { return sine_over(x * std::numbers::pi); }));
  r.def("special_spherical_bessel_j0(x)",
        floating([](E x) { return where(is_infinite(x), number_like(0, x), sine_over(x)); }));
}

}  // namespace pumice::ops
