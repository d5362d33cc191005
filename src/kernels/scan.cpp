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
  const auto coords_in = [&](Hook& hook) {
    ir::Coords coords(value.rank());
    ir::spread(hook.variable("row", rows), value.sizes, others, coords);
    coords[axis] = hook.variable("position", value.sizes[axis]);
    return coords;
  };
  shader.define("TYPE", shader.type(dtype));
  shader.define("LENGTH", shader.uniform(value.sizes[axis]));

  Hook element(shader, "TYPE element(int row, int position)");
  element.finish(element.value(ir::at(op.element, coords_in(element))));
  define_binary(shader, "combine", *op.combine, dtype);
  Hook identity(shader, "TYPE identity()");
  identity.finish(identity.value(op.identity));
  Hook store(shader, "void store(int row, int position, TYPE total)");
  const ir::Coords coords = coords_in(store);
  store.store(
      {{coords, ir::at(ir::replace(value.body(), ir::result(dtype), store.named("total", dtype)),
                       coords)}});
  store.finish();

  constexpr std::uint64_t kStretch = 4;
  const auto wanted = std::bit_ceil(
      static_cast<std::uint64_t>(shader.target().bound(value.sizes[axis])) / kStretch);
  const int threads =
      static_cast<int>(std::min<std::uint64_t>(wanted, default_threads(shader.caps())));
  Dispatch dispatch = std::move(shader).finish("scan", threads, rows);
  dispatch.label = fmt::format("scan {} along {}", ir::to_string(value.sizes), axis);
  return dispatch;
}

}  // namespace pumice::kernels
