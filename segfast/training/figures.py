"""A run's pictures: a step's panel, its curves, and the last model on a few frames."""

import math

import numpy as np
from PIL import Image

from ..classes import Classes
from ..data.dataset import Array, Dataset, Pixels
from ..data.geometry import resize, working_size
from ..graphs import Tensors
from ..inference.pictures import contact_sheet, overlay, palette
from ..inference.predictor import Predictor
from .logs import Line

FRAMES = 4
SMALLEST_TILE = 128  # pixels; smaller crops are enlarged, so that their captions fit
OVERLAY_WIDTH = 512
LARGEST_SIDE = 1280  # of the part of a frame that an overlay shows
CURVES_ACROSS = 3
CURVE_INCHES = (4, 2.6)


def panel(pictures: Tensors, classes: Classes) -> Image.Image:
    """A column for each of `pictures`, which are (batch, 3, H, W) colours or (batch, H, W) class ids."""
    colours = palette(classes)
    columns = {
        name.replace("_", " "): [
            colours[item] if item.ndim == 2 else item.transpose(1, 2, 0) for item in batch[:FRAMES].numpy()
        ]
        for name, batch in pictures.items()
    }
    return contact_sheet(columns, zoom=math.ceil(SMALLEST_TILE / next(iter(pictures.values())).shape[-1]))


def overlays(predictor: Predictor, dataset: Dataset) -> Image.Image:
    """Frames spread over the dataset, with their labels if it was opened with any."""
    classes = predictor.classes
    columns: dict[str, list[Array]] = {}
    for index in np.linspace(0, len(dataset) - 1, min(FRAMES, len(dataset)), dtype=int):
        pixels = _middle(dataset.read(int(index)), predictor.short_side(dataset))
        mask = predictor.mask(pixels, None)
        row = {"image": Image.fromarray(pixels.image), "prediction": overlay(pixels.image, mask, classes)}
        if pixels.label is not None:
            row["truth"] = overlay(pixels.image, pixels.label, classes)
        height = min(math.ceil(OVERLAY_WIDTH * mask.shape[0] / mask.shape[1]), 2 * OVERLAY_WIDTH)
        for name, picture in row.items():
            columns.setdefault(name, []).append(np.asarray(picture.resize((OVERLAY_WIDTH, height))))
    return contact_sheet(columns, zoom=1)


def _middle(pixels: Pixels, short_side: int | None) -> Pixels:
    """At the scale that the model knows. A run that has only seen crops must not fail on one vast frame."""
    size = working_size(pixels.image.shape[:2], short_side)
    window = tuple(slice(max(0, length - LARGEST_SIDE) // 2, (length + LARGEST_SIDE) // 2) for length in size)
    image, label, depth = resize(pixels, size)
    return Pixels(image[window], *(None if plane is None else plane[window] for plane in (label, depth)))


def curves(lines: list[Line]) -> Image.Image:
    """A plot for each number in the metrics, but for single classes' scores."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # slow to import
    from matplotlib.figure import Figure

    names = dict.fromkeys(name for line in lines for name in line if name != "step" and "/" not in name)
    rows = max(1, math.ceil(len(names) / CURVES_ACROSS))
    figure = Figure((CURVES_ACROSS * CURVE_INCHES[0], rows * CURVE_INCHES[1]), dpi=100)
    figure.subplots_adjust(0.06, 0.2 / rows, 0.98, 1 - 0.14 / rows, wspace=0.25, hspace=0.5)
    for place, name in enumerate(names, 1):
        steps, values = zip(*((line["step"], line[name]) for line in lines if name in line), strict=True)
        axes = figure.add_subplot(rows, CURVES_ACROSS, place, xlabel="step")
        axes.set_title(name, y=1, parse_math=False)
        axes.plot(steps, values, linewidth=1, marker="." if len(steps) <= 50 else "")
        axes.locator_params(nbins=4)
        axes.grid(alpha=0.3)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3])
