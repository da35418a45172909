"""A run's record: all that it resolved and chose, so that resuming depends on no default and no other file."""

import hashlib
import os
import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ..errors import SegfastError
from ..files import DIGEST_LENGTH, file_digest
from ..models.weights import sources
from ..options import parsed, path, spelled
from .recipes import COMMON_OPTIONS, OPTIONS

FORMAT, VERSION = "segfast-run", 2
FRAMES_FORMAT = "segfast-frames"  # part of a run, with the same version
# A run may resume with other values of these, since they leave its maths alone.
MAY_CHANGE = (
    *("out", "val", "device", "workers", "cache", "deterministic", "order"),
    *("log_every", "save_every", "val_every", "picture_every"),
)
MAY_DIFFER_BETWEEN_RANKS = ("device", "workers", "cache")
DATA = ("source", "target", "classes")  # compared by what they hold, wherever they lie
FILES = ("init", "style")  # likewise, while they exist
DERIVED = ("scaling", "rare_class_share", "head_lr_factor", "layer_decay", "warm_up")  # and every method's options


@dataclass(frozen=True)
class Record:
    options: dict[str, Any]  # as resolved
    given: list[str]  # the names of those that the user gave
    digests: dict[str, str] = field(default_factory=dict)  # of the files among them
    method: str = ""  # a description of a method that no recipe made
    choices: dict[str, Any] = field(default_factory=dict)  # the number of processes, precision, order and paths

    @staticmethod
    def from_json(content: dict[str, Any]) -> "Record":
        options = {name: OPTIONS[name].default for name in content["options"]} | parsed(OPTIONS, content["options"])
        return Record(options, *(content[name] for name in ("given", "digests", "method", "choices")))

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "version": VERSION, **asdict(self), "options": as_text(self.options)}

    def as_settings(self) -> str:
        """A settings file. Values that followed from others are comments, so they follow again when those change."""
        lines = []
        for name, value in as_text(self.options).items():
            is_derived = self.given and name not in self.given and (name in DERIVED or name not in COMMON_OPTIONS)
            text = "" if value is None else yaml.safe_dump({name: value}, allow_unicode=True)
            lines.append(textwrap.indent(text, "# ") if is_derived else text)
        return "".join(lines)

    def decided(self) -> dict[str, Any]:
        """What the run decided for itself. What its user decided, they must say again."""
        return {name: value for name, value in self.options.items() if name not in (*self.given, *MAY_CHANGE, *DATA)}

    def check_same(self, options: Mapping[str, Any], root: Path) -> None:
        for name, value in options.items():
            if name not in (*MAY_CHANGE, *DATA) and (difference := self._difference(name, value)):
                raise other_run(root, difference)

    def _difference(self, name: str, value: Any) -> str | None:
        if name == "bands" and name not in self.options:  # an earlier release took the first ones, and did not ask
            return None
        earlier = self.options.get(name, OPTIONS[name].default)
        if name in self.digests:
            if digest := digest_of(value):
                return None if digest == self.digests[name] else f"another {spelled(name)} than this one now is"
            if earlier is None:
                return f"{spelled(name)} given as a model"
        is_gone = name in FILES and isinstance(value, str) and str(path(value)) == earlier  # and so was left relative
        return None if value == earlier or is_gone else f"{spelled(name)} {_shown(earlier)}, not {_shown(value)}"


def other_run(root: Path, difference: str) -> SegfastError:
    return SegfastError(
        f"{root} holds a run with {difference}. Choose another --out, or repeat its settings to resume it."
    )


def as_text(options: Mapping[str, Any]) -> dict[str, Any]:
    """For JSON and YAML. A model or a dataset that only Python can name becomes None."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            values = list(map(plain, value))
            return values if values and None not in values else None
        return os.fspath(value) if isinstance(value, Path) else value if isinstance(value, str | int | float) else None

    written = {name: plain(value) for name, value in options.items()}
    return written | {
        name: written[name][0] for name in ("source", "target", "val") if len(written.get(name) or ()) == 1
    }


def digest_of(value: Any) -> str | None:
    """Of a model, or of the file that names one or a style. None for a keyword, a hub name or a file that is gone."""
    if hasattr(value, "state_dict"):
        digest = hashlib.sha256()
        for tensor in value.state_dict().values():
            digest.update(tensor.float().numpy(force=True).tobytes())
        return digest.hexdigest()[:DIGEST_LENGTH]
    if not value or not Path(value).is_absolute():
        return None
    files = [Path(value), *(Path(value, name) for name in sources.WEIGHT_NAMES)]
    return next((file_digest(file) for file in files if file.is_file()), None)


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "unset"
    return "unset" if value is None else str(value) if isinstance(value, str | int | float) else "a model"
