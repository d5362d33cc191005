// What the first eager call with a set of shapes does.
#include <algorithm>
#include <limits>

#include "api/eager.h"
#include "base/log.h"
#include "builder/common.h"
#include "builder/stored.h"
#include "lower/by_name.h"
#include "ops/quantization.h"

namespace pumice::api {
namespace {

constexpr ir::Range kAnyWord{std::numeric_limits<std::int32_t>::min(),
                             std::numeric_limits<std::int32_t>::max()};

ops::Tensor viewed(const ops::Tensor& memory, const Extents::View& view) {
  ops::Tensor seen = memory.view(view.sizes, [&](const ir::Coords& at) {
    if (!view.order.empty()) return ir::pick(at, view.order);
    ir::Index position = view.offset;
    for (int axis = 0; axis < count(at); ++axis)
      position = position + at[axis] * view.strides[axis];
    return memory.rank() == 1 ? ir::Coords{position} : ir::unflatten(position, memory.sizes());
  });
  seen.declare({view.strides, view.offset});
  return seen;
}

Extents::View exactly(const Tensor::Impl::View& view) {
  return {{view.sizes.begin(), view.sizes.end()},
          {view.strides.begin(), view.strides.end()},
          view.offset,
          view.order};
}

void refuse_repeats(const Tensor::Impl::View& written) {
  for (int axis = 0; axis < count(written.sizes); ++axis)
    if (written.sizes[axis] > 1 && written.strides[axis] == 0)
      fail(
          "several elements of the tensor that is written to share their memory; clone() it first");
}

class Compiler {
 public:
  Compiler(Device::Impl& device, const Request& request) : device_(device), request_(request) {
    compiled_.raw = request.raw;
    builder_.graph().symbols.assign(request.operands.symbols().size(), kAnyWord);
    if (const SizeClass* sizes = request.size_class)
      std::ranges::copy(sizes->symbols, std::back_inserter(builder_.graph().symbols));
    builder_.generator = {word_symbol(0), word_symbol(1)};
  }

  Draft draft() && {
    Draft found;
    try {
      add_operands();
      for (const ops::Tensor& result : build()) found.results.push_back(result.sizes());
    } catch (const Error& error) {
      if (debugging(Debug::Timings)) log_line(fmt::format("a draft fails: {}", error.what()));
      found.failed = true;
    }
    found.multiplies = std::ranges::any_of(builder_.graph().values, [](const ir::Value& value) {
      return value.precision() != nullptr;
    });
    found.is_elementwise = std::ranges::all_of(builder_.graph().values, [](const ir::Value& value) {
      return value.is<ir::Input>() || value.is<ir::Scatter>() ||
             (value.is<ir::Map>() && !value.body()->has_reduction);
    });
    found.requirements = builder_.graph().requirements;
    found.better_fixed = builder_.better_fixed;
    for (const ir::Value& value : builder_.graph().values)
      if (const auto* matmul = value.as<ir::Matmul>()) found.depths.push_back(extent_of(matmul->k));
    return found;
  }

  Compiled run() && {
    add_operands();
    for (int i = 0; i < count(operands_); ++i)
      regions_.insert(regions_.begin() + i,
                      request_.size_class != nullptr ? largest_region(i) : reach_of(operand(i)));
    std::vector<ir::ValueId> before;
    for (const ops::Tensor& operand : operands_) before.push_back(operand.storage_value());
    std::optional<ops::Affine> affine;
    if (request_.quantized) affine = add_affine(*request_.quantized);
    std::vector<ops::Tensor> results = build();
    for (int i = 0; i < count(operands_); ++i) {
      if (operands_[i].storage_value() == before[i]) continue;
      compiled_.mutated.push_back(i);
      if (operand(i).view) refuse_repeats(*operand(i).view);
      if (const auto& own = affines_[i])
        integers_[i].assign(ops::quantize(operands_[i], *own, integers_[i].dtype()));
    }
    if (affine && !compiled_.asks) {
      if (results.empty() || changed_operand(results[0]))
        fail("the operator makes no new tensor to quantize");
      results[0] = ops::quantize(results[0], spread(*affine, *request_.quantized, results[0]),
                                 request_.quantized->parameters.dtype);
    }
    for (const ops::Tensor& result : results) add_result(result);
    ir::Lowered model = assembly_.finish();
    compile::Settings settings = settings_in_place(device_.gpu.caps(), regions_);
    settings.destinations = destinations_;
    settings.may_alias = request_.operands.may_alias();
    settings.tabled = compiled_.tabled = request_.tabled && !compiled_.asks;
    if (request_.size_class != nullptr) {
      compiled_.requirements = std::exchange(model.graph.requirements, {});
      compiled_.sizes_in_errors = builder_.sizes_in_errors;
    }
    compile_in_place(device_, std::move(model), settings, request_.in_background, compiled_);
    return std::move(compiled_);
  }

 private:
  const Tensor::Impl& operand(int i) const { return Access::impl(*request_.operands.tensors()[i]); }

  /// The results, or else the first size from data that the builder has no answer for.
  std::vector<ops::Tensor> build() {
    ir::Graph& graph = builder_.graph();
    const std::size_t symbols = graph.symbols.size();
    std::vector<ir::ValueId> contents;
    for (const ops::Tensor& operand : operands_) contents.push_back(operand.storage_value());
    std::vector<ops::Tensor> results = request_.body(builder_, operands_);
    if (builder_.host_steps().empty()) return results;
    const ir::HostStep step = std::exchange(builder_.host_steps(), {}).at(0);
    compiled_.asks = true;
    graph.values.resize(step.end);
    graph.symbols.resize(symbols);
    graph.requirements = step.requirements;
    graph.updates.clear();
    builder_.sizes_in_errors.clear();
    for (int i = 0; i < count(operands_); ++i) operands_[i].rewind(contents[i]);
    return {builder_.map({}, DType::Int64,
                         [&](const ir::Coords&) { return step.assignments.at(0).value; })};
  }

  void add_operands() {
    const int size = count(request_.operands.tensors());
    for (int i = 0; i < size; ++i) {
      const TensorType& type = operand(i).type;
      // Moving 8 bytes needs no feature.
      const DType dtype = request_.raw && type.dtype == DType::Float64 ? DType::Int64 : type.dtype;
      if (request_.size_class != nullptr) {
        const auto& [stored, view] = request_.size_class->operands[i];
        const ops::Tensor memory = assembly_.add_input({"tensor", dtype, stored});
        integers_.push_back(view ? viewed(memory, *view) : memory);
        continue;
      }
      integers_.push_back(ops::from_stored(add_port(assembly_, type, dtype), type.packed()));
      if (operand(i).view) integers_.back() = viewed(integers_.back(), exactly(*operand(i).view));
    }
    operands_ = integers_;
    affines_.resize(size);
    for (int i = 0; i < size; ++i) {
      const QuantizedPtr& quantized = operand(i).quantized;
      if (!quantized || request_.raw) continue;
      affines_[i] = spread(add_affine(*quantized), *quantized, integers_[i]);
      operands_[i] = ops::dequantize(integers_[i], *affines_[i]);
    }
  }

  Sizes largest(const ir::Shape& sizes) const {
    Sizes bounds;
    for (const ir::Index& size : sizes)
      bounds.push_back(ir::upper_bound(size, builder_.graph().symbols));
    return bounds;
  }

  Region largest_region(int i) const {
    const Sizes sizes = largest(request_.size_class->operands[i].stored);
    return TensorType(operand(i).type.dtype, sizes, {}, device_.gpu.caps()).region;
  }

  ops::Affine add_affine(const Quantized& quantized) {
    if (quantized.parameters.axis) {
      const TensorType type(DType::Float32, {3, std::ssize(quantized.parameters.scales)}, {},
                            device_.gpu.caps());
      const ops::Tensor table = add_port(assembly_, type, type.dtype);
      regions_.push_back(type.region);
      return {ops::select(table, 0, 0), ops::select(table, 0, 1), ops::select(table, 0, 2)};
    }
    const auto number = [&] {
      builder_.graph().symbols.push_back(kAnyWord);
      const ir::Index word = word_symbol(count(builder_.graph().symbols) - 1);
      return ops::Tensor(builder_, ir::call(ir::fn::from_bits, {ir::from_index(word)}));
    };
    return {number(), number(), number()};
  }

  static ops::Affine spread(ops::Affine affine, const Quantized& quantized, const ops::Tensor& x) {
    if (const auto axis = quantized.parameters.axis)
      for (ops::Tensor* row : {&affine.scale, &affine.inverse, &affine.zero_point})
        *row = ops::along_axis(*row, x, *axis);
    return affine;
  }

  std::optional<int> changed_operand(const ops::Tensor& result) const {
    for (const int i : compiled_.mutated)
      if (lower::is_same_view(result, operands_[i])) return i;
    return {};
  }

  TensorType type_of(const ops::Tensor& result) const {
    const Sizes sizes = request_.size_class != nullptr ? largest(result.sizes())
                                                       : compile::evaluate(result.sizes(), {});
    if (request_.layout && !compiled_.asks)
      return {result.dtype(), sizes, *request_.layout, device_.gpu.caps()};
    if (request_.size_class != nullptr || compiled_.asks || !has_layouts(result.dtype()))
      return {result.dtype(), sizes, {}, device_.gpu.caps()};
    const Layout first = operands_.empty() ? Layout{} : operand(0).type.layout;
    const ir::Packed packed(first, result.rank(), texel_for(result.dtype()));
    const bool fits = ir::can_hold(packed.layout(), result.dtype(),
                                   packed.stored_sizes(result.sizes()), device_.gpu.caps());
    return {result.dtype(), sizes, fits ? first : Layout{}, device_.gpu.caps()};
  }

  void add_result(const ops::Tensor& result) {
    Compiled::Result& entry = compiled_.results.emplace_back(changed_operand(result).value_or(-1));
    if (entry.operand >= 0) return;
    entry.type = type_of(result);
    if (request_.size_class != nullptr) entry.sizes = result.sizes();
    const ir::Packed packed = entry.type->packed();
    const ops::Tensor stored = ops::to_stored(result, packed);
    assembly_.add_output("result", stored);
    destinations_.push_back(is_complex(result.dtype())
                                ? passes::Destination{ops::joined(stored.sizes(), {2}),
                                                      ir::Layout::row_major(stored.rank() + 1)}
                                : passes::Destination{stored.sizes(), packed.layout()});
    regions_.push_back(entry.type->region);
  }

  Device::Impl& device_;
  const Request& request_;
  lower::Assembly assembly_;
  ops::Builder& builder_ = assembly_.builder();
  std::vector<ops::Tensor> integers_;  ///< the operands as they are stored
  std::vector<ops::Tensor> operands_;  ///< as operators see them
  std::vector<std::optional<ops::Affine>> affines_;
  std::vector<Region> regions_;  ///< of the graph's inputs, then of the new results
  std::vector<passes::Destination> destinations_;
  Compiled compiled_;
};

}  // namespace

ir::Index word_symbol(int id) { return ir::Index::symbol(id, kAnyWord); }

ops::Tensor add_port(lower::Assembly& assembly, const TensorType& type, DType dtype) {
  const ir::Packed packed = type.packed();
  ops::Tensor stored = assembly.add_input({"tensor", dtype, packed.stored_sizes(type.shape())});
  if (!is_complex(dtype)) assembly.model().graph[stored.storage_value()].layout = packed.layout();
  return stored;
}

compile::Settings settings_in_place(const Capabilities& caps, std::vector<Region> ports) {
  compile::Settings settings(caps, {.storage = Storage::Buffer});
  settings.in_place = true;
  settings.ports = std::move(ports);
  return settings;
}

void compile_in_place(Device::Impl& device, ir::Lowered model, const compile::Settings& settings,
                      bool in_background, Compiled& compiled) {
  if (!model.graph.requirements.empty())
    unsupported("a size depends on a number that is not fixed");
  const auto instance = runtime::load_model(device.gpu, device.weights, std::move(model), settings);
  const compile::Stage& stage = instance->module().models[0].stages.at(0);
  compiled.weights = instance->setup().memory;
  compiled.launcher = std::make_shared<const runtime::Launcher>(
      device.gpu, compile::specialize(instance->module(), stage, stage.model.graph.symbols),
      in_background);
  ++device.plans;
  compiled.errors = compiled.launcher->errors();
}

Draft draft_call(Device::Impl& device, const Request& request) {
  return Compiler(device, request).draft();
}

Compiled compile_call(Device::Impl& device, const Request& request) {
  return Compiler(device, request).run();
}

}  // namespace pumice::api
