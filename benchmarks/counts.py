"""Count a training step's launches, bytes and peak memory on any machine: `python -m benchmarks.counts`.

These are counts on the meta device, not timings. The plain step is in the authors' order.
"""

import argparse
from collections import Counter

import torch
from rich.console import Console
from rich.table import Table

from benchmarks.recipes import METHODS, OTHER_METHODS, SELF_TRAINING, method_and_batch
from segfast.runtime import Runtime
from segfast.training.config import OptimiserConfig
from segfast.training.stepper import Stepper
from tests.support.meta_trace import traced


def trace_step(recipe, order, encoder="mit_b5", crop=512, precision=None, compiles=False, **options):
    """`order` is plain, one-batch or lean. Only plain is in fp32 by default. A read on the host would raise."""
    method, batch = method_and_batch(recipe, encoder, crop, order != "plain", device="meta", **options)
    method.lean = order == "lean"
    where = Runtime(torch.device("meta"), precision or ("fp32" if order == "plain" else "bf16"))
    stepper = Stepper(method, where, OptimiserConfig())
    batch = stepper.moved(stepper.scheduled(500, batch))
    copies = [weights.cast for weights in (stepper.student, stepper.teacher) if weights]
    with traced(compiles) as trace:
        trace.hold([batch, stepper.state(), stepper.student.values, stepper.optimiser.gradients.values, copies])
        stepper.on_device(batch)
    return trace


def totals(trace):
    return {
        "launches": sum(launch.count for launch in trace.launches),
        "gigabytes_touched": sum(launch.bytes for launch in trace.launches) / 1e9,
        "peak_gigabytes": trace.peak_bytes / 1e9,
    }


def cases():
    """A recipe, an order and a precision."""
    for recipe in METHODS | OTHER_METHODS:
        yield from ((recipe, *way) for way in [("plain", "fp32"), ("plain", "bf16"), ("one-batch", "bf16")])
        if recipe in SELF_TRAINING:
            yield recipe, "lean", "bf16"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", nargs=2, metavar=("RECIPE", "ORDER"), help="list one step's operators")
    arguments = parser.parse_args()
    if arguments.profile:
        table, counts, touched = Table("Operator", "Launches", "GB touched"), Counter(), Counter()
        for launch in trace_step(*arguments.profile).launches:
            counts[launch.name] += launch.count
            touched[launch.name] += launch.bytes
        for name, size in touched.most_common():
            table.add_row(name, str(counts[name]), f"{size / 1e9:.2f}")
    else:
        table = Table(
            "Recipe", "Order", "Precision", "Launches", "GB touched", "Peak GB", title="MiT-B5, crop 512: counts"
        )
        for case in cases():
            found = totals(trace_step(*case[:2], precision=case[2]))
            table.add_row(*case, *(f"{value:,.5g}" for value in found.values()))
    Console().print(table)


if __name__ == "__main__":
    main()
