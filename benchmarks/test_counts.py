"""The meta device's counts, for the results file. They are the same on every machine, and are not timings."""

import pytest

from benchmarks import counts
from benchmarks.sizes import unless_rehearsing

ENCODER, CROP = unless_rehearsing(("mit_b5", 512), ("mit_tiny", 64))


@pytest.mark.parametrize(("recipe", "order", "precision"), list(counts.cases()))
def test_count(record, recipe, order, precision):
    trace = counts.trace_step(recipe, order, ENCODER, CROP, precision)  # a read on the host would raise
    record("counts", f"{recipe}, {order}, {precision}", "counted", **counts.totals(trace), host_reads=0)
