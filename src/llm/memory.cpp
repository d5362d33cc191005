#include "llm/memory.h"

#include <cfloat>
#include <limits>

#include "builder/formulas.h"
#include "builder/reduction.h"
#include "lower/assembly.h"

namespace pumice::llm {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

Tensor new_state(Builder& builder, DType dtype, Shape sizes, std::string name, ir::Role role) {
  Tensor state =
      builder.add({.primitive = ir::Uninitialized{}, .dtype = dtype, .sizes = std::move(sizes)});
  builder.graph()[state.storage_value()].make_state(std::move(name), role);
  return state;
}

/// For each `block` neighbours, the scale that takes them to int8.
Tensor scales_for(const Tensor& rows, int64_t block) {
  Builder& builder = rows.builder();
  return builder.map({rows.size(0), rows.size(1) / block}, DType::BFloat16, [&](const Coords& at) {
    const Expr top = builder.reduce(fn::max, {block}, ir::real(0), [&](const Coords& i) {
      return magnitude(rows.at({at[0], at[1] * block + i[0]}));
    });
    // Rounding must not make it too small.
    return cast(maximum(top * ((1 + 0x1p-8) / 127), FLT_MIN), DType::BFloat16);
  });
}

}  // namespace

MemoryOperators::MemoryOperators(CacheSettings settings, StepFacts facts)
    : settings_(settings), facts_(std::move(facts)) {
  const auto define = [this](std::string_view schema,
                             Tensor (MemoryOperators::*build)(const Call&)) {
    registry_.def(schema, [this, build](const Call& c) { return (this->*build)(c); });
  };
  define(":pumice.cached.default(rows, position, length, window, ~head)", &MemoryOperators::cached);
  define(":pumice.preceded.default(rows, count)", &MemoryOperators::preceded);
  define(":pumice.linear_recurrence.default(query, key, value, decay, rate=None)",
         &MemoryOperators::linear_recurrence);
  define(":pumice.beyond.default(~position, length)", &MemoryOperators::beyond);
}

int64_t MemoryOperators::window_of(const Index& length) const {
  return windows_.contains(length) ? windows_.at(length) : 0;
}

int MemoryOperators::group_for(int64_t window, const Index& length) {
  const int64_t longest = settings_.max_length;
  if (window >= longest) window = 0;
  const auto found = std::ranges::find(memory_.groups, window, &CacheGroup::window);
  if (found != memory_.groups.end()) return static_cast<int>(found - memory_.groups.begin());
  const int64_t rows = window == 0 ? longest : std::min(window - 1 + kMostTokens, longest);
  memory_.groups.push_back({window, rows, rows < longest});
  const Index pages = ceil_div(window == 0 ? length : rows, ir::kPageRows);
  table_starts_.push_back(table_words() + (settings_.is_paged() ? pages : 0));
  return count(memory_.groups) - 1;
}

Index MemoryOperators::place_of(int group, const Index& row, const Index& cache_rows) const {
  if (!settings_.is_paged()) return row;
  const Expr page = facts_.table_word(table_starts_[group] + row / ir::kPageRows);
  return ir::to_index(call(fn::paged, {page, from_index(row)}), cache_rows);
}

int64_t MemoryOperators::rows_for(const CacheGroup& group, const Tensor& rows) const {
  constexpr int64_t kMostElements = std::numeric_limits<std::int32_t>::max();
  const int64_t width = rows.size(1).value();
  const auto row_bytes = width * static_cast<int64_t>(item_size(rows.dtype()));
  const int64_t one = settings_.is_paged() ? round_up(group.rows, ir::kPageRows) : group.rows;
  if (one * width > kMostElements) {
    fail(
        "max_length is {}, so a layer's cache would not fit: it would have {} elements ({:.0f} "
        "MB), and the limit is {}",
        settings_.max_length, one * width, static_cast<double>(one * row_bytes) / 1e6,
        kMostElements);
  }
  if (!settings_.is_paged()) return one;
  const int64_t wanted =
      settings_.grows ? settings_.max_batch * one : one + (settings_.max_batch - 1) * ir::kPageRows;
  const int64_t most = std::min(kMostElements / width, settings_.most_bytes / row_bytes);
  return std::max(std::min(wanted, most / ir::kPageRows * ir::kPageRows), one);
}

Tensor MemoryOperators::written(int group, const Tensor& rows, const Expr& position) {
  Builder& builder = rows.builder();
  CacheGroup& own = memory_.groups[group];
  const Cache& cache =
      own.caches.emplace_back(fmt::format("cache {}", caches_++), rows_for(own, rows));
  const Tensor state = new_state(builder, rows.dtype(), {cache.rows, rows.size(1)}, cache.name,
                                 ir::Role::GrowingState);
  const Index point = builder.graph().new_var(rows.numel());
  const Coords at = ir::unflatten(point, rows.sizes());
  const Index row = ir::to_index(position, settings_.max_length) + at[0];
  const Index place = place_of(group, own.is_ring ? row % own.rows : row, cache.rows);
  const ir::Scatter scatter{.element = cast(rows.at(at), rows.dtype()),
                            .valid = ir::boolean(true),
                            .target = {from_index(place), from_index(at[1])},
                            .point = point};
  Tensor after = builder.add({.primitive = scatter,
                              .dtype = state.dtype(),
                              .sizes = state.sizes(),
                              .overwrites = state.storage_value()});
  builder.graph().updates.push_back(after.storage_value());
  return after;
}

int MemoryOperators::overflow_error(Builder& builder) {
  std::vector<std::string>& errors = builder.graph().errors;
  if (!overflow_error_) {
    overflow_error_ = count(errors);
    errors.emplace_back("a key or a value overflows float16; use kv_cache=\"int8\"");
  }
  return *overflow_error_;
}

Tensor MemoryOperators::cached(const Call& c) {
  Builder& builder = c.builder();
  const Tensor rows = c.tensor("rows");
  const Index length = c.size("length");
  const int64_t window = c.integer("window");
  const int64_t head = c.integer("head");
  require_rank(rows, 2, 2, "the rows");
  if (!is_float(rows.dtype()) || window < 0 || head < 1 || rows.size(1).value() % head != 0 ||
      length.as_atom() == nullptr || windows_.try_emplace(length, window).first->second != window)
    fail("this is no cache of a language model");
  const int64_t longest = settings_.max_length;
  const int group = group_for(window, length);
  const Expr position = cast(c.tensor("position").at({}), DType::Int32);
  const auto row_of = [&](const Index& key) {
    if (window == 0 || window >= longest) return key;
    return (ir::to_index(position - static_cast<double>(window - 1), longest) + key) %
           memory_.groups[group].rows;
  };
  const auto element = [&](const Tensor& cache, const Index& key, const Index& column) {
    return cache.at({place_of(group, row_of(key), cache.size(0)), column});
  };
  const auto reading = [&](const ElementAt& read) {
    return builder.mark(builder.map({length, rows.size(1)}, rows.dtype(), read), ir::Layer::View);
  };
  if (!settings_.int8) {
    const bool narrows = settings_.float16 && rows.dtype() == DType::Float32;
    const Tensor kept =
        !narrows ? rows : builder.map(rows.sizes(), DType::Float16, [&](const Coords& at) {
          const Expr x = rows.at(at);
          const Expr fits = ir::check(~(magnitude(x) > ir::kLargestHalf), overflow_error(builder));
          return where(fits, x, ir::real(0));
        });
    const Tensor all = written(group, kept, position);
    return reading([&](const Coords& at) { return element(all, at[0], at[1]); });
  }
  constexpr int64_t kBlock = 32;
  const int64_t block = head % kBlock == 0 ? kBlock : head;
  const Tensor scales = scales_for(rows, block);
  const Tensor levels = builder.map(rows.sizes(), DType::Int8, [&](const Coords& at) {
    return call(fn::round, {rows.at(at) / scales.at({at[0], at[1] / block})});
  });
  const Tensor all_scales = written(group, scales, position);
  const Tensor all_levels = written(group, levels, position);
  return reading([&](const Coords& at) {
    return cast(element(all_levels, at[0], at[1]), DType::Float32) *
           element(all_scales, at[0], at[1] / block);
  });
}

Tensor MemoryOperators::new_summary(Builder& builder, DType dtype, Shape sizes) {
  if (!ir::product(sizes).is_constant()) fail("the state has no fixed size");
  const std::string& name =
      memory_.summaries.emplace_back(fmt::format("summary {}", memory_.summaries.size()));
  return new_state(builder, dtype, std::move(sizes), name, ir::Role::State);
}

Tensor MemoryOperators::preceded(const Call& c) {
  Builder& builder = c.builder();
  const Tensor rows = c.tensor("rows");
  const int64_t kept = c.integer("count");
  require_rank(rows, 2, 2, "the rows");
  if (kept == 0) return clone(rows);
  // The state of a sequence is whole words.
  const Tensor state =
      new_summary(builder, rows.dtype(), {kept, round_up(rows.size(1).value(), 2)});
  const ir::ValueId before = state.storage_value();
  const Tensor old(builder, before);
  const ElementAt element = [&](const Coords& at) {
    return guard(ir::less(at[0], kept), old.at(at), rows.at({at[0] - kept, at[1]}));
  };
  Tensor all = builder.mark(builder.map({rows.size(0) + kept, rows.size(1)}, rows.dtype(), element),
                            ir::Layer::View);
  const Tensor last = builder.map(state.sizes(), state.dtype(), [&](const Coords& at) {
    return element({at[0] + rows.size(0), min(at[1], rows.size(1) - 1)});
  });
  lower::keep_as_state(last, before, memory_.summaries.back());
  return all;
}

Tensor MemoryOperators::linear_recurrence(const Call& c) {
  Builder& builder = c.builder();
  const Tensor query = c.tensor("query");
  const Tensor value = c.tensor("value");
  require_rank(query, 3, 3, "the query");
  require_rank(value, 3, 3, "the value");
  require_sizes(c.tensor("key"), query.sizes(), "the key");
  require_sizes(value, replaced(query.sizes(), 2, value.size(2)), "the value");
  const Shape sizes{value.size(1), value.size(2), query.size(2)};
  const Tensor state = new_summary(builder, DType::Float32, sizes);
  const Index inner = builder.graph().new_var(query.size(2));
  const Coords at = axes_of(value.sizes());
  const auto wide = [](const Tensor& x, const Coords& where) {
    return cast(x.at(where), DType::Float32);
  };
  ir::LinearRecurrence op{
      .query = wide(query, {at[0], at[1], inner}),
      .key = wide(c.tensor("key"), {at[0], at[1], inner}),
      .value = wide(value, at),
      .decay = wide(expand(c.tensor("decay"), joined({value.size(0)}, sizes)), joined(at, {inner})),
      .initial = state.at({at[1], at[2], inner}),
      .epilogue = ir::result(DType::Float32),
      .inner = inner};
  if (c.has("rate"))
    op.rate = wide(expand(c.tensor("rate"), first(value.sizes(), 2)), first(at, 2));
  Tensor results = builder.add({.primitive = std::move(op), .sizes = value.sizes()});
  const Tensor after = builder.add({.primitive = ir::SideOutput{results.at(Coords(3))},
                                    .sizes = sizes,
                                    .overwrites = state.storage_value()});
  builder.graph().updates.push_back(after.storage_value());
  return results;
}

Tensor MemoryOperators::beyond(const Call& c) {
  const int64_t length = std::min(c.integer("length"), settings_.max_length);
  memory_.turning_points.push_back(length);
  return c.builder().map({}, DType::Bool, [&](const Coords&) {
    return facts_.sequence_length() > static_cast<double>(length);
  });
}

}  // namespace pumice::llm
