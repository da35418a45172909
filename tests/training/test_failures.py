"""What goes wrong gets one line that names the remedy."""

import pytest
import torch

from segfast.training import trainer
from segfast.training.stepper import Stepper
from tests.support.builders import segfast, train
from tests.support.runs import metrics, saved_step


def exhaust_the_host(*arguments):
    torch.empty(2**60, dtype=torch.uint8)


def exhaust_a_gpu(*arguments):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.")


@pytest.mark.parametrize("exhaust", [exhaust_the_host, exhaust_a_gpu])
def test_out_of_memory_says_what_to_lower(tmp_path, monkeypatch, data, exhaust):
    monkeypatch.setattr(Stepper, "__call__", exhaust)
    with pytest.raises(SystemExit, match=r"^error: Out of memory\. Lower --batch-size or --crop.*$"):
        train(**data, out=tmp_path / "run")


def test_out_of_memory_while_scoring_loses_no_step(tmp_path, monkeypatch, data):
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "validate", exhaust_a_gpu)
        with pytest.raises(SystemExit, match=r"scoring step 2\. Resume with --val-every 0"):
            train(**data, out=tmp_path / "run", val_every=2)
    assert saved_step(tmp_path / "run") == 2
    assert [line["step"] for line in metrics(train(**data, out=tmp_path / "run", val_every=0))] == [1, 2, 3]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_file_that_goes_bad_during_a_run(tmp_path, monkeypatch, data, workers):
    take = Stepper.__call__

    def spoiling(self, step, batch):
        for path in (data["source"] / "images").iterdir():
            path.write_text("spoilt")
        return take(self, step, batch)

    monkeypatch.setattr(Stepper, "__call__", spoiling)
    with pytest.raises(SystemExit, match=r"^error: [^\n]*images/\d\.png[^\n]*$"):
        train(**data, out=tmp_path / "run", steps=9, workers=workers, cache="off")
    assert saved_step(tmp_path / "run") == metrics(tmp_path / "run")[-1]["step"]


@pytest.mark.parametrize(
    ("words", "line"),
    [
        (["train", "--batchsize=4"], "there is no option '--batchsize'. Did you mean --batch-size?"),
        (["evaluate", "a", "b", "--jsn"], "there is no option '--jsn'. Did you mean --json?"),
        (["train", "dusk"], "there is no option 'dusk'. --help lists them."),
    ],
)
def test_an_unknown_option_is_named(capsys, words, line):
    with pytest.raises(SystemExit, match="2"):
        segfast(*words)
    assert capsys.readouterr().err == f"error: {line}\n"


def test_a_settings_file_that_is_not_yaml(tmp_path):
    (tmp_path / "a.yaml").write_text("steps: 3\n\tseed: 1")
    with pytest.raises(SystemExit, match=r"^error: [^\n]*a\.yaml is not YAML[^\n]*line 2[^\n]*$"):
        segfast("train", config=tmp_path / "a.yaml")
