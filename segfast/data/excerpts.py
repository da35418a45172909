"""Where a frame's image or label comes from: a file of its own, or a part of a file that holds more."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class Excerpt(ABC):
    """Such as a video's frame, or one image's annotations in a COCO file.

    The cache decodes it again whenever its file changes.
    """

    file: Path
    name: str  # unique in its file

    def __str__(self) -> str:
        return f"{self.file} ({self.name})"

    @property
    def digest(self) -> str | None:
        """What a run knows it by. None stands for a digest of its pixels."""
        return None

    @abstractmethod
    def read(self) -> NDArray[Any]: ...


Source = Path | Excerpt


def file_of(source: Source) -> Path:
    return source.file if isinstance(source, Excerpt) else source
