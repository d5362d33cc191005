#include "lower/aliasing.h"

#include <algorithm>

#include "ops/families.h"

namespace pumice::lower {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

using Level = ir::StrideNeed::Level;

template <typename AnyItem, typename Visit>
void for_each_tensor(AnyItem& item, const Visit& visit) {
  if (auto* list = std::get_if<List>(&item))
    for (auto& entry : *list) for_each_tensor(entry, visit);
  else if (auto* tensor = std::get_if<Tensor>(&item); tensor != nullptr && !tensor->is_number())
    visit(*tensor);
}

std::vector<const Tensor*> tensors_in(const Given& given) {
  std::vector<const Tensor*> tensors;
  for (const auto& entry : given)
    for_each_tensor(entry.second, [&](const Tensor& x) { tensors.push_back(&x); });
  return tensors;
}

/// "reshape" for "aten.reshape.default".
std::string_view name_of(std::string_view target) {
  constexpr std::string_view kAten = "aten.";
  if (!target.starts_with(kAten)) return {};
  target.remove_prefix(kAten.size());
  return target.substr(0, target.find('.'));
}

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) != 0;
}

const Item* argument_named(const Given& given, std::string_view name) {
  const auto found = std::ranges::find(given, name, &Given::value_type::first);
  return found == given.end() || found->second.is_none() ? nullptr : &found->second;
}

bool has_memory_format(const Given& given) {
  const auto* format = std::get_if<std::string>(argument_named(given, "memory_format"));
  return format != nullptr && *format != "preserve_format";
}

/// Whether the strides of the result are the same whatever those of the operands are.
bool has_own_strides(std::string_view name, const Given& given) {
  return has_memory_format(given) ||
         is_among(name, {"contiguous", "ravel", "mm", "addmm", "bmm", "baddbmm", "matmul", "linear",
                         "embedding", "layer_norm", "softmax", "_softmax", "log_softmax"});
}

/// A reshape that only splits axes is a view at any strides.
bool merges_axes(const Shape& from, const Shape& to) {
  Shape ends{1};
  for (const Index& size : to) ends.push_back(ends.back() * size);
  Index end = 1;
  return std::ranges::any_of(from, [&](const Index& size) {
    end = end * size;
    return std::ranges::count(ends, end) == 0;
  });
}

bool strides_choose(std::string_view name, const Given& given, const Tensor& self,
                    const Tensor& result) {
  if (is_among(name, {"reshape", "reshape_as", "flatten"}))
    return merges_axes(self.sizes(), result.sizes());
  if (name != "to") return name == "contiguous" || name == "ravel";
  const auto* copy = std::get_if<bool>(argument_named(given, "copy"));
  return has_memory_format(given) && self.dtype() == result.dtype() && (copy == nullptr || !*copy);
}

/// How much of its first operand's strides an operator goes by.
std::optional<Level> strides_read_by(std::string_view name, const Given& given) {
  if (name == "sym_storage_offset") return Level::WithOffset;
  if (name.starts_with("as_strided"))
    return argument_named(given, "storage_offset") != nullptr ? Level::WithOffset : Level::Exact;
  if (name.starts_with("resize") ||
      is_among(name, {"_reshape_alias", "sym_stride", "sym_is_contiguous"}))
    return Level::Exact;
  return {};
}

/// `x` has gaps or is permuted in general. It must be so at the sizes of each call too.
void require_not_contiguous(const Tensor& x, const std::string& reason) {
  const std::string message = fmt::format(
      "{} was exported for a tensor that is not contiguous, but at these sizes {} may be", reason,
      ir::to_string(x.sizes()));
  std::optional<Index> dense;
  for (int axis = x.rank(); axis-- > 0;) {
    if (x.size(axis).is(1)) continue;
    require_unequal(x.builder(), x.size(axis), 1, message);
    if (!x.strided()) continue;
    const Index& stride = x.strided()->strides[axis];
    if (dense && !(stride - *dense).is_constant())
      require_unequal(x.builder(), stride, *dense, message);
    dense = stride * x.size(axis);
  }
}

}  // namespace

int Aliasing::add(Allocation allocation) {
  const int id = count(allocations_);
  allocation.root = allocation.parent < 0 ? id : allocations_[allocation.parent].root;
  allocations_.push_back(std::move(allocation));
  allocations_[allocations_[id].root].family.push_back(id);
  return id;
}

void Aliasing::add_input(Tensor& tensor, int position) {
  tensor.allocation = add({.input = position, .lasts = true});
  inputs_[position] = tensor;
}

void Aliasing::add_weight(Tensor& tensor) { tensor.allocation = add({.lasts = true}); }

std::vector<ir::ValueId> Aliasing::values_in(const Given& given) {
  std::vector<ir::ValueId> values;
  for (const Tensor* x : tensors_in(given)) values.push_back(x->storage_value());
  return values;
}

void Aliasing::add_node(const ir::Node& node, const Given& given,
                        const std::vector<ir::ValueId>& before, Item& result, bool tracked) {
  const std::string_view name = name_of(node.target);
  if (is_among(name, {"sym_size", "sym_numel", "_assert_tensor_metadata"})) return;
  const std::vector<const Tensor*> operands = tensors_in(given);
  std::vector<int> ids;
  for (const Tensor* x : operands)
    if (x->allocation >= 0) ids.push_back(x->allocation);
  for (const int id : ids) read(id);
  for (int i = 0; i < count(before); ++i)
    if (operands[i]->allocation >= 0 && operands[i]->storage_value() != before[i])
      write(operands[i]->allocation, tracked);

  auto* single = std::get_if<Tensor>(&result);
  const Tensor* self = operands.empty() || operands[0]->allocation < 0 ? nullptr : operands[0];
  if (const auto level = strides_read_by(name, given); level && self != nullptr) {
    rely_on_strides(self->allocation, *level, node.describe());
    const auto* verdict = std::get_if<Index>(&result);
    if (name == "sym_is_contiguous" && verdict != nullptr && verdict->is(0))
      require_not_contiguous(*self, node.describe());
  }
  if (has_own_strides(name, given)) ids.clear();
  if (self != nullptr && single != nullptr && !single->is_number()) {
    const int parent = self->allocation;
    const int input = allocations_[parent].input;
    if (name == "view" && input >= 0 && merges_axes(self->sizes(), single->sizes()))
      merging_views_.emplace(input, node.describe());
    if (name == "detach")
      single->allocation = add({.parent = parent, .detached = true, .follows = ids});
    if (strides_choose(name, given, *self, *single)) {
      single->allocation = add({.parent = parent,
                                .follows = ids,
                                .chooser = node.describe(),
                                .operand = *self,
                                .copied = !single->aliases(*self)});
    }
  }
  for_each_tensor(result, [&](Tensor& x) {
    if (x.allocation >= 0) return;
    x.allocation = self != nullptr && x.aliases(*self) ? self->allocation : add({.follows = ids});
  });
}

void Aliasing::write(int id, bool tracked) {
  const Allocation& root = allocations_[allocations_[id].root];
  for (const int other : root.family)
    if (other != id) allocations_[other].written.insert(id);
  for (int at = id; at >= 0; at = allocations_[at].parent)
    tracked = tracked && !allocations_[at].detached;
  if (tracked && root.input >= 0) tracked_writes_.insert(root.input);
}

void Aliasing::read(int id) {
  for (int there : std::exchange(allocations_[id].written, {})) {
    // A parent has a lower number, so this walks the path between the two.
    for (int here = id; here != there; here = allocations_[here].parent) {
      if (here < there) std::swap(here, there);
      rely_on_choice(here);
    }
  }
}

void Aliasing::rely_on_choice(int id) {
  Allocation& allocation = allocations_[id];
  const std::string chooser = std::exchange(allocation.chooser, "");
  if (chooser.empty()) return;
  rely_on_strides(allocation.parent, Level::Exact, chooser);
  if (allocation.copied) require_not_contiguous(allocation.operand, chooser);
}

void Aliasing::rely_on_strides(int id, Level level, const std::string& reason) {
  // The strides of a view follow from those of what it is a view of. So does its offset, even if
  // the strides are its own.
  int top = id;
  while (allocations_[top].parent >= 0 &&
         (level == Level::WithOffset || !allocations_[top].follows.empty()))
    top = allocations_[top].parent;
  if (allocations_[top].input >= 0) need(allocations_[top].input, level, reason);

  for (std::vector<int> open{top}; !open.empty();) {
    Allocation& allocation = allocations_[open.back()];
    open.pop_back();
    if (std::exchange(allocation.followed, true)) continue;
    if (allocation.input >= 0) need(allocation.input, Level::Order, reason);
    open.insert(open.end(), allocation.follows.begin(), allocation.follows.end());
  }
}

void Aliasing::need(int input, Level level, const std::string& reason) {
  const auto& strided = inputs_.at(input).strided();
  if (!strided) unsupported("the model goes by the strides of an input, which the file lacks");
  const ir::StrideNeed wanted{input, level, strided->strides, strided->offset, reason};
  ir::StrideNeed& known = needs_.try_emplace(input, wanted).first->second;
  if (known.level < level) known = wanted;
}

void Aliasing::add_mutation(const Tensor& target) {
  const int input = target.allocation < 0 ? -1 : allocations_[target.allocation].input;
  if (input < 0) return;
  tracked_writes_.insert(input);
  // The view may stand for a reshape through which the model wrote.
  if (const auto view = merging_views_.find(input); view != merging_views_.end())
    need(input, Level::Exact, view->second);
}

void Aliasing::finish(const List& outputs, ir::Lowered& model) {
  for (const Item& output : outputs) {
    for_each_tensor(output, [&](const Tensor& x) {
      if (x.allocation >= 0) read(x.allocation);
    });
  }
  for (int id = 0; id < count(allocations_); ++id)
    if (allocations_[id].lasts) read(id);
  for (auto& [input, need] : needs_) model.stride_needs.push_back(std::move(need));
  model.tracked_writes = std::move(tracked_writes_);
}

}  // namespace pumice::lower
