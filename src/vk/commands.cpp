#include "vk/commands.h"

#include "base/math.h"
#include "vk/objects.h"

namespace pumice::gpu {
namespace {

using Stage = vk::PipelineStageFlagBits;
using Access = vk::AccessFlagBits;

constexpr auto kCompute = vk::PipelineBindPoint::eCompute;
constexpr std::uint32_t kSetsInPool = 128;
constexpr std::uint32_t kDescriptorsInPool = 1024;

vk::DeviceSize device_size(int64_t bytes) { return static_cast<vk::DeviceSize>(bytes); }

}  // namespace

struct Commands::State {
  Core& core;
  vk::raii::CommandPool pool{nullptr};
  vk::raii::CommandBuffer buffer{nullptr};
  std::vector<vk::raii::DescriptorPool> descriptor_pools = {};
  std::uint32_t sets_left = 0;
  std::size_t descriptors_left = 0;
  vk::raii::QueryPool queries{nullptr};
  std::uint32_t timestamps = 0;
  std::vector<std::shared_ptr<const void>> kept = {};

  vk::DescriptorSet allocate_set(const Pipeline& pipeline) {
    if (sets_left == 0 || descriptors_left < pipeline.descriptors.size()) {
      const auto size = [](Descriptor kind) {
        return vk::DescriptorPoolSize{descriptor_type(kind), kDescriptorsInPool};
      };
      const std::array sizes{size(Descriptor::Buffer), size(Descriptor::SampledImage),
                             size(Descriptor::StorageImage)};
      descriptor_pools.push_back(core.device.createDescriptorPool(
          {.maxSets = kSetsInPool, .poolSizeCount = sizes.size(), .pPoolSizes = sizes.data()}));
      sets_left = kSetsInPool;
      descriptors_left = kDescriptorsInPool;
    }
    --sets_left;
    descriptors_left -= pipeline.descriptors.size();
    auto sets = core.device.allocateDescriptorSets({.descriptorPool = descriptor_pools.back(),
                                                    .descriptorSetCount = 1,
                                                    .pSetLayouts = &*pipeline.set_layout});
    return sets[0].release();  // It goes with its pool.
  }

  vk::DescriptorSet write_set(const Pipeline& pipeline, std::span<const Slice> slices) {
    const vk::DescriptorSet set =
        vulkan_call("allocate descriptors", [&] { return allocate_set(pipeline); });
    std::vector<vk::DescriptorBufferInfo> buffers(slices.size());
    std::vector<vk::DescriptorImageInfo> images(slices.size());
    std::vector<vk::WriteDescriptorSet> writes;
    for (std::uint32_t i = 0; i < slices.size(); ++i) {
      const auto& [resource, offset, bytes] = slices[i];
      buffers[i] =
          vk::DescriptorBufferInfo{resource->buffer, device_size(offset), device_size(bytes)};
      images[i] = vk::DescriptorImageInfo{nullptr, resource->view, vk::ImageLayout::eGeneral};
      writes.push_back({.dstSet = set,
                        .dstBinding = i,
                        .descriptorCount = 1,
                        .descriptorType = descriptor_type(pipeline.descriptors.at(i)),
                        .pImageInfo = &images[i],
                        .pBufferInfo = &buffers[i]});
      kept.push_back(resource);
    }
    core.device.updateDescriptorSets(writes, {});
    return set;
  }
};

Commands::Commands(Core& core) : state_(std::make_unique<State>(core)) {
  vulkan_call("create a command buffer", [&] {
    state_->pool = core.device.createCommandPool({.queueFamilyIndex = core.survey.queue_family});
    state_->buffer = std::move(core.device.allocateCommandBuffers(
        {.commandPool = state_->pool, .commandBufferCount = 1})[0]);
  });
}

Commands::~Commands() = default;

void* Commands::handle() const { return static_cast<VkCommandBuffer>(*state_->buffer); }

void Commands::begin() {
  vulkan_call("begin a command buffer", [&] {
    state_->pool.reset();
    state_->buffer.begin({.flags = vk::CommandBufferUsageFlagBits::eSimultaneousUse});
  });
}

void Commands::end() {
  vulkan_call("end a command buffer", [&] { state_->buffer.end(); });
}

void Commands::reset() {
  state_->descriptor_pools.clear();
  state_->queries.clear();
  state_->kept.clear();
  state_->sets_left = state_->timestamps = 0;
}

void Commands::keep(ResourcePtr resource) { state_->kept.push_back(std::move(resource)); }

void Commands::dispatch(const PipelinePtr& pipeline, std::span<const Slice> bindings,
                        std::span<const std::uint32_t> push, int64_t groups) {
  const vk::raii::CommandBuffer& buffer = state_->buffer;
  state_->kept.push_back(pipeline);
  buffer.bindPipeline(kCompute, pipeline->handle);
  buffer.bindDescriptorSets(kCompute, pipeline->layout, 0, state_->write_set(*pipeline, bindings),
                            {});
  if (!push.empty())
    buffer.pushConstants<std::uint32_t>(pipeline->layout, vk::ShaderStageFlagBits::eCompute, 0,
                                        push);
  const int64_t rows = ceil_div(groups, state_->core.survey.caps.workgroups_per_axis);
  buffer.dispatch(ceil_div(groups, rows), rows, 1);
}

void Commands::copy(const Slice& from, const ResourcePtr& to, int64_t offset) {
  if (from.bytes == 0) return;
  keep(from.resource);
  keep(to);
  state_->buffer.copyBuffer(
      from.resource->buffer, to->buffer,
      vk::BufferCopy{device_size(from.offset), device_size(offset), device_size(from.bytes)});
}

void Commands::zero(const Slice& slice) {
  keep(slice.resource);
  state_->buffer.fillBuffer(slice.resource->buffer, slice.offset, slice.bytes, 0);
}

void Commands::prepare(const ResourcePtr& image) {
  keep(image);
  const vk::ImageMemoryBarrier change{.dstAccessMask = Access::eShaderRead | Access::eShaderWrite,
                                      .newLayout = vk::ImageLayout::eGeneral,
                                      .srcQueueFamilyIndex = vk::QueueFamilyIgnored,
                                      .dstQueueFamilyIndex = vk::QueueFamilyIgnored,
                                      .image = image->image,
                                      .subresourceRange = kWholeImage};
  state_->buffer.pipelineBarrier(Stage::eTopOfPipe, Stage::eComputeShader, {}, {}, {}, change);
}

void Commands::barrier(Between between) {
  vk::PipelineStageFlags stages = Stage::eComputeShader;
  vk::MemoryBarrier memory{.srcAccessMask = Access::eShaderWrite,
                           .dstAccessMask = Access::eShaderRead | Access::eShaderWrite};
  if (between != Between::Shaders) {
    stages |= Stage::eTransfer;
    memory.srcAccessMask |= Access::eTransferWrite;
    memory.dstAccessMask |= Access::eTransferRead | Access::eTransferWrite;
  }
  if (between == Between::Host) memory.dstAccessMask = Access::eHostRead;
  state_->buffer.pipelineBarrier(stages, between == Between::Host ? Stage::eHost : stages, {},
                                 memory, {}, {});
}

void Commands::reserve_timestamps(int size) {
  if (state_->core.survey.timestamp_bits == 0) unsupported("this device has no timestamps");
  const auto queries = static_cast<std::uint32_t>(size);
  state_->queries = vulkan_call("create a query pool", [&] {
    return state_->core.device.createQueryPool(
        {.queryType = vk::QueryType::eTimestamp, .queryCount = queries});
  });
  state_->buffer.resetQueryPool(state_->queries, 0, queries);
}

void Commands::timestamp() {
  state_->buffer.writeTimestamp(Stage::eBottomOfPipe, state_->queries, state_->timestamps++);
}

std::vector<double> Commands::timestamps() const {
  const std::uint32_t size = state_->timestamps;
  const auto ticks = vulkan_call("read timestamps", [&] {
    return state_->queries
        .getResults<std::uint64_t>(0, size, size * sizeof(std::uint64_t), sizeof(std::uint64_t),
                                   vk::QueryResultFlagBits::e64 | vk::QueryResultFlagBits::eWait)
        .value;
  });
  const Survey& survey = state_->core.survey;
  const std::uint64_t valid = ~0ULL >> (64 - survey.timestamp_bits);
  std::vector<double> times;
  for (const std::uint64_t tick : ticks) {
    times.push_back(static_cast<double>((tick - ticks[0]) & valid) *
                    survey.properties.limits.timestampPeriod / 1000);
  }
  return times;
}

}  // namespace pumice::gpu
