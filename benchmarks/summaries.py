"""What the README and docs/performance.md show of the measured tables."""

import re
import statistics

from benchmarks import results
from benchmarks.results import OURS, rivals_of, speedup
from benchmarks.tables import (
    NOT_MEASURED,
    cell,
    figure,
    losses,
    markdown,
    share_of_matrix_rate,
    share_of_products,
    times,
    with_spread,
)

ATTENTION_OPS = ("attention", "key_swap_attention", "self_cross_attention", "cross_domain_attention")
WORST_LOSSES = 3
# Of a MemCDT step on MiT-B5. tests/training/test_step_counts.py fails above them.
BUDGETS = {
    "one-batch": {"launches": 4000, "gigabytes_touched": 64, "peak_gigabytes": 9.8},
    "lean": {"peak_gigabytes": 4.9},
}
SMP = "segmentation-models-pytorch"
PRODUCTS = "SDPA, or two matrix products"
# What is timed, against what, the tables, and a pattern of their cases.
HEADLINES = [
    ("DINOv2-S forward pass", "timm, transformers", "inference", "dinov2"),
    ("DINOv2-S training step", "timm, transformers", "peer-steps", "dinov2"),
    ("`evaluate` and `predict` with DINOv2-S", "A loop on timm or transformers", "commands", "dinov2"),
    ("ResNet-18 forward pass", SMP, "inference", "resnet18"),
    ("SegFormer forward pass", f"transformers, {SMP}", "inference", "mit_"),
    ("ResNet-18 and SegFormer training steps", "The same", "peer-steps", "resnet18|mit_"),
    ("DAFormer and MemCDT steps", "PyTorch at equal precision", "one-core tuned-steps", "daformer|memcdt"),
    ("Key-swap attention", f"PyTorch: {PRODUCTS}", "attention", "key_swap"),
    ("Self-plus-cross attention", f"PyTorch: {PRODUCTS}", "attention", "self_cross"),
    ("Amplitude swap at β = 0.01 and 0.09", "PyTorch: a lean FFT", "amplitude wide-amplitude", r"β = 0\.0[19],"),
]


def tables(reports=None):
    reports = sorted(results.published() if reports is None else reports, key=lambda each: not each.machine["gpu"])
    cpus = [report for report in reports if not report.machine["gpu"]]
    found = {
        "dinov2": _dinov2(cpus),
        "one-core": _one_core(cpus),
        "budgets": next(filter(None, map(_budgets, cpus)), ""),
    }
    found |= {"headlines": _headlines(reports), "losses": "\n".join(map(_losses, reports))}
    return {name: text or f"{NOT_MEASURED}." for name, text in found.items()} | {"machines": _machines(reports)}


def selected(report, tables, pattern):
    """The contenders of each matching case."""
    cases = (each for table in tables.split() for each in report.cases(table).items())
    return [found for case, found in cases if re.search(pattern, case) and OURS in found and rivals_of(found)]


def span(speeds):
    if not speeds:
        return ""
    least, most = times(min(speeds)), times(max(speeds))
    return least if least == most else f"{least} to {most}"


def _compiled(contenders):
    return [name for name in contenders if "compiled" in name]


def _headline(report, tables, pattern):
    """The middle case, or the lower of two, and the range. Each case is against its own fastest rival.

    Where some cases had compiled rivals, the others would flatter, so they are left out.
    """
    if not (cases := selected(report, tables, pattern)):
        return NOT_MEASURED
    compiled = list(filter(_compiled, cases))
    speeds = list(map(speedup, compiled or cases))
    middle = times(statistics.median_low(speeds))
    return (middle if span(speeds) == middle else f"{middle} ({span(speeds)})") + " †" * bool(compiled)


def _headlines(reports):
    rows = ([name, rivals, *(_headline(each, *cases) for each in reports)] for name, rivals, *cases in HEADLINES)
    header = ["Speed of", "Over the fastest of", *(_hardware(report) for report in reports)]
    note = "† marks where the rivals also ran under `torch.compile`. Elsewhere they ran only eagerly."
    return f"{markdown(header, rows, len(header))}\n\n{note}" if reports else ""


def _hardware(report):
    threads = report.machine["threads"]
    return report.machine["hardware"] + f", {threads} thread{'s' * (threads > 1)}" * (not report.machine["gpu"])


def _machines(reports):
    lines = ["**Nothing has run on a GPU,** so every timing here is a CPU's."]
    lines *= not any(report.machine["gpu"] for report in reports)
    machines = "; ".join(f"{_hardware(x)}, under torch {x.machine['torch']}" for x in reports)
    return "\n".join(lines + [f"The machines are: {machines}."] * bool(reports))


def _over_the_fastest(contenders):
    return times(speedup(contenders)) + " †" * bool(_compiled(contenders))


def _short(report):
    return report.machine["hardware"].rpartition(" with ")[2]


def _dinov2(reports):
    rows = {}
    for table, what in (("inference", "Forward"), ("peer-steps", "Step"), ("commands", "")):
        for index, report in enumerate(reports):
            for found in selected(report, table, "dinov2" if what else "dinov2.*fp32"):
                case = found[OURS]["case"]
                name = f"{what}, " * bool(what) + re.sub(r",? ?dinov2_s|, \d+ classes", "", case).lstrip(", ")
                speed, share = _over_the_fastest(found), cell(share_of_matrix_rate, report, case, found[OURS])
                row = rows.setdefault(name, [""] * 2 * len(reports))
                row[2 * index : 2 * index + 2] = with_spread(found[OURS]), _with_share(speed, share)
    header = (column for each in reports for column in (f"With {_short(each)}", "Over the peers"))
    return markdown(["Case", *header], ([name, *row] for name, row in rows.items()))


def _with_share(speed, share):
    return f"{speed} ({share})" if share else speed


def _one_core(reports):
    columns = {}  # of a machine and an encoder
    for report in reports:
        for case, found in report.cases("one-core").items():
            recipe, encoder, _ = case.split(", ")
            column = columns.setdefault(f"`{encoder}`, {_short(report)}", {})
            column[recipe] = _with_share(_over_the_fastest(found), cell(share_of_products, report, case))
    recipes = dict.fromkeys(recipe for column in columns.values() for recipe in column)
    rows = ([f"`{recipe}`", *(column.get(recipe, "") for column in columns.values())] for recipe in recipes)
    return markdown(["Recipe", *columns], rows)


def _budgets(report):
    names, rows = {"launches": "Launches", "gigabytes_touched": "GB touched", "peak_gigabytes": "Peak GB"}, []
    for found in (x["counted"] for case, x in report.cases("counts").items() if case.startswith("memcdt")):
        _, order, precision = found["case"].split(", ")
        budgets = {name: f" (budget {most:,})" for name, most in BUDGETS.get(order, {}).items()}
        rows.append([f"{order}, {precision}", *(figure(found[name]) + budgets.get(name, "") for name in names)])
    return markdown(["Order", *names.values()], rows)


def _losses(report):
    raced, ties, rows = losses(report)
    worst = "; ".join(f"{case}, at {speed} against {rival}" for _, case, rival, speed in rows[:WORST_LOSSES])
    tally = f"wins {raced - ties - len(rows)} of {raced} cases, ties {ties} and loses {len(rows)}"
    return f"On {report.machine['hardware']}, segfast {tally}." + f" The worst are: {worst}." * bool(rows)
