"""Every kernel that real steps and predictions launch, built for real cards."""

import json

import pytest

from tests.support.compile_only import SHARED_KIB
from tests.support.processes import run_python


@pytest.mark.parametrize(("capability", "precision"), [(90, "bf16"), (80, "fp16"), (120, "fp32")])
def test_every_launch_fits_the_card_and_no_later_size_builds_again(capability, precision):
    report = json.loads(run_python("-m", "tests.support.compile_step", capability, precision))
    assert report["built_for_later_sizes"] == []
    assert len({kernel["name"] for kernel in report["kernels"]}) == 15
    for kernel in report["kernels"]:
        assert kernel["shared_bytes"] <= SHARED_KIB[capability] * 1024, kernel
        assert kernel["spill_stores"] == 0 or capability != 90, kernel
