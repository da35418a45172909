"""Read another project's file of tensors, without running anything that it names."""

import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from ...errors import SegfastError
from . import unzipped


class _Inert:
    """Stands in for each class and function that a restricted unpickler does not trust.

    Training checkpoints keep logs, scores and settings in such objects. None is needed, so none is imported or built.
    """

    def __new__(cls, *arguments: object) -> Any:
        # An object that starts empty may be a mapping, and the unpickler sets items only on dicts that it knows.
        return super().__new__(cls) if arguments else OrderedDict()

    def __setstate__(self, state: object) -> None:
        pass


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, which may still be mapped from the file, and the `meta` that OpenMMLab's trainers add."""
    with path.open("rb") as file:
        start = file.read(64).lstrip()
    try:
        content: Any = (
            load_file(path) if path.suffix == ".safetensors" else _unpickle(path, zipped=start.startswith(b"PK"))
        )
    except Exception as error:  # unpickling a stray file can raise anything
        if start.startswith((b"<", b"version https://git-lfs")):
            raise SegfastError(
                f"{path} is an HTML page or a Git LFS pointer, not weights. Download it again."
            ) from None
        raise SegfastError(
            f"{path} is cut short, is no checkpoint, or holds objects other than tensors that cannot be skipped. "
            "Download or unpack it again, or save only the model's state_dict()."
        ) from error
    if not isinstance(content, dict):
        raise SegfastError(f"{path} holds a {type(content).__name__}, not named tensors.")

    wrapped = (content.get(key) for key in ("state_dict", "model_state_dict", "model"))
    named = next((each for each in wrapped if isinstance(each, dict)), content)
    if "_modules" in getattr(named, "__dict__", ()):
        raise SegfastError(f"{path} is a whole pickled model, which only its own code can open. Save its state_dict().")
    tensors = {str(name): value.detach() for name, value in named.items() if isinstance(value, Tensor)}
    return tensors, meta if isinstance(meta := content.get("meta"), dict) else {}


def _unpickle(path: Path, zipped: bool) -> Any:
    if not zipped:
        return unzipped.load(path, _Inert)
    untrusted = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(_Inert, name) for name in untrusted]):
        # Mapped, so that a training checkpoint's teacher and optimiser are never read.
        return torch.load(path, "cpu", weights_only=True, mmap=_is_uncompressed(path))


def _is_uncompressed(path: Path) -> bool:
    """As PyTorch writes it. One that was unpacked and zipped again cannot be mapped."""
    with zipfile.ZipFile(path) as archive:
        return all(entry.compress_type == zipfile.ZIP_STORED for entry in archive.infolist())
