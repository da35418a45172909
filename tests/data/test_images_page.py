"""docs/images.md, run as it is written on small files."""

import numpy as np

from segfast.data.bands import to_rgb
from segfast.data.video import VIDEO_SUFFIXES
from tests.support import pages
from tests.support.builders import own_folder, scene, segfast, small, write
from tests.support.media import grey_folder, write_tiff, write_video

PAGE = "docs/images.md"


def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    own_folder(tmp_path / "day", frames=2)
    grey_folder(tmp_path / "thermal", lambda grey: 29315 + 4 * grey)
    grey_folder(tmp_path / "winter", lambda grey: 27315 + 4 * grey)
    image, label, _ = scene(0)
    write_tiff(tmp_path / "fields/images/0.tif", np.dstack([image, image]))
    write(tmp_path / "fields/labels/0.png", label)
    write_video(tmp_path / "drive.mp4", [image] * 2, "mp4v")

    for language, code in pages.blocks(PAGE):
        for words in pages.commands(code) if language == "bash" else ():
            recipe = {} if "--recipe" in words else {"recipe": "daformer"}
            segfast(*words, **small(steps=1, **recipe) if words[0] == "train" else {})
    promised = ["winter_masks/labels/0.png", *(f"runs/{name}/model.safetensors" for name in ("fields", "drive"))]
    assert [name for name in promised if not (tmp_path / name).exists()] == []
    assert not list(tmp_path.rglob("*.shelf"))


def test_the_snippet_gives_segfasts_levels():
    (code,) = (code for language, code in pages.blocks(PAGE) if language == "python")
    exec(code, names := {})
    values = np.arange(2**16, dtype=np.uint16).reshape(256, 256, 1)
    np.testing.assert_array_equal(names["to_8_bits"](values, 29327, 30331), to_rgb(values, (29327, 30331), "")[..., :1])


def test_every_video_suffix_is_listed():
    assert [suffix for suffix in VIDEO_SUFFIXES if f"`{suffix}`" not in pages.text(PAGE)] == []
