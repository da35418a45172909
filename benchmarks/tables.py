"""The measured tables of docs/performance.md, in Markdown, for each machine that has a results file."""

import math
from collections import Counter
from functools import partial

from benchmarks import results
from benchmarks.results import OURS, rivals_of, speedup

NOT_MEASURED = "Not measured"
TIE = 0.05


def tables(reports=None):
    reports = results.published() if reports is None else reports
    return {name: _for_each_machine(reports, render) for name, render in RENDERERS.items()}


def markdown(header, rows, text_columns=1):
    if not (rows := list(rows)):
        return ""
    rule = ["---" if index < text_columns else "--:" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def figure(value):
    """Three significant digits, and no exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def duration(seconds):
    unit, size = next((each for each in (("s", 1), ("ms", 1e-3)) if seconds >= each[1]), ("µs", 1e-6))
    return f"{figure(seconds / size)} {unit}"


def times(ratio):
    return f"{figure(ratio)}×"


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
        [case + name.removeprefix(OURS), duration(ours["seconds"]), *(cell(f, ours, found) for f in columns.values())]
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


def _for_each_machine(reports, render):
    gpus_first = sorted(reports, key=lambda report: not report.machine["gpu"])
    sections = [f"**{each.title}**\n\n{table}" for each in gpus_first if (table := render(each))]
    return "\n\n".join(sections) or f"{NOT_MEASURED}."


def _over(rival, ours, contenders):
    return times(contenders[rival]["seconds"] / ours["seconds"])


def _of(name, show=figure, contender=None):
    return lambda ours, contenders: show((contenders[contender] if contender else ours)[name])


def _plainly(table, **columns):
    return lambda report: ratios(report.cases(table), columns)


def _with_roofline(table, report):
    def share(ours, _):
        copy, product = (report.case("ceilings", name)[OURS] for name in ("copy", "matrix product"))
        moving = copy["seconds"] * ours["bytes"] / copy["bytes"]
        return f"{max(moving, product['seconds'] * ours['flops'] / product['flops']) / ours['seconds']:.0%}"

    return ratios(report.cases(table), {"Of roofline": share} if report.machine["gpu"] else {})


def _ceilings(report):
    units = {"copy": ("bytes", "GB/s"), "matrix product": ("flops", "GFLOP/s")}
    measured = ((name, found[OURS], *units[name]) for name, found in report.cases("ceilings").items())
    rows = ([name, f"{figure(x[work] / x['seconds'] / 1e9)} {unit}"] for name, x, work, unit in measured)
    return markdown(["Ceiling", "Rate"], rows)


def _steps(report):
    reserved = {"Reserved GB": _of("reserved_gigabytes")} if report.machine["gpu"] else {}
    return ratios(report.cases("steps"), PEAK | reserved | PLAINS_PEAK)


def _techniques(report):
    seconds, rows = technique_times(report), []
    for (name, now), before in zip(seconds.items(), [None, *seconds.values()], strict=False):
        over_plain = cell(lambda now=now: times(seconds["plain"] / now))
        rows.append([name, duration(now), over_plain, times(before / now) if before else ""])
    return markdown([next(iter(report.cases("techniques")), ""), "Step", "Over plain", "Over the row above"], rows)


def _counts(report):
    names = {"launches": "Launches", "gigabytes_touched": "GB touched", "peak_gigabytes": "Peak GB"}
    rows = ([case, *(figure(x["counted"][name]) for name in names)] for case, x in report.cases("counts").items())
    return markdown(["Counted, not timed", *names.values()], rows)


def _wide_ops(report):
    """An op a row. Each job after the first is named by how it differs."""
    cells = {tuple(case.split(", ", 1)): found for case, found in report.cases("wide-ops").items()}
    ops, jobs = (list(dict.fromkeys(key[index] for key in cells)) for index in (0, 1))
    names = [", ".join(part for part in job.split(", ") if part not in jobs[0].split(", ")) or job for job in jobs]

    def both(op, job):
        return f"{duration(cells[op, job][OURS]['seconds'])}, {times(speedup(cells[op, job]))}"

    return markdown(["Op", *names], ([op, *(cell(both, op, job) for job in jobs)] for op in ops))


def _losses(report):
    lost, compared = [], []
    for table in dict.fromkeys(entry["table"] for entry in report.tests.values() if "table" in entry):
        for case, contenders in report.cases(table).items():
            if OURS in contenders and (rivals := rivals_of(contenders)):
                compared.append(ratio := speedup(contenders))
                if ratio < 1 - TIE:
                    winner = min(rivals, key=lambda name, found=contenders: found[name]["seconds"])
                    lost.append((ratio, [table, case, winner, duration(contenders[OURS]["seconds"]), times(ratio)]))
    table = markdown(["Table", "Case", "Faster", "segfast", "Ratio"], (row for _, row in sorted(lost)), 3)
    ties = sum(1 - TIE <= ratio <= 1 + TIE for ratio in compared)
    summary = f"segfast is slower in {len(lost)} of {len(compared)} cases, and within {TIE:.0%} either way in {ties}."
    return f"{summary}\n\n{table}".strip() if compared else ""


def _machine(report):
    standing = {entry.get("run") for entry in report.tests.values()}  # later runs may have replaced all of another's

    def all_of(name):
        return ", ".join(
            dict.fromkeys(run[name] for key, run in report.runs.items() if key in standing and name in run)
        )

    facts = {name: all_of(name) for name in ("commit", "python", "torch", "triton", "transformers")}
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
    "ceilings": _ceilings,
    "wide-ops": _wide_ops,
    **{table: partial(_with_roofline, table) for table in ("attention", "layers", "amplitude")},
    **{table: _plainly(table) for table in ("tuned-steps", "peer-steps", "inference", "commands", "loader", "help")},
    **{table: _plainly(table) for table in ("compiled-ops", "compiled-amplitude", "compiled-inference")},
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
