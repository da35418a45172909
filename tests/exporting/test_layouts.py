"""The transformers folder and DAFormer's checkpoint."""

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import segfast
from segfast.classes import CITYSCAPES, Classes
from segfast.exporting.formats import export
from segfast.exporting.respelling import for_epsilons
from segfast.models.weights.spellings import EncoderSpelling
from tests.support import fill, oracle
from tests.support.checkpoints import saved, small_model

NAMES = ("Straße", 'a "b"', "道路")
PREPROCESSING = {"mean": (10.0, 90.0, 200.0), "std": (30.0, 60.0, 90.0)}


@pytest.mark.parametrize("epsilons", [{}, {"norm_eps": 0.1, "conv_norm_eps": 0.5}])
def test_transformers_loads_the_folder_to_the_same_logits(tmp_path, epsilons):
    ours = small_model(names=NAMES, encoder=epsilons, **PREPROCESSING)
    export(ours, tmp_path / "out", "transformers")
    theirs, faults = transformers.AutoModelForSemanticSegmentation.from_pretrained(
        tmp_path / "out", output_loading_info=True
    )
    assert not any(faults.values())
    assert theirs.config.id2label == dict(enumerate(NAMES))
    rgb = torch.randint(256, (2, 3, 70, 45), dtype=torch.uint8)
    inputs = transformers.AutoImageProcessor.from_pretrained(tmp_path / "out")(rgb, return_tensors="pt")
    torch.testing.assert_close(theirs(**inputs).logits, ours(ours.normalise(rgb)), atol=1e-4, rtol=0)


def test_a_transformers_model_comes_back_unchanged(tmp_path):
    model = small_model(names=NAMES, encoder={"norm_eps": 1e-5}, short_side=40, **PREPROCESSING)
    export(model, tmp_path, "transformers")
    back = segfast.load(tmp_path)
    assert back.config == model.config
    torch.testing.assert_close(back.state_dict(), model.state_dict(), atol=0, rtol=0)
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    assert processor(torch.zeros(3, 80, 120), return_tensors="pt").pixel_values.shape == (1, 3, 40, 60)


def authors_and_exported(name, folder):
    case = oracle.read(name)
    authors = fill.state_dict(case["shapes"], case["seed"])
    model = segfast.load(saved({"state_dict": authors, "meta": {"CLASSES": CITYSCAPES.names}}, folder))
    export(model, folder / "out.pth", "daformer")
    return authors, torch.load(folder / "out.pth", weights_only=True)


def test_the_daformer_layout_is_the_authors_state_dict(tmp_path):
    authors, exported = authors_and_exported("daformer_b0", tmp_path)
    torch.testing.assert_close(exported["state_dict"], authors, atol=0, rtol=0)
    assert (exported["meta"]["CLASSES"], exported["meta"]["PALETTE"][0]) == (CITYSCAPES.names, [128, 64, 128])


def test_daformers_segformer_head_has_its_own_spelling_and_order(tmp_path):
    authors, exported = authors_and_exported("segformer_b0", tmp_path)
    for stage in range(4):
        authors = {name.replace(f"linear_c{stage + 1}", f"linear_c.{stage}"): value for name, value in authors.items()}
    fuse = "decode_head.linear_fuse.conv.weight"
    authors[fuse] = authors[fuse].unflatten(1, (4, -1)).flip(1).flatten(1, 2)
    authors |= {name: 0 * value for name, value in authors.items() if "conv_seg" in name}
    torch.testing.assert_close(exported["state_dict"], authors, atol=0, rtol=0)


def test_a_daformer_checkpoint_comes_back_unchanged(tmp_path):
    model = small_model("daformer", Classes(NAMES, ((1, 2, 3), (4, 5, 6), (7, 8, 9))), **PREPROCESSING)
    export(model, tmp_path / "out.pth", "daformer")
    assert segfast.load(tmp_path / "out.pth").config == model.config


epsilon = st.floats(1e-6, 1)


@given(epsilon, epsilon, epsilon, epsilon)
def test_other_epsilons_give_the_same_function(norm_eps, conv_norm_eps, their_eps, their_conv_eps):
    ours = small_model(encoder={"norm_eps": norm_eps, "conv_norm_eps": conv_norm_eps}).double()
    theirs = small_model(encoder={"norm_eps": their_eps, "conv_norm_eps": their_conv_eps}).double()
    spelling = EncoderSpelling(their_eps, their_conv_eps, "", {})
    theirs.load_state_dict(for_epsilons(ours.state_dict(), ours.config.encoder, spelling))
    images = torch.randn(1, 3, 33, 40, dtype=torch.float64)
    torch.testing.assert_close(theirs(images), ours(images), atol=1e-10, rtol=0)
