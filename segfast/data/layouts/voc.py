"""Pascal VOC, and CVAT's masks in its folders: JPEGImages/, SegmentationClass/ and lists in ImageSets/Segmentation/."""

from pathlib import Path

from ...classes import Classes, Colour
from ...files import read_text
from ..dataset import Frame
from ..listing import visible_files
from .contents import key
from .folders import Folder
from .splits import Splits, gathered, split_named

MAX_LIST_BYTES = 2**27
_NAMES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)


def voc_colour(value: int) -> Colour:
    """The value's bits are dealt to red, green and blue in turn, from the top of each down."""
    red, green, blue = (sum((value >> 3 * turn + part & 1) << 7 - turn for turn in range(3)) for part in range(3))
    return red, green, blue


class Voc(Folder):
    name = "Pascal VOC"
    usual_classes = Classes(tuple(_NAMES.split()), tuple(map(voc_colour, range(21))), (), (voc_colour(255),))

    def is_recognised(self) -> bool:
        return self.contents.label_folder in ("segmentationclass", "segmentationclasspng")

    def splits(self) -> Splits:
        lists = visible_files(self.root / "ImageSets" / "Segmentation")
        named = [(split, path) for path in lists if path.suffix == ".txt" and (split := split_named(path.stem))]
        return gathered((split, self._listed(path)) for split, path in named) if len(named) > 1 else super().splits()

    def labelled(self) -> list[Frame]:
        """Most of VOC's images are there for other tasks. Only a list says that one should have a mask."""
        frames = self.photographs
        if not self.split:
            names = {key(file.name) for file in self.masks()}
            self.pass_over([frame.image for frame in frames if key(frame.name) not in names], "they have no mask")
            frames = [frame for frame in frames if key(frame.name) in names]
        return self.with_masks(frames)

    def _listed(self, path: Path) -> list[Frame]:
        lines = read_text(path, MAX_LIST_BYTES).replace("\\", "/").splitlines()
        names = dict.fromkeys(key(line.strip()) for line in lines if line.strip())
        present = {key(frame.name) for frame in self.contents.photographs}
        self.pass_over([name for name in names if name not in present], f"{path} lists them but they have no image")
        return [frame for frame in self.contents.photographs if key(frame.name) in names]


class Cvat(Voc):
    name = "CVAT"

    def is_recognised(self) -> bool:
        return super().is_recognised() and (self.root / "labelmap.txt").is_file()
