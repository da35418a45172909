"""Argument checks, shared by the attention ops and their plain definitions."""

from torch import Tensor

from .. import autocast


def operands(q: Tensor, k: Tensor, v: Tensor, branches: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    """Check q, k and v, whose batch stacks `branches` equal parts, and cast them as autocast asks."""
    q = _operand("q", q)
    if q.shape[0] % branches:
        raise ValueError(f"q must stack {branches} equal branches in its batch, but has {q.shape[0]} items")
    return q, *_keys_and_values(q, "k", k, "v", v)


def cross_operands(q: Tensor, k_source: Tensor, v_source: Tensor, q_cross: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The same for a cross term, in the order given. `q` is already checked."""
    q_cross = _operand("q_cross", q_cross, like=q)
    if q_cross.shape != q.shape:
        raise ValueError(f"q_cross must have q's shape {tuple(q.shape)}, but has {tuple(q_cross.shape)}")
    return *_keys_and_values(q, "k_source", k_source, "v_source", v_source), q_cross


def _keys_and_values(q: Tensor, k_name: str, k: Tensor, v_name: str, v: Tensor) -> tuple[Tensor, Tensor]:
    k, v = _operand(k_name, k, like=q), _operand(v_name, v, like=q)
    (batch, heads, _, dim), shape = q.shape, k.shape
    if shape != (batch, heads, shape[2], dim):
        raise ValueError(f"{k_name} must match q {tuple(q.shape)} in batch, heads and dim, but is {tuple(k.shape)}")
    if shape[2] == 0:
        raise ValueError(f"{k_name} must hold at least one key, but is {tuple(k.shape)}")
    if v.shape != shape:
        raise ValueError(f"{v_name} must have {k_name}'s shape {tuple(k.shape)}, but has {tuple(v.shape)}")
    return k, v


def _operand(name: str, tensor: Tensor, like: Tensor | None = None) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, but is a {type(tensor).__name__}")
    if tensor.ndim != 4 or tensor.shape[3] == 0:
        raise ValueError(f"{name} must be (batch, heads, tokens, dim ≥ 1), but is {tuple(tensor.shape)}")
    if not tensor.is_floating_point():
        raise TypeError(f"{name} must be floating point, but is {tensor.dtype}")
    if (dtype := autocast.operand_dtype(tensor)) != tensor.dtype:
        tensor = tensor.to(dtype)
    if like is not None and tensor.device != like.device:
        raise ValueError(f"{name} is on {tensor.device}, but q is on {like.device}")
    if like is not None and tensor.dtype != like.dtype:
        raise TypeError(f"{name} is {tensor.dtype}, but q is {like.dtype}")
    return tensor
