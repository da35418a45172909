"""Terminal output. Results go to stdout and all else to stderr. Users' text is never read as markup."""

from collections.abc import Iterable, Iterator

from rich import progress
from rich.console import Console

results = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
messages = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def track[T](items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """A passing progress bar, on terminals only."""
    yield from progress.track(
        items, description, total, console=messages, transient=True, disable=not messages.is_terminal
    )
