#include "base/log.h"
#include "passes/passes.h"

namespace pumice::passes {

void inspect(const ir::Graph& graph, std::string_view after) {
  if (debugging(Debug::Ir)) log_line(fmt::format("after {}:\n{}", after, ir::to_string(graph)));
  if (!environment("PUMICE_VERIFY").empty()) ir::verify(graph, after);
}

void optimize(ir::Graph& graph, const Settings& settings) {
  const auto run = [&](std::string_view name, const std::function<void(ir::Graph&)>& pass) {
    pass(graph);
    inspect(graph, name);
  };
  run("lowering", [](ir::Graph& lowered) { lowered.compact(); });
  note_operand_dtypes(graph);
  if (!graph.updates.empty()) run("update_in_place", update_in_place);
  run("inline_views", inline_views);
  if (settings.constants) run("mark_constants", mark_constants);
  run("quantize_weights", [&](ir::Graph& g) { quantize_weights(g, settings.weight_bits); });
  if (settings.constants) run("fold_quantization", fold_quantization);
  if (settings.fuse) {
    run("fuse_elementwise", fuse_elementwise);
    run("fuse_epilogues", fuse_epilogues);
    run("recognise_attention", recognise_attention);
    run("group_queries", group_queries);
    run("limit_keys", limit_keys);
  }
  if (settings.constants) bound_constants(graph, settings.half_storage);
  if (settings.fuse) {
    run("merge_products", [&](ir::Graph& g) { merge_products(g, settings.half_storage); });
    run("fuse_producers", fuse_producers);
  }
  run("pack_factors", [&](ir::Graph& g) { pack_factors(g, settings.half_storage); });
  run("choose_layouts", choose_layouts);
  if (settings.half_storage) run("store_as_half", store_as_half);
  run("decode_in_kernels", decode_in_kernels);
  if (settings.textures) run("use_textures", [&](ir::Graph& g) { use_textures(g, settings.caps); });
  run("repack_weights", repack_weights);
}

}  // namespace pumice::passes
