"""The CPU time that segfast's defaults take to reach lightly-train's final score on CamVid, from day to dusk.

    OMP_NUM_THREADS=1 python -m benchmarks.time_to_score CAMVID --lightly PYTHON   # the peer, in its own environment
    OMP_NUM_THREADS=1 python -m benchmarks.time_to_score CAMVID                    # then segfast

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
from benchmarks.tables import NOT_MEASURED, duration, markdown

RESULTS = results.FOLDER / "time_to_score.json"
PEER = "lightly-train"
# Its defaults are 80,000 steps on 16 crops of 518 pixels. The rate is ten times its own, to suit so short a run.
PEERS_RUN = {"steps": 100, "batch": 4, "crop": 252, "lr": 0.01}
SCORE_EVERY = 25


def lightly(camvid, python, work):
    from benchmarks.peers import in_timms_names  # whose imports are no part of segfast's time

    encoder, weights = segfast.create("dinov2_s", 2).encoder, work / "dinov2.pt"
    unused = {"mask_token": torch.zeros(1, encoder.config.width)}
    torch.save(in_timms_names(encoder, encoder.embed.positions) | unused, weights)
    script, settings = Path(__file__).with_name("lightly_run.py"), json.dumps(list(PEERS_RUN.values()))
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([python, "-P", script, camvid, weights, work / "run", settings], check=True)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    log = (work / "run/train.log").read_text("utf-8")
    assert "Backbone weights loaded" in log, "some of the weights found no place"
    miou = 100 * float(re.findall(r"val_metric/miou *\| *[\d.]+ *\| *([\d.]+)", log)[-1])
    return {"steps": PEERS_RUN["steps"], "miou": miou, "seconds": seconds}


class ReachedError(Exception):
    pass


class UntilReached(segfast.Callback):
    """Only the latest scoring counts toward the time, since the peer is scored once."""

    def __init__(self, val, miou):
        self.val, self.miou, self.scoring_seconds, self.latest = val, miou, 0, None

    def on_step(self, trainer, metrics):
        if trainer.step % SCORE_EVERY == 0:
            start, miou = time.process_time(), segfast.evaluate(trainer.method.student, self.val).miou()
            self.latest = {"steps": trainer.step, "miou": miou, "seconds": time.process_time() - self.scoring_seconds}
            self.scoring_seconds += time.process_time() - start
            if miou >= self.miou:
                raise ReachedError


def ours(camvid, miou, work):
    watcher, folders = UntilReached(camvid / "dusk_val", miou), {"source": camvid / "day", "target": camvid / "dusk"}
    with suppress(ReachedError):
        segfast.fit(**folders, classes=camvid / "classes.txt", fused=True, out=work / "run", callbacks=[watcher])
    return watcher.latest


def read():
    return json.loads(RESULTS.read_text("utf-8")) if RESULTS.exists() else {}


def tables():
    rows = ([name, f"{x['steps']:,}", f"{x['miou']:.1f}", duration(x["seconds"])] for name, x in read().items())
    return {"time-to-score": markdown(["Library", "Steps", "mIoU", "CPU time"], rows) or f"{NOT_MEASURED}."}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("camvid", type=Path, help="a folder with day/, dusk/, dusk_val/ and classes.txt")
    parser.add_argument("--lightly", metavar="PYTHON", help="run the peer, in this interpreter")
    arguments, earlier = parser.parse_args(), read()
    if not (arguments.lightly or PEER in earlier):
        parser.error("run the peer first, with --lightly")
    with tempfile.TemporaryDirectory() as work:
        if arguments.lightly:
            name, found, earlier = PEER, lightly(arguments.camvid, arguments.lightly, Path(work)), {}
        else:
            name, found = results.OURS, ours(arguments.camvid, earlier[PEER]["miou"], Path(work))
    found |= {"machine": this_machine(), "commit": commit()}
    RESULTS.write_text(json.dumps(earlier | {name: found}, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
