"""The host's time for one call of a Triton op outside a graph, on any machine: `python -m benchmarks.host_time`.

The calls go through Triton's real launcher to a driver that runs nothing, so these are not a GPU's timings.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import torch

import segfast_kernels as sk
from tests.support import dry_launch

CALLS, ROUNDS = 200, 25


def calls():
    """Tensors are small, so that the allocator takes no fresh pages."""
    stream, vector, taps = torch.empty(1, 4, 4, 64), torch.empty(64), torch.empty(64, 1, 3, 3)
    maps = stream.bfloat16()
    return {
        "attention": (maps, maps, maps),
        "layer_norm": (stream, vector, vector, 1e-6, vector, maps.dtype),
        "add_layer_norm": (stream, maps, vector, vector, 1e-6, vector, None, maps.dtype),
        "depthwise_gelu": (maps, taps, vector, vector),
    }


def main():
    if "TRITON_LIBCUDA_PATH" not in os.environ:
        with tempfile.TemporaryDirectory() as folder:
            variables = os.environ | dry_launch.environment(Path(folder)) | {"CUDA_VISIBLE_DEVICES": ""}
            sys.exit(subprocess.call([sys.executable, "-m", __spec__.name], env=variables))
    with dry_launch.as_on_an_h100(), torch.no_grad():
        for name, arguments in calls().items():
            rounds = timeit.repeat(
                partial(getattr(sk, name), *arguments), timer=time.process_time, repeat=ROUNDS, number=CALLS
            )
            print(f"{name}: {min(rounds) / CALLS * 1e6:.1f} µs")


if __name__ == "__main__":
    main()
