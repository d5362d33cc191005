// What the first eager call with a set of shapes does.
#include <algorithm>
#include <limits>

#include "api/eager.h"
#include "ops/by_name.h"
#include "ops/quantization.h"
#include "ops/stored.h"
#include "passes/passes.h"
#include "runtime/weights.h"

namespace pumice::api {
namespace {

constexpr ir::Range kAnyWord{std::numeric_limits<std::int32_t>::min(),
                             std::numeric_limits<std::int32_t>::max()};

ops::Tensor viewed(const ops::Tensor& memory, const Tensor::Impl::View& view) {
  ops::Tensor seen = memory.view({view.sizes.begin(), view.sizes.end()}, [&](const ir::Coords& at) {
    if (!view.order.empty()) return ir::pick(at, view.order);
    ir::Index position = view.offset;
    for (int axis = 0; axis < count(at); ++axis)
      position = position + at[axis] * view.strides[axis];
    return ir::Coords{position};
  });
  seen.declare({{view.strides.begin(), view.strides.end()}, view.offset});
  return seen;
}

void refuse_repeats(const Tensor::Impl::View& written) {
  for (int axis = 0; axis < count(written.sizes); ++axis) {
    if (written.sizes[axis] > 1 && written.strides[axis] == 0)
      fail(
          "several elements of the tensor that is written to share their memory; clone() it first");
  }
}

class Compiler {
 public:
  /// With `staged`, all operands are plain and nothing is given as a symbol.
  Compiler(gpu::Gpu& gpu, const Request& request, bool staged)
      : gpu_(gpu), request_(request), staged_(staged) {
    compiled_.raw = request.raw;
    if (staged) return;
    builder_.graph().symbols.assign(request.operands.symbols().size(), kAnyWord);
    builder_.generator = {word_symbol(0), word_symbol(1)};
  }

  Compiled run() && {
    add_operands();
    std::vector<ir::ValueId> before;
    for (const ops::Tensor& operand : operands_) before.push_back(operand.storage_value());
    std::optional<ops::Affine> affine;
    if (request_.quantized) affine = add_affine(*request_.quantized);
    std::vector<ops::Tensor> results = request_.body(builder_, operands_);
    if (!staged_ && !builder_.host_steps().empty()) return with_stages();

    for (int i = 0; i < count(operands_); ++i) {
      if (operands_[i].storage_value() == before[i]) continue;
      compiled_.mutated.push_back(i);
      if (operand(i).view) refuse_repeats(*operand(i).view);
      if (const auto& own = affines_[i])
        integers_[i].assign(ops::quantize(operands_[i], *own, integers_[i].dtype()));
    }
    if (affine) {
      if (results.empty() || changed_operand(results[0]))
        fail("the operator makes no new tensor to quantize");
      results[0] = ops::quantize(results[0], spread(*affine, *request_.quantized, results[0]),
                                 request_.quantized->parameters.dtype);
    }
    for (const ops::Tensor& result : results) add_result(result);
    ops::Lowered model = assembly_.finish();
    if (staged_) {
      compiled_.stages = std::make_unique<runtime::Stages>(gpu_, std::move(model), Options{});
    } else {
      plan(model);
    }
    return std::move(compiled_);
  }

 private:
  const Tensor::Impl& operand(int i) const { return Access::impl(*request_.operands.tensors()[i]); }

  void add_operands() {
    const int size = count(request_.operands.tensors());
    for (int i = 0; i < size; ++i) {
      const TensorType& type = operand(i).type;
      // Moving 8 bytes needs no feature.
      const DType dtype = request_.raw && type.dtype == DType::Float64 ? DType::Int64 : type.dtype;
      integers_.push_back(ops::from_stored(add_port(assembly_, type, dtype), type.packed()));
      if (operand(i).view) integers_.back() = viewed(integers_.back(), *operand(i).view);
      regions_.push_back(reach_of(operand(i)));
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

  ops::Affine add_affine(const Quantized& quantized) {
    if (quantized.parameters.axis) {
      const TensorType type(DType::Float32, {3, std::ssize(quantized.parameters.scales)}, {},
                            gpu_.caps());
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
    if (const auto axis = quantized.parameters.axis) {
      for (ops::Tensor* row : {&affine.scale, &affine.inverse, &affine.zero_point})
        *row = ops::along_axis(*row, x, *axis);
    }
    return affine;
  }

  std::optional<int> changed_operand(const ops::Tensor& result) const {
    for (const int i : compiled_.mutated) {
      if (ops::is_same_view(result, operands_[i])) return i;
    }
    return {};
  }

  TensorType type_of(const ops::Tensor& result) const {
    const Sizes sizes = runtime::evaluate(result.sizes(), {});
    if (request_.layout) return {result.dtype(), sizes, *request_.layout, gpu_.caps()};
    try {
      return {result.dtype(), sizes, operands_.empty() ? Layout{} : operand(0).type.layout,
              gpu_.caps()};
    } catch (const UnsupportedError&) {
      return {result.dtype(), sizes, {}, gpu_.caps()};
    }
  }

  void add_result(const ops::Tensor& result) {
    Compiled::Result& entry = compiled_.results.emplace_back(changed_operand(result).value_or(-1));
    if (entry.operand >= 0) return;
    if (staged_) return assembly_.add_output("result", result);
    entry.type = type_of(result);
    const ir::Packed packed = entry.type->packed();
    const ops::Tensor stored = ops::to_stored(result, packed);
    assembly_.add_output("result", stored);
    destinations_.push_back({stored.sizes(), packed.layout()});
    regions_.push_back(entry.type->region);
  }

  Compiled with_stages() const {
    if (count(request_.operands.symbols()) > Operands::kFirstSymbol)
      return {Compiled::Need::FixedNumbers};
    const auto plain = [](const Tensor* tensor) {
      return Access::impl(*tensor).is_plain() && tensor->quantization() == nullptr;
    };
    if (request_.quantized || request_.layout ||
        !std::ranges::all_of(request_.operands.tensors(), plain)) {
      return {Compiled::Need::PlainTensors};
    }
    return Compiler(gpu_, request_, true).run();
  }

  void plan(ops::Lowered& model) {
    ir::Graph& graph = model.graph;
    if (!graph.requirements.empty()) unsupported("a size depends on a number that is not fixed");
    const bool constants =
        std::ranges::count(graph.values, ir::Primitive::Stored, &ir::Value::primitive) != 0;
    passes::optimize(graph, {.caps = gpu_.caps(), .constants = constants});
    const int fresh = count(destinations_);
    for (const int input : model.mutated_inputs) {
      const ir::Value& old = graph[graph.inputs[input]];
      destinations_.push_back({old.sizes, old.layout, graph.inputs[input]});
    }
    passes::place_outputs(graph, destinations_, request_.operands.may_alias());
    passes::gather_ports(graph, gpu_.caps());

    const plan::Settings settings{.caps = gpu_.caps(), .generic = true};
    runtime::LoadedWeights weights{{.places = std::vector<plan::Place>(graph.size())}};
    if (constants) weights = runtime::load_weights(gpu_, graph, settings);
    compiled_.weights = std::move(weights.memory);
    std::vector<ir::ValueId> ports = graph.inputs;
    ports.insert(ports.end(), graph.outputs.begin(), graph.outputs.begin() + fresh);
    for (int i = 0; i < count(ports); ++i) weights.places.add(ports[i], regions_[i]);
    if (std::ranges::any_of(graph.values, &ir::Value::has_checks)) {
      compiled_.messages = std::make_shared<const std::vector<std::string>>(graph.errors);
      weights.places.add(-1, {runtime::kStatusBytes});
    } else {
      weights.places.status.emplace();
    }
    compiled_.executable = std::make_unique<runtime::Executable>(
        gpu_, plan::plan_calls(graph, weights.places, graph.symbols, settings));
  }

  gpu::Gpu& gpu_;
  const Request& request_;
  bool staged_;
  ops::Assembly assembly_;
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

ops::Tensor add_port(ops::Assembly& assembly, const TensorType& type, DType dtype) {
  const ir::Packed packed = type.packed();
  ops::Tensor stored = assembly.add_input({"tensor", dtype, packed.stored_sizes(type.shape())});
  assembly.model().graph[stored.storage_value()].layout = packed.layout();
  return stored;
}

Compiled compile(gpu::Gpu& gpu, const Request& request) {
  return Compiler(gpu, request, false).run();
}

}  // namespace pumice::api
