"""The layouts of Cityscapes, ACDC, GTA5, SYNTHIA and SELMA. Each opener returns None for another's folder."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...classes import CITYSCAPES
from ...errors import SegfastError
from .. import depth
from ..class_lists import CLASSES_NAME
from ..dataset import Array, Dataset, Frame
from ..excerpts import file_of
from ..faults import Fault
from ..images import opened
from ..labels import CONVERTED, id_table, read_benchmark_label
from ..listing import visible_files
from ..request import Request
from .splits import SPLITS

# Each benchmark's ids for Cityscapes' 19 classes, in order.
CITYSCAPES_IDS = id_table((7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33))
SYNTHIA_IDS = id_table((3, 4, 2, 21, 5, 7, 15, 9, 6, 16, 1, 10, 17, 8, 18, 19, 20, 12, 11))
SELMA_IDS = id_table(((6, 7), 8, 1, 11, 2, 5, 18, 12, 9, 22, 13, 40, 41, 100, 101, 102, 103, 104, 105))

GTA5_SIZES = ((1914, 1052), (1957, 1052), (1914, 1046))
GTA5_PALETTE = {7: (128, 64, 128), 26: (0, 0, 142)}  # road and car, at their Cityscapes ids
GTA5_SAMPLES = 4  # files looked at to recognise it


def open_cityscapes(root: Path, request: Request) -> Dataset | None:
    def find(kind: str) -> Path | None:
        return _first_folder(root / kind, root / f"{kind}_trainvaltest" / kind)

    if (images := find("leftImg8bit")) is None:
        return None
    labels, disparities = find("gtFine") or root / "gtFine", find("disparity") or root / "disparity"
    split = request.split if any((images / name).is_dir() for name in SPLITS) else ""
    frames = []
    for image in visible_files(images / split):
        if image.name.endswith("_leftImg8bit.png"):
            shared = str(image.relative_to(images)).removesuffix("_leftImg8bit.png")
            label = _label(request, labels / f"{shared}_gtFine_labelIds.png", labels / f"{shared}_gtFine{CONVERTED}")
            frames.append(Frame(image.stem, image, label, disparities / f"{shared}_disparity.png"))
    cameras = find("camera") or root / "camera"
    read_depth = partial(depth.read_cityscapes_depth, disparities, cameras)
    # The bands are the rectification border and the bonnet.
    return _dataset(
        "Cityscapes",
        root,
        request,
        frames,
        CITYSCAPES_IDS,
        read_depth,
        calibration_of=partial(depth.cityscapes_camera, disparities, cameras),
        split=split,
        short_side=512,
        untrusted_bands=(15 / 512, 120 / 512),
    )


def open_acdc(root: Path, request: Request) -> Dataset | None:
    """By condition as it unpacks, or flattened as DAFormer has it. A frame that is in both counts once."""
    if (images := _first_folder(root / "rgb_anon", root / "rgb_anon_trainvaltest" / "rgb_anon")) is None:
        return None
    labels = _first_folder(root / "gt", root / "gt_trainval" / "gt") or root / "gt"

    def by_name(folder: Path) -> dict[str, Path]:
        splits = (folder / request.split, *sorted(folder.glob(f"*/{request.split}")))
        return {path.name: path for split in splits for path in visible_files(split)}

    found = by_name(labels) if request.labels else {}
    frames = []
    for name, image in sorted(by_name(images).items()):
        if name.endswith("_rgb_anon.png"):
            shared = name.removesuffix("_rgb_anon.png")
            expected = labels / image.parent.relative_to(images) / f"{shared}_gt{CONVERTED}"
            label = found.get(expected.name) or found.get(f"{shared}_gt_labelIds.png") or expected
            frames.append(Frame(image.stem, image, label))
    # MemCDT keeps Cityscapes' bands here.
    geometry = {"short_side": 540, "untrusted_bands": (15 / 540, 120 / 540)}
    return _dataset("ACDC", root, request, frames, CITYSCAPES_IDS, None, split=request.split, **geometry)


def open_gta5(root: Path, request: Request) -> Dataset | None:
    """Its folders are named as a user's own are, so it is told by its files."""
    if (root / CLASSES_NAME).exists():
        return None
    images = sorted(path for path in root.glob("images/*.png") if not path.name.startswith("."))
    if not images or not all(re.fullmatch(r"\d{5}", image.stem) for image in images):
        return None
    labels = root / "labels"
    frames = [
        Frame(
            image.stem,
            image,
            _label(request, labels / image.name, labels / f"{image.stem}{CONVERTED}"),
            place=image.stem,
        )
        for image in images
    ]
    if not any(_is_gta5(frame, request.labels) for frame in frames[:GTA5_SAMPLES]):
        return None
    geometry = {"short_side": 720, "training_size": (720, 1280), "stretches_labels": True}
    return _dataset("GTA5", root, request, frames, CITYSCAPES_IDS, None, **geometry)


def _is_gta5(frame: Frame, by_label: bool) -> bool:
    with suppress(SegfastError):  # a damaged file is reported with the others
        if by_label and isinstance(frame.label, Path) and frame.label.name == frame.image.name:
            with opened(frame.label) as label:
                palette = label.palette.palette if label.palette else b""  # getpalette() would decode the file
            return all(tuple(palette[3 * index : 3 * index + 3]) == colour for index, colour in GTA5_PALETTE.items())
        with opened(file_of(frame.image)) as image:
            return by_label or image.size in GTA5_SIZES
    return False


def open_synthia(root: Path, request: Request) -> Dataset | None:
    base = _first_folder(root / "RAND_CITYSCAPES") or root
    if not {"RGB", "GT"} <= {path.name for path in base.iterdir()}:
        return None
    depths = _first_folder(base / "Depth" / "Depth") or base / "Depth"
    labels = base / "GT" / "LABELS"
    frames = [
        Frame(
            image.stem,
            image,
            _label(request, labels / image.name, labels / f"{image.stem}{CONVERTED}"),
            depths / image.name,
            place=image.stem,
        )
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
    read_depth: Callable[[Path], Array] | None,
    **geometry: Any,
) -> Dataset:
    faults = []
    if request.labels and geometry.get("split") == "test":
        text = f"{layout} withholds its test labels. Score the val split, or submit predictions to its server."
        return Dataset(layout, root, (), faults=(Fault("withheld", text),), split="test")
    if not frames:
        faults.append(
            Fault("empty", f"{root} is laid out as {layout}, but has no images for the {request.split} split.")
        )
    if request.depth and read_depth is None:
        text = f"{root} is {layout}, which has no depth. Use a colour-only model, with --fusion none."
        faults.append(Fault("no depth", text))
    for kind, wanted in (("label", request.labels), ("depth", request.depth and read_depth)):
        missing = {i: path for i, frame in enumerate(frames) if wanted and not (path := getattr(frame, kind)).is_file()}
        remedy = f"Unpack {layout}'s {kind} download into {root}."
        if missing and len(missing) == len(frames):
            faults.append(Fault(remedy, f"Every {kind} file is missing, the first being {missing[0]}. {remedy}"))
        else:
            faults += [Fault(remedy, f"{path} is missing. {remedy}") for path in missing.values()]
        for index in missing:
            frames[index] = replace(frames[index], **{kind: None})  # type: ignore[arg-type]
    return Dataset(
        layout,
        root,
        tuple(frames),
        CITYSCAPES,
        read_label=partial(read_benchmark_label, ids) if request.labels else None,
        read_depth=read_depth if request.depth else None,
        is_street_benchmark=True,
        faults=tuple(faults),
        **geometry,
    )


def _label(request: Request, original: Path, converted: Path) -> Path:
    """DAFormer's converter writes class ids beside each label. They serve where the original is gone."""
    return converted if request.labels and not original.exists() and converted.exists() else original


def _first_folder(*candidates: Path) -> Path | None:
    return next(filter(Path.is_dir, candidates), None)
