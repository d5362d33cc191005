// The body of a recurrence, where each dispatch and barrier counts once for each step.
#include "ir/analysis.h"
#include "ir/quantization.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

void fuse_steps(Graph& graph, const Settings& settings) {
  // Each row reads all weights for itself.
  constexpr int64_t kMostRows = 4;
  if (std::ranges::none_of(graph.values, &Value::is<Recurrence>)) return;
  const std::vector<ValueId> loops = loops_of(graph);
  const auto users = graph.users();
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    const auto* matmul = value.as<Matmul>();
    if (matmul == nullptr || loops[id] < 0 || value.pinned || users[id].size() != 1 ||
        quantized_bits(matmul->b) != 0 ||
        upper_bound(product(pick(value.sizes, matmul->rows)), settings.size_class) > kMostRows)
      continue;
    Value& user = graph[users[id][0]];
    if (!user.is<Map>() || user.body()->has_reduction) continue;
    user.set_body(rewrite(user.body(), [&](const Expr& node) -> std::optional<Expr> {
      if (node->op != Op::Load || node->value != id) return {};
      const Index k = graph.new_var(extent_of(matmul->k));
      const Expr sum = reduce(fn::add, k, ir::bind(matmul->a * matmul->b, matmul->k, k), real(0));
      return at(replace(matmul->epilogue, result(DType::Float32), sum), node->indices);
    }));
  }
  graph.compact();
}

}  // namespace pumice::passes
