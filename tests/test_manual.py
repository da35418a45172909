"""The manual's commands and snippets at a small size, and its links. Other pages are run beside their own tests."""

import re

import pytest

import segfast as library
from segfast.models.weights import storage
from tests.support import pages
from tests.support.builders import own_folder, scene, segfast, tiny_model, write
from tests.support.marks import long_for
from tests.support.processes import ROOT

SMALL = {"steps": 2, "crop": 32, "batch_size": 2, "device": "cpu"}
TINY = {"encoder": "mit_tiny", "head_width": 16, "init": "random"}
# What each page's commands and snippets must leave behind.
PROMISES = {
    "README.md": ["day-check.png", "runs/dusk/scores.json", "masks/labels/0.png", "dusk.onnx"],
    "docs/training.md": ["runs/dusk/scores.json", "masks/labels/0.png"],
    "docs/data.md": ["my_data-check.png"],
    "docs/settings.md": ["runs/daformer/model.safetensors"],
    "docs/misfit.md": ["runs/camera/pretrain/model.safetensors", "camera.style", "runs/adapted/model.safetensors"],
}


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("day", "dusk", "dusk_val", "my_data", "synthetic", "camera", "camera_val"):
        own_folder(tmp_path / name, frames=2)


@pytest.mark.parametrize("page", long_for(PROMISES, "README.md"))
def test_the_commands_run(tmp_path, page):
    for language, code in pages.blocks(page):
        if language == "yaml":
            (tmp_path / "daformer.yaml").write_text(code)
        for words in pages.commands(code) if language == "bash" else ():
            options = {"train": SMALL if "--init" in words else SMALL | TINY, "style": {"crop": SMALL["crop"]}}
            segfast(*words, **options.get(words[0], {}))
    assert [name for name in PROMISES[page] if not (tmp_path / name).exists()] == []


@pytest.mark.parametrize("page", ["docs/kernels.md"])
def test_the_snippets_run(tmp_path, capsys, page):
    (tmp_path / "runs/dusk").mkdir(parents=True)
    storage.save(tiny_model(), tmp_path / "runs/dusk/model.safetensors")
    for language, code in pages.blocks(page):
        if language == "python":
            exec(code, {})
    assert "nan" not in (printed := capsys.readouterr().out) and printed


def test_the_readmes_python_runs(tmp_path, monkeypatch):
    write(tmp_path / "photo.jpg", scene(0)[0])
    fit, names = library.fit, {}
    monkeypatch.setattr(library, "fit", lambda **given: fit(**SMALL | TINY | given))
    exec("".join(code for language, code in pages.blocks("README.md") if language == "python"), names)
    assert names["mask"].shape == (48, 64)


def test_the_python_page_runs(tmp_path, monkeypatch, capsys):
    """With the papers' sizes made small where the page leaves them to the recipe."""
    write(tmp_path / "photo.jpg", scene(0)[0])
    own_folder(tmp_path / "dusk_val", brightness=0.5)
    fit = library.fit
    monkeypatch.setattr(library, "fit", lambda **given: fit(**SMALL | ({} if "init" in given else TINY) | given))
    code = "\n".join(code for language, code in pages.blocks("docs/python.md") if language == "python")
    exec(code.replace("steps=1000, crop=256", "steps=2, crop=32"), {})
    printed = [float(word) for word in capsys.readouterr().out.split()]
    assert len(printed) == 5 and printed[0] > 0 and printed[-1] > 0


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))])
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^:#)]*)#?([^:)]*)\)", pages.text(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
