"""Write a mask of class ids, and an overlay, for each image."""

import argparse
from pathlib import Path

from . import options
from .inference.views import Views
from .training.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="run folder, checkpoint or hub name")
    parser.add_argument("images", type=_input_path, nargs="+", help="datasets, folders of images, or images")
    parser.add_argument("--out", type=options.path, required=True, help="gets labels/, overlays/ and legend.png")
    parser.add_argument("--no-overlays", action="store_true", help="write only the masks")
    parser.add_argument("--submission", choices=("cityscapes", "acdc"), help="also write the zip that its server takes")
    parser.add_argument(
        "--split", choices=("train", "val", "test"), help="of Cityscapes or ACDC (default: val; test for a submission)"
    )
    options.add_options(parser, Views)
    options.add_options(parser, Settings, "depth_unit", "device", "precision")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    views = Views(**options.given_options(Views, arguments))
    settings = Settings(**options.given_options(Settings, arguments))

    from . import runtime
    from .console import messages
    from .data.request import Request
    from .inference.inputs import open_input
    from .inference.outputs import Outputs
    from .inference.predictor import Predictor
    from .inference.submissions import SERVERS
    from .models.weights.loading import load

    where = runtime.for_inference(settings.device, settings.precision)
    model = load(arguments.model)
    outputs = Outputs(arguments.out, not arguments.no_overlays, SERVERS.get(arguments.submission))
    request = Request(
        "test" if outputs.server else "val", depth=model.config.takes_depth, depth_unit=settings.depth_unit
    )
    datasets = [open_input(path, request, arguments.split) for path in arguments.images]

    count = outputs.write(Predictor(model, where, views), datasets)
    messages.print(f"Wrote {count} mask{'s' * (count != 1)}{' with overlays' * outputs.overlays} to {outputs.folder}")
    if outputs.archive:
        messages.print(f"The submission is {outputs.archive}")


def _input_path(text: str) -> Path:
    """A link to an image keeps its own name."""
    path = Path(text).expanduser()
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()
