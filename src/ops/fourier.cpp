// torch.fft.
#include <bit>

#include "builder/complex.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

using Signal = std::function<Complex(const Coords&)>;

bool has_small_factors(int64_t length) {
  for (int64_t factor = 2; factor <= ir::kLargestRadix; ++factor)
    while (length % factor == 0) length /= factor;
  return length == 1;
}

/// The forward transform of `length` points. `sizes` are those of the result, with its parts.
Tensor by_kernel(Builder& builder, const Shape& sizes, int axis, int64_t length,
                 const Signal& signal) {
  const Index point = builder.graph().new_var(length);
  const Complex z = signal(replaced(first(axes_of(sizes), count(sizes) - 1), axis, point));
  const DType dtype = z.real->dtype;
  return builder.add({.primitive = ir::Fourier{z.real, z.imaginary, ir::result(dtype), point, axis},
                      .dtype = dtype,
                      .sizes = sizes});
}

/// Bluestein's way, for any length: a convolution with a chirp, through longer transforms.
Tensor by_convolution(Builder& builder, const Shape& sizes, int axis, const Index& length,
                      DType real, const Signal& signal) {
  constexpr int64_t kLongestDynamic = 1 << 20;
  if (!length.is_constant() && length.range().hi > kLongestDynamic)
    unsupported("a dynamic length needs an upper bound of at most {}", kLongestDynamic);
  const auto padded = static_cast<int64_t>(std::bit_ceil<std::uint64_t>(2 * length.range().hi - 1));
  const Tensor chirp = builder.complex_map({length}, complex_of(real), [&](const Coords& at) {
    // k^2 / 2n turns, without the whole ones.
    const Expr k = from_index(at[0], DType::Int64);
    const Expr period = from_index(length * 2, DType::Int64);
    const Expr turns =
        cast(k * k - (k * k + period / 2) / period * period, real) / from_index(length * 2, real);
    return Complex{call(fn::turn_cos, {turns}), -call(fn::turn_sin, {turns})};
  });
  const Complex zero{constant(0, real), constant(0, real)};
  const Tensor filter =
      by_kernel(builder, {padded, 2}, 0, padded, [&](const Coords& at) {
        const Index distance = min(at[0], padded - at[0]);
        return guard(ir::less(distance, length), conjugate(number_at(chirp, {distance})), zero);
      }).paired();
  const Shape rows = first(sizes, count(sizes) - 1);
  const Tensor spectrum =
      by_kernel(builder, joined(replaced(rows, axis, padded), {2}), axis, padded,
                [&](const Coords& at) {
                  return guard(ir::less(at[axis], length),
                               signal(at) * number_at(chirp, {at[axis]}), zero);
                })
          .paired();
  const Tensor mixed = by_kernel(builder, joined(rows, {2}), axis, padded, [&](const Coords& at) {
                         return conjugate(number_at(spectrum, at) * number_at(filter, {at[axis]}));
                       }).paired();
  return builder
      .complex_map(rows, mixed.dtype(),
                   [&](const Coords& at) {
                     return conjugate(number_at(mixed, at)) * number_at(chirp, {at[axis]}) *
                            Complex{constant(1 / static_cast<double>(padded), real)};
                   })
      .pairs();
}

struct Request {
  std::vector<int> axes;  ///< the one with a real side comes last
  Shape lengths;
  bool forward = true;
  Spectrum spectrum = Spectrum::Whole;
  int64_t normalization = 0;  ///< none, by the root of the length, or by the length
};

Tensor transformed(Tensor x, const Request& request) {
  const DType given = real_of(to_float(x.builder(), x.dtype()));
  const DType real = compute_type(given);
  const int last = count(request.axes) - 1;
  for (int step = 0; step <= last; ++step) {
    const int i = request.spectrum == Spectrum::RealParts ? step : last - step;
    const Expr length = from_index(request.lengths[i], real);
    const Expr root = length->op == ir::Op::Constant ? constant(std::sqrt(length->real), real)
                                                     : call(fn::sqrt, {length});
    const Expr scale = request.normalization == 0
                           ? constant(1, real)
                           : 1 / (request.normalization == 1 ? root : length);
    x = fourier(x, request.axes[i], request.lengths[i], request.forward,
                i == last ? request.spectrum : Spectrum::Whole, scale);
  }
  return convert(x, is_complex(x.dtype()) ? complex_of(given) : given);
}

Request request_of_kernel(const Call& c) {
  Request request{.normalization = c.integer("normalization")};
  const std::vector<int64_t> dims = c.integers("dim");
  wrap_axes(dims, c.self().rank());
  for (const int64_t dim : dims) {
    request.axes.push_back(wrap_axis(dim, c.self().rank()));
    request.lengths.push_back(c.self().size(dim));
  }
  return request;
}

/// One of torch.fft's transforms, whose lengths are the argument `lengths`.
Tensor of_module(const Call& c, const char* lengths, bool forward, Spectrum spectrum) {
  const Tensor x = c.self();
  if (spectrum == Spectrum::FirstHalf && is_complex(x.dtype()))
    fail("the input must be real, not {}", x.dtype());
  const std::string norm = c.has("norm") ? c.text("norm") : "backward";
  if (norm != "backward" && norm != "forward" && norm != "ortho")
    fail("there is no normalization '{}'", norm);
  Request request{.forward = forward,
                  .spectrum = spectrum,
                  .normalization = norm == "ortho" ? 1 : ((norm == "forward") == forward ? 2 : 0)};
  const Shape wanted = c.has(lengths) ? c.sizes(lengths) : Shape{};
  std::vector<int64_t> dims = c.has("dim") ? c.integers("dim") : std::vector<int64_t>{};
  for (int axis = c.has(lengths) ? -count(wanted) : -x.rank(); !c.has("dim") && axis < 0; ++axis)
    dims.push_back(axis);
  wrap_axes(dims, x.rank());
  if (c.has(lengths) && wanted.size() != dims.size())
    fail("there are {} lengths for {} dimensions", wanted.size(), dims.size());
  if (dims.empty() && spectrum != Spectrum::Whole) fail("there is no dimension to transform");
  for (int i = 0; i < count(dims); ++i) {
    const bool is_half = spectrum == Spectrum::RealParts && i + 1 == count(dims);
    const Index own = is_half ? (x.size(dims[i]) - 1) * 2 : x.size(dims[i]);
    request.axes.push_back(wrap_axis(dims[i], x.rank()));
    request.lengths.push_back(wanted.empty() || wanted[i].is(-1) ? own : wanted[i]);
  }
  return transformed(dims.empty() ? convert(x, complex_of(to_float(c.builder(), x.dtype()))) : x,
                     request);
}

Build spectrum_shift(bool back) {
  return [=](const Call& c) {
    const Tensor x = c.self();
    const std::vector<int> axes =
        c.has("dim") ? wrap_axes(c.integers("dim"), x.rank()) : axis_range(0, x.rank());
    return clone(x.view(x.sizes(), [&](Coords at) {
      for (const int axis : axes)
        at[axis] = wrapped(at[axis] + (x.size(axis) + (back ? 0 : 1)) / 2, x.size(axis));
      return at;
    }));
  };
}

Build frequencies(bool of_reals) {
  return [=](const Call& c) {
    const Index n = c.size("n");
    const DType dtype = c.dtype("dtype", c.builder().default_float);
    return c.builder().map({of_reals ? n / 2 + 1 : n}, dtype, [&](const Coords& at) {
      const Index k = of_reals ? at[0] : wrapped(at[0] + n / 2, n) - n / 2;
      const DType real = compute_type(to_float(c.builder(), dtype));
      return from_index(k, real) * (1 / (from_index(n, real) * scalar(c, "d", real)));
    });
  };
}

}  // namespace

Tensor fourier(const Tensor& x, int axis, const Index& length, bool forward, Spectrum spectrum,
               const Expr& scale) {
  Builder& builder = x.builder();
  const DType real = scale->dtype;
  builder.prefer_fixed(length);
  builder.require_le(1, length, fmt::format("a transform cannot have {} points", length));
  const bool to_reals = spectrum == Spectrum::RealParts;
  // The inverse is the conjugate of the transform of the conjugate. Zeros stay positive.
  const Signal signal = [&](const Coords& at) {
    const Index& k = at[axis];
    const Index source = to_reals ? min(k, length - k) : k;
    const Index needed = to_reals ? length / 2 + 1 : length;
    const Expr given =
        ir::provably_le(needed, x.size(axis)) ? ir::boolean(true) : ir::less(source, x.size(axis));
    const Expr zero = constant(0, real);
    Complex z = guard(given, x.complex_at(replaced(at, axis, source), real), Complex{zero, zero});
    if (to_reals) {
      z.imaginary = where(ir::less(0, k) & ir::less(k * 2, length), z.imaginary,
                          where(ir::less(length, k * 2), -z.imaginary, zero));
    }
    return forward ? z : Complex{z.real, 0 - z.imaginary};
  };
  const Shape sizes =
      replaced(x.sizes(), axis, spectrum == Spectrum::FirstHalf ? length / 2 + 1 : length);
  const Shape with_parts = joined(sizes, {to_reals ? 1 : 2});
  Tensor raw;
  if (length.is(1))
    raw = builder.complex_map(sizes, complex_of(real), signal).pairs();
  else if (length.is_constant() && has_small_factors(length.offset()))
    raw = by_kernel(builder, with_parts, axis, length.offset(), signal);
  else
    raw = by_convolution(builder, with_parts, axis, length, real, signal);
  const Tensor scaled = builder.map(with_parts, real, [&](const Coords& at) {
    const Expr part = raw.at(at) * scale;
    Expr imaginary = forward ? part : 0 - part;
    // The sign of a zero here would decide between the angles pi and -pi.
    if (!is_complex(x.dtype()))
      imaginary = where(ir::less(at[axis], 1) | ir::in_range(at[axis] * 2 - length, 1),
                        constant(0, real), imaginary);
    return where(ir::less(at.back(), 1), part, imaginary);
  });
  return to_reals ? select(scaled, x.rank(), 0) : scaled.paired();
}

void define_fourier(Registry& r) {
  r.def("_fft_c2c(self, dim, normalization, forward)", [](const Call& c) {
    Request request = request_of_kernel(c);
    request.forward = c.flag("forward");
    return transformed(c.self(), request);
  });
  r.def("_fft_r2c(self, dim, normalization, onesided)", [](const Call& c) {
    Request request = request_of_kernel(c);
    if (c.flag("onesided")) request.spectrum = Spectrum::FirstHalf;
    return transformed(c.self(), request);
  });
  r.def("_fft_c2r(self, dim, normalization, last_dim_size)", [](const Call& c) {
    Request request = request_of_kernel(c);
    if (request.axes.empty()) fail("there is no dimension to transform");
    request.lengths.back() = c.size("last_dim_size");
    request.forward = false;
    request.spectrum = Spectrum::RealParts;
    return transformed(c.self(), request);
  });
  using enum Spectrum;
  for (const auto& [name, forward, spectrum] : {std::tuple("fft", true, Whole),
                                                {"ifft", false, Whole},
                                                {"rfft", true, FirstHalf},
                                                {"ihfft", false, FirstHalf},
                                                {"hfft", true, RealParts},
                                                {"irfft", false, RealParts}}) {
    const auto build = [&](const char* lengths) {
      return [=](const Call& c) { return of_module(c, lengths, forward, spectrum); };
    };
    r.def(fmt::format("fft_{}(self, n=None, dim=-1, norm=None)", name), build("n"));
    r.def(fmt::format("fft_{}2(self, s=None, dim=[-2, -1], norm=None)", name), build("s"));
    r.def(fmt::format("fft_{}n(self, s=None, dim=None, norm=None)", name), build("s"));
  }
  r.def("fft_fftshift(self, dim=None)", spectrum_shift(false));
  r.def("fft_ifftshift(self, dim=None)", spectrum_shift(true));
  r.def(fmt::format("fft_fftfreq(n, d=1.0, {})", kTensorOptions), frequencies(false));
  r.def(fmt::format("fft_rfftfreq(n, d=1.0, {})", kTensorOptions), frequencies(true));
}

}  // namespace pumice::ops
