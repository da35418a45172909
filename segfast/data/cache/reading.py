"""Frames at their training size: from the cache where it has them, and else from their files."""

from pathlib import Path

from ..dataset import Array, Dataset, Pixels
from ..parts import Part, parts_of
from .shelf import Shelf


class ShrunkFrames:
    def __init__(self, dataset: Dataset) -> None:
        self.frames = dataset.frames
        cache = dataset.cache
        self.shelves = [(part, Shelf(cache, dataset, part) if cache else None) for part in parts_of(dataset)]

    def __getitem__(self, index: int) -> Pixels:
        """A label or depth may have another size than its image."""
        frame = self.frames[index]
        arrays = {part.name: _load(part, shelf, path) for part, shelf in self.shelves if (path := part.path(frame))}
        return Pixels(arrays["image"], arrays.get("label"), arrays.get("depth"))


def _load(part: Part, shelf: Shelf | None, source: Path) -> Array:
    cached = shelf.pixels(source) if shelf else None
    return part.shrunk(part.read(source)) if cached is None else cached
