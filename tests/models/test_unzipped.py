"""The reader of `torch.save`'s older format, against what PyTorch writes."""

import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segfast import SegfastError
from segfast.models.weights import checkpoints, unzipped
from tests.support.checkpoints import saved


def unzipped_file(content, folder):
    return saved(content, folder, _use_new_zipfile_serialization=False)


@given(st.lists(st.integers(0, 4), min_size=2, max_size=4), st.sampled_from(list(unzipped._DTYPES.values())))
def test_every_dtype_and_view_comes_back(tmp_path, shape, dtype):
    whole = torch.randint(100, shape).to(dtype)
    tensors = {
        "whole": whole,
        "turned": whole.mT,
        "part": whole[1:, ::2],
        "count": torch.tensor(7),
        "parameter": torch.nn.Parameter(torch.rand(3)),
    }
    found, meta = checkpoints.read(unzipped_file({"state_dict": tensors, "meta": {"CLASSES": ("é",)}}, tmp_path))
    torch.testing.assert_close(found, tensors, rtol=0, atol=0)
    assert meta == {"CLASSES": ("é",)}


@given(st.floats(0, 1, exclude_max=True))
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, share):
    path = unzipped_file({"weight": torch.rand(20), "bias": torch.rand(3)}, tmp_path)
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(SegfastError, match="cut short"):
        checkpoints.read(path)


def test_nothing_that_the_file_names_is_called(tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    found, _ = checkpoints.read(unzipped_file({"weight": torch.ones(2), "log": Folder()}, tmp_path))
    assert list(found) == ["weight"] and not (tmp_path / "made").exists()
