"""Write a mask of class ids, and an overlay, for each image."""

import argparse

from . import options
from .errors import SegfastError
from .training.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="run folder, checkpoint or hub name")
    parser.add_argument("images", type=options.path, help="dataset, folder of images, or one image")
    parser.add_argument("--out", type=options.path, required=True, help="gets labels/ and overlays/")
    options.add_options(parser, Settings, "short_side", "depth_unit", "device", "precision")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    settings = Settings(**options.given_options(Settings, arguments))

    from . import runtime
    from .console import messages
    from .data.layouts import open_dataset
    from .data.request import Request
    from .inference import pictures
    from .inference.predictor import Predictor
    from .models.loading import load

    model = load(arguments.model)
    request = Request(
        "val", depth=model.config.takes_depth, depth_unit=settings.depth_unit, short_side=settings.short_side
    )
    dataset = open_dataset(arguments.images, request)
    labels, overlays = arguments.out / "labels", arguments.out / "overlays"
    # Predictions there would pass for the dataset's own labels, or for more of its images.
    image_folders = {frame.image.parent for frame in dataset.frames} if dataset.root.is_dir() else set()
    if arguments.out == dataset.root or any(map(arguments.out.is_relative_to, image_folders)):
        raise SegfastError(f"{arguments.out} is part of the input. Choose an --out beside it.")
    for frame in dataset.frames:
        if (path := labels / f"{frame.name}.png").exists() and not pictures.is_prediction(path):
            raise SegfastError(f"{path} exists, and is not an earlier prediction. Choose another --out.")

    predictor = Predictor(model, runtime.for_inference(settings.device, settings.precision))
    for frame, pixels, mask in predictor.masks(dataset, "Predicting"):
        label_path, overlay_path = labels / f"{frame.name}.png", overlays / f"{frame.name}.jpg"
        for path in (label_path, overlay_path):
            path.parent.mkdir(parents=True, exist_ok=True)
        pictures.save_mask(mask, label_path)
        pictures.overlay(pixels.image, mask, model.config.classes).save(overlay_path, quality=90)
    messages.print(f"Wrote {len(dataset)} masks to {labels}, and overlays to {overlays}")
