#include <bit>

#include "kernels/kernels.h"

namespace pumice::kernels {

void define_binary(Shader& shader, std::string_view name, const ir::Function& function,
                   DType dtype) {
  Hook hook(shader, fmt::format("{0} {1}({0} a, {0} b)", shader.type(dtype), name));
  const Expr a = hook.named("a", dtype);
  hook.finish(hook.value(ir::call(function, {a, hook.named("b", dtype)})));
}

Dispatch scan(Shader shader) {
  const ir::Value& value = shader.value();
  const ir::Scan& op = *value.as<ir::Scan>();
  const int axis = op.axis;
  const DType dtype = op.element->dtype;
  std::vector<int> others = value.layout.order;
  std::erase(others, axis);
  const Index rows = ir::product(ir::pick(value.sizes, others));
  const Index& length = value.sizes[axis];
  const int64_t longest = shader.target().bound(length);
  const auto whole = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(longest)));
  const int64_t stretch = std::min<int64_t>(
      whole, shader.caps().compiles_slowly ? 2 : std::max(8 >> shader.allowance().refusals, 2));
  const Index stretches = ceil_div(length, stretch);
  const auto lanes_in = [&](Hook& hook) {
    ir::Coords coords(value.rank());
    ir::spread(hook.variable("row", rows), value.sizes, others, coords);
    const Index first = hook.variable("stretch", stretches) * stretch;
    std::vector<codegen::Lane> lanes;
    for (int64_t i = 0; i < stretch; ++i) {
      coords[axis] = first + i;
      lanes.push_back({.coords = coords, .valid = ir::less(first + i, length)});
    }
    return lanes;
  };
  shader.define("TYPE", shader.type(dtype));
  shader.define("ROWS", shader.uniform(rows));
  shader.define("STRETCH", stretch);
  shader.define("STRETCHES", shader.uniform(stretches));

  Hook load(shader, "void load(int row, int stretch, out TYPE elements[STRETCH])");
  for (int i = 0; const codegen::Lane& lane : lanes_in(load)) {
    const Expr element = guard(lane.valid, ir::at(op.element, lane.coords), op.identity);
    load.line(fmt::format("elements[{}] = {};", i++, load.value(element)));
  }
  load.finish();
  define_binary(shader, "combine", *op.combine, dtype);
  Hook identity(shader, "TYPE identity()");
  identity.finish(identity.value(op.identity));
  Hook store(shader, "void store(int row, int stretch, TYPE totals[STRETCH])");
  std::vector<codegen::Lane> lanes = lanes_in(store);
  for (int i = 0; codegen::Lane& lane : lanes) {
    const Expr total = store.named(fmt::format("totals[{}]", i++), dtype);
    lane.value = ir::at(ir::replace(value.body(), ir::result(dtype), total), lane.coords);
  }
  store.store(lanes);
  store.finish();

  // Neighbouring threads go the way that memory does, and a row has only as many as the GPU needs.
  constexpr int64_t kSide = 32;
  constexpr int64_t kBusyThreads = 1024;
  const auto above = [](int64_t x) {
    return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(x));
  };
  const int64_t most =
      std::bit_floor(static_cast<unsigned>(std::min(shader.caps().invocations, 512)));
  const int64_t all_rows = shader.target().bound(rows);
  const int64_t inner = shader.target().bound(
      ir::product(ir::pick(value.sizes, std::vector(std::ranges::find(value.layout.order, axis) + 1,
                                                    value.layout.order.end()))));
  const int64_t side = std::min(above(inner), kSide / 2);
  const int64_t wanted = std::max(
      above(ceil_div(shader.caps().multiprocessors * kBusyThreads, all_rows)), kSide / 2 / side);
  const int64_t row_threads = std::min({wanted, above(ceil_div(longest, stretch)), most / side});
  const auto threads =
      static_cast<int>(std::max<int64_t>(row_threads * side, default_threads(shader.caps())));
  shader.define("ROW_THREADS", row_threads);
  shader.define("THREAD_STRIDE", side);
  Dispatch dispatch =
      std::move(shader).finish("scan", threads, ceil_div(rows, threads / row_threads));
  dispatch.label = fmt::format("scan {} along {}", ir::to_string(value.sizes), axis);
  return dispatch;
}

}  // namespace pumice::kernels
