import json

import pytest

from segfast import Predictor
from segfast.data.layouts import open_dataset
from segfast.data.request import Request
from segfast.inference.scores import score
from tests.support.builders import own_folder
from tests.support.processes import run_python

THREE_RANKS = """
import json, sys
from datetime import timedelta
from pathlib import Path

import torch
from segfast import Predictor
from segfast.data.layouts import open_dataset
from segfast.data.request import Request
from segfast.errors import SegfastError
from segfast.inference.scores import score

def work(rank, folder):
    torch.set_num_threads(1)
    store = (folder / "store").as_uri()
    torch.distributed.init_process_group("gloo", store, timedelta(seconds=60), world_size=3, rank=rank)
    predictor, found = Predictor.load(folder / "model.safetensors", "cpu", batch_size=1), {}
    for name in ("damaged", "two", "seven"):
        try:
            dataset = open_dataset(folder / name, Request("val", labels=True))
            found[name] = score(predictor, dataset, torch.distributed.group.WORLD).as_json()
        except SegfastError as error:
            found[name] = str(error)
    (folder / f"{rank}.json").write_text(json.dumps(found))
    torch.distributed.destroy_process_group()

torch.multiprocessing.start_processes(work, (Path(sys.argv[1]),), 3, start_method="fork")
"""


@pytest.mark.long
def test_every_rank_gets_the_whole_score_or_the_same_error(tmp_path, model):
    for name, frames in {"damaged": 3, "two": 2, "seven": 7}.items():
        own_folder(tmp_path / name, frames)
    (tmp_path / "damaged" / "images" / "1.png").write_text("not an image")
    run_python("-c", THREE_RANKS, tmp_path, CUDA_VISIBLE_DEVICES="")

    first, *others = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(3))
    assert others == [first, first]
    assert "1.png cannot be read" in first["damaged"]
    alone = Predictor.load(model, "cpu", batch_size=1)
    for name in ("two", "seven"):
        assert first[name] == score(alone, open_dataset(tmp_path / name, Request("val", labels=True))).as_json()
