"""Every kernel that real steps and predictions launch, built for real cards."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import empty

from segfast_kernels.layer_norm.tiling import tiling
from segfast_kernels.tile_table import TILES
from tests.support import dry_launch
from tests.support.compile_only import SHARED_KIB
from tests.support.processes import run_python

KERNELS = 15
MULTIPROCESSORS = 132  # an H100's


def assert_fits(report, capability):
    assert report["built_for_later_sizes"] == []
    assert len({kernel["name"] for kernel in report["kernels"]}) == KERNELS
    assert all(kernel["shared_bytes"] <= SHARED_KIB[capability] * 1024 for kernel in report["kernels"])


@pytest.mark.long
@pytest.mark.parametrize(("capability", "precision"), [(80, "fp16"), (120, "fp32")])
def test_every_launch_fits_the_card_and_no_later_size_builds_again(capability, precision):
    assert_fits(json.loads(run_python("-m", "tests.support.compile_step", capability, precision)), capability)


@pytest.mark.long
def test_every_launch_for_an_h100_passes_the_real_launcher_and_is_lean(tmp_path):
    report = json.loads(run_python("-m", "tests.support.compile_step", 90, "bf16", **dry_launch.environment(tmp_path)))
    assert_fits(report, 90)
    assert report["reached_the_driver"] == report["launches"] > 0
    for kernel in report["kernels"]:
        assert kernel["spill_stores"] == 0, kernel
        if kernel["name"] == "norm_backward":  # its programs loop, so all must be resident at once, and evenly
            tile = TILES["default"]["layer_norm_backward"] | TILES.get("sm_90", {}).get("layer_norm_backward", {})
            resident = 2**16 // (kernel["registers"] * 32 * tile["num_warps"])
            assert tile["programs"] in range(MULTIPROCESSORS, resident * MULTIPROCESSORS + 1, MULTIPROCESSORS), kernel
        if kernel["name"].startswith("convolve"):
            assert kernel["loop_instructions"] <= 45 * kernel["loop_elements"], kernel


REPEATS = """
import torch, segfast_kernels as sk
from segfast_kernels import launching
from tests.support import dry_launch
values, vector = torch.empty(200), torch.empty(64)
with dry_launch.as_on_an_h100():
    for start in (0, 0, 4, 1, 0):
        sk.layer_norm(values[start : start + 128].view(2, 64), vector, vector)
print(dry_launch.launch_count(), len(launching.repeated))
"""


@pytest.mark.long
def test_a_repeated_launch_reuses_its_build_unless_the_alignment_differs(tmp_path):
    """Nor does Triton warn of a default that the launch leaves to it."""
    printed = run_python("-W", "error:TRITON_DEFAULT", "-c", REPEATS, **dry_launch.environment(tmp_path))
    assert printed.split() == ["5", "2"]


@given(st.sampled_from([32, 64, 96, 128, 160, 256, 320, 384, 512, 768, 1024]), st.integers(1, 10**6))
def test_layer_norm_masks_no_lane_at_a_models_widths_and_takes_one_wave(width, rows):
    programs, constants = tiling("layer_norm_backward", empty(rows, width, device="meta"))
    assert width % constants["PIECE"] == 0
    assert 0 < programs <= TILES["default"]["layer_norm_backward"]["programs"]
