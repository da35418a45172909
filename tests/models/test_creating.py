"""DINOv2's and timm's weights, and making and saving models in Python."""

import json

import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import segfast
import segfast_kernels as sk
from segfast.errors import SegfastError
from segfast.models.branches import Branches
from segfast.models.config import ENCODERS
from segfast.models.creating import create, encoder_config
from segfast.models.weights.storage import save_model
from tests.support.checkpoints import SMALL_VIT, model_on, saved, scrambled, small_dinov2
from tests.test_stored_formats import V2

CLASSES = ["road", "sky"]


def maps_of(model, images):
    return model.eval().to(images.dtype).encoder(images, Branches(sk))


@pytest.mark.parametrize("as_state_dict", [False, True])
@settings(max_examples=5)
@given(rows=st.integers(1, 7), columns=st.integers(1, 7))
def test_dinov2_gives_transformers_features(tmp_path, as_state_dict, rows, columns):
    theirs, images = small_dinov2(), torch.randn(2, 3, 14 * rows, 14 * columns)
    theirs.save_pretrained(tmp_path)
    if as_state_dict:  # its modules have other names than its files
        save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    model = create(classes=CLASSES, init=tmp_path)
    assert (model.config.encoder, model.config.head) == (SMALL_VIT, "light")
    streams = theirs(images, output_hidden_states=True).hidden_states[1:]
    expected = [theirs.layernorm(each)[:, 1:].unflatten(1, (rows, columns)) for each in streams]
    torch.testing.assert_close(maps_of(model, images), expected, atol=2e-5, rtol=0)


def test_dinov2_under_timms_and_metas_names(tmp_path):
    sizes = {"embed_dim": 64, "depth": 2, "num_heads": 1, "img_size": 42}
    theirs, images = scrambled(timm.create_model("vit_small_patch14_dinov2", **sizes)), torch.randn(1, 3, 42, 42)
    ours = maps_of(create(classes=2, init=saved(theirs.state_dict(), tmp_path)), images)[-1]
    torch.testing.assert_close(ours.flatten(1, 2), theirs.forward_features(images)[:, 1:], atol=2e-5, rtol=0)
    with pytest.raises(SegfastError, match=r"register tokens.*timm/NAME"):
        create(
            classes=2, init=saved(timm.create_model("vit_small_patch14_reg4_dinov2", **sizes).state_dict(), tmp_path)
        )


@pytest.mark.parametrize("size", ["small", "base", "large"])
def test_each_dinov2_has_timms_sizes(size):
    with torch.device("meta"):
        theirs = timm.create_model(f"vit_{size}_patch14_dinov2")
    config = ENCODERS[f"dinov2_{size[0]}"]
    assert (config.width, config.blocks) == (theirs.embed_dim, len(theirs.blocks))
    assert (config.heads, config.grid**2 + 1) == (theirs.blocks[0].attn.num_heads, theirs.pos_embed.shape[1])


def test_dinov2_by_name(hub, monkeypatch):
    monkeypatch.setitem(ENCODERS, "dinov2_s", SMALL_VIT)
    theirs = small_dinov2()
    theirs.save_pretrained(hub("facebook/dinov2-small"))
    assert create("dinov2_s", CLASSES).encoder.norm.weight.equal(theirs.layernorm.weight)


@pytest.mark.parametrize("name", ["test_resnet.r160_in1k", "test_efficientnet.r160_in1k"])
@pytest.mark.parametrize("by_name", [True, False])
def test_a_timm_backbone_gives_timms_features(hub, name, by_name):
    folder, images = hub(f"timm/{name}"), torch.randn(1, 3, 64, 96)
    timm.models.save_for_hf(scrambled(timm.create_model(name)), folder, safe_serialization=True)
    model = create(f"timm/{name}", CLASSES, init=None if by_name else folder)
    expected = timm.create_model(name, pretrained=True, features_only=True).eval()(images)[1:]
    torch.testing.assert_close(maps_of(model, images), [each.permute(0, 2, 3, 1) for each in expected])
    assert model.config.mean == pytest.approx([255 * each for each in timm.get_pretrained_cfg(name).mean])


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_a_backbone_is_never_left_partly_random(tmp_path, name):
    weights = timm.create_model(name).state_dict()
    del weights[next(iter(weights))]
    with pytest.raises(SegfastError, match="does not hold the weights"):
        create(f"timm/{name}", CLASSES, init=saved(weights, tmp_path))


def test_a_timm_vit_takes_any_size_and_leaves_no_parameter_waiting():
    model = model_on("timm/test_vit").train()
    model(torch.randn(1, 3, 50, 90)).sum().backward()
    assert model.config.encoder.fixed_size is None
    assert all(each.grad is not None for each in model.parameters() if each.requires_grad)


@pytest.mark.parametrize("name", ["dinov2_b", "timm/test_resnet"])
def test_with_no_network_the_error_names_the_remedy(hub, name):
    with pytest.raises(SegfastError, match=r"Without a network, copy .* --init random") as caught:
        create(name, CLASSES)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["timm/nothing", "timm/hf-hub:timm/resnet18", "timm/", "resnet18"])
def test_an_unknown_encoder(name):
    with pytest.raises(SegfastError, match=r"no backbone called|must be one of"):
        encoder_config(name)


@pytest.mark.parametrize(
    "wrong",
    [{"classes": each} for each in (None, "ab", ["a"], ["a", "a"], [0, 1], 256)]
    + [{"head": "unet"}, {"head_width": 0}, {"scale": 0}, {"fusion": "cross"}, {"encoder": None}, {"init": 3}],
)
def test_wrong_arguments(wrong):
    with pytest.raises(SegfastError):
        create(**{"encoder": "mit_tiny", "classes": CLASSES, "init": "random"} | wrong)


@pytest.mark.parametrize(("encoder", "drops"), [("dinov2_s", False), ("mit_tiny", True)])
def test_only_the_papers_models_drop_by_default(monkeypatch, encoder, drops):
    monkeypatch.setitem(ENCODERS, "dinov2_s", SMALL_VIT)
    model, images = create(encoder, CLASSES, init="random"), torch.randn(2, 3, 32, 32)
    assert model.training and model(images).equal(model(images)) != drops


def test_starting_from_a_model_copies_it_and_keeps_what_is_frozen():
    first = model_on("vit", scale=2, drop_path=0, dropout=0)
    first.encoder.freeze(1)
    second = create(init=first)
    assert (second.config, second.encoder.frozen_blocks) == (first.config, 1)
    torch.testing.assert_close(second.state_dict(), first.state_dict(), atol=0, rtol=0)
    assert second.encoder.norm.weight.data_ptr() != first.encoder.norm.weight.data_ptr()


@pytest.mark.parametrize("encoder", ["mit_tiny", "vit", "timm/test_resnet", "timm/test_vit"])
def test_a_saved_model_opens_with_no_network(tmp_path, hub, encoder):
    model, images = model_on(encoder, scale=1.5), torch.randn(1, 3, 40, 50)
    save_model(torch.nn.DataParallel(model), str(tmp_path / "new" / "mine.safetensors"))
    loaded = segfast.load(tmp_path / "new" / "mine.safetensors")
    assert loaded.config == model.config and loaded(images).equal(model(images))


def test_a_model_that_would_not_load_is_not_saved(tmp_path):
    model = model_on("vit")
    model.head.classifier = torch.nn.Conv2d(8, 7, 1)
    with pytest.raises(SegfastError, match=r"classifier\.weight is \(7,"):
        save_model(model, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoder", ["mit_tiny", "vit"])
def test_a_state_dict_of_ours_says_what_to_do(tmp_path, encoder):
    with pytest.raises(SegfastError, match=r"state_dict of a segfast model.*segfast\.save"):
        segfast.load(saved(model_on(encoder).state_dict(), tmp_path))


@settings(max_examples=60)
@given(data=st.data())
def test_a_damaged_header_of_a_file_with_no_checksum(tmp_path, data):
    with safe_open(V2 / "model.safetensors", "pt") as file:
        metadata = file.metadata()
    config = json.loads(metadata["config"])
    part = data.draw(st.sampled_from([config, config["encoder"], config["classes"]]))
    part[data.draw(st.sampled_from([*part, "unknown"]))] = data.draw(st.sampled_from(["x", -1, {}, [[None]]]))
    metadata["config"] = data.draw(st.sampled_from([json.dumps(config)] * 8 + ["[]", metadata["config"][:-9]]))
    save_file(load_file(V2 / "model.safetensors"), tmp_path / "model.safetensors", metadata)
    with pytest.raises(SegfastError, match="damaged header") as caught:
        segfast.load(tmp_path)
    assert "\n" not in str(caught.value)
