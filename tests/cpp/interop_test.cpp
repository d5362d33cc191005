// The tests play an application that has a Vulkan device of its own.
#include "vk/core.h"
// clang-format off: the header above must set Vulkan's up first.
#include <pumice/vulkan.h>
// clang-format on

#include "tensors.h"

namespace pumice::testing {
namespace {

using Stage = vk::PipelineStageFlagBits;
using ImageLayout = vk::ImageLayout;

constexpr vk::ImageSubresourceRange kWhole{vk::ImageAspectFlagBits::eColor, 0, 1, 0, 1};

/// It borrows Pumice's instance, so that validation messages fail the test.
class Interop : public ::testing::Test {
 protected:
  Interop() {
    const float priority = 1;
    const vk::DeviceQueueCreateInfo queues{
        .queueFamilyIndex = survey_.queue_family, .queueCount = 1, .pQueuePriorities = &priority};
    const vk::PhysicalDeviceTimelineSemaphoreFeatures timelines{.timelineSemaphore = vk::True};
    const vk::PhysicalDeviceFeatures features{.shaderInt64 = survey_.caps.int64 ? 1U : 0U};
    const vk::DeviceCreateInfo info{.pNext = &timelines,
                                    .queueCreateInfoCount = 1,
                                    .pQueueCreateInfos = &queues,
                                    .pEnabledFeatures = &features};
    own_ = survey_.physical.createDevice(info);
    queue_ = own_.getQueue(survey_.queue_family, 0);
    pool_ = own_.createCommandPool({.queueFamilyIndex = survey_.queue_family});
    handles_ = {*gpu::Instance::get().handle,
                VK_API_VERSION_1_3,
                *survey_.physical,
                *own_,
                info,
                survey_.queue_family,
                *queue_,
                &queue_mutex_};
    device_ = vulkan::adopt(handles_);
    handles_.created_with = nullptr;
  }

  void TearDown() override {
    device_.reset();
    own_.waitIdle();
    EXPECT_EQ(gpu::take_messages(), std::vector<std::string>{});
  }

  const Device& device() const { return *device_; }

  vk::DeviceMemory allocate(const vk::MemoryRequirements& needs, vk::MemoryPropertyFlags flags) {
    const auto types = survey_.physical.getMemoryProperties().memoryTypes;
    std::uint32_t type = 0;
    while ((needs.memoryTypeBits >> type & 1U) == 0 ||
           (types.at(type).propertyFlags & flags) != flags)
      ++type;
    return memory_.emplace_back(
        own_.allocateMemory({.allocationSize = needs.size, .memoryTypeIndex = type}));
  }

  template <typename T>
  std::pair<vk::Buffer, std::span<T>> host_buffer(std::size_t size) {
    using Usage = vk::BufferUsageFlagBits;
    using Flag = vk::MemoryPropertyFlagBits;
    const vk::raii::Buffer& buffer = buffers_.emplace_back(own_.createBuffer(
        {.size = size * sizeof(T),
         .usage = Usage::eStorageBuffer | Usage::eTransferSrc | Usage::eTransferDst}));
    buffer.bindMemory(
        allocate(buffer.getMemoryRequirements(), Flag::eHostVisible | Flag::eHostCoherent), 0);
    return {buffer, {static_cast<T*>(memory_.back().mapMemory(0, vk::WholeSize)), size}};
  }

  /// Of two pixels.
  vulkan::Image image(vk::Format format, vk::ImageUsageFlags usage) {
    usage |= vk::ImageUsageFlagBits::eTransferSrc | vk::ImageUsageFlagBits::eTransferDst;
    const vk::raii::Image& made =
        images_.emplace_back(own_.createImage({.imageType = vk::ImageType::e2D,
                                               .format = format,
                                               .extent = {2, 1, 1},
                                               .mipLevels = 1,
                                               .arrayLayers = 1,
                                               .usage = usage}));
    made.bindMemory(allocate(made.getMemoryRequirements(), {}), 0);
    return {*made,
            VK_IMAGE_TYPE_2D,
            static_cast<VkFormat>(format),
            {2, 1, 1},
            static_cast<VkImageUsageFlags>(usage),
            VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL,
            VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL};
  }

  void submit(const std::function<void(const vk::raii::CommandBuffer&)>& record,
              vk::SubmitInfo info = {}) {
    const vk::raii::CommandBuffer& commands = commands_.emplace_back(
        std::move(own_.allocateCommandBuffers({.commandPool = pool_, .commandBufferCount = 1})[0]));
    commands.begin({});
    record(commands);
    commands.end();
    info.commandBufferCount = 1;
    info.pCommandBuffers = &*commands;
    queue_.submit(info);
  }

  static constexpr vk::BufferImageCopy kPixels{
      .imageSubresource = {vk::ImageAspectFlagBits::eColor, 0, 0, 1}, .imageExtent = {2, 1, 1}};

  void fill(VkImage image, const std::array<std::uint8_t, 8>& pixels, vk::SubmitInfo info = {}) {
    const auto staged = host_buffer<std::uint8_t>(8);
    std::ranges::copy(pixels, staged.second.begin());
    submit(
        [&](const vk::raii::CommandBuffer& commands) {
          commands.pipelineBarrier(
              Stage::eAllCommands, Stage::eTransfer, {}, {}, {},
              vk::ImageMemoryBarrier{.dstAccessMask = vk::AccessFlagBits::eTransferWrite,
                                     .newLayout = ImageLayout::eTransferDstOptimal,
                                     .image = image,
                                     .subresourceRange = kWhole});
          commands.copyBufferToImage(staged.first, image, ImageLayout::eTransferDstOptimal,
                                     kPixels);
        },
        info);
  }

  gpu::Survey survey_ = gpu::survey_devices().at(Device::open().info().index);
  vk::raii::Device own_{nullptr};
  vk::raii::Queue queue_{nullptr};
  vk::raii::CommandPool pool_{nullptr};
  std::vector<vk::raii::CommandBuffer> commands_;
  std::vector<vk::raii::DeviceMemory> memory_;
  std::vector<vk::raii::Buffer> buffers_;
  std::vector<vk::raii::Image> images_;
  std::mutex queue_mutex_;
  vulkan::DeviceHandles handles_;
  std::optional<Device> device_;
};

TEST_F(Interop, UsesOnlyTheFeaturesThatTheApplicationEnabled) {
  EXPECT_EQ(device().info().kernel_path, "portable");
  std::vector<std::string> features = device().info().features;
  // These two need nothing to be enabled.
  std::erase(features, "unified memory");
  EXPECT_EQ(std::erase_if(features, [](const auto& name) { return name.starts_with("subgroups"); }),
            survey_.caps.subgroup != 0);
  EXPECT_EQ(features, std::vector<std::string>(survey_.caps.int64 ? 1 : 0, "int64"));
  const Tensor x(floats({2, 2}, {1, 2, 3, 4}), device());
  EXPECT_EQ(values_of(matmul(x.to(DType::Float16), x.to(DType::Float16)).to(DType::Float32)),
            Floats({7, 10, 15, 22}));
  expect_error([&] { x + Tensor(floats({}, {1})); }, "different devices");
}

TEST_F(Interop, WorksInTheApplicationsBuffer) {
  const auto [buffer, numbers] = host_buffer<float>(67);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor front = vulkan::wrap(device(), {.buffer = buffer, .bytes = 12}, DType::Float32, {3});
  const Tensor back =
      vulkan::wrap(device(), {.buffer = buffer, .offset = 256, .bytes = 12}, DType::Float32, {3});
  const Tensor all = vulkan::wrap(device(), {.buffer = buffer, .bytes = 268}, DType::Float32, {67});
  front += back;
  all *= 2;
  call("cumsum_", {back, 0});
  device().synchronize();
  EXPECT_EQ(Floats(numbers.begin(), numbers.begin() + 4), Floats({128, 132, 136, 6}));
  EXPECT_EQ(Floats(numbers.end() - 4, numbers.end()), Floats({126, 128, 258, 390}));
  expect_error([&] { front.resize({4}); }, "there are 12");
}

TEST_F(Interop, TakesAndHandsBackAnImageBetweenSemaphores) {
  using Usage = vk::ImageUsageFlagBits;
  const vulkan::Image picture =
      image(vk::Format::eR8G8B8A8Unorm, Usage::eSampled | Usage::eStorage);
  const Tensor tensor = vulkan::wrap(device(), picture, {4, 1, 2});
  const vk::raii::Semaphore drawn = own_.createSemaphore({});
  const vk::raii::Semaphore computed = own_.createSemaphore({});
  const auto result = host_buffer<std::uint8_t>(8);
  for (const std::uint8_t red : {10, 200}) {
    fill(picture.image, {red, 1, 2, 3, 4, 5, 6, 255},
         {.signalSemaphoreCount = 1, .pSignalSemaphores = &*drawn});
    vulkan::wait(device(), *drawn);
    call("copy_", {tensor, 1 - tensor});
    vulkan::signal(device(), *computed);
    const vk::PipelineStageFlags stage = Stage::eTransfer;
    submit(
        [&](const vk::raii::CommandBuffer& commands) {
          commands.copyImageToBuffer(picture.image, ImageLayout::eTransferSrcOptimal, result.first,
                                     kPixels);
          commands.pipelineBarrier(
              Stage::eTransfer, Stage::eHost, {},
              vk::MemoryBarrier{.srcAccessMask = vk::AccessFlagBits::eTransferWrite,
                                .dstAccessMask = vk::AccessFlagBits::eHostRead},
              {}, {});
        },
        {.waitSemaphoreCount = 1, .pWaitSemaphores = &*computed, .pWaitDstStageMask = &stage});
    queue_.waitIdle();
    EXPECT_EQ(std::vector<int>(result.second.begin(), result.second.end()),
              (std::vector{255 - red, 254, 253, 252, 251, 250, 249, 0}));
  }
}

TEST_F(Interop, ReadsBgraAsRgbaAfterATimelineSemaphore) {
  const vulkan::Image picture = image(vk::Format::eB8G8R8A8Unorm, vk::ImageUsageFlagBits::eSampled);
  const vk::SemaphoreTypeCreateInfo type{.semaphoreType = vk::SemaphoreType::eTimeline};
  const vk::raii::Semaphore timeline = own_.createSemaphore({.pNext = &type});
  fill(picture.image, {0, 51, 255, 9, 255, 102, 0, 9});
  const Tensor tensor = vulkan::wrap(device(), picture, {3, 1, 2});
  vulkan::wait(device(), *timeline, 5);
  const Tensor bytes = tensor * 255;
  vulkan::signal(device(), *timeline, 6);
  EXPECT_EQ(timeline.getCounterValue(), 0);
  own_.signalSemaphore({.semaphore = timeline, .value = 5});
  expect_near(values_of(bytes), {255, 0, 51, 102, 0, 255}, 1e-3);
  EXPECT_EQ(timeline.getCounterValue(), 6);
  expect_error([&] { tensor += 1; }, "VK_IMAGE_USAGE_STORAGE_BIT");
  device().synchronize();
}

TEST_F(Interop, RefusesWhatItCannotUse) {
  VkBuffer buffer = host_buffer<float>(128).first;
  const auto wrap = [&](const vulkan::Buffer& given, const Sizes& sizes = {4}) {
    vulkan::wrap(device(), given, DType::Float32, sizes);
  };
  expect_error([&] { wrap({.bytes = 16}); }, "null");
  expect_error([&] { wrap({.buffer = buffer, .usage = 0, .bytes = 16}); }, "STORAGE_BUFFER");
  expect_error([&] { wrap({.buffer = buffer, .offset = 4, .bytes = 16}); }, "no multiple");
  expect_error([&] { wrap({.buffer = buffer, .bytes = 1 << 20}); }, "within the buffer");
  expect_error([&] { wrap({.buffer = buffer, .bytes = 16}, {5}); }, "20 bytes");
  expect_error(
      [&] { vulkan::wrap(Device::open(), {.buffer = buffer, .bytes = 16}, DType::Int8, {1}); },
      "vulkan::adopt");

  vulkan::Image picture = image(vk::Format::eR8G8B8A8Unorm, vk::ImageUsageFlagBits::eSampled);
  expect_error([&] { vulkan::wrap(device(), picture, {4, 2, 2}); }, "the texture has 2 x 1 x 1");
  expect_error([&] { vulkan::wrap(device(), picture, {4, 1, 2}, static_cast<Packing>(7)); },
               "not a value of Packing");
  picture.exit_layout = VK_IMAGE_LAYOUT_DEPTH_STENCIL_ATTACHMENT_OPTIMAL;
  expect_error([&] { vulkan::wrap(device(), picture, {4, 1, 2}); }, "of a colour image");
  picture.exit_layout = VK_IMAGE_LAYOUT_UNDEFINED;
  expect_error([&] { vulkan::wrap(device(), picture, {4, 1, 2}); }, "handed back");
  picture.format = VK_FORMAT_R5G6B5_UNORM_PACK16;
  expect_error([&] { vulkan::wrap(device(), picture, {4, 1, 2}); }, "R5G6B5");

  const Kernel wide("void main() { x_store(0, float(double(x_load(1)) * 3)); }",
                    {{"x", Kernel::Use::ReadWrite}});
  expect_error([&] { wide.run({Tensor(random_array({2}), device())}, {.threads = {1}}); },
               "not enabled on this device: the capability Float64");

  expect_error([&] { vulkan::adopt(handles_); }, "create info");
  const VkDeviceCreateInfo nothing{};
  handles_.created_with = &nothing;
  handles_.queue_family = 99;
  expect_error([&] { vulkan::adopt(handles_); }, "queue family 99");
  handles_.api_version = VK_API_VERSION_1_0;
  expect_error([&] { vulkan::adopt(handles_); }, "Vulkan 1.1");
}

}  // namespace
}  // namespace pumice::testing
