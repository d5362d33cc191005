#include <algorithm>
#include <cmath>
#include <mutex>
#include <random>

#include "api/impl.h"
#include "api/tokenizer_files.h"
#include "base/log.h"
#include "llm/decoder.h"
#include "llm/save.h"

namespace pumice {

struct LanguageModel::Impl {
  Impl(llm::ModelFolder saved, const ir::Model& step, const Options& given);

  /// Its archive stays open, for save().
  llm::ModelFolder folder;
  Options options;
  Device device;
  std::recursive_mutex mutex;  ///< a poll may look at the model
  llm::Decoder decoder;
  bool busy = false;  ///< but it may not run it
};

struct TokenStream::Impl {
  LanguageModel model;
  TokenIds tokens;
  std::size_t end;  ///< the most tokens that there will be
  llm::StepHeader settings;
  TokenIds stop_ids;
  std::function<void()> poll;
};

namespace {

/// The saved options, or those of the caller where they take less memory.
Options merged(llm::ModelFolder& folder, Options given) {
  if (given.precision != Precision::Native)
    folder.precision = given.precision == Precision::Fp16 ? "fp16" : "bf16";
  const Weights saved = Options().set("weights", folder.weights).weights;
  if (saved != Weights::Unchanged && given.weights != Weights::Unchanged && given.weights != saved)
    fail("its weights are {} already, and cannot be quantized again", folder.weights);
  if (given.weights != Weights::Unchanged)
    folder.weights = given.weights == Weights::Int8 ? "int8" : "int4";
  return given.set("precision", folder.precision).set("weights", folder.weights);
}

llm::Step lowered(const ir::Model& step) {
  const Timed timed("lowering");
  return llm::lower_step(step);
}

void check_ids(const LanguageModel& model, const TokenIds& ids, std::string_view what) {
  const std::int64_t size = model.vocabulary_size();
  const auto bad = std::ranges::find_if(ids, [&](std::int64_t id) { return id < 0 || id >= size; });
  if (bad == ids.end()) return;
  fail("{} has the id {} at position {}, but the vocabulary has {} tokens, from 0 to {}", what,
       *bad, bad - ids.begin(), size, size - 1);
}

void check_prompt(const LanguageModel& model, const TokenIds& prompt, int room) {
  if (prompt.empty()) fail("the prompt has no tokens");
  if (std::ssize(prompt) + room > model.max_length()) {
    fail("the prompt has {} tokens, and max_length is {}{}", prompt.size(), model.max_length(),
         std::ssize(prompt) == model.max_length() ? ", which leaves no room for another" : "");
  }
  check_ids(model, prompt, "the prompt");
}

llm::StepHeader header_for(const Generation& generation, std::int64_t vocabulary) {
  if (!(generation.temperature >= 0) || std::isinf(generation.temperature))
    fail("temperature is {}, but must be 0 or more, and finite", generation.temperature);
  if (generation.top_k < 0) fail("top_k is {}, but must be 0 or more", generation.top_k);
  if (!(generation.top_p >= 0 && generation.top_p <= 1))
    fail("top_p is {}, but must be from 0 to 1", generation.top_p);
  // GPUs take the least floats for zero.
  if (!std::isnormal(generation.temperature)) return {};
  const std::uint64_t seed = generation.seed ? *generation.seed : std::random_device{}();
  const std::uint64_t mixed = std::mt19937_64(seed)();
  return {.temperature = generation.temperature,
          .top_k = static_cast<std::int32_t>(generation.top_k < vocabulary ? generation.top_k : 0),
          .top_p = generation.top_p,
          .key = static_cast<std::uint32_t>(mixed),
          .counter = static_cast<std::uint32_t>(mixed >> 32U)};
}

/// Gives `work` the decoder to itself.
template <typename Work>
auto in_turn(LanguageModel::Impl& model, const Work& work) {
  gpu::refuse_bad_fork();
  const std::scoped_lock lock(model.mutex);
  if (std::exchange(model.busy, true)) fail("the model cannot be run from within its own poll");
  const std::unique_ptr<bool, void (*)(bool*)> done(&model.busy, [](bool* busy) { *busy = false; });
  return work(model.decoder);
}

void save_as(const LanguageModel::Impl& model, llm::ModelFolder saved,
             const std::filesystem::path& folder) {
  llm::save(gpu_of(model.device), store_of(model.device), std::move(saved), model.options.weights,
            folder);
  model.device.trim();
}

}  // namespace

LanguageModel::Impl::Impl(llm::ModelFolder saved, const ir::Model& step, const Options& given)
    : folder(std::move(saved)),
      options(merged(folder, given)),
      device(Device::open(options.device)),
      decoder(gpu_of(device), store_of(device), lowered(step), options) {
  step.verify_storages();
  device.trim();  // The staging memory of the weights.
}

LanguageModel LanguageModel::load(const std::filesystem::path& folder, const Options& options) {
  api::check_enums(options);
  return with_context([&] { return folder.string(); },
                      [&] {
                        const auto saved = llm::ModelFolder::read(folder);
                        return LanguageModel(std::make_shared<Impl>(saved, saved.model(), options));
                      });
}

TokenStream LanguageModel::generate(TokenIds prompt, std::int64_t max_new_tokens,
                                    Generation generation) const {
  if (max_new_tokens < 0) fail("max_new_tokens is {}, but must be 0 or more", max_new_tokens);
  check_prompt(*this, prompt, max_new_tokens > 0 ? 1 : 0);
  if (generation.stop_ids) check_ids(*this, *generation.stop_ids, "stop_ids");
  const std::size_t end =
      prompt.size() + std::min(max_new_tokens, max_length() - std::ssize(prompt));
  return Access::wrap<TokenStream>(std::make_shared<TokenStream::Impl>(
      TokenStream::Impl{*this, std::move(prompt), end, header_for(generation, vocabulary_size()),
                        generation.stop_ids.value_or(stop_ids()), std::move(generation.poll)}));
}

std::optional<std::int64_t> TokenStream::next() {
  Impl& stream = *impl_;
  return in_turn(
      Access::impl(stream.model), [&](llm::Decoder& decoder) -> std::optional<std::int64_t> {
        if (stream.tokens.size() == stream.end) return {};
        const std::int64_t token = decoder.next(stream.tokens, stream.settings,
                                                stream.tokens.size() + 1 < stream.end, stream.poll);
        stream.tokens.push_back(token);
        if (std::ranges::count(stream.stop_ids, token) != 0) stream.end = stream.tokens.size();
        return token;
      });
}

Array LanguageModel::logits(const TokenIds& prompt, const std::function<void()>& poll) const {
  check_prompt(*this, prompt, 0);
  return in_turn(*impl_, [&](llm::Decoder& decoder) { return decoder.logits(prompt, poll); });
}

void LanguageModel::reset() const {
  in_turn(*impl_, [](llm::Decoder& decoder) { decoder.truncate(0); });
}

std::vector<DispatchTime> LanguageModel::profile(std::int64_t position, std::int64_t tokens) const {
  return in_turn(*impl_, [&](llm::Decoder& decoder) { return decoder.profile(position, tokens); });
}

std::int64_t LanguageModel::max_length() const { return impl_->decoder.model().max_length; }
std::int64_t LanguageModel::vocabulary_size() const { return impl_->decoder.model().vocabulary; }
const TokenIds& LanguageModel::stop_ids() const { return impl_->folder.stop_ids; }
const Device& LanguageModel::device() const { return impl_->device; }
Stats LanguageModel::stats() const { return impl_->decoder.runner().stats(); }
std::string LanguageModel::describe() const { return impl_->decoder.runner().describe(); }

std::int64_t LanguageModel::cache_bytes() const {
  return impl_->decoder.runner().instance()->module().setup.state_bytes;
}

std::int64_t LanguageModel::tokens_computed() const {
  gpu::refuse_bad_fork();
  const std::scoped_lock lock(impl_->mutex);
  return impl_->decoder.tokens_computed();
}

void LanguageModel::save(const std::filesystem::path& folder) const {
  save_as(*impl_, impl_->folder, folder);
}

api::TokenizerFiles api::tokenizer_files(const LanguageModel& model) {
  TokenizerFiles files;
  for (const auto& [name, bytes] : Access::impl(model).folder.tokenizer) files[name] = bytes.text();
  return files;
}

void api::save_with_tokenizer(const LanguageModel& model, const std::filesystem::path& folder,
                              const TokenizerFiles& files,
                              const std::filesystem::path& checkpoint) {
  llm::ModelFolder saved = Access::impl(model).folder;
  saved.tokenizer.clear();
  for (const auto& [name, text] : files)
    saved.tokenizer[name].data = std::as_bytes(std::span(text));
  saved.checkpoint = checkpoint;
  save_as(Access::impl(model), std::move(saved), folder);
}

}  // namespace pumice
