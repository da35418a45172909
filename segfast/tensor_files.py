"""Versioned safetensors files, the container of everything that segfast stores."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .errors import SegfastError
from .files import replacing


@dataclass(frozen=True)
class TensorFormat:
    name: str
    version: int

    def write(self, path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
        dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        with replacing(path, durable=True) as partial:
            try:
                save_file(dense, partial, {"format": self.name, "version": str(self.version), **metadata})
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
            metadata = file.metadata()
            if int(metadata["version"]) > self.version:
                raise SegfastError(f"{path} was written by a later segfast. Upgrade to open it.")
            # Cloned, so that nothing keeps a mapping of a file that a run may replace.
            return {name: file.get_tensor(name).clone() for name in filter(keep, file.keys())}, metadata
