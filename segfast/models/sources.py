"""From what a user calls a model to a file of tensors: a run, a file, a folder or a hub name."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from ..errors import SegfastError
from ..files import read_text
from .storage import MODEL_NAME

WEIGHT_NAMES = (MODEL_NAME, "pytorch_model.bin")
DESCRIPTION_NAMES = ("config.json", "preprocessor_config.json")
WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")

# mmcv keeps a best score as a NumPy scalar. These rebuild one, under either NumPy's name, and run no code.
_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_SCALARS: list[Any] = [
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("float32", "float64", "int64")),
]


def imagenet_repository(name: str) -> str | None:
    """Where the hub keeps an encoder's ImageNet weights, under any of the encoder's names."""
    if match := re.fullmatch(r"(?:nvidia/)?mit[_-](b[0-5])", name):
        return f"nvidia/mit-{match[1]}"
    if match := re.fullmatch(r"(?:timm/)?pvt_v2_(b[0-5])(?:\.in1k)?", name):
        return f"timm/pvt_v2_{match[1]}.in1k"
    return None


def locate(name: str | Path) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        for candidate in (path / file for file in WEIGHT_NAMES):
            if candidate.is_file():
                return candidate
        raise SegfastError(f"{path} holds no {' or '.join(WEIGHT_NAMES)}.")
    if repository := imagenet_repository(str(name)):
        return _download(repository)
    # A mistyped local path is not sent to the hub.
    if path.suffix in WEIGHT_SUFFIXES or path.parent.is_dir() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(name)):
        raise SegfastError(f"{path} does not exist.")
    return _download(str(name))


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download  # slow to import
    from huggingface_hub.errors import EntryNotFoundError

    def fetch(file: str) -> Path | None:
        try:
            return Path(hf_hub_download(repository, file))
        except EntryNotFoundError:  # the repository has no such file, or cannot be reached
            return None

    try:
        weights = fetch("config.json") and next(filter(None, map(fetch, WEIGHT_NAMES)), None)
        if weights:
            fetch("preprocessor_config.json")
            return weights
        cause = "it cannot be reached, or holds no weights"
    except Exception as error:  # the client's errors have no common base
        cause = str(error).strip().splitlines()[0]
    raise SegfastError(f"{repository} is no local path, and was not got from the Hugging Face hub: {cause}.")


def read_foreign(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors in another project's file, and whatever it and its neighbours say about them."""
    try:
        with torch.serialization.safe_globals(_NUMPY_SCALARS):
            content: Any = (
                load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
            )
    except OSError:
        raise
    except Exception as error:  # unpickling a stray file can raise anything
        with path.open("rb") as file:
            start = file.read(64).lstrip()
        if start.startswith((b"<", b"version https://git-lfs")):
            raise SegfastError(
                f"{path} is an HTML page or a Git LFS pointer, not weights. Download it again."
            ) from None
        raise SegfastError(f"{path} is cut short, is no checkpoint, or holds objects other than tensors.") from error
    if not isinstance(content, dict):
        raise SegfastError(f"{path} holds a {type(content).__name__}, not named tensors.")

    description = dict(content.get("meta") or {})
    if path.name in WEIGHT_NAMES:
        for neighbour in filter(Path.is_file, map(path.with_name, DESCRIPTION_NAMES)):
            try:
                description |= json.loads(read_text(neighbour))
            except json.JSONDecodeError as error:
                raise SegfastError(f"{neighbour} is not JSON: {error}.") from None
    named = content.get("state_dict") or content.get("model") or content
    return {name: value for name, value in named.items() if isinstance(value, Tensor)}, description
