"""mmsegmentation: img_dir/ and ann_dir/, or images/ and annotations/, often with a folder for each split inside."""

from .folders import Folder


class Mmsegmentation(Folder):
    name = "mmsegmentation"

    def is_recognised(self) -> bool:
        return self.contents.label_folder in ("ann_dir", "annotations")
