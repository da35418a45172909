"""docs/inference.md, run as it is written on small files."""

import json
import re

from segfast.models.weights import storage
from tests.support import pages
from tests.support.builders import cityscapes, own_folder, scene, segfast, tiny_model, write
from tests.support.media import write_video

PAGE = "docs/inference.md"


def test_every_command_and_snippet_runs(tmp_path, monkeypatch, model, street_model):
    monkeypatch.chdir(tmp_path)
    for name in ("dusk", "city", "rgbd"):
        (tmp_path / "runs" / name).mkdir(parents=True)
    model.rename("runs/dusk/model.safetensors")
    street_model.rename("runs/city/model.safetensors")
    storage.save(tiny_model(fusion="key-swap"), tmp_path / "runs/rgbd/model.safetensors")
    for name in ("day", "dusk", "dusk_val"):
        own_folder(tmp_path / name, frames=1)
    cityscapes(tmp_path / "cityscapes")
    for name in (
        "photo.jpg",
        "cityscapes/leftImg8bit/test/bonn/bonn_000000_000019_leftImg8bit.png",
        "acdc/rgb_anon/fog/test/GOPR0475/GOPR0475_frame_000247_rgb_anon.png",
    ):
        write(tmp_path / name, scene(0)[0])

    write_video(tmp_path / "drive.mp4", [scene(0)[0]] * 2, "mp4v")

    for language, code in pages.blocks(PAGE):
        if language == "python":
            exec(code, {})
        else:
            for words in pages.commands(code):
                segfast(*words)

    promised = ["masks/labels/0.png", "masks/overlays/0.jpg", "masks/legend.png", "confusion.png", "overlay.jpg"]
    promised += ["several/confidence/photo.png", "drive/labels/drive/000001.png", "drive/overlays/drive.mp4"]
    promised += [f"several/labels/{name}.png" for name in ("day/0", "dusk/0", "photo")]
    assert [
        name for name in (*promised, "test/cityscapes.zip", "test/acdc.zip") if not (tmp_path / name).exists()
    ] == []


def test_the_json_has_the_keys_that_are_listed(tmp_path, capsys, street_model):
    segfast("evaluate", street_model, cityscapes(tmp_path / "data"), json=True)
    table = pages.text(PAGE).partition("| JSON key")[2].partition("\n\n")[0]
    listed = {key for row in table.splitlines()[1:] for key in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert set(json.loads(capsys.readouterr().out)) == listed
