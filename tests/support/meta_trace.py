"""Follow a step on the meta device as a GPU would run it: its launches, the bytes that they touch, and its memory.

Meta tensors have shapes and no values, so any read on the host raises. Triton launches are noted and not run.
"""

import math
import weakref
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from segfast_kernels import backends, launching

aten = torch.ops.aten
FREE = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided, aten._unsafe_view}
CONVOLUTIONS = {aten.convolution, aten.convolution_backward}
NO_META_KERNEL = {aten._fused_adamw_, aten._amp_update_scale_}  # they work in place
CUDA_CPP_LAUNCHES = {"segfast::swap_amplitude": 3}
# What PyTorch packs into one launch of a multi-tensor operator, from MultiTensorApply.cuh.
TENSORS_A_LAUNCH, ELEMENTS_A_LAUNCH = 64, 320 * 65536


@dataclass(frozen=True)
class Launch:
    name: str
    count: int
    bytes: int
    arguments: str  # shapes, dtypes, devices and every Python value


class Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches, self.host_tensors = [], []
        self.live_bytes = self.peak_bytes = 0
        self.storages = weakref.WeakSet()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.namespace == "segfast" and operator.name() not in CUDA_CPP_LAUNCHES:
            with self:  # the operator's real body, where meta tensors would get its fake
                return operator.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)
        result = None if operator.overloadpacket in NO_META_KERNEL else operator(*args, **kwargs)
        if operator.overloadpacket in CONVOLUTIONS and any(each.stride(1) == 1 < each.shape[1] for each in args[:2]):
            result = tree_map(_channels_last, result)  # as cuDNN does, and the meta kernels do not
        self.hold(result)
        if not (operator.is_view or operator.overloadpacket in FREE):
            given = dict(zip((each.name for each in operator._schema.arguments), args, strict=False)) | kwargs
            written = [given.get(each.name) for each in operator._schema.arguments if each.is_write]
            read = [value for name, value in given.items() if name != "out" and not _only_written(operator, name)]
            touched = _bytes(read) + _bytes([written, result])
            self.note(operator.name(), _launch_count(operator, args), touched, (args, kwargs))
        return result

    def hold(self, tensors):
        for tensor in _tensors(tensors):
            if tensor.is_meta and (storage := tensor.untyped_storage()) not in self.storages:
                self.storages.add(storage)
                self._resize(size := 512 * math.ceil(storage.nbytes() / 512))  # as the caching allocator rounds
                weakref.finalize(storage, self._resize, -size)

    def note(self, name, count, touched, arguments):
        self.host_tensors += [name for each in _tensors(arguments) if not each.is_meta]
        described = tree_map(lambda x: (x.shape, x.dtype) if isinstance(x, torch.Tensor) else x, arguments)
        self.launches.append(Launch(name, count, touched, repr(described)))

    def _resize(self, change):
        self.live_bytes += change
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)


@contextmanager
def traced(compiles=False):
    """With `compiles`, launches go on to Triton, for a caller that has told it only to compile them."""
    trace = Trace()

    def noting(run):
        def launch(kernel, *args, grid, warmup, **kwargs):
            trace.note(f"triton::{kernel.fn.__name__}", 1, _bytes((args, kwargs)), (grid, args, kwargs))
            return run(kernel, *args, grid=grid, warmup=warmup, **kwargs) if compiles else None

        return launch

    with ExitStack() as stack:
        for kind in (JITFunction, InterpretedFunction):
            stack.enter_context(mock.patch.object(kind, "run", noting(kind.run)))
        stack.enter_context(mock.patch.object(backends, "triton_obstacle", return_value=None))
        stack.enter_context(mock.patch.object(backends, "_INTERPRETED", False))
        stack.enter_context(mock.patch.object(launching, "repeated", {}))
        yield stack.enter_context(trace)


def _channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last) if tensor is not None and tensor.ndim == 4 else tensor


def _tensors(values):
    return list({id(each): each for each in tree_leaves(values) if isinstance(each, torch.Tensor)}.values())


def _bytes(values):
    """Each element once, however often a broadcast repeats it."""
    return sum(
        each.element_size() * math.prod(size for size, stride in zip(each.shape, each.stride(), strict=True) if stride)
        for each in _tensors(values)
    )


def _only_written(operator, name):
    return name == "self" and operator.overloadpacket in (aten.copy_, aten._foreach_copy_, aten.fill_, aten.zero_)


def _launch_count(operator, args):
    name = operator.name()
    if "_foreach_" in name or "_fused_" in name:
        if "add" in name and args[0][0].dtype != args[1][0].dtype:
            return len(args[0])  # PyTorch goes through these one by one
        return math.ceil(len(args[0]) / TENSORS_A_LAUNCH) + sum(each.numel() for each in args[0]) // ELEMENTS_A_LAUNCH
    if operator is aten.convolution_backward.default:
        return sum(args[-1])
    if operator is aten.convolution.default:
        return 1 + (args[2] is not None)
    return CUDA_CPP_LAUNCHES.get(name, 1)
