import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segfast.errors import SegfastError
from segfast.tensor_files import TensorFormat

FORMAT = TensorFormat("segfast-test", version=1)
TENSORS = {
    "matrix": torch.arange(12.0).view(3, 4).T,
    "half": torch.ones(5, dtype=torch.bfloat16),
    "step": torch.tensor(7),
    "empty": torch.zeros(0, 3),
}


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_a_flipped_bit_is_refused_or_changes_nothing(tmp_path, place, bit):
    path = tmp_path / "file"
    FORMAT.write(path, TENSORS, {"config": "0.25"})
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= 1 << bit
    path.write_bytes(content)
    try:
        tensors, metadata = FORMAT.read(path)
    except SegfastError:
        return
    torch.testing.assert_close(tensors, TENSORS, atol=0, rtol=0)
    assert metadata["config"] == "0.25"


def test_damage_to_a_tensor_that_was_not_asked_for_is_noticed(tmp_path):
    path = tmp_path / "file"
    FORMAT.write(path, TENSORS, {})
    assert FORMAT.read(path, keep="step".__eq__)[0] == {"step": 7}
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(SegfastError, match="is damaged"):
        FORMAT.read(path, keep="step".__eq__)
