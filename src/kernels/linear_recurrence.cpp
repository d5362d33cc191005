// The hooks of linear_recurrence.glsl.
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "kernels/kernels.h"

namespace pumice::kernels {
namespace {

class LinearRecurrence {
 public:
  explicit LinearRecurrence(Shader& shader)
      : shader_(shader),
        value_(shader.value()),
        op_(*value_.as<ir::LinearRecurrence>()),
        depth_(extent_of(op_.inner).value()),
        steps_(value_.sizes[value_.rank() - 3]),
        width_(value_.sizes.back()),
        head_axes_(op_.state_row ? std::vector{0, 2} : std::vector{1}),
        heads_(ir::product(ir::pick(value_.sizes, head_axes_))) {
    constexpr int64_t kOwnQuads = 4;
    const int64_t quads = ceil_div(depth_, 4);
    subgroup_ = shader.caps().subgroup;
    const int64_t wanted = ceil_div(quads, std::max<int64_t>(kOwnQuads >> refusals(), 1));
    lanes_ = std::min<int64_t>(static_cast<int64_t>(std::bit_ceil<std::uint64_t>(wanted)),
                               std::max(subgroup_, 1));
    quads_ = round_up(quads, lanes_);
  }

  Dispatch generate() {
    const int threads = default_threads(shader_.caps());
    const int64_t columns = threads / lanes_;
    const int64_t longest = shader_.target().bound(steps_);
    // Several workgroups fit one multiprocessor.
    int64_t tile = shader_.caps().compiles_slowly ? 2 : std::max(8 >> refusals(), 1);
    while (tile > 1 && (tile >= 2 * longest ||
                        16 * tile * (2 * quads_ + columns) > shader_.caps().shared_bytes))
      tile /= 2;
    shader_.use_subgroups(threads, subgroup_);
    shader_.define("STEPS", shader_.uniform(steps_));
    shader_.define("WIDTH", shader_.uniform(width_));
    shader_.define("TILE", tile);
    shader_.define("LANES", lanes_);
    shader_.define("OWN", quads_ / lanes_);
    shader_.define("DELTA", op_.rate ? 1 : 0);
    shader_.define("ROLLED", shader_.caps().compiles_slowly || refusals() > 0 ? "[[dont_unroll]]"
                                                                              : "[[unroll]]");
    define_loads();
    define_stores();
    Dispatch dispatch =
        std::move(shader_).finish("linear_recurrence", threads, heads_ * ceil_div(width_, columns));
    dispatch.label = fmt::format("linear recurrence {} x {}, {} lanes", ir::to_string(value_.sizes),
                                 depth_, lanes_);
    dispatch.flops = (op_.rate ? 7.0 : 5.0) *
                     static_cast<double>(shader_.target().bound(value_.numel()) * depth_);
    dispatch.work = 4 * dispatch.flops;
    return dispatch;
  }

 private:
  int refusals() const { return shader_.allowance().refusals; }

  /// An axis that the hook has no argument for is at 0.
  ir::Coords coords_in(Hook& hook, bool step, bool column) const {
    ir::Coords at(value_.rank());
    if (step) at[value_.rank() - 3] = hook.variable("step", steps_);
    ir::spread(hook.variable("head", heads_), value_.sizes, head_axes_, at);
    if (column) at.back() = hook.variable("column", width_);
    return at;
  }

  void define_quad(std::string_view signature, const Expr& element, bool step, bool column) {
    Hook hook(shader_, signature);
    const Expr own = ir::at(element, coords_in(hook, step, column));
    const Index first = hook.variable("quad", quads_) * 4;
    std::vector<std::string> parts;
    for (int i = 0; i < 4; ++i) {
      const Expr one = op_.inner.is(0) ? own : ir::bind(own, op_.inner, first + i);
      parts.push_back(hook.value(guard(ir::less(first + i, depth_), one, ir::real(0))));
    }
    hook.finish(fmt::format("vec4({})", fmt::join(parts, ", ")));
  }

  void define_loads() {
    const Expr one = ir::real(1);
    const bool uneven = !op_.inner.is(0) && ir::uses_var(op_.decay, op_.inner.as_atom()->id);
    define_quad("vec4 load_query(int head, int step, int quad)", op_.query, true, false);
    define_quad("vec4 load_key(int head, int step, int quad)", op_.key, true, false);
    define_quad("vec4 load_decay(int head, int step, int column, int quad)",
                uneven ? op_.decay : one, true, true);
    define_quad("vec4 load_state(int head, int column, int quad)", op_.initial, false, true);
    Hook hook(shader_, "vec4 load_numbers(int head, int step, int column)");
    const ir::Coords at = coords_in(hook, true, true);
    std::vector<std::string> parts;
    for (const Expr& number : {op_.value, uneven ? one : op_.decay, op_.rate ? op_.rate : one})
      parts.push_back(hook.value(ir::at(number, at)));
    hook.finish(fmt::format("vec4({}, 0.0)", fmt::join(parts, ", ")));
  }

  void define_stores() {
    Hook store(shader_, "void store(int head, int step, int column, float result)");
    const ir::Coords at = coords_in(store, true, true);
    const Expr body = ir::replace(op_.epilogue, ir::result(DType::Float32),
                                  store.named("result", DType::Float32));
    store.store({{at, ir::at(body, at)}});
    store.finish();

    Hook hook(shader_, "void store_state(int head, int column, int quad, vec4 state)");
    const ir::Coords own = coords_in(hook, false, true);
    const Index first = hook.variable("quad", quads_) * 4;
    for (const ir::ValueId id : shader_.side_outputs()) {
      std::vector<codegen::Lane> lanes;
      for (int i = 0; i < 4; ++i) {
        ir::Coords place{own[value_.rank() - 2], own.back(), first + i};
        if (op_.state_row) {
          place.insert(place.begin(),
                       ir::to_index(ir::at(op_.state_row, own), shader_.graph()[id].sizes[0]));
        }
        lanes.push_back({place, hook.named(fmt::format("state[{}]", i), DType::Float32),
                         ir::less(first + (depth_ % 4 == 0 ? 0 : i), depth_)});
      }
      hook.store_to(id);
      hook.store(lanes);
    }
    hook.finish();
  }

  Shader& shader_;
  const ir::Value& value_;
  const ir::LinearRecurrence& op_;
  int64_t depth_;
  Index steps_;
  Index width_;
  std::vector<int> head_axes_;
  Index heads_;  ///< of the whole batch
  int subgroup_ = 0;
  int64_t lanes_ = 1;
  int64_t quads_ = 0;  ///< of a column's state, with padding
};

}  // namespace

Dispatch linear_recurrence(Shader shader) { return LinearRecurrence(shader).generate(); }

}  // namespace pumice::kernels
