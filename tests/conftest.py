"""Without a GPU the Triton kernels run under the interpreter, in the tests that ask for `kernel_device`."""

import gc
import os
import signal
import tempfile

import pytest
import torch
from hypothesis import HealthCheck, settings
from PIL import Image

HAS_GPU = torch.cuda.is_available()
os.environ["HF_HUB_OFFLINE"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["SEGFAST_STRICT"] = "1"  # a kernel that fails its self-check fails the test
CACHE_HOME = tempfile.TemporaryDirectory(prefix="segfast-tests-")  # removed when the process ends
os.environ["XDG_CACHE_HOME"] = CACHE_HOME.name
os.environ.pop("TRITON_INTERPRET", None)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts its background jobs with it ignored

from segfast import graphs  # noqa: E402
from segfast.data.cache import contents  # noqa: E402
from segfast.files import default_cache  # noqa: E402
from segfast.training import figures  # noqa: E402
from segfast_kernels import backends  # noqa: E402  (reads TRITON_INTERPRET)
from tests.support import emulated_graphs  # noqa: E402
from tests.support.devices import needs_kernel  # noqa: E402

CACHE = default_cache()

if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"
    from tests.support import interpreter

    interpreter.support_bfloat16()
    interpreter.skip_idle_work()
    interpreter.check_bounds()

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
torch.backends.cudnn.allow_tf32 = False

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_collection_modifyitems(config, items):
    """Long tests run only when tests are picked by marker, keyword or name."""
    if not (config.option.markexpr or config.option.keyword or any("::" in each for each in config.args)):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that the test modules have imported


def pytest_unconfigure():
    gc.unfreeze()  # or Triton's bindings would report their frozen objects as leaks


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a CUDA device")
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _nothing_stays_withheld():
    yield
    backends.withheld.clear()


@pytest.fixture(autouse=True)
def _nothing_stays_cached():
    """Or each run would weigh the decoded data of every test before it."""
    yield
    contents.clear(CACHE)


@pytest.fixture
def real_figures():
    """For a test whose runs must plot their metrics, and draw their overlays at full size."""


@pytest.fixture(autouse=True)
def _cheap_figures(request, monkeypatch):
    """They would be a third of a small run's time."""
    if "real_figures" not in request.fixturenames:
        monkeypatch.setattr(figures, "OVERLAY_WIDTH", 32)
        monkeypatch.setattr(figures, "curves", lambda lines: Image.new("RGB", (1, 1)))


@pytest.fixture
def graph_device(monkeypatch):
    """The device on which fused steps and inference are recorded and replayed."""
    if not HAS_GPU:
        for name, stand_in in emulated_graphs.STAND_INS.items():
            monkeypatch.setattr(graphs, name, stand_in)
    return torch.device("cuda" if HAS_GPU else "cpu")


@pytest.fixture
def kernel_device(monkeypatch):
    """The device on which the Triton ops run their kernels. Fresh memory there is full of NaN."""
    monkeypatch.setattr(backends, "_INTERPRETED", not HAS_GPU)
    if HAS_GPU:
        needs_kernel("attention")

    def poisoning(allocate):
        def poisoned(self, *args, **kwargs):
            fresh = allocate(self, *args, **kwargs)
            return fresh.fill_(torch.nan) if fresh.is_floating_point() else fresh

        return poisoned

    for owner, name in ((torch.Tensor, "new_empty"), (torch.Tensor, "new_empty_strided"), (torch, "empty_like")):
        monkeypatch.setattr(owner, name, poisoning(getattr(owner, name)))
    return torch.device("cuda" if HAS_GPU else "cpu")
