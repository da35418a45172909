"""`evaluate` and `predict`, from files to files, against the loop that another library's user writes.

Both sides load the same weights, show them the same pixels in the same dtype, and make masks at full size. The loop
keeps its arithmetic on the device, and takes one frame at a time. A job's batch is its number of frames.
"""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import interpolate

from benchmarks import peers
from benchmarks.folders import write_folder
from benchmarks.results import OURS
from benchmarks.sizes import DEVICE, TINY_JOBS, VIT, Job, sized, variations
from benchmarks.test_inference import DEFAULT_PRECISION, PRECISIONS
from benchmarks.timing import Entrant
from segfast.models.config import ModelConfig
from segfast.runtime import DTYPES
from tests.support.builders import segfast

# Each with how many times its frames are shrunk before the model sees them, as Cityscapes' are.
JOBS = sized(
    {Job("mit_b2", 64, 1024, 2048): 2, Job(VIT, 32, 1024, 2048): 2},
    {Job("mit_b2", 2, 512, 1024): 2, Job(VIT, 8, 192, 256): 1, Job(VIT, 2, 768, 1024): 2},
    dict.fromkeys(TINY_JOBS[:2], 1),
)
WIDE_JOB = Job("mit_b0", sized(32, 8, None), 256, 256)
every_command = pytest.mark.parametrize("command", ["evaluate", "predict"])


def peers_masks(peer, job, data, precision, shrink):
    """The weights are cast once, which is quicker than autocast."""
    dtype = DTYPES[precision]
    model = peers.model(peer, replace(job, height=job.height // shrink, width=job.width // shrink)).to(DEVICE, dtype)
    mean, std = (torch.tensor(values, device=DEVICE).view(3, 1, 1) for values in (ModelConfig.mean, ModelConfig.std))
    for path in sorted((data / "images").iterdir()):
        image = Image.open(path).convert("RGB")
        pixels = torch.from_numpy(np.array(image.reduce(shrink))).to(DEVICE).permute(2, 0, 1)[None]
        logits = model(((pixels - mean) / std).to(dtype))
        yield path, image, interpolate(logits, (image.height, image.width), mode="bilinear")[0].max(0).indices


@torch.no_grad()
def peers_evaluate(peer, job, data, precision, shrink):
    counts = torch.zeros(256 * job.classes, dtype=torch.int64, device=DEVICE)
    for path, _, mask in peers_masks(peer, job, data, precision, shrink):
        label = torch.from_numpy(np.array(Image.open(data / "labels" / path.name))).to(DEVICE)
        counts += torch.bincount((label.long() * job.classes + mask).flatten(), minlength=len(counts))
    counts = counts.view(256, job.classes)[: job.classes]
    print(
        json.dumps({"miou": 100 * (counts.diag() / (counts.sum(0) + counts.sum(1) - counts.diag())).nanmean().item()})
    )


@torch.no_grad()
def peers_predict(peer, job, data, precision, shrink, out):
    (out / "labels").mkdir(parents=True, exist_ok=True)
    for path, image, mask in peers_masks(peer, job, data, precision, shrink):
        ids = Image.fromarray(mask.byte().cpu().numpy())
        ids.save(out / "labels" / path.name, compress_level=1)
        ids.putpalette(np.random.default_rng(0).bytes(3 * job.classes))
        Image.blend(image, ids.convert("RGB"), 0.5).save(out / f"{path.stem}.jpg", quality=90)


@pytest.fixture
def race_command(race, agree, capsys, tmp_path):
    def time(table, command, job, precision, shrink=1):
        data, case = write_folder(tmp_path / "data", job.batch, job), f"{command}, {job}, {precision}"
        weights, short_side = peers.weights(job), min(job.height, job.width) // shrink

        def enter(contender):
            options = {"out": tmp_path / contender} if command == "predict" else {}
            if contender == OURS:
                options = options or {"json": True}
                run = partial(segfast, command, weights, data, short_side=short_side, precision=precision, **options)
            else:
                loop = peers_predict if command == "predict" else peers_evaluate
                run = partial(loop, contender, job, data, precision, shrink, **options)
            capsys.readouterr()
            run()
            if command == "evaluate":
                answer = json.loads(capsys.readouterr().out)["miou"]
            else:
                answer = np.mean([np.array(Image.open(path)) + 1 for path in (options["out"] / "labels").iterdir()])
            agree(case, answer, 0.02 if precision == "fp32" else 0.1)
            return Entrant(run)

        race(table, case, [OURS, *(name for name in peers.names(job) if name != peers.SMP)], enter)

    return time


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("job", JOBS, ids=str)
@every_command
def test_command(race_command, command, job, precision):
    race_command("commands", command, job, precision, JOBS[job])


@pytest.mark.wide
@pytest.mark.parametrize("job", variations(WIDE_JOB, encoders=[5], batches=[1], sides=[128, 512]), ids=str)
@every_command
def test_on_other_jobs(race_command, command, job):
    race_command("wide-commands", command, job, DEFAULT_PRECISION)
