"""The project's targets, each beside what was measured."""

from benchmarks import results
from benchmarks.results import OURS, rivals_of, speedup
from benchmarks.summaries import ATTENTION_OPS, selected, span
from benchmarks.tables import NOT_MEASURED, cell, duration, figure, markdown

RECIPES = ("supervised", "daformer", "memcdt", "misfit-pretrain", "misfit-adapt")


def tables(reports=None):
    reports = results.published() if reports is None else reports
    gpu = [report for report in reports if report.machine["gpu"] and "H100" in report.machine["hardware"]]
    cpu = [report for report in reports if not report.machine["gpu"]]
    return {"targets-gpu": _table(ON_AN_H100, gpu), "targets-cpu": _table(ON_A_CPU, cpu)}


def _table(targets, reports):
    def found(measure):
        return [cell(measure, report) or NOT_MEASURED for report in reports] or [NOT_MEASURED]

    header = ["Measure", "Target", *([report.machine["hardware"] for report in reports] or ["Measured"])]
    return markdown(header, ([name, target, *found(measure)] for name, target, measure in targets), len(header))


def _over(tables, pattern, *rivals):
    return lambda report: span([speedup(found, *rivals) for found in selected(report, tables, pattern)])


def _each_recipe(table, *rivals):
    return lambda report: span([speedup(report.case(table, f"{recipe},"), *rivals) for recipe in RECIPES])


def _against_sdpa(report, op):
    """For each stage: its blocks, our time, and the fastest SDPA backend's."""
    for stage in range(1, 5):
        found = report.case("attention", f"{op}, stage {stage}")
        ours, backends = found[OURS], [name for name in rivals_of(found) if "sdpa" in name] or ["sdpa"]
        yield ours["blocks"], ours["seconds"], ours["seconds"] * speedup(found, *backends)


def _attention_summed(report):
    stages = [list(_against_sdpa(report, op)) for op in ATTENTION_OPS]
    return span([sum(n * theirs for n, _, theirs in op) / sum(n * ours for n, ours, _ in op) for op in stages])


def _attention_by_shape(report):
    return span([theirs / ours for op in ATTENTION_OPS for _, ours, theirs in _against_sdpa(report, op)])


def _in(precision, measure):
    return lambda report: measure(report) if report.machine["precision"] == precision else ""


def _step_time(report):
    return duration(report.case("steps", "memcdt")[OURS]["seconds"])


def _step_memory(report):
    found = report.case("steps", "memcdt")
    return " and ".join(f"{figure(found[name]['peak_gigabytes'])} GB" for name in (OURS, f"{OURS}, lean"))


def _crops_a_second(report):
    return figure(1 / report.case("loader", "one of memcdt")[OURS]["seconds"])


def _slowest(table):
    def measure(report):
        seconds = [found[OURS]["seconds"] for found in report.cases(table).values()]
        return duration(max(seconds)) if seconds else ""

    return measure


SWAPS = "amplitude wide-amplitude"
ON_AN_H100 = [
    ("MemCDT step on MiT-B5, with two 512 crops", "25 ms or less", _step_time),
    ("Its peak memory, as one batch and lean", "9.8 GB and 4.9 GB", _step_memory),
    ("Each recipe's step, over plain fp32", "10×", _each_recipe("steps", "plain")),
    ("Each recipe's step, over tuned PyTorch", "2×", _each_recipe("tuned-steps")),
    ("Each attention op, summed over B5's 52 blocks, over the fastest SDPA backend", "2×", _attention_summed),
    ("The same at each stage's shape", "1×", _attention_by_shape),
    ("Amplitude swap at β = 0.01, over a lean FFT", "5×", _over("amplitude", "β = 0.01", "lean FFT")),
    ("Amplitude swap at β = 0.09, over a lean FFT", "2×", _over("amplitude", "β = 0.09", "lean FFT")),
]
ON_A_CPU = [
    ("MemCDT step on MiT-B5 in bf16, over plain fp32", "4×", _in("bf16", _over("techniques", "memcdt", "plain"))),
    ("Amplitude swap at β = 0.01 and every size, over a lean FFT", "4×", _over(SWAPS, "β = 0.01", "lean FFT")),
    ("The same at every β", "0.95×", _over(SWAPS, "", "lean FFT")),
    ("Crops a second from a warm cache of Cityscapes-sized files", "200", _crops_a_second),
    ("`--help`", "0.5 s or less", _slowest("help")),
    ("The host's time for the slowest of four Triton ops, with a driver that runs nothing", "", _slowest("host-time")),
]
