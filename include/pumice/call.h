// Operators by name.
#pragma once

#include <pumice/export.h>
#include <pumice/handle.h>
#include <pumice/tensor.h>
#include <pumice/value.h>

#include <complex>
#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace pumice {

class Argument;
using Arguments = std::vector<Argument>;

/// What Python would pass: `{}` is None, and `{a, b}` is a list.
class PUMICE_API Argument {
 public:
  using Variant = std::variant<std::monostate, bool, Size, double, std::string, DType, Tensor,
                               Value, Arguments, std::complex<double>>;

  // NOLINTBEGIN(*-explicit-*)
  Argument() = default;
  Argument(bool flag) : held_(flag) {}
  template <std::integral T>
  Argument(T integer) : held_(Size(integer)) {}
  Argument(Size size) : held_(std::move(size)) {}
  Argument(double real) : held_(real) {}
  Argument(std::complex<double> number) : held_(number) {}
  Argument(const char* text);
  Argument(std::string text) : held_(std::move(text)) {}
  Argument(DType dtype);
  Argument(Tensor tensor) : held_(std::move(tensor)) {}
  Argument(Value value) : held_(std::move(value)) {}
  Argument(std::initializer_list<Argument> list) : held_(Arguments(list)) {}
  template <typename T>
  Argument(const std::vector<T>& list) : held_(Arguments(list.begin(), list.end())) {}
  template <typename T>
  Argument(const std::optional<T>& maybe) : held_(maybe ? Argument(*maybe).held() : Variant()) {}
  // NOLINTEND(*-explicit-*)
  /// A pointer would become a bool.
  template <typename T>
  Argument(const T*) = delete;

  /// Empty for an argument that is given by position.
  const std::string& name() const {
    guard_.check();
    return name_;
  }
  const Variant& held() const {
    guard_.check();
    return held_;
  }

  // For the operators that users define. Each throws Error if the argument is of another kind.
  bool is_none() const { return held().index() == 0; }
  bool flag() const;
  Size size() const;
  double real() const;
  const std::string& text() const;
  DType dtype() const;
  const Value& value() const;
  const Arguments& list() const;

 private:
  friend Argument named(std::string name, Argument argument);
  detail::MoveGuard<"Argument"> guard_;
  std::string name_;
  Variant held_;
};

/// A keyword argument.
inline Argument named(std::string name, Argument argument) {
  argument.name_ = std::move(name);
  return argument;
}

/// How the results of call() are stored.
struct Placement {
  /// By default that of the first tensor, or a buffer if a result is too large for a texture.
  std::optional<Layout> layout;
  /// Quantizes the first result, in the same dispatch.
  std::optional<Quantization> quantization;
  /// Needed only where no argument is a tensor. By default Device::open().
  std::optional<Device> device;
};

/// Queues an operator and returns its results. `name` is "add", "add.Tensor", "aten::add_" or
/// that of a registered operator; without an overload, the arguments choose one. A view gives a
/// copy, a number comes back as a tensor of rank 0, and an in-place operator returns its argument.
/// The host waits only if the size of a result depends on data.
PUMICE_API std::vector<Tensor> call(std::string_view name, const Arguments& arguments,
                                    const Placement& placement = {});

}  // namespace pumice
