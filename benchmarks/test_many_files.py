"""How the commands grow with the number of files. Images and model are tiny, so that the files are the cost."""

from functools import partial

import pytest

from benchmarks.folders import write_folder
from benchmarks.sizes import Job, unless_rehearsing
from benchmarks.timing import seconds_of, watch_memory
from tests.support.builders import segfast, train

COUNTS = unless_rehearsing((10, 1000, 25_000), [10])
JOB = Job("mit_tiny", 2, 32, 32)


def commands(data, model, out):
    one_step = partial(train, recipe="memcdt", source=data, target=data, steps=1, device="auto", cache=data / ".cache")
    return {
        "train for a step, building the cache": partial(one_step, out=out / "first"),
        "train for a step, from the cache": partial(one_step, out=out / "second"),
        "evaluate": partial(segfast, "evaluate", model, data, json=True),
        "predict": partial(segfast, "predict", model, data, out=out / "masks"),
    }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Making it runs every command once, so that no case pays for imports or compiling."""
    out = tmp_path_factory.mktemp("out")
    for command in commands(write_folder(tmp_path_factory.mktemp("data"), 100, JOB), out / "first", out).values():
        command()
    return out / "first"


@pytest.fixture(scope="module", params=COUNTS)
def dataset(request, tmp_path_factory):
    return request.param, write_folder(tmp_path_factory.mktemp("data"), request.param, JOB)


@pytest.mark.wide
@pytest.mark.parametrize("command", ["building the cache", "from the cache", "evaluate", "predict"])
def test_command(record, tmp_path, model, dataset, command):
    count, data = dataset
    ((name, run),) = (each for each in commands(data, model, tmp_path).items() if command in each[0])
    if command == "from the cache" and not (data / ".cache").exists():
        commands(data, model, tmp_path)["train for a step, building the cache"]()
    peak = watch_memory()
    record("many-files", f"{name}, {count:,} frames", seconds=seconds_of(run), frames=count, **peak())
