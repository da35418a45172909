"""The files in tests/oracle."""

import json
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(__file__).parents[1] / "oracle"


def read(name):
    arrays = {key: torch.from_numpy(value) for key, value in np.load(FOLDER / f"{name}.npz").items()}
    return json.loads((FOLDER / f"{name}.json").read_text()) | arrays
