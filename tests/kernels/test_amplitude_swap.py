import contextlib
import types

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import segfast_kernels as sk
from segfast_kernels import backends
from segfast_kernels.amplitude_swap import separable
from tests.support import emulation
from tests.support.devices import needs_kernel, needs_memory
from tests.support.numerics import assert_as_accurate

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
BETAS = [0, 0.01, 0.25, 0.5, 1]


@pytest.fixture(scope="session")
def emulated_library(tmp_path_factory):
    return emulation.build(tmp_path_factory.mktemp("csrc") / "libsegfast.so", "-shared", "-fPIC")


@pytest.fixture(
    params=["pytorch", "pytorch-fft", "pytorch-thin", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def device(request, monkeypatch):
    """Each way that the ops can run. Emulated, the real launchers call the real CUDA source on the CPU."""
    if request.param == "emulated":
        monkeypatch.setattr(backends, "LIBRARY_PATH", request.getfixturevalue("emulated_library"))
        monkeypatch.setattr(backends, "library_obstacle", lambda device: None)
        monkeypatch.setattr(torch.cuda, "device", lambda device: contextlib.nullcontext())
        monkeypatch.setattr(torch.cuda, "current_stream", lambda: types.SimpleNamespace(cuda_stream=0))
    elif request.param == "pytorch-fft":
        monkeypatch.setattr(separable, "MAX_THIN_COLUMNS", 0)
    elif request.param == "pytorch-thin":
        monkeypatch.setattr(separable, "ONEDNN_WORK", 2**12)
        monkeypatch.setattr(separable, "MIN_THIN_PIXELS", 0)
    elif request.param == "cuda":
        needs_kernel("amplitude swap")
    backends.library.cache_clear()
    yield "cuda" if request.param == "cuda" else "cpu"
    backends.library.cache_clear()


def numpy_swap(source, target, beta):
    """The FDA paper's recipe on a centred float64 spectrum."""
    source, target = source.double().cpu().numpy(), target.double().cpu().numpy()
    if beta == 0:
        return torch.from_numpy(source)
    height, width = source.shape[-2:]
    radius = int(beta * min(height, width))
    spectrum, other = (np.fft.fftshift(np.fft.fft2(x), axes=(-2, -1)) for x in (source, target))
    window = (abs(np.arange(height) - height // 2) <= radius)[:, None] & (abs(np.arange(width) - width // 2) <= radius)
    phase = np.where(abs(spectrum) > 1e-9, np.angle(spectrum), 0)
    spectrum = np.where(window, abs(other) * np.exp(1j * phase), spectrum)
    return torch.from_numpy(np.fft.ifft2(np.fft.ifftshift(spectrum, axes=(-2, -1))).real)


def assert_matches_numpy(source, target, beta):
    before = source.clone()
    actual, plain = sk.amplitude_swap(source, target, beta), sk.reference.amplitude_swap(source, target, beta)
    exact = numpy_swap(source, target, beta).to(source.device)
    torch.testing.assert_close(plain, exact.to(plain.dtype), atol=2e-5, rtol=torch.finfo(plain.dtype).eps)
    assert_as_accurate(actual, plain, exact)
    assert torch.equal(source, before)


@pytest.mark.parametrize("beta", BETAS)
@pytest.mark.parametrize("size", [(8, 8), (7, 10), (1, 5)], ids=str)
def test_small_images_at_every_beta(device, size, beta):
    assert_matches_numpy(*torch.rand(2, 2, 2, *size, device=device), beta)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("size", "beta"), [((70, 141), 0.13), ((40, 31), 0.6), ((530, 12), 0.2)], ids=str)
def test_each_dtype(device, dtype, size, beta):
    assert_matches_numpy(*torch.rand(2, 1, 2, *size, device=device).to(dtype), beta)


@pytest.mark.long
@given(height=st.integers(1, 50), width=st.integers(1, 50), beta=st.floats(0, 1), one_target=st.booleans())
def test_any_size(device, height, width, beta, one_target):
    torch.manual_seed(0)
    source, target = torch.rand(2, 2, 1, height, width, device=device)
    assert_matches_numpy(source, target[0] if one_target else target, beta)


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("beta", [0.01, 0.026, 0.088, 0.2])
def test_full_size(where, dtype, beta):
    assert_matches_numpy(*torch.rand(2, 1, 2, 720, 1280).to(where, dtype), beta)


@pytest.mark.parametrize("beta", [0.1, 0.6])
@pytest.mark.parametrize(
    "relayout",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.mT,
        lambda x: x[..., 1::2, 3:],
        lambda x: x[:1, :1].expand_as(x),
        lambda x: x[:0],
    ],
    ids=["channels_last", "transposed", "sliced", "expanded", "empty"],
)
def test_any_strides(device, relayout, beta):
    assert_matches_numpy(*(relayout(x) for x in torch.rand(2, 2, 2, 24, 30, device=device)), beta)


@pytest.mark.parametrize("beta", [0.01, 0.1, 1])
@pytest.mark.parametrize("level", [0, 0.7])
def test_bins_that_are_only_rounding_error_have_phase_zero(device, level, beta):
    target = torch.rand(1, 1, 37, 150, device=device)
    assert_matches_numpy(torch.full_like(target, level), target, beta)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [(333, 517), (720, 1280)], ids=str)
def test_so_do_those_of_a_large_flat_image(size, dtype):
    target = torch.rand(1, 4, *size, dtype=dtype)
    assert_matches_numpy(torch.tensor([0.1, 0.33, 0.7, 0.9], dtype=dtype).view(4, 1, 1).expand_as(target), target, 0.02)


@pytest.mark.parametrize("beta", BETAS)
def test_an_image_swapped_with_itself_is_unchanged(device, beta):
    image = torch.randint(256, (1, 3, 21, 34), dtype=torch.uint8, device=device)
    assert torch.equal(sk.amplitude_swap(image, image, beta), image)


@pytest.mark.parametrize("beta", [0.2, 1])
def test_uint8_rounds_and_clamps(device, beta):
    source = torch.randint(2, (1, 1, 20, 24), dtype=torch.uint8, device=device) * 255
    target = torch.zeros_like(source)
    target[..., :12] = 255
    exact = numpy_swap(source, target, beta)
    assert exact.min() < -1
    assert exact.max() > 256
    for module in (sk, sk.reference):
        out = module.amplitude_swap(source, target, beta)
        assert out.dtype == torch.uint8
        assert (out.cpu() - exact.clamp(0, 255)).abs().max() <= 0.501


@pytest.mark.parametrize("beta", [0.05, 0.2, 1])
def test_a_style_is_the_mean_amplitude_and_serves_narrower_windows(device, beta):
    source, image = torch.rand(2, 1, 2, 20, 26, device=device)
    style = sk.amplitude_style(torch.cat([image, 3 * image.roll(5, -1)]), min(2 * beta, 1))
    torch.testing.assert_close(sk.amplitude_swap(source, style, beta), sk.amplitude_swap(source, 2 * image, beta))
    torch.testing.assert_close(sk.amplitude_style(image, beta), sk.reference.amplitude_style(image, beta))


@pytest.mark.parametrize("beta", [0.1, 1])
def test_sizes_may_differ_because_amplitudes_are_per_pixel(device, beta):
    source, target = torch.rand(1, 1, 20, 24, device=device), torch.rand(1, 1, 45, 33, device=device) / 4
    out = sk.amplitude_swap(source, target, beta)
    torch.testing.assert_close(out.mean(), target.mean())
    torch.testing.assert_close(out, sk.reference.amplitude_swap(source, target, beta))


def test_autocast_does_not_lower_the_transform(device):
    source, target = torch.rand(2, 1, 1, 64, 64, device=device)
    with torch.autocast(device, torch.bfloat16):
        out = sk.amplitude_swap(source, target.bfloat16(), 0.05)
    assert torch.equal(out, sk.amplitude_swap(source, target.bfloat16().float(), 0.05))


@pytest.mark.parametrize("beta", [0.1, 1])
def test_opcheck(device, beta):
    source = torch.rand(1, 2, 10, 12, device=device)
    amplitude = sk.amplitude_style(source, beta).amplitude[None]
    radii = amplitude.shape[2] // 2, amplitude.shape[3] - 1
    in_cuda = backends.runs("amplitude swap", source)
    reports = [
        torch.library.opcheck(torch.ops.segfast.swap_amplitude, (source, amplitude, in_cuda)),
        torch.library.opcheck(torch.ops.segfast.window_amplitude, (source, *radii, in_cuda)),
    ]
    assert {result for report in reports for result in report.values()} == {"SUCCESS"}


@pytest.mark.long
def test_compiles_to_one_graph():
    def restyle(source, target):
        return sk.amplitude_swap(source, sk.amplitude_style(target, 0.2), 0.1) + sk.amplitude_swap(source, target, 0.3)

    compiled = torch.compile(restyle, fullgraph=True)
    for size in (20, 33):
        images = torch.rand(2, 2, 3, size, 40, device="cuda" if torch.cuda.is_available() else "cpu")
        torch.testing.assert_close(compiled(*images), restyle(*images))


@pytest.mark.parametrize("module", [sk, sk.reference])
def test_reads_nothing_on_the_host(module):
    source = torch.empty(2, 3, 64, 64, device="meta")
    assert module.amplitude_swap(source, module.amplitude_style(source, 0.1), 0.1).shape == source.shape


def test_gradients_reach_source_and_target():
    images = [torch.rand(1, 1, 5, 6, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(lambda s, t: sk.amplitude_swap(s, sk.amplitude_style(t, 0.3), 0.3), images)


@pytest.mark.parametrize("module", [sk, sk.reference])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": torch.ones(3, 16, 16)}, "^source must be"),
        ({"source": torch.ones(2, 3, 16, 16, dtype=torch.bool)}, "^source must hold real"),
        ({"target": torch.ones(3, 3, 16, 16)}, "^target must hold 1 image"),
        ({"target": torch.ones(1, 1, 16, 16)}, "^target has 1 channels"),
        ({"target": torch.ones(1, 3, 16, 16, dtype=torch.uint8)}, "^target is torch.uint8"),
        ({"target": torch.ones(1, 3, 16, 16, device="meta")}, "^target is on meta"),
        ({"target": torch.ones(1, 3, 4, 4)}, "^target .* Use a larger target"),
        ({"target": sk.Style(torch.ones(3, 3, 2))}, "^target .* Make the style with a larger beta"),
        ({"target": None}, "^target must be a tensor"),
        ({"beta": -0.1}, "^beta"),
        ({"beta": float("nan")}, "^beta"),
    ],
)
def test_errors_name_the_argument(module, change, message):
    arguments = {"source": torch.ones(2, 3, 16, 16), "target": torch.ones(2, 3, 16, 16), "beta": 0.25}
    with pytest.raises((TypeError, ValueError), match=message):
        module.amplitude_swap(**arguments | change)


@pytest.mark.gpu
def test_tensors_past_two_to_the_31_elements():
    needs_kernel("amplitude swap")
    needs_memory(6)
    source = torch.randint(256, (2**11 + 1, 1, 1024, 1024), dtype=torch.uint8, device="cuda")
    style = sk.amplitude_style(source[:1] // 2, 0.01)
    assert torch.equal(sk.amplitude_swap(source, style, 0.01)[-1:], sk.amplitude_swap(source[-1:], style, 0.01))


@pytest.mark.gpu
@pytest.mark.parametrize("beta", [0.05, 0.6])
def test_replays_in_a_cuda_graph(beta):
    source, target = torch.rand(2, 2, 3, 128, 128, device="cuda")
    sk.amplitude_swap(source, target, beta)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = sk.amplitude_swap(source, target, beta)
    source.uniform_()
    graph.replay()
    assert torch.equal(out, sk.amplitude_swap(source, target, beta))
