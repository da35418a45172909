"""From results to tables, on made-up figures."""

from benchmarks import chart, publish, results, tables, targets


def h100(*measurements):
    tests = {
        str(index): {"outcome": "passed", "table": table, "case": case, "contender": contender, "seconds": seconds}
        | more
        for index, (table, case, contender, seconds, more) in enumerate(measurements)
    }
    return results.Report({"hardware": "An H100", "gpu": True, "precision": "bf16", "threads": 1}, {}, {}, tests)


def test_every_table_has_a_place_in_the_docs():
    placed = {block[2] for path in publish.pages() for block in publish.BLOCK.finditer(path.read_text("utf-8"))}
    assert set(tables.tables([]) | targets.tables([]) | chart.tables([])) <= placed


def test_no_published_file_is_a_rehearsal():
    assert not [report.machine for report in results.published() if report.machine["rehearsal"]]


def test_what_has_no_result_is_not_measured():
    assert set(tables.tables([]).values()) == {"Not measured."}
    found = targets.tables([h100(("steps", "memcdt, mit_b5", "segfast", 0.02, {}))])["targets-gpu"].splitlines()
    assert found[2].endswith("| 20.0 ms |") and all(row.endswith("| Not measured |") for row in found[3:])


def test_a_cpu_without_bf16_does_not_answer_for_one_with_it():
    report = h100(("techniques", "memcdt", "plain", 4, {}), ("techniques", "memcdt", "segfast", 2, {}))
    for precision, expected in (("bf16", "2.00×"), ("fp32", "Not measured")):
        report.machine.update(gpu=False, precision=precision)
        assert f"over plain fp32 | 4× | {expected} |" in targets.tables([report])["targets-cpu"]


def test_a_loss_is_listed_against_the_fastest_rival():
    seconds = {"a": {"segfast": 2, "plain": 4, "sdpa": 1}, "b": {"segfast": 2, "segfast, lean": 1, "plain": 3}}
    seconds["c"] = {"segfast": 1.01, "plain": 1}
    report = h100(*(("layers", case, *each, {}) for case, found in seconds.items() for each in found.items()))
    losses = tables.tables([report])["losses"]
    assert "slower in 1 of 3 cases, and within 5% either way in 1." in losses
    assert losses.endswith("| layers | a | sdpa | 2.00 s | 0.500× |")


def test_the_roofline_is_the_longer_of_moving_and_multiplying():
    report = h100(
        ("ceilings", "copy", "segfast", 1, {"bytes": 100}),
        ("ceilings", "matrix product", "segfast", 1, {"flops": 1000}),
        ("layers", "moves", "segfast", 2, {"bytes": 100, "flops": 100}),
        ("layers", "multiplies", "segfast", 2, {"bytes": 10, "flops": 1500}),
    )
    table = tables.tables([report])["layers"]
    assert "| moves | 2.00 s | 50% |" in table and "| multiplies | 2.00 s | 75% |" in table


def test_the_step_that_repays_the_start():
    plain = {"start_seconds": 5, "seconds": 1}
    assert tables.repaying_step({"start_seconds": 8, "seconds": 0.25}, plain) == "5"  # both are then at 9 s
    assert tables.repaying_step({"start_seconds": 4, "seconds": 0.25}, plain) == "1"
    assert tables.repaying_step({"start_seconds": 4, "seconds": 2}, plain) == "never"


def test_the_chart_is_the_same_each_time_and_goes_with_its_results(tmp_path):
    report = h100(("techniques", "memcdt", "plain", 0.5, {}), ("techniques", "memcdt", "segfast", 0.025, {}))
    for name in ("first.svg", "second.svg"):
        chart.draw([report], tmp_path / name)
    assert "25.0 ms" in (drawn := (tmp_path / "first.svg").read_text("utf-8"))
    assert drawn == (tmp_path / "second.svg").read_text("utf-8")
    chart.draw([], tmp_path / "first.svg")
    assert not (tmp_path / "first.svg").exists()
