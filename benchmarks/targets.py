"""The project's targets, each beside what was measured."""

from functools import partial

from benchmarks import results
from benchmarks.results import OURS, rivals_of, speedup
from benchmarks.tables import NOT_MEASURED, cell, duration, figure, markdown, times

ATTENTION_OPS = ("attention", "key_swap_attention", "self_cross_attention", "cross_domain_attention")
RECIPES = ("supervised", "daformer", "memcdt", "misfit-pretrain", "misfit-adapt")
EQUAL = "plain, equal precision"


def tables(reports=None):
    reports = results.published() if reports is None else reports
    gpu = [report for report in reports if report.machine["gpu"] and "H100" in report.machine["hardware"]]
    cpu = [report for report in reports if not report.machine["gpu"]]
    kinds = {"gpu": (ON_AN_H100, gpu), "cpu": (ON_A_CPU, cpu), "counted": (COUNTED, cpu + gpu)}
    found = {f"targets-{kind}": _table(kind, *each) for kind, each in kinds.items()}
    return found | {"headlines": _headlines(gpu + cpu)}


def _table(kind, targets, reports):
    def found(measure):
        return next(filter(None, (cell(measure, report) for report in reports)), NOT_MEASURED)

    header = ["Measure", "Target", "Counted" if kind == "counted" else "Measured"]
    return markdown(header, ([name, target, found(measure)] for name, target, measure in targets), 3)


def _headlines(reports):
    rows = []
    for name, is_timed, measure in HEADLINES:
        if report := next((each for each in reports if cell(measure, each)), None):
            rows.append([name, measure(report), report.machine["hardware"] if is_timed else "Counted, not timed"])
    return markdown(["Measure", "Result", "Where"], rows, 3)


def _span(ratios):
    least, most = times(min(ratios := list(ratios))), times(max(ratios))
    return least if least == most else f"{least} to {most}"


def _over(table, starts, *rivals):
    return lambda report: _span(speedup(report.case(table, start), *rivals) for start in starts)


def _by_precision(table, command=""):
    def measure(report):
        cases = {case: found for case, found in report.cases(table).items() if case.startswith(command)}
        return ", ".join(f"{times(speedup(x, 'transformers'))} in {case.split()[-1]}" for case, x in cases.items())

    return measure


def _against_sdpa(report, op):
    """For each stage: its blocks, our time, and the fastest SDPA backend's."""
    for stage in range(1, 5):
        found = report.case("attention", f"{op}, stage {stage}")
        ours, backends = found[OURS], [name for name in rivals_of(found) if "sdpa" in name] or ["sdpa"]
        yield ours["blocks"], ours["seconds"], ours["seconds"] * speedup(found, *backends)


def _attention_summed(report):
    stages = [list(_against_sdpa(report, op)) for op in ATTENTION_OPS]
    return _span(sum(n * theirs for n, _, theirs in op) / sum(n * ours for n, ours, _ in op) for op in stages)


def _attention_by_shape(report):
    return _span(theirs / ours for op in ATTENTION_OPS for _, ours, theirs in _against_sdpa(report, op))


def _swap_everywhere(report):
    cases = [*report.cases("amplitude").values(), *report.cases("wide-amplitude").values()]
    return _span(speedup(found, "lean FFT") for found in cases) if cases else ""


def _in(precision, measure):
    return lambda report: measure(report) if report.machine["precision"] == precision else ""


def _step(show, name, contender=OURS):
    return lambda report: show(report.case("steps", "memcdt")[contender][name])


def _gigabytes(value):
    return f"{figure(value)} GB"


def _count(order, name, show, report):
    return show(report.case("counts", f"memcdt, {order}")["counted"][name])


def _beside_plain(order, name, show, report):
    return f"{_count(order, name, show, report)}, from {_count('plain', name, show, report)}"


def _over_peers(report):
    ratios = [speedup(found) for found in report.cases("peer-steps").values()]
    return _span(ratios) if ratios else ""


def _crops_a_second(report):
    return figure(1 / report.case("loader", "one of memcdt")[OURS]["seconds"])


def _slowest_help(report):
    seconds = [found[OURS]["seconds"] for found in report.cases("help").values()]
    return duration(max(seconds)) if seconds else ""


ON_EITHER = [
    ("SegFormer-B2's forward pass, over transformers", "2×", _by_precision("inference")),
    ("`evaluate`, over a transformers loop", "2×", _by_precision("commands", "evaluate")),
    ("`predict`, over a transformers loop", "2×", _by_precision("commands", "predict")),
]
ON_AN_H100 = [
    ("MemCDT step", "25 ms or less", _step(duration, "seconds")),
    ("Each recipe's step, over plain fp32", "10×", _over("steps", RECIPES, "plain")),
    ("Each recipe's step, over tuned PyTorch", "2×", _over("tuned-steps", RECIPES)),
    ("MemCDT's peak memory, one batch", "9.8 GB or less", _step(_gigabytes, "peak_gigabytes")),
    ("MemCDT's peak memory, lean", "4.9 GB or less", _step(_gigabytes, "peak_gigabytes", f"{OURS}, lean")),
    ("Each attention op, summed over B5's 52 blocks, over the fastest SDPA backend", "2×", _attention_summed),
    ("The same at each stage's shape", "1×", _attention_by_shape),
    ("Amplitude swap at β = 0.01, over a lean FFT", "5×", _over("amplitude", ["β = 0.01"], "lean FFT")),
    ("Amplitude swap at β = 0.09, over a lean FFT", "2×", _over("amplitude", ["β = 0.09"], "lean FFT")),
    *ON_EITHER,
]
ON_A_CPU = [
    ("MemCDT step at a 256 crop in bf16, over plain fp32", "4×", _in("bf16", _over("techniques", ["memcdt"], "plain"))),
    ("MemCDT step at a 256 crop, over plain at equal precision", "", _over("techniques", ["memcdt"], EQUAL)),
    ("Amplitude swap at β = 0.01 and 1280×720, over a lean FFT", "4×", _over("amplitude", ["β = 0.01"], "lean FFT")),
    ("The same at every β and size", "1×", _swap_everywhere),
    *ON_EITHER,
    ("Crops a second from a warm cache of Cityscapes-sized files", "200", _crops_a_second),
    ("`--help`", "0.5 s or less", _slowest_help),
]
COUNTED = [
    ("Launches a step", "4,000 or fewer", partial(_count, "one-batch", "launches", figure)),
    ("Bytes that they touch", "64 GB or less", partial(_count, "one-batch", "gigabytes_touched", _gigabytes)),
    ("Host reads a step", "0", partial(_count, "one-batch", "host_reads", figure)),
    ("Peak memory, one batch", "9.8 GB or less", partial(_count, "one-batch", "peak_gigabytes", _gigabytes)),
    ("Peak memory, lean", "4.9 GB or less", partial(_count, "lean", "peak_gigabytes", _gigabytes)),
]
HEADLINES = [
    ("Launches in a MemCDT step on MiT-B5", False, partial(_beside_plain, "one-batch", "launches", figure)),
    ("Bytes that they touch", False, partial(_beside_plain, "one-batch", "gigabytes_touched", _gigabytes)),
    ("Its peak memory, lean", False, partial(_beside_plain, "lean", "peak_gigabytes", _gigabytes)),
    ("Each recipe's step, over plain", True, _over("steps", RECIPES, "plain")),
    ("A supervised step, over the fastest other library", True, _over_peers),
    *((name, True, measure) for name, _, measure in ON_EITHER[:2]),
]
