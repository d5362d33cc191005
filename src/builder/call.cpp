#include "builder/call.h"

#include <algorithm>
#include <limits>

#include "builder/common.h"

namespace pumice::ops {
namespace {

[[noreturn]] void wrong_kind(std::string_view name, const Item& item, std::string_view expected) {
  if (const auto* opaque = std::get_if<ir::Opaque>(&item))
    unsupported("the argument {} is of the kind {}, which is not supported", name, opaque->kind);
  fail("the argument {} must be {}", name, expected);
}

std::optional<double> as_real(const Item& item) {
  if (const auto* real = std::get_if<double>(&item)) return *real;
  const auto size = as_size(item);
  if (size && size->is_constant()) return static_cast<double>(size->offset());
  return {};
}

bool is_default(const Item& item, const Item& fallback) {
  if (const auto* list = std::get_if<List>(&item))
    return std::ranges::all_of(*list, [&](const Item& one) { return is_default(one, fallback); });
  if (const auto* text = std::get_if<std::string>(&item)) {
    return std::holds_alternative<std::string>(fallback) &&
           *text == std::get<std::string>(fallback);
  }
  return item.is_none() || (as_real(item) && as_real(item) == as_real(fallback));
}

}  // namespace

std::optional<Index> as_size(const Item& item) {
  if (const auto* flag = std::get_if<bool>(&item)) return Index(*flag ? 1 : 0);
  const auto* size = std::get_if<Index>(&item);
  return size != nullptr ? std::optional(*size) : std::nullopt;
}

std::optional<Tensor> as_tensor(Builder& builder, const Item& item) {
  if (const auto* tensor = std::get_if<Tensor>(&item)) return *tensor;
  if (const auto* flag = std::get_if<bool>(&item)) return Tensor(builder, ir::boolean(*flag));
  if (const auto* size = std::get_if<Index>(&item)) {
    if (!size->is_constant() && size->as_atom() == nullptr) {
      // Shaders work out indices in 32 bits.
      constexpr int64_t kMost = std::numeric_limits<std::int32_t>::max();
      builder.require_le(max(*size, -*size), kMost, fmt::format("{} must be below 2^31", *size));
    }
    return Tensor(builder, from_index(*size, DType::Int64));
  }
  if (const auto* real = std::get_if<double>(&item))
    return Tensor(builder, constant(*real, DType::Float64));
  if (const auto* z = std::get_if<std::complex<double>>(&item))
    return Tensor(
        builder, Complex{constant(z->real(), DType::Float64), constant(z->imag(), DType::Float64)});
  return {};
}

BoundArguments bind_arguments(const std::vector<Parameter>& parameters, const Given& given) {
  std::vector<std::optional<Item>> slots;
  for (const Parameter& parameter : parameters) slots.push_back(parameter.fallback);
  for (int position = 0; position < count(given); ++position) {
    const auto& [name, item] = given[position];
    const auto named = std::ranges::find(parameters, name, &Parameter::name) - parameters.begin();
    const int slot = name.empty() ? position : static_cast<int>(named);
    if (slot >= count(parameters) && name.empty())
      return {
          {},
          fmt::format("there are {} arguments, but it takes {}", given.size(), parameters.size())};
    if (slot >= count(parameters))
      return {{}, fmt::format("the argument '{}' is not supported", name), true};
    if (slot < position && given[slot].first.empty())
      return {{}, fmt::format("the argument {} is given twice", name)};
    slots[slot] = item;
  }
  BoundArguments bound;
  for (int slot = 0; slot < count(parameters); ++slot) {
    if (!slots[slot]) return {{}, fmt::format("the argument {} is missing", parameters[slot].name)};
    bound.arguments.push_back(*slots[slot]);
  }
  return bound;
}

Call::Call(Builder& builder, const std::vector<Parameter>& parameters, const Given& given)
    : builder_(builder), parameters_(parameters), read_(parameters.size()) {
  BoundArguments bound = bind_arguments(parameters, given);
  if (bound.is_unsupported) throw UnsupportedError(bound.fault);
  if (!bound.fault.empty()) throw Error(bound.fault);
  arguments_ = std::move(bound.arguments);
}

int Call::find(std::string_view name) const {
  return static_cast<int>(std::ranges::find(parameters_, name, &Parameter::name) -
                          parameters_.begin());
}

bool Call::has(std::string_view name) const {
  const int slot = find(name);
  return slot < count(parameters_) && !arguments_[slot].is_none();
}

const Item& Call::item(std::string_view name) const {
  const int slot = find(name);
  if (slot == count(parameters_)) fail("internal: the schema has no argument {}", name);
  read_[slot] = true;
  return arguments_[slot];
}

const List& Call::all() const {
  read_.assign(read_.size(), true);
  return arguments_;
}

Item Call::again(const Build& build,
                 const std::function<Item(std::string_view, const Item&)>& change) const {
  Call other = *this;
  for (int slot = 0; slot < count(parameters_); ++slot)
    other.arguments_[slot] = change(parameters_[slot].name, arguments_[slot]);
  Item result = build(other);
  read_ = other.read_;
  return result;
}

Tensor Call::tensor(std::string_view name) const {
  if (auto tensor = as_tensor(builder_, item(name))) return *std::move(tensor);
  wrong_kind(name, item(name), "a tensor or a number");
}

std::vector<Tensor> Call::tensors(std::string_view name) const {
  const auto* list = std::get_if<List>(&item(name));
  if (list == nullptr) wrong_kind(name, item(name), "a list of tensors");
  std::vector<Tensor> tensors;
  for (const Item& entry : *list) {
    if (!std::holds_alternative<Tensor>(entry)) wrong_kind(name, entry, "a list of tensors");
    tensors.push_back(std::get<Tensor>(entry));
  }
  return tensors;
}

Index Call::size(std::string_view name) const {
  if (auto size = as_size(item(name))) return *std::move(size);
  wrong_kind(name, item(name), "an integer");
}

Shape Call::sizes(std::string_view name, int length) const {
  const Item& whole = item(name);
  Shape sizes;
  for (const Item& entry :
       std::holds_alternative<List>(whole) ? std::get<List>(whole) : List{whole}) {
    const auto size = as_size(entry);
    if (!size) wrong_kind(name, entry, "a list of integers");
    sizes.push_back(*size);
  }
  if (length > 0 && sizes.size() == 1) sizes.resize(length, Index(sizes[0]));
  if (length > 0 && count(sizes) != length)
    fail("the argument {} must have {} entries, not {}", name, length, sizes.size());
  return sizes;
}

std::vector<int64_t> Call::integers(std::string_view name, int length) const {
  std::vector<int64_t> values;
  for (const Index& size : sizes(name, length)) values.push_back(size.value());
  return values;
}

int Call::axis(std::string_view name, const Tensor& x) const {
  return wrap_axis(integer(name), x.rank());
}

double Call::real(std::string_view name) const {
  if (const auto real = as_real(item(name))) return *real;
  if (as_tensor(builder_, item(name))) unsupported("the argument {} must be a fixed number", name);
  wrong_kind(name, item(name), "a number");
}

bool Call::flag(std::string_view name) const {
  if (!has(name)) return false;
  if (const auto* flag = std::get_if<bool>(&item(name))) return *flag;
  return integer(name) != 0;
}

const std::string& Call::text(std::string_view name) const {
  if (const auto* text = std::get_if<std::string>(&item(name))) return *text;
  wrong_kind(name, item(name), "a string");
}

DType Call::dtype(std::string_view name, DType otherwise) const {
  if (!has(name)) return otherwise;
  if (const auto* dtype = std::get_if<DType>(&item(name))) return *dtype;
  wrong_kind(name, item(name), "a dtype");
}

void Call::require_all_read() const {
  for (int slot = 0; slot < count(parameters_); ++slot) {
    const Parameter& parameter = parameters_[slot];
    if (read_[slot] || parameter.ignorable) continue;
    if (!is_default(arguments_[slot], parameter.fallback.value_or(Item{})))
      unsupported("this value of the argument {} is not supported", parameter.name);
  }
}

}  // namespace pumice::ops
