#include "tensors.h"

namespace pumice::testing {
namespace {

PUMICE_SUITE(UserKernels);

using enum Kernel::Use;

Kernel axpy() {
  return {R"(#version 450
    void main() {
      int i = int(gl_GlobalInvocationID.x);
      y_store_flat(i, y_load_flat(i) + p0 * x_load_flat(i));
    })",
          {{"x"}, {"y", ReadWrite}}};
}

Kernel swap_channels() {
  return {R"(void main() {
      ivec3 at = ivec3(gl_GlobalInvocationID);
      to_store_texel(at, to_load_texel(at) + from_load_texel(from_extents() - 1 - at).wzyx);
    })",
          {{"from", Read, kVolume}, {"to", ReadWrite, kVolume}},
          {4, 4, 2}};
}

TEST_P(UserKernels, ReadEveryLayoutAndAreOrderedWithOperators) {
  const Array array = random_array({2, 5, 3, 7});
  for (const Layout layout : all_layouts()) {
    const Tensor x(array, Device::open(), layout);
    const Tensor y = call("mul", {x, 10}, {.layout = Layout{.packing = layout.packing}})[0];
    for (const float factor : {0.5F, 3.0F})
      axpy().run({x, y}, {.threads = {210}, .push = {{"p0", factor}}});
    expect_near(values_of(-y), mapped(values_of(array), [](float v) { return v * -13.5F; }));
  }
}

TEST_P(UserKernels, TakeOneTensorTwice) {
  const Tensor x(floats({2}, {1, 2}));
  axpy().run({x, x}, {.threads = {2}, .push = {{"p0", 2.0F}}});
  EXPECT_EQ(values_of(x), Floats({3, 6}));
}

TEST_P(UserKernels, WorkOnTexels) {
  const Tensor from(floats({4, 1, 2}, {1, 2, 3, 4, 5, 6, 7, 8}), Device::open(), kVolume);
  const Tensor to = from * 100;
  swap_channels().run({from, to}, {.threads = {2, 1, 1}});
  EXPECT_EQ(values_of(to), Floats({108, 207, 306, 405, 504, 603, 702, 801}));
  expect_error([&] { swap_channels().run({from.to(kImage), to}, {.threads = {1}}); },
               "needs from in another layout");
}

TEST_P(UserKernels, AreGivenSizesConstantsAndBlocks) {
  const Kernel kernel(R"(
    shared int scratch[WIDTH];
    bool is_nan(float x) { return x != x; }
    void main() {
      scratch[0] = WIDTH;
      int facts[] = {x_rank, x_size(0), x_size(-1), x_stride(0), x_stride(1), x_numel(),
                     x_extents().x, thread_count().x, x_load(1, 2), x_load(2, 0), x_load(0, -1),
                     a, int(b >> 28), int(c * 4), int(d), scratch[0], int(B), int(C * 2), int(D),
                     int(shift.y), steps[1].x, last, int(is_nan(c))};
      for (int i = -1; i < 99; ++i) out_store(i, facts[clamp(i, 0, facts.length() - 1)]);
    })",
                      {{"x"}, {"out", Write}}, {1, 1, 1});
  const Tensor x(array_of<std::int8_t>(DType::Int8, {2, 3}, {1, 2, 3, 4, 5, -6}), Device::open(),
                 {Backing::Texture2D, Packing::Width});
  const Tensor out = Tensor::empty(DType::Int16, {23});
  const struct {
    std::array<float, 4> shift{0, 41, 0, 0};
    std::array<int, 8> steps{0, 0, 0, 0, 42};
  } block;
  for (const int last : {43, 44}) {
    kernel.run({x, out},
               {.threads = {1},
                .push = {{"a", -7}, {"b", 0xf0000000U}, {"c", 1.25F}, {"d", true}},
                .specialization = {{"WIDTH", last}, {"B", 9U}, {"C", 2.5F}, {"D", false}},
                .uniforms = {{"vec4 shift; ivec4 steps[2];", std::as_bytes(std::span(&block, 1))},
                             {"int last;", std::as_bytes(std::span(&last, 1))}}});
    EXPECT_EQ(values_of<int>(out.to(DType::Int32)),
              (std::vector{2,  2, 3, 4,    1, 6, 1, 1,  -6, 0,    0, -7,
                           15, 5, 1, last, 9, 5, 0, 41, 42, last, 0}));
  }
}

TEST_P(UserKernels, AreNodesOfGraphs) {
  const Kernel ramp(
      "void main() { int i = int(gl_GlobalInvocationID.x); y_store(i, i * n + base); }",
      {{"y", Write}});
  const float base = 0.5;
  const Graph graph;
  const Size length = graph.dimension(1, 100);
  const Value x = graph.input("x", DType::Float32, {length});
  const Value y = graph.call("empty_like", {x})[0];
  graph.run(ramp, {y},
            {.threads = {length},
             .push = {{"n", length}},
             .uniforms = {{"float base;", std::as_bytes(std::span(&base, 1))}}});
  graph.output(y);
  graph.run(axpy(), {relu(x), y}, {.threads = {length}, .push = {{"p0", 10.0F}}});
  graph.output(y + 1);
  for (const Storage storage : {Storage::Buffer, Storage::Texture}) {
    const Program program = graph.compile({.precision = Precision::Fp16, .storage = storage});
    const std::vector<Array> three = program.run({floats({3}, {1, -1, 2})});
    EXPECT_EQ(values_of(three[0]), Floats({0.5, 3.5, 6.5}));
    EXPECT_EQ(values_of(three[1]), Floats({11.5, 4.5, 27.5}));
    EXPECT_EQ(values_of(program.run({floats({1}, {3})})[1]), Floats{31.5});
  }
}

TEST_P(UserKernels, GetTheirLayoutsInGraphsAndAddedOperators) {
  const std::string name = std::string("test::swap") + GetParam();
  register_operator(name + "(self)", [](const Graph& graph, const Arguments& arguments) {
    const Value to = graph.call("ones", {{4, 1, 1}})[0];
    graph.run(swap_channels(), {arguments[0].value(), to}, {.threads = {1, 1, 1}});
    return std::vector{to};
  });
  const Array array = floats({4, 1, 1}, {1, 2, 3, 4});
  EXPECT_EQ(values_of(call(name, {Tensor(array)})[0]), Floats({5, 4, 3, 2}));
  const Graph graph;
  graph.output(graph.call(name, {graph.constant(array)})[0]);
  const Program program = graph.compile();
  for (int run = 0; run < 2; ++run)
    EXPECT_EQ(values_of(program.run(std::vector<Array>{})[0]), Floats({5, 4, 3, 2}));
}

TEST_P(UserKernels, ErrorsGiveTheUsersLine) {
  const Tensor x(random_array({4}));
  const auto run = [&](const std::string& glsl, const Launch& launch = {.threads = {1}}) {
    Kernel(glsl, {{"x"}}).run({x}, launch);
  };
  expect_error([&] { run("#version 450\n\nvoid main() {\n  oops = 1;\n}"); }, "source:4: 'oops'");
  expect_error([&] { run("void main() {\r\n x_store(0, 1.0);\r\n}"); }, "source:2: 'x_store'");
  expect_error([&] { run("void other() {}"); }, "entry point");
  EXPECT_NO_THROW(run("\xEF\xBB\xBF#version 450\r\nvoid main() {}\r\n"));
  const int word = 0;
  expect_error(
      [&] {
        run("void main() { float w = v.w; }",
            {.threads = {1}, .uniforms = {{"vec4 v;", std::as_bytes(std::span(&word, 1))}}});
      },
      "uniforms[0] take 16 bytes, but it has 4");
  expect_error([&] { run("void main() {}", {}); }, "1 to 3 axes");
  expect_error([&] { run("void main() {}", {.threads = {1, 1 << 20}}); }, "threads along y");
  expect_error([&] { run("void main() {}", {.threads = {1}, .push = {{"a;b", 1}}}); }, "'a;b'");
  Launch crowded{.threads = {1}};
  for (int i = 0; i < 40; ++i) crowded.push.push_back({"n" + std::to_string(i), i});
  expect_error([&] { run("void main() {}", crowded); }, "push constants");
  expect_error([&] { Kernel("void main() {}", {{"x"}}, {64, 64, 1}).run({x}, {.threads = {1}}); },
               "too large");
  expect_error([&] { axpy().run({x}, {.threads = {1}}); }, "takes 2 tensors");
}

/// Runs a shader that writes to `y`, eagerly or as a node of a graph.
Floats run_on_two(const std::string& glsl, Launch launch = {}, bool in_graph = false) {
  const Kernel kernel(glsl, {{"y", ReadWrite}}, {2, 1, 1});
  const Array array = floats({2}, {1, 2});
  launch.threads = {2};
  if (!in_graph) {
    const Tensor y(array);
    kernel.run({y}, launch);
    return values_of(y);
  }
  const Graph graph;
  const Value y = graph.input("y", DType::Float32, {2}) + 0;
  graph.run(kernel, {y}, launch);
  graph.output(y);
  return values_of(graph.compile().run({array})[0]);
}

TEST_P(UserKernels, HaveNoBindingsOrPushConstantsOfTheirOwn) {
  for (const bool in_graph : {false, true}) {
    const auto refused = [&](const std::string& declaration, const char* value, const char* why) {
      const std::string glsl = declaration + "\nvoid main() { y_store(0, " + value + "); }";
      expect_error([&] { run_on_two(glsl, {}, in_graph); }, why);
    };
    refused("layout(binding = 5) buffer Own { float v[]; };", "v[0]", "Own at set 0, binding 5");
    refused("layout(binding = 0) buffer Own { float v[]; };", "v[1]", "Own at set 0, binding 0");
    refused("layout(set = 1, binding = 0) uniform Own { float v; } o[2];", "o[1].v", "set 1");
    refused("layout(binding = 1) uniform sampler2D s;", "texelFetch(s, ivec2(0), 0).x", "s at set");
    refused("layout(binding = 1, r32f) uniform image2D unused;", "1.0", "unused at set");
    refused("layout(push_constant) uniform Own { float v; };", "v", "push");
  }
  const float word = 0;
  const Launch::Block two{"float a; };\nlayout(binding = 9) uniform More { float b;",
                          std::as_bytes(std::span(&word, 1))};
  expect_error([&] { run_on_two("void main() { y_store(0, b); }", {.uniforms = {two}}); }, "More");
}

TEST_P(UserKernels, KeepTheirWorkgroup) {
  const std::string body = " void main() { y_store(0, float(gl_WorkGroupSize.x)); }";
  EXPECT_EQ(run_on_two("layout(local_size_x = 2) in;" + body), Floats({2, 2}));
  EXPECT_THROW(run_on_two("layout(local_size_x = 4) in;" + body), Error);
  EXPECT_THROW(
      run_on_two("layout(local_size_x_id = 0) in;" + body, {.specialization = {{"N", 1 << 20}}}),
      Error);
}

TEST_P(UserKernels, SharedMemoryMustFit) {
  const auto run = [](const std::string& declaration, int length) {
    return run_on_two(declaration + R"(
        void main() {
          s[gl_LocalInvocationIndex].x = y_load(int(gl_LocalInvocationIndex));
          barrier();
          y_store(int(gl_LocalInvocationIndex), s[1 - gl_LocalInvocationIndex].x);
        })",
                      {.specialization = {{"N", length}}});
  };
  // Every device has 16,384 bytes.
  EXPECT_EQ(run("shared vec4 s[N * 2];", 512), Floats({2, 1}));
  EXPECT_EQ(run("shared vec2 s[N > 4 ? uint(N) / 2u : gl_WorkGroupSize.x];", 1), Floats({2, 1}));
  expect_error([&] { run("shared vec4 s[N * 2];", 1 << 16); }, "2097152 bytes of shared memory");
  expect_error([&] { run("shared vec3 s[1 << 28];", 1); }, "4294967296 bytes of shared memory");
  expect_error([&] { run("struct S { float x; mat3 m; bool b[3]; }; shared S s[N];", 100'000); },
               "8000000 bytes of shared memory");
  expect_error([&] { run("shared vec4 s[N - 1];", 1); }, "the length 0");
  expect_error([&] { run("shared vec4 s[N];", -4); }, "the length -4");
}

TEST_P(UserKernels, AnInvocationsArraysMustFit) {
  const auto run = [](int length) {
    return run_on_two(R"(void main() {
        float own[N];
        int i = int(gl_LocalInvocationIndex);
        for (int k = 1; k <= 2; ++k) own[N - k - i] = k * y_load(i);
        y_store(i, own[N - 2]);
      })",
                      {.specialization = {{"N", length}}});
  };
  EXPECT_EQ(run(64), Floats({2, 2}));
  expect_error([&] { run(1 << 26); }, "268435456 bytes in each invocation");
}

TEST_P(UserKernels, UseOnlyWhatTheDeviceHasEnabled) {
  const auto with = [](const std::string& extension, const std::string& rest) {
    return run_on_two("#extension " + extension + " : require\n" + rest);
  };
  expect_error(
      [&] {
        with("GL_EXT_shader_realtime_clock",
             "void main() { y_store(0, float(clockRealtime2x32EXT().x)); }");
      },
      "the extension SPV_KHR_shader_clock");
  expect_error(
      [&] { with("GL_NV_shader_sm_builtins", "void main() { y_store(0, float(gl_SMCountNV)); }"); },
      "the capability ShaderSMBuiltinsNV");
  EXPECT_EQ(with("GL_KHR_shader_subgroup_basic", "void main() { y_store(0, gl_NumSubgroups); }"),
            Floats({1, 2}));

  const std::vector<std::string>& features = Device::open().info().features;
  const auto in_double = [] {
    return run_on_two("void main() { y_store(0, float(double(y_load(1)) * 3)); }");
  };
  if (std::ranges::count(features, "float64") != 0)
    EXPECT_EQ(in_double(), Floats({6, 2}));
  else
    expect_error(in_double, "the capability Float64");
  const auto in_int16 = [&] {
    return with("GL_EXT_shader_explicit_arithmetic_types_int16",
                "void main() { y_store(0, float(int16_t(y_load(1)) << 14)); }");
  };
  if (std::ranges::count(features, "float16") != 0)
    EXPECT_EQ(in_int16(), Floats({-32768, 2}));
  else
    EXPECT_THROW(in_int16(), UnsupportedError);
  EXPECT_THROW(with("GL_KHR_cooperative_matrix", R"(
      #extension GL_KHR_memory_scope_semantics : require
      #pragma use_vulkan_memory_model
      void main() {
        coopmat<float, gl_ScopeSubgroup, 5, 7, gl_MatrixUseAccumulator> m =
            coopmat<float, gl_ScopeSubgroup, 5, 7, gl_MatrixUseAccumulator>(y_load(0));
        y_store(0, m[0]);
      })"),
               UnsupportedError);
}

}  // namespace
}  // namespace pumice::testing
