"""Runs in real processes, to which things happen."""

import os
import random
import signal
import time
from functools import partial

import pytest

from tests.support import mishaps
from tests.support.builders import train
from tests.support.children import PATIENCE, Child
from tests.support.mishaps import at_step
from tests.support.runs import assert_same_run, assert_same_weights, contents, metrics, saved_step

# Three kills for each command, 21 in all: the stage in which each falls, and the steps from which its own is drawn.
EARLY, MIDDLE, LATE = range(2), range(3, 5), range(8, 10)
KILLS = {
    **{
        recipe: [(recipe, EARLY), (recipe, MIDDLE), (recipe, LATE)]
        for recipe in ("supervised", "daformer", "memcdt", "misfit-pretrain", "misfit-adapt")
    },
    "misfit": [("misfit-pretrain", LATE), ("misfit-adapt", EARLY), ("misfit-adapt", LATE)],
    "demo": [("misfit-pretrain", MIDDLE), ("misfit-adapt", LATE), ("supervised", LATE)],
}
PRECISIONS = {"supervised": "fp16", "daformer": "bf16"}


@pytest.mark.long
@pytest.mark.parametrize("name", KILLS)
def test_sigkill_at_seeded_moments_changes_nothing(tmp_path, command, train_apart, name):
    schedule = {"steps": 10, "save_every": 2, "val_every": 5, "picture_every": 5}
    options = command(name, **schedule, deterministic=True, precision=PRECISIONS.get(name, "fp32"))
    assert train_apart(**options, out=tmp_path / "whole")[0] == 0

    draws, out = random.Random(name), tmp_path / "killed"
    deaths = [
        mishaps.die,
        partial(mishaps.die_mid_save, draws.choice(["checkpoint.safetensors", "model.safetensors"])),
        partial(mishaps.die_among_files, out, draws.randint(1, 15)),
    ]
    draws.shuffle(deaths)
    for (recipe, steps), death in zip(KILLS[name], deaths, strict=True):
        assert train_apart(partial(at_step, draws.choice(steps), death, recipe), **options, out=out)[0] == -9
    code, printed = train_apart(**options, out=out)
    assert code == 0 and "Resuming at step" in printed
    assert_same_run(tmp_path / "whole", out)


@pytest.mark.long
@pytest.mark.parametrize("name", ["memcdt", "demo"])
def test_sigkill_while_the_folder_is_set_up(tmp_path, command, train_apart, name):
    options, out = command(name, steps=2), tmp_path / "killed"
    train_apart(**options, out=tmp_path / "whole")
    for operations in range(3, 36, 4):
        assert train_apart(partial(mishaps.die_among_files, out, operations), **options, out=out)[0] == -9
    assert train_apart(**options, out=out)[0] == 0
    assert_same_run(tmp_path / "whole", out)


def test_sigterm_and_ctrl_c_save_the_step_and_exit(tmp_path, command, train_apart):
    options, out = command("misfit", steps=6, log_every=2, workers=2), tmp_path / "stopped"
    train_apart(**options, out=tmp_path / "whole")
    for number, recipe, folder in (
        (signal.SIGTERM, "misfit-pretrain", out / "pretrain"),
        (signal.SIGINT, "misfit-adapt", out),
    ):
        code, printed = train_apart(
            partial(at_step, 2, partial(mishaps.signal_the_job, number), recipe), **options, out=out
        )
        assert (code, saved_step(folder)) == (128 + number, 3)
        assert printed.endswith(f"repeat the command with --out {out}\n")
    train_apart(**options, out=out)
    assert_same_run(tmp_path / "whole", out)


def test_a_signal_does_not_wait_for_scoring(tmp_path, command, train_apart):
    options = command("supervised", steps=4, val_every=2, out=tmp_path / "run")
    assert train_apart(partial(mishaps.signal_while_scoring, signal.SIGTERM), **options)[0] == 143
    assert saved_step(tmp_path / "run") == 2
    assert [line["step"] for line in metrics(train(**options))] == [1, 2, 3, 4]


def test_a_second_ctrl_c_does_not_wait_for_the_step(tmp_path, command, train_apart):
    options = command("supervised", steps=6, save_every=2, out=tmp_path / "run")
    assert train_apart(partial(at_step, 3, mishaps.press_ctrl_c_twice), **options)[0] == 130
    assert saved_step(tmp_path / "run") == 2


@pytest.mark.long
def test_a_failing_write_keeps_the_last_checkpoint(tmp_path, command, train_apart):
    options, out = command("memcdt", steps=8, save_every=2), tmp_path / "full"
    train_apart(**options, out=tmp_path / "whole")
    train_apart(partial(at_step, 1, partial(mishaps.signal_the_job, signal.SIGTERM)), **options, out=out)
    before = (out / "checkpoint.safetensors").read_bytes()
    full = partial(mishaps.limit_files_to, len(before) // 2)
    code, printed = train_apart(partial(at_step, 2, full), **options, out=out)
    assert code == 1
    assert all(words in printed.splitlines()[-1] for words in ("Cannot write", "File too large", "intact"))
    assert (out / "checkpoint.safetensors").read_bytes() == before
    assert not list(out.glob(".*partial"))
    train_apart(**options, out=out)
    assert_same_run(tmp_path / "whole", out)


@pytest.mark.long
def test_a_truncated_checkpoint(tmp_path, command, train_apart):
    options, out = command("memcdt", steps=8, save_every=2), tmp_path / "cut"
    train_apart(**options, out=tmp_path / "whole")
    train_apart(partial(at_step, 4, partial(mishaps.signal_the_job, signal.SIGTERM)), **options, out=out)
    os.truncate(out / "checkpoint.safetensors", 100_000)
    code, printed = train_apart(**options, out=out)
    assert code == 0 and "cut short" in printed and "Resuming at step 4" in printed
    assert_same_run(tmp_path / "whole", out)

    os.truncate(out / "checkpoint.safetensors", 100_000)  # a finished run keeps only the one
    before = contents(out)
    code, printed = train_apart(**options, out=out)
    assert code == 1 and "checkpoint.safetensors is cut short" in printed
    assert contents(out) == before


@pytest.mark.long
def test_a_dead_loader_worker_costs_no_step(tmp_path, command, train_apart):
    options, out = command("supervised", steps=12, workers=1), tmp_path / "run"
    code, printed = train_apart(partial(at_step, 2, mishaps.kill_a_worker), **options, out=out)
    assert code == 1 and "A process that reads the data died" in printed.splitlines()[-1]
    assert saved_step(out) == metrics(out)[-1]["step"] >= 3
    for each in (out, tmp_path / "whole"):
        train_apart(**options, out=each)
    assert_same_weights(tmp_path / "whole", out)


def test_full_shared_memory_is_named(tmp_path, command, train_apart):
    options = command("supervised", workers=1, crop=256, out=tmp_path / "run", cache="off")
    code, printed = train_apart(partial(mishaps.limit_files_to, 100_000), **options)
    assert code == 1 and "Out of shared memory" in printed.splitlines()[-1]


@pytest.mark.parametrize("recipe", ["supervised", "misfit"])
def test_a_second_process_is_refused_until_the_first_is_dead(tmp_path, command, logs, recipe):
    options, flag = command(recipe, out=tmp_path / "run"), tmp_path / "training"
    waiting = partial(at_step, 1, partial(mishaps.wait_for_ever, flag))
    with Child(partial(train, **options, workers=1), next(logs), [waiting]) as first:
        deadline = time.monotonic() + PATIENCE
        while not flag.exists():
            assert first.process.is_alive() and time.monotonic() < deadline
            time.sleep(0.02)
        before = contents(tmp_path / "run")
        with pytest.raises(SystemExit, match=f"Another process is training in {tmp_path / 'run'}\\."):
            train(**options)
        assert contents(tmp_path / "run") == before
    assert saved_step(train(**options)) == 3


@pytest.mark.long
def test_memory_stays_flat_over_a_long_run(tmp_path, command, train_apart):
    """Ten times the steps of the longest other test. A leak of one batch a step would come to over 14 MB."""
    schedule = {"steps": 600, "log_every": 10, "save_every": 30, "val_every": 30, "picture_every": 30}
    options = command("misfit-adapt", **schedule, batch_size=1, crop=64, precision="fp32", out=tmp_path / "run")
    assert train_apart(partial(mishaps.note_memory, tmp_path / "pages"), **options)[0] == 0
    megabytes = [int(pages) * os.sysconf("SC_PAGESIZE") / 2**20 for pages in (tmp_path / "pages").read_text().split()]
    assert len(megabytes) == 60
    assert min(megabytes[-9:]) - max(megabytes[6:15]) < 4
