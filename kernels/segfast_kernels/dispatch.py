"""An op is a table of backends, quickest first, that ends in its plain definition."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from . import backends


class Backend(NamedTuple):
    """One way to compute an op. `run` and `suits` take all of the definition's arguments, by position."""

    run: Callable[..., Any]
    kernels: tuple[str, ...] = ()  # those that it needs, by the names that `fallbacks` gives them
    suits: Callable[..., bool] | None = None


class Op[T]:
    def __init__(self, definition: Callable[..., T], *quicker: Backend) -> None:
        self.name, self.definition = definition.__name__, definition
        self.backends = (*quicker, Backend(definition))
        OPS[self.name] = self

    def __call__(self, *arguments: Any) -> T:
        if watcher is not None:
            watcher(self, arguments)
        return self.choose(arguments).run(*arguments)

    def choose(self, arguments: tuple[Any, ...]) -> Backend:
        first = arguments[0] if isinstance(arguments[0], Tensor) else arguments[0][0]
        for backend in self.backends[:-1]:
            for kernel in backend.kernels:
                if not backends.runs(kernel, first):
                    break
            else:
                if backend.suits is None or backend.suits(*arguments):
                    return backend
        return self.backends[-1]


OPS: dict[str, Op[Any]] = {}
watcher: Callable[[Op[Any], tuple[Any, ...]], None] | None = None  # sees each call first, during a self-check
