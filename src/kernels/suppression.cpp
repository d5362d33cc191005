#include <algorithm>

#include "kernels/kernels.h"

namespace pumice::kernels {

Dispatch suppression(Shader shader) {
  constexpr int kWordBits = 32;
  const ir::Value& value = shader.value();
  const ir::Suppression& op = *value.as<ir::Suppression>();
  const Index entries = value.sizes[0];
  const int threads = std::min(shader.caps().invocations, 512) / kWordBits * kWordBits;
  const int64_t words = round_up(shader.target().bound(entries), threads) / kWordBits;
  const int64_t most_words = shader.caps().shared_bytes / 4 - 1;
  if (words > most_words)
    unsupported("this device takes fewer than {} boxes at once", most_words * kWordBits);
  shader.define("ENTRIES", shader.uniform(entries));
  shader.define("MOST_WORDS", words);

  Hook conflicts(shader, "int conflicts(int entry, int word)");
  const Expr of_entry = ir::at(op.conflicts, {conflicts.variable("entry", entries)});
  conflicts.finish(
      conflicts.value(ir::bind(of_entry, op.word, conflicts.variable("word", extent_of(op.word)))));
  Hook store(shader, "void store(int entry, bool kept)");
  store.store({{{store.variable("entry", entries)},
                ir::cast(store.named("kept", DType::Bool), value.dtype)}});
  store.finish();
  Dispatch dispatch = std::move(shader).finish("suppression", threads, min(entries, 1));
  dispatch.label = fmt::format("suppression of {}", entries);
  return dispatch;
}

}  // namespace pumice::kernels
