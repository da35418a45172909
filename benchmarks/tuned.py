"""Tuned PyTorch: the authors' branch order on the best attention, compiled, and on a GPU captured as one graph.

It keeps segfast's stepper, and so also has channels-last maps, weights cast once a step, and fused AdamW. Unlike
segfast, it may round fp32 convolutions to TF32.
"""

import tempfile
from collections import deque
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import torch._dynamo.config
import torch._functorch.config
import torch._inductor.config
from filelock import FileLock

from benchmarks import rivals
from benchmarks.operands import LOSS_OPS, call_of
from benchmarks.sizes import DEVICE, ON_GPU, REHEARSING
from benchmarks.timing import replayed, seconds_of
from segfast.methods.routing import FromRecords, Recording
from segfast.models.config import ENCODERS
from segfast.models.encoders.transformer import Block
from segfast.models.heads import Head
from segfast.models.segmenter import Segmenter
from segfast.runtime import Runtime


class OnRivals(Segmenter):
    ops = rivals


def compiled(function, fullgraph=True):
    """With `fullgraph`, what cannot be compiled is an error. A rehearsal on a CPU traces, and generates no code."""
    backend = "aot_eager" if REHEARSING and not ON_GPU else "inductor"
    return torch.compile(function, dynamic=False, fullgraph=fullgraph, backend=backend)


def freezing():
    """Inside, what is compiled without gradients folds and packs its weights."""
    return torch._inductor.config.patch(freezing=True)


def tune(stepper, job):
    """Returns what gives the context that the stepper then runs in.

    Each block is compiled alone, so that a stage's blocks share their code. All 52 at once take too long.
    """
    torch.compiler.reset()
    run_block = compiled(Block.forward)
    for module in stepper.method.modules():
        if isinstance(module, Block):
            module.forward, module.index = partial(_as_any_block, run_block, module, module.index), 0
        elif isinstance(module, Head):
            module.forward = compiled(module.forward)
    attention, losses = best_attention(job), {name: compiled(getattr(rivals, name)) for name in LOSS_OPS}

    @contextmanager
    def tuning():
        with (
            rivals.attending(attention),
            mock.patch.multiple(rivals, **losses),
            torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True),
            mock.patch.object(Runtime, "arithmetic", nullcontext),
            torch._dynamo.config.patch(recompile_limit=128),
            torch._functorch.config.patch(donated_buffer=False),  # the authors go back through one graph twice
        ):
            yield

    return tuning


def best_attention(job):
    """Over the encoder's blocks. The choice is stored, so that every process compiles the same code."""
    path = Path(tempfile.gettempdir(), f"segfast-attention-{DEVICE.type}-{job.encoder}-{job.height}")
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            depths, seconds = ENCODERS[job.encoder].depths, {}
            calls = [call_of("attention", job, stage) for stage, depth in enumerate(depths) for _ in range(depth)]
            for form in ("plain", *rivals.SDPA_BACKENDS):
                with rivals.attending(form), suppress(RuntimeError):  # a backend may refuse these shapes
                    run, _ = replayed([partial(call, rivals.attention) for call in calls])
                    seconds[form] = min(seconds_of(run) for _ in range(3))
            path.write_text(min(seconds, key=seconds.get))
        return path.read_text()


def _as_any_block(run_block, block, index, x, normed, next_norm, branches, path_scales):
    """Show the compiler only this block's scales and records, or it would compile every block anew."""
    own = branches
    if isinstance(branches, Recording):
        own = Recording(branches.ops, [(cross, letter, deque()) for cross, letter, _ in branches.wanted])
    elif isinstance(branches, FromRecords):
        records = {letter: deque([queue.popleft()]) for letter, queue in branches.records.items()}
        own = FromRecords(branches.ops, branches.cross, records)
    result = run_block(block, x, normed, next_norm, own, None if path_scales is None else path_scales[:, index, None])
    if isinstance(branches, Recording):
        for (*_, queue), (*_, recorded) in zip(branches.wanted, own.wanted, strict=True):
            queue += recorded
    return result
