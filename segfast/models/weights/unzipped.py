"""`torch.save`'s older, unzipped format, in which OpenMMLab publishes. PyTorch reads it only by running what it names.

It is five pickles: a magic number, a version, the system, the content, and the keys of its storages. Each storage
then follows, as a count of elements and their bytes.
"""

import pickle
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

_DTYPES = {
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "ShortStorage": torch.int16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
}


@dataclass
class _View:
    """Only a description, so that no pickle ever has a tensor in its hands."""

    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, stand_in: type, dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="utf-8")
        self.stand_in, self.dtypes = stand_in, dtypes

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch", _ if name in _DTYPES:
                return _DTYPES[name]
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *arguments: _View(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
        return self.stand_in

    def persistent_load(self, saved: Any) -> str:
        match saved:
            case "storage", torch.dtype() as dtype, str(key), _, _, None:
                self.dtypes[key] = dtype
                return key
        raise pickle.UnpicklingError("it refers to something other than a whole storage")


def load(path: Path, stand_in: type) -> Any:
    """Each class or function that is no part of a tensor becomes `stand_in`."""
    dtypes: dict[str, torch.dtype] = {}
    with path.open("rb") as file:
        pickles = (_Unpickler(file, stand_in, dtypes).load() for _ in range(5))
        if next(pickles) != torch.serialization.MAGIC_NUMBER:
            raise pickle.UnpicklingError("PyTorch did not write it")
        _, _, content, keys = pickles
        storages = {key: _storage(file, dtypes[key], path.stat().st_size) for key in keys}
    return tree_map_only(_View, lambda x: storages[x.key].as_strided(x.shape, x.strides, x.offset), content)


def _storage(file: BinaryIO, dtype: torch.dtype, file_size: int) -> Tensor:
    size = int.from_bytes(file.read(8), "little") * dtype.itemsize
    if file.tell() + size > file_size:
        raise EOFError
    return torch.frombuffer(bytearray(file.read(size)), dtype=dtype) if size else torch.empty(0, dtype=dtype)
