"""The device, and how large each job is on it."""

import os
from dataclasses import dataclass, replace

import torch

from segfast import runtime

ON_GPU = torch.cuda.is_available()
REHEARSING = bool(os.environ.get("SEGFAST_REHEARSE"))
FUSED = runtime.for_training("auto", "auto", fused=True)
DEVICE, DTYPE = FUSED.device, runtime.DTYPES[FUSED.precision]


def unless_rehearsing(full, rehearsal):
    return rehearsal if REHEARSING else full


def sized(gpu, cpu, rehearsal):
    return unless_rehearsing(gpu if ON_GPU else cpu, rehearsal)


@dataclass(frozen=True)
class Job:
    encoder: str = "mit_b5"
    batch: int = 2
    height: int = 512
    width: int = 512
    classes: int = 19
    frozen: bool = False  # the encoder, in training

    def __str__(self):
        encoder = self.encoder + " frozen" * self.frozen
        return f"{encoder}, {self.batch} of {self.width}×{self.height}, {self.classes} classes"


TINY = Job("mit_b0", 2, 64, 64)
VIT, RESNET = "dinov2_s", "timm/resnet18"
TINY_JOBS = [TINY, Job(VIT, 2, 28, 28), replace(TINY, encoder=RESNET)]


def variations(base, encoders=range(6), batches=(1, 4, 16), sides=(128, 256, 512, 1024), classes=(2, 150)):
    """`base`, and the jobs that differ from it in one thing."""
    if REHEARSING:
        return [TINY, replace(TINY, height=45, width=67, classes=2)]
    changes = [
        *({"encoder": f"mit_b{size}"} for size in encoders),
        *({"batch": batch} for batch in batches),
        *({"height": side, "width": side} for side in sides),
        {"height": 333, "width": 517},
        *({"classes": count} for count in classes),
    ]
    return list(dict.fromkeys([base, *(replace(base, **change) for change in changes)]))
