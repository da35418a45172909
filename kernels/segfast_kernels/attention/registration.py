"""The kernels as a PyTorch operator, with its shapes and its derivative."""

from typing import Any

import torch
from torch import Tensor

torch.library.define(
    "segfast::attention",
    "(Tensor q, Tensor k, Tensor v, Tensor? q_cross, Tensor? k_source, Tensor? v_source,"
    " SymInt key_shift, SymInt value_shift) -> (Tensor out, Tensor self_term, Tensor log_sum_exp)",
)
torch.library.define(
    "segfast::attention_backward",
    "(Tensor q, Tensor k, Tensor v, Tensor d_out, Tensor out, Tensor self_term, Tensor log_sum_exp,"
    " SymInt key_shift, SymInt value_shift) -> (Tensor d_q, Tensor d_kv)",
    # The kernels read out, self_term and log_sum_exp in the layout that the forward gave them.
    tags=[torch.Tag.needs_exact_strides],
)


def _token_major_like(q: Tensor, batch: int) -> Tensor:
    """Heads side by side within a token, which is what the linear layers around attention use."""
    _, heads, tokens, dim = q.shape
    return q.new_empty(batch, tokens, heads, dim).transpose(1, 2)


def _new_outputs(q: Tensor, k: Tensor, v: Tensor, q_cross: Tensor | None, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    out = _token_major_like(q, q.shape[0])
    self_term = _token_major_like(q, 0 if q_cross is None else q_cross.shape[0])
    return out, self_term, q.new_empty(q.shape[:3], dtype=torch.float32)


def _new_gradients(q: Tensor, k: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    batch, heads, keys, dim = k.shape
    return _token_major_like(q, batch), k.new_empty(batch, keys, 2, heads, dim)


def run_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_cross: Tensor | None,
    k_source: Tensor | None,
    v_source: Tensor | None,
    key_shift: int,
    value_shift: int,
) -> tuple[Tensor, Tensor, Tensor]:
    from . import forward  # Triton may be absent, and is slow to import

    outputs = _new_outputs(q, k, v, q_cross)
    cross = (q, k, v) if q_cross is None or k_source is None or v_source is None else (q_cross, k_source, v_source)
    forward.launch((q, k, v), cross, outputs, key_shift, value_shift)
    return outputs


def run_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    d_out: Tensor,
    out: Tensor,
    self_term: Tensor,
    log_sum_exp: Tensor,
    key_shift: int,
    value_shift: int,
) -> tuple[Tensor, Tensor]:
    from . import backward

    d_q, d_kv = _new_gradients(q, k)
    backward.launch((q, k, v, d_out), (out, self_term, log_sum_exp), d_q, d_kv, key_shift, value_shift)
    return d_q, d_kv


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3], *output)
    ctx.shifts = inputs[-2:]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # or autograd launches a fill for each of those


def _derivative(ctx: Any, d_out: Tensor | None, *_: object) -> tuple[Tensor | None, ...]:
    if d_out is None:
        return (None,) * 8
    q, k, v, *outputs = ctx.saved_tensors
    d_q, d_kv = torch.ops.segfast.attention_backward(q, k, v, d_out, *outputs, *ctx.shifts)
    return d_q, *d_kv.permute(2, 0, 3, 1, 4).unbind(), *(None,) * 5


def _no_second_derivative(*_: object) -> None:
    raise NotImplementedError("fused attention has no second derivative: use segfast_kernels.reference")


torch.library.impl("segfast::attention", ("cpu", "cuda"), run_forward)
torch.library.impl("segfast::attention_backward", ("cpu", "cuda"), run_backward)
torch.library.register_fake("segfast::attention", _new_outputs)
torch.library.register_fake("segfast::attention_backward", _new_gradients)
torch.library.register_autograd("segfast::attention", _derivative, setup_context=_save)
torch.library.register_autograd("segfast::attention_backward", _no_second_derivative)
