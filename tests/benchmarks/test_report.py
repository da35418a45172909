"""The report's machinery, on parts that pass, fail, crash and hang."""

import os
import shutil
from pathlib import Path

import pytest

from benchmarks import report, results, tiles
from benchmarks.parts import Part, Run
from benchmarks.suites import ROOT, TILE_TABLE
from segfast_kernels.tile_table import TILES
from tests.support.processes import run_python

TOYS = """
import os, signal, time, pytest

def timed(record_property, case):
    figures = {"table": "toy", "case": case, "contender": "segfast", "seconds": float(os.environ["TOY_SECONDS"])}
    record_property("measurements", [figures])

def test_early(record_property): timed(record_property, "early")
def test_wrong(record_property): timed(record_property, "wrong"); assert 1 == 2
def test_missing(): pytest.importorskip("no_such_peer")
def test_crash(): os.kill(os.getpid(), signal.SIGKILL)
def test_late(record_property): timed(record_property, "late")
def test_hang(): time.sleep(600)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "test_toys.py").write_text(TOYS)
    results.write(results.Report({}, {}, {}, {}), path := tmp_path / "results.json")

    def run_parts(name, parts, seconds=600, keywords="", toy_seconds=1):
        variables = {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TOY_SECONDS": str(toy_seconds)}
        all_passed = Run(name, path, tmp_path, tmp_path, os.environ | variables, keywords).all(parts, seconds)
        return all_passed, results.read(path)

    return run_parts


def toys(keywords, seconds=120, **options):
    return Part(keywords, seconds, ("test_toys.py",), keywords, **options)


def outcomes(entries):
    return {name.rpartition("::test_")[2]: entry["outcome"] for name, entry in entries.items()}


@pytest.mark.long
def test_a_crash_a_hang_and_a_failure_stop_nothing_else(run):
    command = Part("command", 120, ("-c", "raise SystemExit('no compiler')"), is_pytest=False)
    all_passed, found = run("first", [toys("hang", seconds=6), command, toys("not hang")])
    assert not all_passed
    assert outcomes(found.parts) == {"hang": "timed out", "command": "failed", "not hang": "failed"}
    assert outcomes(found.tests) == {
        **{"hang": "timed out", "early": "passed", "wrong": "failed"},
        **{"missing": "skipped", "crash": "crashed", "late": "passed"},
    }
    assert "no compiler" in found.parts["command"]["reason"]
    assert "no_such_peer" in found.tests["test_toys.py::test_missing"]["reason"]
    assert list(found.cases("toy")) == ["early", "late"]


def test_a_selection_is_measured_again_and_merged(run):
    parts = [toys("early or late", shards=2)]
    assert run("first", parts)[0]
    all_passed, found = run("second", parts, keywords="late", toy_seconds=2)
    assert all_passed
    assert {case: each["segfast"]["seconds"] for case, each in found.cases("toy").items()} == {"early": 1, "late": 2}


def test_a_part_after_the_deadline_is_recorded_as_not_run(run):
    all_passed, found = run("first", [toys("early")], seconds=0)
    assert not all_passed and outcomes(found.parts) == {"early": "not run"} and not found.tests


@pytest.mark.long
def test_a_real_benchmark_keeps_its_times(tmp_path):
    """Under some of pytest's settings, pytest-benchmark times nothing and every benchmark still passes."""
    narrowly = ["--part", "amplitude swap", "-k", "images and 0.25"]
    run_python(
        "-m", "benchmarks.report", "--rehearse", *narrowly, "--out", tmp_path / "out.json", PYTEST_XDIST_WORKER=""
    )
    (entry,) = results.read(tmp_path / "out.json").tests.values()
    times = {each["contender"]: each["seconds"] for each in entry["measurements"]}
    assert {results.OURS, "lean FFT"} <= times.keys()


def test_a_rehearsal_stays_out_of_the_published_results(capsys):
    with pytest.raises(SystemExit):
        report.main(["--rehearse", "--out", str(results.FOLDER / "rehearsal.json")])
    assert "do not belong" in capsys.readouterr().err and not (results.FOLDER / "rehearsal.json").exists()


def test_another_machines_file_is_left_alone(capsys, tmp_path):
    results.write(theirs := results.Report({"hardware": "another"}, {}, {}, {}), path := tmp_path / "theirs.json")
    with pytest.raises(SystemExit):
        report.main(["--out", str(path)])
    assert "is not a report of" in capsys.readouterr().err and results.read(path) == theirs


def sweep(path, rehearsal):
    candidates = [
        ("losses", "current", 10, "passed"),
        ("losses", "quicker", 8, "passed"),
        ("losses", "quickest but wrong", 5, "failed"),
        ("batch_norm", "current", 10, "passed"),
        ("batch_norm", "within the noise", 9.9, "passed"),
    ]
    tests = {
        f"{kernel}-{name}": {
            "run": "one",
            "outcome": outcome,
            "measurements": [
                {"table": "tiles", "case": kernel, "contender": name}
                | {"seconds": seconds, "architecture": "sm_1", "tile": {"BLOCK": seconds}}
            ],
        }
        for kernel, name, seconds, outcome in candidates
    }
    results.write(results.Report({"rehearsal": rehearsal}, {}, {}, tests), path)
    return path


def test_only_a_right_and_clearly_faster_tile_enters_the_table(tmp_path):
    table, names = Path(shutil.copy(TILE_TABLE, tmp_path)), {}
    tiles.rewrite(table, {})
    assert table.read_text() == TILE_TABLE.read_text()
    tiles.main(sweep(tmp_path / "sweep.json", rehearsal=False), table)
    exec(table.read_text(), names)
    assert names["TILES"] == TILES | {"sm_1": {"losses": {"BLOCK": 8}}}


def test_a_rehearsed_sweep_never_reaches_the_kernels_table(tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "TILE_TABLE", table := Path(shutil.copy(TILE_TABLE, tmp_path)))
    with pytest.raises(SystemExit, match="Name a copy"):
        tiles.main(sweep(tmp_path / "sweep.json", rehearsal=True), table)
