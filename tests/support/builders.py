"""Small models, batches and datasets."""

import cv2
import numpy as np
import torch
from PIL import Image

from segfast.__main__ import main
from segfast.classes import Classes
from segfast.data.sampling import Batches
from segfast.methods.samples import sample_batch
from segfast.models.config import ENCODERS, ModelConfig
from segfast.models.segmenter import Segmenter
from segfast.training.fitting import build
from segfast.training.options import Options

NAMES = ("ground", "sky", "box")


def tiny_model(fused=True, head="segformer", classes=5, things=(), **config):
    torch.manual_seed(0)
    config = {"near": 2.0} | config if "fusion" in config else config
    listed = Classes(Classes.numbered(classes).names, things=things)
    model = Segmenter(ModelConfig(ENCODERS["mit_tiny"], head, 16, listed, **config), fused)
    with torch.no_grad():  # a fresh model attends evenly and is sure of nothing, which would hide faults
        for name, value in model.named_parameters():
            value.mul_(60 if "classifier" in name else 6 if ".q." in name or ".kv." in name else 1)
    return model


def batch_of(crops, seed, step, size):
    return Batches((crops,), {}, size, seed)[step]


def random_batch(method, size=2, side=64, device="cpu"):
    return {name: value.to(device) for name, value in sample_batch(method, size, side).items()}


def backward(loss, retain_graph=False):
    loss.backward(retain_graph=retain_graph)


def gradients(model):
    return {name: value.grad for name, value in model.named_parameters()}


def write(path, array):
    """Any width of integer, in RGB order."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, array)
    elif array.ndim == 3 and array.dtype == np.uint16:
        cv2.imwrite(str(path), array[..., ::-1])
    else:
        Image.fromarray(array).save(path)
    return path


def scene(seed, size=(48, 64)):
    """An image whose colours give its classes away, its label, and depth in millimetres."""
    random = np.random.default_rng(seed)
    label = np.zeros(size, np.uint8)
    label[: size[0] // 3] = 1
    top, left = (random.integers(length // 2) for length in size)
    label[top : top + size[0] // 2, left : left + size[1] // 3] = 2
    image = np.array([(90, 200, 40), (60, 120, 250), (230, 40, 30)])[label] + random.integers(-5, 5, (*size, 3))
    return image.astype(np.uint8), label, np.array([4000, 30000, 2000], np.uint16)[label]


def own_folder(root, frames=4, size=(48, 64), labels=True, depth=True, brightness=1.0):
    for index in range(frames):
        image, label, millimetres = scene(index, size)
        write(root / "images" / f"{index}.png", (image * brightness).astype(np.uint8))
        if labels:
            write(root / "labels" / f"{index}.png", label)
        if depth:
            write(root / "depth" / f"{index}.png", millimetres)
    if labels:
        (root / "classes.txt").write_text("\n".join(NAMES))
    if depth:
        (root / "depth" / "unit.txt").write_text("mm")
    return root


def cityscapes(root, size=(32, 64)):
    for split, city, frames in (("train", "aachen", 3), ("val", "lindau", 2)):
        for index in range(frames):
            image, label, _ = scene(index, size)
            stem = f"{split}/{city}/{city}_{index:06}_000019"
            write(root / "leftImg8bit" / f"{stem}_leftImg8bit.png", image)
            write(root / "gtFine" / f"{stem}_gtFine_labelIds.png", np.array([7, 23, 26], np.uint8)[label])
            write(root / "gtFine" / f"{stem}_gtFine_color.png", image)
            write(root / "disparity" / f"{stem}_disparity.png", np.array([2561, 1, 0], np.uint16)[label])
    return root


def synthia(root, depth_folder="Depth/Depth"):
    for index in range(3):
        image, label, millimetres = scene(index)
        ids = np.array([3, 1, 22], np.uint16)[label]
        write(root / "RGB" / f"{index:07}.png", image)
        write(root / "GT/LABELS" / f"{index:07}.png", np.dstack([ids, ids * 0 + 976, ids * 0]))
        write(root / depth_folder / f"{index:07}.png", np.dstack([millimetres // 10] * 3))
    return root


def selma(root, waypoints=("9288123446254610382", "17")):
    for weather in ("Town01_Opt_ClearNoon", "Town01_Opt_MidFoggyNight"):
        for index, waypoint in enumerate(waypoints):
            image, label, _ = scene(index)
            code = np.array([(1, 2, 3), (255, 255, 255), (0, 0, 1)], np.uint8)[label]
            for position in ("DESK", "BACK"):
                write(root / weather / f"CAM_{position}" / f"{weather}_{waypoint}.jpg", image)
            ids = np.array([6, 13, 100], np.uint8)[label]
            write(
                root / weather / "SEGCAM_DESK" / f"{weather}_{waypoint}.png",
                np.dstack([ids, 0 * ids, 0 * ids]) if index else ids,
            )
            write(root / weather / "DEPTHCAM_DESK" / f"{weather}_{waypoint}.png", code)
    return root


def segfast(*words, **options):
    """The command line, in this process. An option of None is left out, and a list repeats it."""
    argv = list(map(str, words))
    for name, value in options.items():
        for each in value if isinstance(value, list) else [value]:
            argv += [] if each is None else [f"--{name.replace('_', '-')}", *([] if each is True else [str(each)])]
    main(argv)


def small(**options):
    """The options of a run that takes a second."""
    model = {"encoder": "mit_tiny", "head": "segformer", "head_width": 16, "init": "random", "batch_size": 2}
    model = {} if options.get("recipe") == "misfit-adapt" else model
    recipe = {"recipe": "memcdt"} if options.get("source") else {}
    return recipe | {"fused": True, "crop": 32, "steps": 3, "log_every": 1, "device": "cpu"} | model | options


def train(**options):
    segfast("train", **small(**options))
    return options.get("out")


def trainer_for(**options):
    """As the recipe makes it, before any step."""
    return build(Options(**options))
