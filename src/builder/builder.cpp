#include "builder/builder.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "builder/common.h"
#include "ir/analysis.h"

namespace pumice::ops {

using ir::Value;

namespace {

/// Shaders take a symbol as one word.
constexpr int64_t kMostInWord = std::numeric_limits<std::int32_t>::max();

Expr identity_of(const ir::Function& function, DType dtype) {
  if (&function == &fn::min) return ir::highest(dtype);
  if (&function == &fn::max) return ir::lowest(dtype);
  return constant(&function == &fn::mul ? 1 : 0, dtype);
}

}  // namespace

Tensor Builder::add(Value value) {
  for (const Index& size : value.sizes) require_le(0, size, fmt::format("a size is {}", size));
  if (is_complex(value.dtype)) {
    if (!value.is<ir::Input>() && !value.is<ir::Stored>()) ir::refuse_complex();
    value.dtype = real_of(value.dtype);
    value.sizes.emplace_back(2);
    return add(std::move(value)).paired();
  }
  value.origin = origin_;
  return {*this, graph_.add(std::move(value))};
}

Tensor Builder::mark(Tensor x, ir::Layer layer) {
  graph_[x.storage_value()].layer = layer;
  return x;
}

Tensor Builder::map(Shape sizes, DType dtype, const ElementAt& element) {
  // As in Inductor, 16-bit floats are not rounded between operators unless a model asks for it.
  const bool stays_wide = is_float(dtype) && !is_float8(dtype);
  Expr body = cast(element(axes_of(sizes)), stays_wide ? compute_type(dtype) : dtype);
  return add({.primitive = ir::Map{std::move(body)}, .dtype = dtype, .sizes = std::move(sizes)});
}

Tensor Builder::complex_map(const Shape& sizes, DType dtype,
                            const std::function<Complex(const Coords&)>& element) {
  const DType real = real_of(dtype);
  return map(joined(sizes, {2}), real,
             [&](const Coords& at) {
               const Complex z = element(first(at, count(sizes)));
               return guard(ir::less(at.back(), 1), cast(z.real, compute_type(real)),
                            cast(z.imaginary, compute_type(real)));
             })
      .paired();
}

Expr Builder::reduce(const ir::Function& function, const Shape& extents, const Expr& initial,
                     const ElementAt& element) {
  const Index var = graph_.new_var(ir::product(extents));
  return ir::reduce(function, var, cast(element(ir::unflatten(var, extents)), initial->dtype),
                    initial);
}

Expr Builder::sum(const Shape& extents, DType dtype, const ElementAt& element) {
  return reduce(fn::add, extents, constant(0, dtype), element);
}

Tensor Builder::matmul(Shape sizes, DType dtype, const Shape& k_sizes, const Operands& operands,
                       std::vector<int> order) {
  const Index extent = ir::product(k_sizes);
  if (compute_type(dtype) != DType::Float32 || extent.range().hi <= 1) {
    return map(sizes, dtype, [&](const Coords& at) {
      return sum(k_sizes, dtype, [&](const Coords& k) {
        const auto [a, b] = operands(at, k);
        return a * b;
      });
    });
  }
  const Index var = graph_.new_var(extent);
  const auto [a, b] = operands(axes_of(sizes), ir::unflatten(var, k_sizes));
  ir::Matmul matmul{.a = a, .b = b, .epilogue = ir::result(dtype), .k = var};
  for (int axis = 0; axis < count(sizes); ++axis)
    if (!ir::uses_var(b, axis))
      matmul.rows.push_back(axis);
    else if (!ir::uses_var(a, axis))
      matmul.columns.push_back(axis);
  return add({.primitive = std::move(matmul),
              .dtype = dtype,
              .sizes = std::move(sizes),
              .layout = {.order = std::move(order)}});
}

Tensor Builder::scan(const Tensor& x, int axis, const ir::Function& function, const Expr& initial) {
  if (x.rank() == 0) return clone(x);
  const Expr total = ir::result(x.dtype());
  const ir::Scan scan{.element = x.at(axes_of(x.sizes())),
                      .identity = initial,
                      .epilogue = is_float(x.dtype()) ? total : cast(total, x.dtype()),
                      .axis = axis,
                      .combine = &function};
  return add({.primitive = scan, .dtype = x.dtype(), .sizes = x.sizes()});
}

Tensor Builder::scatter(const Tensor& base, const Shape& domain,
                        const std::function<Write(const Coords&)>& write,
                        const ir::Function* combine) {
  const bool by_words = combine == &fn::add && base.dtype() == DType::Int64;
  if (combine != nullptr && item_size(base.dtype()) == 8 && !by_words) {
    // Atomics are 32 bits wide, so each element looks through all the writes instead.
    return map(base.sizes(), base.dtype(), [&](const Coords& at) {
      const Expr nothing = identity_of(*combine, base.dtype());
      const Expr merged = reduce(*combine, domain, nothing, [&](const Coords& point) {
        const Write one = write(point);
        Expr hit = one.valid;
        for (int axis = 0; axis < count(at); ++axis)
          hit = hit & ir::in_range(one.target[axis] - at[axis], 1);
        return guard(hit, cast(one.value, base.dtype()), nothing);
      });
      return call(*combine, {base.at(at), merged});
    });
  }
  // Two halves contend for one word, and no device adds them natively.
  constexpr int64_t kManyWrites = 1 << 16;
  if (combine == &fn::add && is_float(base.dtype()) && item_size(base.dtype()) == 2 &&
      ir::typical(ir::product(domain)) >= std::max(kManyWrites, ir::typical(base.numel()) / 2))
    return convert(scatter(convert(base, DType::Float32), domain, write, combine), base.dtype());
  const ir::ValueId copy = clone(base).storage_value();
  graph_[copy].pinned = true;
  const Index var = graph_.new_var(ir::product(domain));
  const Write one = write(ir::unflatten(var, domain));
  ir::Scatter scatter{.element = cast(one.value, base.dtype()),
                      .valid = one.valid,
                      .point = var,
                      .combine = combine};
  for (const Index& coord : one.target) scatter.target.push_back(from_index(coord));
  return add({.primitive = std::move(scatter),
              .dtype = base.dtype(),
              .sizes = base.sizes(),
              .overwrites = copy});
}

std::vector<Tensor> Builder::recurrence(const Index& steps, const std::vector<Carry>& carries,
                                        const LoopBody& body) {
  require_le(1, steps, "a sequence must not be empty");
  const auto as_version = [](const Tensor& x) {
    return x.at(last(axes_of(inserted(x.sizes(), 0, 1)), x.rank()));
  };
  ir::Recurrence loop{.step = Index::var(ir::kStepVar, steps)};
  std::vector<Tensor> versions;
  std::vector<Tensor> present;
  for (const auto& [initial, keeps_all] : carries) {
    const Tensor& all = versions.emplace_back(
        add({.primitive = ir::Carried{as_version(initial)},
             .dtype = initial.dtype(),
             .sizes = inserted(initial.sizes(), 0, keeps_all ? steps + 1 : 2)}));
    loop.carried.push_back(all.at(Coords(all.rank())));
    present.push_back(select(all, 0, loop.step % all.size(0)));
  }
  const std::vector<Tensor> next = body(loop.step, present);
  for (int i = 0; i < count(present); ++i) {
    require_sizes(next.at(i), present[i].sizes(), "a state");
    if (next[i].dtype() != present[i].dtype())
      fail("a state changes from {} to {}", present[i].dtype(), next[i].dtype());
    loop.next.push_back(as_version(next[i]));
  }
  const Expr done = add({.primitive = std::move(loop)}).at({});
  std::vector<Tensor> results;
  for (const Tensor& before : versions) {
    const Tensor all = add({.primitive = ir::SideOutput{done},
                            .dtype = before.dtype(),
                            .sizes = before.sizes(),
                            .overwrites = before.storage_value()});
    results.push_back(carries[results.size()].keeps_all ? narrow(all, 0, 1, steps)
                                                        : select(all, 0, steps % 2));
  }
  return results;
}

Expr Builder::checked(const Expr& condition, const std::string& message) {
  graph_.errors.push_back(fmt::format("{}: {}", origin_, message));
  return ir::check(condition, count(graph_.errors) - 1);
}

CheckedIndex Builder::checked_index(const Expr& index, const Index& extent, bool wraps) {
  const Expr size = from_index(extent, index->dtype);
  const Expr position = wraps ? ir::where(index < 0, index + size, index) : index;
  if (!extent.is_constant()) sizes_in_errors.push_back(extent);
  return {ir::to_index(position, extent),
          checked((position >= 0) & (position < size),
                  fmt::format("an index is out of range for a dimension of size {}", extent))};
}

void Builder::require_le(const Index& a, const Index& b, const std::string& message) {
  if (ir::provably_le(a, b)) return;
  if (ir::provably_lt(b, a)) throw Error(message);
  const Index slack = b - a;
  if (std::ranges::count(graph_.requirements, slack, &ir::Requirement::size) == 0)
    graph_.requirements.push_back({slack, fmt::format("{}: {}", origin_, message)});
}

void Builder::require_equal(const Index& a, const Index& b, std::string_view what) {
  if (a == b) return;
  const std::string message = fmt::format("{} differ ({} and {})", what, a, b);
  require_le(a, b, message);
  require_le(b, a, message);
}

Index Builder::ask_host(const Expr& value, ir::Range range) {
  if (range.lo == range.hi) return range.lo;
  if (!answers.empty()) {
    Index answer = std::move(answers.front());
    answers.pop_front();
    const std::string message =
        fmt::format("a size from data is {}, which is out of range", answer);
    require_le(std::max(range.lo, -kMostInWord), answer, message);
    require_le(answer, std::min(range.hi, kMostInWord), message);
    return answer;
  }
  Index symbol = new_symbol(range);
  host_steps_[add_host_step()].assignments = {{symbol.as_atom()->id, value, origin_}};
  return symbol;
}

int Builder::add_host_step() {
  host_steps_.push_back(
      {.requirements = std::exchange(graph_.requirements, {}), .end = graph_.size()});
  return count(host_steps_) - 1;
}

Index Builder::new_symbol(ir::Range range) {
  range = {std::clamp(range.lo, -kMostInWord, kMostInWord),
           std::clamp(range.hi, -kMostInWord, kMostInWord)};
  graph_.symbols.push_back(range);
  return Index::symbol(count(graph_.symbols) - 1, range);
}

}  // namespace pumice::ops
