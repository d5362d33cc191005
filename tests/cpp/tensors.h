// Tensors from lists of numbers and back, for tests of the public interface.
#pragma once

#include <gtest/gtest.h>
#include <pumice/pumice.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

namespace pumice::testing {

using Floats = std::vector<float>;

inline std::int64_t numel(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies<>());
}

template <typename T>
Array array_of(DType dtype, const Sizes& sizes, const std::vector<T>& values) {
  return Array::copy_of(dtype, sizes, std::as_bytes(std::span(values)));
}

inline Array floats(const Sizes& sizes, const Floats& values) {
  return array_of(DType::Float32, sizes, values);
}

inline Floats random_floats(std::int64_t size) {
  thread_local std::mt19937 generator(1);
  Floats values(size);
  for (float& value : values) value = std::uniform_real_distribution<float>(-2, 2)(generator);
  return values;
}

inline Array random_array(const Sizes& sizes) { return floats(sizes, random_floats(numel(sizes))); }

template <typename T = float>
std::vector<T> values_of(const Array& array) {
  return {array.as<T>().begin(), array.as<T>().end()};
}

template <typename T = float>
std::vector<T> values_of(const Tensor& tensor) {
  return values_of<T>(tensor.read());
}

inline Floats mapped(Floats values, const std::function<float(float)>& function) {
  std::ranges::transform(values, values.begin(), function);
  return values;
}

inline void expect_near(const Floats& actual, const Floats& expected, float tolerance = 1e-5F) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i)
    ASSERT_NEAR(actual[i], expected[i], tolerance * (1 + std::abs(expected[i]))) << "at " << i;
}

inline void expect_error(const std::function<void()>& work, const std::string& part) {
  try {
    work();
    ADD_FAILURE() << "there was no error with: " << part;
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(part), std::string::npos) << error.what();
  }
}

inline std::vector<Layout> all_layouts() {
  std::vector<Layout> layouts;
  for (const Backing backing : {Backing::Buffer, Backing::Texture2D, Backing::Texture3D})
    for (const Packing packing : {Packing::Width, Packing::Height, Packing::Channels})
      layouts.push_back({backing, packing});
  return layouts;
}

inline constexpr Layout kImage{Backing::Texture2D, Packing::Channels};
inline constexpr Layout kVolume{Backing::Texture3D, Packing::Channels};

/// No other thread may read the environment meanwhile. To Pumice, an empty variable is not set.
inline void set_variable(const char* name, const char* value) {
#ifdef _WIN32
  _putenv_s(name, value);
#else
  setenv(name, value, 1);  // NOLINT(*-mt-unsafe)
#endif
}

/// Runs each test on the whole device, and again with only what Vulkan 1.1 guarantees.
class OnDevice : public ::testing::TestWithParam<const char*> {
 public:
  OnDevice() { set_variable("PUMICE_CAPS", GetParam()); }
  ~OnDevice() override { set_variable("PUMICE_CAPS", ""); }

  void TearDown() override { Device::open().synchronize(); }
};

// NOLINTBEGIN(*-macro-parentheses): the argument is a name
#define PUMICE_SUITE(name)                                           \
  using name = OnDevice;                                             \
  INSTANTIATE_TEST_SUITE_P(, name, ::testing::Values("", "minimal"), \
                           [](const auto& run) { return run.index == 0 ? "all" : "minimal"; })
// NOLINTEND(*-macro-parentheses)

}  // namespace pumice::testing
