"""From results to tables, on made-up figures."""

from hypothesis import given
from hypothesis import strategies as st

from benchmarks import chart, publish, results, summaries, tables, targets, timing

H100 = {"hardware": "An H100", "gpu": True, "precision": "bf16", "threads": 1, "torch": "2"}


def h100(*measurements):
    """A test for each case."""
    tests = {}
    for table, case, contender, seconds, more in measurements:
        entry = tests.setdefault(f"{table} {case}", {"outcome": "passed", "measurements": []})
        entry["measurements"].append({"table": table, "case": case, "contender": contender, "seconds": seconds} | more)
    return results.Report(dict(H100), {}, {}, tests)


def raced(table, seconds):
    return h100(*((table, case, *each, {}) for case, found in seconds.items() for each in found.items()))


def test_every_summary_has_a_place_in_the_docs():
    placed = {block[2] for path in publish.pages() for block in publish.BLOCK.finditer(path.read_text("utf-8"))}
    assert set(summaries.tables([]) | targets.tables([]) | chart.tables([])) <= placed


def test_every_published_table_can_be_printed():
    reports = results.published()
    assert {table for report in reports for table in report.tables} - {"tiles"} <= set(tables.tables(reports))


def test_no_published_file_is_a_rehearsal():
    assert not [report.machine for report in results.published() if report.machine["rehearsal"]]


def test_what_has_no_result_is_not_measured():
    assert set(tables.tables([]).values()) == {"Not measured."}
    found = targets.tables([h100(("steps", "memcdt, mit_b5", "segfast", 0.02, {}))])["targets-gpu"].splitlines()
    assert found[2].endswith("| 20.0 ms |") and all(row.endswith("| Not measured |") for row in found[3:])


def test_the_page_says_that_no_gpu_has_run_until_one_has():
    assert "Nothing has run on a GPU" in summaries.tables([])["machines"]
    assert "Nothing" not in summaries.tables([h100()])["machines"]


def test_a_cpu_without_bf16_does_not_answer_for_one_with_it():
    report = raced("techniques", {"memcdt": {"plain": 4, "segfast": 2}})
    for precision, expected in (("bf16", "2.0×"), ("fp32", "Not measured")):
        report.machine.update(gpu=False, precision=precision)
        assert f"over plain fp32 | 4× | {expected} |" in targets.tables([report])["targets-cpu"]


def test_a_loss_is_listed_against_the_fastest_rival():
    seconds = {"a": {"segfast": 2, "plain": 4, "sdpa": 1}, "b": {"segfast": 2, "segfast, lean": 1, "plain": 3}}
    report = raced("layers", seconds | {"c": {"segfast": 1.01, "plain": 1}})
    assert tables.losses(report) == (3, 1, [["layers", "a", "sdpa", "0.50×"]])


def test_a_headline_is_the_middle_case_against_its_fastest_rival():
    rivals = {"small": (9, 1.5), "middle": (2, 9), "large": (5, 4)}
    seconds = {f"dinov2_s, {x}": {"segfast": 1, "timm": a, "compiled timm": b} for x, (a, b) in rivals.items()}
    seconds["dinov2_s, with no compiled rival"] = {"segfast": 1, "timm": 20}
    assert "| 2.0× (1.5× to 4.0×) † |" in summaries.tables([raced("inference", seconds)])["headlines"]


def test_a_case_keeps_the_figures_of_its_largest_field_in_either_order():
    fields = {"segfast": 1, "timm": 2}, {"segfast": 3, "timm": 6, "compiled timm": 4}
    entries = [raced("inference", {"case": field}).tests["inference case"] for field in fields]
    for order in (entries, entries[::-1]):
        assert {name: x["seconds"] for name, x in results.by_table(order)["inference"]["case"].items()} == fields[1]


@given(*[st.lists(st.floats(1, 3), min_size=3, max_size=3)] * 2)
def test_contenders_alternate_and_a_difference_inside_their_spread_is_a_tie(ours, theirs):
    clock, order = [0.0], []

    def entrant(name, seconds):
        def run(left=iter([100, *seconds])):  # noqa: B008
            order.append(name)
            clock[0] += next(left)

        return timing.Entrant(run, clock=lambda: clock[0])

    turns = timing.Turns({"ours": entrant("ours", ours), "theirs": entrant("theirs", theirs)})
    turns.warm_up()
    for _ in ours:
        turns.take("ours", "theirs")
    assert order == ["ours", "theirs"] * 4
    found = results.ratio(turns.summary("ours"), turns.summary("theirs"))
    if min(theirs) > 1.06 * max(ours):
        assert found > 1
    elif max(min(ours), min(theirs)) < min(max(ours), max(theirs)) - 1e-9:
        assert found == 1


def test_the_roofline_is_the_longer_of_moving_and_multiplying():
    report = h100(
        ("ceilings", "copy", "segfast", 1, {"bytes": 100}),
        ("ceilings", "matrix product, bf16", "segfast", 1, {"flops": 1000}),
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
