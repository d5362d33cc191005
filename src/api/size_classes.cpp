#include "api/size_classes.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "base/log.h"
#include "ir/analysis.h"

namespace pumice::api {
namespace {

using Kind = Slot::Kind;
using Need = Compiled::Need;

constexpr std::int64_t kMost = std::numeric_limits<std::int32_t>::max();
constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();

/// A slot is `factor` times a symbol, or a constant if its range has one value.
struct Class {
  ir::Range range;
  std::int64_t factor = 1;

  static Class of(std::int64_t value) { return {{value, value}}; }
  ir::Range of_symbol() const { return {ceil_div(range.lo, factor), floor_div(range.hi, factor)}; }
};

Class widest_class(const Slot& slot) {
  constexpr std::int64_t kFar = 1 << 24;
  switch (slot.kind) {
    case Kind::Size:
    case Kind::Stride:
      return {{2, kMost}};
    case Kind::Offset:
      return {{0, 1 << 16}};
    case Kind::Span:
      return {{1, kMost}};
    case Kind::Position:
      return {slot.value < 0 ? ir::Range{-kFar, -1} : ir::Range{0, kFar}};
    case Kind::Scalar:
      return {{-kMost - 1, kMost}};
    default:
      return Class::of(slot.kind == Kind::Fixed ? slot.value : 0);
  }
}

/// The first class goes up to `first`, and each further one `growth` times as far.
ir::Range range_around(std::int64_t value, std::int64_t least, std::int64_t first,
                       std::int64_t growth) {
  ir::Range range{least, first};
  while (range.hi < value)
    range = {range.hi + 1, std::min(range.hi * growth, std::max(kMost, value))};
  return range;
}

/// A request with one symbol for each root that varies.
class Symbolic {
 public:
  Symbolic(const Request& exact, const Slots& slots, std::span<const int> roots,
           std::span<const Class> classes, const BodyFor& body_for)
      : request_(exact) {
    const int first = count(exact.operands.symbols());
    std::vector<ir::Index> indices;
    for (int slot = 0; slot < count(classes); ++slot) {
      const Class& own = classes[roots[slot]];
      const bool varies = own.range.lo != own.range.hi;
      indices.push_back(varies
                            ? ir::Index::symbol(first + roots[slot], own.of_symbol()) * own.factor
                            : own.range.lo);
      size_class_.symbols.push_back(varies ? own.of_symbol() : ir::Range{0, 0});
    }
    size_class_.operands = slots.extents(indices);
    request_.size_class = &size_class_;
    request_.body = body_for(slots.numbers(indices));
  }
  Symbolic(const Symbolic&) = delete;
  Symbolic& operator=(const Symbolic&) = delete;
  ~Symbolic() = default;

  const Request& request() const { return request_; }

 private:
  SizeClass size_class_;
  Request request_;
};

/// The slot of a term that is a multiple of one symbol; -1 for any other.
int slot_of(const ir::Term& term, int first_symbol) {
  const bool is_symbol =
      term.factors.size() == 1 && term.factors[0]->kind == ir::Atom::Kind::Symbol;
  return is_symbol ? std::max(term.factors[0]->id - first_symbol, -1) : -1;
}

void fix_as_preferred(Recipe& recipe, const Draft& draft, int first_symbol) {
  for (const auto& [size, least] : draft.better_fixed)
    for (const int id : ir::symbols_in({&size, 1}))
      if (id >= first_symbol)
        recipe.fixed_from[id - first_symbol] =
            std::min(recipe.fixed_from[id - first_symbol], least);
}

/// Joins the slots that must be equal, and fixes those that have just one value.
void settle(Recipe& recipe, const Draft& draft, int first_symbol) {
  const auto root = [&](int slot) { return recipe.roots[slot]; };
  for (const auto& [slack, message] : draft.requirements) {
    if (std::ranges::count(draft.requirements, -slack, &ir::Requirement::size) == 0) continue;
    const std::span<const ir::Term> terms = slack.terms();
    const int a = slot_of(terms.front(), first_symbol);
    const int b = slot_of(terms.back(), first_symbol);
    if (a < 0 || b < 0) continue;
    if (terms.size() == 1) recipe.fixed_from[a] = 0;
    if (terms.size() == 2 && slack.offset() == 0 && terms[0].coefficient == -terms[1].coefficient)
      std::ranges::replace(recipe.roots, std::max({root(a), root(b)}),
                           std::min({root(a), root(b)}));
  }
  for (const int id : ir::symbols_in(draft.depths))
    if (id >= first_symbol) recipe.is_depth[root(id - first_symbol)] = true;
  for (int slot = 0; slot < count(recipe.roots); ++slot)
    recipe.fixed_from[root(slot)] =
        std::min(recipe.fixed_from[root(slot)], recipe.fixed_from[slot]);
}

/// Drafts the call with all slots open, then with its scalars fixed, and last with all fixed.
Recipe find_recipe(Device::Impl& device, const Request& request, const Slots& slots,
                   const BodyFor& body_for) {
  const int size = count(slots.all());
  Recipe recipe{.roots = std::vector<int>(size),
                .fixed_from = std::vector(size, kNever),
                .is_depth = std::vector<bool>(size)};
  std::iota(recipe.roots.begin(), recipe.roots.end(), 0);
  enum class Open : std::uint8_t { All, Tensors, Nothing };
  const int words = count(request.operands.symbols());
  for (const Open open : {Open::All, Open::Tensors, Open::Nothing}) {
    for (int slot = 0; slot < size; ++slot) {
      const Kind kind = slots.all()[slot].kind;
      const bool is_number = kind == Kind::Position || kind == Kind::Scalar;
      if (open == Open::Nothing || (open == Open::Tensors && is_number))
        recipe.fixed_from[slot] = -kNever;
    }
    // An operator may fail for want of the sizes that it has asked to have fixed.
    std::vector<std::int64_t> tried(size + 1);
    while (std::exchange(tried, recipe.fixed_from) != recipe.fixed_from) {
      std::vector<Class> classes;
      for (const Slot& slot : slots.all())
        classes.push_back(recipe.fixed_from[classes.size()] <= 0 ? Class::of(slot.value)
                                                                 : widest_class(slot));
      Draft draft =
          draft_call(device, Symbolic(request, slots, recipe.roots, classes, body_for).request());
      if (open == Open::Nothing)
        return {draft.failed && words > Operands::kFirstSymbol ? Need::FixedNumbers
                                                               : Need::FixedSizes};
      fix_as_preferred(recipe, draft, words);
      if (draft.failed) continue;
      settle(recipe, draft, words);
      recipe.results = std::move(draft.results);
      recipe.multiplies = draft.multiplies;
      recipe.is_elementwise = draft.is_elementwise;
      return recipe;
    }
  }
  return {Need::FixedSizes};
}

/// Chooses the classes. The more a call does, the narrower they are, since specializing then pays.
class Classifier {
 public:
  /// `values` has the words and then the slots.
  Classifier(const Slots& slots, const Recipe& recipe, const compile::Symbols& values)
      : slots_(slots.all()),
        shapes_(slots.shapes()),
        recipe_(recipe),
        values_(values),
        first_(count(values) - count(slots_)) {
    for (const Slot& slot : slots_) classes_.push_back(widest_class(slot));
  }

  std::vector<Class> run() && {
    const double light = recipe_.multiplies ? 1 << 16 : 1 << 18;
    const double elements = most_elements([](const Class&, std::int64_t value) { return value; });
    elements <= light ? choose_light() : choose_heavy(elements);
    for (int slot = 0; slot < count(slots_); ++slot) {
      const std::int64_t value = slots_[slot].value;
      Class& own = classes_[slot];
      if (slots_[slot].kind == Kind::Span)
        own.range = range_around(value, 1, 1 << 20, value > 1 << 24 ? 2 : 16);
      const ir::Range of_symbol = own.of_symbol();
      if (slots_[slot].kind != Kind::Follows &&
          (value >= recipe_.fixed_from[slot] || of_symbol.lo == of_symbol.hi))
        own = Class::of(value);
    }
    return std::move(classes_);
  }

 private:
  /// Of the largest operand or result, where `size` gives that of a slot that varies.
  double most_elements(std::int64_t (*size)(const Class&, std::int64_t)) const {
    compile::Symbols sizes = values_;
    for (int slot = 0; slot < count(slots_); ++slot) {
      const std::int64_t value = slots_[slot].value;
      if (slots_[slot].kind == Kind::Size && value < recipe_.fixed_from[recipe_.roots[slot]])
        sizes[first_ + slot] = size(classes_[slot], value);
    }
    double most = 0;
    for (const std::vector<int>& shape : shapes_) {
      double elements = 1;
      for (const int slot : shape) elements *= static_cast<double>(sizes[first_ + slot]);
      most = std::max(most, elements);
    }
    for (const ir::Shape& result : recipe_.results) {
      double elements = 1;
      for (const ir::Index& one : result) elements *= static_cast<double>(ir::evaluate(one, sizes));
      most = std::max(most, elements);
    }
    return most;
  }

  /// Any kernel is quick enough, so the classes are as wide as the limits of devices allow.
  void choose_light() {
    constexpr double kMostElements = 1 << 24;
    const int widest = recipe_.is_elementwise ? 4096 : 64;
    for (const auto& [first, growth] :
         {std::pair(widest, 8), std::pair(64, 8), std::pair(16, 4), std::pair(2, 2)}) {
      for (int slot = 0; slot < count(slots_); ++slot)
        if (slots_[slot].kind == Kind::Size)
          classes_[slot].range = range_around(slots_[slot].value, 2, first, growth);
      if (most_elements([](const Class& own, std::int64_t) { return own.range.hi; }) <=
          kMostElements)
        return;
    }
  }

  void choose_heavy(double elements) {
    constexpr std::int64_t kCoarse = 512;
    constexpr std::int64_t kShort = 8;
    constexpr double kMinor = 64;
    const bool multiplies = recipe_.multiplies;
    const bool is_large = elements >= (multiplies ? 1 << 20 : 1 << 22);
    // The best tile of a huge matmul depends on how its last wave fills the GPU.
    const std::int64_t parts = multiplies && elements >= 1 << 23 ? 16 : 8;
    for (int slot = 0; slot < count(slots_); ++slot) {
      const auto& [kind, value, inner, inner_size] = slots_[slot];
      Class& own = classes_[slot];
      if (kind == Kind::Stride) own = {range_around(value, 2, 16, 16), vector_in(value)};
      if (kind == Kind::Stride && value <= kShort) own = Class::of(value);
      if (kind == Kind::Offset) own.factor = vector_in(value);
      if (kind != Kind::Size) continue;
      own.range = range_around(value, 2, 2, 2);
      if (!is_large) continue;
      if (const std::int64_t step = own.range.hi / parts; value > kCoarse && own.range.hi < kMost)
        own.range = {round_up(value, step) - step + 1, round_up(value, step)};
      // Then no load of the matmul needs a condition.
      for (const std::int64_t depth : {32, 128})
        if (recipe_.is_depth[slot] && value % depth == 0) own.factor = depth;
    }
    for (const std::vector<int>& shape : shapes_) {
      if (!shape.empty() && slots_[shape[0]].value <= kShort)
        classes_[recipe_.roots[shape[0]]].range = Class::of(slots_[shape[0]].value).range;
      double own = 1;
      for (const int slot : shape) own *= static_cast<double>(slots_[slot].value);
      // How a minor operand is loaded matters little, and each distinction makes more shaders.
      if (own * kMinor < elements) continue;
      for (const int slot : shape)
        if (gives_vectors(slot)) break;
    }
    for (const ir::Shape& result : recipe_.results) {
      if (static_cast<double>(ir::evaluate(ir::product(result), values_)) * kMinor < elements)
        continue;
      for (auto size = result.rbegin(); size != result.rend(); ++size)
        if (size->multiple_of(4) || gives_vectors(*size)) break;
    }
  }

  bool gives_vectors(const ir::Index& size) {
    bool all = size.offset() % 4 == 0;
    for (const ir::Term& term : size.terms()) {
      const int slot = slot_of(term, first_);
      all = slot >= 0 && gives_vectors(slot) && all;
    }
    return all;
  }

  static std::int64_t vector_in(std::int64_t size) {
    return size % 8 == 0 ? 8 : (size % 4 == 0 ? 4 : 1);
  }

  /// Lets the kernels know if a size is a multiple of a vector, and returns whether it is.
  bool gives_vectors(int slot) {
    const std::int64_t vector = vector_in(slots_[slot].value);
    Class& own = classes_[recipe_.roots[slot]];
    if (slots_[slot].kind == Kind::Size) own.factor = std::max(own.factor, vector);
    return vector > 1;
  }

  const std::vector<Slot>& slots_;
  const std::vector<std::vector<int>>& shapes_;
  const Recipe& recipe_;
  const compile::Symbols& values_;
  int first_;
  std::vector<Class> classes_;
};

runtime::Messages with_sizes(const Compiled& general, const compile::Symbols& symbols) {
  std::vector<std::string> texts = *general.errors;
  for (std::string& text : texts) {
    for (const ir::Index& size : general.sizes_in_errors) {
      const std::string name = " " + ir::to_string(size);
      if (text.ends_with(name))
        text.replace(text.size() - name.size(), name.size(),
                     fmt::format(" {}", ir::evaluate(size, symbols)));
    }
  }
  return std::make_shared<const std::vector<std::string>>(std::move(texts));
}

/// `symbols` has the words and then those of the class.
Compiled for_one_call(const Compiled& general, const compile::Symbols& symbols, int words,
                      const Capabilities& caps) {
  const auto is_unmet = [&](const ir::Requirement& one) {
    return ir::evaluate(one.size, symbols) < 0;
  };
  if (general.need != Need::Nothing || std::ranges::any_of(general.requirements, is_unmet))
    return {Need::FixedSizes};
  Compiled own{
      .mutated = general.mutated,
      .weights = general.weights,
      .launcher = general.launcher,
      .errors = general.sizes_in_errors.empty() ? general.errors : with_sizes(general, symbols),
      .tabled = general.tabled,
      .asks = general.asks,
      .sizes = {symbols.begin() + words, symbols.end()}};
  for (const auto& [operand, type, sizes] : general.results) {
    own.results.push_back({operand});
    if (type)
      own.results.back().type.emplace(type->dtype, compile::evaluate(sizes, symbols), Layout{},
                                      caps);
  }
  return own;
}

}  // namespace

Compiled compile_by_class(Device::Impl& device, Request request, std::string key,
                          const Slots& slots, const BodyFor& body_for) {
  slots.describe(key);
  const auto recipe =
      device.recipes.get(key, [&] { return find_recipe(device, request, slots, body_for); });
  if (recipe->need != Need::Nothing) return {recipe->need};
  const std::vector<Slot>& all = slots.all();
  compile::Symbols symbols = request.operands.symbols();
  const int words = count(symbols);
  for (int slot = 0; slot < count(all); ++slot) {
    if (all[slot].value != all[recipe->roots[slot]].value) return {Need::FixedSizes};
    symbols.push_back(all[slot].value);
  }
  const std::vector<Class> classes = Classifier(slots, *recipe, symbols).run();
  for (int slot = 0; slot < count(all); ++slot) {
    const Class& own = classes[recipe->roots[slot]];
    append_bytes(key, own);
    append_bytes(key, recipe->roots[slot]);
    symbols[words + slot] /= own.factor;
  }
  const auto general = device.size_classes.get(key, [&]() -> Compiled {
    try {
      return compile_call(device,
                          Symbolic(request, slots, recipe->roots, classes, body_for).request());
    } catch (const UnsupportedError& error) {
      if (debugging(Debug::Timings)) log_line(fmt::format("no size class: {}", error.what()));
      return {Need::FixedSizes};
    }
  });
  return for_one_call(*general, symbols, words, device.gpu.caps());
}

}  // namespace pumice::api
