// Scalar expressions: immutable, hashed, and shared between the kernels that use them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "ir/functions.h"
#include "ir/index.h"

namespace pumice::ir {

/// A value's place in its Graph.
using ValueId = int;

enum class Op : std::uint8_t {
  Constant,   ///< `real` or `integer`
  FromIndex,  ///< the value of indices[0]
  Negative,   ///< whether indices[0] < 0
  Load,       ///< the element of `value` at `indices`
  Result,     ///< in an epilogue, what its kernel computed
  Call,       ///< `function` of `args`
  Cast,       ///< args[0] as `target`, rounded or wrapped to that type
  Where,      ///< args[0] ? args[1] : args[2]; both sides are evaluated
  Guard,      ///< the same, but the side that is not chosen touches no memory
  Check,      ///< args[0]; where it is false the call fails with error number `integer`
  Reduce,     ///< `function` over args[0] for every value of the variable indices[0], from args[1]
};

class Expr {
 public:
  Expr() = default;
  explicit Expr(ExprNode node);
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  const ExprNode* operator->() const { return node_.get(); }
  const std::shared_ptr<const ExprNode>& node() const { return node_; }
  explicit operator bool() const { return node_ != nullptr; }

  /// Whether this is the constant `value`.
  bool is(double value) const;
  /// Whether both have the same structure.
  bool same(const Expr& other) const;

 private:
  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  Op op = Op::Constant;
  DType dtype = DType::Float32;  ///< always a compute_type()
  std::vector<Expr> args;
  Coords indices;
  const Function* function = nullptr;
  ValueId value = 0;
  DType target = DType::Float32;
  double real = 0;
  int64_t integer = 0;

  // Filled in by Expr.
  std::uint64_t hash = 0;
  int depth = 0;
  bool has_reduction = false;
};

/// Expressions are real. Builders take complex numbers apart.
[[noreturn]] void refuse_complex();

Expr constant(double value, DType dtype);
Expr integer_constant(int64_t value, DType dtype);
inline Expr real(double value) { return constant(value, DType::Float32); }
inline Expr boolean(bool value) { return integer_constant(value ? 1 : 0, DType::Bool); }
/// The lowest or highest value of a type; an infinity for floats.
Expr lowest(DType dtype);
Expr highest(DType dtype);

Expr from_index(const Index& index, DType dtype = DType::Int32);
Expr less(const Index& a, const Index& b);
/// 0 <= index < extent.
Expr in_range(const Index& index, const Index& extent);
/// An integer expression as a coordinate, clamped into the extent.
Index to_index(const Expr& value, const Index& extent);

Expr load(ValueId value, DType dtype, Coords coords);
Expr result(DType dtype);
/// In the epilogue of a paired matmul, the sum with its second weights.
Expr second_result();
Expr call(const Function& function, std::vector<Expr> args);
Expr cast(const Expr& x, DType dtype);
Expr where(const Expr& condition, const Expr& yes, const Expr& no);
Expr guard(const Expr& condition, const Expr& inside, const Expr& outside);
Expr check(const Expr& condition, int error);
/// `var` must be a loop variable that no other reduction uses, or 0 for a reduction of one element.
Expr reduce(const Function& function, const Index& var, const Expr& element, const Expr& initial);

// A number beside an expression takes that expression's type.
#define PUMICE_BINARY(name, body)                                                      \
  inline Expr name(const Expr& a, const Expr& b) { return body; }                      \
  inline Expr name(const Expr& a, double b) { return name(a, constant(b, a->dtype)); } \
  inline Expr name(double a, const Expr& b) { return name(constant(a, b->dtype), b); }
PUMICE_BINARY(operator+, call(fn::add, {a, b}))
PUMICE_BINARY(operator-, call(fn::sub, {a, b}))
PUMICE_BINARY(operator*, call(fn::mul, {a, b}))
PUMICE_BINARY(operator/, call(fn::div, {a, b}))
PUMICE_BINARY(operator&, call(fn::bit_and, {a, b}))
PUMICE_BINARY(operator|, call(fn::bit_or, {a, b}))
PUMICE_BINARY(operator^, call(fn::bit_xor, {a, b}))
PUMICE_BINARY(operator<, call(fn::lt, {a, b}))
PUMICE_BINARY(operator>, call(fn::lt, {b, a}))
PUMICE_BINARY(operator<=, call(fn::le, {a, b}))
PUMICE_BINARY(operator>=, call(fn::le, {b, a}))
PUMICE_BINARY(equal, call(fn::eq, {a, b}))
PUMICE_BINARY(minimum, call(fn::min, {a, b}))
PUMICE_BINARY(maximum, call(fn::max, {a, b}))
#undef PUMICE_BINARY
inline Expr operator-(const Expr& x) { return call(fn::neg, {x}); }
inline Expr operator~(const Expr& x) { return call(fn::bit_not, {x}); }

/// Calls `visit` once on each distinct node, operands first. Enters data-dependent indices.
void for_each_node(const Expr& root, const std::function<void(const Expr&)>& visit);

/// The same for the nodes that are evaluated come what may: those outside guards.
void for_each_unguarded(const Expr& root, const std::function<void(const Expr&)>& visit);

/// Rebuilds bottom-up. `replace` sees each node with its operands already rebuilt.
using NodeMap = std::function<std::optional<Expr>(const Expr&)>;
Expr rewrite(const Expr& root, const NodeMap& replace);

/// Replaces one node wherever it occurs.
Expr replace(const Expr& root, const Expr& node, const Expr& replacement);

/// Replaces atoms in every index of an expression, all at once.
Expr substitute(const Expr& root, const AtomMap& replace);

/// Replaces the axis variables 0, 1, ... by `coords`.
Expr at(const Expr& root, const Coords& coords);
Coords at(const Coords& indices, const Coords& coords);

/// Replaces one loop variable, which is given as Index::var made it.
Expr bind(const Expr& root, const Index& var, const Index& value);

/// Whether the loop variable `id` occurs.
bool uses_var(const Expr& root, int id);
bool uses_var(const Index& index, int id);

std::string to_string(const Expr& root);

}  // namespace pumice::ir
