"""Masks as image files, in a folder of their own or beside their photographs. Or just photographs."""

import re
from collections import Counter
from dataclasses import replace

from ...classes import Classes
from ...errors import SegfastError
from ..dataset import Frame
from ..excerpts import file_of
from ..label_readers import LabelReader, choose_reader
from ..labels import LABEL_SUFFIXES
from ..matching import overridden
from .contents import MASK_ENDING, File, key
from .layout import Layout

_ENDING_START = re.compile(r"[-_. ](?=\w*[^\W\d_])")  # a bare number is part of a name


class Folder(Layout):
    name = "folder"
    usual_classes: Classes | None = None  # where nothing lists them

    def is_recognised(self) -> bool:
        return self.contents.label_folder is not None

    def labelled(self) -> list[Frame]:
        return self.with_masks(self.photographs)

    def with_masks(self, frames: list[Frame]) -> list[Frame]:
        found = self.partners("label", frames, self.masks(), LABEL_SUFFIXES)
        is_paired = any(key(frame.name) in found for frame in self.contents.photographs)
        if found and not (is_paired or self.contents.image_folder):
            raise SegfastError(f"{self.root} has labels but no images/. Move the images to {self.root / 'images'}.")
        return [replace(frame, label=found.get(key(frame.name))) for frame in frames]

    def reader(self, frames: list[Frame]) -> LabelReader:
        classes, assumed = self.request.classes, self.request.assumed_classes
        if own := self.own_list(frames):
            classes = overridden(own[0], classes, own[1]) if classes else own[0]
        if self.request.classes or not own:
            self.class_origin = "The classes are those of --classes." if classes else "No file lists the classes."
        paths = [file_of(frame.label) for frame in frames if frame.label]
        return choose_reader(paths, classes or assumed or self.usual_classes, assumed)

    def masks(self) -> list[File]:
        """Named as their images are. One ending, such as `_mask`, is taken off them all: the one that pairs most."""
        folder = self.contents.label_folder
        files = [] if folder is None else self.contents.masks[folder]
        names = {key(frame.name) for frame in self.contents.photographs}
        endings = Counter(ending for file in files if (ending := _ending(key(file.name), names)) is not None)
        if len(endings) > 1:  # `_cat` and `_dog` are a mask for each class, and neither is the label
            endings = Counter({each: endings[each] for each in endings if not each or MASK_ENDING.fullmatch(each)})
        best = max(sorted(endings), key=endings.__getitem__, default="")
        return [file._replace(name=key(file.name).removesuffix(best)) for file in files] if best else files


def _ending(name: str, images: set[str]) -> str | None:
    """What a mask's name adds to that of an image."""
    if name in images:
        return ""
    starts = [match.start() for match in _ENDING_START.finditer(name, name.rfind("/") + 1)]
    return next((name[start:] for start in reversed(starts) if name[:start] in images), None)
