"""The layouts of Cityscapes, SYNTHIA and SELMA. Each opener returns None for a folder that is not its own."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..classes import CITYSCAPES
from ..errors import SegfastError
from . import depth
from .dataset import Array, Dataset, Frame
from .folders import visible_files
from .labels import id_table, read_benchmark_label
from .request import Request

# Each benchmark's ids for Cityscapes' 19 classes, in order.
CITYSCAPES_IDS = id_table((7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33))
SYNTHIA_IDS = id_table((3, 4, 2, 21, 5, 7, 15, 9, 6, 16, 1, 10, 17, 8, 18, 19, 20, 12, 11))
SELMA_IDS = id_table(((6, 7), 8, 1, 11, 2, 5, 18, 12, 9, 22, 13, 40, 41, 100, 101, 102, 103, 104, 105))


def open_cityscapes(root: Path, request: Request) -> Dataset | None:
    def find(kind: str) -> Path | None:
        return _first_folder(root / kind, root / f"{kind}_trainvaltest" / kind)

    if (images := find("leftImg8bit")) is None:
        return None
    labels, disparities = find("gtFine") or root / "gtFine", find("disparity") or root / "disparity"
    frames = []
    for image in visible_files(images / request.split):
        if image.name.endswith("_leftImg8bit.png"):
            shared = str(image.relative_to(images)).removesuffix("_leftImg8bit.png")
            label, disparity = labels / f"{shared}_gtFine_labelIds.png", disparities / f"{shared}_disparity.png"
            frames.append(Frame(image.stem, image, label, disparity))
    read_depth = partial(depth.read_cityscapes_depth, disparities, find("camera"))
    # The bands are the rectification border and the bonnet.
    return _dataset(
        "Cityscapes",
        root,
        request,
        frames,
        CITYSCAPES_IDS,
        read_depth,
        short_side=512,
        untrusted_bands=(15 / 512, 120 / 512),
    )


def open_synthia(root: Path, request: Request) -> Dataset | None:
    base = _first_folder(root / "RAND_CITYSCAPES") or root
    if not {"RGB", "GT"} <= {path.name for path in base.iterdir()}:
        return None
    depths = _first_folder(base / "Depth" / "Depth") or base / "Depth"
    frames = [
        Frame(image.stem, image, base / "GT" / "LABELS" / image.name, depths / image.name, place=image.stem)
        for image in visible_files(base / "RGB")
        if image.suffix == ".png"
    ]
    return _dataset("SYNTHIA", root, request, frames, SYNTHIA_IDS, depth.read_synthia_depth)


def open_selma(root: Path, request: Request) -> Dataset | None:
    patterns = ("CAM_*", "Town*/CAM_*", "CV/*/CAM_*", "CV/*/Town*/CAM_*")
    cameras = sorted({path for pattern in patterns for path in root.glob(pattern) if any(path.glob("Town*"))})
    if not cameras:
        return None
    desk = [camera for camera in cameras if camera.name == "CAM_DESK"]
    frames = [
        Frame(
            image.stem if desk else f"{camera.name}/{image.stem}",
            image,
            label=camera.with_name(f"SEG{camera.name}") / f"{image.stem}.png",
            depth=camera.with_name(f"DEPTH{camera.name}") / f"{image.stem}.png",
            place=image.stem.rpartition("_")[2],  # the waypoint, which recurs in every weather
        )
        for camera in desk or cameras
        for image in visible_files(camera)
        if image.suffix in (".jpg", ".png")
    ]
    return _dataset("SELMA", root, request, frames, SELMA_IDS, depth.read_selma_depth)


def _dataset(
    layout: str,
    root: Path,
    request: Request,
    frames: list[Frame],
    ids: Array,
    read_depth: Callable[[Path], Array],
    **geometry: Any,
) -> Dataset:
    if not frames:
        raise SegfastError(f"{root} is laid out as {layout}, but has no images for the {request.split} split.")
    for kind, wanted in (("label", request.labels), ("depth", request.depth)):
        if missing := [path for frame in frames if wanted and not (path := getattr(frame, kind)).is_file()]:
            raise SegfastError(
                f"{len(missing)} of {len(frames)} {layout} {kind} files are missing, the first being {missing[0]}. "
                f"Unpack {layout}'s {kind} download into {root}."
            )
    return Dataset(
        layout,
        root,
        tuple(frames),
        CITYSCAPES,
        read_label=partial(read_benchmark_label, ids) if request.labels else None,
        read_depth=read_depth if request.depth else None,
        is_street_benchmark=True,
        **geometry,
    )


def _first_folder(*candidates: Path) -> Path | None:
    return next(filter(Path.is_dir, candidates), None)
