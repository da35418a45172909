"""Two processes on the CPU, over loopback."""

import json
import signal
from functools import partial

import pytest
import torch
from safetensors.torch import load_file

from segfast.errors import SegfastError
from segfast.training import distributed
from tests.support import mishaps, own_method
from tests.support.builders import NAMES, own_folder, segfast, train
from tests.support.children import Child, as_ranks, torchrun
from tests.support.marks import quick_for
from tests.support.mishaps import at_step
from tests.support.runs import assert_same_run, metrics, saved_step


@pytest.fixture
def train_together(logs):
    """Each rank's exit code and output. `first` and `second` happen to one rank, and `changed` is the second's."""

    def run(*both, first=(), second=(), changed=None, **options):
        works = [partial(train, **options), partial(train, **options | (changed or {}))]
        with as_ranks(works, [next(logs), next(logs)], [(*both, *first), (*both, *second)]) as children:
            return tuple(zip(*(child.finish() for child in children), strict=True))

    return run


def assert_in_step(folder, recipe):
    first, second = (load_file(folder / f"{recipe}-{rank}.safetensors") for rank in (0, 1))
    assert not torch.equal(first.pop("images"), second.pop("images"))
    assert any("teacher" in name for name in first) == (
        recipe in ("daformer", "memcdt", "misfit-adapt", "SelfTraining")
    )
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@pytest.mark.parametrize("recipe", quick_for(["supervised", "daformer", "memcdt", "misfit-adapt", "misfit"], "memcdt"))
def test_ranks_draw_other_data_and_hold_equal_weights(tmp_path, capsys, command, train_together, recipe):
    val, out = own_folder(tmp_path / "odd", frames=5, brightness=0.5), tmp_path / "run"
    options = command(recipe, val=val, out=out, val_every=2, fused=recipe != "daformer" or None)
    codes, printed = train_together(partial(mishaps.keep_own_state, tmp_path), **options)
    assert codes == (0, 0) and "in 2 processes" in printed[0] and "mIoU" in printed[0] and printed[1] == ""
    for stage in ("misfit-pretrain", "misfit-adapt") if recipe == "misfit" else (recipe,):
        assert_in_step(tmp_path, stage)
    assert [line["step"] for line in metrics(out)] == [1, 2, 3]

    segfast("evaluate", out, val, json=True, device="cpu")
    alone, shared = json.loads(capsys.readouterr().out), json.loads((out / "scores.json").read_text())
    assert shared["pixels"] == 5 * 48 * 64
    assert shared["iou"] == pytest.approx(alone["iou"])


def test_a_rank_with_no_thing_pixels(tmp_path, data, train_together):
    (data["source"] / "classes.txt").write_text("\n".join(NAMES) + " thing")
    init = train(recipe="supervised", source=data["source"], out=tmp_path / "init", steps=1)
    options = data | {"init": init, "out": tmp_path / "run"}
    first, second = ([partial(mishaps.fill_batches, "source_label", value)] for value in (2, 0))
    codes, _ = train_together(partial(mishaps.keep_own_state, tmp_path), first=first, second=second, **options)
    assert codes == (0, 0)
    assert metrics(tmp_path / "run")[-1]["feature_distance"] > 0
    assert_in_step(tmp_path, "memcdt")


@pytest.mark.long
def test_a_dead_rank_and_a_signal_to_one_rank_change_nothing(tmp_path, command, train_together):
    options, out = command("misfit", steps=6, save_every=2), tmp_path / "broken"
    train_together(**options, out=tmp_path / "whole")

    codes, printed = train_together(second=[partial(at_step, 3, mishaps.die)], **options, out=out)
    assert codes == (1, -9) and "Lost touch with another process" in printed[0].splitlines()[-1]
    assert saved_step(out / "pretrain") == 2
    with pytest.raises(SystemExit, match="a run with 2 processes, not 1"):
        train(**options, out=out)

    stop = partial(at_step, 2, partial(mishaps.signal_the_job, signal.SIGTERM), "misfit-adapt")
    assert train_together(second=[stop], **options, out=out)[0] == (143, 143)
    assert saved_step(out) == 3
    dies = partial(at_step, 3, partial(mishaps.die_mid_save, "checkpoint.safetensors"))
    assert train_together(first=[dies], **options, out=out)[0] == (-9, 1)
    assert train_together(**options, out=out)[0] == (0, 0)
    assert_same_run(tmp_path / "whole", out)


def test_one_ranks_non_finite_loss_stops_both(tmp_path, command, train_together):
    options = command("supervised", steps=6, save_every=2, out=tmp_path / "run")
    codes, printed = train_together(second=[partial(at_step, 1, mishaps.spoil_the_next_input)], **options)
    assert codes == (1, 1) and all("by step 3: source became NaN" in each for each in printed)
    assert saved_step(tmp_path / "run") == 2


def test_a_refusal_reaches_every_rank(tmp_path, command, train_together):
    out = train(**command("supervised", out=tmp_path / "run"))
    for changed, message in (({}, "a run with 1 process, not 2"), ({"seed": 4}, "Rank 1 has --seed 4, not 0")):
        codes, printed = train_together(changed=changed, **command("supervised", out=out, cache="off"))
        assert codes == (1, 1)
        assert all(message in each and each.count("\n") == 1 for each in printed)


@pytest.mark.long
def test_torchrun_runs_the_demo(tmp_path, logs):
    words = ["-m", "segfast.train", "--fused", "--recipe", "misfit", "--steps", 2, "--device", "cpu", "--log-every", 1]
    with Child(partial(torchrun, *words), next(logs), [partial(mishaps.work_in, tmp_path)]) as launcher:
        code, printed = launcher.finish()
    assert code == 0 and printed.count("With adaptation") == 1
    (run,) = (tmp_path / "runs").iterdir()
    assert json.loads((run / "run.json").read_text())["choices"]["ranks"] == 2
    assert (run / "predictions.png").exists()


def test_each_process_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: type("Hopper", (), {"major": 9}))
    assert [distributed._own_gpu(*each) for each in (("cuda", 1, 2), ("cuda:1", 0, 1), ("cpu", 1, 4))] == [1, 1, None]
    with pytest.raises(SegfastError, match="cannot share --device cuda:0"):
        distributed._own_gpu("cuda:0", 1, 2)
    with pytest.raises(SegfastError, match="this machine has 2"):
        distributed._own_gpu("cuda", 0, 3)


def test_what_fails_or_does_not_fit_on_one_rank_changes_all(tmp_path, data, train_together):
    first = [partial(mishaps.self_check_finds, {})]
    second = [partial(mishaps.self_check_finds, {"attention": "it is wrong here"}), mishaps.little_memory]
    codes, printed = train_together(first=first, second=second, **data, out=tmp_path / "run")
    assert codes == (0, 0) and "takes over: attention (it is wrong here)" in printed[0]
    assert json.loads((tmp_path / "run" / "run.json").read_text())["choices"]["order"] == "lean"


@pytest.mark.parametrize(("mishap", "code"), [(mishaps.die, -9), (mishaps.run_out_of_memory, 1)])
def test_a_rank_that_is_left_waiting_for_its_device_ends(tmp_path, command, train_together, mishap, code):
    options = command("supervised", steps=6, save_every=2, out=tmp_path / "run")
    codes, printed = train_together(
        first=[mishaps.wait_as_a_gpu_would], second=[partial(at_step, 3, mishap)], **options
    )
    assert codes == (1, code) and "left waiting" in printed[0].splitlines()[-1]
    assert saved_step(tmp_path / "run") == 2


@pytest.mark.long
def test_a_users_method_trains_twice_in_one_script(tmp_path, data, logs):
    works = [partial(own_method.train_twice, data, tmp_path)] * 2
    with as_ranks(works, [next(logs), next(logs)], [[partial(mishaps.keep_own_state, tmp_path)]] * 2) as children:
        assert [child.finish()[0] for child in children] == [0, 0]
    assert_in_step(tmp_path, "SelfTraining")
    assert_same_run(tmp_path / "first", tmp_path / "second")
