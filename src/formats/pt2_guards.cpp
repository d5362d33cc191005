// The `guards_code` of an export, whose sources are paths through the model's nested arguments.
#include <set>

#include "formats/guard_expression.h"
#include "formats/limits.h"
#include "formats/pt2_graph.h"

namespace pumice::formats {
namespace {

using Step = ir::Guard::Step;
using Kind = Step::Kind;
using Key = GuardSource::Key;
using Path = std::span<const Key>;

Json parsed(const std::string& text) {
  check_json(text);
  return Json::parse(text, nullptr, false);
}

std::optional<int> position_in(const Json& keys, const Key& key) {
  const Json wanted = std::visit([](const auto& one) { return Json(one); }, key);
  for (int i = 0; keys.is_array() && i < count(keys); ++i)
    if (keys[i] == wanted) return i;
  return {};
}

/// A node of one of PyTorch's serialized tree specs, with the number of its first leaf.
struct Tree {
  Tree(const Json& spec, const Json& namedtuples, int& leaves)
      : first(leaves), is_leaf(spec.at("type").is_null()) {
    leaves += static_cast<int>(is_leaf);
    for (const Json& child : spec.at("children_spec"))
      children.emplace_back(child, namedtuples, leaves);
    const Json& context = spec.at("context");
    if (spec.at("type") == "collections.namedtuple") {
      if (context.is_string() && namedtuples.contains(context.get<std::string>()))
        keys = namedtuples.at(context.get<std::string>()).at("field_names");
      return;
    }
    // These are the keys of a dict, a defaultdict, a transformers output or a dataclass.
    keys = context.is_string() ? parsed(context.get<std::string>()) : context;
    if (keys.is_object()) keys = keys.value("dict_context", Json());
    if (keys.is_array() && !keys.empty() && keys[0].is_array()) keys = Json(keys[0]);
    is_sequence = !keys.is_array() || keys.size() != children.size();
    if (is_sequence) keys = Json();
  }

  const Tree* child(const Key& key) const {
    const auto* index = std::get_if<int64_t>(&key);
    const int64_t at =
        index != nullptr && is_sequence ? *index : position_in(keys, key).value_or(-1);
    return at >= 0 && at < count(children) ? &children[at] : nullptr;
  }

  int first;
  bool is_leaf;
  bool is_sequence = true;
  Json keys;
  std::vector<Tree> children;
};

Tree arguments_of(const Json& call) {
  int leaves = 0;
  Tree tree(parsed(call.at("in_spec").get<std::string>()).at(1), call.at("namedtuples"), leaves);
  if (tree.children.size() != 2 || leaves != count(call.at("inputs")))
    fail("the model's signature is damaged: it does not fit the inputs");
  return tree;
}

class GuardReader {
 public:
  explicit GuardReader(const ir::Model& model)
      : model_(model), call_(Json::parse(model.calling_convention)), tree_(arguments_of(call_)) {
    for (const std::string& name : model.main.inputs) inputs_.emplace(name, count(inputs_));
  }

  ir::Guard read(const std::string& code) const {
    Reads reads;
    bool blind = false;
    std::vector<Step> steps = parse_guard(code, [&](const GuardSource& source) {
      const auto step = step_for(source, reads);
      blind = blind || !step;
      return step.value_or(Step{});
    });
    if (!blind) {
      return {
          std::move(steps),
          fmt::format("the model was exported under the guard {}, which these inputs fail", code)};
    }
    return {as_in_example(reads),
            fmt::format("the model was exported under the guard {}, which reads what a call does "
                        "not tell, so the inputs must have the sizes and strides of the example",
                        code)};
  }

 private:
  /// The kind, the input and the axis of each number that a guard may depend on.
  using Reads = std::set<std::tuple<Kind, int, int>>;

  /// The argument that a path starts with. It is taken off the path.
  const Tree* argument(Path& path) const {
    const Tree& positional = tree_.children[0];
    const Tree& keywords = tree_.children[1];
    const auto named = [&](const Key& name) -> const Tree* {
      if (const Tree* found = keywords.child(name)) return found;
      const auto at = position_in(call_.at("argument_names"), name);
      return at ? positional.child(int64_t{*at}) : nullptr;
    };
    const auto* name = path.empty() ? nullptr : std::get_if<std::string>(path.data());
    if (name == nullptr) return nullptr;
    const Tree* found = named(*name);
    path = path.subspan(1);
    if (found != nullptr || path.empty()) return found;
    // The entries of *args are named args_0, args_1 and so on, and those of **kwargs by their keys.
    const Key& entry = path[0];
    path = path.subspan(1);
    const auto* index = std::get_if<int64_t>(&entry);
    return index != nullptr ? named(fmt::format("{}_{}", *name, *index)) : keywords.child(entry);
  }

  /// The leaf that a path reaches. What goes on from there stays in the path.
  const Json* leaf(Path& path) const {
    const Json& leaves = call_.at("inputs");
    // A strict export numbers the leaves.
    if (path.size() >= 2 && path[0] == Key("flat_args") &&
        !position_in(call_.at("argument_names"), path[0])) {
      const auto* index = std::get_if<int64_t>(&path[1]);
      path = path.subspan(2);
      return index != nullptr && *index >= 0 && *index < count(leaves) ? &leaves[*index] : nullptr;
    }
    const Tree* tree = argument(path);
    for (; tree != nullptr && !tree->is_leaf && !path.empty(); path = path.subspan(1))
      tree = tree->child(path[0]);
    return tree != nullptr && tree->is_leaf ? &leaves[tree->first] : nullptr;
  }

  const ir::TensorType* type_of(int input) const {
    const auto found = model_.main.types.find(model_.main.inputs[input]);
    return found != model_.main.types.end() ? &found->second : nullptr;
  }

  void add_all(Kind kind, int input, Reads& reads) const {
    const ir::TensorType* type = type_of(input);
    if (type == nullptr) reads.emplace(Kind::Integer, input, 0);
    for (int axis = 0; type != nullptr && axis < count(type->sizes); ++axis)
      if (!type->sizes[axis].is(1)) reads.emplace(kind, input, axis);
  }

  std::optional<Step> step_for(const GuardSource& source, Reads& reads) const {
    Path path = source.path;
    const Json* found = leaf(path);
    if (found == nullptr) {
      for (int input = 0; input < count(model_.main.inputs); ++input) {
        add_all(Kind::Size, input, reads);
        if (source.kind == Kind::Stride) add_all(Kind::Stride, input, reads);
      }
      return {};
    }
    if (!found->contains("name")) {
      // Calls cannot change a constant.
      const Json& value = found->at("value");
      if (!path.empty() || source.kind != Kind::Integer || !value.is_number()) return {};
      return Step{.number = value.get<double>()};
    }
    const int input = inputs_.at(found->at("name").get<std::string>());
    if (!path.empty()) {
      // Where the example was a view, its strides are given as the sizes of its `_base`.
      add_all(Kind::Stride, input, reads);
      return {};
    }
    const ir::TensorType* type = type_of(input);
    const bool has_axis = source.kind == Kind::Size || source.kind == Kind::Stride;
    if ((type == nullptr) != (source.kind == Kind::Integer) ||
        (has_axis && (source.axis < 0 || source.axis >= count(type->sizes))))
      fail("it does not fit the input {}", model_.main.inputs[input]);
    reads.emplace(source.kind, input, source.axis);
    return Step{source.kind, input, source.axis};
  }

  ir::Index recorded(Kind kind, int input, int axis) const {
    const ir::TensorType* type = type_of(input);
    if (type == nullptr) return model_.main.sizes.at(model_.main.inputs[input]);
    if (kind == Kind::Offset) return type->offset;
    return (kind == Kind::Size ? type->sizes : type->strides)[axis];
  }

  /// Any guard held for the example.
  std::vector<Step> as_in_example(const Reads& reads) const {
    std::vector<Step> steps{{.number = 1}};
    for (const auto& [kind, input, axis] : reads) {
      const ir::Index example = model_.in_example(recorded(kind, input, axis));
      if (!example.is_constant()) unsupported("it reads what a call does not tell");
      steps.insert(steps.end(), {{kind, input, axis},
                                 {.number = static_cast<double>(example.value())},
                                 guard_function("==", 2).value(),
                                 guard_function("and", 2).value()});
    }
    return steps;
  }

  const ir::Model& model_;
  Json call_;
  Tree tree_;
  std::map<std::string, int> inputs_;
};

}  // namespace

void read_guards(const Json& codes, ir::Model& model) {
  if (codes.empty()) return;
  for (const std::string& name : model.main.inputs)
    if (!model.main.types.contains(name) && !model.main.sizes.contains(name))
      unsupported("the input {} is neither a tensor nor an integer", name);
  const GuardReader reader(model);
  std::set<std::string> seen;
  for (const std::string& code : codes.get<std::vector<std::string>>()) {
    if (!seen.insert(code).second) continue;
    constexpr std::size_t kShown = 500;
    model.guards.push_back(with_context([&] { return "the guard " + code.substr(0, kShown); },
                                        [&] { return reader.read(code); }));
  }
}

}  // namespace pumice::formats
