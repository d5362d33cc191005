// Resizing images. Positions are computed in floats as PyTorch does, since rounding picks pixels.
#include <bit>
#include <cmath>

#include "builder/formulas.h"
#include "builder/taps.h"
#include "ops/families.h"
#include "ops/sizes.h"

namespace pumice::ops {
namespace {

/// How one axis is resized.
struct Scaling {
  Index from;
  Index to;
  double factor = 0;  ///< if the call gives one
  bool align_corners = false;

  /// The distance in the input between two neighbours of the result.
  Expr step(DType dtype) const {
    if (!align_corners && factor > 0) return constant(1 / factor, dtype);
    if (align_corners && to.is(1)) return constant(0, dtype);
    const Index a = align_corners ? from - 1 : from;
    const Index b = max(align_corners ? to - 1 : to, 1);
    if (a.is_constant() && b.is_constant())
      return constant(static_cast<double>(a.offset()) / static_cast<double>(b.offset()), dtype);
    return call(libm::div, {from_index(a, dtype), from_index(b, dtype)});
  }

  Expr source(const Index& position, DType dtype) const {
    const Expr at = from_index(position, dtype);
    return align_corners ? step(dtype) * at : step(dtype) * (at + 0.5) - 0.5;
  }
};

/// floor(size * factor), which for a dynamic size must come out the same in integers.
Index scaled_size(const Index& size, double factor) {
  constexpr double kLargest = 1 << 30;
  constexpr int64_t kDenominator = 1024;
  if (!(factor > 0 && factor < kLargest)) fail("a scale factor is {}", factor);
  if (size.is_constant()) {
    const double product = static_cast<double>(size.offset()) * factor;
    return constant(product, DType::Int64)->integer;
  }
  const double numerator = factor * kDenominator;
  if (numerator != std::floor(numerator))
    unsupported("a dynamic size cannot be scaled by {}; give the output size", factor);
  return size * static_cast<int64_t>(numerator) / kDenominator;
}

/// The names of the scales in the overloads that take them one by one.
std::vector<std::string> scale_names(int rank) {
  if (rank == 1) return {"scales"};
  const std::vector<std::string> all{"scales_d", "scales_h", "scales_w"};
  return {all.end() - rank, all.end()};
}

std::vector<Scaling> scalings_of(const Call& c, int rank) {
  const Tensor x = c.self();
  require_rank(x, rank + 2, rank + 2, "the input");
  if (c.has("scale_factors")) rather_fixed(c.builder(), last(x.sizes(), rank));
  std::vector<Scaling> scalings;
  for (int axis = 0; axis < rank; ++axis) {
    Scaling s{.from = x.size(2 + axis), .align_corners = c.flag("align_corners")};
    if (const std::string name = scale_names(rank)[axis]; c.has(name)) s.factor = c.real(name);
    if (c.has("scale_factors")) {
      const auto* factors = std::get_if<List>(&c.item("scale_factors"));
      if (factors == nullptr || count(*factors) != rank)
        fail("there must be {} scale factors", rank);
      const auto* factor = std::get_if<double>(&(*factors)[axis]);
      if (factor == nullptr) unsupported("the scale factors must be fixed numbers");
      s.factor = *factor;
    }
    s.to =
        c.has("output_size") ? c.sizes("output_size", rank)[axis] : scaled_size(s.from, s.factor);
    c.builder().require_le(1, min(s.from, s.to), "the sizes of input and output must be positive");
    scalings.push_back(s);
  }
  return scalings;
}

Shape result_sizes(const Tensor& x, const std::vector<Scaling>& scalings) {
  Shape sizes = first(x.sizes(), 2);
  for (const Scaling& s : scalings) sizes.push_back(s.to);
  return sizes;
}

Index nearest_source(const Scaling& s, const Index& position, bool exact) {
  // Floats divide by a power of two without rounding, so the upsampling that models use is a view.
  const Index times = s.to / s.from;
  if (times.is_constant() && s.from * times == s.to &&
      std::has_single_bit(static_cast<std::uint64_t>(times.offset())) &&
      (s.factor <= 0 || s.factor == static_cast<double>(times.offset()))) {
    return position / times;
  }
  const Expr at = from_index(position, DType::Float32);
  return ir::to_index((exact ? at + 0.5 : at) * s.step(DType::Float32), s.from);
}

/// PyTorch has a second kernel for `nearest`, which takes small images and channels last.
bool takes_second_kernel(const Tensor& x, const std::vector<Scaling>& scalings) {
  constexpr int kSmall = 128;
  if (scalings.size() == 1) return false;
  if (x.strided() && has_format(x, "channels_last") && ir::provably_lt(3, x.size(1))) return true;
  return scalings.size() == 2 && ir::provably_le(scalings[0].to + scalings[1].to, kSmall);
}

Tensor nearest(const Call& c, int rank, bool exact) {
  const Tensor x = c.self();
  std::vector<Scaling> scalings = scalings_of(c, rank);
  // PyTorch chooses among kernels by these, and those round differently.
  rather_fixed(c.builder(),
               joined(last(x.sizes(), rank + 1), last(result_sizes(x, scalings), rank)));
  if (!exact && takes_second_kernel(x, scalings)) {
    // It ignores the factor where the size stays or doubles.
    for (Scaling& s : scalings) s.factor = s.to == s.from || s.to == 2 * s.from ? 0 : s.factor;
  }
  return c.builder().map(result_sizes(x, scalings), x.dtype(), [&](Coords at) {
    for (int axis = 0; axis < rank; ++axis)
      at[2 + axis] = nearest_source(scalings[axis], at[2 + axis], exact);
    return x.at(at);
  });
}

Taps linear_taps(const Scaling& s, const Index& position, DType dtype) {
  if (s.from == s.to) return {{position, constant(1, dtype)}};
  // PyTorch ignores a factor that leaves the size as it is.
  const Expr source = where(ir::in_range(s.from - s.to, 1) & ir::boolean(s.factor > 0),
                            from_index(position, dtype), maximum(s.source(position, dtype), 0));
  const Expr below = call(fn::floor, {source});
  const Index left = ir::to_index(below, s.from);
  const Expr fraction = source - below;
  return {{left, 1 - fraction}, {min(left + 1, s.from - 1), fraction}};
}

Taps cubic_taps(const Scaling& s, const Index& position, DType dtype) {
  const Expr source = s.source(position, dtype);
  const Expr below = call(fn::floor, {source});
  Taps taps;
  for (const Expr& weight : cubic_weights(source - below))
    taps.push_back({ir::to_index(below + (count(taps) - 1), s.from), weight});
  return taps;
}

DType weight_type(const Tensor& x) {
  if (!is_float(x.dtype())) unsupported("only floats can be interpolated, not {}", x.dtype());
  return compute_type(x.dtype());
}

Tensor smooth(const Call& c, int rank, bool cubic) {
  const Tensor x = c.self();
  const std::vector<Scaling> scalings = scalings_of(c, rank);
  return c.builder().map(result_sizes(x, scalings), x.dtype(), [&](const Coords& at) {
    std::vector<Taps> taps(rank);
    for (int axis = 0; axis < rank; ++axis)
      taps[axis] = (cubic ? cubic_taps : linear_taps)(scalings[axis], at[2 + axis], weight_type(x));
    return interpolate(x, first(at, 2), taps);
  });
}

Expr antialias_filter(const Expr& distance, bool cubic) {
  constexpr double kSharpness = -0.5;
  if (!cubic) return maximum(1 - distance, 0);
  return where(distance < 1, cubic_near(distance, kSharpness),
               cubic_far(minimum(distance, 2), kSharpness));
}

/// Resizes one axis with a filter that widens as the image shrinks.
Tensor filter_axis(const Tensor& x, int axis, const Scaling& s, bool cubic) {
  const DType dtype = weight_type(x);
  if (s.from == s.to) return clone(x);
  const int radius = cubic ? 2 : 1;
  const Expr step = s.step(dtype);
  const Index most_steps = step->op == ir::Op::Constant
                               ? Index(constant(std::ceil(step->real), DType::Int64)->integer)
                               : ceil_div(s.from, max(s.to - 1, 1));
  const Shape reach{min(max(most_steps, 1) * 2 * radius + 1, s.from)};
  const Expr width = maximum(step, 1);
  return x.builder().map(replaced(x.sizes(), axis, s.to), x.dtype(), [&](const Coords& at) {
    const Expr center = step * (from_index(at[axis], dtype) + 0.5);
    const Index start = ir::to_index(center - width * radius + 0.5, s.from);
    const auto weighted = [&](const ElementAt& element) {
      return x.builder().sum(reach, dtype, [&](const Coords& offset) {
        const Index place = start + offset[0];
        const Expr distance = call(fn::abs, {(from_index(place, dtype) + 0.5 - center) / width});
        return guard(ir::less(place, s.from) & (distance < radius),
                     element(replaced(at, axis, place)) * antialias_filter(distance, cubic),
                     constant(0, dtype));
      });
    };
    return weighted([&](const Coords& place) { return x.at(place); }) /
           weighted([&](const Coords&) { return constant(1, dtype); });
  });
}

Tensor antialiased(const Call& c, bool cubic) {
  const std::vector<Scaling> scalings = scalings_of(c, 2);
  for (const Scaling& s : scalings) rather_fixed(c.builder(), {s.from, s.to});
  return filter_axis(filter_axis(c.self(), 3, scalings[1], cubic), 2, scalings[0], cubic);
}

void define_both_forms(Registry& r, const std::string& name, int rank, const Build& build) {
  const char* corners = name.find("nearest") == std::string::npos ? ", align_corners" : "";
  std::string scales;
  for (const std::string& scale : scale_names(rank)) scales += fmt::format(", {}=None", scale);
  r.def(fmt::format("{}(self, output_size{}{})", name, corners, scales), build);
  r.def(fmt::format("{}.vec(input, output_size{}, list scale_factors)", name, corners), build);
}

}  // namespace

void define_upsampling(Registry& r) {
  for (const int rank : {1, 2, 3}) {
    define_both_forms(r, fmt::format("upsample_nearest{}d", rank), rank,
                      [rank](const Call& c) { return nearest(c, rank, false); });
    define_both_forms(r, fmt::format("_upsample_nearest_exact{}d", rank), rank,
                      [rank](const Call& c) { return nearest(c, rank, true); });
    const std::array prefixes{"", "bi", "tri"};
    define_both_forms(r, fmt::format("upsample_{}linear{}d", prefixes.at(rank - 1), rank), rank,
                      [rank](const Call& c) { return smooth(c, rank, false); });
  }
  define_both_forms(r, "upsample_bicubic2d", 2, [](const Call& c) { return smooth(c, 2, true); });
  define_both_forms(r, "_upsample_bilinear2d_aa", 2,
                    [](const Call& c) { return antialiased(c, false); });
  define_both_forms(r, "_upsample_bicubic2d_aa", 2,
                    [](const Call& c) { return antialiased(c, true); });
}

}  // namespace pumice::ops
