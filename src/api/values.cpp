// Size, Value and Argument, and their counterparts inside.
#include "api/graph.h"

namespace pumice {
namespace {

template <typename T>
const T& held_as(const Argument& argument, std::string_view kind) {
  if (const auto* value = std::get_if<T>(&argument.held())) return *value;
  if (argument.name().empty()) fail("an argument must be {}", kind);
  fail("the argument {} must be {}", argument.name(), kind);
}

Size combined(const Size& a, const Size& b, ir::Index (*how)(const ir::Index&, const ir::Index&)) {
  if (a.fixed() && b.fixed()) return how(*a.fixed(), *b.fixed()).value();
  const Graph& graph = Access::impl(a.fixed() ? b : a).graph;
  return api::make_size(graph, how(api::index_in(graph, a), api::index_in(graph, b)));
}

ops::Item to_item(const Argument& argument, const api::Special& special) {
  if (auto item = special(argument)) return *std::move(item);
  return std::visit(
      [&]<typename T>(const T& value) -> ops::Item {
        if constexpr (std::is_same_v<T, Arguments>) {
          ops::List items;
          for (const Argument& entry : value) items.push_back(to_item(entry, special));
          return items;
        } else if constexpr (std::is_same_v<T, Size> || TensorLike<T>) {
          fail("internal: an argument was not converted");
        } else {
          return value;
        }
      },
      argument.held());
}

using I = const ir::Index&;

}  // namespace

Size operator+(const Size& a, const Size& b) {
  return combined(a, b, [](I x, I y) { return x + y; });
}

Size operator-(const Size& a, const Size& b) {
  return combined(a, b, [](I x, I y) { return x - y; });
}

Size operator*(const Size& a, const Size& b) {
  return combined(a, b, [](I x, I y) { return x * y; });
}

Size operator/(const Size& a, const Size& b) {
  return combined(a, b, [](I x, I y) {
    if (y.range().lo < 1) fail("a size is divided by {}, which may not be positive", y);
    return x / y;
  });
}

DType Value::dtype() const { return impl_->tensor.dtype(); }

std::vector<Size> Value::sizes() const {
  std::vector<Size> sizes;
  for (I size : impl_->tensor.sizes()) sizes.push_back(api::make_size(impl_->graph, size));
  return sizes;
}

Graph Value::graph() const { return impl_->graph; }

Argument::Argument(const char* text) {
  if (text == nullptr) fail("an argument is a null pointer; None is {{}}");
  held_.emplace<std::string>(text);
}

Argument::Argument(DType dtype) : held_(dtype) { api::check_enum(dtype, kLastDType, "DType"); }

bool Argument::flag() const { return held_as<bool>(*this, "a bool"); }

Size Argument::size() const { return held_as<Size>(*this, "an integer"); }

double Argument::real() const {
  const auto* integer = std::get_if<Size>(&held());
  if (integer != nullptr && integer->fixed()) return static_cast<double>(*integer->fixed());
  return held_as<double>(*this, "a fixed number");
}

const std::string& Argument::text() const { return held_as<std::string>(*this, "a string"); }

DType Argument::dtype() const { return held_as<DType>(*this, "a dtype"); }

const Value& Argument::value() const { return held_as<Value>(*this, "a tensor"); }

const Arguments& Argument::list() const { return held_as<Arguments>(*this, "a list"); }

namespace api {

Value make_value(const Graph& graph, ops::Tensor tensor) {
  return Access::wrap<Value>(std::make_shared<Value::Impl>(graph, std::move(tensor)));
}

Size make_size(const Graph& graph, const ir::Index& index) {
  if (index.is_constant()) return index.value();
  return Access::wrap<Size>(std::make_shared<Size::Impl>(graph, index));
}

const ops::Tensor& tensor_in(const Graph& graph, const Value& value) {
  const Value::Impl& impl = Access::impl(value);
  if (&Access::impl(impl.graph) != &Access::impl(graph)) fail("a value is from another graph");
  return impl.tensor;
}

ir::Index index_in(const Graph& graph, const Size& size) {
  if (size.fixed()) return *size.fixed();
  const Size::Impl& impl = Access::impl(size);
  if (&Access::impl(impl.graph) != &Access::impl(graph)) fail("a size is from another graph");
  return impl.index;
}

ops::Given to_given(const Arguments& arguments, const Special& special) {
  ops::Given given;
  for (const Argument& argument : arguments)
    given.emplace_back(argument.name(), to_item(argument, special));
  return given;
}

Argument to_argument(const Graph& graph, const ops::Item& item) {
  return std::visit(
      [&]<typename T>(const T& value) -> Argument {
        if constexpr (std::is_same_v<T, ops::List>) {
          Arguments entries;
          for (const ops::Item& entry : value) entries.push_back(to_argument(graph, entry));
          return entries;
        } else if constexpr (std::is_same_v<T, ops::Tensor>) {
          if (value.is_number()) unsupported("a float for an added operator must be fixed");
          return make_value(graph, value);
        } else if constexpr (std::is_same_v<T, ir::Index>) {
          return make_size(graph, value);
        } else if constexpr (std::is_same_v<T, std::monostate>) {
          return {};
        } else if constexpr (std::is_same_v<T, ir::Opaque> ||
                             std::is_same_v<T, std::shared_ptr<const ir::Block>>) {
          unsupported("an argument is of a kind that added operators cannot take");
        } else {
          return value;
        }
      },
      static_cast<const ops::Item::variant&>(item));
}

}  // namespace api
}  // namespace pumice
