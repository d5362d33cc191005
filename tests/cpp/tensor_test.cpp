#include "tensors.h"

namespace pumice::testing {
namespace {

PUMICE_SUITE(Tensors);

using Extents = std::array<std::int64_t, 3>;

/// Any bits, except those of floats that a GPU may change: NaN and subnormal ones.
Array random_bits(DType dtype, const Sizes& sizes) {
  static std::mt19937 generator(2);
  const Array array(dtype, sizes);
  const std::span bytes(reinterpret_cast<std::uint8_t*>(array.bytes().data()),
                        array.bytes().size());
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = generator() % (dtype == DType::Bool ? 2 : 256);
    if (dtype >= DType::Float16 && (i + 1) % item_size(dtype) == 0)
      bytes[i] = (bytes[i] & 0xbfU) | 0x20U;
  }
  return array;
}

TEST_P(Tensors, RoundTripInEveryLayoutAndDtype) {
  for (int type = 0; type <= static_cast<int>(DType::Float64); ++type) {
    const Array array = random_bits(static_cast<DType>(type), {2, 5, 3, 7});
    for (const Layout layout : all_layouts()) {
      const Tensor tensor(array, Device::open(), layout);
      EXPECT_EQ(tensor.layout(), layout);
      EXPECT_EQ(values_of<std::byte>(tensor), values_of<std::byte>(array))
          << dtype_name(array.dtype());
    }
  }
}

TEST_P(Tensors, RoundTripAtEveryRank) {
  for (const Sizes& sizes : {Sizes{}, {5}, {3, 0}, {6, 5}, {2, 1, 3, 2, 1, 5, 2, 3}}) {
    const Array array = random_array(sizes);
    for (const Layout layout : all_layouts()) {
      const Array back = Tensor(array, Device::open(), layout).read();
      EXPECT_EQ(back.sizes(), sizes);
      EXPECT_EQ(values_of(back), values_of(array));
    }
  }
}

TEST_P(Tensors, ConvertBetweenAnyTwoLayouts) {
  const Array array = random_array({2, 5, 3, 7});
  for (const Layout from : all_layouts()) {
    const Tensor tensor(array, Device::open(), from);
    for (const Layout to : all_layouts()) EXPECT_EQ(values_of(tensor.to(to)), values_of(array));
  }
}

TEST_P(Tensors, TellWhereTheirElementsLie) {
  const auto tensor = [](Layout layout, const Sizes& sizes = {2, 5, 3, 7}) {
    return Tensor::unbound(DType::Float32, sizes, layout);
  };
  EXPECT_EQ(tensor({}).strides(), Sizes({105, 21, 7, 1}));
  EXPECT_EQ(tensor({.packing = Packing::Channels}).strides(), Sizes({105, 1, 35, 5}));
  EXPECT_EQ(tensor({.packing = Packing::Height}).padded_sizes(), Sizes({2, 5, 3, 7}));
  EXPECT_EQ(tensor({}).extents(), Extents{});
  EXPECT_EQ(tensor(kVolume).padded_sizes(), Sizes({2, 8, 3, 7}));
  EXPECT_EQ(tensor(kVolume).strides(), Sizes({168, 1, 56, 8}));
  EXPECT_EQ(tensor(kVolume).extents(), (Extents{7, 3, 4}));
  EXPECT_EQ(tensor({Backing::Texture3D, Packing::Width}).extents(), (Extents{2, 3, 10}));
  EXPECT_EQ(tensor({Backing::Texture3D, Packing::Height}).extents(), (Extents{7, 1, 10}));
  EXPECT_EQ(tensor(kImage).extents(), (Extents{14, 6, 1}));
  EXPECT_EQ(tensor({Backing::Texture2D, Packing::Width}).extents(), (Extents{2, 30, 1}));
  EXPECT_EQ(tensor({Backing::Texture2D, Packing::Height}).extents(), (Extents{7, 10, 1}));
  EXPECT_EQ(tensor(kImage, {7}).padded_sizes(), Sizes({4, 1, 7}));
  EXPECT_EQ(Tensor::unbound(DType::Int64, {5, 1, 1}, kImage).padded_sizes(), Sizes({6, 1, 1}));
}

TEST_P(Tensors, RefuseWhatTheDeviceCannotHold) {
  expect_error([] { Tensor::empty(DType::Float32, {1, 100000}, kVolume); },
               "100000 x 1 x 1 texels");
  expect_error([] { Tensor::empty(DType::Float32, {2, -1}); }, "the size -1");
  expect_error([] { Tensor::empty(DType::Int8, {1 << 20, 1 << 20}); }, "the limit is 2^31 - 1");
  expect_error([] { Tensor::empty(DType::Int8, Sizes(9, 1)); }, "9 dimensions");
  expect_error([] { Tensor(random_array({3})).write(random_array({4})); }, "float32 [4]");
}

TEST_P(Tensors, ResizeWithinTheirMemory) {
  const Array array = random_array({4, 6, 8});
  const Floats all = values_of(array);
  const Tensor buffer(array);
  buffer.resize({5, 2});
  EXPECT_EQ(values_of(buffer * 1), Floats(all.begin(), all.begin() + 10));
  expect_error([&] { buffer.resize({100, 100}); }, "40000 bytes");
  EXPECT_EQ(buffer.sizes(), Sizes({5, 2}));
  buffer.resize({192});
  EXPECT_EQ(values_of(buffer), all);

  const Tensor texture(array, Device::open(), kVolume);
  texture.resize({2, 1, 2});
  EXPECT_EQ(values_of(texture), Floats({all[0], all[1], all[48], all[49]}));
  expect_error([&] { texture.resize({1, 1, 9}); }, "the texture has 8 x 6 x 1");
  EXPECT_EQ(texture.extents(), (Extents{2, 1, 1}));

  const Array larger = random_array({9, 7, 20});
  for (const Tensor& tensor : {buffer, texture}) {
    tensor.reallocate(larger.sizes());
    tensor.write(larger);
    EXPECT_EQ(values_of(tensor), values_of(larger));
  }
  EXPECT_THROW(texture.reallocate({100000}), Error);
  EXPECT_EQ(values_of(texture), values_of(larger));
}

/// The sum of all components of all texels, with the padding.
float sum_of_texels(const Tensor& x) {
  const Kernel kernel(R"(void main() {
      vec4 sum = vec4(0);
      for (int z = 0; z < x_extents().z; ++z)
        for (int y = 0; y < x_extents().y; ++y)
          for (int i = 0; i < x_extents().x; ++i) sum += vec4(x_load_texel(ivec3(i, y, z)));
      total_store(0, dot(sum, vec4(1)));
    })",
                      {{"x"}, {"total", Kernel::Use::Write}}, {1, 1, 1});
  const Tensor total = Tensor::empty(DType::Float32, {1});
  kernel.run({x, total}, {.threads = {1}});
  return values_of(total)[0];
}

TEST_P(Tensors, PaddingIsZeroAfterAResize) {
  const Array ones = floats({2, 8, 8, 8}, Floats(1024, 1));
  for (const Layout layout : all_layouts()) {
    if (layout.backing == Backing::Buffer) continue;
    const Tensor own(ones, Device::open(), layout);
    const Tensor bound = Tensor::unbound(DType::Float32, ones.sizes(), layout);
    bound.bind(Allocation(bound.requirements()));
    bound.write(ones);
    for (const Tensor& x : {own, bound}) {
      x.resize({2, 7, 5, 6});
      EXPECT_EQ(sum_of_texels(x), 2 * 7 * 5 * 6);
    }
  }
}

TEST_P(Tensors, WhatAResizeMakesPaddingDoesNotComeBack) {
  const Tensor x(floats({4, 1, 1}, {1, 2, 3, 4}), Device::open(), kImage);
  const Tensor pairs = x.to(DType::Int64);
  for (const Tensor& tensor : {x, pairs}) {
    tensor.resize({3, 1, 1});
    tensor.resize({4, 1, 1});
    EXPECT_EQ(values_of(tensor.to(DType::Float32)), Floats({1, 2, 3, 0}));
  }
}

TEST_P(Tensors, KernelsCannotFillThePadding) {
  const Kernel fill("void main() { x_store_texel(ivec3(gl_GlobalInvocationID), ivec4(7)); }",
                    {{"x", Kernel::Use::Write}});
  const Tensor x = Tensor::empty(DType::Int32, {6, 1, 1}, kImage);
  fill.run({x}, {.threads = {2}});
  x.resize({8, 1, 1});
  EXPECT_EQ(values_of<int>(x), (std::vector{7, 7, 7, 7, 7, 7, 0, 0}));
}

TEST_P(Tensors, TakeTurnsInASharedAllocation) {
  const Sizes sizes{8, 32, 32};
  std::vector<Tensor> tensors;
  Requirements needs;
  for (const Layout layout : {Layout{}, kImage, kVolume, Layout{.packing = Packing::Channels}}) {
    tensors.push_back(Tensor::unbound(DType::Float32, sizes, layout));
    needs = needs | tensors.back().requirements();
  }
  expect_error([&] { relu(tensors[0]); }, "no memory");
  const Allocation allocation(needs);
  for (const Tensor& tensor : tensors) tensor.bind(allocation);

  // Nothing waits in between, so each use is right only if it is ordered after the one before.
  const Array array = random_array(sizes);
  const Tensor source(array);
  std::vector<Tensor> results;
  for (int round = 0; round < 12; ++round) {
    call("copy_", {tensors[round % 4], source + static_cast<double>(round)});
    results.push_back(call("mul", {tensors[round % 4], 2}, {.layout = Layout{}})[0]);
  }
  for (int round = 0; round < 12; ++round) {
    expect_near(values_of(results[round]), mapped(values_of(array), [&](float x) {
                  return (x + static_cast<float>(round)) * 2;
                }));
  }
}

TEST_P(Tensors, BuffersInOneAllocationSeeEachOthersBytes) {
  const Tensor real = Tensor::unbound(DType::Float32, {2});
  const Tensor bits = Tensor::unbound(DType::Int32, {2});
  const Allocation allocation(real.requirements() | bits.requirements());
  real.bind(allocation);
  bits.bind(allocation);
  real.write(floats({2}, {1, -2}));
  EXPECT_EQ(values_of<std::uint32_t>(bits), (std::vector{0x3f800000U, 0xc0000000U}));
}

TEST_P(Tensors, ARefusedBindChangesNothing) {
  const Array array = random_array({1000});
  const Tensor tensor(array);
  expect_error([&] { tensor.bind(Allocation({.bytes = 64})); }, "the allocation has 64");
  EXPECT_EQ(values_of(tensor), values_of(array));
  expect_error([] { Allocation({.bytes = 64, .alignment = 3}); }, "no power of two");
  expect_error([] { Allocation({.bytes = 64, .memory_types = 0}); }, "no type of memory");
  expect_error([] { Allocation({.bytes = 1LL << 50}); }, "cannot allocate");
}

TEST_P(Tensors, MemoryIsCountedReusedAndFreed) {
  constexpr std::int64_t kBytes = 1 << 20;
  const Device device = Device::open();
  const Tensor start = call("zeros", {Sizes{kBytes / 4}})[0];
  device.synchronize();
  device.trim();
  const MemoryStats before = device.memory();
  EXPECT_EQ(before.cached, 0);
  {
    Tensor x = start;
    for (int i = 0; i < 300; ++i) x = x + 1;
    const MemoryStats during = device.memory();
    EXPECT_GE(during.used, before.used + kBytes);
    EXPECT_LE(during.used + during.cached, before.used + 3 * kBytes);
    EXPECT_GE(during.reserved, during.used + during.cached);
    // Queued work still needs what the cache lets go of here.
    device.trim();
    EXPECT_EQ(values_of(x), Floats(kBytes / 4, 300));
  }
  device.synchronize();
  device.trim();
  EXPECT_EQ(device.memory().used, before.used);
}

TEST(LargeTensors, GoUpAndDownInParts) {
  // This is also beyond what one binding reaches on a software driver.
  const Array array(DType::Int32, {35'000'001});
  std::iota(array.as<int>().begin(), array.as<int>().end(), 0);
  const Array back = (Tensor(array) + 1).read();
  EXPECT_TRUE(std::ranges::equal(back.as<int>(), array.as<int>(),
                                 [](int got, int given) { return got == given + 1; }));
}

}  // namespace
}  // namespace pumice::testing
