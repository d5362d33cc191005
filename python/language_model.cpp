#include "api/language_model.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace pumice::python {
namespace {

LanguageModel reporting(const nb::callable& on_bytes, const std::function<LanguageModel()>& load) {
  const ProgressListener listener([&](std::int64_t done, std::int64_t total) {
    const nb::gil_scoped_acquire acquired;
    on_bytes(done, total);
  });
  return interruptibly(load);
}

using Words = nb::ndarray<const std::uint32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Allowed = std::function<std::optional<Words>(std::optional<std::int64_t>)>;

decltype(Generation::allowed) as_masks(std::optional<Allowed> allowed) {
  if (!allowed) return {};
  return [allowed = *std::move(allowed)](auto previous) -> std::optional<TokenMask> {
    const std::optional<Words> words = allowed(previous);
    if (!words) return {};
    return TokenMask(words->data(), words->data() + words->size());
  };
}

void bind_token_stream(nb::module_& m) {
  nb::class_<Logprobs>(m, "Logprobs")
      .def_ro("chosen", &Logprobs::chosen)
      .def_ro("top", &Logprobs::top);
  nb::class_<TokenStream>(m, "TokenStream")
      .def("next",
           [](TokenStream& stream) {
             // Getting the GIL back can take longer than a step.
             return stream.ready() ? stream.next() : without_gil([&] { return stream.next(); });
           })
      .def("ready", &TokenStream::ready)
      .def("close", &TokenStream::close)
      .def("logprobs", &TokenStream::logprobs)
      .def("cached_tokens", &TokenStream::cached_tokens);
}

void bind_conversion(nb::module_& m) {
  m.def(
      "require_room",
      [](const Settings& settings, std::int64_t weights, std::int64_t tables) {
        api::require_room(options_from(settings), weights, tables);
      },
      WithoutGil());
  m.def("cached_step", [](const std::string& key) -> std::optional<nb::bytes> {
    const std::optional<std::string> entry = api::cached_step(key);
    if (!entry) return {};
    return nb::bytes(entry->data(), entry->size());
  });
  m.def("cache_step", [](const std::string& key, const nb::bytes& contents) {
    api::cache_step(key, {contents.c_str(), contents.size()});
  });
}

}  // namespace

void bind_language_model(nb::module_& m) {
  bind_conversion(m);
  bind_token_stream(m);
  nb::class_<LanguageModel>(m, "LanguageModel")
      .def_static(
          "load",
          [](const std::filesystem::path& folder, const Settings& settings,
             std::optional<std::int64_t> max_length, const nb::callable& on_bytes) {
            return reporting(on_bytes, [&] {
              return LanguageModel::load(folder, options_from(settings), max_length);
            });
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def_static(
          "load_step",
          [](const std::filesystem::path& archive, const std::string& description,
             const Settings& settings, std::int64_t max_length, const nb::callable& on_bytes) {
            return reporting(on_bytes, [&] {
              return api::load_step(archive, description, options_from(settings), max_length);
            });
          })
      .def("tokenizer_files",
           [](const LanguageModel& model) {
             std::map<std::string, nb::bytes> files;
             for (const auto& [name, text] : api::tokenizer_files(model))
               files.emplace(name, nb::bytes(text.data(), text.size()));
             return files;
           })
      .def("save",
           [](const LanguageModel& model, const std::filesystem::path& folder,
              const std::map<std::string, nb::bytes>& tokenizer,
              const std::filesystem::path& checkpoint) {
             api::TokenizerFiles files;
             for (const auto& [name, bytes] : tokenizer)
               files[name] = {bytes.c_str(), bytes.size()};
             interruptibly([&] { api::save_with_tokenizer(model, folder, files, checkpoint); });
           })
      .def(
          "generate",
          [](const LanguageModel& model, TokenIds prompt, std::int64_t max_new_tokens,
             float temperature, std::int64_t top_k, float top_p, std::optional<std::uint64_t> seed,
             std::optional<TokenIds> stop_ids, float min_p, std::array<float, 3> penalties,
             std::optional<std::int64_t> logprobs, std::optional<Allowed> allowed) {
            return model.generate(
                std::move(prompt), max_new_tokens,
                {temperature, top_k, top_p, seed, std::move(stop_ids), check_signals, min_p,
                 penalties[0], penalties[1], penalties[2], logprobs, as_masks(std::move(allowed))});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def(
          "step",
          [](const LanguageModel& model, const std::vector<TokenStream>& streams) {
            model.step(streams, check_signals);
          },
          WithoutGil())
      .def("logits",
           [](const LanguageModel& model, const TokenIds& prompt) {
             return to_numpy(without_gil([&] { return model.logits(prompt, check_signals); }));
           })
      .def("reset", &LanguageModel::reset, WithoutGil())
      .def("stats", &LanguageModel::stats, WithoutGil())
      .def("describe", &LanguageModel::describe, WithoutGil())
      .def("profile", &LanguageModel::profile, WithoutGil())
      .def("tokens_computed", &LanguageModel::tokens_computed, WithoutGil())
      .def_prop_ro("max_length", &LanguageModel::max_length)
      .def_prop_ro("max_batch", &LanguageModel::max_batch)
      .def_prop_ro("vocabulary_size", &LanguageModel::vocabulary_size)
      .def_prop_ro("stop_ids", &LanguageModel::stop_ids)
      .def("cache_bytes", &LanguageModel::cache_bytes, WithoutGil())
      .def_prop_ro("device", [](const LanguageModel& model) { return model.device().info(); });
}

}  // namespace pumice::python
