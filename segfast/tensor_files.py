"""Versioned safetensors files, the container of everything that segfast stores."""

import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .errors import SegfastError
from .files import replacing

CHECKSUM = "checksum"  # among the metadata. Files from before 0.3.0 have none


class DamagedFileError(SegfastError):
    """A file of ours whose content is not what was written."""


@dataclass(frozen=True)
class TensorFormat:
    name: str
    version: int

    def write(self, path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
        dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        metadata = {"format": self.name, "version": str(self.version), **metadata}
        metadata[CHECKSUM] = _checksum(metadata, sorted(dense.items()))
        with replacing(path, durable=True) as partial:
            try:
                save_file(dense, partial, metadata)
            except SafetensorError as error:  # what it makes of a full disk
                raise OSError(f"{path} was not written: {str(error).rpartition('error: ')[2]}") from error

    def holds(self, path: Path) -> bool:
        try:
            with safe_open(path, "pt") as file:
                return (file.metadata() or {}).get("format") == self.name
        except SafetensorError:
            return False

    def read(
        self, path: Path, keep: Callable[[str], bool] = lambda name: True
    ) -> tuple[dict[str, Tensor], dict[str, str]]:
        if not path.is_file() or not self.holds(path):
            raise SegfastError(
                f"{path} is not a whole {self.name} file." if path.exists() else f"{path} does not exist."
            )
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata(), sorted(file.keys())
            version = metadata.get("version", "")
            if version.isdecimal() and int(version) > self.version:
                raise SegfastError(f"{path} was written by a later segfast. Upgrade to open it.")
            tensors = ((name, file.get_tensor(name)) for name in names)
            if not version.isdecimal() or (CHECKSUM in metadata and metadata[CHECKSUM] != _checksum(metadata, tensors)):
                raise DamagedFileError(f"{path} is damaged: it is not as it was written. Put back a copy of it.")
            # Cloned, so that nothing keeps a mapping of a file that a run may replace.
            return {name: file.get_tensor(name).clone() for name in filter(keep, names)}, metadata


def _checksum(metadata: dict[str, str], tensors: Iterable[tuple[str, Tensor]]) -> str:
    """CRC-32 of the other metadata, and of each tensor's name, dtype, shape and bytes."""
    crc = zlib.crc32(json.dumps(sorted(item for item in metadata.items() if item[0] != CHECKSUM)).encode())
    for name, tensor in tensors:
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        if tensor.numel():
            crc = zlib.crc32(tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
