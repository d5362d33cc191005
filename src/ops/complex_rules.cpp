// Operators on complex numbers that come down to the same operator on reals.
#include <algorithm>
#include <set>

#include "builder/elimination.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

using Change = std::function<Tensor(const Tensor&)>;

/// Changes each tensor or number in an argument.
Item changed(Builder& builder, const Item& item, const Change& change) {
  if (const auto* list = std::get_if<List>(&item)) {
    List entries;
    for (const Item& entry : *list) entries.push_back(changed(builder, entry, change));
    return entries;
  }
  const auto tensor = as_tensor(builder, item);
  return tensor ? Item(change(*tensor)) : item;
}

Tensor part_of(const Tensor& x, int which) {
  if (is_complex(x.dtype())) return x.part(which);
  if (which == 0) return x;
  return x.is_number() ? Tensor(x.builder(), constant(0, x.dtype()))
                       : zeros(x.builder(), x.sizes(), x.dtype());
}

/// For an operator that is linear over the reals, such as one that moves or adds elements.
Item by_parts(const Call& c, const Build& real) {
  static const std::set<std::string_view> values{
      "self",    "other",   "src",    "source", "value", "values", "tensors",   "grad_output",
      "grad_in", "prepend", "append", "start",  "end",   "s",      "fill_value"};
  const auto part = [&](int which) {
    return std::get<Tensor>(c.again(real, [&](std::string_view name, const Item& item) -> Item {
      if (const auto* dtype = std::get_if<DType>(&item)) return real_of(*dtype);
      // The ends of a slice are positions, and those of linspace are not.
      if (!values.contains(name) || ((name == "start" || name == "end") && !c.has("steps")))
        return item;
      return changed(c.builder(), item, [&](const Tensor& x) { return part_of(x, which); });
    }));
  };
  const Tensor first = part(0);
  return is_complex(c.dtype("dtype", DType::Complex64)) ? from_parts(first, part(1)) : first;
}

/// For an operator that is linear in each of these arguments, or in each tensor of such a list.
ComplexRule by_products(const std::set<std::string_view>& factors, bool conjugates_first = false) {
  return [=](const Call& c, const Build& real) {
    constexpr int kMostFactors = 4;
    int size = 0;
    for (const std::string_view name : factors) {
      const auto* list = c.has(name) ? std::get_if<List>(&c.item(name)) : nullptr;
      size += list != nullptr ? count(*list) : static_cast<int>(c.has(name));
    }
    if (size > kMostFactors) unsupported("it takes at most {} complex factors", kMostFactors);
    // Bit i of a term's number tells which part of factor i it has. The first two terms take the
    // bias.
    std::vector<Tensor> terms;
    for (int term = 0; term < 1 << size; ++term) {
      int factor = 0;
      terms.push_back(
          std::get<Tensor>(c.again(real, [&](std::string_view name, const Item& item) -> Item {
            if (name == "bias")
              return term > 1 ? Item() : changed(c.builder(), item, [&](const Tensor& x) {
                return part_of(x, term);
              });
            if (!factors.contains(name)) return item;
            return changed(c.builder(), item, [&](const Tensor& x) {
              const Tensor own = conjugates_first && factor == 0 ? x.conjugated() : x;
              return part_of(own, term >> factor++ & 1);
            });
          })));
    }
    return c.builder().complex_map(
        terms[0].sizes(), complex_of(terms[0].dtype()), [&](const Coords& at) {
          Complex sum;
          for (unsigned term = 0; term < terms.size(); ++term) {
            const int power = std::popcount(term);
            const Expr value = power % 4 < 2 ? terms[term].at(at) : -terms[term].at(at);
            Expr& part = power % 2 == 0 ? sum.real : sum.imaginary;
            part = part ? part + value : value;
          }
          return sum;
        });
  };
}

/// beta * self + alpha * what `product` gives for two other arguments.
ComplexRule accumulating(const std::function<Tensor(const Tensor&, const Tensor&)>& product,
                         const char* left, const char* right) {
  return [=](const Call& c, const Build&) {
    const Tensor both = product(c.tensor(left), c.tensor(right));
    return complex_elementwise(
        {both, c.tensor("alpha"), expand(c.self(), both.sizes()), c.tensor("beta")}, both.dtype(),
        both.dtype(), [](const std::vector<Complex>& z) {
          return where(is_zero(z[3]), z[0] * z[1], z[0] * z[1] + z[2] * z[3]);
        });
  };
}

/// For an operator that looks at complex arguments only through `change`.
ComplexRule through(const Change& change) {
  return [=](const Call& c, const Build& real) {
    return c.again(real, [&](std::string_view, const Item& item) -> Item {
      const auto* x = std::get_if<Tensor>(&item);
      if (const auto* dtype = std::get_if<DType>(&item)) return real_of(*dtype);
      return x != nullptr && is_complex(x->dtype()) ? change(*x) : item;
    });
  };
}

Item complex_variance(const Call& c, const Build& of_reals, bool root, bool with_mean) {
  const auto of_part = [&](int which) {
    return std::get<List>(c.again(of_reals, [&](std::string_view name, const Item& item) {
      return name == "self" ? c.self().part(which) : item;
    }));
  };
  const std::array parts{of_part(0), of_part(1)};
  const DType dtype = real_of(c.self().dtype());
  const Tensor spread = elementwise(
      {std::get<Tensor>(parts[0][0]), std::get<Tensor>(parts[1][0])}, dtype, dtype,
      [&](const Exprs& x) { return root ? call(fn::sqrt, {x[0] + x[1]}) : x[0] + x[1]; });
  return with_mean ? Item(List{spread, from_parts(std::get<Tensor>(parts[0][1]),
                                                  std::get<Tensor>(parts[1][1]))})
                   : Item(spread);
}

/// Each part is drawn by itself. Those of a normal number share its variance.
ComplexRule drawing(bool is_normal) {
  return [=](const Call& c, const Build& real) {
    const auto part = [&](int which) {
      return std::get<Tensor>(c.again(real, [&](std::string_view name, const Item& item) -> Item {
        if (const auto* dtype = std::get_if<DType>(&item)) return real_of(*dtype);
        if (name == "self") return part_of(c.self(), which);
        return name == "std"
                   ? Item(Tensor(c.builder(),
                                 cast(c.tensor("std").at({}), DType::Float32) * std::sqrt(0.5)))
                   : item;
      }));
    };
    const Tensor first = part(0);
    const Tensor z = from_parts(first, part(1));
    return is_normal && !c.has("std") ? apply_builtin("aten.mul.Scalar", {z, std::sqrt(0.5)}) : z;
  };
}

void define_parts(Registry& r) {
  const auto def = [&](std::string_view name, const Change& change) {
    r.def(fmt::format("{}(self)", name), [=](const Call& c) { return change(c.self()); });
  };
  def("view_as_real", &Tensor::pairs);
  def("view_as_complex", &Tensor::paired);
  def("real", [](const Tensor& x) { return part_of(x, 0); });
  def("imag", [](const Tensor& x) { return x.part(1); });
  def("_neg_view", &Tensor::negated);
  for (const char* name : {"conj", "_conj"}) def(name, &Tensor::conjugated);
  for (const char* name : {"conj_physical", "_conj_physical"})
    def(name, [](const Tensor& x) { return is_complex(x.dtype()) ? clone(x.conjugated()) : x; });
  for (const char* name : {"resolve_conj", "resolve_neg"})
    def(name, [](const Tensor& x) { return x.is_lazy() ? clone(x) : x; });
}

void define_products(Registry& r) {
  r.def_complex("matmul mm bmm mv dot outer ger inner tensordot einsum",
                by_products({"self", "other", "mat2", "vec", "vec2", "tensor", "tensors"}));
  r.def_complex("vdot", by_products({"self", "other"}, true));
  r.def_complex("linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
                by_products({"input", "weight"}));
  const auto by = [](const char* target) {
    return [=](const Tensor& a, const Tensor& b) { return apply_builtin(target, {a, b}); };
  };
  r.def_complex("addmm", accumulating(by("aten.mm.default"), "mat1", "mat2"));
  r.def_complex("addmv", accumulating(by("aten.mv.default"), "mat", "vec"));
  r.def_complex("addr", accumulating(by("aten.outer.default"), "vec1", "vec2"));
  r.def_complex("baddbmm", accumulating(by("aten.bmm.default"), "batch1", "batch2"));
  r.def_complex("addbmm", accumulating(
                              [](const Tensor& a, const Tensor& b) {
                                return apply_builtin(
                                    "aten.sum.dim_IntList",
                                    {apply_builtin("aten.bmm.default", {a, b}), Index(0)});
                              },
                              "batch1", "batch2"));
}

}  // namespace

void define_complex_rules(Registry& r) {
  define_parts(r);
  define_products(r);
  r.def_complex(
      "cat concat concatenate stack hstack vstack dstack flip fliplr flipud roll rot90 repeat tile "
      "tril triu diag diag_embed constant_pad_nd pad _pad_circular reflection_pad1d "
      "reflection_pad2d "
      "reflection_pad3d replication_pad1d replication_pad2d replication_pad3d im2col col2im index "
      "_unsafe_index index_select gather take take_along_dim masked_select masked_fill "
      "masked_scatter "
      "index_copy index_fill index_put _unsafe_index_put _index_put_impl put scatter_add "
      "select_scatter slice_scatter diagonal_scatter sum mean cumsum diff linspace",
      by_parts);
  r.def_complex("where", [](const Call& c, const Build& real) {
    if (!c.has("other"))
      return through([](const Tensor& x) { return convert(x, DType::Bool); })(c, real);
    return by_parts(c, real);
  });
  r.def_complex("scatter", [](const Call& c, const Build& real) {
    if (c.has("reduce") && c.text("reduce") != "add") ir::refuse_complex();
    return by_parts(c, real);
  });
  r.def_complex("index_add", [](const Call& c, const Build& real) {
    const Tensor source = apply_builtin("aten.mul.Tensor", {c.tensor("source"), c.tensor("alpha")});
    return c.again([&](const Call& plain) { return by_parts(plain, real); },
                   [&](std::string_view name, const Item& item) -> Item {
                     return name == "source" ? source : (name == "alpha" ? Item(Index(1)) : item);
                   });
  });
  r.def_complex("eye arange fft_fftfreq fft_rfftfreq", [](const Call& c, const Build& real) {
    return convert(std::get<Tensor>(through(std::identity{})(c, real)),
                   c.dtype("dtype", DType::Complex64));
  });
  r.def_complex(
      "any all count_nonzero nonzero argwhere nonzero_numpy nonzero_static logical_not logical_and "
      "logical_or logical_xor",
      through([](const Tensor& x) { return convert(x, DType::Bool); }));
  r.def_complex("linalg_vector_norm norm",
                through([](const Tensor& x) { return apply_builtin("aten.abs.default", {x}); }));
  r.def_complex("nan_to_num", by_parts);
  r.def_complex("prod", [](const Call& c, const Build&) {
    const Tensor x = convert_freely(c.self(), c.dtype("dtype", c.self().dtype()));
    if (!c.has("dim") || x.rank() == 0) return product_along_rows(flattened(x));
    const int axis = c.axis("dim", x);
    const Tensor product =
        product_along_rows(apply_builtin("aten.movedim.int", {x, Index(axis), Index(-1)}));
    return c.flag("keepdim") ? unsqueeze(product, axis) : product;
  });
  r.def_complex("cumprod", [](const Call& c, const Build&) {
    Tensor x = convert_freely(c.self(), c.dtype("dtype", c.self().dtype()));
    if (x.rank() == 0) return x;
    // Each round doubles the number of factors in every element.
    const int axis = c.axis("dim", x);
    const int64_t longest = std::min<int64_t>(x.size(axis).range().hi, 1 << 30);
    Tensor products = x;
    for (int64_t reach = 1; reach < longest; reach *= 2) {
      products = map_numbers(c.builder(), x.sizes(), x.dtype(), [&](const Coords& at) {
        const Complex own = number_at(products, at);
        return guard(ir::less(reach - 1, at[axis]),
                     own * number_at(products, replaced(at, axis, at[axis] - reach)), own);
      });
    }
    return products;
  });
  r.def_complex("dist", [](const Call& c, const Build&) {
    return apply_builtin(
        "aten.linalg_vector_norm.default",
        {apply_builtin("aten.sub.Tensor", {c.self(), c.tensor("other")}), c.item("p")});
  });
  const Build of_reals = r.operators().at("aten.var_mean.correction").build;
  for (const std::string_view name : {"var", "std", "var_mean", "std_mean"}) {
    r.def_complex(name, [=](const Call& c, const Build&) {
      return complex_variance(c, of_reals, name.starts_with("std"), name.ends_with("mean"));
    });
  }
  r.def_complex("rand rand_like uniform", drawing(false));
  r.def_complex("randn randn_like normal_functional", drawing(true));
  r.def_complex("normal_", [of_reals = r.operators().at("aten.normal_functional.default").build](
                               const Call& c, const Build&) {
    c.self().assign(std::get<Tensor>(drawing(true)(c, of_reals)));
    return c.self();
  });
}

}  // namespace pumice::ops
