"""Made-up batches, for trying or timing a method without data."""

import torch

from ..graphs import Tensors
from .method import Method

CELL = 32  # the side of a block of one class


def sample_batch(method: Method, size: int, side: int, seed: int = 1) -> Tensors:
    """What the loader would give, on the host: noise for images, blocks for labels, and depth with holes."""
    config, generator = method.student.config, torch.Generator().manual_seed(seed)

    def uniform(*shape: int) -> torch.Tensor:
        return torch.rand(size, *shape, generator=generator)

    def integers(limit: int, *shape: int) -> torch.Tensor:
        return torch.randint(limit, (size, *shape), dtype=torch.uint8, generator=generator)

    batch = {name: uniform(count) for name, count in method.all_draws(side).items()}
    for role in ("source", "target"):
        batch[f"{role}_image"] = integers(256, 3, side, side)
        batch[f"{role}_inside"] = torch.ones(size, side, side, dtype=torch.bool)
        batch[f"{role}_trusted_rows"] = torch.ones(size, side, dtype=torch.bool)
        if config.takes_depth:
            metres = 1 + 20 * uniform(1, side, side)
            batch[f"{role}_depth"] = metres.masked_fill(uniform(1, side, side) < 0.2, torch.nan)
    cells = torch.arange(side) // CELL
    blocks = integers(len(config.classes), -(-side // CELL), -(-side // CELL))
    return batch | {"source_label": blocks[:, cells[:, None], cells]}
