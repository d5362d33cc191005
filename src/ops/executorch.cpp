// The operators that ExecuTorch adds to PyTorch's: those of its Vulkan delegate, and those of its
// language models.
#include <cfloat>

#include "ops/families.h"
#include "ops/quantization.h"
#include "ops/sizes.h"

namespace pumice::ops {
namespace {

/// `length` positions from `start`, which must all exist.
Tensor stretch_of(const Tensor& x, int64_t axis, const Index& start, const Index& length) {
  const std::string message =
      fmt::format("{} positions from {} do not lie within {}", length, start, x.size(axis));
  x.builder().require_le(0, start, message);
  x.builder().require_le(start + length, x.size(axis), message);
  return narrow(x, wrap_axis(axis, x.rank()), start, length);
}

Tensor in_dtype_of(const Tensor& x, const Tensor& other) {
  return x.dtype() == other.dtype() ? x : convert(x, other.dtype());
}

// Rotary embeddings. Queries and keys are [batch, position, head, width].

/// Turns each pair of neighbours by the angle whose cosine and sine are given for the pair.
Tensor rotate_pairs(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  x.builder().require_equal(x.size(-1) % 2, 0, "the elements left over by pairs and 0");
  const int axis = x.rank() - 1;
  const Shape pairs = replaced(x.sizes(), axis, x.size(-1) / 2);
  const Tensor cosines = expand(cos, pairs);
  const Tensor sines = expand(sin, pairs);
  return x.builder().map(x.sizes(), x.dtype(), [&](const Coords& at) {
    const Coords pair = replaced(at, axis, at[axis] / 2);
    const Expr first = x.at(replaced(at, axis, pair[axis] * 2));
    const Expr second = x.at(replaced(at, axis, pair[axis] * 2 + 1));
    return where(ir::less(at[axis] % 2, 1), first * cosines.at(pair) - second * sines.at(pair),
                 first * sines.at(pair) + second * cosines.at(pair));
  });
}

/// Pairs the two halves of as many elements as the tables are wide, and keeps the rest.
Tensor rotate_halves(const Tensor& x, const Tensor& cos, const Tensor& sin, const Index& start) {
  require_rank(x, 4, 4, "the queries and keys");
  require_rank(cos, 2, 2, "freqs_cos");
  require_sizes(sin, cos.sizes(), "freqs_sin");
  const Index half = cos.size(1) / 2;
  x.builder().require_equal(half * 2, cos.size(1), "the pairs and the width of the tables");
  x.builder().require_le(cos.size(1), x.size(3), "the tables are wider than a head");
  const Tensor cosines = stretch_of(cos, 0, start, x.size(1));
  const Tensor sines = stretch_of(sin, 0, start, x.size(1));
  return x.builder().map(x.sizes(), x.dtype(), [&](const Coords& at) {
    const Expr other = guard(ir::less(at[3], half), -x.at(replaced(at, 3, at[3] + half)),
                             x.at(replaced(at, 3, at[3] - half)));
    return guard(ir::less(at[3], half * 2),
                 x.at(at) * cosines.at({at[1], at[3]}) + other * sines.at({at[1], at[3]}),
                 x.at(at));
  });
}

void define_rotations(Registry& r) {
  r.def(":et_vk.apply_rotary_emb.default(xq, xk, freqs_cos, freqs_sin)", [](const Call& c) {
    const auto table = [&](std::string_view name) {
      return c.tensor(name).rank() == 2 ? unsqueeze(c.tensor(name), 1) : c.tensor(name);
    };
    return List{rotate_pairs(c.tensor("xq"), table("freqs_cos"), table("freqs_sin")),
                rotate_pairs(c.tensor("xk"), table("freqs_cos"), table("freqs_sin"))};
  });
  r.def(":et_vk.apply_rotary_emb_hf.default(xq, xk, freqs_cos, freqs_sin, start_pos)",
        [](const Call& c) {
          const auto turned = [&](std::string_view name) {
            return rotate_halves(c.tensor(name), c.tensor("freqs_cos"), c.tensor("freqs_sin"),
                                 c.has("start_pos") ? c.size("start_pos") : 0);
          };
          return List{turned("xq"), turned("xk")};
        });
  r.def(":et_vk.apply_rotary_emb_interleaved.default(x, freqs_cis)", [](const Call& c) {
    const Tensor x = c.self();
    const Tensor angles = reshape(c.tensor("freqs_cis"), {x.size(-2), x.size(-1) / 2, 2});
    return rotate_pairs(x, select(angles, 2, 0), select(angles, 2, 1));
  });
}

// Attention over caches, which are [batch, position, head, width] too.

/// Writes `values` to the positions that `position` gives for their batch entry and row.
void write_cache(const Tensor& cache, const Tensor& values,
                 const std::function<CheckedIndex(const Coords&)>& position) {
  require_rank(cache, 4, 4, "the cache");
  require_sizes(values, replaced(cache.sizes(), 1, values.size(1)), "the new entries");
  cache.assign(cache.builder().scatter(cache, values.sizes(), [&](const Coords& at) {
    const auto [row, valid] = position(at);
    return Write{replaced(at, 1, row), values.at(at), valid};
  }));
}

void append(const Tensor& cache, const Tensor& values, const Index& start) {
  stretch_of(cache, 1, start, values.size(1));
  write_cache(cache, values,
              [&](const Coords& at) { return CheckedIndex{start + at[1], ir::boolean(true)}; });
}

/// The queries stand at the positions from start_pos on. Without a mask, they see no later key.
Tensor attend(const Call& c, const Tensor& keys, const Tensor& values) {
  const Tensor query = c.self();
  require_rank(query, 4, 4, "the query");
  const Index start = c.size("start_pos");
  const bool causal = c.flag("is_causal");
  if (causal && c.has("attn_mask")) fail("it has a mask and is causal as well");
  Item mask = c.item("attn_mask");
  if (mask.is_none()) {
    stretch_of(keys, 1, start, query.size(1));
    mask = c.builder().map({query.size(1), keys.size(1)}, DType::Bool, [&](const Coords& at) {
      return from_index(at[1]) <= from_index(start + (causal ? at[0] : query.size(1) - 1));
    });
  }
  const auto by_heads = [&](const Tensor& x) { return transpose(in_dtype_of(x, query), 1, 2); };
  return transpose(apply_builtin("aten.scaled_dot_product_attention.default",
                                 {by_heads(query), by_heads(keys), by_heads(values), mask, 0.0,
                                  false, c.item("scale"), true}),
                   1, 2);
}

void define_cached_attention(Registry& r) {
  // The result of an update only keeps it in the graph.
  const auto token = [](const Call& c) { return zeros(c.builder(), {1}, c.self().dtype()); };
  r.def(":llama.update_cache.default(value, cache, start_pos)", [=](const Call& c) {
    append(c.tensor("cache"), c.self(), c.size("start_pos"));
    return token(c);
  });
  r.def(":llama.update_cache_with_indices.default(value, cache, ~start_pos, indices)",
        [=](const Call& c) {
          const Tensor cache = c.tensor("cache");
          const Tensor indices = c.tensor("indices");
          require_sizes(indices, {c.self().size(0), c.self().size(1)}, "the indices");
          write_cache(cache, c.self(), [&](const Coords& at) {
            return c.builder().checked_index(indices.at(first(at, 2)), cache.size(1), false);
          });
          return token(c);
        });
  // ExecuTorch's schemas spell the dropout so.
  constexpr std::string_view kHow = "attn_mask=None, drpout_p=0.0, is_causal=False, scale=None";
  r.def(fmt::format(":llama.custom_sdpa.default(query, key, value, start_pos, {})", kHow),
        [](const Call& c) { return attend(c, c.tensor("key"), c.tensor("value")); });
  r.def(fmt::format(":llama.sdpa_with_kv_cache.default(query, key, value, key_cache, value_cache, "
                    "start_pos, ~seq_len, {})",
                    kHow),
        [](const Call& c) {
          append(c.tensor("key_cache"), c.tensor("key"), c.size("start_pos"));
          append(c.tensor("value_cache"), c.tensor("value"), c.size("start_pos"));
          return attend(c, c.tensor("key_cache"), c.tensor("value_cache"));
        });
}

// Quantized operators are taken apart again, and fold_quantization treats them like any others.
// Their weights, scales and biases may be padded.

/// From the arguments `side`_scale and `side`_zero_point.
Affine affine_named(const Call& c, const std::string& side) {
  const double scale = c.real(side + "_scale");
  const auto number = [&](double x) { return Tensor(c.builder(), constant(x, DType::Float32)); };
  return {number(scale), number(1 / scale), c.tensor(side + "_zero_point")};
}

Tensor real_input(const Call& c) {
  const Affine affine = affine_named(c, "input");
  const Tensor x = c.self();
  return dequantize(is_float(x.dtype()) ? quantize(x, affine, DType::Int8) : x, affine);
}

Tensor relu(const Tensor& x) { return apply_builtin("aten.relu.default", {x}); }

Tensor quantized_output(const Call& c, const Tensor& y) {
  const std::string activation = c.has("activation") ? c.text("activation") : "none";
  if (activation != "none" && activation != "relu")
    unsupported("the activation {} is not supported", activation);
  return quantize(activation == "relu" ? relu(y) : y, affine_named(c, "output"), DType::Int8);
}

Item bias_of(const Call& c, const Index& channels) {
  return c.has("bias") ? Item(stretch_of(c.tensor("bias"), 0, 0, channels)) : Item();
}

Tensor with_scales(const Tensor& quantized, const Tensor& scales, DType dtype = DType::Float32) {
  return dequantize(
      quantized, {.scale = scales, .zero_point = {quantized.builder(), ir::boolean(false)}}, dtype);
}

Tensor scaled_along(const Call& c, const Tensor& quantized, int axis) {
  const Tensor scales = stretch_of(c.tensor("weight_scales"), 0, 0, quantized.size(axis));
  return with_scales(quantized, along_axis(scales, quantized, axis));
}

Tensor linear(const Call& c, const Tensor& x, const Tensor& weight) {
  return apply_builtin("aten.linear.default", {x, weight, bias_of(c, weight.size(0))});
}

/// The scales are [groups, rows].
Tensor linear_by_groups(const Call& c, const Tensor& x) {
  const Tensor quantized =
      stretch_of(unpack_codes(c.tensor("weights"), 4, First::Low), 1, 0, x.size(-1));
  const Tensor scales =
      transpose(stretch_of(c.tensor("weight_scales"), 1, 0, quantized.size(0)), 0, 1);
  return linear(
      c, x,
      with_scales(quantized, by_blocks(scales, quantized, {1, c.size("group_size")}), x.dtype()));
}

/// The input is quantized with a scale and a zero point for each of its rows.
Tensor linear_with_dynamic_input(const Call& c) {
  const Tensor x = c.self();
  const Shape row = replaced(Shape(x.rank(), 1), wrap_axis(-1, x.rank()), x.size(-1));
  const auto by_rows = [&](std::string_view name) { return by_blocks(c.tensor(name), x, row); };
  const Tensor scale = by_rows("input_scales");
  const Tensor zero = by_rows("input_zp");
  const Tensor quantized = apply_builtin("torchao.quantize_affine.default",
                                         {x, List(x.rank(), Index(1)), scale, zero, DType::Int8});
  return linear_by_groups(c,
                          dequantize(quantized, {.scale = scale, .zero_point = zero}, x.dtype()));
}

enum class Kind : std::uint8_t { Plain, Depthwise, Transposed };

/// Weights are [outputs, height * width * inputs], or if depthwise [height, width, outputs].
Tensor convolve_codes(const Call& c, Kind kind) {
  const Tensor x = real_input(c);
  const Shape window = c.sizes("kernel_size", 2);
  const Index groups = c.size("groups");
  c.builder().require_le(1, groups, "groups must be positive");
  Tensor quantized = c.tensor("weights");
  const int rank = kind == Kind::Depthwise ? 3 : 2;
  require_rank(quantized, rank, rank, "the weights");
  if (kind == Kind::Depthwise)
    quantized = transpose(
        reshape(stretch_of(quantized, 2, 0, groups), {ir::product(window), groups}), 0, 1);
  const Index ins = x.size(-3) / groups;
  const Index outs = quantized.size(0);
  quantized = reshape(stretch_of(quantized, 1, 0, ir::product(window) * ins),
                      {groups, outs / groups, window[0], window[1], ins});
  const bool transposed = kind == Kind::Transposed;
  quantized = transposed
                  ? reshape(permute(quantized, {0, 4, 1, 2, 3}),
                            joined({groups * ins, outs / groups}, window))
                  : reshape(permute(quantized, {0, 1, 4, 2, 3}), joined({outs, ins}, window));
  return quantized_output(
      c, apply_builtin("aten.convolution.default",
                       {x, scaled_along(c, quantized, transposed ? 1 : 0), bias_of(c, outs),
                        c.item("stride"), c.item("padding"), c.item("dilation"), transposed,
                        transposed ? c.item("output_padding") : Item(Index(0)), groups}));
}

void define_quantized(Registry& r) {
  const auto def = [&](std::string_view name, const std::string& parameters, const Build& build) {
    r.def(fmt::format(":et_vk.{}.default({})", name, parameters), build);
  };
  def("linear_qcs4w", "self, weight, scales", [](const Call& c) {
    const Tensor quantized =
        stretch_of(unpack_codes(c.tensor("weight"), 4, First::High), 1, 0, c.self().size(-1));
    return apply_builtin("aten._weight_int8pack_mm.default",
                         {c.self(), quantized, c.item("scales")});
  });
  def("linear_q4gsw", "self, weights, weight_scales, group_size, bias=None",
      [](const Call& c) { return linear_by_groups(c, c.self()); });
  def("linear_dq8ca_q4gsw",
      "input, input_scales, input_zp, weights, ~weight_sums, weight_scales, group_size, bias=None",
      linear_with_dynamic_input);
  def("embedding_q4gsw", "weight, weight_scales, group_size, indices, is_linear_weight=False",
      [](const Call& c) {
        const Tensor quantized =
            unpack_codes(c.self(), 4, c.flag("is_linear_weight") ? First::Low : First::High);
        const Tensor scales = c.tensor("weight_scales");
        const Tensor table = with_scales(
            quantized, by_blocks(scales, quantized, {1, c.size("group_size")}), scales.dtype());
        return apply_builtin("aten.embedding.default", {table, c.tensor("indices")});
      });

  const std::string weights =
      "x, input_scale, input_zero_point, weights, ~weight_sums, weight_scales, ";
  const std::string out = "output_scale, output_zero_point";
  const auto int8_linear = [](const Call& c) {
    const Tensor quantized = stretch_of(c.tensor("weights"), 1, 0, c.self().size(-1));
    return linear(c, real_input(c), scaled_along(c, quantized, 0));
  };
  def("linear_q8ta_q8csw", weights + "bias=None", int8_linear);
  for (const char* name : {"q8ta_linear", "q8ta_linear_gemv"}) {
    def(name, weights + out + ", bias=None, activation='none'",
        [=](const Call& c) { return quantized_output(c, int8_linear(c)); });
  }
  for (const auto& [ending, kind] : {std::pair("", Kind::Plain),
                                     {"_pw", Kind::Plain},
                                     {"_dw", Kind::Depthwise},
                                     {"_transposed", Kind::Transposed}}) {
    def(fmt::format("q8ta_conv2d{}", ending),
        fmt::format("{}{}, bias, kernel_size, stride, padding, {}dilation, groups, activation",
                    weights, out, kind == Kind::Transposed ? "output_padding, " : ""),
        [kind](const Call& c) { return convolve_codes(c, kind); });
  }
  def("q8ta_add",
      "input_a, input_b, input_a_scale, input_a_zero_point, input_b_scale, input_b_zero_point, " +
          out + ", alpha",
      [](const Call& c) {
        const auto real = [&](const char* name) {
          return dequantize(c.tensor(name), affine_named(c, name));
        };
        return quantized_output(
            c,
            apply_builtin("aten.add.Tensor", {real("input_a"), real("input_b"), c.real("alpha")}));
      });
  const std::string sole = "input, input_scale, input_zero_point, ";
  def("q8ta_relu", sole + out,
      [](const Call& c) { return quantized_output(c, relu(real_input(c))); });
  def("q8ta_pixel_shuffle", sole + "output_inv_scale, output_zero_point, upscale_factor",
      [](const Call& c) {
        const Tensor y =
            apply_builtin("aten.pixel_shuffle.default", {real_input(c), c.item("upscale_factor")});
        return quantize(
            y,
            {.inverse = c.tensor("output_inv_scale"), .zero_point = c.tensor("output_zero_point")},
            DType::Int8);
      });
}

}  // namespace

void define_executorch(Registry& r) {
  define_rotations(r);
  define_cached_attention(r);
  define_quantized(r);
  r.def(":et_vk.prepack.default(x)", [](const Call& c) { return c.self(); });
  r.def(
      ":et_vk.conv_with_clamp.default(input, weight, bias, stride, padding, dilation, transposed, "
      "output_padding, groups, output_min, output_max)",
      [](const Call& c) {
        List arguments(c.all().begin(), c.all().end() - 2);
        arguments[0] = c.self();
        const Tensor y = apply_builtin("aten.convolution.default", arguments);
        return elementwise({y}, y.dtype(), y.dtype(), [&](const Exprs& x) {
          const Expr raised = c.has("output_min") ? maximum(x[0], c.real("output_min")) : x[0];
          const bool capped = c.has("output_max") && c.real("output_max") <= FLT_MAX;
          return capped ? minimum(raised, c.real("output_max")) : raised;
        });
      });
  r.def(":et_vk.rms_norm.default(x, weight, eps)", [](const Call& c) {
    // The exporter takes any factor after the norm for its weight.
    const Tensor x = c.self();
    const Tensor weight = c.tensor("weight");
    const bool own = weight.sizes() == Shape{x.size(-1)};
    const Tensor y = apply_builtin(
        "aten.rms_norm.default", {x, List{x.size(-1)}, own ? Item(weight) : Item(), c.real("eps")});
    return own ? y : in_dtype_of(apply_builtin("aten.mul.Tensor", {y, weight}), x);
  });
  r.def(":et_vk.sdpa.default(q, k, v, attn_mask=None, scale=None)", [](const Call& c) {
    return apply_builtin(
        "aten.scaled_dot_product_attention.default",
        {c.self(), c.item("k"), c.item("v"), c.item("attn_mask"), 0.0, false, c.item("scale")});
  });
  r.def(":et_vk.select_as_symint.default(x, dim, index)", [](const Call& c) {
    return read_integer(
        apply_builtin("aten.select.int", {c.self(), c.item("dim"), c.item("index")}));
  });
  r.def(":et_vk.grid_priors.default(self, stride, offset)", [](const Call& c) {
    const Shape grid{c.self().size(-2), c.self().size(-1)};
    return c.builder().map({ir::product(grid), 2}, DType::Float32, [&](const Coords& at) {
      const Coords point = ir::unflatten(at[0], grid);
      const Expr step = where(ir::less(at[1], 1), from_index(point[1], DType::Float32),
                              from_index(point[0], DType::Float32));
      return (step + c.real("offset")) * c.real("stride");
    });
  });
}

}  // namespace pumice::ops
