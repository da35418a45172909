"""Recording beside other graphs, and going on after a recording fails."""

import itertools
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from segfast import graphs, streams
from segfast.runtime import Runtime

GPU = torch.device("cuda", 0)


@pytest.fixture
def cuda(monkeypatch):
    """Stands in for torch.cuda as torch 2.11 behaves: a pool of 32 streams, and a capture that ends only if joined."""
    state = SimpleNamespace(current="default", capturing=set(), allocating=False, void=False, recorded_on=[])

    class Stream:
        device_index = 0

        def wait_stream(self, other):
            if other in state.capturing and self in state.capturing:
                state.capturing.remove(other)
            elif other in state.capturing:
                state.capturing.add(self)

    class Graph:
        def capture_begin(self, pool=None, capture_error_mode=None):
            state.capturing, state.allocating, state.void = {state.current}, True, False
            state.recorded_on.append(state.current)

        def capture_end(self):
            open_streams, state.capturing = state.capturing, set()
            if state.void or len(open_streams) != 1:
                raise RuntimeError("a previous error during capture" if state.void else "unjoined work")
            state.allocating = False

    pool, state.current = itertools.cycle([Stream() for _ in range(streams.POOL_SIZE)]), Stream()
    stand_ins = {
        "Stream": lambda device: next(pool),
        "CUDAGraph": Graph,
        "stream": lambda stream: mock.patch.object(state, "current", stream),
        "current_stream": lambda device=None: state.current,
        "is_current_stream_capturing": lambda: state.current in state.capturing,
        "device": lambda device: nullcontext(),
        **dict.fromkeys(["synchronize", "empty_cache", "graph_pool_handle"], lambda: None),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    for name in ("_cuda_endAllocateToPool", "_cuda_releasePool"):
        monkeypatch.setattr(torch._C, name, lambda *_: setattr(state, "allocating", False), raising=False)
    return state


def test_no_later_graph_shares_a_stream_with_one_that_is_in_use(cuda):
    lanes = set()
    _kept = graphs.record(lambda: streams.aside(lambda: lanes.add(cuda.current), GPU, 0)(), GPU)
    for _ in range(3 * streams.POOL_SIZE):
        graphs.record(dict, GPU)
    first, *later = cuda.recorded_on
    assert len(lanes) == 1 and not {first, *lanes} & set(later)


@pytest.mark.parametrize("voids", [False, True])
def test_a_failed_capture_raises_its_own_error_and_leaves_nothing_capturing(cuda, voids):
    def work():
        joined = streams.aside(dict, GPU, 0)
        if cuda.capturing:
            cuda.void = voids
            raise torch.OutOfMemoryError
        return joined()

    before = cuda.current
    with pytest.raises(torch.OutOfMemoryError):
        graphs.record(work, GPU)
    assert (cuda.current, cuda.capturing, cuda.allocating) == (before, set(), False)


@pytest.mark.gpu
@pytest.mark.parametrize("fault", ["memory", "host read"])
def test_a_gpu_goes_on_after_a_failed_capture(fault):
    x = torch.rand(64, 64, device=GPU)

    def work():
        joined = streams.aside(lambda: x @ x, GPU, 0)
        if torch.cuda.is_current_stream_capturing():
            x.new_empty(2**40) if fault == "memory" else x.sum().item()
        return {"square": joined()}

    with pytest.raises(RuntimeError) as raised:
        graphs.record(work, GPU)
    assert isinstance(raised.value, torch.OutOfMemoryError) == (fault == "memory")
    assert torch.cuda.current_stream() == torch.cuda.default_stream()

    torch.cuda.empty_cache()
    reserved = torch.cuda.memory_reserved()
    torch.rand(2**26, device=GPU)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= reserved
    square = graphs.Captured(lambda inputs: {"y": inputs["x"] @ inputs["x"]}, {"x": x}, GPU)
    torch.testing.assert_close(square({"x": x.cpu().pin_memory() + 1})["y"], (x + 1) @ (x + 1))


@pytest.mark.gpu
def test_a_graph_outlives_a_hundred_others():
    x = torch.rand(64, 4096, device=GPU)
    replay, outputs = graphs.record(lambda: {"y": x @ x.T}, GPU)
    for _ in range(100):
        graphs.record(lambda: {"y": x @ x.T}, GPU)
    replay()
    torch.testing.assert_close(outputs["y"], x @ x.T)


@pytest.mark.parametrize("rounds", [False, True])
def test_fp32_is_not_rounded_to_tf32_and_the_flags_go_back(request, rounds):
    libraries = torch.backends.cudnn, torch.backends.cuda.matmul
    for library in libraries:
        request.addfinalizer(partial(setattr, library, "allow_tf32", library.allow_tf32))
        library.allow_tf32 = rounds
    with Runtime(GPU, "fp32").arithmetic():
        assert [library.allow_tf32 for library in libraries] == [False, False]
    assert [library.allow_tf32 for library in libraries] == [rounds, rounds]


@pytest.mark.gpu
def test_an_fp32_convolution_keeps_its_digits(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    x, weight = torch.randn(2, 64, 32, 32, device=GPU), torch.randn(64, 64, 3, 3, device=GPU)
    with Runtime(GPU, "fp32").arithmetic():
        found = torch.conv2d(x, weight)
    exact = torch.conv2d(x.double(), weight.double())
    assert (found - exact).norm() < 1e-5 * exact.norm()
