// What the PyTorch device needs beyond the public interface. The library exports it for the Python
// module alone, and this header is not installed.
#pragma once

#include <pumice/call.h>
#include <pumice/graph.h>
#include <pumice/program.h>
#include <pumice/tensor.h>

#include <array>
#include <functional>
#include <span>

namespace pumice::api {

/// A tensor that stands for its bytes, however many they are. Only the functions here may see it.
PUMICE_API Tensor allocate_bytes(const Device& device, std::int64_t bytes);
PUMICE_API std::int64_t capacity_of(const Tensor& memory);
PUMICE_API void write_bytes(const Tensor& memory, std::int64_t offset,
                            std::span<const std::byte> from);
/// Waits for all work, and throws if a call has failed.
PUMICE_API void read_bytes(const Tensor& memory, std::int64_t offset, std::span<std::byte> to);

/// A view into the bytes of a plain tensor, as an operand of call(). `strides` are in elements.
PUMICE_API Tensor strided(const Tensor& memory, std::int64_t offset, DType dtype, Sizes sizes,
                          const Sizes& strides);
/// Whether strided() has made a tensor that any function can take.
PUMICE_API bool is_row_major(const Tensor& tensor);
PUMICE_API bool is_same(const Tensor& a, const Tensor& b);

class Gathering;

/// What PyTorch settles about a call beside its arguments.
struct Conventions {
  DType default_float = DType::Float32;
  /// Each new result of this rank comes permuted so: row-major, with these axes of the operator's.
  std::span<const int> order = {};
  Gathering* gathering = nullptr;
};
/// It does not wait for shaders to compile.
PUMICE_API std::vector<Tensor> call(std::string_view name, const Arguments& arguments,
                                    const Device& device, const Conventions& conventions);
/// The calls that name the gathering share their dispatches, where the device has buffer addresses.
/// None of them may take the result of another.
PUMICE_API void call_together(const Device& device, const std::function<void(Gathering*)>& calls);

/// A program that takes all its memory from the caller and the pool, anew in each call.
PUMICE_API Program compile_borrowing(const Graph& graph, const Options& options);

/// Host memory that the GPU copies from and to by itself. It is a tensor like allocate_bytes' own.
PUMICE_API Tensor allocate_pinned(const Device& device, std::int64_t bytes);
PUMICE_API std::byte* host_address(const Tensor& pinned);
/// Queues a copy between two such tensors, of either kind.
PUMICE_API void copy_bytes(const Tensor& from, std::int64_t from_offset, const Tensor& to,
                           std::int64_t to_offset, std::int64_t bytes);

/// Has the device keep memory for steps that repeat.
PUMICE_API void keep_memory_for_repeats(const Device& device);
/// In bytes of the GPU's memory: what tensors and temporaries take, what Pumice holds in all, the
/// peaks of both, and what is free.
PUMICE_API std::map<std::string, std::int64_t> memory_of(const Device& device, bool resets_peaks);
PUMICE_API void limit_memory(const Device& device, double share);
/// The one that Device::open() takes, and then the other GPUs.
PUMICE_API std::vector<DeviceInfo> devices_by_preference();
/// What the device has done so far, by name. It waits for all work.
PUMICE_API std::map<std::string, std::int64_t> counters_of(const Device& device);

PUMICE_API void set_default_float(const Graph& graph, DType dtype);

/// A size as SymPy's srepr prints it.
PUMICE_API Size parse_size(const Graph& graph, std::string_view text,
                           const std::map<std::string, Size>& symbols);

/// The key and the counter of the random numbers of this thread's calls, until it is given nullopt.
using Draw = std::array<std::int32_t, 2>;
PUMICE_API void draw_from(std::optional<Draw> draw);
const std::optional<Draw>& current_draw();
/// The same for a graph: `words` is an int32 vector of two that are not negative.
PUMICE_API void draw_from(const Graph& graph, const Value& words);

}  // namespace pumice::api
