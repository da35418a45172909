"""Score a model on a labelled dataset."""

import argparse
import json

from ..data.config import DataConfig
from ..inference.views import Views
from ..options import DeviceConfig, declared, path
from .parsing import add_options, given_options

OPTIONS = {**declared(Views, DeviceConfig), **{name: declared(DataConfig)[name] for name in ("classes", "depth_unit")}}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="run folder, checkpoint or hub name")
    parser.add_argument("data", type=path, help="labelled dataset")
    parser.add_argument("--split", choices=("train", "val"), help="of Cityscapes or ACDC (default: val)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--plot", type=path, help="draw the confusion matrix: .png, .svg or .pdf")
    add_options(parser, OPTIONS)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    given = given_options(OPTIONS, arguments)

    from ..console import results
    from ..inference.evaluation import evaluate

    scores = evaluate(arguments.model, arguments.data, split=arguments.split, plot=arguments.plot, **given)
    if arguments.json:
        print(json.dumps(scores.as_json(), indent=2))
    else:
        results.print(scores.as_table())
