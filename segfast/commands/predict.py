"""Write a mask of class ids, and an overlay, for each image and each frame of a video."""

import argparse
from pathlib import Path

from ..inference.views import Views
from ..options import DeviceConfig, declared, path
from ..training.recipes import OPTIONS
from .parsing import add_options, given_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="run folder, checkpoint or hub name")
    parser.add_argument("inputs", type=_input_path, nargs="+", help="images, videos, folders of them, or datasets")
    parser.add_argument("--out", type=path, required=True, help="Write labels/, overlays/ and legend.png here.")
    parser.add_argument("--no-overlays", action="store_true", help="Write no overlays and no legend.")
    parser.add_argument("--confidence", action="store_true", help="Also write the probability of each pixel's class.")
    parser.add_argument(
        "--submission", choices=("cityscapes", "acdc"), help="Also write the zip file that this server takes."
    )
    parser.add_argument(
        "--split",
        choices=("train", "val", "test"),
        help="Read only this split. (default: all of your own; a benchmark's val, or test to submit)",
    )
    add_options(parser, declared(Views, DeviceConfig))
    add_options(parser, OPTIONS, "depth_unit")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    given = given_options(declared(Views, DeviceConfig), arguments)
    depth_unit = given_options(OPTIONS, arguments, "depth_unit").get("depth_unit")

    from ..console import messages
    from ..data.request import Request
    from ..inference.inputs import open_input
    from ..inference.outputs import Outputs
    from ..inference.predictor import Predictor
    from ..inference.submissions import SERVERS

    predictor = Predictor.load(arguments.model, **given)
    outputs = Outputs(arguments.out, not arguments.no_overlays, SERVERS.get(arguments.submission), arguments.confidence)
    depth = predictor.model.config.takes_depth
    request = Request("test" if outputs.server else "val", depth=depth, every_video=not depth, depth_unit=depth_unit)
    datasets = [open_input(each, request, arguments.split) for each in arguments.inputs]

    count = outputs.write(predictor, datasets)
    messages.print(f"Wrote {count} mask{'s' * (count != 1)}{' with overlays' * outputs.overlays} to {outputs.folder}")
    if outputs.archive:
        messages.print(f"The submission is {outputs.archive}")


def _input_path(text: str) -> Path:
    """A link to an image keeps its own name."""
    given = Path(text).expanduser()
    return given.parent.resolve() / given.name if given.is_file() else given.resolve()
