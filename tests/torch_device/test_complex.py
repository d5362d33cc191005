import pytest
import torch
from beside_cpu import check
from checks import assert_same
from roads import ROADS, TRAINING_ROADS, check_backward, check_on

import pumice


def numbers(*shape, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype)


def rotate(x, angles):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    turns = torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(pairs * turns.unsqueeze(1)).flatten(2).type_as(x)


@ROADS
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rotary_embedding(road, dtype):
    check_on(road, rotate, torch.randn(5, 3, 8).to(dtype), torch.randn(5, 4))


@ROADS
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_arithmetic(road, dtype):
    def mixture(a, b):
        return (
            (a * b.conj() + 2j) / (b + 3),
            (a.exp().sqrt() ** 2).abs(),
            a @ b.mH,
            torch.cat([a, b]).flip(0).cumsum(0).mean(1),
            a.cumprod(1),
            torch.where(a.real > 0, a, b.imag),
            a.angle(),
        )

    check_on(road, mixture, numbers(3, 5, dtype=dtype), numbers(3, 5, dtype=dtype))


@TRAINING_ROADS
def test_gradients(road):
    check_backward(road, lambda a, b: (a @ b.conj()).tanh().abs(), numbers(3, 4), numbers(4, 2))
    check_backward(road, rotate, torch.randn(5, 3, 8), torch.randn(5, 4))


def test_views_write_through():
    def write(z):
        z.real.add_(1)
        z.conj()[1].mul_(2 + 1j)
        z.conj().imag[0].fill_(3)
        torch.view_as_real(z)[2, :, 1].zero_()
        return z.add_(z.flip(0))

    check(write, numbers(3, 4))


def test_an_item_of_a_conjugated_view():
    z = torch.tensor([1 + 2j], device="vulkan").conj()
    assert (z.item(), z.imag.item(), z[0].real.item()) == (1 - 2j, -2, 1)


def test_no_operator_drops_an_imaginary_part_unasked():
    z = numbers(4).to("vulkan")
    with pytest.raises(pumice.UnsupportedError, match="complex"):
        torch.ops.aten.logcumsumexp(z, 0)
    with pytest.warns(UserWarning, match="discards the imaginary"):
        expected = z.cpu().float()
    assert_same(z.float().cpu(), expected)


@pytest.mark.parametrize(
    "length",
    [1, 2, 3, 16, 60, 97, 400, 1009, 4096, pytest.param(30000, marks=pytest.mark.slow), 32768],
)
def test_transforms_at_any_length(length):
    def transforms(z):
        half = torch.fft.rfft(z.real)
        return torch.fft.fft(z), torch.fft.ifft(z), half, torch.fft.irfft(half, length)

    check_on("eager", transforms, numbers(2, length))


@ROADS
def test_transforms_along_several_axes(road):
    def transforms(x):
        spectrum = torch.fft.rfft2(x, norm="ortho")
        return (
            torch.fft.irfft2(spectrum * spectrum, x.shape[-2:]),
            torch.fft.fftshift(torch.fft.fftn(x, s=(3, 8), dim=(0, 1))),
            torch.fft.hfft(spectrum, dim=1),
        )

    check_on(road, transforms, torch.randn(2, 6, 10))


def test_a_program_transforms_a_dynamic_length():
    shapes = ({1: torch.export.Dim("length", min=4, max=100)},)
    program = pumice.compile(
        lambda x: torch.fft.fft(x).abs(), torch.randn(2, 12), dynamic_shapes=shapes
    )
    for length in (5, 64, 99):
        x = torch.randn(2, length)
        assert_same(program(x), torch.fft.fft(x).abs())


def mel_spectrogram(wave, filters):
    window = torch.hann_window(400, device=wave.device)
    power = torch.stft(wave, 400, 160, window=window, return_complex=True).abs() ** 2
    return (filters @ power).clamp(min=1e-10).log10()


@ROADS
def test_mel_spectrogram(road):
    check_on(road, mel_spectrogram, torch.randn(2, 2000), torch.rand(16, 201))


@ROADS
def test_istft_undoes_stft(road):
    def there_and_back(wave):
        window = torch.hann_window(64, device=wave.device)
        frames = torch.stft(wave, 64, 16, window=window, return_complex=True)
        return torch.istft(frames * 2, 64, 16, window=window, length=500)

    check_on(road, there_and_back, torch.randn(2, 500))


@TRAINING_ROADS
def test_gradients_of_spectra(road):
    check_backward(road, mel_spectrogram, torch.randn(1, 800), torch.rand(4, 201))
    check_backward(
        road, lambda x: torch.fft.irfft2(torch.fft.rfft2(x) ** 2, (6, 7)), torch.randn(2, 6, 7)
    )
