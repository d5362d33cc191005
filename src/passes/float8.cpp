// Weights in float8 stay so on the device.
#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

void keep_float8(Graph& graph) {
  constexpr int kCheap = 16;
  // For each constant that widens float8, its elements in terms of those bytes.
  std::vector<Expr> decoded(graph.size());
  for (ValueId id = 0; id < graph.size(); ++id) {
    Value& value = graph[id];
    if (value.is<Matmul>() && !value.is_constant()) inline_loads(value, decoded);
    if (!value.is_constant() || !value.is<Map>() || value.pinned || value.quantized ||
        !is_float(value.dtype) || is_float8(value.dtype) || value.body()->has_reduction)
      continue;
    Value whole = value;
    inline_loads(whole, decoded);
    const auto bytes = float8_load(graph, whole.body());
    if (bytes && graph[(*bytes)->value].numel() == value.numel() && cost(whole.body()) <= kCheap)
      decoded[id] = whole.body();
  }
  graph.compact();
}

}  // namespace pumice::passes
