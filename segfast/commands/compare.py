"""Set models side by side on a dataset, with or without labels."""

import argparse
import json

from ..options import path
from .evaluate import OPTIONS
from .parsing import add_options, given_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "first", metavar="MODEL", help="The other models are set against this run folder, checkpoint or hub name."
    )
    parser.add_argument("others", metavar="MODEL", nargs="+", help="Name one or more other models.")
    parser.add_argument("data", metavar="DATA", type=path, help="Run the models on this dataset or folder of images.")
    parser.add_argument(
        "--split", choices=("train", "val"), help="Read this split of a dataset that has several. (default: val)"
    )
    parser.add_argument("--json", action="store_true", help="Print JSON instead of tables.")
    parser.add_argument(
        "--out", type=path, help="Draw the frames that differ most in this file. (default: DATA-compare.png)"
    )
    add_options(parser, OPTIONS)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    given, names = given_options(OPTIONS, arguments), [arguments.first, *arguments.others]

    from ..console import messages, results
    from ..health import comparison_report, sheet
    from ..health.comparison import compare
    from ..health.seeds import seed_groups

    out = sheet.destination(arguments.data, arguments.out, "compare")
    comparison = compare(names, arguments.data, arguments.split, **given)
    report = comparison_report.as_json(comparison, seed_groups(names))
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        results.print(*comparison_report.as_tables(report), soft_wrap=False)
    comparison_report.write_sheet(comparison, out)
    messages.print(f"The frames that differ most are in {out}")
