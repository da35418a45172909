import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segfast.methods import losses
from segfast.methods.config import MisfitConfig
from segfast.methods.misfit import MisfitAdapt, trusted
from segfast.methods.teacher import Teacher
from tests.support.builders import backward, random_batch, tiny_model


def test_feature_distance_counts_cells_that_one_thing_fills():
    labels = torch.zeros(1, 32, 128, dtype=torch.uint8)
    labels[:, :24, :32] = 11  # three quarters: counts
    labels[:, :23, 32:64] = 11  # a row short
    labels[:, :16, 64:96], labels[:, 16:, 64:96] = 11, 12  # two things
    labels[:, :, 96:] = 12  # a whole cell: counts
    features = torch.tensor([[3.0, 4], [100, 0], [100, 0], [0, 1]]).view(1, 1, 4, 2)
    assert losses.feature_distance(features, 0 * features, labels, torch.tensor([11, 12]), 0.75) == 3


@pytest.mark.parametrize(("label", "offset"), [(0, 1.0), (11, 0.0)], ids=["no things", "equal features"])
def test_feature_distance_of_nothing_is_zero_with_finite_gradients(label, offset):
    features = torch.randn(1, 2, 2, 8, requires_grad=True)
    loss = losses.feature_distance(
        features, features.detach() + offset, torch.full((1, 64, 64), label), torch.tensor([11]), 0.75
    )
    loss.backward()
    assert loss == 0
    assert not features.grad.any()


def test_mask_worked_example():
    # Class 0 keeps its best two of three, and so does class 1, unsure as it is. Class 2 is all over 0.9.
    labels = torch.tensor([[[0, 0, 0, 1, 1, 1, 2, 2, 2, 1]]])
    confidence = torch.tensor([[[0.8, 0.6, 0.7, 0.4, 0.5, 0.45, 0.91, 0.92, 0.93, 0.99]]])
    inside = torch.tensor([[[True] * 9 + [False]]])
    assert trusted(labels, confidence, inside, 4, MisfitConfig()).flatten().tolist() == [1, 0, 1, 0, 1, 1, 1, 1, 1, 0]


@given(count=st.integers(1, 300), classes=st.integers(1, 6), percent=st.sampled_from([0, 34, 66, 100]))
def test_mask_is_the_top_share_of_each_class_over_the_batch(count, classes, percent):
    torch.manual_seed(count)
    labels, confidence = torch.randint(classes, (2, 1, count)), torch.rand(2, 1, count)
    inside = torch.rand(2, 1, count) < 0.9
    expected = inside & (confidence > 0.9)
    for class_id in range(classes):
        members = inside & (labels == class_id)
        best = confidence[members].sort(descending=True).values[: -(-percent * int(members.sum()) // 100)]
        expected |= members & torch.isin(confidence, best)
    assert torch.equal(trusted(labels, confidence, inside, classes, MisfitConfig(top_share=percent / 100)), expected)


def test_adaptation_worked_example(monkeypatch):
    """A student that is sure of nothing, under a teacher that is sure of everything."""
    method = MisfitAdapt(tiny_model(fusion="key-swap", near=2.0))
    method.student.head.classifier.weight.data.zero_()
    monkeypatch.setattr(Teacher, "pseudo_labels", lambda *_: (torch.zeros(2, 64, 64).long(), torch.ones(2, 64, 64)))
    batch = random_batch(method)
    batch["target_depth"][:] = torch.tensor([1, 8, torch.inf, torch.nan]).repeat(16)
    metrics = method.step(batch, backward)
    assert metrics["pseudo_label"].item() == pytest.approx(0.75 * math.log(5))
    assert metrics["entropy"].item() == pytest.approx((1 + 0.25) / 4 * math.log(5))

    batch["target_depth"][:] = torch.nan
    assert method.step(batch, backward)["loss"] == 0


def test_dice_worked_example():
    """Class 0 has 2 of its 3 cells, class 1 its one and another, and class 2 is absent. One cell is ignored."""
    labels = torch.tensor([[[0, 0, 0, 1, 255]]], dtype=torch.uint8).repeat_interleave(4, 1).repeat_interleave(4, 2)
    logits = 100 * torch.eye(3)[[0, 0, 1, 1, 1]].T[None, :, None]
    assert losses.dice(logits, labels).item() == pytest.approx(1 - (4 / 6 + 2 / 4) / 2)
    assert losses.dice(logits, torch.full_like(labels, 255)) == 0
