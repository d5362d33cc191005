// Programs from files.
#include "api/program.h"
#include "base/log.h"
#include "formats/pt2.h"
#include "formats/pte.h"
#include "lower/lower.h"

namespace pumice {
namespace {

using Names = std::vector<std::string>;

/// The `methods` of a .pte, or all if the list is empty. Without one, the model that `options`
/// name.
std::vector<ir::Model> read_file(const std::filesystem::path& path, const Options& options,
                                 const std::optional<Names>& methods) {
  const Bytes file = map_file(path);
  std::vector<ir::Model> models;
  if (formats::is_pte(file)) {
    if (methods && !options.method.empty()) fail("the option method is for loading one method");
    models = formats::read_pte(file, path, methods.value_or(Names{options.method}), options.data);
    std::ranges::for_each(models, lower::settle_sizes);
    return models;
  }
  if (methods) fail("only .pte files have methods");
  if (!options.method.empty() || !options.data.empty())
    fail("the options method and data are for .pte files");
  models.push_back(formats::read_pt2(file));
  return models;
}

/// The file is read before the device is opened, so that its faults show even without one.
std::map<std::string, Program> load_file(const std::filesystem::path& path,
                                         const std::optional<Device>& device,
                                         const Options& options,
                                         const std::optional<Names>& methods = {}) {
  const std::vector<ir::Model> models = [&] {
    const Timed timed("reading the file");
    return with_context([&] { return path.string(); },
                        [&] { return read_file(path, options, methods); });
  }();
  const Device opened = device ? *device : Device::open(options.device);
  std::vector<ir::Lowered> lowered;
  for (const ir::Model& model : models) {
    const Timed timed("lowering");
    const auto lower = [&] { return lower::to_primitives(model); };
    lowered.push_back(methods ? with_context([&] { return "the method " + model.name; }, lower)
                              : lower());
  }
  std::map<std::string, Program> programs;
  for (const Program& program : api::make_programs(opened, std::move(lowered), options)) {
    const ir::Model& model = models[programs.size()];
    model.verify_storages();
    Access::impl(program).calling_convention = model.calling_convention;
    Access::impl(program).data_files = model.data_files;
    programs.emplace(model.name, program);
  }
  return programs;
}

}  // namespace

Program Program::load(const std::filesystem::path& path, const Options& options) {
  return load_file(path, {}, options).begin()->second;
}

Program Program::load(const std::filesystem::path& path, const Device& device,
                      const Options& options) {
  return load_file(path, device, options).begin()->second;
}

std::map<std::string, Program> Program::load_methods(const std::filesystem::path& path,
                                                     const Names& names, const Options& options) {
  return load_file(path, {}, options, names);
}

std::map<std::string, Program> Program::load_methods(const std::filesystem::path& path,
                                                     const Names& names, const Device& device,
                                                     const Options& options) {
  return load_file(path, device, options, names);
}

}  // namespace pumice
