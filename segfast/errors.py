"""The error that commands show without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

# PyTorch's allocators, CUDA, cuBLAS and cuDNN share no class for this, only RuntimeError.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


class SegfastError(ValueError):
    """Something that the user can mend. The message names the cause and the remedy."""


class OutOfMemoryError(SegfastError):
    """The message says what to lower."""


def first_line(error: BaseException | None) -> str:
    """Of another library's error, to quote within a sentence."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


@contextmanager
def if_out_of_memory(message: str, overrides: bool = False) -> Iterator[None]:
    """With `overrides`, `message` also replaces the advice of the code inside, which does not suit this caller."""
    try:
        yield
    except OutOfMemoryError as error:
        raise OutOfMemoryError(message if overrides else str(error)) from error
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY):
            raise OutOfMemoryError(message) from error
        raise
