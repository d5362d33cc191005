#include "api/language_model.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <random>

#include "api/impl.h"
#include "base/disk_cache.h"
#include "base/files.h"
#include "base/log.h"
#include "llm/save.h"
#include "llm/scheduler.h"
#include "llm/turns.h"
#include "plan/plan.h"
#include "runtime/room.h"

namespace pumice {

struct LanguageModel::Impl {
  Impl(llm::ModelFolder saved, const ir::Model& step, const Options& given);

  /// Its archive stays open, for save().
  llm::ModelFolder folder;
  Options options;
  Device device;
  llm::Decoder decoder;
  llm::Scheduler scheduler;
  llm::Turns turns;  ///< with those two

  std::mutex mutex;                                      ///< for what follows
  std::vector<std::weak_ptr<llm::Sequence>> being_read;  ///< by next(), in the order of the first
};

struct TokenStream::Impl {
  Impl(LanguageModel owner, TokenIds prompt, llm::Request request, std::function<void()> check)
      : model(std::move(owner)),
        sequence(std::make_shared<llm::Sequence>(std::move(prompt), std::move(request))),
        poll(std::move(check)) {}

  LanguageModel model;
  llm::SequencePtr sequence;
  std::function<void()> poll;
  std::once_flag first_read;
  std::mutex mutex;
  std::optional<Logprobs> logprobs;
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
  if (given.kv_cache == KvCache::Int8) folder.kv_cache = "int8";
  if (folder.version == 1 && given.kv_cache == KvCache::Int8)
    fail("the folder has format 1, whose cache cannot be int8; convert the model again");
  if (folder.version == 1 && std::exchange(given.max_batch, 1) > 1) {
    log_line(
        "warning: the folder has format 1, which runs one sequence at a time; convert the model "
        "again for a batch");
  }
  return given.set("precision", folder.precision)
      .set("weights", folder.weights)
      .set("kv_cache", folder.kv_cache);
}

llm::Step lowered(const ir::Model& step, const llm::ModelFolder& folder, const Options& options,
                  const Capabilities& caps) {
  const Timed timed("lowering");
  llm::CacheSettings settings = folder.cache_settings();
  settings.max_batch = options.max_batch;
  settings.most_bytes = std::min(caps.binding_bytes, caps.allocation_bytes);
  settings.grows = !plan::has_few_bindings(caps);
  return llm::lower_step(step, settings);
}

compile::Settings settings_for(const Device& device, const Options& options, bool mixed) {
  compile::Settings settings(gpu_of(device).caps(), options);
  settings.mixed = mixed;
  settings.may_use_host = true;
  return settings;
}

LanguageModel opened(llm::ModelFolder folder, const Options& options,
                     std::optional<std::int64_t> max_length) {
  constexpr std::int64_t kLeastLength = 4;
  constexpr std::int64_t kMostLength = std::int64_t{1} << 30;
  if (max_length || folder.version > 1) {
    const std::int64_t wanted = max_length.value_or(folder.max_length);
    folder.max_length = std::min(wanted, folder.longest.value_or(wanted));
    if (folder.max_length < kLeastLength || folder.max_length > kMostLength)
      fail("max_length is {}, but must be at least {} and at most {}", wanted, kLeastLength,
           kMostLength);
  }
  const ir::Model step = folder.model();
  return Access::wrap<LanguageModel>(
      std::make_shared<LanguageModel::Impl>(std::move(folder), step, options));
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

llm::StepHeader header_for(const Generation& generation, std::int64_t vocabulary,
                           std::size_t prompt) {
  if (!(generation.temperature >= 0) || std::isinf(generation.temperature))
    fail("temperature is {}, but must be 0 or more, and finite", generation.temperature);
  if (generation.top_k < 0) fail("top_k is {}, but must be 0 or more", generation.top_k);
  for (const auto& [name, share] :
       {std::pair("top_p", generation.top_p), {"min_p", generation.min_p}})
    if (!(share >= 0 && share <= 1)) fail("{} is {}, but must be from 0 to 1", name, share);
  if (!(generation.repetition_penalty > 0) || !std::isnormal(generation.repetition_penalty))
    fail("repetition_penalty is {}, but must be above 0, and finite",
         generation.repetition_penalty);
  for (const auto& [name, penalty] : {std::pair("presence_penalty", generation.presence_penalty),
                                      {"frequency_penalty", generation.frequency_penalty}})
    if (!std::isfinite(penalty)) fail("{} is {}, but must be finite", name, penalty);
  llm::StepHeader header{.prompt = static_cast<std::int32_t>(prompt),
                         .repetition_penalty = generation.repetition_penalty,
                         .presence_penalty = generation.presence_penalty,
                         .frequency_penalty = generation.frequency_penalty};
  // GPUs take the least floats for zero.
  if (!std::isnormal(generation.temperature)) return header;
  const std::uint64_t seed = generation.seed ? *generation.seed : std::random_device{}();
  const std::uint64_t mixed = std::mt19937_64(seed)();
  header.temperature = generation.temperature;
  header.top_k = static_cast<std::int32_t>(generation.top_k < vocabulary ? generation.top_k : 0);
  header.top_p = generation.top_p;
  header.min_p = generation.min_p;
  header.key = static_cast<std::uint32_t>(mixed);
  header.counter = static_cast<std::uint32_t>(mixed >> 32U);
  return header;
}

/// Gives `work` the scheduler to itself, unless `is_done` first.
void in_turn(LanguageModel::Impl& model, const std::function<void(llm::Scheduler&)>& work,
             const std::function<bool()>& is_done = {}) {
  gpu::refuse_bad_fork();
  const llm::Turns::Turn turn(model.turns, is_done);
  if (turn.is_nested()) fail("the model cannot be run from within its own poll");
  if (turn.is_held()) work(model.scheduler);
}

/// `sequence` and those that go along with it, whose readers keep up.
std::vector<llm::SequencePtr> batch_with(LanguageModel::Impl& model,
                                         const llm::SequencePtr& sequence) {
  constexpr std::size_t kMostUnread = 8;
  if (model.options.max_batch == 1) return {sequence};
  std::vector<llm::SequencePtr> batch;
  {
    const std::scoped_lock lock(model.mutex);
    std::erase_if(model.being_read, [](const auto& one) { return one.expired(); });
    for (const auto& one : model.being_read) batch.push_back(one.lock());
  }
  std::erase_if(batch, [](const llm::SequencePtr& one) {
    return !one || one->outbox.has_ended() || one->outbox.unread() >= kMostUnread;
  });
  return batch;
}

std::optional<llm::Outbox::Token> next_of(LanguageModel::Impl& model,
                                          const llm::SequencePtr& sequence,
                                          const std::function<void()>& poll) {
  const auto is_ready = [&] { return sequence->outbox.is_ready(); };
  while (!is_ready()) {
    in_turn(
        model,
        [&](llm::Scheduler& scheduler) { scheduler.step(batch_with(model, sequence), poll); },
        is_ready);
  }
  return sequence->outbox.take();
}

void save_as(const LanguageModel::Impl& model, llm::ModelFolder saved,
             const std::filesystem::path& folder) {
  llm::save(gpu_of(model.device), store_of(model.device), std::move(saved), model.options.weights,
            folder);
  gpu_of(model.device).memory().trim();
}

}  // namespace

LanguageModel::Impl::Impl(llm::ModelFolder saved, const ir::Model& step, const Options& given)
    : folder(std::move(saved)),
      options(merged(folder, given)),
      device(Device::open(options.device)),
      decoder(gpu_of(device), store_of(device),
              lowered(step, folder, options, gpu_of(device).caps()),
              settings_for(device, options, folder.mixed)),
      scheduler(decoder) {
  step.verify_storages();
  gpu_of(device).memory().trim();  // The staging memory of the weights.
}

LanguageModel LanguageModel::load(const std::filesystem::path& folder, const Options& options,
                                  std::optional<std::int64_t> max_length) {
  api::check_enums(options);
  return with_context([&] { return text_of(folder); },
                      [&] { return opened(llm::ModelFolder::read(folder), options, max_length); });
}

LanguageModel api::load_step(const std::filesystem::path& archive, std::string_view description,
                             const Options& options, std::int64_t max_length) {
  return opened(llm::ModelFolder::exported(open_file(archive), description), options, max_length);
}

void api::require_room(const Options& options, std::int64_t weights, std::int64_t tables) {
  const Device device = Device::open(options.device);
  runtime::require_room(gpu_of(device), {.weights = weights, .tables = tables});
}

std::optional<std::string> api::cached_step(const std::string& key) {
  const std::optional<Bytes> entry = read_cached(fingerprint(key) + ".step");
  return entry ? std::optional(std::string(entry->text())) : std::nullopt;
}

void api::cache_step(const std::string& key, std::string_view contents) {
  write_cached(fingerprint(key) + ".step", std::as_bytes(std::span(contents)));
}

TokenStream LanguageModel::generate(TokenIds prompt, std::int64_t max_new_tokens,
                                    Generation generation) const {
  if (max_new_tokens < 0) fail("max_new_tokens is {}, but must be 0 or more", max_new_tokens);
  check_prompt(*this, prompt, max_new_tokens > 0 ? 1 : 0);
  if (generation.stop_ids) check_ids(*this, *generation.stop_ids, "stop_ids");
  if (generation.logprobs.value_or(0) < 0)
    fail("logprobs is {}, but must be 0 or more", generation.logprobs.value_or(0));
  llm::Request request{
      .header = header_for(generation, vocabulary_size(), prompt.size()),
      .end = prompt.size() + std::min(max_new_tokens, max_length() - std::ssize(prompt)),
      .stop_ids = generation.stop_ids.value_or(stop_ids()),
      .logprobs = generation.logprobs,
      .allowed = std::move(generation.allowed)};
  auto stream = Access::wrap<TokenStream>(std::make_shared<TokenStream::Impl>(
      *this, std::move(prompt), std::move(request), std::move(generation.poll)));
  if (max_new_tokens == 0) stream.close();
  return stream;
}

std::optional<std::int64_t> TokenStream::next() {
  gpu::refuse_bad_fork();
  Impl& stream = *impl_;
  LanguageModel::Impl& model = Access::impl(stream.model);
  if (model.options.max_batch > 1 && !ready()) {
    std::call_once(stream.first_read, [&] {
      const std::scoped_lock lock(model.mutex);
      model.being_read.push_back(stream.sequence);
    });
  }
  std::optional<llm::Outbox::Token> token = next_of(model, stream.sequence, stream.poll);
  if (!token) return {};
  const std::scoped_lock lock(stream.mutex);
  stream.logprobs = std::move(token->logprobs);
  return token->id;
}

bool TokenStream::ready() const { return impl_->sequence->outbox.is_ready(); }
void TokenStream::close() { impl_->sequence->outbox.close(); }
std::int64_t TokenStream::cached_tokens() const { return impl_->sequence->cached; }

std::optional<Logprobs> TokenStream::logprobs() const {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->logprobs;
}

void LanguageModel::step(std::span<const TokenStream> streams,
                         const std::function<void()>& poll) const {
  std::vector<llm::SequencePtr> wanted;
  for (const TokenStream& stream : streams) {
    if (&Access::impl(Access::impl(stream).model) != &*impl_) fail("a stream is another model's");
    wanted.push_back(Access::impl(stream).sequence);
  }
  in_turn(*impl_, [&](llm::Scheduler& scheduler) { scheduler.step(wanted, poll); });
}

Array LanguageModel::logits(const TokenIds& prompt, const std::function<void()>& poll) const {
  check_prompt(*this, prompt, 0);
  const auto sequence = std::make_shared<llm::Sequence>(
      prompt, llm::Request{.header = {.prompt = static_cast<std::int32_t>(prompt.size())},
                           .end = prompt.size() + 1,
                           .keeps_logits = true});
  in_turn(*impl_, [&](llm::Scheduler& scheduler) {
    while (!sequence->outbox.is_ready()) scheduler.step({&sequence, 1}, poll);
  });
  return sequence->outbox.take().value().logits.value();
}

void LanguageModel::reset() const {
  in_turn(*impl_, [](llm::Scheduler& scheduler) { scheduler.reset(); });
}

std::vector<DispatchTime> LanguageModel::profile(std::int64_t position, std::int64_t tokens,
                                                 std::int64_t sequences) const {
  const std::int64_t most_tokens = impl_->decoder.model().most_tokens;
  if (tokens < 1 || tokens > most_tokens || position < 0 || position > max_length() - tokens)
    fail("a step has from 1 to {} tokens, and ends within {}", most_tokens, max_length());
  if (sequences < 1 || sequences > max_batch())
    fail("a step has from 1 to {} sequences", max_batch());
  std::vector<DispatchTime> times;
  in_turn(*impl_, [&](llm::Scheduler& scheduler) {
    scheduler.reset();
    try {
      times = impl_->decoder.profile(position, tokens, static_cast<int>(sequences));
    } catch (...) {
      scheduler.reset();
      throw;
    }
    scheduler.reset();
  });
  return times;
}

std::int64_t LanguageModel::max_batch() const { return impl_->options.max_batch; }
std::int64_t LanguageModel::max_length() const { return impl_->decoder.model().max_length; }
std::int64_t LanguageModel::vocabulary_size() const { return impl_->decoder.model().vocabulary; }
const TokenIds& LanguageModel::stop_ids() const { return impl_->folder.stop_ids; }
const Device& LanguageModel::device() const { return impl_->device; }
Stats LanguageModel::stats() const { return impl_->decoder.runner().stats(); }
std::string LanguageModel::describe() const { return impl_->decoder.runner().describe(); }

std::int64_t LanguageModel::cache_bytes() const {
  gpu::refuse_bad_fork();
  const llm::Turns::Turn turn(impl_->turns);
  return impl_->decoder.context().bytes();
}

std::int64_t LanguageModel::tokens_computed() const {
  gpu::refuse_bad_fork();
  const llm::Turns::Turn turn(impl_->turns);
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
