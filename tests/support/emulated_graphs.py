"""CUDA graphs on a CPU. A recording keeps operators, their memory and their Python arguments, and runs no Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from segfast import graphs
from segfast_kernels import backends


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operator(*args, **kwargs or {})
        if not (operator.is_view or torch.Tag.inplace_view in operator.tags):
            self.launches.append((operator, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result))))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, result in self.launches:
            for slot, value in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True):
                if isinstance(slot, torch.Tensor) and slot.data_ptr() != value.data_ptr():
                    slot.copy_(value)


def record(work, device):
    for _ in range(graphs.WARM_UP_CALLS):
        work()
    with Recording() as recording:
        outputs = work()
    return recording.replay, outputs


STAND_INS = {
    "record": record,
    "seconds_of": lambda replay, device: 1.0,
    "can_record": lambda device: graphs.NAME not in backends.withheld,
}
