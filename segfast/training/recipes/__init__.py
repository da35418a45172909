"""The recipes. Each is a function from options to a Trainer, and only this table knows their names.

Nothing here imports PyTorch, so that `--help` answers at once.
"""

from dataclasses import dataclass

from ...data.config import DataConfig, SamplingConfig
from ...methods.config import AdaptConfig, CrossConfig, DaformerConfig, MaskingConfig, MisfitConfig, StyleConfig
from ...options import Config, count, declared, one_of, option
from ..config import ModelOptions, OptimiserConfig, RunConfig


@dataclass(frozen=True)
class Recipe:
    function: str  # "module:name", within this package
    configs: tuple[type[Config], ...]  # the options that it reads beyond those of every run
    adapts: bool = True  # from a source to a target, so that the demo sets it beside a model of the source alone


@dataclass(frozen=True)
class StagesConfig(Config):
    adapt_steps: int | None = option(
        count, "Train the second stage of misfit for this many steps. (default: --steps if it is given, or 40,000)"
    )


RECIPES = {
    "adapt": Recipe("adapt:adapt", (AdaptConfig,)),
    "daformer": Recipe("daformer:daformer", (DaformerConfig,)),
    "memcdt": Recipe("daformer:memcdt", (DaformerConfig, CrossConfig, MaskingConfig)),
    "mic": Recipe("daformer:mic", (DaformerConfig, MaskingConfig)),
    "cdtrans": Recipe("daformer:cdtrans", (DaformerConfig, CrossConfig)),
    "cdtda": Recipe("daformer:cdtda", (DaformerConfig, CrossConfig)),
    "supervised": Recipe("supervised:supervised", (StyleConfig,), adapts=False),
    "misfit-pretrain": Recipe("misfit:pretrain", (StyleConfig,), adapts=False),
    "misfit-adapt": Recipe("misfit:adapt", (MisfitConfig,), adapts=False),
    "misfit": Recipe("misfit:both_stages", (StyleConfig, MisfitConfig, StagesConfig)),
}


@dataclass(frozen=True)
class RecipeConfig(Config):
    recipe: str = option(
        one_of(*RECIPES),
        f"Choose the method and its defaults: {', '.join(RECIPES)}. (default: adapt; memcdt in the demo)",
        "adapt",
    )


COMMON_OPTIONS = declared(RecipeConfig, DataConfig, ModelOptions, SamplingConfig, OptimiserConfig, RunConfig)
OPTIONS = {**COMMON_OPTIONS, **declared(*(config for recipe in RECIPES.values() for config in recipe.configs))}


def defaults_of(name: str) -> list[object]:
    """An option that several methods have has a default in each."""
    tables = (COMMON_OPTIONS, *(declared(*recipe.configs) for recipe in RECIPES.values()))
    return [table[name].default for table in tables if name in table]
