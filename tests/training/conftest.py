import pytest

from tests.support.builders import own_folder


@pytest.fixture
def data(tmp_path):
    """A bright labelled source, and a dark target whose labels are only in `val`."""
    return {
        "source": own_folder(tmp_path / "source"),
        "target": own_folder(tmp_path / "target", labels=False, brightness=0.4),
        "val": own_folder(tmp_path / "val", brightness=0.4),
    }
