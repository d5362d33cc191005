#include "compile/pipeline.h"

#include "base/log.h"
#include "ir/verify.h"

namespace pumice::compile {
namespace {

using P = ir::Property;

/// A pass and its contract. With PUMICE_VERIFY, all the properties that a graph should have are
/// checked after each pass.
struct Pass {
  std::string_view name;
  PassFunction run;
  bool passes::Settings::* only_if;
  std::uint32_t needs = 0;
  std::uint32_t leaves = 0;  ///< what it makes true
  std::uint32_t breaks = 0;  ///< what it may make false; all else stays true
};

constexpr bool passes::Settings::* kAlways = nullptr;
constexpr auto kFuse = &passes::Settings::fuse;
constexpr auto kHalf = &passes::Settings::half_storage;
constexpr auto kTextures = &passes::Settings::textures;
constexpr auto kBorrows = &passes::Settings::borrows;
constexpr auto kInPlace = &passes::Settings::in_place;

/// What most passes need: the sizes of a call and the storage of values are still open.
constexpr std::uint32_t kOpen = P::ForAnySize | P::NativeDtypes | P::InBuffers;
constexpr std::uint32_t kMarked = kOpen | P::ConstantsMarked | P::StoredUnquantized;

#define PUMICE_PASS(name) #name, passes::name
// clang-format off
const std::array kWholeModel = {
//   pass                                only if    needs; leaves; breaks
Pass{PUMICE_PASS(update_in_place),       kAlways,   P::AsLowered},
};

const std::array kEachStage = {
Pass{PUMICE_PASS(note_operand_dtypes),   kAlways,   P::BareMatmuls},
Pass{PUMICE_PASS(inline_views),          kAlways,   kOpen, P::ViewsInlined},
Pass{PUMICE_PASS(mark_constants),        kAlways,   P::ViewsInlined, P::ConstantsMarked},
Pass{PUMICE_PASS(quantize_weights),      kAlways,   P::ViewsInlined | P::ConstantsMarked, P::StoredUnquantized},
Pass{PUMICE_PASS(fold_quantization),     kAlways,   kMarked | P::ViewsInlined, 0, P::BareMatmuls | P::ViewsInlined},
Pass{PUMICE_PASS(keep_float8),           kAlways,   kMarked},
Pass{PUMICE_PASS(fuse_elementwise),      kFuse,     kMarked},
Pass{PUMICE_PASS(fuse_epilogues),        kFuse,     kMarked},
Pass{PUMICE_PASS(recognise_attention),   kFuse,     kMarked},
Pass{PUMICE_PASS(group_queries),         kFuse,     kMarked},
Pass{PUMICE_PASS(limit_keys),            kFuse,     kMarked},
Pass{PUMICE_PASS(bound_constants),       kAlways,   kMarked, P::BoundsKnown},
Pass{PUMICE_PASS(merge_matmuls),         kFuse,     kMarked | P::BoundsKnown},
Pass{PUMICE_PASS(fuse_producers),        kFuse,     kMarked},
Pass{PUMICE_PASS(split_transforms),      kAlways,   kMarked},
Pass{PUMICE_PASS(choose_layouts),        kAlways,   kMarked},
Pass{PUMICE_PASS(align_operands),        kAlways,   kMarked, 0, P::ViewsInlined},
Pass{PUMICE_PASS(pack_weights),          kAlways,   kMarked | P::BoundsKnown},
Pass{PUMICE_PASS(store_as_half),         kHalf,     kMarked | P::BoundsKnown, 0, P::NativeDtypes},
Pass{PUMICE_PASS(decode_in_kernels),     kAlways,   P::StoredUnquantized, P::DecodedInLoads, P::BoundsKnown},
Pass{PUMICE_PASS(use_textures),          kTextures, P::DecodedInLoads | P::InBuffers, 0, P::InBuffers},
Pass{PUMICE_PASS(repack_weights),        kAlways,   P::DecodedInLoads, P::StoredAsInFile},
};

// Here hoist_setup() takes the weights and state out of all stages.

const std::array kEachSizeClass = {
Pass{PUMICE_PASS(fix_symbols),           kAlways,   P::WeightsResident | P::ForAnySize},
Pass{PUMICE_PASS(halve_operands),        kAlways,   P::WeightsResident | P::ForAnySize, 0, P::ViewsInlined},
Pass{PUMICE_PASS(unfuse_operands),       kAlways,   P::WeightsResident | P::ForAnySize, 0, P::ViewsInlined},
Pass{PUMICE_PASS(group_experts),         kAlways,   P::WeightsResident | P::ForAnySize, 0, P::ViewsInlined},
Pass{PUMICE_PASS(summarize_masks),       kAlways,   P::WeightsResident | P::ForAnySize},
Pass{PUMICE_PASS(fuse_steps),            kFuse,     P::WeightsResident | P::ForAnySize},
Pass{PUMICE_PASS(split_attention),       kAlways,   P::WeightsResident | P::ForAnySize, 0, P::ForAnySize},
Pass{PUMICE_PASS(forward_new_keys),      kFuse,     P::WeightsResident},
Pass{PUMICE_PASS(pair_matvecs),          kFuse,     P::WeightsResident},
Pass{PUMICE_PASS(add_prologues),         kFuse,     P::WeightsResident},
Pass{PUMICE_PASS(split_reductions),      kAlways,   P::WeightsResident},
Pass{PUMICE_PASS(place_outputs),         kInPlace,  P::WeightsResident},
Pass{PUMICE_PASS(overwrite_inputs),      kBorrows,  P::WeightsResident},
Pass{PUMICE_PASS(find_concats),          kFuse,     P::WeightsResident},
Pass{PUMICE_PASS(place_parts),           kAlways,   P::WeightsResident},
Pass{PUMICE_PASS(gather_ports),          kInPlace,  P::WeightsResident},
};
// clang-format on
#undef PUMICE_PASS

void inspect(const ir::Graph& graph, std::string_view after) {
  if (debugging(Debug::Ir)) log_line(fmt::format("after {}:\n{}", after, ir::to_string(graph)));
  if (!environment("PUMICE_VERIFY").empty()) ir::verify(graph, after);
}

/// Returns whether it has stopped after `last`.
bool run(std::span<const Pass> list, ir::Graph& graph, const passes::Settings& settings,
         std::optional<PassFunction> last = {}) {
  for (const Pass& pass : list) {
    if (pass.only_if == kAlways || settings.*pass.only_if) {
      if ((pass.needs & ~graph.properties) != 0) fail("internal: {} comes out of turn", pass.name);
      pass.run.index() == 0 ? std::get<0>(pass.run)(graph) : std::get<1>(pass.run)(graph, settings);
      graph.properties = (graph.properties | pass.leaves) & ~pass.breaks;
      inspect(graph, pass.name);
    }
    if (pass.run == last) return true;
  }
  return false;
}

StagedModel cut_into_stages(ir::Lowered model, const Settings& settings) {
  drop_unused(model);
  model.graph.properties = P::AsLowered;
  inspect(model.graph, "lowering");
  run(kWholeModel, model.graph, settings);
  std::vector<Stage> stages = partition(model);
  return {std::move(model), std::move(stages)};
}

}  // namespace

Settings::Settings(const Capabilities& device, const Options& options) : tune(options.tune) {
  caps = device;
  half_storage = options.precision != Precision::Native;
  half_dtype = options.precision == Precision::Bf16 ? DType::BFloat16 : DType::Float16;
  textures = options.storage == Storage::Texture ||
             (options.storage == Storage::Auto && caps.prefers_textures);
  fuse = environment("PUMICE_NO_FUSION").empty();
  if (options.weights != Weights::Unchanged)
    weight_format = &ir::quant_format(options.weights == Weights::Int8 ? "int8" : "int4");
}

Module compile_models(std::vector<ir::Lowered> models, Settings settings) {
  const Timed timed("optimizing");
  for (const int input : settings.in_place ? models.at(0).mutated_inputs : std::vector<int>{}) {
    const ir::Value& old = models[0].graph[models[0].graph.inputs[input]];
    settings.destinations.push_back({old.sizes, old.layout, input});
  }
  settings.shares_state = models.size() > 1 || !models.at(0).host_steps.empty();
  settings.borrows &= !settings.shares_state;
  Module module{settings};
  for (ir::Lowered& model : models)
    module.models.push_back(cut_into_stages(std::move(model), settings));
  std::vector<ir::Graph*> graphs;
  for (StagedModel& model : module.models)
    for (Stage& stage : model.stages)
      run(kEachStage, *graphs.emplace_back(&stage.model.graph), settings);
  module.setup = hoist_setup(graphs, settings.caps);
  if (!settings.may_use_host) module.setup.tables.clear();
  inspect(module.setup.graph, "hoist_setup, what runs at load");
  for (ir::Graph* graph : graphs) graph->properties |= P::WeightsResident;
  return module;
}

Specialized specialize(const Module& module, const Stage& stage,
                       std::vector<ir::Range> size_class) {
  Settings settings = module.settings;
  settings.size_class = size_class;
  settings.mutated_inputs = stage.model.mutated_inputs;
  using plan::DirectPorts;
  const DirectPorts of_program = settings.borrows ? DirectPorts::All : DirectPorts::Large;
  Specialized result{stage.model.graph,
                     {module.setup.regions},
                     std::move(size_class),
                     {.caps = settings.caps,
                      .generic = settings.in_place,
                      .tabled = settings.tabled,
                      .direct_ports = settings.in_place ? DirectPorts::Temporaries : of_program}};
  run(kEachSizeClass, result.graph, settings);
  plan::GivenMemory& memory = result.memory;
  for (const Region& port : module.settings.ports) {
    const bool is_input = memory.inputs.size() < result.graph.inputs.size();
    (is_input ? memory.inputs : memory.outputs).push_back(memory.add(port));
  }
  if (settings.in_place) memory.status = memory.add({codegen::kStatusBytes});
  return result;
}

Specialized specialize_setup(const Setup& setup, const std::vector<bool>& wanted,
                             const Capabilities& caps) {
  ir::Graph graph = setup.graph;
  graph.outputs.clear();
  plan::GivenMemory memory{setup.regions};
  for (int i = 0; i < count(setup.places); ++i) {
    if (!wanted[setup.places[i].region]) continue;
    graph.outputs.push_back(setup.graph.outputs[i]);
    memory.outputs.push_back(setup.places[i]);
  }
  graph.compact();
  passes::split_reductions(graph, {.caps = caps});
  passes::place_parts(graph);
  memory.status = memory.add({codegen::kStatusBytes});
  return {std::move(graph), memory, {}, {.caps = caps, .generic = true, .runs_once = true}};
}

void run_up_to(PassFunction last, ir::Lowered& model, const Settings& settings) {
  model = cut_into_stages(std::move(model), settings).stages.at(0).model;
  if (last != kWholeModel.back().run && !run(kEachStage, model.graph, settings, last))
    fail("internal: the pass is for a size class");
}

}  // namespace pumice::compile
