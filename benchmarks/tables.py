"""Print every measured table, or the named ones, for each machine: `python -m benchmarks.tables [NAME ...]`."""

import argparse
import math
from collections import Counter
from functools import partial

from benchmarks import results
from benchmarks.results import OURS, ratio, rivals_of, speedup, strongest

NOT_MEASURED = "Not measured"


def tables(reports):
    return {name: for_each_machine(reports, render) for name, render in RENDERERS.items()}


def markdown(header, rows, text_columns=1):
    if not (rows := list(rows)):
        return ""
    rule = ["---" if index < text_columns else "--:" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def figure(value, digits=3):
    """To this many significant digits, with no exponent."""
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def duration(seconds):
    unit, size = next((each for each in (("s", 1), ("ms", 1e-3)) if seconds >= each[1]), ("µs", 1e-6))
    return f"{figure(seconds / size)} {unit}"


def times(speed):
    return "tie" if speed == 1 else f"{figure(speed, 2)}×"


def with_spread(figures):
    if "spread" not in figures:
        return duration(figures["seconds"])
    least, most = figures["spread"]
    return f"{duration(figures['seconds'])} ± {(most - least) / 2 / figures['seconds']:.0%}"


def cell(compute, *arguments, otherwise=""):
    """A figure that the results lack leaves a gap."""
    try:
        return compute(*arguments)
    except KeyError:
        return otherwise


def ratios(cases, columns=None):
    """A row for each of our contenders, with its speed over each rival. `columns` are functions of (ours, all)."""
    rivals = dict.fromkeys(name for contenders in cases.values() for name in rivals_of(contenders))
    columns = {f"Over {rival}": partial(_over, rival) for rival in rivals} | (columns or {})
    rows = (
        [case + name.removeprefix(OURS), with_spread(ours), *(cell(f, ours, found) for f in columns.values())]
        for case, found in cases.items()
        for name, ours in found.items()
        if name.startswith(OURS)
    )
    return markdown(["Case", "segfast", *columns], rows)


def technique_times(report):
    """{technique: seconds}, in the order in which they add up."""
    contenders = next(iter(report.cases("techniques").values()), {})
    last = "+ the remaining kernels: `--fused`" if report.machine["gpu"] else "+ PyTorch's quickest forms: `--fused`"
    return {last if name == OURS else name.removeprefix(f"{OURS}, "): x["seconds"] for name, x in contenders.items()}


def repaying_step(fused, plain):
    """The first step by whose end --fused is ahead for good."""
    if (gain := plain["seconds"] - fused["seconds"]) <= 0:
        return "never"
    return f"{1 + max(0, math.ceil((fused['start_seconds'] - plain['start_seconds']) / gain)):,}"


def share_of_matrix_rate(report, case, ours):
    """A case's name ends in its precision."""
    return f"{_product_seconds(report, ours, case.split()[-1]) / ours['seconds']:.0%}"


def share_of_products(report, case):
    """Of a step on one core, what its products would take at the machine's best rate."""
    seconds = _product_seconds(report, report.cases("products")[case]["counted"], "fp32")
    return f"{seconds / report.cases('one-core')[case][OURS]['seconds']:.0%}"


def losses(report):
    """How many cases had a rival, how many of them were ties, and a row for each that we lost, the worst first."""
    raced = [
        (speedup(found), table, case, found)
        for table, cases in report.tables.items()
        for case, found in cases.items()
        if OURS in found and rivals_of(found)
    ]
    lost = sorted((each for each in raced if each[0] < 1), key=lambda each: each[0])
    rows = [[table, case, strongest(found)["contender"], times(speed)] for speed, table, case, found in lost]
    return len(raced), sum(speed == 1 for speed, *_ in raced), rows


def for_each_machine(reports, render):
    gpus_first = sorted(reports, key=lambda report: not report.machine["gpu"])
    sections = [f"**{each.title}**\n\n{table}" for each in gpus_first if (table := render(each))]
    return "\n\n".join(sections) or f"{NOT_MEASURED}."


def _over(rival, ours, contenders):
    return times(ratio(ours, contenders[rival]))


def _of(name, show=figure, contender=None):
    return lambda ours, contenders: show((contenders[contender] if contender else ours)[name])


def _plainly(table, **columns):
    return lambda report: ratios(report.cases(table), columns)


def _product_seconds(report, ours, precision):
    product = report.cases("ceilings")[f"matrix product, {precision}"][OURS]
    return product["seconds"] * ours["flops"] / product["flops"]


def _with_roofline(table, report):
    def share(ours, _):
        copy = report.case("ceilings", "copy")[OURS]
        moving = copy["seconds"] * ours["bytes"] / copy["bytes"]
        return f"{max(moving, _product_seconds(report, ours, report.machine['precision'])) / ours['seconds']:.0%}"

    return ratios(report.cases(table), {"Of roofline": share} if report.machine["gpu"] else {})


def _with_matrix_rate(table, report):
    column = {"Of the matrix rate": lambda ours, _: share_of_matrix_rate(report, ours["case"], ours)}
    return ratios(report.cases(table), column | PEAK)


def _ceilings(report):
    rows = []
    for name, found in report.cases("ceilings").items():
        work, unit = ("bytes", "GB/s") if name == "copy" else ("flops", "GFLOP/s")
        rows.append([name, f"{figure(found[OURS][work] / found[OURS]['seconds'] / 1e9)} {unit}"])
    return markdown(["Ceiling", "Rate"], rows)


def _steps(report):
    reserved = {"Reserved GB": _of("reserved_gigabytes")} if report.machine["gpu"] else {}
    return ratios(report.cases("steps"), PEAK | reserved | PLAINS_PEAK)


def _techniques(report):
    found, rows = next(iter(report.cases("techniques").values()), {}), []
    for name, now, before in zip(technique_times(report), found.values(), [None, *found.values()], strict=False):
        over_plain = cell(_over, "plain", now, found) if before else ""
        rows.append([name, with_spread(now), over_plain, times(ratio(now, before)) if before else ""])
    return markdown([next(iter(report.cases("techniques")), ""), "Step", "Over plain", "Over the row above"], rows)


def _counts(report):
    names = {"launches": "Launches", "gigabytes_touched": "GB touched", "peak_gigabytes": "Peak GB"}
    rows = ([case, *(figure(x["counted"][name]) for name in names)] for case, x in report.cases("counts").items())
    return markdown(["Counted, not timed", *names.values()], rows)


def _products(report):
    rows = ([case, figure(x["counted"]["flops"] / 1e9)] for case, x in report.cases("products").items())
    return markdown(["Counted, not timed", "GFLOP in products"], rows)


def _wide_ops(report):
    """An op a row. Each job after the first is named by how it differs."""
    cells = {tuple(case.split(", ", 1)): found for case, found in report.cases("wide-ops").items()}
    ops, jobs = (list(dict.fromkeys(key[index] for key in cells)) for index in (0, 1))
    names = [", ".join(part for part in job.split(", ") if part not in jobs[0].split(", ")) or job for job in jobs]

    def both(op, job):
        return f"{duration(cells[op, job][OURS]['seconds'])}, {times(speedup(cells[op, job]))}"

    return markdown(["Op", *names], ([op, *(cell(both, op, job) for job in jobs)] for op in ops))


def _losses(report):
    return markdown(["Table", "Case", "Faster", "Ratio"], losses(report)[2], 3)


def _machine(report):
    standing = {entry.get("run") for entry in report.tests.values()}  # later runs may have replaced all of another's

    def all_of(name):
        return ", ".join(
            dict.fromkeys(run[name] for key, run in report.runs.items() if key in standing and name in run)
        )

    facts = {name: all_of(name) for name in ("commit", "python", "torch", "triton", "timm", "transformers")}
    described = "; ".join(f"{name} {value}" for name, value in facts.items() if value)
    outcomes = Counter(entry["outcome"] for entry in report.tests.values())
    lines = [f"Threads: {report.machine['threads']}; {described}."]
    lines.append(f"Tests and benchmarks: {', '.join(f'{count} {name}' for name, count in outcomes.items())}.")
    troubles = {f"Part: {name}": x for name, x in report.parts.items()} | {f"`{n}`": x for n, x in report.tests.items()}
    rows = ([name, x["outcome"]] for name, x in troubles.items() if x["outcome"] not in ("passed", "skipped"))
    return "\n".join([*lines, "", markdown(["What", "Outcome"], rows, 2)]).strip()


PEAK = {"Peak GB": _of("peak_gigabytes")}
PLAINS_PEAK = {"Plain's peak GB": _of("peak_gigabytes", contender="plain")}
START = {
    "To the first step": _of("start_seconds", duration),
    "Plain's": _of("start_seconds", duration, "plain"),
    "Repaid by step": lambda ours, contenders: repaying_step(ours, contenders["plain"]),
}
RENDERERS = {
    "machines": _machine,
    "losses": _losses,
    "steps": _steps,
    "techniques": _techniques,
    "counts": _counts,
    "products": _products,
    "ceilings": _ceilings,
    "wide-ops": _wide_ops,
    **{table: partial(_with_roofline, table) for table in ("attention", "layers", "amplitude")},
    **{table: partial(_with_matrix_rate, table) for table in ("inference", "peer-steps")},
    **{table: _plainly(table) for table in ("tuned-steps", "commands", "loader", "help", "host-time")},
    **{table: _plainly(table) for table in ("compiled-ops", "compiled-amplitude")},
    **{table: _plainly(table) for table in ("wide-amplitude", "wide-commands", "export")},
    "one-core": _plainly("one-core", **PEAK, **PLAINS_PEAK),
    "wide-training": _plainly("wide-training", **PEAK, **PLAINS_PEAK),
    "wide-inference": _plainly("wide-inference", **PEAK),
    "start": _plainly("start", **START),
    "saving": _plainly("saving", **{"Training waits": _of("pause_seconds", duration)}),
    "many-files": _plainly("many-files", **{"A frame": lambda x, _: duration(x["seconds"] / x["frames"])}, **PEAK),
    "onnxruntime": _plainly(
        "onnxruntime",
        Exporting=_of("export_seconds", duration),
        **{"With torch.onnx": _of("export_seconds", duration, "torch.onnx")},
    ),
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.tables", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(RENDERERS))
    names = parser.parse_args().names
    if unknown := set(names) - set(RENDERERS):
        parser.error(f"there is no table {min(unknown)}. The tables are: {', '.join(RENDERERS)}")
    found = tables(results.published())
    print("\n\n".join(f"## {name}\n\n{found[name]}" for name in names or found))


if __name__ == "__main__":
    main()
