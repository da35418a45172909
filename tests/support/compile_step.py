"""Print, as JSON, the resources of every kernel that real steps launch on one GPU: `python -m <this> 90 bf16`."""

import dataclasses
import json
import sys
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
from segfast_kernels import backends
from tests.support.compile_only import compile_only, resources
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


def main(capability, precision):
    with (
        mock.patch.object(backends, "architecture", return_value=f"sm_{capability}"),
        compile_only(capability) as kernels,
    ):
        with mock.patch.dict(ENCODERS, shallow=SHALLOW_B5):
            for recipe in ("memcdt", "misfit-adapt"):
                trace_step(recipe, "one-batch", "shallow", precision=precision, compiles=True)
        predict([(512, 1024), (200, 300)], precision)
        built = {id(kernel): kernel for kernel in kernels}
        predict([(237 + 37 * i, 353 + 53 * i) for i in range(18)], precision)
        later = {kernel.name for kernel in kernels if id(kernel) not in built}
    report = [{"name": kernel.name} | dataclasses.asdict(resources(kernel)) for kernel in built.values()]
    print(json.dumps({"kernels": report, "built_for_later_sizes": later}, default=sorted))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
