// Short-time Fourier transforms, and the usual windows for them.
#include "builder/complex.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// How a signal is cut into frames.
struct Framing {
  explicit Framing(const Call& c)
      : size(c.size("n_fft")),
        hop(c.has("hop_length") ? c.size("hop_length") : size / 4),
        width(c.has("win_length") ? c.size("win_length") : size),
        window(c.optional("window")),
        real(compute_type(real_of(c.self().dtype()))) {
    Builder& builder = c.builder();
    if (!is_float(real))
      fail("the input must hold floats or complex numbers, not {}", c.self().dtype());
    builder.require_le(1, hop, "hop_length must be positive");
    builder.require_le(1, width, "win_length must be positive");
    builder.require_le(width, size, "win_length must not be over n_fft");
    if (window) require_sizes(*window, {width}, "the window");
  }

  /// The window, in the middle of a frame.
  Complex weight(const Index& position) const {
    const Index within = position - (size - width) / 2;
    Complex inside{constant(1, real)};
    if (window)
      inside = is_complex(window->dtype()) ? window->complex_at({within}, real)
                                           : Complex{cast(window->at({within}), real)};
    return guard(ir::in_range(within, width), inside, Complex{constant(0, real)});
  }

  Index size;
  Index hop;
  Index width;
  std::optional<Tensor> window;
  DType real;
};

Tensor stft(const Call& c) {
  const Framing framing(c);
  require_rank(c.self(), 1, 2, "the signal");
  Tensor x = at_least(c.self(), 2);
  const Index margin = framing.size / 2;
  if (c.flag("center"))
    x = apply_builtin("aten.pad.default", {x, List{margin, margin}, c.text("pad_mode")});
  c.builder().require_le(framing.size, x.size(1), "the signal is shorter than n_fft");
  const bool is_real =
      !is_complex(x.dtype()) && !(framing.window && is_complex(framing.window->dtype()));
  const bool onesided = c.has("onesided") ? c.flag("onesided") : is_real;
  if (onesided && !is_real) fail("a complex signal or window has no one-sided transform");
  if (is_real && !c.has("return_complex")) fail("a real signal needs return_complex");
  const Shape sizes{x.size(0), (x.size(1) - framing.size) / framing.hop + 1, framing.size};
  const Tensor frames = map_numbers(
      c.builder(), sizes, is_real ? framing.real : complex_of(framing.real), [&](const Coords& at) {
        return number_at(x, {at[0], at[1] * framing.hop + at[2]}) * framing.weight(at[2]);
      });
  const Expr scale = c.flag("normalized")
                         ? call(fn::rsqrt, {from_index(framing.size, framing.real)})
                         : constant(1, framing.real);
  Tensor spectra = fourier(frames, 2, framing.size, true,
                           onesided ? Spectrum::FirstHalf : Spectrum::Whole, scale);
  spectra = transpose(convert(spectra, complex_of(x.dtype())), 1, 2);
  if (c.self().rank() == 1) spectra = select(spectra, 0, 0);
  return !c.has("return_complex") || c.flag("return_complex") ? spectra : spectra.pairs();
}

Tensor istft(const Call& c) {
  Builder& builder = c.builder();
  const Framing framing(c);
  const Index& n = framing.size;
  if (!is_complex(c.self().dtype())) fail("the input must be complex, not {}", c.self().dtype());
  require_rank(c.self(), 2, 3, "the input");
  const Tensor spectra = transpose(at_least(c.self(), 3), 1, 2);
  const bool onesided = c.has("onesided") ? c.flag("onesided") : spectra.size(2) != n;
  const bool gives_complex = c.flag("return_complex");
  if (onesided && gives_complex) fail("a one-sided transform has no complex signal");
  builder.require_equal(spectra.size(2), onesided ? n / 2 + 1 : n,
                        "the frequencies and those of n_fft");
  builder.require_le(framing.hop, framing.width, "hop_length must not be over win_length");
  const Expr points = from_index(n, framing.real);
  const Tensor frames =
      fourier(spectra, 2, n, false, gives_complex ? Spectrum::Whole : Spectrum::RealParts,
              c.flag("normalized") ? call(fn::rsqrt, {points}) : 1 / points);

  const Index covered = n + framing.hop * (frames.size(1) - 1);
  const Index start = c.flag("center") ? n / 2 : 0;
  const Index length = c.has("length") ? c.size("length") : covered - start * 2;
  const DType dtype = gives_complex ? c.self().dtype() : real_of(c.self().dtype());
  const Tensor signal =
      map_numbers(builder, {frames.size(0), length}, dtype, [&](const Coords& at) {
        const Index time = at[1] + start;
        // The sum over the frames that have this moment.
        const auto overlap = [&](const std::function<Complex(const Index&, const Index&)>& term) {
          const auto total = [&](Expr Complex::* part) {
            return builder.sum({ceil_div(n, framing.hop)}, framing.real, [&](const Coords& back) {
              const Index frame = time / framing.hop - back[0];
              const Index position = time % framing.hop + back[0] * framing.hop;
              const Expr own = term(frame, position).*part;
              const Expr zero = constant(0, framing.real);
              return own ? guard(ir::in_range(frame, frames.size(1)) & ir::less(position, n), own,
                                 zero)
                         : zero;
            });
          };
          return Complex{total(&Complex::real),
                         gives_complex ? total(&Complex::imaginary) : Expr()};
        };
        const Complex sum = overlap([&](const Index& frame, const Index& position) {
          return number_at(frames, {at[0], frame, position}) * framing.weight(position);
        });
        const Complex envelope = overlap([&](const Index&, const Index& position) {
          return framing.weight(position) * framing.weight(position);
        });
        constexpr double kLeastOverlap = 1e-11;
        const Expr inside = ir::less(time, covered);
        const Expr valid = builder.checked(~inside | ~(magnitude(envelope) < kLeastOverlap),
                                           "the windows do not overlap enough");
        return where(inside & valid, sum / envelope, Complex{constant(0, framing.real)});
      });
  return c.self().rank() == 2 ? select(signal, 0, 0) : signal;
}

/// A sum of cosines, whose signs take turns.
Tensor window_from(const Call& c, const std::vector<double>& weights) {
  const Index length = c.size("window_length");
  const DType dtype = c.dtype("dtype", c.builder().default_float);
  if (!is_float(dtype)) fail("a window needs a float type, not {}", dtype);
  const DType real = compute_type(dtype);
  const Index period = !c.has("periodic") || c.flag("periodic") ? length : length - 1;
  return c.builder().map({length}, dtype, [&](const Coords& at) {
    Expr total = constant(weights[0], real);
    for (int k = 1; k < count(weights); ++k) {
      const Expr turns = from_index(at[0] * k, real) / from_index(max(period, 1), real);
      total = total + call(fn::turn_cos, {turns}) * (k % 2 == 0 ? weights[k] : -weights[k]);
    }
    return where(ir::less(length, 2), constant(1, real), total);
  });
}

}  // namespace

void define_spectrograms(Registry& r) {
  constexpr std::string_view kFrames = "self, n_fft, hop_length=None, win_length=None, window=None";
  constexpr std::string_view kResult =
      "normalized=False, onesided=None, return_complex=None, align_to_window=None";
  r.def(fmt::format("stft({}, {})", kFrames, kResult), stft);
  r.def(fmt::format("stft.center({}, center=True, ~pad_mode='reflect', {})", kFrames, kResult),
        stft);
  r.def(fmt::format("istft({}, center=True, normalized=False, onesided=None, length=None, "
                    "return_complex=False)",
                    kFrames),
        istft);
  const std::map<std::string, std::vector<double>> windows{
      {"hann", {0.5, 0.5}}, {"hamming", {0.54, 0.46}}, {"blackman", {0.42, 0.5, 0.08}}};
  for (const auto& [name, weights] : windows) {
    const Build build = [weights](const Call& c) { return window_from(c, weights); };
    r.def(fmt::format("{}_window(window_length, {})", name, kTensorOptions), build);
    r.def(fmt::format("{}_window.periodic(window_length, bool periodic, {})", name, kTensorOptions),
          build);
  }
}

}  // namespace pumice::ops
