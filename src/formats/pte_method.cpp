// A method of an ExecuTorch program. Its instructions write to places in a planned memory, which
// are used again and again; here each write gets a name of its own.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "formats/pte_graph.h"

namespace pumice::formats {
namespace {

using ir::Index;
using ir::Name;
using ir::NodeArgument;

/// MemoryPlanningPass(share_mutable_buffers=True) puts the buffers of all methods in this memory.
constexpr std::uint32_t kSharedMemory = 2;

enum class ValueKind : std::uint8_t {
  Null = 1,
  Int,
  Bool,
  Double,
  Tensor,
  String,
  Ints,
  Doubles,
  Bools,
  Tensors,
  OptionalTensors,
};
enum class Instruction : std::uint8_t { Kernel = 1, Delegate, Move, Jump, Free };
enum class Dynamism : std::uint8_t { Static, Bounded };

/// The operator without `out`, as PyTorch names it.
std::string target_of(const Record& op) {
  static const std::map<std::string, std::string> irregular{
      {"aten.add.out", "Tensor"},
      {"aten.any.all_out", "default"},
      {"aten.any.out", "dim"},
      {"aten.arange.start_out", "start_step"},
      {"aten.div.out", "Tensor"},
      {"aten.div.out_mode", "Tensor_mode"},
      {"aten.empty.out", "memory_format"},
      {"aten.max.dim_max", "dim"},
      {"aten.max.unary_out", "default"},
      {"aten.max_pool2d_with_indices_backward.grad_input", "default"},
      {"aten.mean.dtype_out", "default"},
      {"aten.mean.out", "dim"},
      {"aten.min.dim_min", "dim"},
      {"aten.min.unary_out", "default"},
      {"aten.mul.out", "Tensor"},
      {"aten.prod.int_out", "dim_int"},
      {"aten.sort.values", "default"},
      {"aten.sub.out", "Tensor"},
      {"aten.sum.IntList_out", "dim_IntList"},
      {"aten.topk.values", "default"},
      {"aten.var.out", "dim"},
  };
  std::string name = op.text(OperatorField::Name);
  std::string overload = op.text(OperatorField::Overload);
  const std::size_t colons = name.find("::");
  if (colons == std::string::npos) fail("the operator {:?} has no namespace", name);
  if (name.starts_with("executorch_prim::")) {
    name.erase(0, colons + 2);
    if (name == "et_view") return "aten.view.default";
    if (name == "trunc" || name == "ceil") return "math." + name;
    return (name.starts_with("sym_") ? "torch." : "_operator.") + name;
  }
  name = name.substr(0, colons) + "." + name.substr(colons + 2);
  if (const auto found = irregular.find(name + "." + overload); found != irregular.end())
    return name + "." + found->second;
  if (overload.empty() || overload == "out") return name + ".default";
  if (overload == "Tensor_out" && name.starts_with("quantized_decomposed."))
    return name + ".tensor";
  if (overload.ends_with("_out")) overload.resize(overload.size() - 4);
  return name + "." + overload;
}

class Method {
 public:
  Method(PteGraph& graph, const PteData& data, const Record& program, const Record& plan)
      : graph_(graph),
        data_(data),
        program_(program),
        plan_(plan),
        values_(plan.children(PlanField::Values)),
        operators_(plan.children(PlanField::Operators)),
        delegates_(plan.children(PlanField::Delegates)) {}

  Leaves read() {
    refuse_other_delegates();
    Leaves leaves;
    for (const int id : plan_.numbers<std::int32_t>(PlanField::Inputs)) {
      if (kind(id) == ValueKind::Tensor) add_input(id);
      leaves.inputs.push_back(passed(id));
    }
    for (const Record& chain : plan_.children(PlanField::Chains)) {
      instructions_ = chain.children(ChainField::Instructions);
      if (!add_instructions(0, count(instructions_), 0).empty()) refuse_loop();
    }
    for (const int id : plan_.numbers<std::int32_t>(PlanField::Outputs))
      leaves.outputs.push_back(passed(id));
    return leaves;
  }

 private:
  /// A memory, and an offset in it.
  using Place = std::array<std::uint32_t, 3>;
  struct Occupant {
    Name name;
    bool is_state = false;
  };

  ValueKind kind(int id) const {
    return ValueKind{entry(values_, id, "value").number<std::uint8_t>(UnionField::Kind)};
  }
  Record payload(int id) const { return entry(values_, id, "value").child(UnionField::Value); }
  Dynamism dynamism(int id) const {
    return Dynamism{payload(id).number<std::uint8_t>(TensorField::Dynamism)};
  }
  DType dtype(int id) const {
    if (kind(id) != ValueKind::Tensor) return DType::Int64;
    return scalar_type(payload(id).number<std::int8_t>(TensorField::Type));
  }
  ir::Shape sizes(int id) const {
    const auto all = payload(id).numbers<std::int32_t>(TensorField::Sizes);
    return {all.begin(), all.end()};
  }
  ir::TensorType type(int id, const ir::Shape& shape) const {
    if (payload(id).number<std::int32_t>(TensorField::Offset) != 0)
      unsupported("the tensor {} has a storage offset", id);
    return dense_type(dtype(id), shape, payload(id).numbers<std::uint8_t>(TensorField::Order));
  }

  /// An empty tensor may lie anywhere, even where another does.
  std::optional<Place> place(int id) const {
    const Record at = payload(id).child(TensorField::Place);
    if (!at || std::ranges::count(sizes(id), Index(0)) != 0) return {};
    return Place{at.number<std::uint32_t>(PlaceField::Memory),
                 at.number<std::uint32_t>(PlaceField::OffsetLow),
                 at.number<std::uint32_t>(PlaceField::OffsetHigh)};
  }

  void refuse_other_delegates() const {
    std::set<std::string> names;
    for (const Record& delegate : delegates_) names.insert(delegate.text(DelegateField::Backend));
    names.erase("VulkanBackend");
    std::string all;
    for (const std::string& name : names) all += (all.empty() ? "" : " and ") + name;
    if (names.empty()) return;
    unsupported(
        "it was lowered for {}, which Pumice cannot read. Export it again with "
        "to_edge_transform_and_lower(program, partitioner=[VulkanPartitioner()]) or with no "
        "partitioner, or write a .pt2 with pumice.export(model, example_args, \"model.pt2\")",
        all);
  }

  void add_input(int id) {
    ir::Model& model = graph_.model;
    const Name name{fmt::format("input_{}", model.main.inputs.size())};
    if (dynamism(id) > Dynamism::Bounded) unsupported("the sizes of {} have no bound", name.text);
    ir::Shape shape = sizes(id);
    for (Index& size : shape) {
      if (dynamism(id) == Dynamism::Static || size.offset() <= 1) continue;
      model.symbols.push_back({1, size.offset()});
      size = Index::symbol(count(model.symbols) - 1, model.symbols.back());
    }
    model.main.inputs.push_back(name.text);
    model.main.types[name.text] = type(id, shape);
    define(id, name);
  }

  void define(int id, const Name& name) {
    names_[id] = name;
    if (kind(id) != ValueKind::Tensor) return;
    if (dynamism(id) == Dynamism::Static) graph_.model.main.types[name.text] = type(id, sizes(id));
    const auto at = place(id);
    if (!at) return;
    Occupant& occupant = occupants_[*at];
    if (occupant.is_state) {
      const Name shaped =
          graph_.add_node("aten.view_as.default", {name, occupant.name}, {dtype(id)})[0];
      graph_.add_node("aten.copy_.default", {occupant.name, shaped}, {});
    } else {
      occupant.name = name;
    }
  }

  /// The contents that the file has for a tensor, and a name for them.
  std::optional<std::pair<Bytes, std::string>> contents(int id, const ir::TensorType& own) const {
    const Record extra = payload(id).child(TensorField::Extra);
    if (extra.number<std::int8_t>(ExtraField::Location) != 0) {
      const std::string key = extra.text(ExtraField::Name);
      return {{data_.named(key, own), key}};
    }
    const auto position = payload(id).number<std::uint32_t>(TensorField::Data);
    if (position == 0) return {};
    const std::string key = fmt::format("number {}", position);
    Record offsets = program_.child(ProgramField::Constants);
    if (payload(id).child(TensorField::Place)) {
      offsets = entry(program_.children(ProgramField::Mutables),
                      extra.number<int64_t>(ExtraField::Segment), "mutable segment");
    } else if (offsets.bytes<std::uint64_t>(SubsegmentsField::Offsets).data.empty()) {
      return {{entry(program_.children(ProgramField::Buffers), position, "buffer")
                   .bytes(BoxField::Content),
               key}};
    }
    const Bytes& segment =
        entry(data_.segments, offsets.number<std::uint32_t>(SubsegmentsField::Segment), "segment");
    const auto offset = number_at<std::uint64_t>(
        offsets.bytes<std::uint64_t>(SubsegmentsField::Offsets), position * sizeof(std::uint64_t));
    return {{checked_part(segment, offset, segment.data.size() - offset), key}};
  }

  /// A tensor that no instruction has written is a constant, a view of what lies in its place, or
  /// a buffer that lasts from call to call.
  Name unwritten_tensor(int id) {
    const ir::TensorType own = type(id, sizes(id));
    if (ir::product(own.sizes).is(0)) return graph_.add_zeros(own);
    const auto at = place(id);
    if (at && occupants_.contains(*at)) {
      const NodeArgument shape = NodeArguments(own.sizes.begin(), own.sizes.end());
      return graph_.add_node("aten.view.default", {occupants_[*at].name, shape}, {own.dtype})[0];
    }
    const auto given = contents(id, own);
    if (given && !at) return graph_.add_constant(own, given->first, given->second);
    if (!at && payload(id).child(TensorField::Extra).text(ExtraField::Name).empty())
      fail("the tensor {} is used before it is defined", id);
    const auto memories = plan_.numbers<int64_t>(PlanField::Memories);
    if (at && dense_bytes(own) > entry(memories, at->front(), "memory"))
      fail("the file is damaged: the tensor {} is larger than the memory planned for it", id);
    const Name state = given ? graph_.add_constant(own, given->first, "") : graph_.add_zeros(own);
    if (at) occupants_[*at] = {state, true};
    // A buffer with no place is one that ExecuTorch's caller provides, by its name.
    if (!at || at->front() == kSharedMemory) {
      graph_.model.storages.back().shared_name =
          fmt::format("{} {} {}", own.dtype, ir::to_string(own.sizes),
                      at ? fmt::format("at {}", *at)
                         : payload(id).child(TensorField::Extra).text(ExtraField::Name));
    }
    return state;
  }

  NodeArgument value(int id, bool in_list = false) {
    if (const auto found = names_.find(id); found != names_.end()) return found->second;
    const Record own = payload(id);
    if (in_list && kind(id) >= ValueKind::Ints) fail("the value {} is a list within a list", id);
    NodeArguments items;
    switch (kind(id)) {
      case ValueKind::Null:
        return {};
      case ValueKind::Int:
        return Index(own.number<int64_t>(BoxField::Content));
      case ValueKind::Bool:
        return own.number<std::uint8_t>(BoxField::Content) != 0;
      case ValueKind::Double:
        return own.number<double>(BoxField::Content);
      case ValueKind::String:
        return own.text(BoxField::Content);
      case ValueKind::Tensor:
        return names_[id] = unwritten_tensor(id);
      case ValueKind::Ints:
        for (const int64_t item : own.numbers<int64_t>(BoxField::Content))
          items.push_back(value(static_cast<int>(std::clamp<int64_t>(item, -1, INT32_MAX)), true));
        return items;
      case ValueKind::Doubles:
        for (const double item : own.numbers<double>(BoxField::Content)) items.emplace_back(item);
        return items;
      case ValueKind::Bools:
        for (const int item : own.numbers<std::uint8_t>(BoxField::Content))
          items.emplace_back(item != 0);
        return items;
      case ValueKind::Tensors:
      case ValueKind::OptionalTensors:
        for (const int item : own.numbers<std::int32_t>(BoxField::Content))
          items.push_back(item == -1 ? NodeArgument() : value(item, true));
        return items;
    }
    unsupported("the value {} is of an unknown kind", id);
  }

  Passed passed(int id) {
    return {value(id), kind(id) == ValueKind::Tensor ? std::optional(dtype(id)) : std::nullopt};
  }

  [[noreturn]] static void refuse_loop() {
    unsupported("it has a loop, such as that of map or scan, which Pumice cannot read in a .pte");
  }

  Instruction kind_at(int position) const {
    return Instruction{
        entry(instructions_, position, "instruction").number<std::uint8_t>(UnionField::Kind)};
  }

  /// Returns what moves hand on, by the value that gets it.
  std::map<int, NodeArgument> add_instructions(int position, int end, int nesting) {
    std::map<int, NodeArgument> moved;
    while (position < end) {
      const Instruction what = kind_at(position);
      const Record call = instructions_[position++].child(UnionField::Value);
      if (what == Instruction::Kernel) {
        add_kernel(entry(operators_, call.number<std::int32_t>(CallField::Callee), "operator"),
                   call.numbers<std::int32_t>(CallField::Arguments));
      } else if (what == Instruction::Delegate) {
        add_delegate(entry(delegates_, call.number<std::int32_t>(CallField::Callee), "delegate"),
                     call.numbers<std::int32_t>(CallField::Arguments));
      } else if (what == Instruction::Move) {
        moved[call.number<std::int32_t>(MoveField::To)] =
            value(call.number<std::int32_t>(MoveField::From));
      } else if (what == Instruction::Jump) {
        position = add_branches(call, position, end, nesting + 1);
      } else if (what != Instruction::Free) {
        unsupported("an instruction is of an unknown kind");
      }
    }
    return moved;
  }

  /// torch.cond is a jump over the first branch, which ends in a jump over the second. Each branch
  /// moves its results to the same values. Returns the position after both.
  int add_branches(const Record& jump, int first, int limit, int nesting) {
    constexpr int kMaxNesting = 32;
    if (nesting > kMaxNesting) fail("its branches nest over {} deep", kMaxNesting);
    const auto second = jump.number<std::int32_t>(JumpField::Destination);
    if (second <= first || second > limit || kind_at(second - 1) != Instruction::Jump)
      refuse_loop();
    const auto end = instructions_[second - 1]
                         .child(UnionField::Value)
                         .number<std::int32_t>(JumpField::Destination);
    if (end < second || end > limit) refuse_loop();

    const NodeArgument condition = value(jump.number<std::int32_t>(JumpField::Condition));
    std::array<std::vector<int>, 2> results;
    const auto branch = [&](int side, int from, int to) {
      return graph_.branch([&] {
        auto names = names_;
        auto occupants = occupants_;
        NodeArguments outputs;
        for (const auto& [id, output] : add_instructions(from, to, nesting)) {
          results.at(side).push_back(id);
          outputs.push_back(output);
        }
        for (const auto& [at, occupant] : occupants_)
          if (occupant.is_state) occupants[at] = occupant;
        names_ = std::move(names);
        occupants_ = std::move(occupants);
        return outputs;
      });
    };
    ir::Block yes = branch(0, first, second - 1);
    const std::vector<Name> names =
        graph_.add_cond(condition, std::move(yes), branch(1, second, end));
    if (results[0] != results[1]) fail("the file is damaged: two branches differ in their results");
    for (int i = 0; i < count(names); ++i) define(results[0][i], names[i]);
    return end;
  }

  /// The last argument is the result. Before it, it may come again as the arguments `out`.
  void add_kernel(const Record& op, std::vector<int> ids) {
    const int result = entry(ids, count(ids) - 1, "argument");
    ids.pop_back();
    const bool several = kind(result) == ValueKind::Tensors;
    const auto results =
        several ? payload(result).numbers<std::int32_t>(BoxField::Content) : std::vector{result};
    const bool in_place = op.text(OperatorField::Name).ends_with('_');
    if (several && !ids.empty() && kind(ids.back()) == ValueKind::Tensors) {
      ids.pop_back();
    } else if (!in_place && count(ids) >= count(results) &&
               std::equal(results.rbegin(), results.rend(), ids.rbegin())) {
      ids.resize(ids.size() - results.size());
    }
    NodeArguments arguments;
    for (const int id : ids) arguments.push_back(value(id));
    std::vector<DType> dtypes;
    for (const int id : results) dtypes.push_back(dtype(id));
    const std::vector<Name> names = graph_.add_node(target_of(op), arguments, dtypes, several);
    for (int i = 0; i < count(results); ++i) {
      const auto at = kind(results[i]) == ValueKind::Tensor ? place(results[i]) : std::nullopt;
      if (in_place && at && occupants_.contains(*at) && occupants_[*at].is_state)
        names_[results[i]] = names[i];
      else
        define(results[i], names[i]);
    }
  }

  void add_delegate(const Record& delegate, const std::vector<int>& ids) {
    const Record where = delegate.child(DelegateField::Blob);
    const auto position = where.number<std::uint32_t>(BlobReferenceField::Index);
    const Bytes blob = where.number<std::int8_t>(BlobReferenceField::Location) != 0
                           ? entry(data_.segments, position, "segment")
                           : entry(program_.children(ProgramField::Blobs), position, "blob")
                                 .bytes(BoxField::Content);
    const NodeArguments outputs = read_vulkan_blob(
        graph_, data_, blob, count(ids), [&](int i) { return passed(entry(ids, i, "argument")); });
    for (int i = 0; i < count(outputs); ++i) {
      const int id = entry(ids, count(ids) - count(outputs) + i, "argument");
      define(id, kind(id) == ValueKind::Tensor
                     ? graph_.converted(outputs[i], dtype(id))
                     : graph_.add_node("_operator.pos", {outputs[i]}, {DType::Int64})[0]);
    }
  }

  PteGraph& graph_;
  const PteData& data_;
  const Record& program_;
  const Record& plan_;
  std::vector<Record> values_;
  std::vector<Record> operators_;
  std::vector<Record> delegates_;
  std::vector<Record> instructions_;
  std::map<int, Name> names_;
  std::map<Place, Occupant> occupants_;
};

}  // namespace

Leaves read_method(PteGraph& graph, const PteData& data, const Record& program,
                   const Record& plan) {
  return Method(graph, data, program, plan).read();
}

}  // namespace pumice::formats
