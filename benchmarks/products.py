"""Count the operations in the dense products that a CPU really runs, after folding and Winograd's algorithm."""

from torch.utils._python_dispatch import TorchDispatchMode


def _of_convolution(weight, out, groups):
    return out.numel() * weight.shape[1:].numel() * (groups == 1)  # a depthwise one is bound by memory


# By operator, from its result and its arguments. Attention's backward finds the scores again.
MULTIPLICATIONS = {
    "mm": lambda out, left, *_: out.numel() * left.shape[-1],
    "bmm": lambda out, left, *_: out.numel() * left.shape[-1],
    "addmm": lambda out, bias, left, *_: out.numel() * left.shape[-1],
    "_linear_pointwise": lambda out, left, *_: out.numel() * left.shape[-1],
    "convolution": lambda out, x, weight, *rest: _of_convolution(weight, out, rest[-1]),
    "convolution_backward": lambda _, d, x, weight, *rest: _of_convolution(weight, d, rest[-2]) * sum(rest[-1][:2]),
    "_scaled_dot_product_flash_attention_for_cpu": lambda out, q, k, *_: 2 * q.numel() * k.shape[2],
    "_scaled_dot_product_flash_attention_for_cpu_backward": lambda out, d, q, k, *_: 5 * q.numel() * k.shape[2],
}


class Products(TorchDispatchMode):
    flops = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        out = operator(*args, **kwargs or {})
        if count := MULTIPLICATIONS.get(operator.overloadpacket.__name__):
            self.flops += 2 * count(out, *args)
        return out
