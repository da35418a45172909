"""Whether a step's branches fit in memory as one batch. Trying is no way to find out: a CPU's process is killed."""

import math
import os
from contextlib import suppress
from pathlib import Path

import torch

from segfast_kernels import backends

from ..methods.method import Method
from ..runtime import DTYPES, Runtime

USABLE_SHARE = 0.7  # the rest is for what allocators waste, side streams, scoring and other programs
CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
BYTES_A_PARAMETER = 30  # the student with its gradients and moments, the teacher, the frozen encoder, and their casts
WITHOUT_KERNELS = 1.5  # PyTorch's own operators keep more for the backward pass


def one_batch_bytes(method: Method, batch_size: int, crop: int, where: Runtime) -> int:
    """An estimate, from what the layers keep for the backward pass."""
    config, element = method.student.config, DTYPES[where.precision].itemsize
    a_pixel = method.student.saved_bytes(element)
    if backends.triton_obstacle(where.device):
        a_pixel = WITHOUT_KERNELS * a_pixel + 4 * len(config.classes)  # and logits at full size
    pixels = len(method.branches) * batch_size * crop**2
    return int(pixels * a_pixel) + BYTES_A_PARAMETER * sum(each.numel() for each in method.student.parameters())


def room(device: torch.device, processes_here: int) -> float:
    """On a GPU, from what is free. On a CPU, from all that there is, so that one command always chooses alike."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return USABLE_SHARE * (torch.cuda.mem_get_info(device)[0] + cached)
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(path.read_text()))
    return USABLE_SHARE * min(limits) / processes_here
