#include "llm/step.h"

#include <cstddef>

#include "builder/common.h"
#include "llm/sampling.h"
#include "lower/batching.h"
#include "lower/lower.h"

namespace pumice::llm {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

constexpr const char* kLatest = "latest token";

void expect(bool holds, std::string_view what) {
  if (!holds) fail("this is not the graph of a language model: {}", what);
}

class StepMaker {
 public:
  explicit StepMaker(const CacheSettings& settings)
      : operators_(settings,
                   {[this] { return maximum(word(offsetof(StepHeader, prompt)), end()); },
                    [this](const Index& i) { return words_.at({tokens_ + kHeaderWords + i}); }}) {
    step_.max_length = settings.max_length;
    step_.max_batch = settings.max_batch;
  }

  Step run(const ir::Model& model) && {
    const std::vector<Tensor> outputs = lower::lower_within(
        assembly_, model, [&](const ir::Port& port) { return input(port); }, operators_.registry());
    expect(outputs.size() == 1 && outputs[0].rank() == 1 && outputs[0].dtype() == DType::Float32 &&
               outputs[0].numel().is_constant(),
           "it does not return a vector of float32");
    step_.memory = operators_.memory();
    expect(!caches_.empty() || !step_.memory.groups.empty() || !step_.memory.summaries.empty(),
           "it has no cache");
    for (const Index& span : spans_) step_.windows.push_back(operators_.window_of(span));
    if (!builder_.host_steps().empty())
      unsupported("the model has sizes or branches that depend on data, which a decoder cannot");
    keep_given_caches();
    step_.vocabulary = outputs[0].numel().value();
    finish(outputs[0]);
    step_.model = assembly_.finish();
    if (step_.max_batch > 1) add_batch_axis();
    return std::move(step_);
  }

 private:
  Expr word(std::size_t offset) const { return words_.at({offset / sizeof(std::int32_t)}); }

  /// The position after the step's tokens.
  Expr end() const { return word(offsetof(StepHeader, position)) + from_index(tokens_); }

  Expr token(const Index& i) const {
    return where(equal(words_.at({i + kHeaderWords}), kLatestToken), latest_.at({0}),
                 words_.at({i + kHeaderWords}));
  }

  Tensor new_state(Shape sizes, const char* name) {
    Tensor state = full(builder_, std::move(sizes), DType::Int32, {builder_, ir::boolean(false)});
    builder_.graph()[state.storage_value()].make_state(name);
    return state;
  }

  Tensor input(const ir::Port& port) {
    const int place = inputs_++;
    if (place == 0) {
      expect(port.dtype == DType::Int64 && port.sizes.size() == 2 && port.sizes[0].is(1),
             "it takes no ids");
      tokens_ = port.sizes[1];
      step_.most_tokens = tokens_.range().hi;
      expect(tokens_.range().lo <= 1 && step_.most_tokens >= 1, "it cannot take a single token");
      step_.most_tokens = std::min(step_.most_tokens, kMostTokens);
      // Their number is known only in the end.
      words_ = assembly_.add_input({"step", DType::Int32, {tokens_ + kHeaderWords}});
      assembly_.add_input({"tokens", DType::Int64, {}, tokens_});
      latest_ = new_state({1}, kLatest);
      return builder_.map(port.sizes, port.dtype, [&](const Coords& at) { return token(at[1]); });
    }
    if (place == 1) {
      expect(port.dtype == DType::Int32 && port.sizes.empty(), "it takes no position");
      return builder_.map({}, port.dtype,
                          [&](const Coords&) { return word(offsetof(StepHeader, position)); });
    }
    expect(!port.sizes.empty(), "it takes a further number");
    return ir::product(port.sizes).is_constant() ? given_cache(port) : span(port);
  }

  Tensor span(const ir::Port& port) {
    const ir::Atom* length = port.sizes[0].as_atom();
    expect(count(port.sizes) == 1 && length != nullptr && length->kind == ir::Atom::Kind::Symbol &&
               port.sizes[0] != tokens_,
           "a cache has no length of its own");
    assembly_.add_input({port.name, DType::Int64, {}, spans_.emplace_back(port.sizes[0])});
    builder_.graph().symbols[length->id].hi = step_.max_length;
    assembly_.model().growing_symbols.insert(length->id);
    return full(builder_, port.sizes, port.dtype, {builder_, ir::boolean(false)});
  }

  /// In format 1, the step writes to caches that have a row for every position.
  Tensor given_cache(const ir::Port& port) {
    const int64_t rows = port.sizes[0].value();
    expect(caches_.empty() || caches_[0].first.size(0).is(rows), "its caches differ in length");
    if (step_.max_length > rows) {
      fail(
          "max_length is {}, but the folder has format 1, whose caches end at {}; convert the "
          "model again",
          step_.max_length, rows);
    }
    if (step_.max_length == 0) step_.max_length = rows;
    builder_.set_origin("the cache " + port.name);
    Tensor cache = full(builder_, port.sizes, port.dtype, {builder_, ir::boolean(false)});
    caches_.emplace_back(cache, cache.storage_value());
    return cache;
  }

  void keep_given_caches() {
    if (caches_.empty()) return;
    expect(step_.max_batch == 1 && step_.memory.groups.empty(), "it is given its caches");
    CacheGroup& group = step_.memory.groups.emplace_back(0, caches_[0].first.size(0).value());
    builder_.set_origin("update of the cache");
    for (const auto& [cache, initial] : caches_) {
      const Cache& kept =
          group.caches.emplace_back(fmt::format("given cache {}", initial), group.rows);
      lower::keep_as_state(cache, initial, kept.name);
    }
  }

  Index flag(std::string name) {
    Index symbol = builder_.new_symbol({0, 1});
    assembly_.add_input({std::move(name), DType::Int64, {}, symbol});
    builder_.set_origin("sampling");
    return symbol;
  }

  /// The token at each position, up to the step's last.
  Tensor history() {
    const Tensor all = new_state({step_.max_length}, kHistory);
    ir::Graph& graph = builder_.graph();
    const Index point = graph.new_var(tokens_);
    Tensor after = builder_.add(
        {.primitive =
             ir::Scatter{.element = token(point),
                         .valid = ir::boolean(true),
                         .target = {word(offsetof(StepHeader, position)) + from_index(point)},
                         .point = point},
         .dtype = DType::Int32,
         .sizes = all.sizes(),
         .overwrites = all.storage_value()});
    graph.updates.push_back(after.storage_value());
    return after;
  }

  void finish(const Tensor& last) {
    assembly_.add_output("logits", last);
    ir::Graph& graph = builder_.graph();
    const Tensor logits(builder_, graph.outputs.back());
    const Expr position = end();
    const auto real = [&](std::size_t offset) { return call(fn::from_bits, {word(offset)}); };
    const Index mask_start = tokens_ + kHeaderWords + operators_.table_words();
    const Sampling sampling{flag("draws"),
                            flag("by_count"),
                            flag("by_mass"),
                            flag("adjusts"),
                            real(offsetof(StepHeader, temperature)),
                            word(offsetof(StepHeader, top_k)),
                            real(offsetof(StepHeader, top_p)),
                            real(offsetof(StepHeader, min_p)),
                            word(offsetof(StepHeader, key)),
                            word(offsetof(StepHeader, counter)) + position,
                            {history(), position, word(offsetof(StepHeader, prompt)),
                             real(offsetof(StepHeader, repetition_penalty)),
                             real(offsetof(StepHeader, presence_penalty)),
                             real(offsetof(StepHeader, frequency_penalty))},
                            [&](const Index& i) { return words_.at({mask_start + i}); }};
    graph[graph.inputs[0]].sizes =
        assembly_.model().inputs[0].sizes = {mask_start + sampling.adjusts * step_.mask_words()};
    const Expr chosen = sample(logits, sampling);
    assembly_.add_output("token",
                         builder_.map({1}, DType::Int32, [&](const Coords&) { return chosen; }));
    builder_.set_origin("sampling");
    lower::keep_as_state(Tensor(builder_, graph.outputs.back()), latest_.storage_value(), kLatest);
    // The logits come last, where a call can leave them behind.
    std::swap(graph.outputs[0], graph.outputs[1]);
    std::swap(assembly_.model().outputs[0], assembly_.model().outputs[1]);
  }

  void add_batch_axis() {
    ir::Lowered& model = step_.model;
    ir::Graph& graph = model.graph;
    graph.symbols.push_back({1, step_.max_batch});
    lower::Batch batch{.size = Index::symbol(count(graph.symbols) - 1, graph.symbols.back()),
                       .input = graph.inputs[0],
                       .slots = step_.max_batch,
                       .slot = word(offsetof(StepHeader, slot))};
    for (ir::ValueId id = 0; id < graph.size(); ++id) {
      if (graph[id].role != ir::Role::State) continue;
      batch.slotted.insert(id);
      if (graph[id].is<ir::Uninitialized>()) graph[id].role = ir::Role::GrowingState;
    }
    lower::add_batch_axis(graph, batch);
    model.inputs[0].sizes = graph[graph.inputs[0]].sizes;
    for (int i = 0; i < count(model.outputs); ++i)
      model.outputs[i].sizes = graph[graph.outputs[i]].sizes;
  }

  lower::Assembly assembly_;
  Builder& builder_ = assembly_.builder();
  MemoryOperators operators_;
  Step step_;
  Shape spans_;
  int inputs_ = 0;
  Index tokens_;
  Tensor words_;
  Tensor latest_;
  std::vector<std::pair<Tensor, ir::ValueId>> caches_;
};

}  // namespace

Step lower_step(const ir::Model& model, const CacheSettings& settings) {
  return StepMaker(settings).run(model);
}

}  // namespace pumice::llm
