"""Does it adapt? `python -m benchmarks.adaptation DATA` trains every row of docs/adaptation.md.

Each run is saved as it ends, and the same command goes on from the first run that the results file lacks.
"""

import argparse
import json
import re
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from benchmarks import domains
from benchmarks.report import commit, this_machine
from segfast.data.scenes import write_scenes
from segfast.files import replacing
from segfast.training.collapse import CollapseWatch
from segfast.training.demo import on_scenes
from segfast.training.fitting import build
from segfast.training.options import Options
from segfast.training.record import as_text
from segfast.training.run_folder import RunFolder

RESULTS = Path(__file__).with_name("results") / "adaptation.json"
SEEDS = (0, 1, 2)  # none of which chose a setting
REAL_PAIRS, SCENES = list(domains.PAIRS)[:2], "scenes"
FRAGILE_PAIR = "Cells, site 2 → 1"  # with the fewest labels
BASELINE, OURS = "Source alone", "`adapt`"
SHORT_STEPS = 600  # of the runs that compare methods
# What the papers' recipes take from `adapt`, so that only the method differs.
SHARED = ("encoder", "head", "scale", "freeze", "crop", "batch_size", "lr", "head_lr_factor")


@dataclass(frozen=True)
class Trial:
    options: dict = field(default_factory=dict)
    after: str | None = None  # the trial whose model this one adapts


def _adapting(after, **options):
    return Trial({"recipe": "misfit-adapt", **options}, after)


def _short(**options):
    return Trial({"steps": SHORT_STEPS, **options})


DEFAULTS = {BASELINE: Trial({"target": None}), OURS: Trial()}
RECIPES = {
    "`adapt` on the source alone": _short(target=None),
    "`adapt` with a target": _short(),
    "`daformer`": _short(recipe="daformer"),
    "`memcdt`": _short(recipe="memcdt"),
    "`mic`": _short(recipe="mic"),
    "`misfit-adapt`": _adapting("`adapt` on the source alone", source=None, classes=None, steps=SHORT_STEPS // 3),
    "`supervised`": _short(recipe="supervised", target=None),
    "`supervised --style target`": _short(recipe="supervised", style="target"),
}
ABLATIONS = {
    "`adapt --mask-ratio 0`": _short(mask_ratio=0),
    "`adapt --dice-weight 0`": _short(dice_weight=0),
}
ON_THE_SCENES = {
    "RGB": Trial({"recipe": "supervised"}),
    "RGB, self-training": _adapting("RGB", steps=200, entropy_weight=0),
    "RGB-D": Trial({"recipe": "misfit-pretrain", "style": "none"}),
    "RGB-D, self-training": _adapting("RGB-D", steps=200, entropy_weight=0),
    "RGB-D, style": Trial({"recipe": "misfit-pretrain"}),
    "RGB-D, style, self-training": _adapting("RGB-D, style", steps=200, entropy_weight=0),
    "RGB-D, style, self-training, entropy": _adapting("RGB-D, style", steps=200, entropy_weight=1),
}
TRIALS = DEFAULTS | RECIPES | ABLATIONS | ON_THE_SCENES


def planned():
    """(pair, trial, seed), the most valuable first."""
    yield from ((pair, name, SEEDS[0]) for pair in domains.PAIRS for name in DEFAULTS)
    yield from ((pair, name, seed) for seed in SEEDS[1:] for pair in [*REAL_PAIRS, FRAGILE_PAIR] for name in DEFAULTS)
    yield from ((pair, name, SEEDS[0]) for name in RECIPES | ABLATIONS for pair in REAL_PAIRS)
    yield from ((SCENES, name, seed) for name in ON_THE_SCENES for seed in SEEDS)


def options_for(pair, name, seed, data, work):
    trial = TRIALS[name]
    given = {"fused": True, "seed": seed, "out": _folder(pair, name, seed, work)}
    given |= {"init": _folder(pair, trial.after, seed, work)} if trial.after else {}
    if pair == SCENES:
        return on_scenes(Options(**given | trial.options), work / SCENES)
    folders = domains.options_for(pair, data, work)
    options = Options(**given | folders | trial.options)
    if "recipe" in trial.options:
        chosen = build(Options(**folders)).options.resolved
        options.default(**{option: chosen[option] for option in SHARED})
    return options


def measure(pair, name, seed, data, work):
    if (after := TRIALS[name].after) and not _folder(pair, after, seed, work).exists():
        measure(pair, after, seed, data, work)  # an earlier command kept no model
    options, start = options_for(pair, name, seed, data, work), time.process_time()
    run = (trainer := build(options)).fit()
    seconds = time.process_time() - start

    scores, record = run.scores, RunFolder(run.folder).resumable()
    used = {key: value for key, value in record.options.items() if key not in (*domains.ROLES, "classes", "out")}
    classes = zip(scores.classes.names, scores.iou(), scores.counts.sum(1), strict=False)
    return {
        # `Scores.miou` also counts a class that is only predicted, so its class set differs from run to run.
        "iou": {class_name: round(iou, 3) for class_name, iou, labelled in classes if labelled},
        "printed_miou": round(scores.miou(), 3),
        "warnings": [sign for each in trainer.callbacks if isinstance(each, CollapseWatch) for sign in each.said],
        "seconds": round(seconds, 1),
        "settings": {key: value for key, value in as_text(used | {"init": after}).items() if value is not None},
        "precision": record.choices["precision"],
    }


def read(path):
    """{"PAIR/TRIAL/SEED": run}"""
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def add(key, run, path):
    """A run a line. Several commands may share the file."""
    with FileLock(Path(tempfile.gettempdir(), f"segfast-{path.name}.lock")), replacing(path) as partial:
        lines = (json.dumps({key: run}, ensure_ascii=False)[1:-1] for key, run in (read(path) | {key: run}).items())
        partial.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def _folder(pair, name, seed, work):
    return work / "runs" / re.sub(r"\W+", "-", f"{pair} {name} {seed}")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.adaptation", description=__doc__)
    parser.add_argument("data", type=Path, help=f"a folder that holds {' and '.join(domains.LAYOUT)}")
    parser.add_argument("--results", type=Path, default=RESULTS, help="name a new file to measure everything again")
    parser.add_argument("--only", default="", help="a regular expression that a run's PAIR/TRIAL/SEED must hold")
    arguments = parser.parse_args()
    wanted = [Path(name, entry) for name, entries in domains.LAYOUT.items() for entry in (*entries, "classes.txt")]
    if missing := [str(entry) for entry in wanted if not (arguments.data / entry).exists()]:
        parser.error(f"{arguments.data} has no {', '.join(missing)}. docs/adaptation.md gives the layout.")

    machine = this_machine()
    where = {name: machine[name] for name in ("hardware", "threads", "torch")} | {"commit": commit()}
    with tempfile.TemporaryDirectory() as work:
        write_scenes(Path(work, SCENES))
        for run in planned():
            if re.search(arguments.only, key := "/".join(map(str, run))) and key not in read(arguments.results):
                add(key, measure(*run, arguments.data.resolve(), Path(work)) | where, arguments.results)


if __name__ == "__main__":
    main()
