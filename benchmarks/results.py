"""A results file: one machine, the commands run on it, and an entry for each part and test."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

FOLDER = Path(__file__).with_name("results")
FORMAT = "segfast-report-2"
OURS = "segfast"  # its variants are named "segfast, ...", and every other contender is a rival
LEAST_DIFFERENCE = 0.05


@dataclass(frozen=True)
class Report:
    machine: dict
    runs: dict
    parts: dict
    tests: dict

    @property
    def title(self):
        """The hardware, and the precision that --fused takes on it."""
        return f"{self.machine['hardware']}, {self.machine['precision']}"

    @cached_property
    def tables(self):
        return by_table(entry for entry in self.tests.values() if entry["outcome"] == "passed")

    def cases(self, table):
        """{case: {contender: figures}}, from the tests that passed."""
        return self.tables.get(table, {})

    def case(self, table, start):
        """The contenders of the first case whose name begins so. Raises KeyError if there is none."""
        for name, contenders in self.cases(table).items():
            if name.startswith(start):
                return contenders
        raise KeyError(start)


def by_table(entries):
    """Where two tests ran one case, as with and without the compilers, the figures are from the larger field."""
    grouped = {}
    for entry in entries:
        field = entry.get("measurements", ())
        for each in field:
            contenders = grouped.setdefault(each["table"], {}).setdefault(each["case"], {})
            if len(field) >= contenders.get(each["contender"], {}).get("field", 0):
                contenders[each["contender"]] = each | {"run": entry.get("run"), "field": len(field)}
    return grouped


def rivals_of(contenders):
    return [name for name in contenders if not name.startswith(OURS)]


def strongest(contenders, *rivals):
    """The fastest of these rivals, or of all. Raises KeyError if there is none."""
    if not (names := rivals or rivals_of(contenders)):
        raise KeyError("no rival")
    return min((contenders[name] for name in names), key=lambda figures: figures["seconds"])


def ratio(ours, theirs):
    """Their time over ours. It is exactly 1, a tie, where the spreads overlap or the times are within 5%."""
    (our_least, our_most), (their_least, their_most) = (x.get("spread", [x["seconds"]] * 2) for x in (ours, theirs))
    found = theirs["seconds"] / ours["seconds"]
    return 1 if (our_least <= their_most and their_least <= our_most) or abs(found - 1) < LEAST_DIFFERENCE else found


def speedup(contenders, *rivals):
    return ratio(contenders[OURS], strongest(contenders, *rivals))


def read(path):
    """None for a file of another kind."""
    content = json.loads(Path(path).read_text("utf-8"))
    return Report(**content) if isinstance(content, dict) and content.pop("format", None) == FORMAT else None


def write(report, path):
    """An entry a line, so that measuring a few again changes a few lines. No kill leaves half a file."""
    sections = [f'"format": "{FORMAT}"']
    for name, entries in asdict(report).items():
        lines = (json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in entries.items())
        sections.append(f'"{name}": {{\n' + ",\n".join(lines) + "\n}")
    partial = path.with_suffix(".partial")
    partial.write_text("{\n" + ",\n".join(sections) + "\n}\n", "utf-8")
    partial.replace(path)


def published():
    return list(filter(None, map(read, sorted(FOLDER.glob("*.json")))))
