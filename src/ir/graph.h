// The graph of primitives. Views never appear in it: they are folded into the coordinates of
// loads. A reduction is a Map whose body holds an Op::Fold.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/platform.h"
#include "ir/coding.h"
#include "ir/custom.h"
#include "ir/expr.h"
#include "ir/layout.h"

namespace pumice::ir {

inline constexpr int kMaxRank = 8;
/// Loop variables below this id are axes. Builders use more axes than users can.
inline constexpr int kFirstInnerVar = 64;

enum class Primitive : std::uint8_t {
  Input,
  Stored,  ///< `bytes`, from the model's file
  Map,     ///< `body` at each position
  /// The sum over inner[0] of operands[0] * operands[1]. The first does not depend on the axes in
  /// `columns`, nor the second on those in `rows`. Every other axis is a batch axis.
  /// With one row, operands[0] may have folds, and operands[2] may be a second like operands[1].
  Contraction,
  /// `function` applied to operands[0] cumulatively along the axis rows[0], from operands[1].
  Scan,
  /// At each point of the variables `inner` where operands[1] holds, writes operands[0] at the
  /// coordinates operands[2...], combined with what is there if there is a `function`.
  Scatter,
  /// softmax over j of operands[3], times operands[2], summed over j. In operands[3], Op::Result
  /// is the sum over e of operands[0] * operands[1]; `inner` is {j, e}. The axes in `rows` are
  /// those that keys and values do not depend on, and columns[0] is the axis of a value's width.
  Attention,
  /// Along the axis rows[0], the positions that put operands[0] in stable order, NaN last:
  /// ascending if `function` is fn::min, and descending if it is fn::max.
  Sort,
  Custom,  ///< a user's shader; see Custom
  /// Memory that no kernel of its own fills. If it overwrites a value, it is that value after the
  /// Custom that operands[0] loads has written to it.
  Memory,
};

/// The finite elements of a tensor lie from `lo` to `hi`.
struct Bounds {
  double lo = 0;
  double hi = 0;
  bool finite = true;  ///< it has no others

  double magnitude() const { return hi > -lo ? hi : -lo; }
};

inline constexpr double kLargestHalf = 65504;
inline constexpr double kSmallestNormalHalf = 0x1p-14;

/// A tensor and how it is computed. Its expressions use the variables of axes_of(sizes).
struct Value {
  Primitive primitive = Primitive::Map;
  DType dtype = DType::Float32;
  Shape sizes;
  /// A Map's element. For a Contraction or Scan the epilogue, in terms of Op::Result.
  Expr body;
  std::vector<Expr> operands;
  Coords inner;
  std::vector<int> rows;
  std::vector<int> columns;
  const Function* function = nullptr;
  Bytes bytes;
  std::shared_ptr<const Custom> custom;
  /// For a Stored value, how its bytes are coded. For a constant matrix, how it is going to be.
  std::optional<Coding> coding;
  /// The value whose memory this one takes over, after all its other readers.
  std::optional<ValueId> overwrites;
  /// Has memory of its own whatever fusion would like: it is overwritten, or an output.
  bool pinned = false;
  /// Keeps its contents between calls, and calls change them.
  bool state = false;
  std::string origin;  ///< the operator and its place in the model

  // Decided by passes.
  bool constant = false;          ///< computed once, at load
  DType stored = DType::Float32;  ///< the type in memory
  Layout layout;
  std::optional<Bounds> bounds;  ///< of a constant, where they are known
  /// For a Contraction or Attention, the type in which the model multiplies. Fusion leaves it
  /// alone, while `dtype` becomes that of the epilogue.
  DType operand_dtype = DType::Float32;
  /// precision="fp16" lets its kernel round the operands to float16.
  bool narrows_operands = false;

  int rank() const { return count(sizes); }
  Index numel() const { return product(sizes); }
  bool is_map() const { return primitive == Primitive::Map; }
  bool has_epilogue() const { return body && !is_map(); }
  /// Whether it is stored as float16 although the model has it in float32.
  bool is_narrowed() const { return stored == DType::Float16 && dtype != stored; }
  bool multiplies() const {
    return primitive == Primitive::Contraction || primitive == Primitive::Attention;
  }
  /// The operands that it multiplies: those of a Contraction, or the query, key and value.
  std::span<const Expr> multiplicands() const;

  void for_each_expr(const std::function<void(const Expr&)>& visit) const;
  void transform_exprs(const std::function<Expr(const Expr&)>& transform);
  /// Calls `visit` on each distinct load of each expression.
  void for_each_load(const std::function<void(const Expr&)>& visit) const;
  /// Whether its kernel can make a call fail.
  bool has_checks() const;
  /// The values that this one reads or overwrites, each once.
  std::vector<ValueId> sources() const;
};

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

  Value& operator[](ValueId id) { return values[id]; }
  const Value& operator[](ValueId id) const { return values[id]; }
  int size() const { return count(values); }

  ValueId add(Value value);
  Index new_var(const Index& extent) { return Index::var(next_var++, extent); }

  /// The element of a value at its own axes.
  Expr element(ValueId id) const { return load(id, values[id].dtype, axes_of(values[id].sizes)); }
  /// The position of a load in its buffer.
  Index address(const Expr& load) const;

  /// For each value, those that have it as a source.
  std::vector<std::vector<ValueId>> users() const;

  /// Drops what nothing needs and numbers the rest in dependency order. Returns the new ids by
  /// old id, with -1 for what was dropped.
  std::vector<ValueId> compact();
};

/// Throws if the graph breaks a rule that passes rely on. `after` names the pass in the message.
void verify(const Graph& graph, std::string_view after);

std::string to_string(const Graph& graph);

}  // namespace pumice::ir
