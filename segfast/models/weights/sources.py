"""From what a user calls a model to a file of tensors: a run, a file, a folder or a hub name."""

import re
from pathlib import Path

from ...errors import SegfastError, first_line
from .descriptions import CONFIG_NAME, PREPROCESSOR_NAME
from .storage import MODEL_NAME

WEIGHT_NAMES = (MODEL_NAME, "pytorch_model.bin")
WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")
HOW_TO_GET = (
    "Without a network, copy the model's files from huggingface.co on another machine, and give their folder as --init."
)

_DINOV2 = {"dinov2_s": "facebook/dinov2-small", "dinov2_b": "facebook/dinov2-base", "dinov2_l": "facebook/dinov2-large"}


def pretrained_repository(name: str) -> str | None:
    """Where the hub keeps the weights of one of our encoders, under any of its names."""
    if match := re.fullmatch(r"(?:nvidia/)?mit[_-](b[0-5])", name):
        return f"nvidia/mit-{match[1]}"
    if match := re.fullmatch(r"(?:timm/)?pvt_v2_(b[0-5])(?:\.in1k)?", name):
        return f"timm/pvt_v2_{match[1]}.in1k"
    return _DINOV2.get(name)


def timm_backbone(name: str | Path) -> str | None:
    """The NAME of timm/NAME, unless that is a local path or one of our encoders."""
    is_timms = str(name).startswith("timm/") and not Path(name).exists() and not pretrained_repository(str(name))
    return str(name).removeprefix("timm/") if is_timms else None


def locate(name: str | Path) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        for candidate in (path / file for file in WEIGHT_NAMES):
            if candidate.is_file():
                return candidate
        others = sorted(file.name for file in path.glob("[!.]*") if file.suffix in WEIGHT_SUFFIXES)
        remedy = f" Name one of its files, such as {others[-1]}." if others else ""
        raise SegfastError(f"{path} holds no {' or '.join(WEIGHT_NAMES)}.{remedy}")
    if repository := pretrained_repository(str(name)):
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
        weights = fetch(CONFIG_NAME) and next(filter(None, map(fetch, WEIGHT_NAMES)), None)
        if weights:
            fetch(PREPROCESSOR_NAME)
            return weights
        cause = "it cannot be reached, or holds no weights"
    except Exception as error:  # the client's errors have no common base
        cause = first_line(error)
    raise SegfastError(
        f"{repository} is no local path, and was not got from the Hugging Face hub: {cause}. {HOW_TO_GET}"
    )
