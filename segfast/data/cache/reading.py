"""Frames at their training size: from the cache where it has them, and else from their files."""

from ..dataset import Array, Dataset, Pixels
from ..excerpts import Source
from ..geometry import resize, working_size
from ..given import GivenDataset
from ..parts import Part, parts_of
from .store import Store


class ShrunkFrames:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        cache = dataset.cache
        self.stores = [(part, Store(cache, dataset, part) if cache else None) for part in parts_of(dataset)]

    def __getitem__(self, index: int) -> Pixels:
        """A label or depth may have another size than its image."""
        if isinstance(self.dataset, GivenDataset):
            pixels = self.dataset.read(index)
            return resize(pixels, working_size(pixels.image.shape[:2], self.dataset.short_side))
        frame = self.dataset.frames[index]
        arrays = {part.name: _load(part, store, path) for part, store in self.stores if (path := part.path(frame))}
        return Pixels(arrays["image"], arrays.get("label"), arrays.get("depth"))


def _load(part: Part, store: Store | None, source: Source) -> Array:
    cached = store.pixels(source) if store else None
    return part.shrunk(part.read(source)) if cached is None else cached
