#include <cmath>

#include "api/eager.h"
#include "builder/common.h"
#include "runtime/transfer.h"

namespace pumice::api {
namespace {

/// The argument at `position`, or the one with that name.
const Argument& argument(const Arguments& arguments, std::size_t position, std::string_view name) {
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  if (found != arguments.end()) return *found;
  if (position >= arguments.size() || !arguments[position].name().empty())
    fail("the argument {} is missing", name);
  return arguments[position];
}

const Tensor& tensor_in(const Argument& argument) {
  const auto* tensor = std::get_if<Tensor>(&argument.held());
  if (tensor == nullptr) fail("an argument must be a tensor");
  return *tensor;
}

/// The host keeps the parameters, so those in a tensor are read back.
float number_in(const Argument& argument) {
  const auto* tensor = std::get_if<Tensor>(&argument.held());
  if (tensor == nullptr) return static_cast<float>(argument.real());
  return reshape(tensor->to(DType::Float32), Sizes{}).read().as<float>()[0];
}

Quantization per_tensor(const Argument& dtype, const Argument& scale, const Argument& zero_point) {
  const float zero = number_in(zero_point);
  if (!(std::abs(zero) <= 0x1p24F) || zero != std::floor(zero))
    fail("{} cannot be a zero point", zero);
  return {dtype.dtype(), {number_in(scale)}, {static_cast<std::int32_t>(zero)}};
}

}  // namespace

Quantized::Quantized(gpu::Gpu& gpu, Quantization given) : parameters(std::move(given)) {
  const auto& [dtype, scales, zero_points, axis] = parameters;
  if (dtype != DType::Int8 && dtype != DType::UInt8 && dtype != DType::Int32)
    unsupported("a quantized tensor is int8, uint8 or int32, not {}", dtype);
  if (scales.size() != zero_points.size())
    fail("there are {} scales, but {} zero points", scales.size(), zero_points.size());
  if (!axis && scales.size() != 1) fail("there are {} scales, but no axis", scales.size());
  for (const float scale : scales)
    if (!(scale > 0) || !std::isnormal(scale)) fail("{} cannot be a scale", scale);
  const int lowest = dtype == DType::Int8 ? -128 : 0;
  constexpr std::int32_t kExactInFloat = 1 << 24;
  for (const std::int32_t zero : zero_points) {
    if (dtype != DType::Int32 && (zero < lowest || zero > lowest + 255))
      fail("the zero point {} is no {}", zero, dtype);
    if (zero < -kExactInFloat || zero > kExactInFloat)
      unsupported("the zero point is {}, and the limit is {} either way", zero, kExactInFloat);
  }
  if (!axis) return;
  std::vector<float> rows = scales;
  for (const float scale : scales) rows.push_back(1 / scale);
  for (const std::int32_t zero : zero_points) rows.push_back(static_cast<float>(zero));
  const auto bytes = std::as_bytes(std::span(rows));
  table = {gpu.memory().pooled(std::ssize(bytes), gpu::Heap::Device), 0, std::ssize(bytes)};
  runtime::upload(gpu, bytes, table);
}

void Quantized::check_fits(DType dtype, const Sizes& sizes) const {
  if (dtype != parameters.dtype)
    fail("the tensor is {}, but its quantization is for {}", dtype, parameters.dtype);
  if (!parameters.axis) return;
  if (sizes.empty()) fail("a tensor of rank 0 has no axis to be quantized along");
  const int64_t channels = sizes[ops::wrap_axis(*parameters.axis, count(sizes))];
  if (channels != std::ssize(parameters.scales))
    fail("there are {} scales for an axis of size {}", parameters.scales.size(), channels);
}

std::optional<Tensor> call_on_quantized_type(std::string_view name, const Arguments& arguments,
                                             Placement placement) {
  for (const std::string_view prefix : {"aten::", "aten."})
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  name = name.substr(0, name.find('.'));
  const auto at = [&](std::size_t position, std::string_view parameter) -> const Argument& {
    return argument(arguments, position, parameter);
  };
  if (name == "dequantize")
    return call("_to_copy", {tensor_in(at(0, "self")), DType::Float32}, placement)[0];
  if (name == "quantize_per_tensor") {
    placement.quantization = per_tensor(at(3, "dtype"), at(1, "scale"), at(2, "zero_point"));
    return call("clone", {tensor_in(at(0, "self"))}, placement)[0];
  }
  if (name != "_empty_affine_quantized") return {};
  const auto keyword = [&](std::string_view parameter, const Argument& otherwise) {
    const auto found = std::ranges::find(arguments, parameter, &Argument::name);
    return found == arguments.end() ? otherwise : *found;
  };
  placement.quantization =
      per_tensor(at(1, "dtype"), keyword("scale", 1), keyword("zero_point", 0));
  return call("zeros", {at(0, "size")}, placement)[0];
}

}  // namespace pumice::api
