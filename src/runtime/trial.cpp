#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/analysis.h"
#include "kernels/gemm.h"
#include "runtime/run.h"
#include "runtime/tuner.h"

namespace pumice::runtime {
namespace {

using ir::Expr;
using ir::Index;
using kernels::Problem;

constexpr int64_t kSamples = 8192;

/// Floats get a scramble from -1 to 1. Integers are 0, which is a valid index into anything.
void make_up_inputs(ir::Graph& graph) {
  for (const ir::ValueId id : std::exchange(graph.inputs, {})) {
    ir::Value& input = graph[id];
    const Index place = ir::flatten(ir::axes_of(input.sizes), input.sizes) % 32749;
    const Expr scramble =
        ir::from_index(place * (place + 17) % 2003, DType::Float32) / 1001.0 - 1.0;
    input.primitive =
        ir::Map{is_float(input.dtype) ? cast(scramble, input.dtype) : ir::constant(0, input.dtype)};
  }
}

/// Adds two outputs: elements from all over a value, and the same ones by the definition.
void add_samples(ir::Graph& graph, ir::ValueId id, const Symbols& symbols) {
  const ir::Value value = graph[id];
  const ir::Matmul& matmul = *value.as<ir::Matmul>();
  const int64_t elements = ir::evaluate(value.numel(), symbols);
  int64_t stride = std::max<int64_t>(elements / kSamples, 1);
  while (std::gcd(stride, elements) != 1) --stride;
  const ir::Coords at =
      ir::unflatten(elements - 1 - Index::var(0, kSamples) * stride % elements, value.sizes);
  const auto sum_with = [&](const Expr& operand) {
    const Index k = graph.new_var(extent_of(matmul.k));
    return ir::reduce(ir::fn::add, k, ir::bind(matmul.a * operand, matmul.k, k), ir::real(0));
  };
  Expr plain = ir::replace(value.body(), ir::result(DType::Float32), sum_with(matmul.b));
  if (matmul.paired_b) plain = ir::replace(plain, ir::second_result(), sum_with(matmul.paired_b));
  for (const Expr& element : {ir::load(id, value.dtype, at), ir::at(plain, at)}) {
    graph.outputs.push_back(graph.add({.primitive = ir::Map{cast(element, DType::Float32)},
                                       .sizes = {kSamples},
                                       .origin = value.origin}));
  }
}

bool agree(std::span<const float> actual, std::span<const float> plain, const Problem& problem,
           const ir::Value& value) {
  double largest = 0;
  double apart = 0;
  for (int i = 0; i < count(plain); ++i) {
    if (!(std::abs(plain[i]) < ir::kLargestHalf)) continue;
    if (std::isnan(actual[i])) return false;
    largest = std::max<double>(largest, std::abs(plain[i]));
    apart = std::max<double>(apart, std::abs(actual[i] - plain[i]));
  }
  // Another order of the sum may tip the rounding to an integer.
  const double rounding = is_float(value.stored) ? 0 : 1;
  const bool coarse = problem.is_half() || item_size(value.stored) < 4;
  return largest > 0 && apart <= std::max(largest * (coarse ? 1e-2 : 1e-4), rounding);
}

}  // namespace

std::map<Problem, ir::ValueId> matmuls_of(const Subject& subject) {
  const ir::Graph& graph = subject.stage.graph;
  std::map<Problem, ir::ValueId> matmuls;
  const std::vector<ir::ValueId> loops = ir::loops_of(graph);
  for (ir::ValueId id = 0; id < graph.size(); ++id) {
    const ir::Value& value = graph[id];
    if (!value.is<ir::Matmul>() || loops[id] >= 0 || graph[graph.memory_owner(id)].is_state() ||
        ir::evaluate(value.numel(), subject.symbols) == 0)
      continue;
    matmuls.emplace(
        kernels::Gemm(graph, id).problem(subject.stage.size_class, subject.stage.settings.caps),
        id);
  }
  return matmuls;
}

plan::ChooseTiling choose_from(Tilings tilings) {
  return [tilings = std::move(tilings)](const Problem& problem, const Capabilities& caps) {
    const auto found = tilings.find(problem);
    return found == tilings.end() ? kernels::default_tiling(problem, caps) : found->second;
  };
}

Trial::Trial(gpu::Gpu& gpu, const Subject& subject, Tilings tilings)
    : gpu_(gpu),
      subject_(subject),
      tilings_(std::move(tilings)),
      matmuls_(matmuls_of(subject)),
      timed_(build(false)),
      checked_(build(true)) {}

Executable Trial::build(bool with_samples) const {
  ir::Graph graph = subject_.stage.graph;
  make_up_inputs(graph);
  if (with_samples) {
    graph.outputs.clear();
    for (const auto& [problem, id] : matmuls_) add_samples(graph, id, subject_.symbols);
  }
  plan::Settings settings = subject_.stage.settings;
  settings.choose = choose_from(tilings_);
  settings.direct_ports = plan::DirectPorts::None;
  plan::Plan plan =
      plan::make_plan(graph, subject_.stage.memory, subject_.stage.size_class, settings);
  std::erase_if(plan.steps, [&](const plan::Step& step) {
    return std::ranges::any_of(step.dispatch.bindings, [&](const plan::Binding& binding) {
      return binding.writes && binding.place.region < plan.shared_regions;
    });
  });
  plan::place_barriers(plan.steps);
  return {gpu_, std::move(plan), true};
}

std::set<Problem> Trial::check(std::vector<gpu::ResourcePtr>& arena) {
  timed_.bind(subject_.memory, arena);
  checked_.bind(subject_.memory, arena);
  constexpr int64_t kBytes = kSamples * sizeof(float);
  const std::vector<Place>& outputs = checked_.plan().outputs;
  const gpu::ResourcePtr staged =
      gpu_.memory().pooled(count(outputs) * kBytes, gpu::Heap::Download);
  Run run(gpu_, checked_, subject_.symbols);
  for (int i = 0; i < count(outputs); ++i) run.take_out(outputs[i], {staged, i * kBytes, kBytes});
  gpu_.stream().wait(run.finish(checked_.record(subject_.symbols)));
  std::vector<float> samples(outputs.size() * kSamples);
  gpu::read(*staged, 0, std::as_writable_bytes(std::span(samples)).data(), count(outputs) * kBytes);

  std::set<Problem> right;
  std::span<const float> rest = samples;
  for (const auto& [problem, id] : matmuls_) {
    if (agree(rest.first(kSamples), rest.subspan(kSamples, kSamples), problem,
              subject_.stage.graph[id]))
      right.insert(problem);
    rest = rest.subspan(2 * kSamples);
  }
  return right;
}

std::map<Problem, double> Trial::time() const {
  const std::vector<double> took = Run(gpu_, timed_, subject_.symbols).time();
  std::map<Problem, double> totals;
  std::map<Problem, int> uses;
  for (int i = 0; i < count(took); ++i) {
    const plan::Step& step = timed_.plan().steps[i];
    if (!step.problem) continue;
    totals[*step.problem] += took[i];
    uses[*step.problem] += step.dispatch.flops > 0 ? 1 : 0;
  }
  for (auto& [problem, total] : totals) total /= std::max(uses[problem], 1);
  return totals;
}

}  // namespace pumice::runtime
