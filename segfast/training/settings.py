"""Everything that a run can be told, and what each recipe assumes where it is not."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from ..errors import SegfastError
from ..options import flag, name_or_path, number, one_of, option, path

_DAFORMER: dict[str, Any] = {"steps": 40_000, "batch_size": 2, "fusion": "none", "style": "none"}
_SEGFORMER: dict[str, Any] = {"steps": 160_000, "batch_size": 4, "fusion": "none", "style": "none"}
_MISFIT = _SEGFORMER | {"fusion": "key-swap", "style": "target"}
RECIPE_DEFAULTS = {
    "supervised": _SEGFORMER,
    "daformer": _DAFORMER,
    "memcdt": _DAFORMER,
    "misfit-pretrain": _MISFIT,
    "misfit-adapt": {"steps": 40_000, "batch_size": 2},
    "misfit": _MISFIT,
}
SELF_TRAINING = ("daformer", "memcdt")
_ADAPTING = ("misfit-adapt", "misfit")
_ON_SOURCE = ("supervised", "misfit-pretrain", "misfit")
# Settings that only some recipes read. Giving one to another recipe is a mistake worth stopping for.
_READ_BY = {"adapt_steps": ("misfit",), "top_share": _ADAPTING, "entropy_weight": _ADAPTING}
SEGFORMER_SCALES = (0.5, 2.0)
STEPS_TO_LEARN_SCALES = 10_000  # a shorter run does better to spend its steps on the one scale that it is scored at

_count = number(int, 1)
_share = number(float, 0, 1)


@dataclass(frozen=True)
class Settings:
    """None means that the recipe, the data or the starting weights decide."""

    recipe: str = option(one_of(*RECIPE_DEFAULTS), ", ".join(RECIPE_DEFAULTS), "memcdt")
    fused: bool = option(flag, "fused ops, and all branches as one batch; without it, the literal maths", False)
    source: Path | None = option(path, "labelled dataset; with no data named, generated scenes are used")
    target: Path | None = option(path, "dataset to adapt to; its labels are never opened")
    val: Path | None = option(path, "labelled dataset to score, along the way and at the end")
    out: Path | None = option(path, "run folder; the same command resumes it (default: a new one in runs/)")
    classes: Path | None = option(path, "class list, one name a line (default: the dataset's classes.txt)")
    short_side: int | None = option(_count, "shrink your own larger images to this shorter side")
    depth_unit: str | None = option(str, "of your own depth files: mm, cm, m, or the metres in one unit")

    encoder: str | None = option(
        str, "mit_b0 to mit_b5, pvt_v2_b0 to pvt_v2_b5, mit_tiny (default: --init's, or mit_b5)"
    )
    head: str | None = option(
        one_of("daformer", "segformer", "mmseg"), "daformer, segformer or mmseg (default: --init's, or the recipe's)"
    )
    head_width: int | None = option(_count, "channels in the head (default: the papers')")
    init: str | None = option(
        name_or_path("random"), "run, checkpoint, hub name or `random` (default: the encoder's ImageNet weights)"
    )
    fusion: str | None = option(one_of("none", "key-swap", "cross"), "how depth joins colour: none, key-swap or cross")
    near: float | None = option(number(float, 1e-6), "metres at which inverse depth is 1 (default: from the source)")

    steps: int | None = option(_count, "training steps (default: the papers')")
    adapt_steps: int | None = option(_count, "steps of misfit's second stage (default: --steps if given, or 40,000)")
    crop: int | None = option(number(int, 32, 8192), "side of the training crops (default: 512)")
    scaling: float | None = option(
        number(float, 1, 4), "most that crops shrink or grow (default: 2; 1 for daformer, memcdt and short runs)"
    )
    batch_size: int | None = option(_count, "crops a step from each dataset (default: the papers')")
    lr: float | None = option(number(float, 0), "the encoder's peak learning rate (default: 6e-5; 6e-4 from random)")
    seed: int = option(number(int, 0, 2**32 - 1), "of every random draw", 0)

    style: str | None = option(
        name_or_path("target", "none"), "amplitude swap on the source: `target`, a style file, or `none`"
    )
    beta: float = option(_share, "the swap's window on colour", 0.01)
    depth_beta: float = option(_share, "the swap's window on depth", 0.09)
    top_share: float = option(_share, "most confident share of each class that misfit-adapt trusts", 0.66)
    entropy_weight: float | None = option(number(float, 0), "of misfit-adapt's entropy (default: 1; 0 without depth)")

    device: str = option(str, "auto, cpu, cuda or cuda:N", "auto")
    precision: str = option(one_of("auto", "bf16", "fp16", "fp32"), "auto, bf16, fp16 or fp32", "auto")
    order: str = option(
        one_of("auto", "one-batch", "lean"), "of --fused branches: one-batch, lean for half the memory, or auto", "auto"
    )
    deterministic: bool = option(flag, "the same bits on every run, at some cost in speed on a GPU", False)
    workers: int | None = option(number(int, 0), "processes that read data (default: up to 8 for a GPU, else 0)")
    cache: str | None = option(
        name_or_path("off"), "folder for decoded images, or `off` (default: segfast in your cache folder)"
    )
    log_every: int = option(_count, "steps between lines of metrics.jsonl", 50)
    save_every: int = option(_count, "steps between checkpoints", 2000)
    val_every: int = option(number(int, 0), "steps between scores on --val; 0 for the last step only", 4000)
    picture_every: int = option(number(int, 0), "steps between picture panels; 0 for the last step only", 1000)

    @property
    def names_no_data(self) -> bool:
        return not (self.source or self.target or self.val)

    @property
    def style_file(self) -> Path | None:
        return Path(self.style) if self.style and self.style not in ("target", "none") else None

    @property
    def scales(self) -> tuple[float, float]:
        """The least and the most by which a resolved run scales a frame before cropping it."""
        if self.scaling:
            return 1 / self.scaling, self.scaling
        assert self.steps is not None
        return (1, 1) if self.recipe in SELF_TRAINING or self.steps < STEPS_TO_LEARN_SCALES else SEGFORMER_SCALES

    def with_defaults(self, **defaults: Any) -> "Settings":
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def difference(self, other: "Settings", ignoring: Collection[str]) -> str | None:
        """The first one, as in "--seed 0, not 1"."""
        for name, value in vars(self).items():
            if name not in ignoring and value != getattr(other, name):
                return f"--{name.replace('_', '-')} {value}, not {getattr(other, name)}"
        return None

    def as_stage(self, recipe: str) -> "Settings":
        """These settings under another recipe, less those that it does not read."""
        unread = {name: getattr(Settings, name) for name, recipes in _READ_BY.items() if recipe not in recipes}
        return replace(self, recipe=recipe, **unread)

    def adaptation_stage(self, pretrained: Path) -> "Settings":
        """The second stage of `misfit`."""
        return replace(
            self.as_stage("misfit-adapt"),
            init=str(pretrained),
            steps=self.adapt_steps or self.steps,
            lr=None if self.init == "random" else self.lr,  # a rate for starting from nothing would undo the start
            source=None,
            style=None,
        )

    def with_out(self) -> "Settings":
        return self.with_defaults(out=path(f"runs/{self.recipe}-{datetime.now():%Y%m%d-%H%M%S}"))

    def resolved(self) -> "Settings":
        """With the recipe's defaults, and checked against it."""
        for name, recipes in _READ_BY.items():
            if self.recipe not in recipes and getattr(self, name) != getattr(Settings, name):
                raise SegfastError(f"--{name.replace('_', '-')} belongs to {' and '.join(recipes)}, not {self.recipe}.")
        settings = self.with_out().with_defaults(**RECIPE_DEFAULTS[self.recipe])
        if self.recipe not in _ON_SOURCE and settings.style not in (None, "none"):
            raise SegfastError(f"--style belongs to {', '.join(_ON_SOURCE)}, not {self.recipe}.")
        if self.recipe in SELF_TRAINING and settings.fusion != "none":
            raise SegfastError(f"{self.recipe} takes colour only. For depth, use --recipe misfit.")

        if self.recipe == "misfit-adapt":
            if self.init in (None, "random"):
                raise SegfastError("misfit-adapt starts from a trained model. Name a run or a checkpoint with --init.")
        elif not self.source:
            raise SegfastError(f"{self.recipe} needs --source, a labelled dataset.")
        if not self.target and self.recipe in (*SELF_TRAINING, *_ADAPTING):
            raise SegfastError(f"{self.recipe} needs --target. To train on labels alone, use --recipe supervised.")
        if not self.target and settings.style == "target":
            raise SegfastError(
                "The style needs --target. Or pass --style with a file from `segfast style`, or --style none."
            )
        return settings
