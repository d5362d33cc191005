// The graph of primitives. Views never appear in it: they are folded into the coordinates of loads.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/platform.h"
#include "ir/layout.h"
#include "ir/primitives.h"
#include "ir/quantization.h"

namespace pumice::ir {

inline constexpr int kMaxRank = 8;
/// Loop variables below this id are axes. Builders use more axes than users can.
inline constexpr int kFirstInnerVar = 64;
/// The loop variable of a Recurrence. They do not nest.
inline constexpr int kStepVar = kFirstInnerVar - 1;

/// The finite elements of a tensor lie from `lo` to `hi`.
struct Bounds {
  double lo = 0;
  double hi = 0;
  bool finite = true;  ///< it has no others

  double magnitude() const { return hi > -lo ? hi : -lo; }
};

inline constexpr double kLargestHalf = 65504;
inline constexpr double kSmallestNormalHalf = 0x1p-14;

enum class Role : std::uint8_t {
  Activation,    ///< computed in each call
  Constant,      ///< computed once, at load
  State,         ///< starts as a constant; calls change it, and it lasts between them
  GrowingState,  ///< state whose owner gives it memory, for as many of its first rows as it needs
  RandomState,   ///< state for the seed and the count of calls
};

/// The kinds of layer that some passes tell apart.
enum class Layer : std::uint8_t {
  Other,
  Convolution,
  Embedding,
  View,  ///< a Map that its readers always compute, such as the reading of a KV cache
};

/// A tensor and how it is computed. Its expressions use the variables of axes_of(sizes).
struct Value {
  Primitive primitive;
  DType dtype = DType::Float32;
  Shape sizes;
  Role role = Role::Activation;
  /// Graphs that are compiled together share the state of one name.
  std::string state_name;
  /// For a Stored value, how its bytes are quantized. For a constant matrix, how it is going to be.
  std::optional<QuantizedMatrix> quantized;
  /// The value whose memory this one takes over, after all its other readers. If its layout is
  /// `placed`, it only has a part of that memory, and waits for none.
  std::optional<ValueId> overwrites;
  /// Has memory of its own whatever fusion would like: it is overwritten, or an output.
  bool pinned = false;
  Layer layer = Layer::Other;  ///< that it is part of
  std::string origin;  ///< for messages and profiles: the operator and its place in the model

  // Decided by passes.
  DType stored = DType::Float32;  ///< the type in memory
  Layout layout;
  std::optional<Bounds> bounds;  ///< of a constant, where they are known

  template <typename Kind>
  bool is() const {
    return std::holds_alternative<Kind>(primitive);
  }
  /// Null for another kind of primitive.
  template <typename Kind>
  Kind* as() {
    return std::get_if<Kind>(&primitive);
  }
  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&primitive);
  }

  int rank() const { return count(sizes); }
  Index numel() const { return product(sizes); }
  bool is_constant() const { return role == Role::Constant; }
  bool is_state() const { return role >= Role::State; }
  bool is_made_at_load() const { return role != Role::Activation; }
  void make_state(std::string name, Role kind = Role::State) {
    role = kind;
    state_name = std::move(name);
    pinned = true;
  }
  /// Whether it is stored as float16 although the model has it in float32.
  bool is_narrowed() const { return stored == DType::Float16 && dtype != stored; }

  /// What is stored: a Map's body, or an epilogue. It is empty for primitives with neither.
  Expr body() const;
  void set_body(Expr body);
  /// Its expressions but for that one.
  std::vector<Expr> operands() const;
  /// Null unless it is a Matmul or an Attention.
  OperandPrecision* precision();
  const OperandPrecision* precision() const { return const_cast<Value*>(this)->precision(); }
  /// What it multiplies: the operands of a Matmul, or the query, key and value.
  std::vector<Expr> multiplicands() const;

  void for_each_expr(const std::function<void(const Expr&)>& visit) const;
  void transform_exprs(const std::function<Expr(const Expr&)>& transform);
  /// The indices outside its sizes and expressions, such as the primitive's loop variables.
  Coords own_indices() const;
  /// Replaces atoms in the sizes, those indices and the expressions.
  void substitute(const AtomMap& replace);
  /// Calls `visit` on each distinct load of each expression.
  void for_each_load(const std::function<void(const Expr&)>& visit) const;
  /// Whether its kernel can make a call fail.
  bool has_checks() const;
  void renumber_checks(const std::function<int(int)>& to);
  /// The values that this one reads or overwrites, each once.
  std::vector<ValueId> sources() const;
  /// Replaces each source by another value of its shape.
  void redirect(const std::function<ValueId(ValueId)>& to);
};

/// The values that an expression reads, each once.
std::vector<ValueId> sources_of(const Expr& expr);

/// `size` must be 0 or more in every call.
struct Requirement {
  Index size;
  std::string message;
};

struct Graph {
  std::vector<Value> values;  ///< after compact(), each comes after its sources
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<ValueId> updates;  ///< writes to state, which are kept although nothing reads them
  std::vector<Range> symbols;
  std::vector<Requirement> requirements;
  std::vector<std::string> errors;  ///< the messages of Op::Check, by number
  int next_var = kFirstInnerVar;
  std::uint32_t properties = 0;  ///< the bits of those in verify.h that hold

  Value& operator[](ValueId id) { return values[id]; }
  const Value& operator[](ValueId id) const { return values[id]; }
  int size() const { return count(values); }

  ValueId add(Value value);
  Index new_var(const Index& extent) { return Index::var(next_var++, extent); }

  /// The element of a value at its own axes.
  Expr element(ValueId id) const { return load(id, values[id].dtype, axes_of(values[id].sizes)); }
  /// Adds a pinned constant.
  ValueId add_constant(Primitive primitive, DType dtype, Shape sizes, std::string origin);
  /// Adds an output that is a copy of a value. Fusion merges the two where it can.
  void add_output(ValueId id);
  /// The first of the values that overwrite one another.
  ValueId memory_owner(ValueId id) const;
  /// Whether an expression reads nothing but constants.
  bool reads_only_constants(const Expr& expr) const;
  /// The position of a load in its buffer.
  Index address(const Expr& load) const;

  /// For each value, those that have it as a source.
  std::vector<std::vector<ValueId>> users() const;

  /// Drops what nothing needs and numbers the rest in dependency order.
  void compact();
};

std::string to_string(const Graph& graph);

}  // namespace pumice::ir
