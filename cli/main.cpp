// The command line. It uses only the public interface, and writes files as the library does.
#include <pumice/pumice.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"

namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;
constexpr const char* kAboutDevice = "an index or part of a name; by default the best GPU";

using pumice::cli::Request;

CLI::App* add_model_command(CLI::App& app, Request& request, const std::string& name,
                            const std::string& help, void (*command)(const Request&)) {
  CLI::App* sub = app.add_subcommand(name, help);
  sub->add_option("MODEL", request.model, "a .pt2 file from torch.export, or ExecuTorch's .pte")
      ->required();
  const auto add_setting = [&](const std::string& option, const std::string& about) {
    return sub->add_option_function<std::string>(
        "--" + option,
        [&request, option](const std::string& value) { request.settings[option] = value; }, about);
  };
  add_setting("device", kAboutDevice);
  add_setting("method", "the method of a .pte file; by default forward");
  add_setting("data", "the .ptd file of a .pte, or a folder; by default those beside it");
  add_setting("precision", "fp16 and bf16 store weights and activations in 16 bits")
      ->check(CLI::IsMember({"native", "fp16", "bf16"}));
  add_setting("storage", "where activations are kept")
      ->check(CLI::IsMember({"auto", "buffer", "texture"}));
  add_setting("weights", "quantizes linear layers and embeddings")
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
  check->add_option_function<std::string>(
      "--device", [&request](const std::string& value) { request.settings["device"] = value; },
      kAboutDevice);
  check->add_flag("--json", request.json, "print JSON");
  check->callback([&request] { pumice::cli::check(request); });
  add_model_command(app, request, "inspect",
                    "Show a model's inputs, outputs, operators, plan and memory",
                    pumice::cli::inspect)
      ->add_flag("--dot", request.dot, "draw the plan, for Graphviz");
  add_model_command(app, request, "run", "Run a model once", pumice::cli::run)
      ->add_option("--output", request.output, "a folder for 0.npy, 1.npy, ...")
      ->required();
  add_model_command(app, request, "bench",
                    "Time whole calls, on random inputs unless some are given", pumice::cli::bench)
      ->add_flag("--json", request.json, "print JSON");
  add_model_command(app, request, "profile", "Time each dispatch on the GPU", pumice::cli::profile)
      ->add_option("--trace", request.trace, "also write a trace that Perfetto opens");
  try {
    app.parse(argc, argv);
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
    std::cerr << "pumice: " << error.what() << '\n';
    return kFailed;
  }
}
