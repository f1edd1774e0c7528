import pytest
import torch
from torch import fft

from tests.torch_plugin.harness import check

TOLERANCE = (1e-4, 1e-4)


def transforms(x):
    spectrum = fft.rfft(x, norm="ortho")
    return fft.ifft2(x), fft.irfft(spectrum), fft.irfft(spectrum, x.shape[1]), fft.hfft(spectrum, 7), fft.fft(x, 8, 0)


@pytest.mark.parametrize("opset", [13, 20])
def test_any_size(opset):
    others = [(torch.randn(*shape),) for shape in ((2, 16), (11, 25), (1, 4))]
    check(transforms, torch.randn(3, 10), dynamic=True, others=others, opset_version=opset, tolerance=TOLERANCE)


@pytest.mark.parametrize("length", [400, 1000, 1024])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_long_signals_keep_their_precision(length, dtype):
    check(lambda x: fft.rfft(x, norm="ortho"), torch.randn(2, length, dtype=dtype))


@pytest.mark.parametrize(
    "options",
    [
        {"n_fft": 16},
        {"n_fft": 14, "hop_length": 4, "win_length": 11, "normalized": True},
        {"n_fft": 12, "hop_length": 5, "center": False, "onesided": False},
    ],
)
def test_short_time_transform_and_back_at_any_length(options):
    def round_trip(x):
        window = torch.hamming_window(options.get("win_length", options["n_fft"]))
        spectra = torch.stft(x, window=window, return_complex=True, **options)
        return spectra.abs() ** 2, torch.istft(spectra * (1 + 0.5j), window=window, **options)

    check(round_trip, torch.randn(2, 50), dynamic=[[1]], others=[(torch.randn(2, 77),)], tolerance=TOLERANCE)


@pytest.mark.filterwarnings("ignore")
def test_inverse_short_time_transform_to_a_length():
    def waveforms(spectra):
        complex_valued = torch.istft(spectra, 9, 2, return_complex=True)
        return complex_valued, [torch.istft(spectra, 16, 4, length=length) for length in (30, 70)]

    check(waveforms, torch.randn(9, 12, dtype=torch.complex64))


def test_windows():
    def windows(x):
        tapers = torch.hann_window(6), torch.kaiser_window(6, False, 3), torch.blackman_window(6, dtype=torch.float64)
        return [x * taper for taper in (*tapers, torch.bartlett_window(6), fft.fftfreq(6, 0.1), fft.rfftfreq(10))]

    check(windows, torch.randn(6))
