"""Print, as JSON, the resources of every attention launch for one GPU: `python -m <this> 90`."""

import dataclasses
import itertools
import json
import sys

import torch

from segfast_kernels.attention import kernel, ops
from tests.support.compile_only import compile_only, resources

STAGES = [(4, 1, 8), (8, 2, 4), (16, 5, 2), (32, 8, 1)]  # stride, heads and key reduction, in every MiT


def launch_stages(dtype, dim, height, width):
    """What the encoder launches, in its own layouts, with and without a cross term."""
    for (stride, heads, reduction), crossed in itertools.product(STAGES, (False, True)):
        rows, columns = -(-height // stride), -(-width // stride)
        keys = (rows // reduction) * (columns // reduction)
        q = torch.empty(6, rows * columns, heads, dim, dtype=dtype, device="meta").transpose(1, 2)
        k, v = torch.empty(6, keys, 2, heads, dim, dtype=dtype, device="meta").permute(2, 0, 3, 1, 4)
        cross = (q[2:4], k[:2], v[:2]) if crossed else (None, None, None)
        shifts, outputs = (0 if crossed else 3, 0), ops._new_outputs(q, k, v, *cross)
        kernel.attention(q, k, v, *cross, *shifts, *outputs)
        kernel.attention_backward(q, k, v, *outputs, outputs[0], *shifts, *ops._new_gradients(q, k))


def main(capability):
    report = []
    sizes = [(512, 512), (512, 1024), *((200 + 37 * i, 300 + 53 * i) for i in range(18))]
    cases = [
        *itertools.product(("bfloat16", "float16", "float32"), (32, 64)),
        ("bfloat16", 128),
    ]
    for dtype, dim in cases:
        with compile_only(capability) as launches:
            for size in sizes if dim <= 64 else sizes[:1]:
                launch_stages(getattr(torch, dtype), dim, *size)
        for built in {id(each): each for each in launches}.values():
            report.append({"name": built.name, "dtype": dtype, "dim": dim} | dataclasses.asdict(resources(built)))
    print(json.dumps(report, default=sorted))


if __name__ == "__main__":
    main(int(sys.argv[1]))
