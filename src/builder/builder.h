// What operator builders work with: tensors that alias as PyTorch's do, over a graph of
// primitives that never changes a value.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/host.h"

namespace pumice::ops {

using ir::axes_of;
using ir::call;
using ir::cast;
using ir::constant;
using ir::Coords;
using ir::Expr;
using ir::from_index;
using ir::Index;
using ir::Shape;
namespace fn = ir::fn;

class Builder;

struct Complex {
  Expr real;
  Expr imaginary = {};
};

/// A view of a storage whose contents are a value of the graph. Writing to any view of a storage
/// gives the storage a new value, which all its views then read.
///
/// A complex tensor is a view of reals with a further axis of 2, which only pairs() shows.
class Tensor {
 public:
  Tensor() = default;
  /// The whole of `value`, in a storage of its own.
  Tensor(Builder& builder, ir::ValueId value);
  /// A Python number. It has rank 0 and gives way to tensors in type promotion.
  Tensor(Builder& builder, Expr number);
  Tensor(Builder& builder, Complex number);

  Builder& builder() const { return *builder_; }
  DType dtype() const { return dtype_; }
  const Shape& sizes() const { return sizes_; }
  int rank() const { return count(sizes_); }
  /// A negative axis counts from the end.
  const Index& size(int64_t axis) const;
  Index numel() const { return ir::product(sizes_); }
  bool is_number() const { return static_cast<bool>(number_); }

  /// The element at `coords`, in compute_type(dtype()).
  Expr at(const Coords& coords) const;
  /// The same for the coordinates of a tensor that this one broadcasts to.
  Expr broadcast_at(const Coords& coords) const;

  /// As broadcast_at(), for a tensor of any type, with the parts in compute_type(real).
  Complex complex_at(const Coords& coords, DType real) const;

  // These are aliases.
  /// torch.view_as_real, for a tensor that is not conjugated.
  Tensor pairs() const;
  /// torch.view_as_complex.
  Tensor paired() const;
  /// The real (0) or the imaginary part (1) of a complex tensor.
  Tensor part(int which) const;
  Tensor conjugated() const;
  Tensor negated() const;
  /// Whether it is conjugated or negated, without its storage being so.
  bool is_lazy() const { return negates_[0] || negates_[1]; }

  /// Refuses writes to the storage from now on.
  void freeze(const char* reason) const { storage_->frozen = reason; }

  /// An alias with other sizes. `source` maps its coordinates to those of this tensor.
  Tensor view(Shape sizes, const std::function<Coords(const Coords&)>& source) const;

  /// Writes `values` through this view, with broadcasting and conversion.
  void assign(const Tensor& values) const;

  bool aliases(const Tensor& other) const { return storage_ && storage_ == other.storage_; }
  /// The value that the whole storage holds now.
  ir::ValueId storage_value() const { return storage_->value; }
  /// Undoes the writes since it held `value`.
  void rewind(ir::ValueId value) const { storage_->value = value; }
  /// The value that the first write gave the storage, if there was one.
  std::optional<ir::ValueId> first_write() const { return storage_->first_write; }

  /// PyTorch's strides and storage offset, if the front end gave them.
  struct Strided {
    Shape strides;
    Index offset;
  };
  const std::optional<Strided>& strided() const { return strided_; }
  void declare(Strided strided);
  /// The view of this storage that was declared first, which is the one PyTorch allocated it for.
  Tensor base() const;

  /// For Aliasing, which of PyTorch's allocations it is in. Views inherit it.
  int allocation = -1;

 private:
  struct Buffer {
    ir::ValueId value;
    std::shared_ptr<const Tensor> base = {};  ///< without its storage, which would be a cycle
    std::optional<ir::ValueId> first_write = {};
    const char* frozen = nullptr;
  };

  /// pairs(), whatever is negated.
  Tensor stored_pairs() const;

  Builder* builder_ = nullptr;
  std::shared_ptr<Buffer> storage_;
  Expr number_;
  Expr imaginary_;                 ///< of a complex number
  std::array<bool, 2> negates_{};  ///< by part
  DType dtype_ = DType::Float32;
  Shape sizes_;
  Coords source_;  ///< in the storage's value, as a function of axes_of(sizes_)
  std::optional<Strided> strided_;
};

using ElementAt = std::function<Expr(const Coords&)>;

/// One write of a scatter.
struct Write {
  Coords target;
  Expr value;
  Expr valid = ir::boolean(true);
};

/// A tensor that a recurrence carries from step to step.
struct Carry {
  Tensor initial;
  bool keeps_all = false;
};

/// An index that comes from data. `position` is always in range, and right where `valid` holds.
struct CheckedIndex {
  Index position;
  Expr valid;
};

class Builder {
 public:
  explicit Builder(ir::Graph& graph) : graph_(graph) {}

  ir::Graph& graph() const { return graph_; }
  /// What the values added from now on are credited to.
  void set_origin(std::string origin) { origin_ = std::move(origin); }

  /// Only an Input and a Stored value may be complex.
  Tensor add(ir::Value value);
  /// Notes that the value just added for `x` is part of such a layer.
  Tensor mark(Tensor x, ir::Layer layer);

  /// A tensor given element by element. Elements are converted to `dtype`.
  Tensor map(Shape sizes, DType dtype, const ElementAt& element);

  Tensor complex_map(const Shape& sizes, DType dtype,
                     const std::function<Complex(const Coords&)>& element);

  /// `function` over `element` at all coordinates within `extents`, starting from `initial`, which
  /// must be the function's identity.
  Expr reduce(const ir::Function& function, const Shape& extents, const Expr& initial,
              const ElementAt& element);
  Expr sum(const Shape& extents, DType dtype, const ElementAt& element);

  /// The sum over `k_sizes` of the product of two operands, as a Matmul where that pays.
  /// `order`, if given, is the storage order that suits the result.
  using Operands = std::function<std::pair<Expr, Expr>(const Coords& at, const Coords& k_sizes)>;
  Tensor matmul(Shape sizes, DType dtype, const Shape& k_sizes, const Operands& operands,
                std::vector<int> order = {});

  /// A running `function` of `x` along `axis`. `initial` must be its identity.
  Tensor scan(const Tensor& x, int axis, const ir::Function& function, const Expr& initial);

  /// A copy of `base` after one write for each point of `domain`. With `combine` (add, mul, min
  /// or max), writes are merged into what is there; without, one of them wins.
  Tensor scatter(const Tensor& base, const Shape& domain,
                 const std::function<Write(const Coords&)>& write,
                 const ir::Function* combine = nullptr);

  /// A loop of `steps` steps, at least one. `body` gets the step and the present tensors, and
  /// returns the next. The result has for each tensor its last version, or else those after each
  /// step, along a new first axis.
  using LoopBody = std::function<std::vector<Tensor>(const Index&, const std::vector<Tensor>&)>;
  std::vector<Tensor> recurrence(const Index& steps, const std::vector<Carry>& carries,
                                 const LoopBody& body);

  /// Makes a call fail with `message` wherever `condition` is evaluated and false.
  Expr checked(const Expr& condition, const std::string& message);
  /// With `wraps`, negative indices count from the end.
  CheckedIndex checked_index(const Expr& index, const Index& extent, bool wraps);

  /// Fails now if that is certain, or else in each call for whose sizes `a <= b` does not hold.
  void require_le(const Index& a, const Index& b, const std::string& message);
  void require_equal(const Index& a, const Index& b, std::string_view what);

  /// Asks a front end that could give `size` either way to give it fixed, where it is `least` or
  /// more.
  void prefer_fixed(const Index& size, int64_t least = 0) {
    better_fixed.emplace_back(size, least);
  }

  /// An integer that the host works out during a call. It waits for the GPU if `value` loads
  /// anything, which must be of rank 0. A call fails where the integer is not within `range`.
  Index ask_host(const Expr& value, ir::Range range = {});
  /// Adds a step of the host after all values so far, and returns its number.
  int add_host_step();
  std::vector<ir::HostStep>& host_steps() { return host_steps_; }
  /// A symbol that a step of the host must assign.
  Index new_symbol(ir::Range range);
  const std::string& origin() const { return origin_; }

  /// The seed and the number of draws so far, where each call is told these. Otherwise random
  /// operators keep them as state.
  std::optional<std::array<Index, 2>> generator;
  /// What the first uses of ask_host() give, where an earlier call has found that out.
  std::deque<Index> answers;
  /// torch.get_default_dtype(): what integers are promoted to.
  DType default_float = DType::Float32;
  std::vector<std::pair<Index, int64_t>> better_fixed;
  /// The dynamic sizes with which messages of checks end.
  Shape sizes_in_errors;

 private:
  ir::Graph& graph_;
  std::vector<ir::HostStep> host_steps_;
  std::string origin_;
};

}  // namespace pumice::ops
