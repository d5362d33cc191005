// Memory and semaphores that Pumice shares with an application.
#include "application.h"

namespace pumice::testing {
namespace {

using Interop = Application;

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

TEST_F(Interop, GivesTheBufferAndTheImageOfItsOwnTensors) {
  const Floats values = random_floats(8);
  const Tensor x(floats({4, 1, 2}, values), device());
  const Tensor doubled = x * 2;
  const Tensor picture = doubled.to(kImage);
  const vulkan::Buffer last = vulkan::buffer_of(doubled.select(0, 3));
  const vulkan::Image own = vulkan::image_of(picture);
  EXPECT_EQ(last.bytes, 8);
  EXPECT_EQ(own.format, VK_FORMAT_R32G32B32A32_SFLOAT);
  device().flush();

  const auto [buffer, numbers] = host_buffer<float>(10);
  submit([&, to = buffer](const vk::raii::CommandBuffer& commands) {
    using enum vk::AccessFlagBits;
    commands.pipelineBarrier(
        Stage::eAllCommands, Stage::eTransfer, {},
        vk::MemoryBarrier{.srcAccessMask = eMemoryWrite, .dstAccessMask = eTransferRead}, {}, {});
    commands.copyImageToBuffer(own.image, ImageLayout::eGeneral, to, kPixels);
    commands.copyBuffer(last.buffer, to, vk::BufferCopy{last.offset, 32, last.bytes});
    commands.pipelineBarrier(
        Stage::eTransfer, Stage::eTransfer | Stage::eHost, {},
        vk::MemoryBarrier{.srcAccessMask = eTransferWrite, .dstAccessMask = eHostRead}, {}, {});
    commands.fillBuffer(last.buffer, last.offset, last.bytes, 0);
  });
  Floats expected = mapped(values, [](float v) { return v * 2; });
  expected[6] = expected[7] = 0;
  EXPECT_EQ(values_of(doubled), expected);
  queue_.waitIdle();
  int next = 0;
  for (const int position : {0, 2, 4, 6, 1, 3, 5, 7, 6, 7})
    EXPECT_EQ(numbers[next++], 2 * values[position]);

  expect_error([&] { vulkan::image_of(x); }, "buffer");
  expect_error([&] { vulkan::buffer_of(picture); }, "texture");
  expect_error([&] { vulkan::buffer_of(x.transposed(0, 2)); }, "view");
  expect_error([&] { vulkan::buffer_of(Tensor(random_array({1}))); }, "vulkan::adopt");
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
