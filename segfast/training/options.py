"""The options of one run, on their way from the user to the configs of its parts."""

import copy
import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ..errors import SegfastError
from ..options import Config, declared, parsed, path, read_options, spelled
from .callbacks import Callback, checked
from .distributed import Ranks
from .recipes import COMMON_OPTIONS, OPTIONS, RECIPES, defaults_of
from .record import FILES, MAY_DIFFER_BETWEEN_RANKS, Record, as_text, digest_of, other_run
from .run_folder import RunFolder


class Options:
    """The keywords are the options of `segfast train`.

    An option's value is the first there is of these: what was given, what the run that is being resumed decided, a
    recipe's default, and its config's own. Each value that a part reads is noted, and goes into the run's record.
    """

    def __init__(self, *, callbacks: Sequence[Callback] = (), **given: Any) -> None:
        self.callbacks = checked(callbacks)  # for every Trainer that is made from these options
        file = given.pop("config", None)
        from_file, direct = read_options(OPTIONS, path(file)) if file else {}, parsed(OPTIONS, given)
        self.given = from_file | direct
        # A file may spell out defaults that its recipe has no use for.
        self._idle = {name for name in from_file.keys() - direct if from_file[name] in defaults_of(name)}
        self._defaults: dict[str, Any] = {}
        self.has_recipe = False  # or else the caller brings a method
        self._begin()

    def _begin(self) -> None:
        self.resolved: dict[str, Any] = {}
        self.earlier: Record | None = RunFolder(self.given["out"]).resumable() if "out" in self.given else None
        self._kept = self.earlier.decided() if self.earlier else {}

    def changed(self, without: Collection[str] = (), **given: Any) -> "Options":
        """For another run, such as a stage of this one. Nothing in it has been read yet."""
        other = copy.copy(self)
        other.given, other._defaults = (
            {name: value for name, value in each.items() if name not in without}
            for each in (self.given, self._defaults)
        )
        other.given |= parsed(OPTIONS, given)
        other._begin()
        return other

    def default(self, **values: Any) -> None:
        """Of several defaults for one option, the first holds."""
        self._defaults = parsed(OPTIONS, values) | self._defaults

    def settle(self, **values: Any) -> None:
        """What has turned out to be so, whatever the defaults were."""
        self._defaults |= values

    def peek(self, name: str, default: Any = None) -> Any:
        """The value as far as it is decided, without counting as a use of it."""
        for values in (self.given, self._kept, self._defaults):
            if name in values:
                return values[name]
        return OPTIONS[name].default if default is None else default

    def __getitem__(self, name: str) -> Any:
        self.resolved[name] = self.peek(name)
        return self.resolved[name]

    def config[C: Config](self, kind: type[C], unused: Collection[str] = ()) -> C:
        """The fields in `unused` keep their defaults, since this run has no use for them."""
        fields = [field for field in dataclasses.fields(kind) if field.name not in unused]
        values = {field.name: self.peek(field.name, field.default) for field in fields}
        self.resolved |= values
        return kind(**values)

    def require(self, name: str, remedy: str) -> None:
        if not self.peek(name):
            raise SegfastError(f"{self.peek('recipe')} needs {spelled(name)}. {remedy}")

    def require_colour_only(self) -> None:
        if self.peek("fusion") != "none":
            raise SegfastError(f"{self.peek('recipe')} takes colour only. For depth, use --recipe misfit.")

    def take_recipe(self) -> str:
        """Its name. Another recipe's options are refused now, before any file is opened."""
        recipe, self.has_recipe = self["recipe"], True
        for name in sorted(self.given.keys() - self._idle - COMMON_OPTIONS.keys()):
            readers = [each for each, found in RECIPES.items() if name in declared(*found.configs)]
            if recipe not in readers:
                raise SegfastError(f"{spelled(name)} belongs to {', '.join(readers)}, not {recipe}.")
        return recipe

    def check_all_read(self) -> None:
        """A target that exists may go unused, so that one line of data options serves a whole table of runs."""
        for name in [name for name in self.given if name not in self.resolved and name not in self._idle]:
            if name != "target":
                raise SegfastError(f"Nothing in this run reads {spelled(name)}. Leave it out.")
            for folder in self.given[name]:
                if isinstance(folder, Path) and not folder.exists():
                    raise SegfastError(f"{folder} does not exist.")

    def check_same_on(self, ranks: Ranks) -> None:
        own = as_text({name: self.resolved.get(name, self.peek(name)) for name in OPTIONS})
        first, refusal = ranks.from_first(lambda: own), None
        for name in [name for name in own if own[name] != first[name] and name not in MAY_DIFFER_BETWEEN_RANKS][:1]:
            refusal = SegfastError(
                f"Rank {ranks.rank} has {spelled(name)} {own[name]}, not {first[name]} like rank 0. "
                "Give every machine the same command."
            )
        if error := ranks.any_error(refusal):
            raise error

    def record(self, method: str) -> Record:
        """Of the run, now that every option is resolved. It must be the run that is being resumed, if one is."""
        resolved = {name: self.resolved[name] for name in OPTIONS if name in self.resolved}
        if not self.earlier:
            digests = {name: digest for name in FILES if (digest := digest_of(self.given.get(name)))}
            return Record(resolved, [name for name in resolved if name in self.given], digests, method)
        if self.earlier.method != method:
            raise other_run(self.given["out"], "another method")
        self.earlier.check_same(resolved, self.given["out"])
        return dataclasses.replace(self.earlier, options=resolved)
