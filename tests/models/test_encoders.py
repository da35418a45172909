"""What every encoder promises."""

from copy import deepcopy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import interpolate
from torch.utils.flop_counter import FlopCounterMode

import segfast_kernels as sk
from segfast.errors import SegfastError
from segfast.models.branches import Branches
from segfast.models.config import HEAD_NAMES
from segfast.models.encoders import Progress
from segfast.models.precision import cast_matrices
from segfast.models.resizing import resized
from tests.support.checkpoints import model_on

RESNET = "timm/test_resnet"
each_kind = pytest.mark.parametrize("encoder", ["mit_tiny", "vit", RESNET])
ALONE = Branches(sk)


@each_kind
@pytest.mark.parametrize("head", HEAD_NAMES)
@settings(max_examples=4)
@given(height=st.integers(1, 70), width=st.integers(1, 70), scale=st.sampled_from([1, 0.5, 1.75]))
def test_logits_are_at_stride_4_and_fused_is_plain(encoder, head, height, width, scale):
    fused, plain = (model_on(encoder, head, fused, scale=scale).double() for fused in (True, False))
    images = torch.randn(2, 3, height, width, dtype=torch.float64)
    logits = fused(images)
    assert logits.shape == (2, 3, -(-height // 4), -(-width // 4))
    torch.testing.assert_close(logits, plain(images))


@pytest.mark.long
@pytest.mark.parametrize("encoder", ["vit", RESNET])
def test_an_encoder_that_resizes_compiles_to_one_graph(encoder):
    model, images = model_on(encoder, "light", scale=1.5).eval(), torch.randn(1, 3, 17, 40)
    compiled = torch.compile(model, fullgraph=True, dynamic=False, backend="eager")
    torch.testing.assert_close(compiled(images), model(images))


@each_kind
@pytest.mark.parametrize("scale", [1, 2])
def test_it_gives_what_it_says(encoder, scale):
    encoder = model_on(encoder, scale=scale).encoder
    side = 32 * 7 // scale
    said = zip(encoder.config.strides, encoder.config.widths, strict=True)
    maps = encoder(torch.randn(1, 3, side, side), ALONE)
    assert [each.shape[1:] for each in maps] == [(224 // stride, 224 // stride, width) for stride, width in said]
    groups = encoder.parameter_groups()
    assert len(groups) == encoder.config.blocks + 1
    assert sorted(name for group in groups for name in group) == sorted(dict(encoder.named_parameters()))


@each_kind
@pytest.mark.parametrize("blocks", [0, 2, None])
def test_frozen_blocks_do_not_change_and_the_rest_learn(encoder, blocks):
    model = model_on(encoder)
    groups = model.encoder.freeze(blocks).parameter_groups()
    model = deepcopy(model).eval().train()
    before = deepcopy(model.encoder.state_dict())
    model(torch.randn(4, 3, 64, 64)).sum().backward()
    frozen = [name for group in groups[: {0: 0, 2: 3, None: None}[blocks]] for name in group]
    assert {name for name, each in model.encoder.named_parameters() if each.grad is None} == set(frozen)
    for name, value in model.encoder.state_dict().items():
        if name.endswith("running_mean"):
            assert value.equal(before[name]) == (name.replace("running_mean", "weight") in frozen)


def test_what_a_user_froze_counts_as_frozen():
    model = model_on(RESNET)
    model.encoder.requires_grad_(False).freeze(0)
    assert model.encoder.frozen_blocks == 4
    assert not any(each.training for each in model.train().encoder.modules() if hasattr(each, "running_mean"))
    with pytest.raises(SegfastError, match="has 4 blocks"):
        model.encoder.freeze(5)


@pytest.mark.parametrize(("encoder", "blocks"), [("mit_tiny", 2), ("vit", 2), ("vit", None), (RESNET, None)])
def test_frozen_blocks_run_once_for_a_student_and_its_teacher(encoder, blocks):
    student = model_on(encoder, drop_path=0.5).double().train()
    student.encoder.freeze(blocks)
    teacher = deepcopy(student)
    for parameter in teacher.parameters():
        parameter.data += parameter.requires_grad
    images, noise = torch.randn(4, 3, 50, 64, dtype=torch.float64), torch.rand(4, student.noise_size)
    shared = Progress.cat([student.encoder.run_frozen(part, ALONE) for part in images.chunk(2)])
    for model in (student, teacher):
        with FlopCounterMode(display=False) as rest:
            actual = model.segment(shared, ALONE, noise)
        with FlopCounterMode(display=False) as whole:
            torch.testing.assert_close(actual, model.segment(images, ALONE, noise))
        assert rest.get_total_flops() < whole.get_total_flops()


@pytest.mark.parametrize("encoder", ["vit", RESNET, "timm/test_convnext"])
def test_branches_as_one_batch_are_the_branches_in_turn(encoder):
    together, in_turn = (model_on(encoder).double().train() for _ in range(2))
    images, both = torch.randn(4, 3, 64, 64, dtype=torch.float64), Branches(sk)
    both.head_batches = 2
    expected = [in_turn.segment(part, ALONE)[0][0] for part in images.chunk(2)]
    torch.testing.assert_close(together.segment(images, both)[0], expected)
    torch.testing.assert_close(together.state_dict(), in_turn.state_dict())


@pytest.mark.parametrize("encoder", ["vit", RESNET, "timm/test_convnext"])
def test_half_precision_by_cast_matrices_or_by_autocast(encoder):
    model, images = model_on(encoder), torch.randn(1, 3, 64, 64)
    expected = model(images)
    with torch.autocast("cpu", torch.bfloat16):
        results = [model(images)]
    cast_matrices(model, torch.bfloat16)
    for logits in (*results, model(images)):
        assert logits.dtype == torch.bfloat16
        assert (logits - expected).norm() < 0.05 * expected.norm()


def test_depth_needs_attention_that_is_routed():
    with pytest.raises(SegfastError, match="timm/test_resnet does not route"):
        model_on(RESNET, fusion="key-swap")


@given(sizes=st.lists(st.integers(1, 40), min_size=4, max_size=4), mode=st.sampled_from(["bilinear", "bicubic"]))
def test_resizing_by_products_is_interpolation(sizes, mode):
    planes = torch.randn(2, 3, *sizes[:2], dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(resized(planes, sizes[2:], mode), interpolate(planes, sizes[2:], mode=mode))


def test_no_gradient_goes_through_interpolate():
    """Its backward pass is not deterministic on a GPU."""
    nodes, seen = [model_on("vit", scale=1.5).train()(torch.randn(1, 3, 40, 60)).grad_fn], set()
    while nodes:
        if (node := nodes.pop()) and node not in seen:
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
    assert len(seen) > 100 and not any("Upsample" in node.name() for node in seen)
