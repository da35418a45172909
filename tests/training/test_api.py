"""Training, scoring and predicting from Python."""

import os
import signal

import numpy as np
import pytest
import torch
from PIL import Image

import segfast
from segfast import SegfastError
from segfast.inference.network import Network
from segfast.models.segmenter import Segmenter
from segfast_kernels import backends
from tests.support import own_method
from tests.support.builders import NAMES, scene, small, tiny_model, train
from tests.support.processes import run_python
from tests.support.runs import assert_same_run, assert_same_weights, metrics, saved_step


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_fit_is_the_command(tmp_path, data):
    run = segfast.fit(**small(**data))
    assert run.folder.parent == tmp_path / "runs" and not run.model.training
    assert_same_run(run.folder, train(**data, out=tmp_path / "command"))
    assert run.metrics == metrics(run.folder)
    assert run.scores.miou() == run.metrics[-1]["val_miou"] == segfast.evaluate(run.model, data["val"]).miou()
    assert segfast.evaluate(run.folder, str(data["val"]), device="cpu").miou() == run.scores.miou()


def test_two_runs_in_one_second_have_their_own_folders(data):
    assert len({segfast.fit(**small(**data, steps=1, seed=seed)).folder for seed in (0, 1)}) == 2


@pytest.mark.long
def test_workers_need_no_main_guard_and_no_dataset_that_pickles(tmp_path):
    (tmp_path / "script.py").write_text(f"""
import numpy as np, segfast

class Frames(list):
    def __reduce__(self):
        raise TypeError("it holds an open file")

print("started")
frames = Frames([(np.zeros((32, 32, 3), np.uint8), np.eye(32, dtype=np.uint8))] * 2)
run = segfast.fit(source=frames, classes=["off", "on"], **{small(recipe="supervised", steps=2, workers=1)!r})
print("ended at", run.metrics[-1]["step"])
""")
    printed = run_python("script.py", cwd=tmp_path)
    assert printed.count("started") == 1 and "ended at 2" in printed


def as_tensors(image, label, depth):
    return torch.from_numpy(image).permute(2, 0, 1) / 255, torch.from_numpy(label).long()[None]


@pytest.mark.parametrize(
    ("recipe", "item"),
    [
        ("mic", lambda image, label, depth: (Image.fromarray(image), Image.fromarray(label))),
        pytest.param("mic", as_tensors, marks=pytest.mark.long),
        pytest.param(
            "misfit",
            lambda image, label, depth: {"image": image, "label": label, "depth": depth * 0.001},
            marks=pytest.mark.long,
        ),
    ],
)
def test_a_dataset_trains_as_its_folder_does(tmp_path, data, recipe, item):
    def dataset(brightness):
        return [item((image * brightness).astype(np.uint8), *rest) for image, *rest in map(scene, range(4))]

    given = {"source": dataset(1), "target": dataset(0.4), "val": dataset(0.4), "classes": list(NAMES)}
    run = segfast.fit(**small(recipe=recipe, **given, out="given"))
    from_folders = segfast.fit(**small(recipe=recipe, **data, out="folders"))
    assert_same_weights(run.folder, from_folders.folder)
    assert run.scores.iou() == from_folders.scores.iou() == segfast.evaluate(run.model, given["val"]).iou()
    assert segfast.fit(**small(recipe=recipe, **given, out="given")).metrics == run.metrics


IMAGE, LABEL, _ = scene(0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": [IMAGE]}, r"source\[0\] has no label"),
        ({"source": [(IMAGE, LABEL), (IMAGE, LABEL + 7)]}, r"label of source\[1\] holds the value 7"),
        ({"source": [(IMAGE, LABEL / 255)]}, "Give class ids"),
        ({"source": [(IMAGE, LABEL[:9])]}, "is 64×9, but its image is 64×48"),
        ({"target": [torch.randn(3, 48, 64)]}, "must run from 0 to 1"),
        ({"target": iter([IMAGE])}, "len and indexing"),
        ({"steps": 2.5}, "--steps must be a whole number"),
        ({"step": 2}, "Did you mean steps"),
        ({"classes": ["sky", "sky"]}, "different names"),
        ({"class_weights": [1, 2]}, "2 numbers, but there are 3 classes"),
        ({"init": torch.nn.Linear(1, 1)}, "not a Linear"),
        ({"init": {"weight": IMAGE}}, "--init must be a model, a path"),
        ({"callbacks": [segfast.Callback]}, "must be an instance"),
    ],
)
def test_what_is_wrong_raises_and_writes_nothing(tmp_path, data, options, message):
    with pytest.raises(SegfastError, match=message):
        segfast.fit(**small(**data | {"classes": NAMES} | options))
    assert not (tmp_path / "runs").exists()


def test_a_model_that_is_passed_is_left_as_it_is(data):
    model = tiny_model(classes=3)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    run = segfast.fit(**small(**data, init=model, out="run"))
    segfast.evaluate(model, data["val"], precision="bf16")
    assert segfast.Predictor(model, precision="bf16")(torch.from_numpy(IMAGE).permute(2, 0, 1)).shape == LABEL.shape
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert model.training

    assert segfast.fit(**small(**data, init=model, out="run")).metrics == run.metrics
    with pytest.raises(SegfastError, match="another --init"):
        segfast.fit(**small(**data, init=run.model, out="run"))
    segfast.fit(**small(**data, out="from random"))
    with pytest.raises(SegfastError, match="--init random, not a model"):
        segfast.fit(**small(**data, init=model, out="from random"))


def test_fit_leaves_the_process_as_it_found_it(data):
    def settings():
        return (
            torch.are_deterministic_algorithms_enabled(),
            torch.utils.deterministic.fill_uninitialized_memory,
            torch.backends.cudnn.allow_tf32,
            torch.backends.cudnn.benchmark,
            torch.is_grad_enabled(),
            torch.get_rng_state().tolist(),
            os.environ.get("CUBLAS_WORKSPACE_CONFIG"),
            signal.getsignal(signal.SIGINT),
            dict(backends.withheld),
        )

    with torch.no_grad():
        before = settings()
        segfast.fit(**small(**data, deterministic=True))
        assert settings() == before


def test_a_callers_autocast_and_inference_mode_change_nothing(data):
    options = small(**data, steps=1, precision="fp32")
    with torch.autocast("cpu"), torch.inference_mode():
        inside = segfast.fit(**options)
    assert_same_run(inside.folder, segfast.fit(**options).folder)


def test_fp32_is_true_in_training_scoring_and_predicting(data, monkeypatch):
    rounds, segment = [], Segmenter.segment

    def noting(*arguments):
        rounds.append(torch.backends.cudnn.allow_tf32)
        return segment(*arguments)

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(Segmenter, "segment", noting)
    model = segfast.fit(**small(**data, steps=1, precision="fp32")).model
    in_training = len(rounds)
    segfast.Predictor(model, device="cpu")(IMAGE)
    assert len(rounds) > in_training > 0 and not any(rounds)


class Noting(segfast.Callback):
    def __init__(self, stop_at=None):
        self.calls, self.stop_at = [], stop_at

    def on_start(self, trainer):
        self.calls.append(f"start {trainer.step}")

    def on_step(self, trainer, metrics):
        self.calls.append(f"step {trainer.step}")
        if trainer.step == self.stop_at:
            signal.raise_signal(signal.SIGINT)

    def on_log(self, trainer, line):
        line["twice"] = 2 * line["loss"]

    def on_end(self, trainer, run):
        self.calls.append(f"end {saved_step(run.folder)}")


def test_callbacks_and_an_interrupt(data):
    noting, options = Noting(stop_at=1), small(**data, out="run", log_every=2)
    with pytest.raises(KeyboardInterrupt):
        segfast.fit(**options, callbacks=[noting])
    run = segfast.fit(**options, callbacks=[noting])
    assert noting.calls == ["start 0", "step 1", "start 1", "step 2", "step 3", "end 3"]
    assert [line["twice"] / line["loss"] for line in run.metrics] == [2, 2]


@pytest.mark.long
def test_a_users_method_is_replayed_and_resumed(tmp_path, data, request):
    direct = own_method.trainer([Noting()], **data, out="direct").fit()
    assert direct.metrics[-1]["crossed"] > 0 and direct.metrics[-1]["mean_confidence"] > 0
    if request.getfixturevalue("graph_device").type == "cuda":
        return
    with pytest.raises(KeyboardInterrupt):
        own_method.trainer([Noting(stop_at=3)], **data, out="replayed").fit()
    own_method.trainer([Noting()], **data, out="replayed").fit()
    assert '"CUDA graph": "fused"' in (tmp_path / "replayed" / "run.json").read_text()
    assert_same_run(tmp_path / "direct", tmp_path / "replayed")
    with pytest.raises(SegfastError, match="another"):
        segfast.fit(**small(**data, out="direct", steps=4))


def test_a_parameter_that_would_not_be_trained_is_refused(data):
    options = segfast.Options(**data)
    method = own_method.SelfTraining(tiny_model(classes=3))
    method.critic = torch.nn.Linear(1, 1)
    with pytest.raises(SegfastError, match=r"critic\.weight must not require a gradient"):
        segfast.Trainer(method, segfast.open_data(options), options)


@pytest.mark.parametrize(
    "use", [lambda model, val: segfast.evaluate(model, val), lambda model, _: segfast.Predictor(model)(IMAGE)]
)
def test_out_of_memory_on_whole_images_says_what_to_lower(data, monkeypatch, use):
    monkeypatch.setattr(Network, "logits", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(SegfastError, match=r"^Out of memory\..*--window"):
        use(tiny_model(classes=3), data["val"])
