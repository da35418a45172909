"""Score a model on a labelled dataset."""

import argparse
import json

from . import options
from .training.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="run folder, checkpoint or hub name")
    parser.add_argument("data", type=options.path, help="labelled dataset")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    options.add_options(parser, Settings, "classes", "short_side", "depth_unit", "device", "precision")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    settings = Settings(**options.given_options(Settings, arguments), val=arguments.data)

    from . import runtime
    from .console import results
    from .inference.predictor import Predictor
    from .inference.scores import score
    from .models.loading import load
    from .training.recipes import open_data

    model = load(arguments.model)
    dataset = open_data(settings, "val", model.config.takes_depth, model.config.classes)
    scores = score(Predictor(model, runtime.for_inference(settings.device, settings.precision)), dataset)
    if arguments.json:
        print(json.dumps(scores.as_json(), indent=2))
    else:
        results.print(scores.as_table())
