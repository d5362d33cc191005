// The structs of <pumice/c.h> that several kinds of function take, and their C++ twins.
#pragma once

#include "c/handles.h"

namespace pumice::c {

DType dtype_from(std::int64_t dtype);
Sizes sizes_from(const std::int64_t* sizes, std::int32_t rank, std::string_view name);
std::pair<DType, Sizes> type_from(const pumice_tensor_type* type);
pumice_tensor_type type_of(DType dtype, const Sizes& sizes);
Layout layout_from(const pumice_layout& layout);
std::optional<Quantization> quantization_from(const pumice_quantization* quantization);
Options options_from(const pumice_option* options, std::size_t count);

/// The caller's memory, as room for elements of this type.
Array array_to_fill(DType dtype, const Sizes& sizes, pumice_dtype given, void* data,
                    std::size_t capacity);
/// The same for memory that has just those elements.
Array array_to_read(DType dtype, const Sizes& sizes, pumice_dtype given, const void* data,
                    std::size_t bytes);

}  // namespace pumice::c
