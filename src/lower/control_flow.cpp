#include "lower/control_flow.h"

#include <algorithm>

#include "builder/common.h"
#include "ops/sizes.h"

namespace pumice::lower {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

template <typename Kind>
const Kind& argument(const List& arguments, int position) {
  const Kind* found =
      position < count(arguments) ? std::get_if<Kind>(&arguments[position]) : nullptr;
  if (found == nullptr) fail("argument {} is missing or of the wrong kind", position);
  return *found;
}

const ir::Block& block_at(const List& arguments, int position) {
  return *argument<std::shared_ptr<const ir::Block>>(arguments, position);
}

/// 0 if a predicate is false.
Index truth_of(const Item& predicate) {
  if (const auto integer = as_size(predicate)) return *integer;
  const auto* tensor = std::get_if<Tensor>(&predicate);
  if (tensor == nullptr) unsupported("the predicate is neither a tensor nor a truth value");
  return read_integer(convert(*tensor, DType::Bool));
}

std::vector<ir::ValueId> storages_of(const List& items) {
  std::vector<ir::ValueId> values;
  for (const Item& item : items) {
    const auto* tensor = std::get_if<Tensor>(&item);
    if (tensor != nullptr && !tensor->is_number()) values.push_back(tensor->storage_value());
  }
  return values;
}

/// Gives each tensor a value of its own, which the host can hand on.
List copies_of(List items) {
  for (Item& item : items)
    if (auto* tensor = std::get_if<Tensor>(&item); tensor != nullptr && !tensor->is_number())
      *tensor = clone(*tensor);
  return items;
}

List run_pure(const RunBlock& run, const ir::Block& block, const List& arguments) {
  const std::vector<ir::ValueId> before = storages_of(arguments);
  List results = run(block, arguments);
  if (storages_of(arguments) != before) unsupported("a branch or loop writes to its inputs");
  return copies_of(std::move(results));
}

/// The items that control reaches from two places, of which each hands over its own.
class Junction {
 public:
  explicit Junction(Builder& builder) : builder_(builder) {}

  const List& items() const { return items_; }

  /// Adds an item that can stand for `a` and for `b`. With `any_value`, an integer can be any.
  void add(const Item& a, const Item& b, bool any_value = false) {
    const auto* x = std::get_if<Tensor>(&a);
    const auto* y = std::get_if<Tensor>(&b);
    const auto m = as_size(a);
    const auto n = as_size(b);
    if (m && n) {
      items_.emplace_back(any_value ? fresh({}) : either(*m, *n));
    } else if (x != nullptr && y != nullptr && !x->is_number() && !y->is_number()) {
      require_rank(*y, x->rank(), x->rank(), "a result");
      Shape sizes;
      for (int axis = 0; axis < x->rank(); ++axis)
        sizes.push_back(either(x->size(axis), y->size(axis)));
      items_.emplace_back(
          builder_.add({.primitive = ir::Input{}, .dtype = x->dtype(), .sizes = sizes}));
    } else if (a.is_none() && b.is_none()) {
      items_.emplace_back();
    } else {
      unsupported("a branch or loop can give only tensors and integers");
    }
  }

  /// Makes a step of the host hand over `given`.
  void enter(int step_number, const List& given) const {
    if (given.size() != items_.size()) fail("expected {} results", items_.size());
    ir::HostStep& step = builder_.host_steps()[step_number];
    for (int i = 0; i < count(items_); ++i) {
      if (const auto* target = std::get_if<Tensor>(&items_[i])) {
        const auto& source = argument<Tensor>(given, i);
        if (source.is_number() || source.dtype() != target->dtype() ||
            source.rank() != target->rank())
          fail("result {} changes its dtype or its rank", i);
        step.moves.push_back({target->storage_value(), source.storage_value()});
        for (int axis = 0; axis < source.rank(); ++axis)
          assign(step, target->size(axis), source.size(axis));
      } else if (const auto* size = std::get_if<Index>(&items_[i])) {
        const auto value = as_size(given[i]);
        if (!value) fail("result {} must be an integer", i);
        assign(step, *size, *value);
      }
    }
  }

 private:
  Index fresh(ir::Range range) { return own_symbols_.emplace_back(builder_.new_symbol(range)); }

  Index either(const Index& a, const Index& b) {
    if (a == b) return a;
    return fresh({std::min(a.range().lo, b.range().lo), std::max(a.range().hi, b.range().hi)});
  }

  void assign(ir::HostStep& step, const Index& target, const Index& value) const {
    if (std::ranges::count(own_symbols_, target) != 0) {
      step.assignments.push_back(
          {target.as_atom()->id, from_index(value, DType::Int64), builder_.origin()});
    } else if (target != value) {
      step.requirements.push_back(
          {min(target - value, value - target),
           fmt::format("{}: a size changes from {} to {}", builder_.origin(), target, value)});
    }
  }

  Builder& builder_;
  List items_;
  Shape own_symbols_;
};

/// Makes control go from the step `from` to the step `to`, unless `goes_on`.
void jump(Builder& builder, int from, int to, const Index& goes_on = 0) {
  builder.host_steps()[from].goes_on = goes_on;
  builder.host_steps()[from].jump = to;
}

/// A generator's state changes once in a call, so each round of a loop would draw the same.
void refuse_random_numbers(const ir::Graph& graph, ir::ValueId first) {
  for (ir::ValueId id = first; id < graph.size(); ++id) {
    for (const ir::ValueId source : graph[id].sources())
      if (graph[source].is_state()) unsupported("a loop cannot draw random numbers");
  }
}

}  // namespace

List lower_cond(Builder& builder, const List& arguments, const RunBlock& run) {
  const auto& operands = argument<List>(arguments, 3);
  const Index truth = truth_of(arguments[0]);
  if (truth.is_constant()) return run_pure(run, block_at(arguments, truth.is(0) ? 2 : 1), operands);

  const int choice = builder.add_host_step();
  const List yes = run_pure(run, block_at(arguments, 1), operands);
  const int after_yes = builder.add_host_step();
  const List no = run_pure(run, block_at(arguments, 2), operands);
  const int after_no = builder.add_host_step();
  jump(builder, choice, after_yes + 1, truth);
  jump(builder, after_yes, after_no + 1);

  if (yes.size() != no.size()) fail("the branches give {} and {} results", yes.size(), no.size());
  Junction results(builder);
  for (int i = 0; i < count(yes); ++i) results.add(yes[i], no[i]);
  results.enter(after_yes, yes);
  results.enter(after_no, no);
  return results.items();
}

List lower_while_loop(Builder& builder, const List& arguments, const RunBlock& run) {
  const List initial = copies_of(argument<List>(arguments, 2));
  Junction carried(builder);
  for (const Item& item : initial) carried.add(item, item, true);
  const int entry = builder.add_host_step();
  carried.enter(entry, initial);

  List inputs = carried.items();
  std::ranges::copy(argument<List>(arguments, 3), std::back_inserter(inputs));
  const ir::ValueId first = builder.graph().size();
  const List verdict = run_pure(run, block_at(arguments, 0), inputs);
  if (verdict.size() != 1) fail("the condition gives {} results", verdict.size());
  const Index truth = truth_of(verdict[0]);
  const int test = builder.add_host_step();

  const List next = run_pure(run, block_at(arguments, 1), inputs);
  const int round_end = builder.add_host_step();
  carried.enter(round_end, next);
  refuse_random_numbers(builder.graph(), first);
  jump(builder, test, round_end + 1, truth);
  jump(builder, round_end, entry + 1);
  return carried.items();
}

}  // namespace pumice::lower
