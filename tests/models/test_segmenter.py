from copy import deepcopy
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import segfast_kernels as sk
from segfast.models import heads
from segfast.models.branches import Branches, ColourAndDepth
from segfast_kernels.depthwise import on_cpu
from tests.support.builders import tiny_model


class BothStreamsToTheEnd(Branches):
    def __init__(self, swap_values):
        super().__init__(sk.reference)
        self.attend = ColourAndDepth(sk.reference, swap_values).attend


@given(height=st.integers(1, 70), width=st.integers(1, 70), head=st.sampled_from(["daformer", "segformer"]))
def test_fused_is_plain_at_any_size(height, width, head):
    fused, plain = (tiny_model(fused, head).double().eval() for fused in (True, False))
    images = torch.randn(2, 3, height, width, dtype=torch.float64)
    logits = fused(images)
    assert logits.shape == (2, 5, -(-height // 4), -(-width // 4))
    torch.testing.assert_close(logits, plain(images))


@pytest.mark.parametrize("ops", [sk, sk.reference])
@given(
    height=st.integers(1, 40),
    width=st.integers(1, 40),
    dilation=st.sampled_from([1, 2, *heads.DILATIONS]),
    training=st.booleans(),
    in_parts=st.booleans(),
)
def test_a_cpus_forms_of_a_dilated_branch(ops, height, width, dilation, training, in_parts):
    ours = heads.ConvNormRelu(5, 5, 3, dilation, groups=5).double().train(training)
    for vector in (*ours.norm.parameters(), ours.norm.running_mean, ours.norm.running_var):
        vector.data.uniform_(0.1, 1)
    plain = deepcopy(ours)
    maps, d_out = torch.randn(2, 2, height, width, 5, dtype=torch.float64)
    maps.requires_grad_()

    def results(layer, out):
        return out, torch.autograd.grad(out, (maps, *layer.parameters()), d_out), layer.norm.state_dict()

    with mock.patch.multiple(on_cpu, WHOLE_BYTES=0 if in_parts else on_cpu.WHOLE_BYTES, PART_CHANNELS=2):
        actual = results(ours, ours(maps, ops))
    expected = results(plain, plain.norm(plain.conv(maps.permute(0, 3, 1, 2))).relu().permute(0, 2, 3, 1))
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("fusion", ["key-swap", "cross"])
def test_the_depth_work_that_is_skipped_is_read_by_nothing(fusion):
    model = tiny_model(fused=False, fusion=fusion).double().eval()
    inputs, branches = model.streams(*torch.randn(2, 2, 3, 64, 64, dtype=torch.float64))
    with FlopCounterMode(display=False) as skipping:
        features = model.encoder(inputs, branches)
    with FlopCounterMode(display=False) as whole:
        expected = model.encoder(inputs, BothStreamsToTheEnd(swap_values=fusion == "cross"))
    torch.testing.assert_close(features, [feature[:2] for feature in expected])
    assert skipping.get_total_flops() < whole.get_total_flops()


@pytest.mark.parametrize("fusion", ["key-swap", "cross"])
def test_changing_only_the_depth_changes_the_prediction(fusion):
    model = tiny_model(fusion=fusion).eval()
    images, depth = torch.randn(1, 3, 64, 64), torch.linspace(0, 1, 64).expand(1, 1, 64, 64)
    logits = model(images, depth)
    assert (logits.argmax(1) != model(images, depth.mT).argmax(1)).any()
    assert torch.equal(logits, model(images, model.normalise(255 * depth)))


def test_inverse_depth():
    metres = torch.tensor([1, 2, 8, torch.inf, 0, -1, torch.nan])
    assert tiny_model(fusion="cross").inverse_depth(metres).tolist() == [1, 1, 0.25, 0, 0, 0, 0]


def test_depth_must_suit_the_model():
    images = torch.randn(1, 3, 32, 32)
    with pytest.raises(ValueError, match="depth is needed"):
        tiny_model(fusion="key-swap")(images)
    with pytest.raises(ValueError, match="no use"):
        tiny_model()(images, images)
    with pytest.raises(ValueError, match="depth must be"):
        tiny_model(fusion="key-swap")(images, images[..., :16])


def test_drop_path_rises_to_a_tenth_and_keeps_the_mean():
    model, seen = tiny_model(), []
    model.encoder.stages[0].register_forward_pre_hook(lambda _, arguments: seen.append(arguments[2]))
    noise = torch.tensor([0.05, 0.5])[:, None].expand(2, model.noise_size)
    model.segment(*model.streams(torch.randn(2, 3, 32, 32)), noise)
    kept = 1 / (1 - torch.tensor([0, 1, 2, 3]) / 30)
    torch.testing.assert_close(seen[0][..., 0], torch.stack([kept * torch.tensor([1, 1, 0, 0]), kept]))


def test_train_mode_drops_at_random_in_a_users_own_loop():
    model, images = tiny_model(), torch.randn(4, 3, 32, 32)
    assert not torch.equal(model(images), model(images))


def test_computes_in_its_inputs_dtype_or_the_callers_autocast():
    model, images = tiny_model(head="daformer").eval(), torch.randn(1, 3, 32, 32)
    with torch.autocast("cpu", torch.bfloat16):
        assert model(images).dtype == torch.bfloat16
    assert model.bfloat16()(images.bfloat16()).dtype == torch.bfloat16


def test_compiles_to_one_graph():
    model, inputs = tiny_model(fusion="key-swap").eval(), torch.randn(2, 1, 3, 32, 32)
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(*inputs), model(*inputs))
