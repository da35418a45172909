"""Write a model in another format, run what was written, and only then put it in place."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import torch
from torch import Tensor, nn

from ..console import messages
from ..errors import SegfastError
from ..models.segmenter import Segmenter
from ..models.weights.loading import load, read
from ..models.weights.pretrained import Pretrained
from ..reading import TOP_BYTE, Reading
from . import daformer, transformers

CHECKED_BATCHES, CHECKED_SIZES = (1, 2), ((64, 96), (45, 35), (130, 245))
TOLERANCE = 1e-3  # of the largest logit. Rounding in fp32 gives about 1e-6

Run = Callable[..., Tensor]  # images, and depth for an RGB-D model -> logits


def export(model: nn.Module | str | Path, out: str | Path, format: str = "onnx") -> float:
    """Write a model, or the one at a path, to `out`, which must be new.

    Returns the greatest error of the file's logits, over the largest logit.
    """
    if format not in ("onnx", "transformers", "daformer"):
        raise SegfastError(f"The format must be onnx, transformers or daformer, not {format!r}.")
    out = Path(out).expanduser().absolute()
    literal = (read(model) if isinstance(model, str | Path) else Pretrained.of(model)).segmenter(fused=False)
    config, weights = literal.config, literal.state_dict()
    if broken := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
        raise SegfastError(f"{broken[0]} holds NaN or infinity. Export a checkpoint from before training diverged.")

    if needs := _needs(config.reading):
        messages.print(f"The export takes 8-bit RGB, so your code must {needs}, as docs/images.md shows.")
    try:
        with _staged(out, is_folder=format == "transformers") as path:
            if format == "onnx":
                from . import onnx  # no other format needs its libraries

                onnx.write(config, weights, path)
                return _check(onnx.runner(path), literal)
            (transformers if format == "transformers" else daformer).write(config, weights, path)
            return _check(load(path), literal)
    except OSError as error:
        raise SegfastError(f"{out} was not written: {error.strerror or error}.") from error


def _needs(reading: Reading) -> str:
    """What segfast does to this model's images, and no other tool will."""
    steps = [f"take the bands {', '.join(map(str, reading.bands))}"] if reading.bands else []
    if reading.value_range and reading.value_range != TOP_BYTE:
        steps.append("scale wider values from {:.7g} for black to {:.7g} for white".format(*reading.value_range))
    return " and ".join(steps)


@torch.inference_mode()
def _check(exported: Run, model: Segmenter) -> float:
    generator, errors = torch.Generator().manual_seed(0), []
    for batch, size in product(CHECKED_BATCHES, CHECKED_SIZES):
        inputs = [torch.randn(batch, 3, *size, generator=generator)]
        if model.config.takes_depth:
            inputs.append(torch.rand(batch, 1, *size, generator=generator))
        actual, expected = exported(*inputs), model(*inputs)
        error = ((actual - expected).abs().max() / expected.abs().max().clamp(min=1e-30)).item()
        if not error <= TOLERANCE:
            raise SegfastError(
                f"The export's logits are off by {error:.1e} of the largest on {batch} × {size[0]} × {size[1]} "
                "images, so nothing was written. This is a fault in segfast or its libraries: please report it."
            )
        errors.append(error)
    return max(errors)


@contextmanager
def _staged(out: Path, is_folder: bool) -> Iterator[Path]:
    """Yield a path to write, which becomes `out` if nothing fails. A folder may also fill an empty one."""

    def check_free() -> None:
        if (out.exists() or out.is_symlink()) and not (is_folder and out.is_dir() and not any(out.iterdir())):
            raise SegfastError(f"{out} exists, and an export overwrites nothing. Choose a new path, or remove it.")

    check_free()
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    if not nearest.is_dir():
        raise SegfastError(f"{nearest} is a file, so nothing can be written under it. Choose another path.")
    with tempfile.TemporaryDirectory(prefix=".segfast-export-", dir=nearest) as scratch:
        staged = Path(scratch, out.name)
        yield staged
        if out == nearest:
            for file in list(staged.iterdir()):
                file.rename(out / file.name)
        else:
            check_free()
            out.parent.mkdir(parents=True, exist_ok=True)
            staged.rename(out)
