// The command line. It uses only the public interface, and writes files as the library does.
#include <pumice/pumice.h>

#include <CLI/CLI.hpp>

#include "base/log.h"
#include "base/platform.h"
#include "commands.h"

namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;
constexpr const char* kAboutDevice = "an index or part of a name; by default the best GPU";

using pumice::cli::Request;

CLI::Option* add_path(CLI::App* command, const std::string& name, std::filesystem::path& path,
                      const std::string& help) {
  return command->add_option_function<std::string>(
      name, [&path](const std::string& text) { path = pumice::path_of(text); }, help);
}

CLI::Option* add_setting(CLI::App* command, Request& request, const std::string& option,
                         const std::string& help) {
  return command->add_option_function<std::string>(
      "--" + option,
      [&request, option](const std::string& value) { request.settings[option] = value; }, help);
}

void add_generate(CLI::App& app, Request& request) {
  CLI::App* sub =
      app.add_subcommand("generate", "Continue token ids greedily with a saved language model");
  add_path(sub, "FOLDER", request.model, "from LanguageModel.save")->required();
  sub->add_option("ID", request.prompt, "the prompt")->required();
  sub->add_option("--max-new-tokens", request.max_new_tokens)->capture_default_str();
  add_setting(sub, request, "device", kAboutDevice);
  sub->callback([&request] { pumice::cli::generate(request); });
}

CLI::App* add_model_command(CLI::App& app, Request& request, const std::string& name,
                            const std::string& help, void (*command)(const Request&)) {
  CLI::App* sub = app.add_subcommand(name, help);
  add_path(sub, "MODEL", request.model, "a .pt2 file from torch.export, or ExecuTorch's .pte")
      ->required();
  add_setting(sub, request, "device", kAboutDevice);
  add_setting(sub, request, "method", "the method of a .pte file; by default forward");
  add_setting(sub, request, "data",
              "the .ptd file of a .pte, or a folder; by default those beside it");
  add_setting(sub, request, "precision", "fp16 and bf16 store weights and activations in 16 bits")
      ->check(CLI::IsMember({"native", "fp16", "bf16"}));
  add_setting(sub, request, "storage", "where activations are kept")
      ->check(CLI::IsMember({"auto", "buffer", "texture"}));
  add_setting(sub, request, "weights", "quantizes linear layers and embeddings")
      ->check(CLI::IsMember({"none", "int8", "int4"}));
  sub->add_flag_callback(
      "--tune", [&request] { request.settings["tune"] = "true"; },
      "time kernels on this GPU, and remember the fastest");
  if (name != "inspect")
    sub->add_option("--input", request.inputs, "an .npy file; once for each input, in order")
        ->allow_extra_args(false);
  sub->callback([&request, command] { command(request); });
  return sub;
}

int run(int argc, char** argv) {
  CLI::App app("Runs PyTorch models on any GPU, through Vulkan.", "pumice");
  app.set_version_flag("--version", PUMICE_VERSION);
  app.require_subcommand(1);
  Request request;
  app.add_subcommand("devices", "List the Vulkan devices")->callback(pumice::cli::list_devices);
  CLI::App* check =
      app.add_subcommand("check", "Test a device's fast paths, and time its memory and matmuls");
  add_setting(check, request, "device", kAboutDevice);
  check->add_flag("--json", request.json, "print JSON");
  check->callback([&request] { pumice::cli::check(request); });
  add_model_command(app, request, "inspect",
                    "Show a model's inputs, outputs, operators, plan and memory",
                    pumice::cli::inspect)
      ->add_flag("--dot", request.dot, "draw the plan, for Graphviz");
  add_path(add_model_command(app, request, "run", "Run a model once", pumice::cli::run), "--output",
           request.output, "a folder for 0.npy, 1.npy, ...")
      ->required();
  add_generate(app, request);
  add_model_command(app, request, "bench",
                    "Time whole calls, on random inputs unless some are given", pumice::cli::bench)
      ->add_flag("--json", request.json, "print JSON");
  add_path(add_model_command(app, request, "profile", "Time each dispatch on the GPU",
                             pumice::cli::profile),
           "--trace", request.trace, "also write a trace that Perfetto opens");
  try {
    app.parse(argc, app.ensure_utf8(argv));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (std::fflush(stdout) != 0) throw pumice::Error("cannot write to standard output");
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    pumice::log_line(error.what());
    return kFailed;
  }
}
