#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "api/tokenizer_files.h"
#include "bindings.h"

namespace pumice::python {

void bind_language_model(nb::module_& m) {
  nb::class_<TokenStream>(m, "TokenStream").def("next", &TokenStream::next, WithoutGil());
  nb::class_<LanguageModel>(m, "LanguageModel")
      .def_static(
          "load",
          [](const std::filesystem::path& folder, const Settings& settings) {
            return LanguageModel::load(folder, options_from(settings));
          },
          Interruptibly())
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
             std::optional<TokenIds> stop_ids) {
            return model.generate(
                std::move(prompt), max_new_tokens,
                {temperature, top_k, top_p, seed, std::move(stop_ids), check_signals});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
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
      .def_prop_ro("vocabulary_size", &LanguageModel::vocabulary_size)
      .def_prop_ro("stop_ids", &LanguageModel::stop_ids)
      .def_prop_ro("cache_bytes", &LanguageModel::cache_bytes)
      .def_prop_ro("device", [](const LanguageModel& model) { return model.device().info(); });
}

}  // namespace pumice::python
