"""What `segfast export` writes, and what it leaves alone."""

import resource
from importlib import import_module
from unittest import mock

import pytest
import torch

from segfast.commands.export import FORMATS
from segfast.exporting import daformer, formats
from segfast.models.weights import storage
from tests.support.builders import segfast
from tests.support.checkpoints import model_on, small_model
from tests.support.marks import long_for


def stored(folder, model=None):
    storage.save(model or small_model(), folder / "model.safetensors")
    return folder / "model.safetensors"


def quick_model(format):
    """ResNets trace soonest."""
    return model_on("timm/test_resnet") if format == "onnx" else small_model()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(folder, message, model, **options):
    before = contents(folder)
    with pytest.raises(SystemExit, match=message):
        segfast("export", model, **options)
    assert contents(folder) == before


@pytest.mark.parametrize("format", long_for(FORMATS, "onnx"))
def test_only_the_export_appears_and_others_may_read_it(tmp_path, capsys, format):
    if format == "onnx":
        pytest.importorskip("onnxruntime")
    model, out = stored(tmp_path, quick_model(format)), tmp_path / "new földer" / "out"
    segfast("export", model, format=format, out=out)
    assert f"Wrote {out}" in capsys.readouterr().err
    assert (set(tmp_path.iterdir()), list(out.parent.iterdir())) == ({model, out.parent}, [out])
    (tmp_path / "ordinary").touch()
    modes = {path.stat().st_mode for path in tmp_path.rglob("*") if path.is_file()}
    assert modes == {(tmp_path / "ordinary").stat().st_mode}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("out", "message"), [("model.safetensors", "exists"), (".", "exists"), ("model.safetensors/out", "is a file")]
)
def test_nothing_is_overwritten(tmp_path, format, out, message):
    assert_refused(tmp_path, message, stored(tmp_path), format=format, out=tmp_path / out)


@pytest.mark.parametrize(
    ("format", "config", "reason"),
    [
        ("transformers", {"head": "daformer"}, "has the daformer head"),
        ("transformers", {"head": "mmseg"}, "has the mmseg head"),
        ("transformers", {"fusion": "key-swap"}, "no depth stream"),
        ("daformer", {"head": "mmseg"}, "has the mmseg head"),
        ("daformer", {"fusion": "cross"}, "no depth stream"),
    ],
)
def test_a_model_that_a_format_cannot_represent(tmp_path, format, config, reason):
    assert_refused(tmp_path, reason, stored(tmp_path, small_model(**config)), format=format, out=tmp_path / "a" / "b")


@pytest.mark.parametrize("format", ["transformers", "daformer"])
def test_only_a_mit_at_its_own_scale_is_a_segformer(tmp_path, format):
    for model, reason in ((model_on("vit", "segformer"), "has a MiT"), (small_model(scale=2), "resizes its input")):
        assert_refused(tmp_path, reason, stored(tmp_path, model), format=format, out=tmp_path / "out")


@pytest.mark.parametrize("format", long_for(FORMATS, "onnx"))
def test_a_full_disk_is_one_line_and_leaves_nothing(tmp_path, format):
    model, limits = stored(tmp_path, quick_model(format)), resource.getrlimit(resource.RLIMIT_FSIZE)
    write = import_module(f"segfast.exporting.{format}").write

    def with_no_room(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        try:
            write(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with mock.patch(f"segfast.exporting.{format}.write", with_no_room):
        assert_refused(tmp_path, "out was not written: File too large.$", model, format=format, out=tmp_path / "out")


def test_a_diverged_model(tmp_path):
    model = small_model()
    model.head.classifier.bias.data[0] = torch.nan
    assert_refused(tmp_path, "bias holds NaN", stored(tmp_path, model), format="onnx", out=tmp_path / "out")


def test_an_export_that_fails_its_check_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(daformer, "for_epsilons", lambda weights, *_: weights)
    model = stored(tmp_path, small_model(encoder={"norm_eps": 0.5}))
    assert_refused(tmp_path, "logits are off by", model, format="daformer", out=tmp_path / "a" / "b.pth")


def test_a_model_in_training_and_half_precision_is_left_as_it_was(tmp_path):
    model = small_model().bfloat16().train()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    assert formats.export(model, tmp_path, "transformers") < 1e-5
    assert model.training
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
