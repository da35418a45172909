"""mmsegmentation's network, and what mmcv's and mmengine's trainers save beside the weights."""

import argparse
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import segfast
from segfast.classes import Classes
from segfast.errors import SegfastError
from segfast.models.config import ModelConfig
from segfast.models.weights import loading
from tests.support.checkpoints import saved, scrambled
from tests.support.plain_mmseg import PlainMmseg


@pytest.fixture(scope="module")
def theirs():
    return scrambled(PlainMmseg()).double()


def assert_same_logits(ours, theirs):
    images = torch.randn(2, 3, 70, 45, dtype=torch.float64)
    torch.testing.assert_close(ours.double()(images), theirs(images), atol=1e-9, rtol=0)


@pytest.mark.parametrize("fused", [True, False])
def test_an_mmsegmentation_model_gives_its_logits(tmp_path, theirs, fused):
    ours = segfast.load(saved({"state_dict": theirs.state_dict()}, tmp_path), fused)
    assert ours.config.head == "mmseg"
    assert_same_logits(ours, theirs)


def test_its_imagenet_encoder(tmp_path, theirs):
    pretrained = loading.read(saved(theirs.backbone.state_dict(), tmp_path))
    assert pretrained.model is None
    assert (pretrained.encoder.depths, pretrained.encoder.conv_norm_eps) == ((2, 2, 2, 2), 1e-6)


class HistoryBuffer:
    """Pickles as mmengine's does: NumPy arrays, and its own methods by way of getattr."""

    def __init__(self):
        self._log_history, self.statistics_methods = np.arange(3.0), {"mean": HistoryBuffer.mean}

    def mean(self):
        pass


class ConfigDict(dict):
    pass


@pytest.mark.parametrize("zipped", [True, False])
def test_a_training_checkpoint_opens_without_mmengine(tmp_path, theirs, zipped):
    dataset = {"classes": ("a", "b", "c"), "palette": [[0, 0, 0], [9, 9, 9], [255, 0, 0]]}
    content = {
        "meta": {"dataset_meta": dataset, "seed": np.int64(3)},
        "state_dict": theirs.state_dict(),
        "message_hub": {"log_scalars": {"train/loss": HistoryBuffer()}, "runtime_info": {"best": np.float32(0.5)}},
        "optimizer": [ConfigDict(lr=1), argparse.Namespace(out=Path("runs"))],
    }
    with pytest.MonkeyPatch.context() as patch:
        name = "mmengine.logging.history_buffer"
        for module in ("mmengine", "mmengine.logging", name):
            patch.setitem(sys.modules, module, types.ModuleType(module))
        for kind in (HistoryBuffer, ConfigDict):
            setattr(sys.modules[name], kind.__name__, kind)
            patch.setattr(kind, "__module__", name)
        patch.setattr(HistoryBuffer.mean, "__module__", name)
        path = saved(content, tmp_path, _use_new_zipfile_serialization=zipped)

    trusted = set(torch.serialization.get_safe_globals())
    ours = segfast.load(path)
    assert ours.config.classes == Classes(("a", "b", "c"), ((0, 0, 0), (9, 9, 9), (255, 0, 0)))
    assert_same_logits(ours, theirs)
    assert set(torch.serialization.get_safe_globals()) == trusted


def test_nothing_that_a_checkpoint_names_is_called(tmp_path, theirs):
    class MakesFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    meta = {"hook_msgs": MakesFile(), "cfg": f"model = open({str(tmp_path / 'made')!r}, 'w')"}
    assert_same_logits(segfast.load(saved({"meta": meta, "state_dict": theirs.state_dict()}, tmp_path)), theirs)
    assert not (tmp_path / "made").exists()


NUMBERS = "mean=[100, 110.5, 120], std=(50, 60, 70)"
STALE = "img_norm_cfg = data_preprocessor = dict(mean=[1, 1, 1], std=[1, 1, 1])\n"


@pytest.mark.parametrize(
    ("config", "bgr"),
    [
        (f"model = dict(data_preprocessor=dict(type='SegDataPreProcessor', {NUMBERS}, bgr_to_rgb=True))", False),
        (f"model = dict(data_preprocessor=dict(type='SegDataPreProcessor', {NUMBERS}))", True),
        (f"data = dict(test=dict(pipeline=[dict(type='Normalize', {NUMBERS})]))", False),
        (f"data = dict(test=dict(pipeline=[dict(type='Normalize', {NUMBERS}, to_rgb=False)]))", True),
    ],
)
def test_the_configs_normalisation_is_kept(tmp_path, theirs, config, bgr):
    ours = segfast.load(saved({"meta": {"cfg": STALE + config}, "state_dict": theirs.state_dict()}, tmp_path)).double()
    rgb = 255 * torch.rand(1, 3, 40, 40, dtype=torch.float64)
    mean, std = torch.tensor([[100, 110.5, 120], [50, 60, 70]])[..., None, None]
    torch.testing.assert_close(ours(ours.normalise(rgb)), theirs(((rgb.flip(1) if bgr else rgb) - mean) / std))


def test_the_configs_attention_heads_are_kept(tmp_path):
    theirs = scrambled(PlainMmseg(heads=(2, 4, 2, 1))).double()
    meta = {"config": "model = dict(backbone=dict(num_heads=[2, 4, 2, 1]))"}
    assert_same_logits(segfast.load(saved({"meta": meta, "state_dict": theirs.state_dict()}, tmp_path)), theirs)


@pytest.mark.parametrize("setting", ["align_corners=True", "decoder_params=dict(fusion_cfg=dict(dilations=(1, 2, 3)))"])
def test_a_setting_that_no_shape_shows(tmp_path, theirs, setting):
    meta = {"config": f"model = dict(decode_head=dict({setting}))"}
    with pytest.raises(SegfastError, match=r"has (align_corners|dilations) = "):
        segfast.load(saved({"meta": meta, "state_dict": theirs.state_dict()}, tmp_path))


@pytest.mark.parametrize(
    "meta", [None, "text", {"CLASSES": None, "cfg": "x = <class 'y'>"}, {"CLASSES": ("too", "few"), "config": 3}]
)
def test_a_meta_that_says_nothing_of_use(tmp_path, theirs, meta):
    config = loading.read(saved({"meta": meta, "state_dict": theirs.state_dict()}, tmp_path)).model
    assert (config.classes, config.mean) == (Classes.numbered(3), ModelConfig.mean)
