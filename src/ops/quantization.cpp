// Real numbers as integers with a scale and a zero point.
#include "ops/quantization.h"

#include "ops/families.h"

namespace pumice::ops {
namespace {

Tensor quantize_within(const Tensor& x, const Affine& affine, const Tensor& lowest,
                       const Tensor& highest, DType dtype) {
  if (!is_float(x.dtype())) fail("only floats can be quantized, not {}", x.dtype());
  if (!is_integer(dtype)) fail("nothing can be quantized to {}", dtype);
  return elementwise({x, affine.inverse, affine.zero_point, lowest, highest}, DType::Float32, dtype,
                     [](const Exprs& e) {
                       return minimum(maximum(ir::call(fn::round, {e[0] * e[1]}) + e[2], e[3]),
                                      e[4]);
                     });
}

Affine affine_of(const Call& c) {
  Builder& builder = c.builder();
  const auto inverse_of = [](const Tensor& scale) {
    const DType dtype = scale.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
    if (scale.is_number()) return Tensor(scale.builder(), 1.0 / ir::cast(scale.at({}), dtype));
    return elementwise({scale}, dtype, dtype, [](const Exprs& e) { return 1.0 / e[0]; });
  };
  if (c.has("scale")) {
    const auto single = [&](std::string_view name) {
      const Tensor value = c.tensor(name);
      return value.is_number() ? value : reshape(value, {});
    };
    const auto* fixed = std::get_if<double>(&c.item("scale"));
    return {single("scale"),
            fixed != nullptr ? Tensor(builder, ir::constant(1 / *fixed, DType::Float32))
                             : inverse_of(single("scale")),
            single("zero_point")};
  }
  const auto spread = [&](std::string_view name) {
    return along_axis(c.tensor(name), c.self(), c.integer("axis"));
  };
  return {spread("scales"), inverse_of(spread("scales")),
          c.has("zero_points") ? spread("zero_points") : Tensor(builder, ir::boolean(false))};
}

}  // namespace

Tensor along_axis(const Tensor& values, const Tensor& x, int64_t axis) {
  require_sizes(values, {x.size(axis)}, "the scales and zero points");
  return reshape(values, replaced(Shape(x.rank(), 1), wrap_axis(axis, x.rank()), x.size(axis)));
}

Tensor quantize(const Tensor& x, const Affine& affine, DType dtype) {
  return quantize_within(x, affine, {x.builder(), ir::lowest(dtype)},
                         {x.builder(), ir::highest(dtype)}, dtype);
}

Tensor dequantize(const Tensor& x, const Affine& affine, DType dtype) {
  return elementwise({x, affine.zero_point, affine.scale}, DType::Float32, dtype,
                     [](const Exprs& e) { return (e[0] - e[1]) * e[2]; });
}

void define_quantization(Registry& r) {
  const auto def = [&](std::string_view form, std::string_view parameters) {
    r.def(
        fmt::format(":quantized_decomposed.quantize_per_{}(input, {}, quant_min, quant_max, dtype)",
                    form, parameters),
        [](const Call& c) {
          return quantize_within(c.self(), affine_of(c), c.tensor("quant_min"),
                                 c.tensor("quant_max"), c.dtype("dtype", DType::Int8));
        });
    r.def(fmt::format(":quantized_decomposed.dequantize_per_{}(input, {}, ~quant_min, ~quant_max, "
                      "~dtype, out_dtype=None)",
                      form, parameters),
          [](const Call& c) {
            return dequantize(c.self(), affine_of(c), c.dtype("out_dtype", DType::Float32));
          });
  };
  for (const char* form : {"tensor.default", "tensor.tensor", "tensor.tensor2"})
    def(form, "scale, zero_point");
  def("channel.default", "scales, zero_points, axis");
}

}  // namespace pumice::ops
