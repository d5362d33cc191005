// Copies with the elements moved, repeated or masked by position. Most are a single load, which
// fusion folds into whatever reads it.
#include "ops/families.h"

namespace pumice::ops {
namespace {

Tensor flip(const Tensor& x, const std::vector<int64_t>& dims) {
  return clone(x.view(x.sizes(), [&](Coords at) {
    for (const int axis : wrap_axes(dims, x.rank())) at[axis] = x.size(axis) - 1 - at[axis];
    return at;
  }));
}

Tensor rotate(const Call& c) {
  const Tensor x = c.self();
  const std::vector<int64_t> dims = c.integers("dims", 2);
  wrap_axes(dims, x.rank());
  const int64_t turns = floor_mod(c.integer("k"), 4);
  if (turns % 2 == 0) return turns == 0 ? clone(x) : flip(x, dims);
  return transpose(flip(x, {dims[turns == 1 ? 1 : 0]}), dims[0], dims[1]);
}

Tensor roll(const Call& c) {
  const Shape shifts = c.sizes("shifts");
  std::vector<int64_t> dims = c.integers("dims");
  const Tensor x = dims.empty() ? flattened(c.self()) : c.self();
  if (dims.empty()) dims = {0};
  if (dims.size() != shifts.size()) fail("shifts and dims differ in length");
  const Tensor rolled = x.view(x.sizes(), [&](Coords at) {
    for (int i = 0; i < count(dims); ++i) {
      const Index& size = x.size(dims[i]);
      Index& position = at[wrap_axis(dims[i], x.rank())];
      position = wrapped(position - shifts[i], size);
    }
    return at;
  });
  return clone(reshape(rolled, c.self().sizes()));
}

Tensor repeat(const Tensor& input, Shape counts) {
  const Tensor x = at_least(input, count(counts));
  counts.insert(counts.begin(), x.rank() - count(counts), 1);
  Shape sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    x.builder().require_le(0, counts[axis], "a count is negative");
    sizes.push_back(x.size(axis) * counts[axis]);
  }
  return clone(x.view(sizes, [&](Coords at) {
    for (int axis = 0; axis < x.rank(); ++axis) at[axis] = wrapped(at[axis], x.size(axis));
    return at;
  }));
}

Tensor repeat_each(const Call& c) {
  const Tensor x = c.has("dim") ? at_least(c.self(), 1) : flattened(c.self());
  const int axis = c.has("dim") ? c.axis("dim", x) : 0;
  const Index repeats = c.size("repeats");
  c.builder().require_le(0, repeats, "the count is negative");
  const Shape sizes = replaced(x.sizes(), axis, x.size(axis) * repeats);
  if (c.has("output_size"))
    c.builder().require_equal(c.size("output_size"), sizes[axis], "output_size and the size");
  return clone(x.view(sizes, [&](const Coords& at) {
    return replaced(at, axis, repeats.is(0) ? 0 : at[axis] / repeats);
  }));
}

Index exact_share(Builder& builder, const Index& size, const Index& factor) {
  builder.require_le(1, factor, "the factor must be positive");
  builder.require_le(size % factor, 0, fmt::format("{} is not a multiple of {}", size, factor));
  return size / factor;
}

/// Trades channels for pixels, or with `inverse` pixels for channels.
Tensor pixel_shuffle(const Tensor& x, const Index& factor, bool inverse) {
  require_rank(x, 3, ir::kMaxRank, "the input");
  Builder& builder = x.builder();
  builder.require_le(1, factor, "the factor must be positive");
  const int leading = x.rank() - 3;
  const Index area = factor * factor;
  const Shape image = inverse ? Shape{x.size(-3) * area, exact_share(builder, x.size(-2), factor),
                                      exact_share(builder, x.size(-1), factor)}
                              : Shape{exact_share(builder, x.size(-3), area), x.size(-2) * factor,
                                      x.size(-1) * factor};
  return clone(x.view(joined(first(x.sizes(), leading), image), [&](const Coords& at) {
    const Index& channel = at[leading];
    const Index& row = at[leading + 1];
    const Index& column = at[leading + 2];
    return joined(first(at, leading),
                  inverse ? Coords{channel / area, row * factor + channel / factor % factor,
                                   column * factor + channel % factor}
                          : Coords{channel * area + row % factor * factor + column % factor,
                                   row / factor, column / factor});
  }));
}

Tensor channel_shuffle(const Call& c) {
  const Tensor x = c.self();
  require_rank(x, 3, ir::kMaxRank, "the input");
  const Index groups = c.size("groups");
  const Index members = exact_share(c.builder(), x.size(1), groups);
  return clone(x.view(x.sizes(), [&](const Coords& at) {
    return replaced(at, 1, at[1] % groups * members + at[1] / groups);
  }));
}

Tensor triangle(const Call& c, bool lower) {
  const Tensor x = c.self();
  require_rank(x, 2, ir::kMaxRank, "the input");
  const Index edge = c.size("diagonal");
  return c.builder().map(x.sizes(), x.dtype(), [&](const Coords& at) {
    const Index distance = at.back() - at[x.rank() - 2];
    return where(lower ? ir::less(distance - 1, edge) : ir::less(edge, distance + 1), x.at(at),
                 constant(0, x.dtype()));
  });
}

Tensor embed_diagonal(const Tensor& x, const Index& offset, int64_t dim1, int64_t dim2) {
  require_rank(x, 1, ir::kMaxRank, "the input");
  const std::vector<int> both = wrap_axes({dim1, dim2}, x.rank() + 1);
  const Index side = x.size(-1) + max(offset, -offset);
  const Shape sizes =
      inserted(inserted(first(x.sizes(), x.rank() - 1), both[0], side), both[1], side);
  return x.builder().map(sizes, x.dtype(), [&](const Coords& at) {
    const Index& row = at[wrap_axis(dim1, count(at))];
    const Index& column = at[wrap_axis(dim2, count(at))];
    const Coords source = joined(removed(removed(at, both[1]), both[0]), {row - max(-offset, 0)});
    return guard(ir::in_range(column - row - offset, 1), x.at(source), constant(0, x.dtype()));
  });
}

}  // namespace

void define_rearrangements(Registry& r) {
  r.def("flip(self, dims)", [](const Call& c) { return flip(c.self(), c.integers("dims")); });
  r.def("flipud(self)", [](const Call& c) { return flip(c.self(), {0}); });
  r.def("fliplr(self)", [](const Call& c) { return flip(c.self(), {1}); });
  r.def("rot90(self, k=1, dims=[0, 1])", rotate);
  r.def("roll(self, shifts, dims=[])", roll);
  r.def("repeat(self, repeats)", [](const Call& c) {
    require_rank(c.self(), 0, count(c.sizes("repeats")), "the input");
    return repeat(c.self(), c.sizes("repeats"));
  });
  r.def("tile(self, dims)", [](const Call& c) { return repeat(c.self(), c.sizes("dims")); });
  r.def("repeat_interleave.self_int(self, int repeats, dim=None, output_size=None)", repeat_each);
  r.def("pixel_shuffle(self, upscale_factor)",
        [](const Call& c) { return pixel_shuffle(c.self(), c.size("upscale_factor"), false); });
  r.def("pixel_unshuffle(self, downscale_factor)",
        [](const Call& c) { return pixel_shuffle(c.self(), c.size("downscale_factor"), true); });
  r.def("channel_shuffle(self, groups)", channel_shuffle);
  r.def("native_channel_shuffle(self, groups)", channel_shuffle);

  r.def("tril(self, diagonal=0)", [](const Call& c) { return triangle(c, true); });
  r.def("triu(self, diagonal=0)", [](const Call& c) { return triangle(c, false); });
  r.def("diag_embed(self, offset=0, dim1=-2, dim2=-1)", [](const Call& c) {
    return embed_diagonal(c.self(), c.size("offset"), c.integer("dim1"), c.integer("dim2"));
  });
  r.def("diag(self, diagonal=0)", [](const Call& c) {
    require_rank(c.self(), 1, 2, "the input");
    return c.self().rank() == 1 ? embed_diagonal(c.self(), c.size("diagonal"), 0, 1)
                                : clone(diagonal(c.self(), c.size("diagonal"), 0, 1));
  });
  r.def("diagonal_scatter(self, src, offset=0, dim1=0, dim2=1)", [](const Call& c) {
    Tensor x = clone(c.self());
    diagonal(x, c.size("offset"), c.integer("dim1"), c.integer("dim2")).assign(c.tensor("src"));
    return x;
  });
}

}  // namespace pumice::ops
