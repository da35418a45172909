import json
import os
import zipfile

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

import segfast
import segfast_kernels as sk
from segfast.errors import SegfastError
from segfast.models.branches import Branches
from segfast.models.config import ENCODERS
from segfast.models.creating import starting_weights
from segfast.models.encoders import build_encoder
from segfast.models.weights import loading, storage
from segfast.models.weights.pretrained import Pretrained
from segfast.tensor_files import TensorFormat
from tests.support import fill, oracle
from tests.support.builders import tiny_model
from tests.support.checkpoints import saved, scrambled


def authors_weights(name):
    case = oracle.read(name)
    return fill.state_dict(case["shapes"], case["seed"])


def assert_gives_oracle_logits(model, name, dtype=torch.float64, device="cpu"):
    case = oracle.read(name)
    image = fill.normal("image", case["image_shape"], case["seed"]).to(device, dtype)
    with torch.no_grad():
        logits = model.to(device, dtype)(image)
    tolerance = 2e-6 if dtype == torch.float64 else 1e-4  # the oracle is stored in fp32
    torch.testing.assert_close(logits.cpu().float(), case["logits"], atol=tolerance, rtol=0)


def imagenet_features(name, images):
    pretrained = loading.read(name)
    encoder = build_encoder(pretrained.encoder)
    pretrained.fill(encoder, "encoder.")
    return [feature.permute(0, 3, 1, 2) for feature in encoder.to(images.dtype)(images, Branches(sk))]


@pytest.mark.parametrize("name", ["daformer_b0", "segformer_b0"])
@pytest.mark.parametrize("fused", [True, False])
def test_the_authors_checkpoints_give_their_logits(tmp_path, name, fused):
    model = segfast.load(saved({"state_dict": authors_weights(name)}, tmp_path), fused=fused)
    assert not model.training
    assert_gives_oracle_logits(model, name)


@pytest.mark.long
@pytest.mark.parametrize("name", ["daformer_b0", "segformer_b0"])
def test_and_through_the_kernels(tmp_path, kernel_device, name):
    assert_gives_oracle_logits(segfast.load(saved(authors_weights(name), tmp_path)), name, torch.float32, kernel_device)


@pytest.mark.parametrize("prefix", ["", "model.", "module.model.", "_orig_mod."])
def test_a_training_checkpoint_gives_its_student(tmp_path, prefix):
    weights = authors_weights("daformer_b0")
    state = {prefix + name: value for name, value in weights.items()}
    for other in ("ema_model.", "imnet_model."):
        state |= {prefix.removesuffix("model.") + other + name: value * 0 for name, value in weights.items()}
    meta = {"CLASSES": tuple("abcdefghijklmnopqrs"), "hook_msgs": {"best_score": np.float64(0.5)}}
    model = segfast.load(saved({"meta": meta, "state_dict": state, "optimizer": {}}, tmp_path))
    assert model.config.classes.names == meta["CLASSES"]
    assert_gives_oracle_logits(model, "daformer_b0")


def test_daformers_spelling_of_the_segformer_head_stacks_the_finest_stage_first(tmp_path):
    weights = authors_weights("segformer_b0")
    for stage in range(4):
        weights = {name.replace(f"linear_c{stage + 1}", f"linear_c.{stage}"): value for name, value in weights.items()}
    fuse = "decode_head.linear_fuse.conv.weight"
    weights[fuse] = weights[fuse].unflatten(1, (4, -1)).flip(1).flatten(1, 2)
    assert_gives_oracle_logits(segfast.load(saved(weights, tmp_path)), "segformer_b0")


@pytest.mark.parametrize("names_in_memory", [False, True])
def test_a_transformers_segformer(tmp_path, names_in_memory):
    config = transformers.SegformerConfig(
        depths=[1, 2, 1, 1], num_attention_heads=[2, 2, 4, 8], id2label=dict(enumerate("abcdefghijk"))
    )
    theirs = scrambled(transformers.SegformerForSemanticSegmentation(config))
    theirs.save_pretrained(tmp_path)
    if names_in_memory:
        (tmp_path / "model.safetensors").unlink()
        torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
    ours, images = segfast.load(tmp_path), torch.randn(2, 3, 70, 90, dtype=torch.float64)
    assert ours.config.classes.names == tuple("abcdefghijk")
    torch.testing.assert_close(ours.double()(images), theirs.double()(images).logits)


@pytest.mark.parametrize("name", ["nvidia/mit-b0", "mit_b0"])
def test_nvidias_imagenet_encoder_by_name(hub, name):
    theirs = scrambled(transformers.SegformerForImageClassification(transformers.SegformerConfig()))
    theirs.save_pretrained(hub("nvidia/mit-b0"))
    images = torch.randn(1, 3, 64, 96)
    expected = theirs.segformer(images, output_hidden_states=True).hidden_states[-1]
    actual = imagenet_features(name, images)[-1]
    torch.testing.assert_close(
        actual, expected.mT.view_as(actual) if expected.ndim == 3 else expected, atol=1e-4, rtol=0
    )
    with pytest.raises(SegfastError, match="no segmentation head"):
        segfast.load(name)


@pytest.mark.parametrize("name", ["pvt_v2_b0", "timm/pvt_v2_b0.in1k"])
def test_timms_imagenet_encoder_by_name(hub, name):
    theirs = scrambled(timm.create_model("pvt_v2_b0"))
    timm.models.save_for_hf(theirs, hub("timm/pvt_v2_b0.in1k"), safe_serialization=True)
    images = torch.randn(1, 3, 64, 96, dtype=torch.float64)
    expected = theirs.double().forward_features(images)
    torch.testing.assert_close(imagenet_features(name, images)[-1], expected, atol=1e-9, rtol=0)
    assert loading.read(name).encoder == ENCODERS["pvt_v2_b0"]


@pytest.mark.parametrize("size", range(6))
def test_each_size_has_timms_shapes(size):
    with torch.device("meta"):
        theirs, ours = timm.create_model(f"pvt_v2_b{size}", num_classes=0), build_encoder(ENCODERS[f"pvt_v2_b{size}"])
    assert sorted(value.shape for value in ours.parameters()) == sorted(value.shape for value in theirs.parameters())


@pytest.mark.parametrize("settings", [{}, {"encoder": "pvt_v2_b1"}, {"encoder": "mit_tiny"}, {"init": "gone.pth"}])
def test_weights_that_cannot_be_had_are_an_error(hub, settings):
    with pytest.raises(SegfastError, match="--init random"):
        starting_weights(settings.get("encoder", "mit_b5"), settings.get("init"))


def test_a_run_named_like_the_encoder_is_not_its_default_start(hub, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mit_b0").mkdir()
    storage.save(tiny_model(), tmp_path / "mit_b0" / "model.safetensors")
    with pytest.raises(SegfastError, match="nvidia/mit-b0"):
        starting_weights("mit_b0", None)


def test_a_checkpoint_of_another_size(tmp_path):
    with pytest.raises(SegfastError, match="holds mit_b0, not mit_b3"):
        starting_weights("mit_b3", saved(authors_weights("daformer_b0"), tmp_path))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda weights: {"conv1.weight": torch.ones(1)}, "no key of a SegFormer.* conv1.weight"),
        (lambda weights: weights | {"decode_head.extra.weight": torch.ones(1)}, "extra.weight has no place"),
        (lambda weights: weights | {"model.backbone.norm1.bias": torch.ones(1)}, "more than one network"),
        (lambda weights: weights | {"backbone.patch_embed1.proj.weight": torch.ones(32, 4, 7, 7)}, "4 channels"),
        (lambda weights: torch.nn.Sequential(torch.nn.Linear(1, 1)), "whole pickled model"),
        (lambda weights: weights | {"backbone.block2.1.attn.q.bias": torch.ones(3)}, r"q.bias is \(3,\), not \(64,\)"),
        (
            lambda weights: {k: v for k, v in weights.items() if "block3.1.attn.sr" not in k},
            "reduce.conv.weight is missing",
        ),
        (lambda weights: {k: v for k, v in weights.items() if "norm4" not in k}, "norm.weight is missing"),
        (lambda weights: list(weights.values()), "holds a list"),
    ],
)
def test_never_a_partly_random_model(tmp_path, spoil, message):
    with pytest.raises(SegfastError, match=message):
        segfast.load(saved(spoil(authors_weights("daformer_b0")), tmp_path))


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize(("content", "message"), [(b"\n<!DOCTYPE html><html>", "HTML page"), (b"", "cut short")])
def test_a_failed_download(tmp_path, suffix, content, message):
    (tmp_path / f"a{suffix}").write_bytes(content)
    with pytest.raises(SegfastError, match=message):
        segfast.load(tmp_path / f"a{suffix}")


def test_a_checkpoint_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(SegfastError, match="objects other than tensors"):
        segfast.load(saved({"meta": MakesFolder()}, tmp_path))
    assert not (tmp_path / "made").exists()


def test_a_transformers_setting_that_no_shape_shows(tmp_path):
    save_file(authors_weights("segformer_b0"), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"hidden_act": "relu"}))
    with pytest.raises(SegfastError, match="hidden_act = relu"):
        segfast.load(tmp_path)


@pytest.mark.parametrize("config", [{"head": "daformer"}, {"fusion": "cross", "short_side": 300}])
def test_our_own_files_keep_everything(tmp_path, config):
    model = tiny_model(**config)
    storage.save(model, tmp_path / "model.safetensors", {"step": torch.tensor(3)})
    loaded = segfast.load(str(tmp_path))
    assert loaded.config == model.config
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_a_file_from_a_later_release_says_so(tmp_path):
    TensorFormat(storage.MODEL_FORMAT.name, storage.MODEL_FORMAT.version + 1).write(
        tmp_path / "model.safetensors", {}, {}
    )
    with pytest.raises(SegfastError, match="later segfast"):
        segfast.load(tmp_path)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("model.decode_head.scale_attention.fuse_layer.conv.weight", "HRDA"),
        ("model.decode_head.head.conv_seg.weight", "HRDA"),
        ("decode_head.psp_modules.0.1.conv.weight", "UPerNet"),
        ("decode_head.conv2d_list.0.weight", "DeepLab"),
        ("decode_head.fuse_layer.aspp_modules.1.conv.weight", "not the separable ASPP"),
        ("neck.lateral_convs.0.conv.weight", "neck"),
        ("base_model.model.segformer.encoder.block.0.0.attention.self.query.lora_A.weight", "LoRA"),
    ],
)
def test_another_head_is_refused_by_name(tmp_path, key, name):
    path = saved({"model.backbone.patch_embed1.proj.weight": torch.ones(1), key: torch.ones(1)}, tmp_path)
    with pytest.raises(SegfastError, match=f"weights.pth is .*{name}"):
        starting_weights(None, path)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("resnet18", "ResNet"),
        ("swin_tiny_patch4_window7_224", "Swin"),
        ("vit_tiny_patch16_224", "ViT"),
        ("pvt_v2_b2_li", "linear attention"),
    ],
)
def test_another_encoder_is_refused_by_name(tmp_path, model, name):
    with torch.device("meta"):
        keys = timm.create_model(model).state_dict()
    with pytest.raises(SegfastError, match=name):
        segfast.load(saved(dict.fromkeys(keys, torch.ones(1)), tmp_path))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.1, 0.2, 0.3]},
        {"image_mean": 0.5, "image_std": 0.25},
        {"do_normalize": False},
        {"do_rescale": False},
        {"rescale_factor": 1 / 127.5},
    ],
)
def test_transformers_preprocessing_is_kept(tmp_path, settings):
    save_file(authors_weights("segformer_b0"), tmp_path / "model.safetensors")
    processor = transformers.SegformerImageProcessor(do_resize=False, **settings)
    processor.save_pretrained(tmp_path)
    rgb = torch.randint(256, (1, 3, 8, 8), dtype=torch.uint8)
    expected = processor(rgb, return_tensors="pt").pixel_values
    torch.testing.assert_close(segfast.load(tmp_path).normalise(rgb), expected)


@pytest.mark.parametrize("text", ["{", "[]", '{"id2label": {"road": 0}}', '{"num_attention_heads": [1, 2]}'])
def test_a_broken_transformers_config(tmp_path, text):
    save_file(authors_weights("segformer_b0"), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(SegfastError, match=r"config\.json"):
        segfast.load(tmp_path)


def test_a_folder_of_checkpoints_names_one(tmp_path):
    (tmp_path / "latest.pth").touch()
    with pytest.raises(SegfastError, match=r"such as latest\.pth"):
        segfast.load(tmp_path)


@pytest.mark.parametrize("name", ["weights.pth", "weights.safetensors"])
def test_a_model_outlives_its_file(tmp_path, name):
    (save_file if name.endswith("safetensors") else torch.save)(authors_weights("segformer_b0"), tmp_path / name)
    model = segfast.load(tmp_path / name)
    (tmp_path / name).write_bytes(bytes((tmp_path / name).stat().st_size))
    assert_gives_oracle_logits(model, "segformer_b0")


def test_a_checkpoint_that_was_unpacked_and_zipped_again(tmp_path):
    with (
        zipfile.ZipFile(saved(authors_weights("segformer_b0"), tmp_path)) as original,
        zipfile.ZipFile(tmp_path / "again.pth", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as again,
    ):
        for name in original.namelist():
            again.writestr(name, original.read(name))
    assert_gives_oracle_logits(segfast.load(tmp_path / "again.pth"), "segformer_b0")


def test_loaded_weights_keep_the_models_memory_format():
    weight = torch.randn(4, 3, 2, 2)
    conv = torch.nn.Conv2d(3, 4, 2, bias=False).to(memory_format=torch.channels_last)
    Pretrained("conv", ENCODERS["mit_tiny"], None, {"weight": weight}).fill(conv)
    assert conv.weight.is_contiguous(memory_format=torch.channels_last) and conv.weight.equal(weight)
