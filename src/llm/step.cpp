#include "llm/step.h"

#include <cstddef>

#include "builder/common.h"
#include "llm/sampling.h"
#include "lower/lower.h"

namespace pumice::llm {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

void expect(bool holds, std::string_view what) {
  if (!holds) fail("this is not the graph of a language model: {}", what);
}

class StepMaker {
 public:
  Step run(const ir::Model& model) && {
    const std::vector<Tensor> outputs =
        lower::lower_within(assembly_, model, [&](const ir::Port& port) { return input(port); });
    expect(outputs.size() == 1 && outputs[0].rank() == 1 && outputs[0].dtype() == DType::Float32 &&
               outputs[0].numel().is_constant(),
           "it does not return a vector of float32");
    expect(!caches_.empty(), "it has no cache");
    if (!builder_.host_steps().empty())
      unsupported("the model has sizes or branches that depend on data, which a decoder cannot");
    for (const auto& [cache, initial] : caches_) {
      builder_.set_origin("update of the cache");
      lower::keep_as_state(cache, initial, fmt::format("cache {}", initial));
    }
    step_.vocabulary = outputs[0].numel().value();
    finish(outputs[0]);
    step_.model = assembly_.finish();
    return std::move(step_);
  }

 private:
  Expr word(std::size_t offset) const { return words_.at({offset / sizeof(std::int32_t)}); }

  Tensor input(const ir::Port& port) {
    const int place = inputs_++;
    if (place == 0) {
      expect(port.dtype == DType::Int64 && port.sizes.size() == 2 && port.sizes[0].is(1),
             "it takes no ids");
      tokens_ = port.sizes[1];
      step_.most_tokens = tokens_.range().hi;
      expect(tokens_.range().lo <= 1 && step_.most_tokens >= 1, "it cannot take a single token");
      words_ = assembly_.add_input({"step", DType::Int32, {tokens_ + kHeaderWords}});
      return builder_.map(port.sizes, port.dtype,
                          [&](const Coords& at) { return words_.at({at[1] + kHeaderWords}); });
    }
    if (place == 1) {
      expect(port.dtype == DType::Int32 && port.sizes.empty(), "it takes no position");
      return builder_.map({}, port.dtype,
                          [&](const Coords&) { return word(offsetof(StepHeader, position)); });
    }
    expect(!port.sizes.empty() && ir::product(port.sizes).is_constant(),
           "a cache has no fixed size");
    expect(place == 2 || port.sizes[0].is(step_.max_length), "its caches differ in length");
    step_.max_length = port.sizes[0].value();
    builder_.set_origin("the cache " + port.name);
    Tensor cache = full(builder_, port.sizes, port.dtype, {builder_, ir::boolean(false)});
    caches_.emplace_back(cache, cache.storage_value());
    return cache;
  }

  Index flag(std::string name) {
    Index symbol = builder_.new_symbol({0, 1});
    assembly_.add_input({std::move(name), DType::Int64, {}, symbol});
    return symbol;
  }

  void finish(const Tensor& last) {
    assembly_.add_output("logits", last);
    ir::Graph& graph = builder_.graph();
    const Tensor logits(builder_, graph.outputs.back());
    const Expr position = word(offsetof(StepHeader, position)) + from_index(tokens_);
    const auto real = [&](std::size_t offset) { return call(fn::from_bits, {word(offset)}); };
    const Sampling sampling{flag("draws"),
                            flag("by_count"),
                            flag("by_mass"),
                            real(offsetof(StepHeader, temperature)),
                            word(offsetof(StepHeader, top_k)),
                            real(offsetof(StepHeader, top_p)),
                            word(offsetof(StepHeader, key)),
                            word(offsetof(StepHeader, counter)) + position};
    builder_.set_origin("sampling");
    const Expr token = sample(logits, sampling);
    assembly_.add_output("next",
                         builder_.map({kHeaderWords + 1}, DType::Int32, [&](const Coords& at) {
                           return where(ir::less(at[0], 1), position,
                                        where(ir::less(at[0], kHeaderWords), words_.at(at), token));
                         }));
    // The logits come last, where a call can leave them behind.
    std::swap(graph.outputs[0], graph.outputs[1]);
    std::swap(assembly_.model().outputs[0], assembly_.model().outputs[1]);
  }

  lower::Assembly assembly_;
  Builder& builder_ = assembly_.builder();
  Step step_;
  int inputs_ = 0;
  Index tokens_;
  Tensor words_;
  std::vector<std::pair<Tensor, ir::ValueId>> caches_;
};

}  // namespace

Step lower_step(const ir::Model& model) { return StepMaker().run(model); }

}  // namespace pumice::llm
