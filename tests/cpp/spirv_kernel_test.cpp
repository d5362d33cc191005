// Kernels that come as SPIR-V, and the workgroup of a launch.
#include "tensors.h"
#include "vk/glsl.h"

namespace pumice::testing {
namespace {

PUMICE_SUITE(SpirvKernels);

using enum Kernel::Use;

std::vector<std::uint32_t> compiled(const std::string& glsl) {
  return gpu::compile_glsl({.glsl = "#version 450\n" + glsl}, false);
}

Kernel affine(Kernel::Use use_of_y = Write) {
  return Kernel::from_spirv(compiled(R"(
      layout(local_size_x_id = 3) in;
      layout(constant_id = 900) const bool NEGATES = false;
      layout(constant_id = 7) const float SHIFT = 0;
      layout(binding = 0) buffer X { float x[]; };
      layout(binding = 1) buffer Y { float y[]; };
      layout(binding = 2) uniform Block { vec4 unused; float factors[2]; };
      layout(push_constant) uniform Push { uint size; int which; };
      void main() {
        uint i = gl_GlobalInvocationID.x;
        if (i < size) y[i] = (NEGATES ? -x[i] : x[i]) * factors[which] + SHIFT + gl_WorkGroupSize.x;
      })"),
                            {{"x"}, {"y", use_of_y}});
}

constexpr std::array<float, 9> kBlock{0, 0, 0, 0, 2, 0, 0, 0, 4};

Launch launch_of(std::int32_t size) {
  return {.threads = {size},
          .push = {{"", size}, {"", 1}},
          .uniforms = {{"", std::as_bytes(std::span(kBlock))}}};
}

TEST_P(SpirvKernels, TakeTheirConstantsInOrderAndAWorkgroupForEachLaunch) {
  const Tensor x(floats({3}, {1, 2, 3}));
  const Tensor y = Tensor::empty(DType::Float32, {3});
  const Kernel kernel = affine();
  Launch launch = launch_of(3);
  kernel.run({x, y}, launch);
  EXPECT_EQ(values_of(y), Floats({5, 9, 13}));
  launch.specialization = {{"", 0.5F}, {"", true}};
  for (const int threads : {2, 32}) {
    launch.workgroup = {threads, 1, 1};
    kernel.run({x, y}, launch);
    EXPECT_EQ(values_of(y - threads), Floats({-3.5, -7.5, -11.5}));
  }
  kernel.run({x, x}, launch_of(2));
  EXPECT_EQ(values_of(x), Floats({5, 9, 3}));

  const Graph graph;
  const Value in = graph.input("x", DType::Float32, {3});
  const Value out = in * 0;
  graph.run(kernel, {in + 1, out}, launch_of(3));
  graph.output(-out);
  EXPECT_EQ(values_of(graph.compile().run({x})[0]), Floats({-25, -41, -17}));
}

TEST_P(SpirvKernels, ReadTexturesInEachWay) {
  const Kernel kernel = Kernel::from_spirv(compiled(R"(
      #extension GL_EXT_samplerless_texture_functions : require
      layout(local_size_x = 2) in;
      layout(binding = 0, rgba32f) writeonly uniform image3D y;
      layout(binding = 1) uniform sampler3D a;
      layout(binding = 2) uniform texture3D b;
      layout(binding = 3, rgba32f) uniform image3D c;
      void main() {
        ivec3 at = ivec3(gl_GlobalInvocationID);
        imageStore(y, at, texelFetch(a, at, 0) + 10 * texelFetch(b, at, 0) + 100 * imageLoad(c, at));
      })"),
                                           {{"y", Write}, {"a"}, {"b"}, {"c"}, {"unused"}});
  const Array array = random_array({4, 3, 2});
  const Tensor x(array, Device::open(), kVolume);
  const Tensor y = Tensor::empty(DType::Float32, {4, 3, 2}, kVolume);
  kernel.run({y, x, -x, x, x}, {.threads = {2, 3}});
  expect_near(values_of(y), mapped(values_of(array), [](float v) { return v * 91; }));
  expect_error([&] { kernel.run({y, x.to(kImage), x, x, x}, {.threads = {1}}); },
               "declares a as sampler3D");
  expect_error([&] { kernel.run({y.to(DType::Float16), x, x, x, x}, {.threads = {1}}); },
               "rgba16f image3D");
  expect_error([&] { kernel.run({y, x.to(Layout{}), x, x, x}, {.threads = {1}}); },
               "is for buffer");
}

TEST_P(SpirvKernels, MustFitWhatTheyAreGiven) {
  const Tensor x(floats({3}, {1, 2, 3}));
  const auto refused = [&](const std::function<void(Launch&)>& change, const char* why) {
    Launch launch = launch_of(3);
    change(launch);
    expect_error([&] { affine().run({x, x}, launch); }, why);
  };
  refused([](Launch& launch) { launch.push.pop_back(); }, "push constants take 8 bytes");
  refused([](Launch& launch) { launch.uniforms.clear(); }, "the binding 2 in set 0");
  refused([](Launch& launch) { launch.uniforms[0].bytes = launch.uniforms[0].bytes.first(32); },
          "take 36 bytes");
  refused([](Launch& launch) { launch.specialization.resize(3); }, "the shader has 2");
  refused([](Launch& launch) { launch.workgroup = {1, 2, 1}; }, "local_size_y_id");
  refused([](Launch& launch) { launch.workgroup = {0, 1, 1}; }, "cannot be 0 x 1 x 1");
  refused([](Launch& launch) { launch.workgroup = {50'000, 1, 1}; }, "too large");
  expect_error([&] { affine(Read).run({x, x}, launch_of(3)); }, "writes to y");

  const auto run = [&](const std::string& glsl) {
    Kernel::from_spirv(compiled(glsl), {{"x", ReadWrite}}).run({x}, {.threads = {1}});
  };
  expect_error(
      [&] { run("layout(binding = 0) buffer X { float x[99]; }; void main() { x[0] = 1; }"); },
      "396 bytes");
  expect_error(
      [&] { run("layout(binding = 0) buffer X { float v; } x[2]; void main() { x[1].v = 1; }"); },
      "not one buffer");
  expect_error([&] { run("shared vec4 s[1 << 20]; void main() { s[0].x = 1; }"); },
               "shared memory");
  EXPECT_EQ(values_of(x), Floats({1, 2, 3}));
}

TEST(SpirvKernel, WithDamagedWordsIsAnError) {
  const std::vector<std::uint32_t> words =
      compiled("layout(binding = 0) buffer X { float x[]; }; void main() { x[0] = 1; }");
  const auto from = [](std::span<const std::uint32_t> some) { Kernel::from_spirv(some, {{"x"}}); };
  expect_error([&] { from({}); }, "null");
  expect_error([&] { from(std::span(words).subspan(1)); }, "not SPIR-V");
  for (std::size_t size = 0; size < words.size(); ++size)
    EXPECT_THROW(from(std::span(words).first(size)), Error);
  std::mt19937 generator(5);
  int refusals = 0;
  for (int round = 0; round < 300; ++round) {
    std::vector<std::uint32_t> damaged = words;
    damaged[generator() % words.size()] ^= 1U << (generator() % 20);
    try {
      from(damaged);
    } catch (const Error&) {
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 150);
}

TEST_P(SpirvKernels, AndThoseInGlslTakeAWorkgroupForEachLaunch) {
  const Kernel kernel(
      "void main() { y_store(int(gl_GlobalInvocationID.x), float(gl_WorkGroupID.x)); }",
      {{"y", Write}});
  const Tensor y = Tensor::empty(DType::Float32, {5});
  kernel.run({y}, {.threads = {5}, .workgroup = {{2, 1, 1}}});
  EXPECT_EQ(values_of(y), Floats({0, 0, 1, 1, 2}));
  kernel.run({y}, {.threads = {5}});
  EXPECT_EQ(values_of(y), Floats(5, 0));
}

}  // namespace
}  // namespace pumice::testing
