// The common operators, for a Tensor or for a Value. They follow PyTorch's functions of that name.
#pragma once

#include <pumice/call.h>
#include <pumice/error.h>
#include <pumice/graph.h>

#include <concepts>
#include <type_traits>

namespace pumice {

template <typename T>
concept TensorLike = std::same_as<T, Tensor> || std::same_as<T, Value>;

namespace detail {

inline Tensor one(const Tensor& /*like*/, std::string_view name, const Arguments& arguments) {
  return std::move(call(name, arguments)[0]);
}
inline Value one(const Value& like, std::string_view name, const Arguments& arguments) {
  return like.graph().call(name, arguments)[0];
}

template <typename T>
concept Number = std::is_arithmetic_v<T>;

}  // namespace detail

#define PUMICE_ARITHMETIC(symbol, name)                       \
  template <TensorLike T>                                     \
  T operator symbol(const T& x, const Argument& other) {      \
    return detail::one(x, name ".Tensor", {x, other});        \
  }                                                           \
  template <detail::Number N, TensorLike T>                   \
  T operator symbol(N number, const T& x) {                   \
    return detail::one(x, name ".Tensor", {number, x});       \
  }                                                           \
  template <TensorLike T>                                     \
  T operator symbol## = (const T& x, const Argument& other) { \
    detail::one(x, name "_.Tensor", {x, other});              \
    return x;                                                 \
  }
PUMICE_ARITHMETIC(+, "add")
PUMICE_ARITHMETIC(-, "sub")
PUMICE_ARITHMETIC(*, "mul")
PUMICE_ARITHMETIC(/, "div")
#undef PUMICE_ARITHMETIC

template <TensorLike T>
T operator-(const T& x) {
  return detail::one(x, "neg", {x});
}

#define PUMICE_UNARY(name)             \
  template <TensorLike T>              \
  T name(const T& x) {                 \
    return detail::one(x, #name, {x}); \
  }
PUMICE_UNARY(abs)
PUMICE_UNARY(exp)
PUMICE_UNARY(log)
PUMICE_UNARY(sqrt)
PUMICE_UNARY(tanh)
PUMICE_UNARY(sigmoid)
PUMICE_UNARY(relu)
PUMICE_UNARY(gelu)
PUMICE_UNARY(silu)
#undef PUMICE_UNARY

template <TensorLike T>
T clamp(const T& x, const Argument& lowest, const Argument& highest) {
  return detail::one(x, "clamp", {x, lowest, highest});
}

template <TensorLike T>
T where(const T& condition, const Argument& yes, const Argument& no) {
  return detail::one(condition, "where.self", {condition, yes, no});
}

template <TensorLike T>
T matmul(const T& a, const Argument& b) {
  return detail::one(a, "matmul", {a, b});
}

template <TensorLike T>
T linear(const T& x, const Argument& weight, const Argument& bias = {}) {
  return detail::one(x, "linear", {x, weight, bias});
}

struct Convolution {
  Sizes stride = {1};
  Sizes padding = {0};
  Sizes dilation = {1};
  std::int64_t groups = 1;
};

template <TensorLike T>
T conv2d(const T& x, const Argument& weight, const Argument& bias = {},
         const Convolution& how = {}) {
  return detail::one(x, "conv2d.default",
                     {x, weight, bias, how.stride, how.padding, how.dilation, how.groups});
}

template <TensorLike T>
T max_pool2d(const T& x, const Sizes& window, const Sizes& stride = {},
             const Sizes& padding = {0}) {
  return detail::one(x, "max_pool2d", {x, window, stride, padding});
}

template <TensorLike T>
T softmax(const T& x, int axis) {
  return detail::one(x, "softmax.int", {x, axis});
}

/// Over the last axis.
template <TensorLike T>
T layer_norm(const T& x, const Argument& weight = {}, const Argument& bias = {},
             double epsilon = 1e-5) {
  const auto& sizes = x.sizes();
  const Argument last = sizes.empty() ? Argument(Sizes{}) : Argument(std::vector{sizes.back()});
  return detail::one(x, "layer_norm", {x, last, weight, bias, epsilon});
}

/// No axes means all of them.
template <TensorLike T>
T sum(const T& x, const Sizes& axes = {}, bool keepdim = false) {
  return detail::one(x, "sum.dim_IntList", {x, axes, keepdim});
}

template <TensorLike T>
T mean(const T& x, const Sizes& axes = {}, bool keepdim = false) {
  return detail::one(x, "mean.dim", {x, axes, keepdim});
}

template <TensorLike T>
T argmax(const T& x, int axis) {
  return detail::one(x, "argmax", {x, axis});
}

template <TensorLike T>
T reshape(const T& x, const Argument& sizes) {
  return detail::one(x, "reshape", {x, sizes});
}

template <TensorLike T>
T permute(const T& x, const Sizes& order) {
  return detail::one(x, "permute", {x, order});
}

template <TensorLike T>
T repeat(const T& x, const Argument& counts) {
  return detail::one(x, "repeat", {x, counts});
}

template <TensorLike T>
T cat(const std::vector<T>& parts, int axis = 0) {
  if (parts.empty()) throw Error("cat needs at least one tensor");
  return detail::one(parts[0], "cat", {parts, axis});
}

template <TensorLike T>
T cat(std::initializer_list<T> parts, int axis = 0) {
  return cat(std::vector<T>(parts), axis);
}

inline Tensor quantize(const Tensor& x, Quantization quantization) {
  return call("clone", {x}, {.quantization = std::move(quantization)})[0];
}

inline Tensor dequantize(const Tensor& x) { return x.to(DType::Float32); }

}  // namespace pumice
