"""Write a sweep's fastest tiles into the kernels' table: `python -m benchmarks.tiles RESULTS.json [TABLE.py]`."""

import ast
import json
import sys
from pathlib import Path

from benchmarks import results
from benchmarks.suites import TILE_TABLE

CURRENT = "current"
LEAST_GAIN = 1.02  # a smaller one may be noise
LINE_LENGTH = 120


def neighbours(tile):
    """The tile, and those one change away: a setting halved or doubled, or a size doubled with the warps."""
    found = {CURRENT: tile}
    for name, value in tile.items():
        more, less = (value + 1, value - 1) if name == "num_stages" else (2 * value, value // 2)
        found[f"more_{name}"] = tile | {name: more}
        found[f"less_{name}"] = tile | {name: max(1, less)}
        if not name.startswith("num_"):
            found[f"more_{name}_and_warps"] = tile | {name: more, "num_warps": 2 * tile["num_warps"]}
    return found


def winners(report):
    """{architecture: {kernel: tile}}, of the candidates that gave the right result and clearly beat the current one."""
    found = {}
    for kernel, candidates in report.cases("tiles").items():
        if current := candidates.get(CURRENT):
            best = min((each for each in candidates.values() if each["run"] == current["run"]), key=_seconds)
            if _seconds(current) > LEAST_GAIN * _seconds(best):
                found.setdefault(best["architecture"], {})[kernel] = best["tile"]
    return found


def rewrite(path, changes):
    head, equals, literal = path.read_text("utf-8").partition(" = {")
    table, lines = ast.literal_eval("{" + literal), []
    for architecture in table | changes:
        entries = table.get(architecture, {}) | changes.get(architecture, {})
        rows = (_entry(kernel, tile) for kernel, tile in entries.items())
        lines += [f'    "{architecture}": {{\n', *rows, "    },\n"]
    path.write_text(f"{head}{equals}\n{''.join(lines)}}}\n", "utf-8")


def main(results_path, table=TILE_TABLE):
    report = results.read(results_path)
    if report.machine["rehearsal"] and Path(table).samefile(TILE_TABLE):
        sys.exit("A rehearsal's times say nothing about tiles. Name a copy of the table.")
    rewrite(Path(table), winners(report))


def _entry(kernel, tile):
    """As the formatter would write it: on one line if that fits."""
    if len(line := f'        "{kernel}": {json.dumps(tile)},') <= LINE_LENGTH:
        return line + "\n"
    settings = "".join(f'            "{name}": {value},\n' for name, value in tile.items())
    return f'        "{kernel}": {{\n{settings}        }},\n'


def _seconds(figures):
    return figures["seconds"]


if __name__ == "__main__":
    main(*sys.argv[1:])
