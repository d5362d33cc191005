// Programs from files, or from their contents.
#include "api/calls.h"
#include "api/program.h"
#include "base/files.h"
#include "base/log.h"
#include "formats/pt2.h"
#include "formats/pte.h"
#include "lower/lower.h"

namespace pumice {
namespace {

using Names = std::vector<std::string>;

/// The caller's memory. Nothing reads it after loading, and if something did it would be an error.
class Lent final : public ByteSource {
 public:
  std::string path() const override { return "the model in memory"; }
  void read(const std::byte* from, std::span<std::byte> to) const override {
    if (is_returned_) fail("internal: a model's memory is read after it was loaded");
    std::copy_n(from, to.size(), to.data());
  }
  void verify() const override {}
  void give_back() { is_returned_ = true; }

 private:
  std::atomic<bool> is_returned_ = false;
};

/// A file, or contents without a path.
struct Source {
  std::filesystem::path path;
  std::optional<Bytes> contents = {};
};

/// The `methods` of a .pte, or all if the list is empty. Without one, the model that `options`
/// name.
std::vector<ir::Model> read_file(const Source& source, const Options& options,
                                 const std::optional<Names>& methods) {
  const Bytes file = source.contents ? *source.contents : open_file(source.path);
  std::vector<ir::Model> models;
  if (formats::is_pte(file)) {
    if (methods && !options.method.empty()) fail("the option method is for loading one method");
    models = formats::read_pte(file, source.path, methods.value_or(Names{options.method}),
                               path_of(options.data));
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
std::map<std::string, Program> load_file(const Source& source, const std::optional<Device>& device,
                                         const Options& options,
                                         const std::optional<Names>& methods = {}) {
  const std::vector<ir::Model> models = [&] {
    const Timed timed("reading the file");
    return with_context(
        [&] { return source.contents ? source.contents->source->path() : text_of(source.path); },
        [&] { return read_file(source, options, methods); });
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

Program load_contents(std::span<const std::byte> contents, const std::optional<Device>& device,
                      const Options& options) {
  if (contents.data() == nullptr && !contents.empty()) fail("the model's memory is null");
  const auto lent = std::make_shared<Lent>();
  const std::shared_ptr<void> loan(nullptr, [&](void*) { lent->give_back(); });
  return load_file({{}, Bytes{lent, contents, lent.get()}}, device, options).begin()->second;
}

}  // namespace

void api::replace_by(const std::filesystem::path& target, const std::filesystem::path& file) {
  rename_file(file, target);
}

Program Program::load(std::span<const std::byte> contents, const Options& options) {
  return load_contents(contents, {}, options);
}

Program Program::load(std::span<const std::byte> contents, const Device& device,
                      const Options& options) {
  return load_contents(contents, device, options);
}

Program Program::load(const std::filesystem::path& path, const Options& options) {
  return load_file({path}, {}, options).begin()->second;
}

Program Program::load(const std::filesystem::path& path, const Device& device,
                      const Options& options) {
  return load_file({path}, device, options).begin()->second;
}

std::map<std::string, Program> Program::load_methods(const std::filesystem::path& path,
                                                     const Names& names, const Options& options) {
  return load_file({path}, {}, options, names);
}

std::map<std::string, Program> Program::load_methods(const std::filesystem::path& path,
                                                     const Names& names, const Device& device,
                                                     const Options& options) {
  return load_file({path}, device, options, names);
}

}  // namespace pumice
