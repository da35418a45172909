"""`segfast.fit`: from options, through a recipe, to a finished run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

import torch

from .. import runtime
from ..console import messages
from ..errors import if_out_of_memory
from . import recipes
from .callbacks import Callback, Run
from .distributed import joined
from .options import Options
from .run_folder import new_folder
from .stopping import Stopped
from .trainer import OUT_OF_MEMORY, Trainer


def fit(*, callbacks: Sequence[Callback] = (), **options: Any) -> Run:
    """Train a model, or adapt one to a new domain. The keywords are the options of `segfast train`.

    `source`, `target` and `val` also take datasets, `init` a model, and `classes` a list of names.
    """
    with torch.inference_mode(False), session(Options(callbacks=callbacks, **options)) as settled:
        return build(settled).fit()


def build(options: Options) -> Trainer:
    """The Trainer that the options' recipe makes."""
    recipe = resolve_name(f"{recipes.__name__}.{recipes.RECIPES[options.take_recipe()].function}")
    with if_out_of_memory(OUT_OF_MEMORY):
        return recipe(options)


@contextmanager
def session(options: Options) -> Iterator[Options]:
    """For one or more runs that share a command. The options that it gives name a folder, the same on every rank."""
    with joined(options.peek("device")) as ranks:
        runtime.for_training(ranks.device(options.peek("device")), options.peek("precision"), options.peek("fused"))
        if "out" not in options.given:
            options = options.changed(out=ranks.from_first(lambda: new_folder(options.peek("recipe"))))
        options.check_same_on(ranks)
        try:
            yield options
        except Stopped:
            messages.print(f"Stopped. To carry on, repeat the command with --out {options.given['out']}")
            raise
