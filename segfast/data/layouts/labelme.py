"""labelme: a JSON file of shapes for each image, beside it or in a folder of labels."""

import base64
import io
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ...classes import Classes, name_key
from ...errors import SegfastError, first_line
from ..class_lists import CLASSES_NAME
from ..dataset import Array, Frame
from ..excerpts import Excerpt
from ..images import MAX_PIXELS, pillow_bands
from ..label_readers import LabelReader
from ..parallel import spread
from .contents import File, key
from .shapes import BACKGROUND, MAX_COORDINATE, Shapes, check_size, class_id, named, read_document, starts_like

MAX_BYTES = 2**28  # a file may hold its image
LINE_WIDTH, POINT_RADIUS = 10, 5  # in pixels, as in labelme's own masks
SNIFFED_FILES = 8

_KEYS = re.compile(rb'"(shapes|imagePath|imageData)"\s*:')
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


class Labelme(Shapes):
    name = "labelme"
    lists_above = (CLASSES_NAME, "labels.txt")

    def is_recognised(self) -> bool:
        sample = spread(self.contents.documents, SNIFFED_FILES)
        return any(starts_like(file.path, _KEYS) for file in sample) and bool(self._documents)

    def labelled(self) -> list[Frame]:
        """labelme writes no file for an image until it has been labelled."""
        frames, documents = self.photographs, self.by_name(self._documents)
        self.pass_over([frame.image for frame in frames if key(frame.name) not in documents], "they have no JSON file")
        return [replace(frame, label=path) for frame in frames if (path := documents.get(key(frame.name)))]

    def reader(self, frames: list[Frame]) -> LabelReader:
        classes = self.classes(lambda: own[0] if (own := self.own_list(frames)) else self._drawn_classes())
        return LabelReader(classes, partial(read_shapes, classes), "from labelme's shapes")

    @cached_property
    def _documents(self) -> list[File]:
        """Named as their images are. One whose image is not there, but inside it, adds that to the photographs."""
        names = {key(frame.name) for frame in self.contents.photographs}
        files = [file for file in self.contents.documents if key(file.name) in names]
        for file in (file for file in self.contents.documents if key(file.name) not in names):
            with suppress(SegfastError), _opened(file.path) as document:
                stem = Path(document["imagePath"].replace("\\", "/")).stem
                if key(name := "/".join([*file.name.split("/")[:-1], stem])) in names:
                    files.append(file._replace(name=name))
                elif document["imageData"]:
                    self.contents.photographs.append(Frame(file.name, EmbeddedImage(file.path, "imageData")))
                    files.append(file)
        used = {file.path for file in files}
        self.pass_over([file.path for file in self.contents.documents if file.path not in used], "they have no image")
        return files

    def _drawn_classes(self) -> Classes:
        """Of every split, so that all agree."""
        names: set[str] = set()
        for file in self._documents:
            with suppress(SegfastError), _opened(file.path) as document:  # it is reported when it is read
                names.update(shape["label"].strip() for shape in document["shapes"])
        self.class_origin = "The classes are the names of the shapes."
        return named(sorted(names, key=lambda name: (name_key(name) != BACKGROUND, name_key(name), name)))


@dataclass(frozen=True)
class EmbeddedImage(Excerpt):
    def read(self) -> Array:
        with _opened(self.file) as document, _decoded(document["imageData"]) as image:
            return pillow_bands(image)


def read_shapes(classes: Classes, path: Path) -> Array:
    """Later shapes cover earlier ones."""
    with _opened(path) as document:
        height, width = int(document["imageHeight"]), int(document["imageWidth"])
        check_size(height, width, path)
        label = Image.new("L", (width, height), class_id(classes, BACKGROUND, path))
        draw = ImageDraw.Draw(label)
        for shape in document["shapes"]:
            _draw(draw, shape, class_id(classes, shape["label"].strip(), path))
    return np.array(label)


def _draw(draw: ImageDraw.ImageDraw, shape: dict[str, Any], value: int) -> None:
    points = list(map(tuple, shape["points"]))
    if max(map(abs, chain.from_iterable(points))) > MAX_COORDINATE:
        raise ValueError(f"a point lies more than {MAX_COORDINATE:,} pixels out")
    match shape.get("shape_type") or "polygon", points:
        case "polygon" | "oriented_rectangle", [_, _, *_]:
            draw.polygon(points, value, value)
        case "rectangle", [_, _] | [_, _, _, _]:
            across, down = zip(*points, strict=True)
            draw.rectangle((min(across), min(down), max(across), max(down)), value)
        case "circle", [centre, edge]:
            draw.circle(centre, math.dist(centre, edge), value)
        case "line" | "linestrip", [_, _, *_]:
            draw.line(points, value, LINE_WIDTH)
        case "point", [centre]:
            draw.circle(centre, POINT_RADIUS, value)
        case "mask", [(left, top), _]:
            with _decoded(shape["mask"]) as mask:
                draw.bitmap((int(left), int(top)), Image.fromarray(np.asarray(mask) > 0), value)
        case kind, _:
            raise ValueError(f"it has a {kind} of {len(points)} points")


def _decoded(text: str) -> Image.Image:
    image = Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG", "JPEG", "TIFF"])
    if image.width * image.height > MAX_PIXELS:
        raise ValueError("it holds an image past the limit of 8192×8192")
    return image


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, Any]]:
    """Whatever is amiss in the document, while it is in use, is an error that names the file."""
    try:
        yield json.loads(read_document(path, MAX_BYTES), parse_constant=int)  # which refuses NaN
    except SegfastError:
        raise
    except (*_MALFORMED, OSError, Image.DecompressionBombError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
        raise SegfastError(
            f"{path} cannot be read as labelme's JSON ({cause}). Open it in labelme, correct it and save it again."
        ) from None
