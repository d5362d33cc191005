#include "runtime/signature.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <set>

namespace pumice::runtime {
namespace {

using ir::Index;

/// The symbol, if `size` is a multiple of one symbol plus a constant.
const ir::Atom* lone_symbol(const Index& size) {
  if (size.terms().size() != 1 || size.terms()[0].factors.size() != 1) return nullptr;
  const ir::Atom* atom = size.terms()[0].factors[0].get();
  return atom->kind == ir::Atom::Kind::Symbol ? atom : nullptr;
}

/// Calls `visit(port, axis, expected, actual)` for each size; an integer input has the axis -1.
template <typename Visit>
void for_each_size(const ops::Lowered& model, std::span<const Given> inputs, const Visit& visit) {
  for (int i = 0; i < count(inputs); ++i) {
    const ops::Port& port = model.inputs[i];
    if (port.number) visit(port, -1, *port.number, inputs[i].number.value_or(0));
    for (int axis = 0; axis < count(port.sizes); ++axis)
      visit(port, axis, port.sizes[axis], inputs[i].sizes[axis]);
  }
}

[[noreturn]] void wrong_size(const ops::Port& port, int axis, int64_t actual,
                             std::string_view expected) {
  if (axis < 0) fail("the input {} is {}, but must be {}", port.name, actual, expected);
  fail("the input {} has size {} in dimension {}, but that must be {} (the model takes {})",
       port.name, actual, axis, expected, ir::to_string(port.sizes));
}

void check_kinds(const ops::Lowered& model, std::span<const Given> inputs) {
  if (inputs.size() != model.inputs.size())
    fail("the model takes {} inputs, but got {}", model.inputs.size(), inputs.size());
  for (int i = 0; i < count(inputs); ++i) {
    const ops::Port& port = model.inputs[i];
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

}  // namespace

std::string describe_range(const ir::Range& range) {
  return range.hi == ir::Range::kUnbounded ? fmt::format("{} or more", range.lo)
                                           : fmt::format("from {} to {}", range.lo, range.hi);
}

Symbols bind_symbols(const ops::Lowered& model, std::span<const Given> inputs) {
  check_kinds(model, inputs);
  Symbols symbols(model.graph.symbols.size());
  std::vector<bool> known(symbols.size());
  for_each_size(
      model, inputs, [&](const ops::Port& port, int axis, const Index& expected, int64_t actual) {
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
                [&](const ops::Port& port, int axis, const Index& expected, int64_t actual) {
                  const int64_t value = ir::evaluate(expected, symbols);
                  if (value == actual) return;
                  wrong_size(port, axis, actual,
                             expected.is_constant() ? fmt::to_string(value)
                                                    : fmt::format("{} = {}", expected, value));
                });
  check_requirements(model.graph.requirements, symbols);
  return symbols;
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

Symbols example_symbols(const ops::Lowered& model) {
  constexpr int64_t kLargestTried = 1024;
  Symbols symbols;
  for (int64_t wish = 1; wish <= kLargestTried; wish *= 2) {
    symbols.clear();
    for (const ir::Range& range : model.graph.symbols)
      symbols.push_back(std::clamp(wish, range.lo, range.hi));
    if (first_unmet(model.graph.requirements, symbols) == nullptr) break;
  }
  return symbols;
}

std::vector<ir::Range> size_class(const ops::Lowered& model, const Symbols& symbols) {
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

}  // namespace pumice::runtime
