"""`segfast train` as users run it, with and without --fused: its start, its steps and its saves."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import pytest

from benchmarks.folders import write_folder
from benchmarks.recipes import METHODS, method_and_batch
from benchmarks.results import OURS
from benchmarks.sizes import DEVICE, FUSED, ON_GPU, TINY, VIT, Job, sized, unless_rehearsing, variations
from benchmarks.timing import seconds_of, watch_memory
from segfast.models.weights import storage
from segfast.training import execution
from segfast.training.checkpoints import Saver
from segfast.training.config import OptimiserConfig
from segfast.training.logs import read_lines
from segfast.training.run_folder import RunFolder
from segfast.training.stepper import Stepper
from tests.support.builders import segfast

pytestmark = pytest.mark.wide

SEGFAST = [sys.executable, "-m", "segfast"]
START_JOB = sized(Job(), Job("mit_b0", 2, 256, 256), TINY)
BASE = sized(Job("mit_b0", 2, 512, 512), Job("mit_b0", 2, 128, 128), TINY)
VIT_SIDES = unless_rehearsing((182, 448), [42])
HEAD = sized(None, "segformer", "segformer")  # a CPU would take minutes over the DAFormer head's largest crops


def arguments(folder, recipe, job, steps, fused, head=None):
    data = write_folder(folder / "data", 8, job, depth="misfit" in recipe)
    options = {"recipe": recipe, "out": folder / "run", "cache": folder / "cache", "steps": steps, "log-every": 1}
    options |= {"crop": job.height, "batch-size": job.batch, "target": None if recipe == "supervised" else data}
    if recipe == "misfit-adapt":
        options["init"] = folder / "start.safetensors"
        storage.save(method_and_batch(recipe, job.encoder, 32, fused, classes=job.classes)[0].student, options["init"])
    else:
        options |= {"source": data, "encoder": job.encoder, "head": head, "init": "random"}
    if recipe == "adapt":  # as it is with pretrained weights, whatever the frames' size
        options |= {"freeze": "encoder", "scale": 1}
    return ["train", *(f"--{name}={value}" for name, value in options.items() if value), *["--fused"] * fused]


def warm_step(folder):
    """The median of the later half of the steps, and the first step's line."""
    lines = read_lines(folder / "run/metrics.jsonl")
    return statistics.median(line["step_seconds"] for line in lines[len(lines) // 2 :]), lines[0]


@pytest.mark.parametrize("command", ["", "train", "evaluate", "predict", "export"])
def test_help(measure, command):
    run = partial(subprocess.run, [*SEGFAST, *command.split(), "--help"], check=True, capture_output=True)
    measure("help", " ".join(["segfast", *command.split(), "--help"]), OURS, run)


@pytest.fixture(scope="module")
def fresh_caches(tmp_path_factory):
    return {name: str(tmp_path_factory.mktemp(name)) for name in ("TRITON_CACHE_DIR", "XDG_CACHE_HOME")}


@pytest.mark.parametrize("contender", [f"{OURS}, first use", OURS, "plain"])
def test_start(record, agree, tmp_path, fresh_caches, contender):
    """From a new process to the first step's line. At its first use, a machine has compiled and checked no kernel."""
    command = SEGFAST + arguments(tmp_path, "memcdt", START_JOB, sized(12, 4, 2), contender != "plain")
    remembering = {"SEGFAST_STRICT": "0"} if contender == OURS else {}
    start = time.perf_counter()
    with subprocess.Popen(command, env=os.environ | fresh_caches | remembering) as process:
        while process.poll() is None and not read_lines(tmp_path / "run/metrics.jsonl"):
            time.sleep(0.02)
        start_seconds = time.perf_counter() - start
    assert process.returncode == 0
    if ON_GPU:
        assert set(RunFolder(tmp_path / "run").resumable().choices["paths"].values()) <= {execution.FUSED}, (
            "it fell back"
        )
    seconds, first = warm_step(tmp_path)
    record("start", f"memcdt, {START_JOB}", contender, seconds=seconds, start_seconds=start_seconds)
    agree("start", first["loss"], 0.05)


@pytest.mark.parametrize("contender", [OURS, "plain"])
@pytest.mark.parametrize(
    ("recipe", "job"),
    [
        *((recipe, BASE) for recipe in METHODS if recipe != "memcdt"),
        *(("adapt", replace(BASE, encoder=VIT, height=side, width=side)) for side in VIT_SIDES),
        *(("memcdt", replace(job, width=job.height)) for job in variations(BASE)),
    ],
    ids=str,
)
def test_train_command(record, agree, tmp_path, recipe, job, contender):
    """A step's time is the trainer's own `step_seconds`, which includes waiting for data."""
    steps = sized(8, 2 if job.batch * job.height**2 > 2**18 else 6, 2)
    peak = watch_memory()
    segfast(*arguments(tmp_path, recipe, job, steps, contender == OURS, None if recipe == "adapt" else HEAD))
    seconds, first = warm_step(tmp_path)
    record("wide-training", f"{recipe}, {job}", contender, seconds=seconds, **peak())
    agree((recipe, job), first["loss"], 0.05)


@pytest.mark.parametrize("encoder", unless_rehearsing(["mit_b0", "mit_b2", "mit_b5"], ["mit_tiny"]))
def test_saving(record, tmp_path, encoder):
    """A MemCDT checkpoint and its model. Training waits only for the copy."""
    method, _ = method_and_batch("memcdt", encoder, 32, fused=True, device=DEVICE)
    folder = RunFolder(tmp_path)
    folder.metrics.touch()
    saver = Saver(Stepper(method, FUSED, OptimiserConfig()), folder, saved=0)
    for step in range(1, 2 + ON_GPU):  # a GPU's first save also pins its memory
        pause, writing = (seconds_of(f, clock=time.perf_counter) for f in (partial(saver.save, step), saver.wait))
    saver.finish()
    record("saving", encoder, seconds=pause + writing, pause_seconds=pause, file_bytes=folder.checkpoint.stat().st_size)
