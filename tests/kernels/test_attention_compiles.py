import json
from collections import Counter

import pytest

from tests.support.compile_only import SHARED_KIB
from tests.support.processes import run_python


@pytest.mark.long
@pytest.mark.parametrize("capability", SHARED_KIB)
def test_every_launch_of_b0_and_b5_fits_the_card(capability):
    kernels = json.loads(run_python("-m", "tests.support.compile_attention", capability))

    # Twenty image sizes need only: keys that fill their tiles or not, with a cross term or without,
    # and one split of the queries or several.
    variants = Counter((kernel["name"], kernel["dtype"], kernel["dim"]) for kernel in kernels)
    most = {"attention_forward": 4, "backward_queries": 2, "backward_keys": 2, "sum_splits": 1}
    assert {name for name, *_ in variants} == set(most)
    assert all(count <= most[name] for (name, *_), count in variants.items())

    for kernel in kernels:
        assert kernel["shared_bytes"] <= SHARED_KIB[capability] * 1024, kernel
        if kernel["name"] != "sum_splits" and kernel["dtype"] != "float32":
            assert kernel["matrix_instructions"], kernel
            if capability == 90 and kernel["dim"] <= 64:
                assert (kernel["matrix_instructions"], kernel["spill_stores"]) == (["HGMMA"], 0), kernel
