"""The CPU time that segfast's defaults take to reach lightly-train's final score on CamVid, from day to dusk.

    OMP_NUM_THREADS=1 python -m benchmarks.time_to_score CAMVID --lightly PYTHON   # the peer, in its own environment
    OMP_NUM_THREADS=1 python -m benchmarks.time_to_score CAMVID                    # then segfast, to each of its scores

Each time runs from the start of a process to the end of one scoring. The weights are facebook/dinov2-small's.
"""

import argparse
import json
import re
import resource
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch

import segfast
from benchmarks import results
from benchmarks.report import commit, this_machine
from benchmarks.tables import NOT_MEASURED, cell, duration, markdown

RESULTS = results.FOLDER / "time_to_score.json"
# How each departs from lightly-train's defaults, which are 80,000 steps on 16 crops of 518 pixels.
PEERS_RUNS = {
    "Its defaults, cut short": {"steps": 50},
    "4 crops of 252 pixels, at ten times its rate": {
        "steps": 100,
        "batch_size": 4,
        "gradient_accumulation_steps": 1,
        "model_args": {"lr": 0.01},
        "transform_args": {"image_size": (252, 252), "val": {"smallest_max_size": {"max_size": [252], "prob": 1.0}}},
    },
}
PRECISIONS = {"bf16": "bf16-mixed", "fp32": "32-true"}  # its default is bf16, even where a CPU must emulate that
SCORE_EVERY = 25


def lightly(camvid, python, options, work):
    from benchmarks.peers import in_timms_names  # whose imports are no part of segfast's time

    encoder, weights = segfast.create("dinov2_s", 2).encoder, work / "dinov2.pt"
    unused = {"mask_token": torch.zeros(1, encoder.config.width)}
    torch.save(in_timms_names(encoder, encoder.embed.positions) | unused, weights)
    script = Path(__file__).with_name("lightly_run.py")
    settings = json.dumps(options | {"precision": PRECISIONS[this_machine()["precision"]]})
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([python, "-P", script, camvid, weights, work / "run", settings], check=True)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    log = (work / "run/train.log").read_text("utf-8")
    assert "Backbone weights loaded" in log, "some of the weights found no place"
    miou = 100 * float(re.findall(r"val_metric/miou *\| *[\d.]+ *\| *([\d.]+)", log)[-1])
    return {"steps": options["steps"], "miou": miou, "seconds": seconds}


class ReachedError(Exception):
    pass


class UntilReached(segfast.Callback):
    """Only the latest scoring counts toward a time, since the peer is scored once."""

    def __init__(self, val, goals):
        self.val, self.goals, self.scoring_seconds, self.latest = val, goals, 0, {}

    def on_step(self, trainer, metrics):
        if trainer.step % SCORE_EVERY == 0:
            start, miou = time.process_time(), segfast.evaluate(trainer.method.student, self.val).miou()
            now = {"steps": trainer.step, "miou": miou, "seconds": time.process_time() - self.scoring_seconds}
            self.scoring_seconds += time.process_time() - start
            self.latest |= dict.fromkeys(self.goals, now)
            self.goals = {name: goal for name, goal in self.goals.items() if miou < goal}
            if not self.goals:
                raise ReachedError


def ours(camvid, goals, work):
    watcher, folders = UntilReached(camvid / "dusk_val", goals), {"source": camvid / "day", "target": camvid / "dusk"}
    with suppress(ReachedError):
        segfast.fit(**folders, classes=camvid / "classes.txt", fused=True, out=work / "run", callbacks=[watcher])
    return watcher.latest


def read():
    return json.loads(RESULTS.read_text("utf-8")) if RESULTS.exists() else {}


def tables():
    def summary(x):
        return f"{x['miou']:.1f} after {x['steps']:,} steps, in {duration(x['seconds'])}"

    rows = ([name, summary(x["peer"]), cell(lambda x: summary(x[results.OURS]), x)] for name, x in read().items())
    header = ["lightly-train's settings", "Its mIoU", "segfast's, at its defaults"]
    return {"time-to-score": markdown(header, rows, 3) or f"{NOT_MEASURED}."}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("camvid", type=Path, help="a folder with day/, dusk/, dusk_val/ and classes.txt")
    parser.add_argument("--lightly", metavar="PYTHON", help="run the peer, in this interpreter")
    arguments, about = parser.parse_args(), {"machine": this_machine(), "commit": commit()}
    found = {} if arguments.lightly else read()
    if not (arguments.lightly or (found and all(x["peer"]["machine"] == about["machine"] for x in found.values()))):
        parser.error("run the peer on this machine first, with --lightly")
    if arguments.lightly:
        for name, options in PEERS_RUNS.items():
            with tempfile.TemporaryDirectory() as work:
                found[name] = {"peer": lightly(arguments.camvid, arguments.lightly, options, Path(work)) | about}
    else:
        with tempfile.TemporaryDirectory() as work:
            goals = {name: x["peer"]["miou"] for name, x in found.items()}
            for name, reached in ours(arguments.camvid, goals, Path(work)).items():
                found[name][results.OURS] = reached | about
    RESULTS.write_text(json.dumps(found, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
