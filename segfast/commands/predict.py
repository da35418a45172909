"""Write a mask of class ids, and an overlay, for each image."""

import argparse
from pathlib import Path

from ..inference.views import Views
from ..options import DeviceConfig, declared, path
from ..training.recipes import OPTIONS
from .parsing import add_options, given_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="run folder, checkpoint or hub name")
    parser.add_argument("images", type=_input_path, nargs="+", help="datasets, folders of images, or images")
    parser.add_argument("--out", type=path, required=True, help="gets labels/, overlays/ and legend.png")
    parser.add_argument("--no-overlays", action="store_true", help="write only the masks")
    parser.add_argument("--submission", choices=("cityscapes", "acdc"), help="also write the zip that its server takes")
    parser.add_argument(
        "--split", choices=("train", "val", "test"), help="of Cityscapes or ACDC (default: val; test for a submission)"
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
    outputs = Outputs(arguments.out, not arguments.no_overlays, SERVERS.get(arguments.submission))
    request = Request(
        "test" if outputs.server else "val", depth=predictor.model.config.takes_depth, depth_unit=depth_unit
    )
    datasets = [open_input(each, request, arguments.split) for each in arguments.images]

    count = outputs.write(predictor, datasets)
    messages.print(f"Wrote {count} mask{'s' * (count != 1)}{' with overlays' * outputs.overlays} to {outputs.folder}")
    if outputs.archive:
        messages.print(f"The submission is {outputs.archive}")


def _input_path(text: str) -> Path:
    """A link to an image keeps its own name."""
    given = Path(text).expanduser()
    return given.parent.resolve() / given.name if given.is_file() else given.resolve()
