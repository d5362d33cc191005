// Operators that go by the bits of their elements.
#include <cmath>

#include "builder/formulas.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

using enum ir::Function::Class;
using E = const Expr&;

// These keep the type of their operand, so the bits of a narrow float are those of a float32.
// clang-format off
constexpr ir::Function kToHalf{"half_bits", Cheap, "", "int(pack_halves(intBitsToFloat({0}), 0.0))"};
constexpr ir::Function kFromHalf{"from_half_bits", Cheap, "", "floatBitsToInt(unpackHalf2x16(uint({0})).x)"};
constexpr ir::Function kToFloat8{"float8_bits", Costly, "", "int(float8_encode(intBitsToFloat({0}), {1}))"};
constexpr ir::Function kFromFloat8{"from_float8_bits", Costly, "", "floatBitsToInt(float8_decode(uint({0}), {1}))"};
constexpr ir::Function kWordOfDouble{"word_of_double", Cheap, "double(int(unpackDouble2x32({0})[int({1})]))"};
constexpr ir::Function kDoubleOfWords{"double_of_words", Cheap, "packDouble2x32(uvec2(int({0}), int({1})))"};
// clang-format on

Expr shifted(const ir::Function& how, E x, E count) {
  return call(how, {x, cast(count, x->dtype)});
}
Expr shifted(const ir::Function& how, E x, int count) {
  return shifted(how, x, constant(count, x->dtype));
}
Expr fraction_bits(DType float8) {
  return constant(float8 == DType::Float8E4M3FN ? 3 : 2, DType::Int32);
}

/// The lowest bits of an integer are those of the element, and the others are open.
Expr bits_of(E x, DType dtype) {
  if (!is_float(dtype)) return dtype == DType::Bool ? cast(x, DType::Int32) : x;
  if (dtype == DType::Float64) {
    const auto word = [&](int i) {
      return cast(cast(call(kWordOfDouble, {x, number_like(i, x)}), DType::Int32), DType::UInt32);
    };
    return word(0) | shifted(libm::shift_left, word(1), 32);
  }
  const Expr wide = call(fn::to_bits, {cast(x, dtype)});
  if (is_float8(dtype)) return call(kToFloat8, {wide, fraction_bits(dtype)});
  if (dtype == DType::Float16) return call(kToHalf, {wide});
  return dtype == DType::BFloat16 ? shifted(libm::shift_right, wide, 16) : wide;
}

Expr from_bits(E bits, DType dtype) {
  if (!is_float(dtype))
    return dtype == DType::Bool ? cast(cast(bits, DType::UInt8), dtype) : cast(bits, dtype);
  const Expr low = cast(bits, DType::Int32);
  if (dtype == DType::Float64) {
    const Expr high = cast(shifted(libm::shift_right, bits, 32), DType::Int32);
    return call(kDoubleOfWords, {cast(low, dtype), cast(high, dtype)});
  }
  Expr wide = dtype == DType::BFloat16 ? shifted(libm::shift_left, low, 16) : low;
  if (is_float8(dtype)) wide = call(kFromFloat8, {low, fraction_bits(dtype)});
  if (dtype == DType::Float16) wide = call(kFromHalf, {low});
  return call(fn::from_bits, {wide});
}

/// `x` is real, and so is `dtype`.
Tensor reinterpreted(const Tensor& x, DType dtype) {
  const auto from = static_cast<int>(item_size(x.dtype()));
  const auto to = static_cast<int>(item_size(dtype));
  if (dtype == x.dtype()) return x;
  Shape sizes = x.sizes();
  const int last = x.rank() - 1;
  if (from != to) {
    sizes[last] = x.size(-1) * from / to;
    x.builder().require_equal(sizes[last] * to, x.size(-1) * from,
                              "the bytes of a row before and after");
  }
  const DType carrier = std::max(from, to) == 8 ? DType::Int64 : DType::Int32;
  const auto bits = [&](const Coords& at) { return cast(bits_of(x.at(at), x.dtype()), carrier); };
  const Tensor copy = x.builder().map(sizes, dtype, [&](const Coords& at) {
    if (from == to) return from_bits(bits(at), dtype);
    if (from > to) {
      const Expr whole = bits(replaced(at, last, at[last] / (from / to)));
      return from_bits(
          shifted(libm::shift_right, whole, from_index(at[last] % (from / to) * to * 8)), dtype);
    }
    Expr whole = constant(0, carrier);
    for (int i = 0; i < to / from; ++i) {
      const Expr piece =
          bits(replaced(at, last, at[last] * (to / from) + i)) & (std::ldexp(1.0, from * 8) - 1);
      whole = whole | shifted(libm::shift_left, piece, i * from * 8);
    }
    return from_bits(whole, dtype);
  });
  for (const Tensor& one : {x, copy})
    one.freeze("a tensor cannot be written to once it is viewed as another dtype");
  return copy;
}

Tensor view_as_dtype(const Call& c) {
  Tensor x = c.self();
  const DType dtype = c.dtype("dtype", x.dtype());
  if (dtype == x.dtype()) return x;
  if (x.rank() == 0 && item_size(dtype) != item_size(x.dtype()))
    fail("a tensor of rank 0 cannot be viewed as a dtype of another size");
  if (x.is_lazy()) fail("a tensor that is conjugated or negated cannot be viewed as another dtype");
  const bool is_scalar = x.rank() == 0;
  x = at_least(x, 1);
  const Shape rows = first(x.sizes(), x.rank() - 1);
  if (is_complex(x.dtype())) x = reshape(x.pairs(), joined(rows, {x.size(-1) * 2}));
  x = reinterpreted(x, real_of(dtype));
  if (is_complex(dtype)) x = reshape(x, joined(rows, {x.size(-1) / 2, 2})).paired();
  return is_scalar ? select(x, 0, 0) : x;
}

Expr next_after(E x, E toward, DType dtype) {
  const Expr bits = bits_of(x, dtype);
  const Expr sign =
      ir::integer_constant(static_cast<int64_t>(1ULL << (item_size(dtype) * 8 - 1)), bits->dtype);
  const Expr least = where(toward < 0, sign | 1, number_like(1, bits));
  const Expr next = from_bits(
      where(equal(x, 0), least, where(equal(x < toward, x > 0), bits + 1, bits - 1)), dtype);
  return where(is_nan(x) | is_nan(toward), x + toward, where(equal(x, toward), toward, next));
}

List frexp(const Call& c) {
  const Tensor x = c.self();
  if (!is_float(x.dtype())) fail("the input must hold floats, not {}", x.dtype());
  if (x.dtype() == DType::Float64) unsupported("there is no frexp in float64");
  // The fraction of a subnormal number is an integer, which converts exactly.
  const auto split = [](E value) {
    const Expr bits = call(fn::to_bits, {value});
    const Expr size = bits & 0x7fffffff;
    const Expr is_small = size < 0x800000;
    const Expr normal = where(is_small, call(fn::to_bits, {cast(size, DType::Float32)}), size);
    const Expr stays = equal(size, 0) | (size >= 0x7f800000);
    const Expr exponent =
        shifted(libm::shift_right, normal, 23) - 126 - cast(is_small, DType::Int32) * 149;
    return std::pair(where(stays, value,
                           call(fn::from_bits, {(bits ^ size) | (normal & 0x7fffff) | 0x3f000000})),
                     where(stays, number_like(0, bits), exponent));
  };
  return {elementwise({x}, x.dtype(), x.dtype(),
                      [&](const Exprs& v) { return split(cast(v[0], x.dtype())).first; }),
          elementwise({x}, x.dtype(), DType::Int32,
                      [&](const Exprs& v) { return split(cast(v[0], x.dtype())).second; })};
}

}  // namespace

void define_bits(Registry& r) {
  r.def("view.dtype(self, dtype)", view_as_dtype);
  r.def("frexp.Tensor(self)", frexp);
  r.def("nextafter(self, other)", [](const Call& c) {
    const DType dtype = result_type({c.self(), c.tensor("other")});
    if (!is_float(dtype)) fail("the operands must be floats, not {}", dtype);
    return promoted([&](E a, E b) { return next_after(cast(a, dtype), cast(b, dtype), dtype); })(c);
  });
}

}  // namespace pumice::ops
