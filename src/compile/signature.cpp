#include "compile/signature.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <set>

namespace pumice::compile {
namespace {

using ir::Index;
using Step = ir::Guard::Step;
using Level = ir::StrideNeed::Level;

/// The symbol, if `size` is a multiple of one symbol plus a constant.
const ir::Atom* lone_symbol(const Index& size) {
  if (size.terms().size() != 1 || size.terms()[0].factors.size() != 1) return nullptr;
  const ir::Atom* atom = size.terms()[0].factors[0].get();
  return atom->kind == ir::Atom::Kind::Symbol ? atom : nullptr;
}

/// Calls `visit(port, axis, expected, actual)` for each size; an integer input has the axis -1.
template <typename Visit>
void for_each_size(const ir::Lowered& model, std::span<const Given> inputs, const Visit& visit) {
  for (int i = 0; i < count(inputs); ++i) {
    const ir::Port& port = model.inputs[i];
    if (port.number) visit(port, -1, *port.number, inputs[i].number.value_or(0));
    for (int axis = 0; axis < count(port.sizes); ++axis)
      visit(port, axis, port.sizes[axis], inputs[i].sizes[axis]);
  }
}

[[noreturn]] void wrong_size(const ir::Port& port, int axis, int64_t actual,
                             std::string_view expected) {
  if (axis < 0) fail("the input {} is {}, but must be {}", port.name, actual, expected);
  fail("the input {} has size {} in dimension {}, but that must be {} (the model takes {})",
       port.name, actual, axis, expected, ir::to_string(port.sizes));
}

void check_kinds(const ir::Lowered& model, std::span<const Given> inputs) {
  if (inputs.size() != model.inputs.size())
    fail("the model takes {} inputs, but got {}", model.inputs.size(), inputs.size());
  for (int i = 0; i < count(inputs); ++i) {
    const ir::Port& port = model.inputs[i];
    if (inputs[i].dtype != port.dtype)
      fail("the input {} is {}, but the model takes {}", port.name, inputs[i].dtype, port.dtype);
    if (inputs[i].sizes.size() != port.sizes.size()) {
      fail("the input {} has the shape {}, but the model takes {}", port.name, inputs[i].sizes,
           ir::to_string(port.sizes));
    }
  }
}

const ir::Requirement* first_unmet(std::span<const ir::Requirement> requirements,
                                   const Symbols& symbols) {
  const auto unmet = std::ranges::find_if(requirements, [&](const ir::Requirement& one) {
    return ir::evaluate(one.size, symbols) < 0;
  });
  return unmet == requirements.end() ? nullptr : &*unmet;
}

/// The first guard on sizes and integers that fails.
const ir::Guard* failed_guard(const ir::Lowered& model,
                              const std::function<int64_t(const Step&)>& read) {
  const auto failed = std::ranges::find_if(model.guards, [&](const ir::Guard& guard) {
    return !guard.reads_strides() && !guard.holds(read);
  });
  return failed == model.guards.end() ? nullptr : &*failed;
}

int64_t size_or_integer(std::span<const Given> inputs, const Step& step) {
  const Given& input = inputs[step.input];
  return step.kind == Step::Kind::Size ? input.sizes[step.axis] : input.number.value_or(0);
}

/// "the model was exported ...: x has the shape [5]"
std::string describe_failure(const ir::Lowered& model, const ir::Guard& guard,
                             std::span<const Given> inputs,
                             std::span<const HostStrides> strides = {}) {
  std::set<std::string> facts;
  for (const Step& step : guard.steps) {
    if (step.kind == Step::Kind::Number || step.function != nullptr) continue;
    const std::string& name = model.inputs[step.input].name;
    if (step.kind == Step::Kind::Integer) {
      facts.insert(fmt::format("{} is {}", name, size_or_integer(inputs, step)));
    } else if (step.kind == Step::Kind::Size) {
      facts.insert(fmt::format("{} has the shape {}", name, inputs[step.input].sizes));
    } else {
      facts.insert(fmt::format("{} has the strides {} and the offset {}", name,
                               strides[step.input].strides, strides[step.input].offset));
    }
  }
  return fmt::format("{} ({})", guard.message, fmt::join(facts, "; "));
}

bool accepts(const ir::Lowered& model, const Symbols& symbols) {
  const auto read = [&](const Step& step) {
    const ir::Port& port = model.inputs[step.input];
    return ir::evaluate(
        step.kind == Step::Kind::Size ? port.sizes[step.axis] : port.number.value_or(0), symbols);
  };
  return first_unmet(model.graph.requirements, symbols) == nullptr &&
         failed_guard(model, read) == nullptr;
}

Sizes row_major_strides(std::span<const int64_t> sizes) {
  Sizes strides(sizes.size(), 1);
  for (int axis = count(sizes) - 1; axis > 0; --axis)
    strides[axis - 1] = checked_mul(strides[axis], std::max<int64_t>(sizes[axis], 1));
  return strides;
}

/// The stride of an axis of size 1 does not count.
bool meets(const ir::StrideNeed& need, std::span<const int64_t> sizes, const HostStrides& actual,
           const HostStrides& wanted) {
  if (std::ranges::count(sizes, 0) != 0) return true;
  const Sizes& a = actual.strides;
  const Sizes& b = wanted.strides;
  for (int i = 0; i < count(sizes); ++i) {
    if (sizes[i] == 1) continue;
    if (need.level != Level::Order && a[i] != b[i]) return false;
    for (int j = 0; j < count(sizes); ++j) {
      const bool same_order = (a[i] <=> a[j]) == (b[i] <=> b[j]) && (a[i] == 0) == (b[i] == 0);
      if (j != i && sizes[j] != 1 && !same_order) return false;
    }
  }
  return need.level != Level::WithOffset || actual.offset == wanted.offset;
}

Symbols symbols_from_sizes(const ir::Lowered& model, std::span<const Given> inputs) {
  Symbols symbols(model.graph.symbols.size());
  std::vector<bool> known(symbols.size());
  for_each_size(
      model, inputs, [&](const ir::Port& port, int axis, const Index& expected, int64_t actual) {
        const ir::Atom* symbol = lone_symbol(expected);
        if (symbol == nullptr || known[symbol->id]) return;
        const ir::Range range = expected.range();
        if (actual < range.lo || actual > range.hi)
          wrong_size(port, axis, actual, describe_range(range));
        if (std::abs(actual) > std::numeric_limits<std::int32_t>::max())
          wrong_size(port, axis, actual, "below 2^31");
        symbols[symbol->id] = (actual - expected.offset()) / expected.terms()[0].coefficient;
        known[symbol->id] = true;
      });
  for_each_size(model, inputs,
                [&](const ir::Port& port, int axis, const Index& expected, int64_t actual) {
                  const int64_t value = ir::evaluate(expected, symbols);
                  if (value == actual) return;
                  wrong_size(port, axis, actual,
                             expected.is_constant() ? fmt::to_string(value)
                                                    : fmt::format("{} = {}", expected, value));
                });
  return symbols;
}

}  // namespace

std::string describe_range(const ir::Range& range) {
  return range.hi == ir::Range::kUnbounded ? fmt::format("{} or more", range.lo)
                                           : fmt::format("from {} to {}", range.lo, range.hi);
}

Symbols bind_symbols(const ir::Lowered& model, std::span<const Given> inputs) {
  check_kinds(model, inputs);
  const ir::Guard* failed =
      failed_guard(model, [&](const Step& step) { return size_or_integer(inputs, step); });
  Symbols symbols;
  try {
    symbols = symbols_from_sizes(model, inputs);
  } catch (const Error& error) {
    // The guard tells why the model takes only those sizes.
    if (failed != nullptr) fail("{}; {}", error.what(), failed->message);
    throw;
  }
  if (failed != nullptr) throw Error(describe_failure(model, *failed, inputs));
  check_requirements(model.graph.requirements, symbols);
  return symbols;
}

bool reads_strides(const ir::Lowered& model) {
  return !model.stride_needs.empty() ||
         std::ranges::any_of(model.guards, &ir::Guard::reads_strides);
}

void check_strides(const ir::Lowered& model, std::span<const Given> inputs,
                   std::span<const HostStrides> strides) {
  const Symbols symbols = bind_symbols(model, inputs);
  std::vector<HostStrides> actual(strides.begin(), strides.end());
  actual.resize(inputs.size());
  for (int i = 0; i < count(inputs); ++i)
    if (actual[i].strides.size() != inputs[i].sizes.size())
      actual[i].strides = row_major_strides(inputs[i].sizes);
  const auto read = [&](const Step& step) {
    if (step.kind == Step::Kind::Stride) return actual[step.input].strides[step.axis];
    return step.kind == Step::Kind::Offset ? actual[step.input].offset
                                           : size_or_integer(inputs, step);
  };
  for (const ir::Guard& guard : model.guards)
    if (!guard.holds(read)) throw Error(describe_failure(model, guard, inputs, actual));
  for (const ir::StrideNeed& need : model.stride_needs) {
    const HostStrides& given = actual[need.input];
    const HostStrides wanted{evaluate(need.strides, symbols), ir::evaluate(need.offset, symbols)};
    if (meets(need, inputs[need.input].sizes, given, wanted)) continue;
    const auto describe = [&](const HostStrides& one) {
      const bool offset = need.level == Level::WithOffset;
      return fmt::format("the strides {}{}", one.strides,
                         offset ? fmt::format(" and the offset {}", one.offset) : "");
    };
    fail(
        "the input {} has {}, but the model was exported for {}, and what {} does depends on "
        "that; pass a tensor like the example, or export with one like this",
        model.inputs[need.input].name, describe(given), describe(wanted), need.reason);
  }
}

void check_overlap(const ir::Lowered& model, int first, int second, bool same) {
  for (const auto& [written, other] : {std::pair(first, second), std::pair(second, first)}) {
    if (std::ranges::count(model.mutated_inputs, written) == 0) continue;
    if (same && model.read_before_write.contains({written, other})) continue;
    fail("the model writes to the input {}, which shares memory with the input {}; pass a copy",
         model.inputs.at(written).name, model.inputs.at(other).name);
  }
}

void check_requirements(std::span<const ir::Requirement> requirements, const Symbols& symbols) {
  const ir::Requirement* unmet = first_unmet(requirements, symbols);
  if (unmet == nullptr) return;
  std::set<std::string> values;
  ir::for_each_atom(unmet->size, [&](const ir::Atom& atom) {
    if (atom.kind == ir::Atom::Kind::Symbol)
      values.insert(fmt::format("s{} = {}", atom.id, symbols[atom.id]));
  });
  fail("{}, with {}", unmet->message, fmt::join(values, ", "));
}

Symbols example_symbols(const ir::Lowered& model) {
  constexpr int64_t kLargestTried = 1024;
  Symbols symbols;
  for (int64_t wish = 1; wish <= kLargestTried; wish *= 2) {
    symbols.clear();
    for (const ir::Range& range : model.graph.symbols)
      symbols.push_back(std::clamp(wish, range.lo, range.hi));
    if (accepts(model, symbols)) return symbols;
  }
  for (const auto& [id, value] : model.examples)
    symbols[id] = std::clamp(value, model.graph.symbols[id].lo, model.graph.symbols[id].hi);
  return symbols;
}

std::vector<ir::Range> size_class(const ir::Lowered& model, const Symbols& symbols) {
  // Classes double, until the memory that this would waste calls for finer steps.
  constexpr int64_t kCoarse = 512;
  std::vector<ir::Range> ranges;
  for (int id = 0; id < count(symbols); ++id) {
    const int64_t value = symbols[id];
    ir::Range range{value, value};
    if (value < -1) range = {-ir::Range::kUnbounded, -2};  // Such a number is no tensor's size.
    if (value > 1) {
      const auto below =
          static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(value - 1)));
      const int64_t step = value <= kCoarse ? below : below / 4;
      range = {round_up(value, step) - step + 1, round_up(value, step)};
    }
    if (model.growing_symbols.contains(id))
      for (range = {0, kCoarse}; range.hi < value;) range = {range.hi + 1, range.hi * 8};
    const ir::Range& allowed = model.graph.symbols[id];
    ranges.push_back({std::min(value, std::max(range.lo, allowed.lo)),
                      std::max(value, std::min(range.hi, allowed.hi))});
  }
  return ranges;
}

Sizes evaluate(const ir::Shape& sizes, const Symbols& symbols) {
  Sizes values;
  for (const Index& size : sizes) values.push_back(ir::evaluate(size, symbols));
  return values;
}

}  // namespace pumice::compile
