#include "lower/lower.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "builder/common.h"
#include "lower/aliasing.h"
#include "lower/assembly.h"
#include "lower/autocast.h"
#include "lower/control_flow.h"
#include "lower/recorded.h"
#include "lower/weights.h"
#include "ops/registry.h"
#include "ops/sizes.h"

namespace pumice::lower {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

using ir::Block;
using ir::Node;
using ir::NodeArgument;

/// Whether a node gives the same for any shape of its first operand that has the same elements.
bool ignores_shape(const Node& node) {
  constexpr std::array kTargets = {"aten.view.default",      "aten._unsafe_view.default",
                                   "aten.view_copy.default", "aten.reshape.default",
                                   "aten.ravel.default",     "aten.sym_numel.default",
                                   "aten.sum.default",       "aten.mean.default",
                                   "aten.max.default",       "aten.min.default"};
  return std::ranges::count(kTargets, node.target) != 0 ||
         (node.target == "aten.flatten.using_ints" && node.inputs.size() == 1);
}

void add_names(const NodeArgument& argument, std::set<std::string>& names) {
  if (const auto* name = std::get_if<ir::Name>(&argument)) names.insert(name->text);
  if (const auto* list = std::get_if<std::vector<NodeArgument>>(&argument))
    for (const NodeArgument& entry : *list) add_names(entry, names);
}

std::set<std::string> names_whose_shape_counts(const Block& block) {
  std::set<std::string> names;
  add_names(block.outputs, names);
  for (const Node& node : block.nodes)
    for (int i = ignores_shape(node) ? 1 : 0; i < count(node.inputs); ++i)
      add_names(node.inputs[i].second, names);
  return names;
}

class Lowering {
 public:
  using MakeInput = std::function<Tensor(const ir::Port&)>;

  /// If the model is `whole`, its inputs are those that callers pass.
  Lowering(Assembly& assembly, const ir::Model& model, bool whole, const Registry* own = nullptr)
      : model_(model), assembly_(assembly), recorded_(model), whole_(whole), own_(own) {
    builder_.graph().symbols = recorded_.input_symbols();
  }

  /// `finish` gets the outputs before the mutations take effect.
  void run(const MakeInput& input, const std::function<void(const List&)>& finish) {
    Scope scope{model_.main};
    const ModelWeights weights(builder_, model_);
    for (const ir::Weight& weight : model_.weights) {
      Tensor tensor = weights[weight];
      aliasing_.add_weight(tensor);
      scope.items[weight.name] = tensor;
    }
    for (int i = 0; i < count(model_.main.inputs); ++i) {
      const std::string& name = model_.main.inputs[i];
      add_input(scope, name, input);
      if (auto* tensor = std::get_if<Tensor>(&scope.items[name])) aliasing_.add_input(*tensor, i);
    }
    require_bounds();
    const List outputs = run_block(scope);
    refuse_if_unsupported();

    finish(outputs);
    std::vector<std::pair<Tensor, Tensor>> mutations;
    for (const auto& [target, source] : model_.mutations)
      mutations.emplace_back(tensor_named(scope, target), clone(tensor_named(scope, source)));
    for (const auto& [target, source] : mutations) {
      target.assign(source);
      aliasing_.add_mutation(target);
    }
    if (whole_) aliasing_.finish(outputs, assembly_.model());
    weights.keep_changes();
  }

  int nodes_lowered() const { return nodes_lowered_; }

 private:
  struct Scope {
    const Block& block;
    std::unordered_map<std::string, Item> items = {};
  };

  Tensor placeholder(DType dtype, const Shape& sizes) {
    return builder_.add({.primitive = ir::Input{}, .dtype = dtype, .sizes = sizes});
  }

  void add_input(Scope& scope, const std::string& name, const MakeInput& make) {
    ir::Port port{name, DType::Int64};
    if (const auto type = scope.block.types.find(name); type != scope.block.types.end())
      port = {name, type->second.dtype, type->second.sizes};
    else if (scope.block.sizes.contains(name))
      port.number = scope.block.sizes.at(name);
    else
      unsupported("the input {} is neither a tensor nor an integer", name);
    const Tensor input = make(port);
    bind(scope, ir::Name{name}, port.number ? Item(*port.number) : Item(input));
  }

  void require_bounds() {
    builder_.set_origin("the inputs");
    for (int i = 0; i < count(model_.bounded); ++i) {
      const Index& size = model_.bounded[i];
      if (!recorded_.translate(size)) continue;  // The graph has assertions for these.
      const auto [lo, hi] = model_.bounds[i];
      const std::string message = fmt::format("{} must be from {} to {}", size, lo, hi);
      if (lo > 2) builder_.require_le(lo, size, message);
      if (hi != ir::Range::kUnbounded) builder_.require_le(size, hi, message);
    }
  }

  Tensor tensor_named(const Scope& scope, const std::string& name) {
    const Item item = resolve(scope, ir::Name{name});
    if (!std::holds_alternative<Tensor>(item)) fail("{} is not a tensor", name);
    return std::get<Tensor>(item);
  }

  static Item resolve(const Scope& scope, const NodeArgument& argument) {
    return std::visit(
        [&]<typename T>(const T& value) -> Item {
          if constexpr (std::is_same_v<T, ir::Name>) {
            const auto found = scope.items.find(value.text);
            if (found == scope.items.end()) fail("{} is used before it is defined", value.text);
            return found->second;
          } else if constexpr (std::is_same_v<T, std::vector<NodeArgument>>) {
            List items;
            for (const NodeArgument& entry : value) items.push_back(resolve(scope, entry));
            return items;
          } else {
            return value;
          }
        },
        static_cast<const NodeArgument::variant&>(argument));
  }

  /// Names a node's results, and checks them against the types that PyTorch recorded. For an
  /// operator whose types it `may_misrecord`, ours count where the two differ.
  void bind(Scope& scope, const NodeArgument& names, const Item& item, bool may_misrecord = false) {
    if (const auto* name = std::get_if<ir::Name>(&names)) {
      const auto type = scope.block.types.find(name->text);
      const auto* tensor = std::get_if<Tensor>(&item);
      bool typed = tensor != nullptr && type != scope.block.types.end();
      if (typed && (may_misrecord || misrecorded_) && !recorded_.agrees(*tensor, type->second)) {
        typed = false;
        misrecorded_ = true;
      }
      scope.items[name->text] = typed ? recorded_.conform(*tensor, type->second) : item;
      const auto size = scope.block.sizes.find(name->text);
      if (size != scope.block.sizes.end() && std::holds_alternative<Index>(item))
        recorded_.learn(size->second, std::get<Index>(item));
    } else if (const auto* several = std::get_if<std::vector<NodeArgument>>(&names)) {
      const List items = std::holds_alternative<List>(item) ? std::get<List>(item) : List{item};
      if (items.size() != several->size())
        fail("there are {} results, but the model expects {}", items.size(), several->size());
      for (int i = 0; i < count(items); ++i) bind(scope, (*several)[i], items[i], may_misrecord);
    }
  }

  /// Stands in for the results of a node that cannot run, so that later nodes are checked too.
  void bind_placeholders(Scope& scope, const NodeArgument& names) {
    if (const auto* several = std::get_if<std::vector<NodeArgument>>(&names)) {
      for (const NodeArgument& one : *several) bind_placeholders(scope, one);
    } else if (const auto* name = std::get_if<ir::Name>(&names)) {
      const Block& block = scope.block;
      Item item = ir::Opaque{"result of an unsupported operator"};
      if (block.sizes.contains(name->text)) item = block.sizes.at(name->text);
      if (const auto type = block.types.find(name->text); type != block.types.end())
        item = placeholder(type->second.dtype, type->second.sizes);
      scope.items[name->text] = item;
    }
  }

  List run_subgraph(const Block& block, const List& arguments) {
    if (arguments.size() != block.inputs.size())
      fail("a subgraph takes {} inputs, but gets {}", block.inputs.size(), arguments.size());
    const std::string origin = builder_.origin();
    Scope inner{block};
    for (int i = 0; i < count(arguments); ++i) inner.items[block.inputs[i]] = arguments[i];
    List results = run_block(inner);
    builder_.set_origin(origin);
    return results;
  }

  /// Runs the graph among a wrapper's arguments on the arguments that follow it.
  List inline_wrapper(const List& arguments) {
    using BlockPtr = std::shared_ptr<const Block>;
    const auto graph = std::ranges::find_if(
        arguments, [](const Item& item) { return std::holds_alternative<BlockPtr>(item); });
    if (graph == arguments.end()) fail("the wrapped graph is missing");
    return run_subgraph(*std::get<BlockPtr>(*graph), List(graph + 1, arguments.end()));
  }

  List run_higher_order(std::string_view name, const List& arguments) {
    if (name == "wrap_with_set_grad_enabled") {
      const bool* enabled = arguments.empty() ? nullptr : std::get_if<bool>(arguments.data());
      const bool outside = std::exchange(grad_enabled_, enabled == nullptr || *enabled);
      List results = inline_wrapper(arguments);
      grad_enabled_ = outside;
      return results;
    }
    if (name == "wrap_with_autocast") {
      const bool outside = std::exchange(autocast_, true);
      List results = inline_wrapper(arguments);
      autocast_ = outside;
      return results;
    }
    const RunBlock run_apart = [&](const Block& block, const List& given) {
      // The sizes that come up in a branch or a loop mean nothing outside it.
      const Recorded outside = recorded_;
      List results = run_subgraph(block, given);
      recorded_ = outside;
      return results;
    };
    if (name == "cond") return lower_cond(builder_, arguments, run_apart);
    if (name == "while_loop") return lower_while_loop(builder_, arguments, run_apart);
    throw UnsupportedError("");
  }

  /// The dtype that PyTorch recorded for a node's first result, if that is a tensor.
  static std::optional<DType> result_dtype(const Block& block, const Node& node) {
    const auto* name = node.outputs.empty() ? nullptr : std::get_if<ir::Name>(node.outputs.data());
    const auto type = name != nullptr ? block.types.find(name->text) : block.types.end();
    return type != block.types.end() ? std::optional(type->second.dtype) : std::nullopt;
  }

  /// The item() of an input of one integer, such as the position in a cache, is known when a call
  /// starts. As a size of the call it needs no step of the host.
  std::optional<Index> given_integer(const Node& node, const Given& given) {
    const bool reads = node.target == "aten.item.default" ||
                       node.target == "aten._local_scalar_dense.default" ||
                       node.target == "et_vk.select_as_symint.default";
    const Tensor* x = reads && !given.empty() ? std::get_if<Tensor>(&given[0].second) : nullptr;
    if (!whole_ || x == nullptr || x->is_number() || !x->numel().is(1)) return {};
    const ir::Graph& graph = builder_.graph();
    ir::ValueId id = x->storage_value();
    while (graph[id].is<ir::Map>() && graph[id].body()->op == ir::Op::Load && !graph[id].pinned)
      id = graph[id].body()->value;
    const auto position = std::ranges::find(graph.inputs, id) - graph.inputs.begin();
    if (position == count(graph.inputs) || graph[id].dtype != DType::Int64 ||
        !graph[id].numel().is(1))
      return {};
    std::optional<Index>& number = assembly_.model().inputs[position].number;
    if (!number) number = builder_.new_symbol({});
    return number;
  }

  Item run_node(const Scope& scope, const Node& node) {
    builder_.set_origin(node.describe());
    constexpr std::string_view kHigherOrder = "higher_order.";
    if (node.target.starts_with(kHigherOrder)) {
      List arguments;
      for (const auto& input : node.inputs) arguments.push_back(resolve(scope, input.second));
      List results = run_higher_order(node.target.substr(kHigherOrder.size()), arguments);
      Item result = results.size() == 1 ? results[0] : Item(std::move(results));
      aliasing_.add_node(node, {{"", arguments}}, {}, result, grad_enabled_);
      return result;
    }
    const std::optional<DType> dtype = result_dtype(scope.block, node);
    Given given;
    std::vector<std::string> names;
    for (const auto& [name, argument] : node.inputs) {
      given.emplace_back(name, resolve(scope, argument));
      names.push_back(name);
    }
    if (node.target.starts_with("aten.")) {
      const bool in_float64 = dtype == DType::Float64 ||
                              std::ranges::any_of(given, reads_float64, &Given::value_type::second);
      for (auto& [name, item] : given) item = for_shaders(item, in_float64);
    }
    auto form = own_ != nullptr ? own_->find(node.target, names) : std::nullopt;
    if (!form) form = find_operator(node.target, names);
    if (!form) throw UnsupportedError("");
    ++assembly_.model().operator_counts[node.target];
    if (const auto integer = given_integer(node, given)) return *integer;
    const std::vector<ir::ValueId> before = Aliasing::values_in(given);
    Item result = autocast_ && dtype && is_float(*dtype)
                      ? apply_with_autocast(builder_, node.target, *form, given, *dtype)
                      : apply(builder_, *form, given);
    aliasing_.add_node(node, given, before, result, grad_enabled_);
    return result;
  }

  /// A squeeze may keep a dynamic size that is 1, if nothing looks at the shape of its result.
  Item run_squeeze(const Scope& scope, const Node& node) {
    const std::size_t required = builder_.graph().requirements.size();
    Item result = run_node(scope, node);
    // What it requires of a tensor that it does squeeze must stay.
    const auto* self = std::get_if<ir::Name>(&node.inputs.at(0).second);
    if (self == nullptr) return result;
    const Shape& kept = std::get<Tensor>(result).sizes();
    if (ir::product(kept) == tensor_named(scope, self->text).numel())
      builder_.graph().requirements.resize(required);
    return result;
  }

  List run_block(Scope& scope) {
    const std::set<std::string> shaped = names_whose_shape_counts(scope.block);
    for (const Node& node : scope.block.nodes) {
      const NodeArgument names =
          node.outputs.size() == 1 ? node.outputs[0] : NodeArgument(node.outputs);
      try {
        const auto* name = std::get_if<ir::Name>(&names);
        const bool harmless = node.target.starts_with("aten.squeeze.") && name != nullptr &&
                              !shaped.contains(name->text);
        const Item result = harmless ? run_squeeze(scope, node) : run_node(scope, node);
        if (!node.outputs.empty()) bind(scope, names, result, may_be_misrecorded(node.target));
        if (refusals_.empty()) ++nodes_lowered_;
      } catch (const UnsupportedError& error) {
        refusals_[{node.target, error.what()}].push_back(node.place());
        bind_placeholders(scope, names);
      } catch (const Error& error) {
        refuse_if_unsupported();  // That may well be the cause.
        fail("{}: {}", node.describe(), error.what());
      }
    }
    List outputs;
    for (const NodeArgument& output : scope.block.outputs)
      outputs.push_back(resolve(scope, output));
    return outputs;
  }

  void refuse_if_unsupported() const {
    if (refusals_.empty()) return;
    constexpr int kPlacesShown = 5;
    std::string lines;
    for (const auto& [key, places] : refusals_) {
      const auto& [target, reason] = key;
      const int shown = std::min(count(places), kPlacesShown);
      lines += fmt::format("\n  {} at {}", target, fmt::join(std::span(places).first(shown), ", "));
      if (shown < count(places)) lines += fmt::format(" and {} more", count(places) - shown);
      if (!reason.empty()) lines += ": " + reason;
    }
    unsupported(
        "the model uses operators that Pumice does not support:{}\npumice.export() "
        "decomposes such operators where PyTorch can.",
        lines);
  }

  const ir::Model& model_;
  Assembly& assembly_;
  Builder& builder_ = assembly_.builder();
  Recorded recorded_;
  Aliasing aliasing_;
  bool whole_;
  const Registry* own_;
  int nodes_lowered_ = 0;  ///< before the first that failed
  bool grad_enabled_ = true;
  bool autocast_ = false;
  bool misrecorded_ = false;  ///< a recorded type was wrong, so later ones may be too
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> refusals_;
};

}  // namespace

ir::Lowered to_primitives(const ir::Model& model) {
  Assembly assembly;
  Lowering(assembly, model, true)
      .run([&](const ir::Port& port) { return assembly.add_input(port); },
           [&](const List& outputs) {
             for (int i = 0; i < count(outputs); ++i)
               assembly.add_output(std::get<ir::Name>(model.main.outputs[i]).text, outputs[i]);
           });
  ir::Lowered lowered = assembly.finish();
  lowered.guards = model.guards;
  lowered.examples = model.examples;
  if (!model.writes_in_order) lowered.read_before_write.clear();
  return lowered;
}

Probe probe(const ir::Model& model) {
  Assembly assembly;
  Lowering lowering(assembly, model, false);
  Probe found;
  try {
    lowering.run([&](const ir::Port& port) { return assembly.add_input(port); },
                 [](const List&) {});
  } catch (const Error&) {
    found.failed_node = lowering.nodes_lowered();
  }
  assembly.builder().add_host_step();
  for (const ir::HostStep& step : assembly.builder().host_steps())
    for (const ir::Requirement& one : step.requirements) found.requirements.push_back(one.size);
  return found;
}

std::vector<Tensor> lower_within(Assembly& assembly, const ir::Model& model,
                                 const std::function<Tensor(const ir::Port&)>& input,
                                 const Registry& own) {
  std::vector<Tensor> results;
  Lowering(assembly, model, false, &own).run(input, [&](const List& outputs) {
    for (const Item& output : outputs)
      results.push_back(clone(result_as_tensor(assembly.builder(), output)));
  });
  return results;
}

}  // namespace pumice::lower
