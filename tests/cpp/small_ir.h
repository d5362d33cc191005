// Running the passes on a few values, with the verifier after the last.
#pragma once

#include <gtest/gtest.h>

#include "invented_gpus.h"
#include "ir/analysis.h"
#include "ir/verify.h"

namespace pumice::testing {

using ir::Index;
using Tensors = std::vector<ops::Tensor>;

template <typename Kind>
std::vector<ir::Value> all(const ir::Graph& graph) {
  std::vector<ir::Value> found;
  std::ranges::copy_if(graph.values, std::back_inserter(found), &ir::Value::is<Kind>);
  return found;
}

template <typename Kind>
int how_many(const ir::Graph& graph) {
  return count(all<Kind>(graph));
}

template <typename Kind>
Kind only(const ir::Graph& graph) {
  EXPECT_EQ(how_many<Kind>(graph), 1) << ir::to_string(graph);
  return std::get<Kind>(all<Kind>(graph).at(0).primitive);
}

class SmallIr : public ::testing::Test, protected GraphMaker {
 protected:
  ir::Graph after(compile::PassFunction last, const Tensors& outputs) {
    ir::Lowered lowered = model(outputs);
    compile::run_up_to(last, lowered, settings_);
    ir::verify(lowered.graph, "the test's passes");
    return lowered.graph;
  }

  compile::Module compiled(const Tensors& outputs) {
    return compile::compile_models({model(outputs)}, settings_);
  }

  /// After all passes.
  ir::Graph in_class(const Tensors& outputs, std::vector<ir::Range> size_class = {}) {
    const compile::Module module = compiled(outputs);
    ir::Graph graph =
        compile::specialize(module, module.models[0].stages[0], std::move(size_class)).graph;
    ir::verify(graph, "all passes");
    return graph;
  }

  ops::Tensor relu(const ops::Tensor& x) { return call("relu.default", {x}); }
  ops::Tensor mul(const ops::Tensor& x, const ops::Item& y) { return call("mul.Tensor", {x, y}); }
  ops::Tensor linear(const ops::Tensor& x, int64_t outputs) {
    return call("linear.default", {x, weight({outputs, x.size(-1)})});
  }
  ops::Tensor attend(const ops::Tensor& q, const ops::Tensor& k, const ops::Tensor& v) {
    return call("scaled_dot_product_attention.default", {q, k, v});
  }

  /// A cache of zeros to which `row` is written at a position from an input, in each call.
  ops::Tensor written_cache(const ops::Tensor& row, int64_t length,
                            const std::function<void(const ops::Tensor&)>& before_write = {}) {
    const ops::Tensor cache =
        ops::full(builder(), {length, row.size(1)}, row.dtype(), {builder(), ir::boolean(false)});
    const ir::ValueId initial = cache.storage_value();
    if (before_write) before_write(cache);
    if (!position_) position_ = input({1}, DType::Int64);
    call("index_copy_.default", {cache, Index(0), *position_, row});
    lower::keep_as_state(cache, initial, fmt::format("cache {}", initial));
    return cache;
  }

  compile::Settings settings_{desktop(32, false)};

 private:
  std::optional<ops::Tensor> position_;
};

}  // namespace pumice::testing
