// A long Fourier transform as a matrix: its columns are transformed, turned, and then its rows.
#include <algorithm>
#include <bit>

#include "ir/analysis.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// The kernel holds one part of each point in shared memory, with some padding.
int64_t longest_transform(DType dtype, const Capabilities& caps) {
  // All points are in registers too, and a mobile GPU has few.
  const int64_t most_points = caps.multiprocessor.register_words > 1 << 15 ? 8192 : 2048;
  const auto width = static_cast<int64_t>(item_size(dtype));
  return std::min(
      {most_points, caps.shared_bytes / width * 15 / 16, 64 / width * caps.invocations});
}

/// Leaves the rows to the transform `id`, and adds that of the columns.
void split(Graph& graph, ValueId id) {
  Value columns = graph[id];
  const Fourier whole = *columns.as<Fourier>();
  const int64_t length = extent_of(whole.point).value();
  int64_t height = 1;
  for (int64_t divisor = 2; divisor * divisor <= length; ++divisor)
    if (length % divisor == 0) height = divisor;
  const int64_t width = length / height;
  const DType dtype = whole.real->dtype;
  const int axis = whole.axis;

  columns = {
      .dtype = dtype, .sizes = columns.sizes, .role = columns.role, .origin = columns.origin};
  columns.sizes[axis] = length * whole.stride;
  columns.sizes.back() = 2;
  const Coords own = axes_of(columns.sizes);
  const Index down = graph.new_var(height);
  const Index column = own[axis] % (width * whole.stride) / whole.stride;
  const auto moved = [&](const Expr& part) {
    return ir::bind(at(part, own), whole.point, down * width + column);
  };
  columns.primitive = Fourier{
      moved(whole.real), moved(whole.imaginary), result(dtype), down, axis, width * whole.stride};
  const ValueId first = graph.add(std::move(columns));

  Fourier& rows = *graph[id].as<Fourier>();
  rows.point = graph.new_var(width);
  rows.stride = height * whole.stride;
  Coords place = axes_of(graph[id].sizes);
  const Index row = place[axis] % rows.stride / whole.stride;
  place[axis] = (row * width + rows.point) * whole.stride + place[axis] % whole.stride;
  const auto part = [&](int which) {
    place.back() = which;
    return load(first, dtype, place);
  };
  const Expr turns = from_index(row * rows.point, dtype) / static_cast<double>(length);
  const Expr cosine = call(fn::turn_cos, {turns});
  const Expr sine = call(fn::turn_sin, {turns});
  rows.real = part(0) * cosine + part(1) * sine;
  rows.imaginary = part(1) * cosine - part(0) * sine;
}

}  // namespace

void split_transforms(Graph& graph, const Settings& settings) {
  const int size = graph.size();
  for (ValueId id = 0; id < graph.size(); ++id) {
    while (const auto* fourier = graph[id].as<Fourier>()) {
      if (extent_of(fourier->point).value() <=
          longest_transform(fourier->real->dtype, settings.caps))
        break;
      split(graph, id);
    }
  }
  if (graph.size() > size) graph.compact();
}

}  // namespace pumice::passes
