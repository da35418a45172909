"""Roboflow's semantic masks: a folder for each split, with x.jpg, x_mask.png and _classes.csv together."""

from .contents import BESIDE
from .folders import Folder


class Roboflow(Folder):
    name = "Roboflow"

    def is_recognised(self) -> bool:
        masks = self.contents.masks[BESIDE]
        return self.contents.label_folder == BESIDE and masks[0].path.with_name("_classes.csv").is_file()
