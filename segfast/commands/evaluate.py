"""Score a model on a labelled dataset."""

import argparse
import json

from ..data.config import DataConfig
from ..inference.views import Views
from ..options import DeviceConfig, declared, path
from .parsing import add_options, given_options

OPTIONS = {**declared(Views, DeviceConfig), **{name: declared(DataConfig)[name] for name in ("classes", "depth_unit")}}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="The model is a run folder, a checkpoint or a name on the Hugging Face hub.")
    parser.add_argument("data", type=path, help="Score it on this labelled dataset.")
    parser.add_argument(
        "--split",
        choices=("train", "val", "test"),
        help="Read this split of a dataset that has several. (default: val)",
    )
    parser.add_argument("--json", action="store_true", help="Print JSON instead of a table.")
    parser.add_argument("--plot", type=path, help="Draw the confusion matrix in this .png, .svg or .pdf file.")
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
