#include "ir/verify.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "ir/analysis.h"

namespace pumice::ir {
namespace {

void require(bool holds, std::string_view rule) {
  if (!holds) fail("this must hold: {}", rule);
}

bool has_node(const Expr& expr, const std::function<bool(const Expr&)>& matches) {
  bool found = false;
  for_each_node(expr, [&](const Expr& node) { found |= matches(node); });
  return found;
}

bool reads_result(const Expr& expr) {
  return has_node(expr, [](const Expr& node) { return node->op == Op::Result; });
}

bool uses_any(const Expr& expr, const std::vector<int>& axes) {
  return expr && std::ranges::any_of(axes, [&](int axis) { return uses_var(expr, axis); });
}

bool is_var(const Index& index) {
  return index.as_atom() != nullptr && index.as_atom()->kind == Atom::Kind::Var;
}

/// The rules of each primitive.
struct Rules {
  const Graph& graph;
  const Value& value;

  bool is_axis(int axis) const { return axis >= 0 && axis < value.rank(); }

  void operator()(const Uninitialized& /*unused*/) const {}
  void operator()(const Input& /*unused*/) const {
    require(!value.is_made_at_load(), "an input is an activation");
  }
  void operator()(const Stored& /*unused*/) const {
    require(!has_symbols(value), "a stored tensor has a static shape");
  }
  void operator()(const Resident& resident) const {
    require(value.is_made_at_load() && resident.place.region >= 0,
            "a resident value is a constant or state, and has a place");
  }
  void operator()(const Map& map) const {
    require(map.body && !reads_result(map.body), "a map has a body, which reads no result");
  }
  void operator()(const Matmul& matmul) const {
    require(matmul.a && matmul.b && matmul.epilogue && is_var(matmul.k),
            "a matmul has two operands, an epilogue and a loop over K");
    require(!uses_any(matmul.a, matmul.columns) && !uses_any(matmul.b, matmul.rows) &&
                !uses_any(matmul.paired_b, matmul.rows),
            "a is the same for all columns, and b for all rows");
    require(!uses_var(matmul.epilogue, matmul.k.as_atom()->id), "the epilogue is outside the loop");
    require(is_matvec(value) || !(matmul.paired_b || matmul.a->has_reduction),
            "only a matmul of one row is paired or has a prologue");
    require(!uses_any(matmul.idle, matmul.rows) && !uses_any(matmul.idle, matmul.columns),
            "only whole batches are idle");
    require(matmul.paired_b ||
                !has_node(matmul.epilogue, [](const Expr& x) { return x.same(second_result()); }),
            "only a paired matmul has a second result");
  }
  void operator()(const Attention& attention) const {
    require(attention.query && attention.key && attention.value && attention.score &&
                attention.empty_row && attention.key_limit && attention.epilogue &&
                is_var(attention.key_var) && is_var(attention.head_var) &&
                is_axis(attention.column),
            "attention has all its operands, two loops and a column axis");
    require(!uses_any(attention.key, attention.rows) && !uses_any(attention.value, attention.rows),
            "keys and values are the same for all rows");
    require(!uses_var(attention.query, attention.key_var.as_atom()->id),
            "a query is the same for all keys");
    require(
        !attention.new_key == !attention.new_value && !attention.new_key == !attention.new_position,
        "a new key comes with its value and its position");
    require(attention.splits == 1 || value.sizes.back().is(attention.splits),
            "the splits are the last axis");
  }
  void operator()(const AttentionGradient& op) const {
    require(value.rank() >= 2 && op.own && op.other && op.weight && op.first_line &&
                op.line_limit && op.epilogue && count(op.statistics) == 3 && is_var(op.head) &&
                !op.own_second == !op.other_second,
            "a gradient of attention has rows, columns and all its operands");
    const std::vector rows{value.rank() - 2};
    require(!uses_any(op.other, rows) && !uses_any(op.other_second, rows) &&
                !uses_any(op.term, rows) && !uses_any(op.weight, {value.rank() - 1}),
            "lines are the same for all rows, and weights for all columns");
    require(op.term || extent_of(op.head) == value.sizes.back(),
            "terms that are the lines themselves have their size");
  }
  void operator()(const Scan& scan) const {
    require(scan.element && scan.identity && scan.epilogue && scan.combine != nullptr &&
                is_axis(scan.axis) && scan.element->dtype == scan.identity->dtype,
            "a scan has an axis, a function, and an identity of its elements' type");
  }
  void operator()(const LinearRecurrence& op) const {
    const int steps = op.state_row ? 1 : 0;
    require(value.rank() == steps + 3 && op.query && op.key && op.value && op.decay && op.initial &&
                op.epilogue && extent_of(op.inner).is_constant(),
            "a linear recurrence has steps, heads, columns, and a state of a fixed size");
    require(!uses_any(op.query, {steps + 2}) && !uses_any(op.key, {steps + 2}) &&
                !uses_any(op.initial, {steps}),
            "queries and keys are the same for all columns, and the first state for all steps");
  }
  void operator()(const Scatter& scatter) const {
    require(value.overwrites && graph[*value.overwrites].sizes == value.sizes,
            "a scatter overwrites a value of its own shape");
    require(scatter.element && scatter.valid && scatter.valid->dtype == DType::Bool &&
                count(scatter.target) == value.rank(),
            "a scatter has an element, a condition, and a coordinate for each axis");
  }
  void operator()(const Sort& sort) const {
    require(sort.key && is_axis(sort.axis) && is_integer(value.dtype),
            "a sort has a key and an axis, and gives integers");
    require(!sort.earlier == (sort.run == 0), "a sort that merges knows the length of the runs");
  }
  void operator()(const Fourier& op) const {
    const int parts = value.rank() - 1;
    require(op.real && op.imaginary && op.epilogue && is_var(op.point) && is_axis(op.axis) &&
                op.axis < parts && extent_of(op.point).is_constant(),
            "a transform has an input of a fixed length, and an axis before that of the parts");
    require(!uses_var(op.real, parts) && !uses_var(op.imaginary, parts),
            "the input of a transform is the same for both parts");
  }
  void operator()(const Suppression& op) const {
    require(op.conflicts && value.rank() == 1 && op.conflicts->dtype == DType::Int32,
            "suppression goes over a vector, with words of conflicts");
  }
  void operator()(const Concat& concat) const {
    require(is_axis(concat.axis) && concat.parts.size() == concat.lengths.size() &&
                std::accumulate(concat.lengths.begin(), concat.lengths.end(), Index()) ==
                    value.sizes[concat.axis],
            "the parts of a concatenation fill its axis");
  }

  void operator()(const Carried& carried) const {
    require(carried.initial && is_axis(0) && !value.is_made_at_load(),
            "what is carried is an activation, with an axis for its versions");
  }

  void operator()(const Recurrence& loop) const {
    const auto is_carried = [&](const Expr& load) {
      return load->op == Op::Load && graph[load->value].is<Carried>();
    };
    require(loop.carried.size() == loop.next.size() &&
                std::ranges::all_of(loop.carried, is_carried) &&
                loop.step == Index::var(kStepVar, extent_of(loop.step)),
            "a recurrence has a step, and the next version of all that it carries");
  }

  void operator()(const Custom& custom) const {
    require(custom.kernel && custom.tensors.size() == custom.kernel->tensors.size() &&
                custom.blocks.size() == custom.kernel->blocks.size() &&
                custom.push_constants.size() == custom.kernel->push.size() &&
                custom.threads.size() == 3,
            "a user's kernel is given what it declares");
  }
  void operator()(const SideOutput& side) const {
    require(side.producer && side.producer->op == Op::Load, "a side output names its producer");
    const Value& producer = graph[side.producer->value];
    require(value.overwrites ? producer.is<Custom>() || producer.is<Recurrence>() ||
                                   producer.is<LinearRecurrence>()
                             : producer.is<Attention>(),
            "only a user's kernel, a recurrence and attention have side outputs");
  }
};

/// `vars` are bound around the expression.
void verify_expr(const Graph& graph, const Coords& vars, const Expr& expr) {
  std::set<std::uint64_t> bound;
  const auto allow = [&](const Index& var) {
    if (is_var(var)) bound.insert(var.as_atom()->hash);
  };
  std::ranges::for_each(vars, allow);
  for_each_node(expr, [&](const Expr& node) {
    if (node->op == Op::Reduce) allow(node->indices[0]);
  });
  for_each_node(expr, [&](const Expr& node) {
    for (const Index& index : node->indices) {
      for_each_atom(index, [&](const Atom& atom) {
        if (atom.kind == Atom::Kind::Var && !bound.contains(atom.hash))
          fail("the variable {} is not bound", Index(atom));
      });
    }
    if (node->op != Op::Load) return;
    const Value& source = graph[node->value];
    if (count(node->indices) != source.rank() || node->dtype != compute_type(source.dtype))
      fail("the load {} has the wrong rank or type", to_string(node));
  });
}

void verify_properties(const Graph& graph, const Value& value) {
  const auto holds = [&](std::uint32_t property, bool here, std::string_view rule) {
    require(here || (graph.properties & property) == 0, rule);
  };
  const auto* matmul = value.as<Matmul>();
  const auto* attention = value.as<Attention>();
  const bool stored = value.is<Stored>();
  holds(Property::BareMatmuls, matmul == nullptr || matmul->epilogue->op == Op::Result,
        "no matmul has an epilogue");
  holds(Property::NativeDtypes, value.stored == value.dtype, "values are stored in their dtype");
  holds(Property::InBuffers, !value.layout.is_texture() || value.pinned || value.is<Input>(),
        "values are in buffers");
  holds(Property::ForAnySize,
        (matmul == nullptr || !(matmul->paired_b || matmul->a->has_reduction)) &&
            (attention == nullptr || (attention->splits == 1 && !attention->new_key)),
        "nothing is specialized for a size class");
  holds(Property::ViewsInlined, value.pinned || !is_view(value), "views are inlined");
  holds(Property::ConstantsMarked, !stored || value.is_constant(), "constants are marked");
  holds(Property::StoredUnquantized, !stored || !value.quantized, "quantized bytes are split");
  const auto lacks_bounds = [&](ValueId id) {
    const Stored* source = graph[id].as<Stored>();
    return source != nullptr && graph[id].dtype == DType::Float32 && !graph[id].bounds &&
           !source->bytes.data.empty() && source->bytes.data.size() <= kLargestVectorBytes;
  };
  holds(Property::BoundsKnown,
        value.is_constant() || std::ranges::none_of(value.sources(), lacks_bounds),
        "stored vectors have bounds");
  holds(Property::DecodedInLoads, !value.quantized, "readers decode quantized weights");
  holds(Property::StoredAsInFile, !stored || is_as_in_file(value), "uploads are as in the file");
  holds(Property::WeightsResident, value.is_made_at_load() == value.is<Resident>(),
        "constants and state are resident");
}

void verify_value(const Graph& graph, ValueId id, ValueId loop) {
  const Value& value = graph[id];
  for (const ValueId source : value.sources()) {
    if (source < 0 || source >= id) fail("%{} is used before it is defined", source);
    if (value.is_constant() && !graph[source].is_constant())
      fail("a constant reads %{}, which varies", source);
  }
  std::visit(Rules{graph, value}, value.primitive);
  if (value.body() && value.body()->dtype != compute_type(value.dtype))
    fail("the body gives {}, not {}", value.body()->dtype, value.dtype);
  require(count(value.layout.order) == value.rank(), "the layout has the value's rank");
  require(!value.is_state() || (value.pinned && !value.state_name.empty()),
          "state is pinned and has a name");
  for (const Expr& operand : value.multiplicands())
    require(operand->dtype == DType::Float32 && !reads_result(operand), "operands are floats");
  const auto within = [&](const Shape& sizes) {
    Coords vars = axes_of(sizes);
    if (!value.is<Concat>()) std::ranges::copy(value.own_indices(), std::back_inserter(vars));
    if (loop >= 0) vars.push_back(graph[loop].as<Recurrence>()->step);
    return vars;
  };
  const std::vector<Part> parts = parts_of(graph, id);
  for (const Part& part : parts) verify_expr(graph, within(part.sizes), part.element);
  if (parts.empty())
    value.for_each_expr([&](const Expr& expr) { verify_expr(graph, within(value.sizes), expr); });
  require(!value.layout.placed || value.overwrites, "a part that is placed names its memory");
  verify_properties(graph, value);
}

}  // namespace

void verify(const Graph& graph, std::string_view after) {
  const std::vector<ValueId> loops = loops_of(graph);
  for (ValueId id = 0; id < graph.size(); ++id) {
    with_context([&] { return fmt::format("internal: after {}, {}", after, graph[id].origin); },
                 [&] { verify_value(graph, id, loops[id]); });
  }
}

}  // namespace pumice::ir
