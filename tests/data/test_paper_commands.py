"""The commands in docs/benchmarks.md, at a small size on mock files."""

import json
import re
import shlex

import pytest

import segfast as library
from segfast.classes import CITYSCAPES
from segfast.models.config import ENCODERS
from tests.support import pages
from tests.support.benchmark_files import acdc, gta5
from tests.support.builders import cityscapes, segfast, selma, synthia
from tests.support.checkpoints import SMALL_VIT

COMMANDS = [shlex.join(words) for _, code in pages.blocks("docs/benchmarks.md") for words in pages.commands(code)]
BUILDERS = {"cityscapes": cityscapes, "gta": gta5, "synthia": synthia, "selma": selma, "acdc": acdc}
SMALL = {"encoder": "mit_tiny", "head_width": 16, "init": "random", "steps": 2, "crop": 32, "device": "cpu"}


def test_the_page_has_each_papers_benchmarks():
    pairs = [re.search(r"--recipe (\S+) --source data/(\S+) --target data/(\S+)", line).groups() for line in COMMANDS]
    assert pairs == [
        ("memcdt", "gta", "cityscapes"),
        ("memcdt", "synthia", "cityscapes"),
        ("memcdt", "cityscapes", "acdc"),
        ("misfit", "synthia", "cityscapes"),
        ("misfit", "selma", "cityscapes"),
    ]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.rpartition("/")[2])
def test_a_papers_command(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for name in set(re.findall(r"data/(\w+)", command)):
        BUILDERS[name](tmp_path / "data" / name)
    words = shlex.split(command)
    segfast(*words, **SMALL, cache=tmp_path / "cache")

    run = tmp_path / words[words.index("--out") + 1]
    config = library.load(run).config
    assert (config.classes, config.short_side) == (CITYSCAPES, 540 if "acdc" in command else 512)
    assert config.near == (3.75 if "misfit" in command else None)
    assert {"miou", "miou_16", "miou_13"} <= set(json.loads((run / "scores.json").read_text()))


def test_the_command_with_vfm_udas_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ENCODERS, "dinov2_b", SMALL_VIT)
    for name in ("gta", "cityscapes"):
        BUILDERS[name](tmp_path / "data" / name)
    (words,) = (words for _, code in pages.blocks("docs/adaptation.md") for words in pages.commands(code))
    segfast(*words, **SMALL | {"encoder": None, "batch_size": 1})
    assert library.load("runs/vfm-uda").encoder.input_size(512, 512) == (1120, 1120)
