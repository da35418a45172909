"""Reading a COCO file. Its shapes stay as text until their image is drawn, so that opening it takes little more
memory than its size."""

import codecs
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from pycocotools import mask as rle

from ...classes import IGNORE, Classes
from ...errors import SegfastError
from ..dataset import Array, Size
from ..excerpts import Excerpt
from ..labels import looked_up
from .shapes import BACKGROUND, MAX_COORDINATE, check_size, class_id, read_document

MAX_BYTES = 2**31

_COMPRESSED = re.compile(r"(?:[P-o]{0,6}[0-O])+")  # numbers in groups of five bits, with a sixth for "goes on"


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    height: int
    width: int


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


class _Category(msgspec.Struct):
    id: int | str
    name: str
    supercategory: Any = None


class _Document(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = []


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


_SEGMENTATION = msgspec.json.Decoder(list[list[float]] | _RunLengths | None, strict=False)


@dataclass(frozen=True)
class Annotations(Excerpt):
    """Those of one image, whose `file_name` is the excerpt's name."""

    size: Size = field(compare=False)
    shapes: list[tuple[str, msgspec.Raw]] = field(compare=False, repr=False)  # each with its category's name

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([BACKGROUND, *(name for name, _ in self.shapes)]))

    def read(self) -> Array:
        """Each pixel's place in `names`. COCO gives shapes no order, so smaller ones cover larger ones."""
        check_size(*self.size, self)
        places = {name: place for place, name in enumerate(self.names)}
        label = np.zeros(self.size, np.min_scalar_type(len(places)), order="F")  # run lengths go down the columns
        try:
            shapes = [(places[name], _run_lengths(text, self.size)) for name, text in self.shapes]
            for place, shape in sorted(shapes, key=lambda each: -int(rle.area(each[1]))):
                left, top, width, height = map(int, rle.toBbox(shape))
                box = np.s_[top : top + height, left : left + width]
                np.copyto(label[box], place, "unsafe", where=rle.decode(shape)[box].view(bool))
        except (ValueError, msgspec.DecodeError) as error:
            raise SegfastError(f"{self} cannot be drawn ({error}). Export it again, as COCO segmentation.") from None
        return np.ascontiguousarray(label)


class CocoFile(NamedTuple):
    images: list[Annotations]
    names: list[str]  # of the categories, by id


def read_coco(path: Path) -> CocoFile:
    try:
        text = memoryview(read_document(path, MAX_BYTES))
        text = text[len(codecs.BOM_UTF8) * (bytes(text[:3]) == codecs.BOM_UTF8) :]
        document = msgspec.json.decode(text, type=_Document, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SegfastError(f"{path} cannot be read as COCO JSON ({error}). Export it again.") from None

    # Some tools write an id as a number in one place, and as text in another.
    names = {str(category.id): category.name.strip() for category in document.categories}
    images = {str(image.id) for image in document.images}
    if len(names) < len(document.categories) or len(images) < len(document.images):
        raise SegfastError(f"{path} gives two images, or two categories, one id. Give each its own.")
    shapes, used = defaultdict(list), set()
    for each in document.annotations:
        if (category := str(each.category_id)) not in names:
            raise SegfastError(f"{path} has shapes of category {category}, which it does not list. Export it again.")
        shapes[str(each.image_id)].append((names[category], each.segmentation))
        used.add(category)

    def is_heading(category: _Category) -> bool:
        """Roboflow lists the project's name as a category above the others."""
        below = (other for other in document.categories if other is not category)
        return str(category.id) not in used and any(other.supercategory == category.name for other in below)

    categories = sorted(document.categories, key=lambda category: (len(str(category.id)), str(category.id)))
    return CocoFile(
        [
            Annotations(path, each.file_name, (each.height, each.width), shapes[str(each.id)])
            for each in document.images
        ],
        [names[str(each.id)] for each in categories if len(categories) > IGNORE or not is_heading(each)],
    )


def read_annotations(classes: Classes, annotations: Annotations) -> Array:
    ids = [class_id(classes, name, annotations) for name in annotations.names]
    return looked_up(annotations.read(), dict(enumerate(ids)))


def _run_lengths(text: msgspec.Raw, size: Size) -> Any:
    """As pycocotools has them. It trusts what it is given, so that is checked first."""
    height, width = size
    shape = _SEGMENTATION.decode(text)
    if not shape:
        raise ValueError("an object has a box, but no outline")
    if isinstance(shape, list):
        polygons = [points for points in shape if len(points) >= 6]  # fewer enclose nothing
        if any(len(points) % 2 or max(max(points), -min(points)) > MAX_COORDINATE for points in polygons):
            raise ValueError(f"a polygon has half a point, or one more than {MAX_COORDINATE:,} pixels out")
        if polygons:
            return rle.merge(rle.frPyObjects(polygons, height, width))
        shape = _RunLengths(size, [height * width])
    counts = _uncompressed(shape.counts) if isinstance(shape.counts, str) else shape.counts
    if shape.size != size or sum(counts) != height * width or min(counts) < 0:
        raise ValueError("its run lengths do not add up to the image's size")
    return rle.frPyObjects({"size": size, "counts": counts}, height, width)


def _uncompressed(text: str) -> list[int]:
    """pycocotools does not show the runs in such a text, and leaves noise after those that stop short."""
    if not _COMPRESSED.fullmatch(text):
        return []
    groups = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(groups < 32)
    lengths = np.diff(ends, prepend=-1)
    starts = ends + 1 - lengths
    counts = np.add.reduceat((groups & 31) << 5 * (np.arange(len(groups)) - starts.repeat(lengths)), starts)
    counts -= (groups[ends] >> 4) << 5 * lengths  # a number's top bit is its sign
    for first in (1, 2):  # from the fourth on, each is its difference from the last but one
        counts[first::2] = counts[first::2].cumsum()
    return counts.tolist()
