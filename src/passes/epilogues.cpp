// Fusion from reader to producer. The producer keeps its own axes and takes on the reader's work,
// and the reader becomes a view of it; so a reshape or permutation in between is no obstacle.
#include <algorithm>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

class Epilogues {
 public:
  explicit Epilogues(Graph& graph)
      : graph_(graph), readers_(graph.size()), depth_(graph.size()), absorbed_(graph.size()) {
    const auto users = graph.users();
    for (ValueId id = 0; id < graph.size(); ++id) readers_[id] = count(users[id]);
  }

  void run() {
    for (ValueId id = 0; id < graph_.size(); ++id) {
      Value& value = graph_[id];
      inline_loads(value, [&](ValueId source) {
        return absorbed_[source] ? graph_[source].body() : Expr();
      });
      for (const ValueId source : value.sources())
        if (graph_[source].is_constant() == value.is_constant())
          depth_[id] = std::max(depth_[id], depth_[source] + 1);
      if (!value.is<Map>() || value.body()->has_reduction) continue;
      // The host that is ready last keeps the others free to run beside something else.
      std::vector<ValueId> hosts = value.sources();
      std::ranges::stable_sort(hosts, std::greater{}, [&](ValueId host) { return depth_[host]; });
      for (const ValueId host : hosts)
        if (absorb(id, host)) break;
    }
    graph_.compact();
  }

 private:
  bool absorb(ValueId id, ValueId host_id) {
    Value& map = graph_[id];
    Value& host = graph_[host_id];
    const auto output = std::ranges::find(graph_.outputs, id);
    const bool is_output = output != graph_.outputs.end();
    if ((map.pinned && !is_output) || host.pinned || host.is_constant() != map.is_constant())
      return false;
    // A plain copy changes nothing that other readers see, so any computed value can be the output.
    const bool copies = is_output && map.body()->op == Op::Load && map.dtype == host.dtype;
    const bool hosts =
        host.body() && (!host.is<Map>() || host.body()->has_reduction) && readers_[host_id] == 1;
    if (!hosts && !(copies && (host.body() || host.is<Concat>()))) return false;
    if (host.body() && cost(host.body()) + cost(map.body()) > kMaxFusedCost) return false;
    const std::vector<Expr> loads = loads_of(map, host_id);
    if (loads.size() != 1) return false;
    const Expr& link = loads[0];
    // Threads can share only a reduction that is not under a guard.
    bool shared = !host.is<Map>();
    for_each_unguarded(map.body(), [&](const Expr& node) { shared |= node.same(link); });
    if (!shared) return false;
    const auto inverse = invert(link->indices, map.sizes, host.sizes);
    if (!inverse) return false;
    if (is_output) {
      const auto order = dense_order(flatten(*inverse, map.sizes), host.sizes);
      if (!order) return false;
      host.layout.order = *order;
      host.pinned = true;
      *output = host_id;
    }
    const Expr marker = Expr(ExprNode{.op = Op::Result, .dtype = link->dtype, .integer = -1});
    if (host.body())
      host.set_body(replace(at(replace(map.body(), link, marker), *inverse), marker, host.body()));
    host.dtype = host.stored = map.dtype;
    map.set_body(load(host_id, map.dtype, link->indices));
    absorbed_[id] = true;
    readers_[host_id] += readers_[id] - 1;
    depth_[host_id] = std::max(depth_[host_id], depth_[id] - 1);
    return true;
  }

  Graph& graph_;
  std::vector<int> readers_;
  std::vector<int> depth_;
  std::vector<bool> absorbed_;
};

}  // namespace

void fuse_epilogues(Graph& graph) { Epilogues(graph).run(); }

}  // namespace pumice::passes
