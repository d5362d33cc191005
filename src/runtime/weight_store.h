#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "compile/setup.h"
#include "vk/gpu.h"

namespace pumice::runtime {

struct LoadedSetup {
  std::vector<gpu::ResourcePtr> memory;  ///< by region
  int shaders_compiled = 0;
};

/// A device's constants, each once, by the contents of its source and by its packing. One is freed
/// with the last program that uses it. Threads may share the store.
class WeightStore {
 public:
  explicit WeightStore(gpu::Gpu& gpu) : gpu_(gpu) {}

  /// Uploads and computes the state, and the constants that are not there yet, and waits for that.
  /// The setup is left without its graph, and so lets go of the model's file.
  LoadedSetup load(compile::Setup& setup);

 private:
  /// Fingerprints of how a region is made, and of that together with the bytes that it is made
  /// from.
  using Key = std::pair<std::string, std::string>;

  bool has_recipe(const std::string& recipe);
  /// What is stored under `key`, which is `fresh` if there was nothing.
  gpu::ResourcePtr find_or_add(const Key& key, const gpu::ResourcePtr& fresh);
  int fill_the_rest(const compile::Setup& setup, std::vector<gpu::ResourcePtr>& memory);

  gpu::Gpu& gpu_;
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<gpu::Resource>> entries_;
};

}  // namespace pumice::runtime
