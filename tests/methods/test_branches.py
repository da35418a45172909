"""The scheduler against each method's equations written out, and its three orders against each other."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from segfast import Branch, Cross, Input, Labels, Method, SegfastError
from segfast.methods.config import MaskingConfig
from segfast.methods.daformer import Daformer
from segfast.models.branches import Branches
from segfast_kernels import reference
from tests.support.builders import backward, gradients, random_batch, tiny_model
from tests.support.methods import METHODS


class WrittenOut(Branches):
    """[S; T; ST] for CDTrans, and [S; T; ST; TS] with the queries detached for CDTDA."""

    def attend(self, q, k, v):
        (q_s, q_t, *_), (k_s, k_t, *_), (v_s, v_t, *_) = (each.chunk(self.head_batches) for each in (q, k, v))
        crossed = [(q_s, k_t, v_t)] if self.head_batches == 3 else [(q_s.detach(), k_t, v_t), (q_t.detach(), k_s, v_s)]
        return torch.cat([reference.attention(*each) for each in ((q_s, k_s, v_s), (q_t, k_t, v_t), *crossed)])


@pytest.mark.parametrize(("name", "count"), [("cdtrans", 3), ("cdtda", 4)])
def test_a_cross_branch_has_its_queries_input_and_labels(name, count):
    ours, theirs = METHODS[name](True).double(), METHODS[name](False).double()
    ours.frozen = theirs.frozen = None
    batch = random_batch(ours)
    metrics = ours.step(batch, backward)

    names = ["source", "target", "source_cross", "target_cross"][:count]
    inputs = [theirs.inputs(batch)[name.removesuffix("_cross")] for name in names]
    attention = WrittenOut(reference)
    attention.head_batches = count
    noise = torch.cat([batch[f"{name}_noise"] for name in names])
    logits, _ = theirs.student.segment(torch.cat([each.images for each in inputs]), attention, noise)
    labels = [each.awaited_labels() for each in inputs]
    losses = [reference.upsampled_cross_entropy(x, y.classes, y.weight) for x, y in zip(logits, labels, strict=True)]
    sum(losses).backward()
    torch.testing.assert_close([metrics[name] for name in names], losses, atol=1e-10, rtol=1e-9)
    torch.testing.assert_close(gradients(ours.student), gradients(theirs.student), atol=1e-10, rtol=1e-9)


def test_mics_branch_sees_the_unmixed_target_less_its_cells_with_the_pseudo_labels():
    method = Daformer(tiny_model(), masking=MaskingConfig())
    batch = random_batch(method, side=100)
    batch["masked_jitter"][:], batch["masked_blur"][:] = 1, 1
    batch["mask"][:] = torch.tensor([0.69, 0.71, 0, 0, 0, 0, 0, 0, 1])
    masked = method.inputs(batch)["masked"]

    clean, visible = method.student.normalise(batch["target_image"]), torch.zeros(100, 100)
    visible[:34, 34:67] = visible[67:, 67:] = 1
    torch.testing.assert_close(masked.images, clean * visible)
    classes, confidence = method.teacher.pseudo_labels(clean)
    assert masked.labels().classes.equal(classes)
    assert masked.labels().weight.unique().tolist() == [pytest.approx((confidence >= 0.968).float().mean().item())]


class Declared(Method):
    def inputs(self, batch):
        labels = Labels(batch["source_label"])
        return {role: Input(self.student.normalise(batch[f"{role}_image"]), labels) for role in ("source", "target")}


roles = st.sampled_from(["source", "target"])
crosses = st.builds(Cross, roles, roles, st.sampled_from(["", "q", "kv", "v", "qkv"]), st.booleans())


@settings(max_examples=10)
@given(added=st.lists(st.tuples(roles, st.sampled_from([1, 0.3]), st.none() | crosses), min_size=1, max_size=2))
def test_any_branches_give_the_same_in_every_order(added):
    branches = [Branch("source"), Branch("target"), *(Branch(f"added_{i}", *each) for i, each in enumerate(added))]

    def outcome(fused, lean):
        method = Declared(tiny_model(fused).double(), branches)
        method.lean = lean
        metrics = method.step(random_batch(method, size=1, side=32), backward)
        return metrics, gradients(method.student), dict(method.student.named_buffers())

    literal = outcome(False, False)
    for lean in (True, False):
        torch.testing.assert_close(outcome(True, lean), literal, atol=1e-10, rtol=1e-9)


def test_class_weights_weigh_each_pixel_by_its_label():
    def loss(weights, kept):
        method = METHODS["supervised"](True).double()
        method.weigh_classes(weights)
        batch = random_batch(method)
        batch["source_label"] = torch.tensor(kept, dtype=torch.uint8).repeat(2, 64, 32)
        return method.step(batch, backward)["loss"]

    torch.testing.assert_close(
        loss([3, 0.5, 9, 9, 9], [0, 1]), 3 * loss([1] * 5, [0, 255]) + loss([1] * 5, [255, 1]) / 2
    )


@pytest.mark.parametrize(
    ("branches", "fusion", "message"),
    [
        ([Branch("a"), Branch("a")], {}, "a name of its own"),
        ([Branch("a"), Branch("b", cross=Cross("a", "b"))], {}, "only read branches that attend to themselves"),
        ([Branch("a"), Branch("b", cross=Cross("a", "a"))], {"fusion": "cross"}, "colour-only"),
    ],
)
def test_branches_that_cannot_run_are_refused(branches, fusion, message):
    with pytest.raises(SegfastError, match=message):
        Method(tiny_model(**fusion), branches)
