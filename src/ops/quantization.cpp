// Real numbers as integers with a scale and a zero point.
#include "ops/quantization.h"

#include <cfloat>
#include <cmath>

#include "builder/reduction.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

Tensor quantize_within(const Tensor& x, const Affine& affine, const Tensor& lowest,
                       const Tensor& highest, DType dtype) {
  if (!is_float(x.dtype())) fail("only floats can be quantized, not {}", x.dtype());
  if (!is_integer(dtype)) fail("nothing can be quantized to {}", dtype);
  return elementwise({x, affine.inverse, affine.zero_point, lowest, highest}, DType::Float32, dtype,
                     [dtype](const Exprs& e) {
                       const Expr whole =
                           minimum(maximum(call(fn::round, {e[0] * e[1]}) + e[2], e[3]), e[4]);
                       if (dtype != DType::Int32) return whole;
                       // As a float, the largest int32 is one more.
                       return where(whole >= 0x1p31, ir::highest(dtype), cast(whole, dtype));
                     });
}

Affine affine_of(const Call& c) {
  Builder& builder = c.builder();
  const auto inverse_of = [](const Tensor& scale) {
    const DType dtype = scale.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
    if (scale.is_number()) return Tensor(scale.builder(), 1.0 / cast(scale.at({}), dtype));
    return elementwise({scale}, dtype, dtype, [](const Exprs& e) { return 1.0 / e[0]; });
  };
  if (c.has("scale")) {
    const auto single = [&](std::string_view name) {
      const Tensor value = c.tensor(name);
      return value.is_number() ? value : reshape(value, {});
    };
    const auto* fixed = std::get_if<double>(&c.item("scale"));
    return {single("scale"),
            fixed != nullptr ? Tensor(builder, constant(1 / *fixed, DType::Float32))
                             : inverse_of(single("scale")),
            single("zero_point")};
  }
  const auto spread = [&](std::string_view name) {
    return along_axis(c.tensor(name), c.self(), c.integer("axis"));
  };
  return {spread("scales"), inverse_of(spread("scales")),
          c.has("zero_points") ? spread("zero_points") : Tensor(builder, ir::boolean(false))};
}

Tensor zero_or(const Call& c, std::string_view name, const Tensor& x, const Shape& block) {
  if (!c.has(name) || c.tensor(name).numel().is(0)) return {c.builder(), ir::boolean(false)};
  return by_blocks(c.tensor(name), x, block);
}

Shape block_counts(const Tensor& x, const Shape& block) {
  if (count(block) != x.rank()) fail("a block has rank {}, not {}", block.size(), x.rank());
  Shape counts;
  for (int axis = 0; axis < x.rank(); ++axis) {
    x.builder().require_le(1, block[axis], "a block is empty");
    counts.push_back(block[axis] == x.size(axis) ? 1 : x.size(axis) / block[axis]);
    x.builder().require_equal(counts.back() * block[axis], x.size(axis), "the blocks and the size");
  }
  return counts;
}

/// A block of `length` elements along the last axis.
Shape within_row(const Tensor& x, const Index& length) {
  return replaced(Shape(x.rank(), 1), wrap_axis(-1, x.rank()), length);
}

struct Limits {
  double lowest;
  double highest;
};

Limits limits_of(const Call& c, DType dtype) {
  if (!is_integer(dtype)) fail("nothing can be quantized to {}", dtype);
  const auto limit = [&](std::string_view name, const Expr& otherwise) {
    return c.has(name) ? c.real(name) : static_cast<double>(otherwise->integer);
  };
  return {limit("quant_min", ir::lowest(dtype)), limit("quant_max", ir::highest(dtype))};
}

/// Unless it is `shifted_first`, a number is rounded before the zero point is added.
Tensor quantize_blocks(const Tensor& x, const Tensor& scale, const Tensor& zero, Limits limits,
                       DType dtype, bool shifted_first) {
  if (!is_float(x.dtype())) fail("only floats can be quantized, not {}", x.dtype());
  return elementwise({x, scale, zero}, DType::Float32, dtype, [&](const Exprs& e) {
    const Expr steps = e[0] * (1 / e[1]);
    const Expr quantized =
        shifted_first ? call(fn::round, {steps + e[2]}) : call(fn::round, {steps}) + e[2];
    return minimum(maximum(quantized, limits.lowest), limits.highest);
  });
}

struct Choice {
  std::string mapping = "ASYMMETRIC";
  Limits limits;
  double least_scale;
  DType scale_dtype = DType::Float64;
  DType zero_dtype = DType::Int64;
};

/// The scale and the zero point that span each block, with the shape `sizes`.
List choose_parameters(const Tensor& x, const Shape& block, const Shape& sizes, const Choice& how) {
  if (!is_float(x.dtype())) fail("only floats can be quantized, not {}", x.dtype());
  const bool symmetric = how.mapping != "ASYMMETRIC";
  if (symmetric && how.mapping != "SYMMETRIC" && how.mapping != "SYMMETRIC_NO_CLIPPING_ERR")
    unsupported("there is no mapping {}", how.mapping);
  const Shape counts = block_counts(x, block);
  const Tensor blocks = x.view(joined(counts, block), [&](const Coords& at) {
    Coords source;
    for (int i = 0; i < x.rank(); ++i) source.push_back(at[i] * block[i] + at[x.rank() + i]);
    return source;
  });
  const Reduction over(x.builder(), blocks.sizes(), axis_range(x.rank(), blocks.rank()), false);
  const ElementAt least = over.extreme(fn::min, x.dtype(), elements_of(blocks));
  const ElementAt greatest = over.extreme(fn::max, x.dtype(), elements_of(blocks));
  const auto [lowest, highest] = how.limits;
  const auto parameters = [&](const Coords& at) {
    const Expr low = minimum(least(at), 0);
    const Expr high = maximum(greatest(at), 0);
    Expr scale = (symmetric ? maximum(-low, high) * 2 : high - low) / (highest - lowest);
    if (how.mapping == "SYMMETRIC_NO_CLIPPING_ERR") scale = maximum(low / lowest, high / highest);
    scale = maximum(scale, how.least_scale);
    if (symmetric)
      return std::pair(scale, constant(std::trunc((highest + lowest + 1) / 2), low->dtype));
    return std::pair(scale, minimum(lowest - call(fn::round, {low / scale}), highest));
  };
  const Tensor scale =
      over.finish(how.scale_dtype, [&](const Coords& at) { return parameters(at).first; });
  const Tensor zero =
      over.finish(how.zero_dtype, [&](const Coords& at) { return parameters(at).second; });
  return {reshape(scale, sizes), reshape(zero, sizes)};
}

List choose_affine(const Call& c) {
  const Tensor x = c.self();
  const Shape block = c.sizes("block_size");
  const std::string& mapping = c.text("mapping_type");
  Shape sizes = block_counts(x, block);
  for (int axis = x.rank() - 1; axis >= 0 && !c.flag("keepdim"); --axis)
    if (block[axis] == x.size(axis) && !block[axis].is(1)) sizes = removed(sizes, axis);
  const double smallest_normal = x.dtype() == DType::Float16 ? 0x1p-14 : FLT_MIN;
  return choose_parameters(
      x, block, sizes,
      {mapping, limits_of(c, c.dtype("target_dtype", DType::Int8)),
       c.has("eps") ? c.real("eps") : smallest_normal, c.dtype("scale_dtype", x.dtype()),
       c.dtype("zero_point_dtype", mapping == "ASYMMETRIC" ? DType::Int32 : x.dtype())});
}

Tensor quantized_embedding(const Call& c, int bits) {
  const Tensor scales = c.tensor("weight_scales");
  Tensor quantized = c.self();
  if (bits < 8) quantized = unpack_codes(quantized, bits, bits == 4 ? First::High : First::Low);
  require_rank(quantized, 2, 2, "the weight");
  const Shape block{1, quantized.size(1) / (scales.rank() == 2 ? scales.size(1) : 1)};
  const Tensor table =
      dequantize(quantized,
                 {.scale = by_blocks(scales, quantized, block),
                  .zero_point = zero_or(c, "weight_zero_points", quantized, block)},
                 c.dtype("dtype", scales.dtype()));
  return apply_builtin("aten.embedding.default", {table, c.tensor("indices")});
}

void define_by_blocks(Registry& r) {
  r.def(
      ":torchao.quantize_affine.default(input, block_size, scale, zero_point, output_dtype, "
      "quant_min=None, quant_max=None)",
      [](const Call& c) {
        const Shape block = c.sizes("block_size");
        const DType dtype = c.dtype("output_dtype", DType::Int8);
        return quantize_blocks(c.self(), by_blocks(c.tensor("scale"), c.self(), block),
                               zero_or(c, "zero_point", c.self(), block), limits_of(c, dtype),
                               dtype, false);
      });
  r.def(
      ":torchao.dequantize_affine.default(input, block_size, scale, zero_point, ~input_dtype, "
      "~quant_min=None, ~quant_max=None, output_dtype=None)",
      [](const Call& c) {
        const Shape block = c.sizes("block_size");
        return dequantize(c.self(),
                          {.scale = by_blocks(c.tensor("scale"), c.self(), block),
                           .zero_point = zero_or(c, "zero_point", c.self(), block)},
                          c.dtype("output_dtype", DType::Float32));
      });
  r.def(
      ":torchao.choose_qparams_affine.default(input, mapping_type, block_size, target_dtype, "
      "quant_min=None, quant_max=None, eps=None, scale_dtype=None, zero_point_dtype=None, "
      "keepdim=False)",
      choose_affine);

  const auto def = [&](std::string_view schema, const Build& build) {
    r.def(fmt::format(":quantized_decomposed.{}", schema), build);
  };
  def("choose_qparams.tensor(input, quant_min, quant_max, eps, dtype)", [](const Call& c) {
    return choose_parameters(
        c.self(), c.self().sizes(), {1},
        {.limits = limits_of(c, c.dtype("dtype", DType::Int8)), .least_scale = c.real("eps")});
  });
  def("choose_qparams_per_token_asymmetric.default(input, ~dtype)", [](const Call& c) {
    const Shape row = within_row(c.self(), c.self().size(-1));
    return choose_parameters(c.self(), row, block_counts(c.self(), row),
                             {.limits = {-128, 127}, .least_scale = FLT_EPSILON});
  });
  def("quantize_per_token.default(input, scales, zero_points, quant_min, quant_max, dtype)",
      [](const Call& c) {
        const DType dtype = c.dtype("dtype", DType::Int8);
        return quantize_blocks(c.self(), c.tensor("scales"), c.tensor("zero_points"),
                               limits_of(c, dtype), dtype, true);
      });
  def("dequantize_per_token.default(input, scales, zero_points, ~quant_min, ~quant_max, ~dtype, "
      "output_dtype)",
      [](const Call& c) {
        return dequantize(c.self(),
                          {.scale = c.tensor("scales"), .zero_point = c.tensor("zero_points")},
                          c.dtype("output_dtype", DType::Float32));
      });
  def("dequantize_per_channel_group.default(input, scales, zero_points, ~quant_min, ~quant_max, "
      "~dtype, group_size, output_dtype)",
      [](const Call& c) {
        const Shape group = within_row(c.self(), min(c.size("group_size"), c.self().size(-1)));
        return dequantize(c.self(),
                          {.scale = by_blocks(c.tensor("scales"), c.self(), group),
                           .zero_point = zero_or(c, "zero_points", c.self(), group)},
                          c.dtype("output_dtype", DType::Float32));
      });
  for (const int bits : {2, 4, 8}) {
    for (const bool typed : {false, true}) {
      def(fmt::format("embedding_{}.{}(weight, weight_scales, weight_zero_points, "
                      "~weight_quant_min, ~weight_quant_max, indices{})",
                      bits == 8 ? "byte" : fmt::format("{}bit", bits), typed ? "dtype" : "default",
                      typed ? ", dtype=None" : ""),
          [bits](const Call& c) { return quantized_embedding(c, bits); });
    }
  }
  r.def("_weight_int8pack_mm(self, mat2, scales)", [](const Call& c) {
    const Tensor quantized = c.tensor("mat2");
    require_rank(quantized, 2, 2, "mat2");
    const Affine by_row{.scale = along_axis(c.tensor("scales"), quantized, 0),
                        .zero_point = {c.builder(), ir::boolean(false)}};
    return matmul(c.self(), transpose(dequantize(quantized, by_row, c.self().dtype()), 0, 1));
  });
}

}  // namespace

Tensor by_blocks(const Tensor& values, const Tensor& x, const Shape& block) {
  const Shape counts = block_counts(x, block);
  return reshape(values, counts).view(x.sizes(), [&](Coords at) {
    for (int axis = 0; axis < x.rank(); ++axis)
      at[axis] = counts[axis].is(1) ? 0 : at[axis] / block[axis];
    return at;
  });
}

Tensor unpack_codes(const Tensor& packed, int bits, First first) {
  require_rank(packed, 2, 2, "the packed weight");
  if (packed.dtype() != DType::UInt8) fail("the packed weight is {}, not uint8", packed.dtype());
  const int per_byte = 8 / bits;
  const Shape sizes{packed.size(0), packed.size(1) * per_byte};
  return packed.builder().map(sizes, DType::Int8, [&](const Coords& at) {
    const Index place = first == First::Low ? at[1] % per_byte : per_byte - 1 - at[1] % per_byte;
    Expr byte = packed.at({at[0], at[1] / per_byte});
    for (int i = 1; i < per_byte; ++i) byte = where(ir::less(place, i), byte, byte / (1 << bits));
    return (byte & ((1 << bits) - 1)) - (1 << (bits - 1));
  });
}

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
  define_by_blocks(r);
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
