"""The pre-norm block that MiT and ViT share. Activations are (batch, ..., channels).

Each residual update is added by the same op that computes the next LayerNorm, so blocks pass on the stream and
its normalised form together.
"""

from torch import Tensor, nn

from ..branches import Branches
from ..layers import LateBiasLinear, Linear, Unfinished


class Attention(nn.Module):
    """Every token is a query. Keys and values come from the tokens, or from what `reduce` makes of them."""

    def __init__(
        self, width: int, heads: int, reduce: nn.Module | None = None, out: type[LateBiasLinear] = LateBiasLinear
    ) -> None:
        super().__init__()
        self.heads = heads
        self.reduce = reduce
        self.q = Linear(width, width)
        self.kv = Linear(width, 2 * width)
        self.out = out(width, width)

    def forward(self, x: Tensor, branches: Branches, is_last: bool) -> Unfinished:
        coarse = x if self.reduce is None else self.reduce(x, branches.ops, x.dtype)
        k, v = branches.ops.split_heads(self.kv(coarse.flatten(1, -2), branches.ops), self.heads)
        x, attend = (branches.for_head(x), branches.attend_last) if is_last else (x, branches.attend)
        q = self.q(x.flatten(1, -2), branches.ops).unflatten(2, (self.heads, -1)).transpose(1, 2)
        return self.out.unfinished(attend(q, k, v).transpose(1, 2).reshape(x.shape), branches.ops)


class Block(nn.Module):
    def __init__(self, attention: Attention, ffn: nn.Module, eps: float, index: int, is_last: bool) -> None:
        super().__init__()
        self.index, self.is_last = index, is_last
        self.attention_norm = nn.LayerNorm(attention.q.in_features, eps=eps)
        self.attention = attention
        self.ffn_norm = nn.LayerNorm(attention.q.in_features, eps=eps)
        self.ffn = ffn

    def forward(
        self, x: Tensor, normed: Tensor, next_norm: nn.LayerNorm, branches: Branches, path_scales: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`normed` is attention_norm(x). The results are the new x, and next_norm of it."""

        def add(x: Tensor, update: Unfinished, norm: nn.LayerNorm, path: int) -> tuple[Tensor, Tensor]:
            scale = None if path_scales is None else path_scales[: x.shape[0], self.index, path]
            product, bias = update
            return branches.ops.add_layer_norm(x, product, norm.weight, norm.bias, norm.eps, bias, scale, product.dtype)

        attended = self.attention(normed, branches, self.is_last)
        x, normed = add(branches.for_head(x) if self.is_last else x, attended, self.ffn_norm, 0)
        return add(x, self.ffn(normed, branches.ops), next_norm, 1)


def names_in(module: nn.Module, prefix: str) -> list[str]:
    return [name for name, _ in module.named_parameters(prefix)]
