"""What a CPU works out from weights that do not change, such as their packed form, is worked out once."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..operators import is_eager

_current: ContextVar[WeakIdKeyDictionary | None] = ContextVar("constants", default=None)


class Constants:
    """Tensors that their owner does not change. A change through `.data` would go unseen, so none is assumed to be one.

    A GPU's are left out, because a recorded graph would go on reading a result that has since been replaced.
    """

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._tensors = [each for each in tensors if each.is_cpu]
        self._results = WeakIdKeyDictionary({each: {} for each in self._tensors})

    def __reduce__(self) -> tuple[Any, ...]:
        return Constants, (self._tensors,)  # a packed weight cannot be copied

    @contextmanager
    def assumed(self) -> Iterator[None]:
        token = _current.set(self._results)
        try:
            yield
        finally:
            _current.reset(token)


def are_constant(*tensors: Tensor) -> bool:
    if not (tensors[0].is_cpu and is_eager()) or (results := _current.get()) is None:
        return False
    return all(each in results and not needs_gradient(each) for each in tensors)


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)


def derived[Results: (Tensor, tuple[Tensor, ...])](
    function: Callable[..., Results], *tensors: Tensor, **options: Any
) -> Results:
    """`function(*tensors, **options)`. Of constants, the latest result is kept, and is a constant too."""
    if not are_constant(*tensors):
        return function(*tensors, **options)
    results = _current.get()
    assert results is not None
    stamp = options, [(id(each), each.data_ptr(), 0 if each.is_inference() else each._version) for each in tensors]
    kept = results[tensors[0]]
    if function not in kept or kept[function][0] != stamp:
        result = function(*tensors, **options)
        kept[function] = stamp, result
        for each in [result] if isinstance(result, Tensor) else result:
            results.setdefault(each, {})
    return kept[function][1]
