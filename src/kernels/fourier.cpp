// The hooks of fourier.glsl, and how it divides its work.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "ir/analysis.h"
#include "kernels/kernels.h"

namespace pumice::kernels {
namespace {

using Radices = std::vector<int64_t>;

/// The fewest factors of up to `most`, and of those the most even. A prime may be larger.
Radices radices_of(int64_t length, int64_t most) {
  if (length == 1) return {};
  const auto key = [](const Radices& all) {
    return std::pair(all.size(), std::accumulate(all.begin(), all.end(), int64_t{0}));
  };
  Radices best;
  for (int64_t radix = 2; radix <= most || best.empty(); ++radix) {
    if (length % radix != 0) continue;
    Radices all = radices_of(length / radix, most);
    all.push_back(radix);
    if (best.empty() || key(all) < key(best)) best = std::move(all);
  }
  std::ranges::sort(best, std::greater{});
  return best;
}

struct Point {
  Expr real;
  Expr imaginary;
};

// A difference would be `precise`, which keeps the driver from fusing it with a product.
Point operator+(const Point& a, const Point& b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}
Point operator-(const Point& a) { return {-a.real, -a.imaginary}; }
Point operator*(const Point& a, double factor) { return {a.real * factor, a.imaginary * factor}; }
Point clockwise(const Point& a) { return {a.imaginary, -a.real}; }
double angle_of(int64_t k, int64_t n) {
  return 2 * std::numbers::pi * static_cast<double>(k % n) / static_cast<double>(n);
}

/// `a` after k of n steps around the circle, clockwise.
Point turned(const Point& a, int64_t k, int64_t n) {
  if (k == 0) return a;
  if (4 * k == n) return clockwise(a);
  if (2 * k == n) return -a;
  return a * std::cos(angle_of(k, n)) + clockwise(a) * std::sin(angle_of(k, n));
}

/// Frequencies k and n - k share their sums.
std::vector<Point> transform_of_prime(const std::vector<Point>& x) {
  const int n = count(x);
  if (n == 2) return {x[0] + x[1], x[0] + -x[1]};
  std::vector<Point> y(n, x[0]);
  for (int k = 1; 2 * k < n; ++k) {
    y[0] = y[0] + (x[k] + x[n - k]);
    Point even = x[0];
    std::optional<Point> odd;
    for (int64_t j = 1; 2 * j < n; ++j) {
      even = even + (x[j] + x[n - j]) * std::cos(angle_of(j * k, n));
      const Point term = clockwise(x[j] + -x[n - j]) * std::sin(angle_of(j * k, n));
      odd = odd ? *odd + term : term;
    }
    y[k] = even + odd.value();
    y[n - k] = even + -odd.value();
  }
  return y;
}

std::vector<Point> transform_of(const std::vector<Point>& x) {
  const int64_t n = count(x);
  int64_t width = n % 4 == 0 && n > 4 ? 4 : 2;
  while (n % width != 0) ++width;
  if (width == n) return transform_of_prime(x);
  const int64_t height = n / width;
  std::vector<std::vector<Point>> rows(height);
  for (int64_t j = 0; j < width; ++j) {
    std::vector<Point> column;
    for (int64_t i = 0; i < height; ++i) column.push_back(x[i * width + j]);
    for (int64_t k = 0; const Point& point : transform_of(column)) {
      rows[k].push_back(turned(point, j * k, n));
      ++k;
    }
  }
  std::vector<Point> y(n);
  for (int64_t k = 0; k < height; ++k)
    for (int64_t j = 0; const Point& point : transform_of(rows[k])) y[k + height * j++] = point;
  return y;
}

class Transform {
 public:
  explicit Transform(Shader& shader)
      : shader_(shader),
        value_(shader.value()),
        op_(*value_.as<ir::Fourier>()),
        dtype_(op_.real->dtype),
        length_(extent_of(op_.point).value()),
        row_sizes_(value_.sizes),
        row_axes_(value_.layout.order) {
    row_sizes_[op_.axis] = op_.stride;
    std::erase(row_axes_, value_.rank() - 1);
    rows_ = ir::product(ir::pick(row_sizes_, row_axes_));
  }

  Dispatch generate() && {
    const Capabilities& caps = shader_.caps();
    const auto width = static_cast<int64_t>(item_size(dtype_));
    // Where a workgroup shares out the registers, fewer threads have more of them.
    const int refusals = shader_.allowance().refusals;
    const bool lean = caps.compiles_slowly || refusals > 0 || width > 4;
    const int64_t usual = caps.registers >= 128 ? 20 : 16;
    const Radices radices = radices_of(length_, refusals > 2 ? 4 : (lean ? 8 : usual));
    const int64_t most_threads =
        std::min(caps.invocations, refusals > 1 && refusals != 4 ? 256 : 512);
    const int64_t row_threads = std::min(length_ / radices[0], most_threads);
    const bool across_first = loads_across();
    const bool across_last = radices.size() == 1 ? across_first : stores_across();
    // Eight rows side by side take whole sectors of memory, even as reals.
    const int64_t wanted =
        std::max<int64_t>(default_threads(caps) / row_threads, across_first || across_last ? 8 : 1);
    // So a pass across the rows meets each bank of shared memory once.
    const int64_t pitch = (length_ + length_ / 32 + 7) / 8 * 8 | 4;
    int64_t local_rows = std::max<int64_t>(
        1, std::min({wanted, most_threads / row_threads, caps.shared_bytes / width / pitch}));
    if (across_first || across_last)
      local_rows = static_cast<int64_t>(std::bit_floor<std::uint64_t>(local_rows));

    int64_t own_points = 0;
    for (const int64_t radix : radices)
      own_points = std::max(own_points, ceil_div(length_ / radix, row_threads) * radix);
    shader_.define("REAL", shader_.type(dtype_));
    shader_.define("PAIR", dtype_ == DType::Float64 ? "dvec2" : "vec2");
    shader_.define("ROWS", shader_.uniform(rows_));
    shader_.define("LENGTH", length_);
    shader_.define("LOCAL_ROWS", local_rows);
    shader_.define("ROW_THREADS", row_threads);
    shader_.define("PITCH", radices.size() == 1 ? 1 : pitch);
    shader_.define("OWN_POINTS", own_points);
    shader_.define("PASSES", passes(radices, across_first, across_last));
    define_load();
    define_store();
    for (const int64_t radix : std::set(radices.begin(), radices.end())) define_butterfly(radix);
    Dispatch dispatch = std::move(shader_).finish(
        "fourier", static_cast<int>(local_rows * row_threads), ceil_div(rows_, local_rows));
    dispatch.label = fmt::format("fourier {} x {}, {} passes", rows_, length_, radices.size());
    return dispatch;
  }

 private:
  static std::string passes(const Radices& radices, bool across_first, bool across_last) {
    const auto across = [&](int pass) {
      return pass == 0 ? across_first : pass + 1 == count(radices) && across_last;
    };
    std::string text = fmt::format("FIRST({}, {})", radices[0], across(0));
    int64_t span = 1;
    for (int pass = 1; pass < count(radices); ++pass) {
      text += fmt::format(" EXCHANGE({0}, {1}, {2}, {3}, {4}) NEXT({3}, {5}, {4})",
                          radices[pass - 1], span, across(pass - 1), radices[pass], across(pass),
                          span * radices[pass - 1]);
      span *= radices[pass - 1];
    }
    return text + fmt::format(" LAST({}, {})", radices.back(), across_last);
  }

  ir::Coords coords_of(const Index& row, const Index& frequency) const {
    ir::Coords coords(value_.rank());
    ir::spread(row, row_sizes_, row_axes_, coords);
    coords[op_.axis] = coords[op_.axis] + frequency * op_.stride;
    return coords;
  }

  Expr input(const Expr& part, const Index& row, const Index& point) const {
    return ir::bind(ir::at(part, coords_of(row, 0)), op_.point, point);
  }

  Index any_row() const { return Index::var(shader_.graph().next_var, rows_); }
  bool rows_adjoin(const Index& address) const {
    const int64_t step = rows_.is(1) ? 0 : std::abs(ir::step_of(address, any_row()));
    return step != 0 && step < std::abs(ir::step_of(address, op_.point));
  }
  bool loads_across() const {
    const ir::Graph& graph = shader_.graph();
    const auto load = ir::dominant_load(graph, input(op_.real, any_row(), op_.point));
    return load && !graph[(*load)->value].layout.is_texture() && rows_adjoin(graph.address(*load));
  }
  bool stores_across() const {
    return rows_adjoin(value_.layout.address(value_.sizes, coords_of(any_row(), op_.point)));
  }

  void define_load() {
    Hook hook(shader_, "PAIR load(int row, int point)");
    const Index row = hook.variable("row", rows_);
    const Index point = hook.variable("point", length_);
    const std::string real = hook.value(input(op_.real, row, point));
    hook.finish(fmt::format("PAIR({}, {})", real, hook.value(input(op_.imaginary, row, point))));
  }

  void define_store() {
    Hook hook(shader_, "void store(int row, int frequency, PAIR value)");
    const Index row = hook.variable("row", rows_);
    ir::Coords coords = coords_of(row, hook.variable("frequency", length_));
    std::vector<codegen::Lane> lanes;
    for (int64_t part = 0; part < value_.sizes.back().value(); ++part) {
      coords.back() = part;
      const Expr computed = hook.named(fmt::format("value[{}]", part), dtype_);
      lanes.push_back({coords,
                       ir::at(ir::replace(value_.body(), ir::result(dtype_), computed), coords),
                       ir::less(coords[op_.axis], value_.sizes[op_.axis])});
    }
    hook.store(lanes);
    hook.finish();
  }

  void define_butterfly(int64_t radix) {
    Hook hook(shader_, fmt::format("void butterfly_{0}(inout PAIR points[{0}])", radix));
    hook.line(fmt::format("PAIR given[{}] = points;", radix));
    std::vector<Point> points;
    for (int64_t i = 0; i < radix; ++i) {
      points.push_back({hook.named(fmt::format("given[{}].x", i), dtype_),
                        hook.named(fmt::format("given[{}].y", i), dtype_)});
    }
    for (int i = 0; const Point& point : transform_of(points)) {
      const std::string real = hook.value(point.real);
      hook.line(fmt::format("points[{}] = PAIR({}, {});", i++, real, hook.value(point.imaginary)));
    }
    hook.finish();
  }

  Shader& shader_;
  const ir::Value& value_;
  const ir::Fourier& op_;
  DType dtype_;
  int64_t length_;
  ir::Shape row_sizes_;
  std::vector<int> row_axes_;
  Index rows_;
};

}  // namespace

Dispatch fourier(Shader shader) { return Transform(shader).generate(); }

}  // namespace pumice::kernels
