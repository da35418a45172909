"""`evaluate` and `predict`, from files to files, against the loop that a transformers user writes.

Both sides load the same weights, show them the same pixels in the same dtype, and make masks at full size. The loop
keeps its arithmetic on the device, and takes one frame at a time. A job's batch is its number of frames.
"""

import json
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import interpolate

from benchmarks import peers
from benchmarks.folders import write_folder
from benchmarks.results import OURS
from benchmarks.sizes import DEVICE, TINY, Job, sized, variations
from benchmarks.test_inference import DEFAULT_PRECISION, PRECISIONS
from segfast.models.config import ModelConfig
from segfast.runtime import DTYPES
from tests.support.builders import segfast

JOB = sized(Job("mit_b2", 64, 1024, 2048), Job("mit_b2", 4, 512, 1024), TINY)
WIDE_JOB = Job("mit_b0", sized(32, 8, None), 256, 256)
every_command = pytest.mark.parametrize("command", ["evaluate", "predict"])
both_sides = pytest.mark.parametrize("contender", [OURS, "transformers"])


def transformers_masks(job, data, precision, shrink):
    """The weights are cast once, which is quicker than autocast."""
    dtype = DTYPES[precision]
    model = peers.model("transformers", job).to(DEVICE, dtype)
    mean, std = (torch.tensor(values, device=DEVICE).view(3, 1, 1) for values in (ModelConfig.mean, ModelConfig.std))
    for path in sorted((data / "images").iterdir()):
        image = Image.open(path).convert("RGB")
        pixels = torch.from_numpy(np.array(image.reduce(shrink))).to(DEVICE).permute(2, 0, 1)[None]
        logits = model(((pixels - mean) / std).to(dtype))
        yield path, image, interpolate(logits, (image.height, image.width), mode="bilinear")[0].max(0).indices


@torch.no_grad()
def transformers_evaluate(job, data, precision, shrink):
    counts = torch.zeros(256 * job.classes, dtype=torch.int64, device=DEVICE)
    for path, _, mask in transformers_masks(job, data, precision, shrink):
        label = torch.from_numpy(np.array(Image.open(data / "labels" / path.name))).to(DEVICE)
        counts += torch.bincount((label.long() * job.classes + mask).flatten(), minlength=len(counts))
    counts = counts.view(256, job.classes)[: job.classes]
    print(
        json.dumps({"miou": 100 * (counts.diag() / (counts.sum(0) + counts.sum(1) - counts.diag())).nanmean().item()})
    )


@torch.no_grad()
def transformers_predict(job, data, precision, shrink, out):
    (out / "labels").mkdir(parents=True, exist_ok=True)
    for path, image, mask in transformers_masks(job, data, precision, shrink):
        ids = Image.fromarray(mask.byte().cpu().numpy())
        ids.save(out / "labels" / path.name, compress_level=1)
        ids.putpalette(np.random.default_rng(0).bytes(3 * job.classes))
        Image.blend(image, ids.convert("RGB"), 0.5).save(out / f"{path.stem}.jpg", quality=90)


@pytest.fixture
def time_command(measure, agree, capsys, tmp_path):
    def time(table, command, job, precision, contender, shrink=1):
        data, out, weights = write_folder(tmp_path / "data", job.batch, job), tmp_path / "out", peers.weights(job)
        options = {"json": True} if command == "evaluate" else {"out": out}
        theirs = transformers_evaluate if command == "evaluate" else partial(transformers_predict, out=out)
        short_side = min(job.height, job.width) // shrink
        ours = partial(segfast, command, weights, data, short_side=short_side, precision=precision, **options)
        case = f"{command}, {job}, {precision}"
        measure(table, case, contender, ours if contender == OURS else partial(theirs, job, data, precision, shrink))
        if command == "evaluate":
            answer = json.JSONDecoder().raw_decode(capsys.readouterr().out)[0]["miou"]
        else:
            answer = np.mean([np.array(Image.open(path)) + 1 for path in (out / "labels").iterdir()])
        agree(case, answer, 0.02 if precision == "fp32" else 0.1)

    return time


@both_sides
@pytest.mark.parametrize("precision", PRECISIONS)
@every_command
def test_command(time_command, command, precision, contender):
    """Frames are halved before the model sees them, as Cityscapes' are."""
    time_command("commands", command, JOB, precision, contender, shrink=2)


@pytest.mark.wide
@both_sides
@pytest.mark.parametrize("job", variations(WIDE_JOB, encoders=[5], batches=[1], sides=[128, 512]), ids=str)
@every_command
def test_on_other_jobs(time_command, command, job, contender):
    time_command("wide-commands", command, job, DEFAULT_PRECISION, contender)
