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

// NOLINTBEGIN(*-non-const-global-variables)
std::atomic<std::int64_t> all_dispatches = 0;
std::atomic<std::int64_t> all_copied_bytes = 0;
// NOLINTEND(*-non-const-global-variables)

ResourcePtr owner_of(const ResourcePtr& resource) {
  return resource && resource->heap == Heap::Device ? resource->shared_from_this() : resource;
}

}  // namespace

Slice held(const Slice& slice) { return {owner_of(slice.resource), slice.offset, slice.bytes}; }

struct Commands::State {
  Core& core;
  vk::raii::CommandPool pool{nullptr};
  vk::raii::CommandBuffer buffer{nullptr};
  std::vector<vk::raii::DescriptorPool> descriptor_pools = {};
  std::size_t pools_used = 0;
  std::uint32_t sets_left = 0;
  std::size_t descriptors_left = 0;
  const Pipeline* bound = nullptr;
  std::vector<std::shared_ptr<const void>> kept = {};
  std::vector<Resource*> written = {};
  double work = 0;
  bool ends_for_host = false;
  // These are members so that a dispatch allocates nothing.
  std::vector<vk::DescriptorBufferInfo> buffers = {};
  std::vector<vk::DescriptorImageInfo> images = {};
  std::vector<vk::WriteDescriptorSet> writes = {};

  void keep(const ResourcePtr& resource) { kept.push_back(owner_of(resource)); }

  void note_write(const ResourcePtr& resource) {
    if (written.empty() || written.back() != resource.get()) written.push_back(resource.get());
    ends_for_host = false;
  }

  void next_descriptor_pool() {
    if (pools_used == descriptor_pools.size()) {
      const auto size = [](Descriptor kind) {
        return vk::DescriptorPoolSize{descriptor_type(kind), kDescriptorsInPool};
      };
      const std::array sizes{size(Descriptor::Buffer), size(Descriptor::SampledImage),
                             size(Descriptor::StorageImage), size(Descriptor::Uniform),
                             size(Descriptor::ImageWithSampler)};
      descriptor_pools.push_back(core.device.createDescriptorPool(
          {.maxSets = kSetsInPool, .poolSizeCount = sizes.size(), .pPoolSizes = sizes.data()}));
    }
    descriptor_pools[pools_used++].reset();
    sets_left = kSetsInPool;
    descriptors_left = kDescriptorsInPool;
  }

  /// The set goes with its pool.
  vk::DescriptorSet allocate_set(const Pipeline& pipeline) {
    if (sets_left == 0 || descriptors_left < pipeline.descriptors.size())
      vulkan_call("create a descriptor pool", [&] { next_descriptor_pool(); });
    --sets_left;
    descriptors_left -= pipeline.descriptors.size();
    const vk::DescriptorSetAllocateInfo info{.descriptorPool = descriptor_pools[pools_used - 1],
                                             .descriptorSetCount = 1,
                                             .pSetLayouts = &*pipeline.set_layout};
    vk::DescriptorSet set;
    const vk::Result result =
        (*core.device).allocateDescriptorSets(&info, &set, *core.device.getDispatcher());
    if (result != vk::Result::eSuccess)
      fail("cannot allocate descriptors: {}", vk::to_string(result));
    return set;
  }

  vk::DescriptorSet write_set(const Pipeline& pipeline, std::span<const Use> uses) {
    const vk::DescriptorSet set = allocate_set(pipeline);
    buffers.resize(uses.size());
    images.resize(uses.size());
    writes.clear();
    for (const Use& use : uses) {
      const auto& [resource, offset, bytes, is_written, by_address] = use;
      if (by_address) continue;
      const auto i = static_cast<std::uint32_t>(writes.size());
      buffers[i] = vk::DescriptorBufferInfo{vk::Buffer(resource->buffer), device_size(offset),
                                            device_size(bytes)};
      images[i] = vk::DescriptorImageInfo{nullptr, resource->view, vk::ImageLayout::eGeneral};
      writes.push_back({.dstSet = set,
                        .dstBinding = i,
                        .descriptorCount = 1,
                        .descriptorType = descriptor_type(pipeline.descriptors.at(i)),
                        .pImageInfo = &images[i],
                        .pBufferInfo = &buffers[i]});
    }
    core.device.updateDescriptorSets(writes, {});
    return set;
  }

  void change_hands(const ResourcePtr& resource, vk::ImageLayout from, vk::ImageLayout to) {
    keep(resource);
    const vk::MemoryBarrier memory{.srcAccessMask = Access::eMemoryWrite,
                                   .dstAccessMask = Access::eMemoryRead | Access::eMemoryWrite};
    const vk::ImageMemoryBarrier change{.srcAccessMask = memory.srcAccessMask,
                                        .dstAccessMask = memory.dstAccessMask,
                                        .oldLayout = from,
                                        .newLayout = to,
                                        .srcQueueFamilyIndex = vk::QueueFamilyIgnored,
                                        .dstQueueFamilyIndex = vk::QueueFamilyIgnored,
                                        .image = vk::Image(resource->image),
                                        .subresourceRange = kWholeImage};
    buffer.pipelineBarrier(Stage::eAllCommands, Stage::eAllCommands, {}, memory, {},
                           {resource->region.is_image() ? 1U : 0U, &change});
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

double Commands::work() const { return state_->work; }

bool Commands::ends_for_host() const { return state_->ends_for_host; }

void Commands::mark_written(std::uint64_t ticket, bool shown_to_host) const {
  for (Resource* resource : state_->written) {
    resource->written = ticket;
    resource->shown_to_host = shown_to_host;
  }
}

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
  state_->kept.clear();
  state_->written.clear();
  state_->work = 0;
  state_->ends_for_host = false;
  state_->bound = nullptr;
  state_->pools_used = state_->sets_left = 0;
}

void Commands::hold(const ResourcePtr& resource) { state_->keep(resource); }

void Commands::hold(const PipelinePtr& pipeline) { state_->kept.push_back(pipeline); }

void Commands::disown() { state_->kept.clear(); }

void Commands::dispatch(const Launch& launch) {
  const vk::raii::CommandBuffer& buffer = state_->buffer;
  const Pipeline& pipeline = *launch.pipeline;
  if (std::exchange(state_->bound, &pipeline) != &pipeline) {
    state_->kept.push_back(launch.pipeline);
    buffer.bindPipeline(kCompute, pipeline.handle);
  }
  for (const Use& use : launch.uses) {
    state_->keep(use.resource);
    if (use.writes) state_->note_write(use.resource);
  }
  state_->work += launch.work;
  if (!pipeline.descriptors.empty())
    buffer.bindDescriptorSets(kCompute, pipeline.layout, 0,
                              state_->write_set(pipeline, launch.uses), {});
  if (launch.pushed != 0) {
    buffer.pushConstants<std::uint32_t>(pipeline.layout, vk::ShaderStageFlagBits::eCompute, 0,
                                        {launch.pushed, launch.push.data()});
  }
  if (launch.shares_writes) expect_shared_writes(true);
  buffer.dispatch(launch.groups[0], launch.groups[1], launch.groups[2]);
  if (launch.shares_writes) expect_shared_writes(false);
  all_dispatches.fetch_add(1, std::memory_order_relaxed);
}

std::int64_t Commands::dispatches_recorded() { return all_dispatches; }

std::int64_t Commands::bytes_copied() { return all_copied_bytes; }

void Commands::copy(const Slice& from, const ResourcePtr& to, int64_t offset) {
  if (from.bytes == 0) return;
  all_copied_bytes.fetch_add(from.bytes, std::memory_order_relaxed);
  state_->keep(from.resource);
  state_->keep(to);
  state_->note_write(to);
  state_->buffer.copyBuffer(
      vk::Buffer(from.resource->buffer), vk::Buffer(to->buffer),
      vk::BufferCopy{device_size(from.offset), device_size(offset), device_size(from.bytes)});
}

void Commands::zero(const Slice& slice) {
  state_->keep(slice.resource);
  state_->note_write(slice.resource);
  state_->buffer.fillBuffer(vk::Buffer(slice.resource->buffer), slice.offset, slice.bytes, 0);
}

void Commands::take(const ResourcePtr& resource, bool keeps_contents) {
  const vk::ImageLayout own =
      keeps_contents ? vk::ImageLayout::eGeneral : vk::ImageLayout::eUndefined;
  state_->change_hands(resource, resource->loan ? resource->loan->entry : own,
                       vk::ImageLayout::eGeneral);
}

void Commands::hand_back(const ResourcePtr& resource) {
  state_->change_hands(resource, vk::ImageLayout::eGeneral,
                       resource->loan ? resource->loan->exit : vk::ImageLayout::eGeneral);
}

void Commands::barrier(Between between) {
  vk::PipelineStageFlags stages = Stage::eComputeShader;
  vk::MemoryBarrier memory{.srcAccessMask = Access::eShaderWrite,
                           .dstAccessMask = Access::eShaderRead | Access::eShaderWrite};
  if (between != Between::Shaders) {
    stages |= Stage::eTransfer;
    memory.srcAccessMask |= Access::eTransferWrite;
    memory.dstAccessMask |= Access::eTransferRead | Access::eTransferWrite | Access::eUniformRead;
  }
  if (between == Between::Host) memory.dstAccessMask = Access::eHostRead;
  state_->ends_for_host |= between == Between::Host;
  state_->buffer.pipelineBarrier(stages, between == Between::Host ? Stage::eHost : stages, {},
                                 memory, {}, {});
}

void Commands::timestamp(const Timestamp& place) {
  state_->kept.push_back(place.pool);
  state_->buffer.resetQueryPool(place.pool->queries, place.index, 1);
  state_->buffer.writeTimestamp(Stage::eBottomOfPipe, place.pool->queries, place.index);
}

}  // namespace pumice::gpu
