"""Print, as JSON, the resources of every kernel that real steps launch on one GPU: `python -m <this> 90 bf16`."""

import dataclasses
import json
import math
import sys
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import torch

import segfast_kernels as sk
from benchmarks.counts import trace_step
from segfast.classes import CITYSCAPES
from segfast.models.config import ENCODERS, ModelConfig
from segfast.models.precision import cast_matrices
from segfast.models.segmenter import Segmenter
from segfast.runtime import DTYPES
from tests.support import dry_launch
from tests.support.compile_only import collected, compile_only, resources
from tests.support.meta_trace import traced

SHALLOW_B5 = replace(ENCODERS["mit_b5"], depths=(1, 1, 1, 1))  # more blocks would launch the same kernels


@torch.no_grad()
def predict(sizes, precision):
    with torch.device("meta"):
        model = Segmenter(ModelConfig(SHALLOW_B5, "daformer", 256, CITYSCAPES)).to("meta").eval()
    cast_matrices(model, DTYPES[precision])
    with traced(compiles=True):
        for size in sizes:
            sk.upsampled_argmax(model(torch.empty(1, 3, *size, device="meta")), size)


@contextmanager
def dry_launched():
    with dry_launch.as_on_an_h100(), collected(launches=True) as kernels:
        yield kernels


def described(kernel):
    constants = {kernel.src.fn.arg_names[path[0]]: value for path, value in kernel.src.constants.items()}
    elements = math.prod(constants.get(name, 1) for name in ("BLOCK_COLUMNS", "BLOCK_CHANNELS", "AHEAD"))
    figures = {"name": kernel.name, "loop_elements": elements / (32 * kernel.metadata.num_warps)}
    return figures | dataclasses.asdict(resources(kernel))


def main(capability, precision):
    """For sm_90 the launches go on to the driver, which must be dry_launch's."""
    with dry_launched() if capability == 90 else compile_only(capability) as kernels:
        with mock.patch.dict(ENCODERS, shallow=SHALLOW_B5):
            for recipe in ("memcdt", "misfit-adapt"):
                trace_step(recipe, "one-batch", "shallow", precision=precision, compiles=True)
        with traced(compiles=True):
            logits, labels = torch.empty(1, 3, 2, 2, device="meta"), torch.empty(1, 4, 4, device="meta").long()
            sk.upsampled_cross_entropy(logits.requires_grad_(), labels, ignore_index=2**32).backward()
        predict([(512, 1024), (200, 300)], precision)
        built = {id(kernel): kernel for kernel in kernels}
        predict([(237 + 37 * i, 353 + 53 * i) for i in range(18)], precision)
        later = {kernel.name for kernel in kernels if id(kernel) not in built}
    report = {"kernels": list(map(described, built.values())), "built_for_later_sizes": later, "launches": len(kernels)}
    print(json.dumps(report | {"reached_the_driver": capability == 90 and dry_launch.launch_count()}, default=sorted))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
