// What the PyTorch device needs beyond the public interface. The library exports it for the Python
// module alone, and this header is not installed.
#pragma once

#include <pumice/call.h>
#include <pumice/graph.h>
#include <pumice/tensor.h>

#include <array>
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

/// What PyTorch settles about a call beside its arguments.
struct Conventions {
  DType default_float = DType::Float32;
  /// Each new result of this rank comes permuted so: row-major, with these axes of the operator's.
  std::span<const int> order = {};
};
PUMICE_API std::vector<Tensor> call(std::string_view name, const Arguments& arguments,
                                    const Device& device, const Conventions& conventions);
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
