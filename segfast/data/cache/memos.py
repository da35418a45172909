"""Small findings about a whole dataset, kept until one of its files changes."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ...errors import SegfastError
from ...files import replacing
from ..dataset import Dataset
from ..excerpts import Source, file_of
from .store import UNUSABLE, digest, make_store, read_checked, stamp_of, store_folder, with_checksum


def remembered(dataset: Dataset, subject: str, sources: Iterable[Source], find: Callable[[], Any]) -> Any:
    """What `find` gives, which must fit in JSON and depend only on `sources`."""
    if dataset.cache is None:
        return find()
    folder = store_folder(dataset.cache, dataset, "memos")
    path = folder / f"{digest(f'{dataset.split} {subject}')}.memo"
    stamp = digest(json.dumps([(str(file), stamp_of(file)) for file in dict.fromkeys(map(file_of, sources))]))
    with suppress(*UNUSABLE), path.open("rb") as file:
        if (memo := read_checked(file))["stamp"] == stamp:
            os.utime(folder)
            return memo["found"]
    found = find()
    with suppress(OSError, SegfastError):  # filling the cache says so, if it cannot be written
        make_store(folder, dataset.root)
        with replacing(path) as partial:
            partial.write_bytes(with_checksum({"stamp": stamp, "found": found}))
    return found
