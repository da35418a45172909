"""Measure a target domain's style, as a small file that can be handed over without the images."""

import argparse

from ..data.config import DataConfig
from ..errors import SegfastError
from ..options import declared, path
from ..training.recipes import OPTIONS
from .parsing import add_options, given_options

MEASURES = ("crop", "beta", "depth_beta", "near")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=path, help="Measure the style of this dataset.")
    parser.add_argument("--out", type=path, required=True, help="Write the style to this file.")
    parser.add_argument("--no-depth", action="store_true", help="Measure colour only, even if the data has depth.")
    add_options(parser, OPTIONS, *MEASURES, "short_side", "bands", "value_range", "depth_unit", "cache")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    data = DataConfig(**given_options(declared(DataConfig), arguments))
    given = given_options(OPTIONS, arguments, *MEASURES)
    crop, beta, depth_beta, near = (given.get(name, OPTIONS[name].default) for name in MEASURES)

    from ..console import messages
    from ..data.layouts import holds, open_dataset
    from ..data.survey import check_depth_scale, survey
    from ..data.video import is_video
    from ..training.data import request_for
    from ..training.styles import STYLE_FORMAT, DomainStyle, default_near

    if arguments.out.exists() and not (arguments.out.is_file() and STYLE_FORMAT.holds(arguments.out)):
        raise SegfastError(f"{arguments.out} exists, and is not a style file. Choose another --out.")
    depth = not arguments.no_depth and holds(arguments.data, request_for(data, "target", False), "depth")
    opened = open_dataset(arguments.data, request_for(data, "target", depth))
    # A video can only be cropped quickly from the cache.
    found = survey(opened, keep_pixels=any(is_video(frame.image) for frame in opened.frames))
    target = found.dataset
    if depth:
        near = near or default_near(target, found.metres)
        check_depth_scale(target, found.metres, near)

    style = DomainStyle.measure([target], crop, beta, depth_beta, near if depth else None)
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    style.save(arguments.out)
    measured = f"colour and depth, --near {near}" if depth else "colour only"
    messages.print(f"Wrote {arguments.out}: --crop {style.crop}, {measured}.")
