"""List the decoded copies of your datasets that training keeps, or remove them."""

import argparse

from ..data.config import DataConfig
from ..errors import SegfastError
from ..options import declared
from .parsing import add_options, given_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="Remove them all. That is safe even during a run.")
    add_options(parser, declared(DataConfig), "cache")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from rich.filesize import decimal
    from rich.table import Table

    from ..console import results
    from ..data.cache import contents
    from ..data.cache.store import cache_folder

    if (cache := cache_folder(given_options(declared(DataConfig), arguments, "cache").get("cache"))) is None:
        raise SegfastError("--cache off names no folder. Leave it out for the default one.")
    if arguments.clear:
        results.print(f"Removed {decimal(contents.clear(cache))} from {cache}.")
        return
    contents.expire(cache)
    if holdings := contents.holdings(cache):
        table = Table("Dataset", "Size", "Last used")
        table.columns[0].overflow = "fold"
        for each in holdings:
            table.add_row(each.dataset, decimal(each.size), f"{each.last_used:%Y-%m-%d}")
        results.print(table, soft_wrap=False)
    results.print(contents.summary(cache))
