"""Which models come from runs that differ only by their seed."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import SegfastError
from ..files import file_digest, read_text
from ..options import read_options
from ..training.recipes import OPTIONS
from ..training.record import MAY_CHANGE
from ..training.run_folder import RunFolder


def seed_groups(models: Sequence[str]) -> list[dict[int, int]]:
    """Each group maps its seeds to places in `models`. A run that is named twice counts once."""
    groups: dict[str, dict[int, int]] = {}
    for place, name in enumerate(models):
        with suppress(OSError, SegfastError, ValueError):  # it is no run's model
            seed, rest = _seed_and_rest(Path(name).expanduser())
            groups.setdefault(rest, {}).setdefault(seed, place)
    return [group for group in groups.values() if len(group) > 1]


def _seed_and_rest(model: Path) -> tuple[int, str]:
    run = RunFolder(model if model.is_dir() else model.parent)
    if model not in (run.root, run.model):
        raise SegfastError(f"{model} is not a run's final model.")
    options = {name: value for name, value in read_options(OPTIONS, run.settings).items() if name not in MAY_CHANGE}
    seed = options.pop("seed", 0)
    # A dataset or a model that was given in Python has no name in the settings, only a digest.
    record = json.loads(read_text(run.record)) if run.record.exists() else {}
    frames = file_digest(run.frames) if run.frames.exists() else None
    return seed, repr((sorted(options.items()), frames, record.get("digests"), record.get("method")))
