"""A results file: one machine, the commands run on it, and an entry for each part and test."""

import json
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).with_name("results")
FORMAT = "segfast-report-1"
OURS = "segfast"  # its variants are named "segfast, ...", and every other contender is a rival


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

    def cases(self, table):
        """{case: {contender: figures}}, from the tests that passed."""
        return by_table(entry for entry in self.tests.values() if entry["outcome"] == "passed").get(table, {})

    def case(self, table, start):
        """The contenders of the first case whose name begins so. Raises KeyError if there is none."""
        for name, contenders in self.cases(table).items():
            if name.startswith(start):
                return contenders
        raise KeyError(start)


def by_table(entries):
    grouped = {}
    for entry in entries:
        if "table" in entry:
            grouped.setdefault(entry["table"], {}).setdefault(entry["case"], {})[entry["contender"]] = entry
    return grouped


def rivals_of(contenders):
    return [name for name in contenders if not name.startswith(OURS)]


def speedup(contenders, *rivals):
    """Ours over the fastest of these rivals, or of all. Raises KeyError if either side is missing."""
    if not (names := rivals or rivals_of(contenders)):
        raise KeyError("no rival")
    return min(contenders[name]["seconds"] for name in names) / contenders[OURS]["seconds"]


def read(path):
    """None for a file of another kind."""
    content = json.loads(Path(path).read_text("utf-8"))
    return Report(**content) if isinstance(content, dict) and content.pop("format", None) == FORMAT else None


def write(report, path):
    """An entry a line, so that measuring a few again changes a few lines. No kill leaves half a file."""
    sections = [f'"format": "{FORMAT}"']
    for name, entries in vars(report).items():
        lines = (json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in entries.items())
        sections.append(f'"{name}": {{\n' + ",\n".join(lines) + "\n}")
    partial = path.with_suffix(".partial")
    partial.write_text("{\n" + ",\n".join(sections) + "\n}\n", "utf-8")
    partial.replace(path)


def published():
    return list(filter(None, map(read, sorted(FOLDER.glob("*.json")))))
