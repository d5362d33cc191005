#include "base/log.h"
#include "passes/passes.h"

namespace pumice::passes {

void optimize(ir::Graph& graph, const Settings& settings) {
  const bool verifying = !environment("PUMICE_VERIFY").empty();
  const auto run = [&](std::string_view name, const std::function<void(ir::Graph&)>& pass) {
    pass(graph);
    if (debugging(Debug::Ir)) log_line(fmt::format("after {}:\n{}", name, ir::to_string(graph)));
    if (verifying) ir::verify(graph, name);
  };
  run("lowering", [](ir::Graph& lowered) { lowered.compact(); });
  run("inline_views", inline_views);
  if (settings.constants) run("mark_constants", mark_constants);
  if (settings.fuse) {
    run("fuse_elementwise", fuse_elementwise);
    run("fuse_epilogues", fuse_epilogues);
    run("recognise_attention", recognise_attention);
    run("merge_products", merge_products);
    run("fuse_producers", fuse_producers);
  }
  run("pack_factors", pack_factors);
  run("choose_layouts", choose_layouts);
  if (settings.half_storage) run("store_as_half", store_as_half);
  if (settings.textures) run("use_textures", [&](ir::Graph& g) { use_textures(g, settings.caps); });
  run("repack_weights", repack_weights);
}

}  // namespace pumice::passes
