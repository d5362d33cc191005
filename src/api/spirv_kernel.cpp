#include "api/spirv_kernel.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/math.h"
#include "vk/reflection.h"

namespace pumice::api {
namespace {

using gpu::Reflection;

std::map<std::uint32_t, std::uint32_t> values_for(const Reflection& shader,
                                                  const ir::UserKernel& kernel) {
  if (kernel.specialization.size() > shader.constant_ids.size()) {
    fail(
        "the launch has {} specialization constants, but the shader has {} beside those of its "
        "workgroup",
        kernel.specialization.size(), shader.constant_ids.size());
  }
  std::map<std::uint32_t, std::uint32_t> values;
  auto id = shader.constant_ids.begin();
  for (const ir::UserKernel::Constant& constant : kernel.specialization)
    values[*id++] = constant.bits;
  for (int axis = 0; axis < 3; ++axis) {
    if (const auto own = shader.workgroup_ids.at(axis)) {
      values[*own] = kernel.workgroup.at(axis);
    } else if (shader.workgroup.at(axis) != kernel.workgroup.at(axis)) {
      fail("the shader's workgroup is fixed at {0} along {1}; compile it with local_size_{1}_id",
           shader.workgroup.at(axis), "xyz"[axis]);
    }
  }
  return values;
}

void add_resource(const Reflection::Resource& resource, ir::UserKernel& kernel) {
  const auto& [name, storage, set, binding, kind, bytes, written] = resource;
  const std::size_t tensors = kernel.tensors.size();
  if (storage == spv::StorageClass::PushConstant) {
    if (bytes > 4 * std::ssize(kernel.push))
      fail("the shader's push constants take {} bytes, but the launch has {}", bytes,
           4 * kernel.push.size());
  } else if (set != 0 || binding >= tensors + kernel.blocks.size()) {
    fail(
        "the shader has the binding {} in set {}, but is given {} tensors and {} uniform blocks in "
        "set 0",
        binding, set, tensors, kernel.blocks.size());
  } else if (kind.empty()) {
    unsupported("the shader's binding {} is not one buffer, block, or 2-D or 3-D image", binding);
  } else if (binding >= tensors) {
    const std::size_t block = binding - tensors;
    if (kind != "uniform") fail("the shader declares uniforms[{}] as {}", block, kind);
    if (bytes > kernel.blocks[block].bytes)
      fail("the members of uniforms[{}] take {} bytes, but it has {}", block, bytes,
           kernel.blocks[block].bytes);
  } else {
    const ir::UserKernel::Tensor& tensor = kernel.tensors[binding];
    ir::UserKernel::Declared& declared = kernel.declared[binding];
    if (written && !tensor.writes) fail("the shader writes to {}, whose use is Read", tensor.name);
    if (!declared.kind.empty() && declared.kind != kind)
      fail("the shader declares {} both as {} and as {}", tensor.name, declared.kind, kind);
    declared = {kind, std::max(declared.bytes, bytes)};
  }
}

}  // namespace

std::array<int, 3> check_spirv(std::span<const std::uint32_t> words) {
  with_context([] { return "the kernel"; }, [&] { gpu::spirv::validate(words, 3); });
  const Reflection shader = gpu::reflect(words);
  if (!shader.computes || shader.entry_points != std::vector<std::string>{"main"})
    fail("a kernel is one compute shader with the entry point main");
  std::array<int, 3> workgroup{};
  std::ranges::transform(shader.workgroup, workgroup.begin(), [](int64_t size) {
    return static_cast<int>(std::clamp<int64_t>(size, -1, std::numeric_limits<int>::max()));
  });
  return workgroup;
}

void fit_spirv(std::span<const std::uint32_t> words, ir::UserKernel& kernel) {
  kernel.spirv = gpu::spirv::specialized(words, values_for(gpu::reflect(words), kernel));
  kernel.declared.resize(kernel.tensors.size());
  for (const Reflection::Resource& resource : gpu::reflect(kernel.spirv).resources)
    add_resource(resource, kernel);
}

}  // namespace pumice::api
