"""Does it adapt? `python -m benchmarks.adaptation CAMVID` trains every row of docs/adaptation.md on three seeds.

Each run is saved as it ends, and the same command goes on from the first run that the results file lacks.
"""

import argparse
import json
import statistics
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.report import commit, this_machine
from benchmarks.tables import markdown
from segfast.data.scenes import write_scenes
from segfast.files import replacing
from segfast.training.demo import on_scenes
from segfast.training.fitting import build
from segfast.training.options import Options
from segfast.training.record import as_text
from segfast.training.run_folder import RunFolder

RESULTS = Path(__file__).with_name("results") / "adaptation.json"
SEEDS = (0, 1, 2)
CAMVID_STEPS, CAMVID_ADAPT_STEPS, DEMO_ADAPT_STEPS = 1000, 200, 200
CAMVID_MODEL = {"encoder": "mit_b0", "head": "segformer", "init": "random", "crop": 128, "batch_size": 4}
CAMVID_LAYOUT = {"source": "day", "target": "dusk", "val": "dusk_val", "classes": "classes.txt"}


@dataclass(frozen=True)
class Trial:
    """One training run on each seed."""

    data: str  # "camvid" or "scenes"
    recipe: str
    settings: dict = field(default_factory=dict)
    after: str | None = None  # the trial whose model this one adapts


def _adapting(after, entropy_weight):
    return Trial("scenes", "misfit-adapt", {"steps": DEMO_ADAPT_STEPS, "entropy_weight": entropy_weight}, after)


TRIALS = {
    "camvid-supervised": Trial("camvid", "supervised"),
    "camvid-memcdt": Trial("camvid", "memcdt"),
    "camvid-daformer": Trial("camvid", "daformer"),
    "camvid-swap": Trial("camvid", "supervised", {"style": "target"}),
    "camvid-pretrain": Trial("camvid", "supervised", {"steps": CAMVID_STEPS - CAMVID_ADAPT_STEPS}),
    "camvid-misfit": Trial("camvid", "misfit-adapt", {"steps": CAMVID_ADAPT_STEPS}, "camvid-pretrain"),
    "camvid-scaled": Trial("camvid", "supervised", {"scaling": 2}),
    "scenes-supervised": Trial("scenes", "supervised"),
    "scenes-scaled": Trial("scenes", "supervised", {"scaling": 2}),
    "scenes-memcdt": Trial("scenes", "memcdt"),
    "scenes-rgb-adapted": _adapting("scenes-supervised", 0.0),
    "scenes-rgbd": Trial("scenes", "misfit-pretrain", {"style": "none"}),
    "scenes-rgbd-adapted": _adapting("scenes-rgbd", 0.0),
    "scenes-style": Trial("scenes", "misfit-pretrain"),
    "scenes-style-adapted": _adapting("scenes-style", 0.0),
    "scenes-entropy": _adapting("scenes-style", 1.0),
    "camvid-plain": Trial("camvid", "memcdt", {"fused": False}),
}
CAMVID_ROWS = {
    "`supervised`": "camvid-supervised",
    "`supervised --scaling 2`": "camvid-scaled",
    "`supervised --style target`": "camvid-swap",
    "`daformer`": "camvid-daformer",
    "`memcdt`": "camvid-memcdt",
    "`memcdt` without `--fused`": "camvid-plain",
    "`supervised`, then `misfit-adapt`": "camvid-misfit",
}
DEMO_ROWS = {
    "`supervised`": "scenes-supervised",
    "`supervised --scaling 2`": "scenes-scaled",
    "`memcdt`": "scenes-memcdt",
}
ABLATION_ROWS = {
    "RGB, self-training": "scenes-rgb-adapted",
    "RGB-D": "scenes-rgbd",
    "RGB-D, self-training": "scenes-rgbd-adapted",
    "RGB-D, self-training, style": "scenes-style-adapted",
    "RGB-D, self-training, style, entropy": "scenes-entropy",
}


def settings_for(name, seed, camvid, work):
    trial, out = TRIALS[name], work / f"{name}-{seed}"
    given = {"recipe": trial.recipe, "fused": True, "seed": seed, "out": out} | trial.settings
    options = Options(**given, init=work / f"{trial.after}-{seed}" if trial.after else None)
    if trial.data == "scenes":
        return on_scenes(options, work / "scenes")
    options.default(**{role: camvid / entry for role, entry in CAMVID_LAYOUT.items()}, **CAMVID_MODEL)
    options.default(steps=CAMVID_STEPS)
    return options


def measure(name, seed, camvid, work):
    trial = TRIALS[name]
    if trial.after and not (work / f"{trial.after}-{seed}").exists():  # an earlier command kept no model
        measure(trial.after, seed, camvid, work)
    start = time.perf_counter()
    run = build(settings_for(name, seed, camvid, work)).fit()
    seconds = time.perf_counter() - start

    scores, record = run.scores, RunFolder(run.folder).resumable()
    used = as_text({key: value for key, value in record.options.items() if key not in (*CAMVID_LAYOUT, "out")})
    used["init"] = trial.after or used["init"]
    # `Scores.miou` also counts a class that is only predicted, so its class set would differ from run to run.
    classes = zip(scores.classes.names, scores.iou(), scores.counts.sum(1), strict=False)
    return {
        "iou": {class_name: round(iou, 3) for class_name, iou, labelled in classes if labelled},
        "seconds": round(seconds, 1),
        "settings": {key: value for key, value in used.items() if value is not None},
        "choices": record.choices,
    }


def environment():
    machine = this_machine()
    return {name: machine[name] for name in ("hardware", "threads", "torch")} | {"commit": commit()}


def read(path):
    """{"TRIAL/SEED": run}"""
    return json.loads(path.read_text("utf-8"))


def write(runs, path):
    """A run a line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in runs.items())
    with replacing(path) as partial:
        partial.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def tables(path=RESULTS):
    runs = read(path)
    return {
        "adaptation-camvid": _scores_table(runs, CAMVID_ROWS),
        "adaptation-camvid-classes": _classes_table(runs, CAMVID_ROWS),
        "adaptation-demo": _scores_table(runs, DEMO_ROWS),
        "adaptation-ablation": _scores_table(runs, ABLATION_ROWS),
        "adaptation-machine": _machines(runs),
    }


def _on_seeds(runs, name):
    return [runs[f"{name}/{seed}"] for seed in SEEDS]


def _scores_table(runs, rows):
    lines = []
    for label, name in rows.items():
        mious = [statistics.mean(each["iou"].values()) for each in _on_seeds(runs, name)]
        stages = [_on_seeds(runs, stage) for stage in (TRIALS[name].after, name) if stage]
        steps = " + ".join(f"{stage[0]['settings']['steps']:,}" for stage in stages)
        seconds = sum(statistics.median(each["seconds"] for each in stage) for stage in stages)
        mean = f"**{statistics.mean(mious):.1f}**"
        lines.append([label, steps, *(f"{miou:.1f}" for miou in mious), mean, f"{seconds:.0f}"])
    return markdown(["Run", "Steps", *(f"Seed {seed}" for seed in SEEDS), "Mean", "Seconds"], lines)


def _classes_table(runs, rows):
    ious = {label: [each["iou"] for each in _on_seeds(runs, name)] for label, name in rows.items()}
    classes = list(next(iter(ious.values()))[0])
    lines = [
        [label, *(f"{statistics.mean(iou[name] for iou in found):.1f}" for name in classes)]
        for label, found in ious.items()
    ]
    return markdown(["Run", *classes], lines)


def _machines(runs):
    def all_of(name):
        return ", ".join(dict.fromkeys(str(each[name]) for each in runs.values()))

    return f"{all_of('hardware')}; {'; '.join(f'{name}: {all_of(name)}' for name in ('threads', 'torch', 'commit'))}."


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.adaptation", description=__doc__)
    parser.add_argument("camvid", type=Path, help=f"a folder that holds {', '.join(CAMVID_LAYOUT.values())}")
    parser.add_argument("--results", type=Path, default=RESULTS, help="name a new file to measure everything again")
    arguments = parser.parse_args()
    if missing := [entry for entry in CAMVID_LAYOUT.values() if not (arguments.camvid / entry).exists()]:
        parser.error(f"{arguments.camvid} has no {', '.join(missing)}. docs/adaptation.md gives the layout.")

    runs, where = read(arguments.results) if arguments.results.exists() else {}, environment()
    with tempfile.TemporaryDirectory() as work:
        write_scenes(Path(work, "scenes"))
        for name in TRIALS:
            for seed in SEEDS:
                if (key := f"{name}/{seed}") not in runs:
                    runs[key] = measure(name, seed, arguments.camvid.resolve(), Path(work)) | where
                    write(runs, arguments.results)
    print(*tables(arguments.results).values(), sep="\n\n")


if __name__ == "__main__":
    main()
