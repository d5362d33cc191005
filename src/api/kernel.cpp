#include <algorithm>
#include <bit>
#include <cctype>
#include <limits>
#include <set>

#include "api/eager.h"
#include "api/graph.h"
#include "api/spirv_kernel.h"
#include "base/disk_cache.h"
#include "builder/stored.h"
#include "runtime/transfer.h"

namespace pumice {

struct Kernel::Impl {
  std::string glsl;
  std::vector<Parameter> parameters;
  std::array<int, 3> workgroup;
  std::string identity;                   ///< the same for kernels that are the same
  std::vector<std::uint32_t> spirv = {};  ///< in place of `glsl`

  const std::array<int, 3>& workgroup_for(const Launch& launch) const {
    return launch.workgroup ? *launch.workgroup : workgroup;
  }
};

namespace {

using ir::UserKernel;

// What Vulkan guarantees.
constexpr std::size_t kMostBlocks = 12;
constexpr std::size_t kMostBlockBytes = 16384;

void check_name(const std::string& name, std::set<std::string>& taken) {
  const auto allowed = [](unsigned char c) {
    return c < 128 && (std::isalnum(c) != 0 || c == '_');
  };
  if (name.empty() || !std::ranges::all_of(name, allowed) || std::isalpha(name[0]) == 0)
    fail("'{}' cannot be a name in GLSL", name);
  if (!taken.insert(name).second) fail("the name {} is given twice", name);
}

/// Pumice writes the #version line itself. The user's lines keep their numbers.
std::string without_version(std::string glsl) {
  if (glsl.starts_with("\xEF\xBB\xBF")) glsl.erase(0, 3);
  if (glsl.find('\0') != std::string::npos)
    fail("the GLSL has a zero byte; is it UTF-16 or SPIR-V?");
  for (std::size_t at = 0; (at = glsl.find("#version", at)) != std::string::npos; ++at) {
    const std::size_t before = at == 0 ? std::string::npos : glsl.find_last_not_of(" \t", at - 1);
    if (before == std::string::npos || glsl[before] == '\n') glsl.insert(at, "//");
  }
  return glsl;
}

UserKernel::Scalar type_of(const Launch::Constant& constant) {
  return std::holds_alternative<Size>(constant.value)
             ? UserKernel::Scalar::Int
             : static_cast<UserKernel::Scalar>(constant.value.index());
}

std::int32_t fixed_word(const Size& size, std::string_view what) {
  if (!size.fixed()) fail("{} cannot be a dynamic size here", what);
  if (!std::in_range<std::int32_t>(*size.fixed()))
    fail("{} is {}, which does not fit 32 bits", what, *size.fixed());
  return static_cast<std::int32_t>(*size.fixed());
}

std::int32_t bits_of(const Launch::Constant& constant) {
  return std::visit(
      [&]<typename T>(const T& value) -> std::int32_t {
        if constexpr (std::is_same_v<T, Size>)
          return fixed_word(value, constant.name);
        else if constexpr (std::is_same_v<T, bool>)
          return value ? 1 : 0;
        else
          return std::bit_cast<std::int32_t>(value);
      },
      constant.value);
}

void check_workgroup(const std::array<int, 3>& workgroup) {
  constexpr int kLongestSide = 1 << 16;
  if (std::ranges::min(workgroup) < 1 || std::ranges::max(workgroup) > kLongestSide)
    fail("a workgroup cannot be {} x {} x {}", workgroup[0], workgroup[1], workgroup[2]);
}

/// Throws unless the parameters are sound.
std::string identity_of(const std::vector<Kernel::Parameter>& parameters, std::string_view code) {
  if (parameters.empty()) fail("a kernel needs at least one tensor");
  std::string identity;
  std::set<std::string> names;
  for (const auto& [name, use, layout] : parameters) {
    check_name(name, names);
    api::check_enum(use, Kernel::Use::ReadWrite, "Kernel::Use");
    api::check_enums(layout.value_or(Layout{}));
    identity += fmt::format(" {} {} {} {}", name, static_cast<int>(use),
                            layout ? static_cast<int>(layout->backing) : -1,
                            layout ? static_cast<int>(layout->packing) : -1);
  }
  return "#kernel " + fingerprint(identity.append("\n").append(code));
}

void check_launch(const Kernel::Impl& kernel, std::size_t tensors, const Launch& launch) {
  check_workgroup(kernel.workgroup_for(launch));
  if (tensors != kernel.parameters.size())
    fail("the kernel takes {} tensors, but got {}", kernel.parameters.size(), tensors);
  if (launch.threads.empty() || launch.threads.size() > 3)
    fail("a launch has threads along 1 to 3 axes, not {}", launch.threads.size());
  for (const Size& threads : launch.threads)
    if (threads.fixed() && fixed_word(threads, "a count of threads") < 0)
      fail("a launch cannot have {} threads", *threads.fixed());
  if (launch.uniforms.size() > kMostBlocks)
    unsupported("a launch has {} uniform blocks; the limit is {}", launch.uniforms.size(),
                kMostBlocks);
  for (const Launch::Block& block : launch.uniforms) {
    if (block.bytes.empty() || block.bytes.size() % 4 != 0 ||
        block.bytes.size() > kMostBlockBytes) {
      fail("a uniform block has {} bytes; that must be a multiple of 4, from 4 to {}",
           block.bytes.size(), kMostBlockBytes);
    }
    if (block.bytes.data() == nullptr) fail("the bytes of a uniform block are null");
    if (block.members.find('\0') != std::string::npos)
      fail("the members of a uniform block have a zero byte");
  }
}

std::vector<std::byte> padded(const Launch::Block& block) {
  std::vector<std::byte> bytes(block.bytes.begin(), block.bytes.end());
  bytes.resize(round_up(std::ssize(bytes), 16));
  return bytes;
}

/// `forms` has the layout and the rank of each tensor.
std::shared_ptr<const UserKernel> describe(const Kernel::Impl& kernel, const Launch& launch,
                                           const std::vector<std::pair<Layout, int>>& forms) {
  UserKernel custom{kernel.glsl, kernel.workgroup_for(launch)};
  for (int i = 0; i < count(forms); ++i) {
    const auto& [name, use, layout] = kernel.parameters[i];
    if (layout && *layout != forms[i].first)
      fail("the kernel needs {} in another layout; convert it with Tensor::to", name);
    custom.tensors.push_back({name, use != Kernel::Use::Write, use != Kernel::Use::Read,
                              forms[i].first, forms[i].second});
  }
  std::set<std::string> names;
  for (const Launch::Constant& constant : launch.push) {
    if (kernel.spirv.empty()) check_name(constant.name, names);
    custom.push.push_back({constant.name, type_of(constant)});
  }
  for (const Launch::Constant& constant : launch.specialization) {
    if (kernel.spirv.empty()) check_name(constant.name, names);
    custom.specialization.push_back(
        {constant.name, type_of(constant), static_cast<std::uint32_t>(bits_of(constant))});
  }
  for (const Launch::Block& block : launch.uniforms)
    custom.blocks.push_back({block.members, std::ssize(block.bytes)});
  if (!kernel.spirv.empty()) api::fit_spirv(kernel.spirv, custom);
  return std::make_shared<const UserKernel>(std::move(custom));
}

int64_t most_threads(const std::array<int, 3>& workgroup, int axis, const Capabilities& caps) {
  const int64_t groups = axis == 0 ? caps.workgroups_per_axis : kMostGroupRows;
  return std::min<int64_t>(groups * workgroup.at(axis), std::numeric_limits<std::int32_t>::max());
}

/// The graph is one value that works on its inputs in place.
api::Compiled compile_launch(Device::Impl& device, const Kernel::Impl& kernel, const Launch& launch,
                             const std::vector<Tensor>& tensors, const api::Operands& operands) {
  lower::Assembly assembly;
  ir::Graph& graph = assembly.model().graph;
  std::vector<ir::Expr> ports;
  for (const Tensor* tensor : operands.tensors()) {
    const ops::Tensor port = api::add_port(assembly, Access::impl(*tensor).type, tensor->dtype());
    ports.push_back(port.at(ir::Coords(port.rank())));
  }
  api::Compiled compiled{.raw = true};
  ir::Custom custom;
  std::vector<std::pair<Layout, int>> forms;
  for (const Tensor& tensor : tensors) {
    const int operand = operands.index_of(tensor);
    if (kernel.parameters[forms.size()].use != Kernel::Use::Read)
      compiled.mutated.push_back(operand);
    forms.emplace_back(tensor.layout(), count(tensor.sizes()));
    custom.tensors.push_back(ports[operand]);
  }
  custom.blocks.assign(ports.end() - count(launch.uniforms), ports.end());
  custom.kernel = describe(kernel, launch, forms);
  for (int id = 0; id < count(operands.symbols()); ++id) {
    const int axis = id - api::Operands::kFirstSymbol;
    graph.symbols.push_back(
        axis >= 0 && axis < 3
            ? ir::Range{0, most_threads(custom.kernel->workgroup, axis, device.gpu.caps())}
            : api::word_symbol(id).range());
    if (axis >= 0)
      (axis < 3 ? custom.threads : custom.push_constants)
          .push_back(ir::Index::symbol(id, graph.symbols.back()));
  }
  assembly.builder().set_origin("Kernel::run");
  graph.updates.push_back(assembly.builder().add({.primitive = custom}).storage_value());
  std::vector<Region> regions;
  for (const Tensor* tensor : operands.tensors())
    regions.push_back(api::reach_of(Access::impl(*tensor)));
  api::compile_in_place(device, assembly.finish(),
                        api::settings_in_place(device.gpu.caps(), std::move(regions)), false,
                        compiled);
  return compiled;
}

/// A shader sees all of a buffer or a texture, so it works on copies of the views that are less.
void run_on_copies(const Kernel& kernel, const std::vector<Tensor>& tensors, const Launch& launch) {
  const std::vector<Kernel::Parameter>& parameters = Access::impl(kernel).parameters;
  std::map<const Tensor::Impl*, Tensor> copies;
  std::vector<Tensor> whole = tensors;
  for (Tensor& tensor : whole) {
    const Tensor::Impl* impl = &Access::impl(tensor);
    if (!impl->view) continue;
    if (!copies.contains(impl)) copies.emplace(impl, tensor.to(tensor.layout()));
    tensor = copies.at(impl);
  }
  kernel.run(whole, launch);
  for (int i = 0; i < count(tensors); ++i)
    if (parameters[i].use != Kernel::Use::Read && Access::impl(tensors[i]).view)
      api::copy_elements(whole[i], tensors[i]);
}

}  // namespace

Kernel::Kernel(std::string glsl, std::vector<Parameter> parameters, std::array<int, 3> workgroup) {
  std::string identity = identity_of(parameters, glsl);
  check_workgroup(workgroup);
  impl_ = std::make_shared<Impl>(without_version(std::move(glsl)), std::move(parameters), workgroup,
                                 std::move(identity));
}

Kernel Kernel::from_spirv(std::span<const std::uint32_t> words, std::vector<Parameter> parameters) {
  if (words.data() == nullptr) fail("the SPIR-V is null");
  std::string identity =
      identity_of(parameters, {reinterpret_cast<const char*>(words.data()), words.size_bytes()});
  return Kernel(std::make_shared<Impl>("", std::move(parameters), api::check_spirv(words),
                                       std::move(identity),
                                       std::vector(words.begin(), words.end())));
}

void Kernel::run(const std::vector<Tensor>& tensors, const Launch& launch) const {
  check_launch(*impl_, tensors.size(), launch);
  if (std::ranges::any_of(tensors,
                          [](const Tensor& one) { return Access::impl(one).view != nullptr; }))
    return run_on_copies(*this, tensors, launch);
  const std::array<int, 3>& workgroup = impl_->workgroup_for(launch);
  const Device& device = tensors[0].device();
  gpu::Gpu& gpu = gpu_of(device);
  api::Operands operands;
  operands.note_text(impl_->identity);
  operands.note(workgroup);
  for (const Tensor& tensor : tensors) operands.add(tensor);
  for (int axis = 0; axis < 3; ++axis) {
    const int threads =
        axis < count(launch.threads) ? fixed_word(launch.threads[axis], "a count of threads") : 1;
    if (threads > most_threads(workgroup, axis, gpu.caps())) {
      unsupported("the launch has {} threads along {}, and this device takes {}", threads,
                  "xyz"[axis], most_threads(workgroup, axis, gpu.caps()));
    }
    operands.add_word(threads);
  }
  for (const auto* constants : {&launch.push, &launch.specialization}) {
    operands.note(constants->size());
    for (const Launch::Constant& constant : *constants) {
      operands.note_text(constant.name);
      operands.note(type_of(constant));
      constants == &launch.push ? operands.add_word(bits_of(constant))
                                : operands.note(bits_of(constant));
    }
  }
  std::vector<Tensor> blocks;
  blocks.reserve(launch.uniforms.size());
  for (const Launch::Block& block : launch.uniforms) {
    const gpu::Slice staged = runtime::stage(gpu, padded(block));
    blocks.push_back(
        api::make_tensor({device, {DType::UInt8, {staged.bytes}, {}, gpu.caps()}, staged}));
    operands.add(blocks.back());
    operands.note_text(block.members);
    operands.note(block.bytes.size());
  }
  const auto compiled = Access::impl(device).compiled.get(operands.key(), [&] {
    return compile_launch(Access::impl(device), *impl_, launch, tensors, operands);
  });
  api::run(device, *compiled, operands);
}

void Graph::run(const Kernel& kernel, const std::vector<Value>& values,
                const Launch& launch) const {
  const Kernel::Impl& source = Access::impl(kernel);
  check_launch(source, values.size(), launch);
  std::vector<ops::Tensor> tensors;
  std::vector<std::pair<Layout, int>> forms;
  for (const Value& value : values) {
    tensors.push_back(api::tensor_in(*this, value));
    forms.emplace_back(source.parameters[forms.size()].layout.value_or(Layout{}),
                       tensors.back().rank());
  }
  ir::Custom custom{.kernel = describe(source, launch, forms), .threads = ir::Shape(3, 1)};
  for (int axis = 0; axis < count(launch.threads); ++axis)
    custom.threads[axis] = api::index_in(*this, launch.threads[axis]);
  for (const Launch::Constant& constant : launch.push) {
    const auto* size = std::get_if<Size>(&constant.value);
    custom.push_constants.push_back(size != nullptr && !size->fixed()
                                        ? api::index_in(*this, *size)
                                        : ir::Index(bits_of(constant)));
  }
  std::vector<Bytes> blocks;
  for (const Launch::Block& block : launch.uniforms) {
    const auto bytes = std::make_shared<const std::vector<std::byte>>(padded(block));
    blocks.push_back({bytes, *bytes});
  }
  ops::Builder& builder = impl_->builder();
  builder.set_origin("Graph::run");
  ops::run_custom(builder, std::move(custom), tensors, blocks);
}

}  // namespace pumice
