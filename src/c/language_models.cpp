#include "base/math.h"
#include "base/platform.h"
#include "c/types.h"

using namespace pumice;     // NOLINT(*-using-namespace)
using namespace pumice::c;  // NOLINT(*-using-namespace)

namespace {

TokenIds prompt_for(const LanguageModel& model, const std::int64_t* prompt, std::size_t length) {
  return copy_of(prompt, length, model.max_length(), "prompt");
}

Generation generation_from(const pumice_generation& given, std::int64_t vocabulary) {
  Generation generation{.temperature = given.temperature,
                        .top_k = given.top_k,
                        .top_p = given.top_p,
                        .min_p = given.min_p,
                        .repetition_penalty = given.repetition_penalty,
                        .presence_penalty = given.presence_penalty,
                        .frequency_penalty = given.frequency_penalty};
  if (given.has_seed != 0) generation.seed = given.seed;
  if (given.stop_ids != nullptr || given.stop_count > 0)
    generation.stop_ids = copy_of(given.stop_ids, given.stop_count, vocabulary, "stop_ids");
  if (given.logprobs != -1) generation.logprobs = given.logprobs;
  if (given.allowed == nullptr) return generation;
  generation.allowed = [allowed = given.allowed, user = given.user,
                        vocabulary](std::optional<std::int64_t> previous) {
    TokenMask mask(ceil_div(vocabulary, 32), UINT32_MAX);
    mask.back() >>= (32 - vocabulary % 32) % 32;
    if (const int code =
            allowed(user, previous.value_or(PUMICE_NO_TOKEN), mask.data(), mask.size()))
      fail("the callback `allowed` has returned {}", code);
    return mask;
  };
  return generation;
}

}  // namespace

pumice_status pumice_language_model_load(const char* folder, const pumice_option* options,
                                         size_t option_count, int64_t max_length,
                                         pumice_language_model* model) {
  return created(model, [&] {
    return LanguageModel::load(path_of(text_at(folder, "folder")),
                               options_from(options, option_count),
                               max_length != 0 ? std::optional(max_length) : std::nullopt);
  });
}

pumice_status pumice_language_model_save(pumice_language_model model, const char* folder) {
  return guarded([&] { get<LanguageModel>(model).save(path_of(text_at(folder, "folder"))); });
}

pumice_status pumice_language_model_get_info(pumice_language_model model,
                                             pumice_language_model_info* info) {
  return guarded([&] {
    const auto found = get<LanguageModel>(model);
    at(info, "info") = {found.max_length(), found.max_batch(), found.vocabulary_size(),
                        found.cache_bytes()};
  });
}

pumice_status pumice_language_model_stop_ids(pumice_language_model model, int64_t* ids,
                                             size_t capacity, size_t* count) {
  return guarded(
      [&] { give_list(get<LanguageModel>(model).stop_ids(), ids, capacity, count, "ids"); });
}

pumice_status pumice_language_model_logits(pumice_language_model model, const int64_t* prompt,
                                           size_t length, float* logits, size_t capacity) {
  return guarded([&] {
    const auto found = get<LanguageModel>(model);
    const std::span<float> room = room_at(logits, capacity, found.vocabulary_size(), "logits");
    std::ranges::copy(found.logits(prompt_for(found, prompt, length)).as<float>(), room.begin());
  });
}

pumice_status pumice_language_model_reset(pumice_language_model model) {
  return guarded([&] { get<LanguageModel>(model).reset(); });
}

pumice_status pumice_generation_defaults(pumice_generation* generation) {
  return guarded([&] {
    at(generation, "generation") = {.top_p = 1, .repetition_penalty = 1, .logprobs = -1};
  });
}

pumice_status pumice_language_model_generate(pumice_language_model model, const int64_t* prompt,
                                             size_t length, int64_t max_new_tokens,
                                             const pumice_generation* generation,
                                             pumice_token_stream* stream) {
  return created(stream, [&] {
    const auto found = get<LanguageModel>(model);
    return found.generate(prompt_for(found, prompt, length), max_new_tokens,
                          generation != nullptr
                              ? generation_from(*generation, found.vocabulary_size())
                              : Generation{});
  });
}

pumice_status pumice_language_model_step(pumice_language_model model,
                                         const pumice_token_stream* streams, size_t count) {
  constexpr std::size_t kMost = 65536;
  return guarded([&] {
    get<LanguageModel>(model).step(get_all<TokenStream>(list_at(streams, count, kMost, "streams")));
  });
}

pumice_status pumice_token_stream_ready(pumice_token_stream stream, int32_t* ready) {
  return guarded([&] { at(ready, "ready") = get<TokenStream>(stream).ready() ? 1 : 0; });
}

pumice_status pumice_token_stream_next(pumice_token_stream stream, int64_t* token) {
  return guarded([&] {
    at(token, "token") = PUMICE_NO_TOKEN;
    *token = get<TokenStream>(stream).next().value_or(PUMICE_NO_TOKEN);
  });
}

pumice_status pumice_token_stream_logprobs(pumice_token_stream stream, float* chosen,
                                           pumice_logprob* top, size_t capacity, size_t* count) {
  return guarded([&] {
    const std::optional<Logprobs> found = get<TokenStream>(stream).logprobs();
    if (!found)
      fail("the stream has no logprobs: its generation must ask for them, and a token be read");
    at(chosen, "chosen") = found->chosen;
    std::vector<pumice_logprob> likeliest;
    for (const auto& [token, logprob] : found->top) likeliest.push_back({token, logprob});
    give_list(likeliest, top, capacity, count, "top");
  });
}
