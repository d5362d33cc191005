#pragma once

#include <pumice/device.h>
#include <pumice/export.h>
#include <pumice/handle.h>
#include <pumice/tensor.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace pumice {

enum class Precision : std::uint8_t {
  Native,  ///< the model's own dtypes
  Fp16,    ///< fp16 storage with fp32 accumulators; inputs and outputs keep their declared dtypes
  Bf16,    ///< the same with bfloat16, which has the range of fp32 and less precision than fp16
};

enum class Storage : std::uint8_t {
  Auto,
  Buffer,
  Texture,  ///< textures wherever the tensor and the kernel allow
};

/// How the weights of linear layers and embeddings are kept.
enum class Weights : std::uint8_t {
  Unchanged,
  Int8,  ///< with a scale for each output channel
  Int4,  ///< with a scale and a zero point for each 32 weights
};

/// How a language model keeps its keys and values.
enum class KvCache : std::uint8_t {
  Native,
  Int8,  ///< with a scale for each 32 of a head
};

struct PUMICE_API Options {
  std::string device;  ///< as for Device::open()
  Precision precision = Precision::Native;
  Storage storage = Storage::Auto;
  Weights weights = Weights::Unchanged;
  bool tune = false;   ///< times the tilings of each matmul on this GPU, and remembers the winners
  std::string method;  ///< of a .pte file; by default "forward", or its only one
  std::string data;    ///< the .ptd file of a .pte, or a folder of them; by default those beside it
  KvCache kv_cache = KvCache::Native;  ///< of a language model
  std::int64_t max_batch = 1;          ///< the sequences that a language model decodes together

  /// Sets an option by the name and value that the command line uses: set("precision", "fp16").
  Options& set(std::string_view name, std::string_view value);
};

/// One input or output of a program.
struct TensorInfo {
  std::string name;
  DType dtype = DType::Float32;
  Sizes sizes;           ///< a dynamic size is given as a small valid example
  std::string shape;     ///< as text, with the names of the dynamic sizes: "[s0, 3, 224, 224]"
  bool mutated = false;  ///< for an input, whether the model writes to it
};

/// Figures for the plan that ran last, or before any call for the example sizes.
struct Stats {
  std::int64_t dispatches = 0;
  std::int64_t barriers = 0;
  std::int64_t arena_bytes = 0;       ///< memory for all but what stays in the caller's tensors
  std::int64_t peak_live_bytes = 0;   ///< the least that the arena could be
  std::int64_t weight_bytes = 0;      ///< with the state, and with what other programs share
  std::int64_t shaders_compiled = 0;  ///< since loading; shaders found in a cache do not count
};

struct DispatchTime {
  std::string kernel;  ///< the kernel, its problem size and its tile
  std::string source;  ///< the operator and its place in the model
  double microseconds = 0;
  double flops = 0;
  double bytes = 0;  ///< of the tensors read and written
  // As the driver tells them. Both are 0 if it does not.
  int registers = 0;  ///< 32-bit words of each thread
  int spills = 0;     ///< in the driver's own unit
};

/// A compiled model with its weights on a GPU. Calls from several threads take turns.
class PUMICE_API Program {
 public:
  /// Loads a .pt2 file as written by torch.export.save, or ExecuTorch's .pte.
  static Program load(const std::filesystem::path& path, const Options& options = {});
  /// The same on a device that is open already, in place of `options.device`.
  static Program load(const std::filesystem::path& path, const Device& device,
                      const Options& options = {});

  /// Loads the contents of such a file, which may be freed as soon as this returns.
  static Program load(std::span<const std::byte> contents, const Options& options = {});
  static Program load(std::span<const std::byte> contents, const Device& device,
                      const Options& options = {});

  /// Loads several methods of a .pte file, or all if `names` is empty. They share their weights and
  /// the state that the file has them share, such as a KV cache, and their calls take turns.
  static std::map<std::string, Program> load_methods(const std::filesystem::path& path,
                                                     const std::vector<std::string>& names = {},
                                                     const Options& options = {});
  static std::map<std::string, Program> load_methods(const std::filesystem::path& path,
                                                     const std::vector<std::string>& names,
                                                     const Device& device,
                                                     const Options& options = {});

  /// Queues a call and returns without waiting. A later call never changes these outputs. Inputs
  /// may have any layout, and outputs are row-major buffers.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;
  /// The same into tensors or views of any layout, which have the dtypes and sizes of the results.
  void run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) const;

  /// Uploads, runs and downloads in one submission, and waits for it.
  std::vector<Array> run(const std::vector<Array>& inputs) const;

  /// The median GPU time of each dispatch, each run on its own, over `repeats` calls. They
  /// work on a copy of the buffers that the model changes.
  std::vector<DispatchTime> profile(const std::vector<Array>& inputs, int repeats = 10) const;

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const Device& device() const;
  Stats stats() const;

  /// Inputs, outputs, operators, plan and memory, as text for people.
  std::string describe() const;
  /// The plan's dispatches and the flow of data between them, in Graphviz's DOT language.
  std::string draw() const;

  /// How the flat inputs and outputs nest in the Python model, as JSON. See docs/architecture.md.
  const std::string& calling_convention() const;

  struct Impl;

 private:
  friend struct Access;
  explicit Program(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::Handle<Impl, "Program"> impl_;
};

}  // namespace pumice
