"""What must hold for every method's step."""

import pytest
import torch

from segfast.methods.teacher import Teacher
from tests.support.builders import backward, gradients, random_batch
from tests.support.marks import quick_for
from tests.support.methods import METHODS, SEVERAL_BRANCHES


def outcome(name, fused, dtype, device="cpu", change=lambda batch: None, lean=False):
    method = METHODS[name](fused).to(device, dtype)
    method.lean = lean
    batch = random_batch(method, device=device)
    change(batch)
    metrics = method.step(batch, backward)
    return (
        {key: value.detach() for key, value in metrics.items()},
        gradients(method.student),
        dict(method.student.named_buffers()),
    )


@pytest.mark.parametrize("name", quick_for(METHODS, "adapt", "memcdt", "mic", "misfit-pretrain", "misfit-adapt"))
def test_fused_is_plain_in_float64_with_every_random_draw_on(name):
    torch.testing.assert_close(
        outcome(name, True, torch.float64), outcome(name, False, torch.float64), atol=1e-10, rtol=1e-9
    )


@pytest.mark.parametrize("name", quick_for(SEVERAL_BRANCHES, "adapt", "memcdt"))
def test_the_lean_order_is_the_one_batch_order(name):
    orders = (outcome(name, True, torch.float64, lean=lean) for lean in (True, False))
    torch.testing.assert_close(*orders, atol=1e-10, rtol=1e-9)


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in METHODS if name.startswith("misfit") and "rgb" not in name])
def test_fused_is_plain_through_the_kernels(kernel_device, name):
    fused, plain = (outcome(name, fused, torch.float32, kernel_device) for fused in (True, False))
    torch.testing.assert_close(fused[0], plain[0], atol=0, rtol=1e-4)
    for key, gradient in plain[1].items():
        assert (fused[1][key] - gradient).norm() <= 1e-3 * gradient.norm() + 1e-5, key


@pytest.mark.parametrize("name", METHODS)
def test_padding_counts_in_no_loss(name):
    def pad_with(value):
        def change(batch):
            for role in ("source", "target"):
                batch[f"{role}_inside"][:, 40:] = False
                if "pretrain" not in name:  # there the padding is a mirror image, and the swap sees it
                    batch[f"{role}_image"][:, :, 46:] = value  # beyond the reach of the blur
                    batch.get(f"{role}_depth", torch.ones(2, 1, 64, 64))[:, :, 40:] = value
            batch["source_label"][:, 40:] = 255

        return change

    torch.testing.assert_close(*(outcome(name, True, torch.float64, change=pad_with(value)) for value in (1, 200)))


def test_the_confident_share_leaves_out_padding_and_weighs_only_trusted_rows(monkeypatch):
    method = METHODS["daformer"](True)
    batch = random_batch(method)
    confidence = torch.zeros(2, 64, 64)
    confidence[:, 24:] = 0.968
    monkeypatch.setattr(Teacher, "pseudo_labels", lambda *_: (torch.full((2, 64, 64), 4), confidence))
    batch["target_inside"][:, 32:] = False
    batch["target_trusted_rows"][:, :4] = False
    batch["source_label"][:, :, :32], batch["source_label"][:, :, 32:] = 0, 1
    batch["class_mix"][:, 0], batch["class_mix"][:, 1] = 0.1, 0.9

    answer = method.inputs(batch)["target"].labels()
    labels, weight = answer.classes, answer.weight
    assert answer.metrics["confident_share"] == 0.25
    assert labels[0, 0].tolist() == [0] * 32 + [4] * 32
    assert weight[0, :, 0].tolist() == [1] * 64
    assert weight[0, :, 63].tolist() == [0] * 4 + [0.25] * 28 + [0] * 32


def test_misfit_neither_counts_nor_ranks_untrusted_rows(monkeypatch):
    method = METHODS["misfit-adapt"](True)
    batch = random_batch(method)
    confidence = torch.linspace(1, 0, 64)[:, None].expand(2, 64, 64)
    monkeypatch.setattr(Teacher, "pseudo_labels", lambda *_: (torch.full((2, 64, 64), 4), confidence))
    batch["target_depth"][:] = 5
    batch["target_trusted_rows"][:, :14] = False
    counted = method.inputs(batch)["target"].labels().weight
    assert counted[0, :, 0].tolist() == [False] * 14 + [True] * 33 + [False] * 17  # the top 66% of 50 rows
