"""Measure a target domain's style, as a small file that can be handed over without the images."""

import argparse

from . import options
from .errors import SegfastError
from .training.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=options.path, help="the target dataset")
    parser.add_argument("--out", type=options.path, required=True, help="style file to write")
    parser.add_argument("--no-depth", action="store_true", help="colour only, even if the data has depth")
    options.add_options(parser, Settings, "crop", "beta", "depth_beta", "near", "short_side", "depth_unit", "cache")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    settings = Settings(**options.given_options(Settings, arguments), target=arguments.data)

    from .console import messages
    from .data.layouts import holds
    from .data.survey import check_depth_scale, survey
    from .training.recipes import DEFAULT_CROP, open_data, request_for
    from .training.styles import STYLE_FORMAT, DomainStyle, default_near

    if arguments.out.exists() and not (arguments.out.is_file() and STYLE_FORMAT.holds(arguments.out)):
        raise SegfastError(f"{arguments.out} exists, and is not a style file. Choose another --out.")
    depth = not arguments.no_depth and holds(arguments.data, request_for(settings, "target", False), "depth")
    target, near = open_data(settings, "target", depth), None
    if depth:
        metres = survey(target).metres
        near = settings.near or default_near(target, metres)
        check_depth_scale(target, metres, near)

    style = DomainStyle.measure(target, settings.crop or DEFAULT_CROP, settings.beta, settings.depth_beta, near)
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    style.save(arguments.out)
    measured = f"colour and depth, --near {near}" if near else "colour only"
    messages.print(f"Wrote {arguments.out}: --crop {style.crop}, {measured}.")
