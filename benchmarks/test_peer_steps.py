"""A supervised step against other libraries', which run under autocast with fused AdamW and no augmentation."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.nn.functional import cross_entropy, interpolate

import segfast
from benchmarks import peers, tuned
from benchmarks.results import OURS
from benchmarks.sizes import DEVICE, DTYPE, FUSED, RESNET, TINY_JOBS, VIT, Job, sized
from benchmarks.test_steps import LR, OPTIMISER, STEP, TOLERANCE, pinned
from benchmarks.timing import Entrant
from segfast.methods.samples import sample_batch
from segfast.methods.supervised import Supervised
from segfast.training.stepper import Stepper

VIT_JOBS = sized([Job(VIT, 4, 518, 518)], [Job(VIT, 4, 182, 182), Job(VIT, 1, 448, 448)], TINY_JOBS[1:2])
JOBS = [replace(job, frozen=frozen) for frozen in (True, False) for job in VIT_JOBS] + sized(
    [Job(name, 4) for name in (RESNET, "mit_b0", "mit_b2", "mit_b5")],
    [Job(RESNET, 4, 128, 128), Job(RESNET, 2), Job("mit_b0", 4, 256, 256), Job("mit_b2", 4, 256, 256)],
    TINY_JOBS[::2],
)


def peers_step(contender, job, normalise, batch):
    model = peers.model(contender, job).to(DEVICE).train()
    if job.frozen:  # cast once, which is quicker than autocast
        model.encoder.to(DTYPE).requires_grad_(False)
    optimiser = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], LR, fused=True)

    def find_gradients():
        images, labels = (batch[f"source_{name}"].to(DEVICE, non_blocking=True) for name in ("image", "label"))
        with torch.autocast(DEVICE.type, DTYPE, enabled=torch.float32 != DTYPE):
            logits = model(normalise(images))
        loss = cross_entropy(interpolate(logits.float(), labels.shape[1:], mode="bilinear"), labels.long())
        optimiser.zero_grad()
        loss.backward()
        return {"loss": loss}

    def step():
        results = find_gradients()
        optimiser.step()
        return results

    peers.choose_attention(model, find_gradients)
    if "compiled" in contender:
        peers.compile_in_place(model)
    return step


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["eager", "compiled"])
@pytest.mark.parametrize("job", JOBS, ids=str)
def test_step(race, agree, job, compiled):
    torch.compiler.reset()
    student = segfast.load(peers.weights(job)).to(DEVICE)
    student.encoder.freeze(None if job.frozen else 0)
    batch = sample_batch(method := Supervised(student), job.batch, job.height)
    batch = pinned({name: value for name, value in batch.items() if not name.startswith("target")})

    def enter(contender):
        if contender == OURS:
            step = partial(Stepper(method, FUSED, OPTIMISER), STEP, batch)
        else:
            step = peers_step(contender, job, student.normalise, batch)
        with tuned.freezing():
            agree(job, step()["loss"].item(), TOLERANCE)
        return Entrant(step, inside=tuned.freezing)

    contenders = [OURS, *peers.names(job, compiled)]
    race("peer-steps", f"{job}, {FUSED.precision}", contenders, enter, **peers.work(job, trains=True))
