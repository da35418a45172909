from dataclasses import replace

import pytest

from segfast.classes import CITYSCAPES
from segfast.models.weights import storage
from tests.support.builders import tiny_model


@pytest.fixture
def model(tmp_path):
    storage.save(tiny_model(classes=3, short_side=200), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.fixture
def street_model(tmp_path):
    """Its classes are Cityscapes'."""
    model = tiny_model(classes=19)
    model.config = replace(model.config, classes=CITYSCAPES)
    storage.save(model, tmp_path / "street.safetensors")
    return tmp_path / "street.safetensors"
