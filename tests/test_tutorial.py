"""The tutorial's commands and its program, with a tiny model, on a small export of labelme."""

import numpy as np
import pytest
from PIL import Image

from tests.support import exports, pages
from tests.support.builders import scene, segfast, write

TINY = {"encoder": "mit_tiny", "head_width": 16, "init": "random", "steps": 30, "crop": 32, "device": "cpu"}


@pytest.mark.long
def test_the_tutorial_ends_in_an_onnx_file_that_gives_the_predicted_mask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (exports.labelme(tmp_path / "export") / "train").rename("orchard")
    for index, name in enumerate("ab", 7):
        write(tmp_path / f"new_farm/{name}.jpg", scene(index, (120, 160))[0])
    program = {}
    for language, code in pages.blocks("docs/tutorial.md"):
        for words in pages.commands(code) if language == "bash" else ():
            segfast(*words, **TINY if words[0] == "train" else {})
        if language == "python":
            exec(code, program)

    promised = ("orchard-check.png", "runs/orchard/scores.json", "new_farm-compare.png", "masks/legend.png")
    assert [name for name in promised if not (tmp_path / name).exists()] == []
    predicted = np.asarray(Image.open("masks/labels/a.png"))
    assert len(np.unique(predicted)) > 1 and (program["mask"] == predicted).mean() > 0.99
