"""Score a model on a labelled dataset."""

import argparse
import json

from . import options
from .errors import SegfastError
from .inference.views import Views
from .training.settings import Settings

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="run folder, checkpoint or hub name")
    parser.add_argument("data", type=options.path, help="labelled dataset")
    parser.add_argument("--split", choices=("train", "val"), help="of Cityscapes or ACDC (default: val)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--plot", type=options.path, help=f"draw the confusion matrix: {', '.join(PLOT_SUFFIXES)}")
    options.add_options(parser, Views)
    options.add_options(parser, Settings, "classes", "depth_unit", "device", "precision")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    views = Views(**options.given_options(Views, arguments))
    settings = Settings(**options.given_options(Settings, arguments))
    if arguments.plot and arguments.plot.suffix.lower() not in PLOT_SUFFIXES:
        raise SegfastError(f"--plot must end in one of {', '.join(PLOT_SUFFIXES)}, not {arguments.plot.name!r}.")

    from . import runtime
    from .classes import read_classes
    from .console import results
    from .data.request import Request
    from .inference.inputs import check_not_inputs, open_input
    from .inference.predictor import Predictor
    from .inference.scores import score
    from .models.weights.loading import load

    where = runtime.for_inference(settings.device, settings.precision)
    model = load(arguments.model)
    request = Request(
        "val",
        labels=True,
        depth=model.config.takes_depth,
        classes=read_classes(settings.classes) if settings.classes else None,
        assumed_classes=model.config.classes,
        depth_unit=settings.depth_unit,
    )
    dataset = open_input(arguments.data, request, arguments.split)
    check_not_inputs([arguments.plot] if arguments.plot else [], [dataset], "--plot")

    scores = score(Predictor(model, where, views), dataset)
    if arguments.json:
        print(json.dumps(scores.as_json(), indent=2))
    else:
        results.print(scores.as_table())
    if arguments.plot:
        from .inference.confusion_plot import save_confusion_plot

        save_confusion_plot(scores, arguments.plot)
