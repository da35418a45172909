"""How the items of a batch attend to each other. This is all that the methods change in the encoder."""

from types import ModuleType

from torch import Tensor


class Branches:
    """Each item attends to itself. `ops` is segfast_kernels, or its plain definitions."""

    head_batches = 1  # the head's BatchNorm sees this many equal parts, one after another

    def __init__(self, ops: ModuleType) -> None:
        self.ops = ops

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return self.ops.attention(q, k, v)

    def for_head(self, items: Tensor) -> Tensor:
        """The items that the head reads."""
        return items

    def attend_last(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """The last block's attention, where `q` has only the items that the head reads."""
        return self.attend(q, k, v)


class ColourAndDepth(Branches):
    """[rgb; depth]: MISFIT's two streams. Only colour reaches the head."""

    def __init__(self, ops: ModuleType, swap_values: bool) -> None:
        super().__init__(ops)
        self.swap_values = swap_values

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return self.ops.key_swap_attention(q, k, v, self.swap_values)

    def for_head(self, items: Tensor) -> Tensor:
        return items[: items.shape[0] // 2]

    def attend_last(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        half = q.shape[0]
        return self.ops.attention(q, k[half:], v[half:] if self.swap_values else v[:half])
