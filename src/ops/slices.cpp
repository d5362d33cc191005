// Views of a part of a tensor, and copies with such a part replaced.
#include "ir/analysis.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// Counts a negative position from the end.
Index from_end(const Index& position, const Index& size) {
  if (ir::provably_le(0, position)) return position;
  return position + size * min(max(-position, 0), 1);
}

/// An end of a slice, by Python's rules.
Index clamped(const Index& position, const Index& size) {
  // An open end is written as the largest integer.
  if (position.range().lo >= ir::Range::kUnbounded) return size;
  if (position.range().hi <= -ir::Range::kUnbounded) return 0;
  return min(max(from_end(position, size), 0), size);
}

struct Slice {
  int axis;
  Index start;
  Index length;
  Index step = 1;
};

Slice slice_of(const Call& c) {
  const int axis = c.axis("dim", c.self());
  const Index size = c.self().size(axis);
  const Index start = c.has("start") ? clamped(c.size("start"), size) : 0;
  const Index end = c.has("end") ? clamped(c.size("end"), size) : size;
  const Index step = c.size("step");
  c.builder().require_le(1, step, "the step must be positive");
  if (ir::provably_le(size, step)) return {axis, start, min(max(end - start, 0), 1)};
  return {axis, start, ceil_div(max(end - start, 0), step), step};
}

Slice selection_of(const Call& c) {
  const int axis = c.axis("dim", c.self());
  const Index size = c.self().size(axis);
  const Index position = from_end(c.size("index"), size);
  const auto message =
      fmt::format("the index {} is out of range for size {}", c.size("index"), size);
  c.builder().require_le(0, position, message);
  c.builder().require_le(position + 1, size, message);
  return {axis, position, 1};
}

Tensor with_slice(const Tensor& x, const Slice& slice, const Tensor& values) {
  const Tensor fitted = expand(values, replaced(x.sizes(), slice.axis, slice.length));
  return x.builder().map(x.sizes(), x.dtype(), [&](const Coords& at) {
    const Index distance = at[slice.axis] - slice.start;
    const Expr hit =
        ir::in_range(distance, slice.length * slice.step) & ir::less(distance % slice.step, 1);
    const Expr value = fitted.at(replaced(at, slice.axis, distance / slice.step));
    return guard(hit, cast(value, x.dtype()), x.at(at));
  });
}

Tensor narrow_checked(const Call& c) {
  const Tensor x = c.self();
  const int axis = c.axis("dim", x);
  const Index start = from_end(c.size("start"), x.size(axis));
  const Index length = c.size("length");
  const auto message = fmt::format("{} elements from {} do not lie within the size {}", length,
                                   c.size("start"), x.size(axis));
  c.builder().require_le(0, start, message);
  c.builder().require_le(0, length, message);
  c.builder().require_le(start + length, x.size(axis), message);
  return narrow(x, axis, start, length);
}

List split_into(const Tensor& x, int axis, const Shape& lengths) {
  List parts;
  Index start;
  for (const Index& length : lengths) {
    x.builder().require_le(0, length, "the size of a part is negative");
    parts.emplace_back(narrow(x, axis, start, length));
    start = start + length;
  }
  x.builder().require_equal(start, x.size(axis), "the sum of the parts and the size");
  return parts;
}

int64_t checked_parts(int64_t parts) {
  constexpr int64_t kMostParts = 1 << 20;
  if (parts < 1 || parts > kMostParts) fail("a tensor cannot be split into {} parts", parts);
  return parts;
}

List split_evenly(const Tensor& x, int axis, const Index& length, int64_t parts) {
  Shape lengths(checked_parts(parts), length);
  lengths.back() = x.size(axis) - length * (parts - 1);
  // PyTorch makes no empty last part of a tensor that has elements.
  x.builder().require_le(min(x.size(axis), 1), lengths.back(),
                         "the number of parts differs from the model's");
  return split_into(x, axis, lengths);
}

List split(const Call& c) {
  const int axis = c.axis("dim", c.self());
  const Index size = c.self().size(axis);
  const Index length = c.size("split_size");
  if (size.is(0)) return {c.self()};
  // A model has one number of parts at all its sizes, even where the algebra cannot show it.
  const int64_t parts = ir::typical(ceil_div(size, length));
  c.builder().require_le(size, length * parts, "the number of parts differs from the model's");
  if (parts > 1) c.builder().require_le(1, size, "an empty tensor has only one part");
  return split_evenly(c.self(), axis, length, parts);
}

List chunk(const Call& c) {
  const int axis = c.axis("dim", c.self());
  const Index size = c.self().size(axis);
  const int64_t chunks = checked_parts(c.integer("chunks"));
  const Index length = ceil_div(size, chunks);
  const bool all = size.is(0) || !size.is_constant();
  return split_evenly(c.self(), axis, length, all ? chunks : ceil_div(size, length).value());
}

/// The first parts take what is left over, one element each.
List split_in_sections(const Tensor& x, int axis, int64_t sections) {
  Shape lengths(checked_parts(sections));
  for (int i = 0; i < sections; ++i) lengths[i] = ceil_div(x.size(axis) - i, sections);
  List parts;
  Index start;
  for (const Index& length : lengths) {
    parts.emplace_back(narrow(x, axis, start, length));
    start = start + length;
  }
  return parts;
}

List split_at(const Tensor& x, int axis, const Shape& cuts) {
  List parts;
  Index start;
  for (const Index& cut : joined(cuts, {x.size(axis)})) {
    const Index end = clamped(cut, x.size(axis));
    parts.emplace_back(narrow(x, axis, start, max(end - start, 0)));
    start = end;
  }
  return parts;
}

List unbind(const Call& c) {
  const Tensor x = c.self();
  const int axis = c.axis("dim", x);
  const int64_t size = x.size(axis).value();
  if (size == 0) return {};
  List parts(checked_parts(size));
  for (int i = 0; i < size; ++i) parts[i] = select(x, axis, i);
  return parts;
}

}  // namespace

void define_slices(Registry& r) {
  r.def("slice.Tensor(self, dim=0, start=None, end=None, step=1)", [](const Call& c) {
    const Slice slice = slice_of(c);
    return narrow(c.self(), slice.axis, slice.start, slice.length, slice.step);
  });
  r.def("slice_scatter(self, src, dim=0, start=None, end=None, step=1)",
        [](const Call& c) { return with_slice(c.self(), slice_of(c), c.tensor("src")); });
  r.def("select.int(self, dim, index)", [](const Call& c) {
    const Slice slice = selection_of(c);
    return select(c.self(), slice.axis, slice.start);
  });
  r.def("select_scatter(self, src, dim, index)", [](const Call& c) {
    const Slice slice = selection_of(c);
    const Tensor values = expand(c.tensor("src"), removed(c.self().sizes(), slice.axis));
    return with_slice(c.self(), slice, unsqueeze(values, slice.axis));
  });
  r.def("narrow(self, dim, start, length)", narrow_checked);

  for (const char* prefix : {"", "unsafe_"}) {
    r.def(fmt::format("{}split_with_sizes(self, split_sizes, dim=0)", prefix), [](const Call& c) {
      return split_into(c.self(), c.axis("dim", c.self()), c.sizes("split_sizes"));
    });
    r.def(fmt::format("{}split.Tensor(self, split_size, dim=0)", prefix), split);
    r.def(fmt::format("{}chunk(self, chunks, dim=0)", prefix), chunk);
  }
  r.def("split.sizes(self, list split_size, dim=0)", [](const Call& c) {
    return split_into(c.self(), c.axis("dim", c.self()), c.sizes("split_size"));
  });
  r.def("tensor_split.sections(self, int sections, dim=0)", [](const Call& c) {
    return split_in_sections(c.self(), c.axis("dim", c.self()), c.integer("sections"));
  });
  r.def("tensor_split.indices(self, indices, dim=0)", [](const Call& c) {
    return split_at(c.self(), c.axis("dim", c.self()), c.sizes("indices"));
  });
  r.def("unbind.int(self, dim=0)", unbind);
}

}  // namespace pumice::ops
