"""Every snippet of docs/models.md, in order, at a small size."""

import shlex
from pathlib import Path

import pytest
import torch

import segfast
from segfast.__main__ import main
from segfast.models.config import ENCODERS
from segfast.models.weights import storage
from tests.support import pages
from tests.support.builders import own_folder, write
from tests.support.checkpoints import SMALL_VIT, small_dinov2, small_model

SMALL = shlex.split("--steps 1 --crop 32 --batch-size 2 --device cpu --cache off")


@pytest.mark.long
def test_the_snippets_run_and_agree(tmp_path, monkeypatch, capsys, hub):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ENCODERS, "dinov2_s", SMALL_VIT)
    small_dinov2().save_pretrained(hub("facebook/dinov2-small"))
    for run, config in (("dusk", {}), ("rgbd", {"fusion": "key-swap"})):
        Path("runs", run).mkdir(parents=True)
        storage.save(small_model(names="abcde", **config), Path("runs", run, "model.safetensors"))
    own_folder(tmp_path / "data" / "orchard", depth=False)

    rgb, logits = torch.randint(256, (1, 3, 40, 56), dtype=torch.uint8), []
    write(tmp_path / "photo.png", rgb[0].permute(1, 2, 0).numpy())
    for language, code in pages.blocks("docs/models.md"):
        if language == "python":
            exec(code, names := {"rgb": rgb, "metres": 9 * torch.rand(1, 1, 40, 56)})
            logits.append(torch.as_tensor(names["logits"]))
        else:
            for command, *words in pages.commands(code):
                main([command, *words, *(SMALL if command == "train" else [])])

    assert "Only the classifier is new" in capsys.readouterr().err
    loaded, created, *exported = logits
    assert created.shape == (1, 2, 10, 14) and segfast.load("mine.safetensors").config.head == "light"
    assert loaded.shape == (1, 5, 10, 14)
    for run, actual in zip(("runs/dusk", "runs/orchard"), exported, strict=True):
        model = segfast.load(run)
        torch.testing.assert_close(actual, model(model.normalise(rgb)), atol=1e-4, rtol=0)
