"""Skip only what this machine cannot run: an old card has no Triton kernels, and an install without nvcc no CUDA."""

import pytest
import torch

import segfast_kernels as sk


def needs_kernel(name):
    if reason := sk.fallbacks("cuda").get(name):
        pytest.skip(f"needs the {name} kernel, but {reason}")


def needs_memory(gibibytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gibibytes * 2**30:
        pytest.skip(f"needs {gibibytes} GiB")


def half_precision(device):
    """bf16, or fp16 on a card before sm_80."""
    return "fp16" if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0) else "bf16"
