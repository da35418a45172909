"""AdamW over flat weights, with fp16's loss scale. Rate, step count and the choice to skip are all on the device."""

from itertools import groupby

import torch
from torch import Tensor

from ..graphs import Tensors
from ..models.segmenter import Segmenter
from .config import OptimiserConfig
from .flat import FlatGradients, FlatWeights

FIRST_LOSS_SCALE = 2.0**16
LOSS_SCALE_PATIENCE = 2000  # steps without overflow before it doubles


def lr_factor(step: int, config: OptimiserConfig) -> float:
    """Linear warm-up from a millionth, times linear decay to 0."""
    warmth = 1 - (1 - step / config.warm_up) * (1 - 1e-6) if step < config.warm_up else 1
    return (1 - step / config.steps) * warmth


def parameter_groups(model: Segmenter, config: OptimiserConfig) -> dict[str, tuple[float, float]]:
    """The peak rate and weight decay of each parameter that trains. A checkpoint numbers them in this order."""
    by_depth = reversed(model.encoder.parameter_groups())
    rates = {f"encoder.{name}": config.lr * config.layer_decay**i for i, names in enumerate(by_depth) for name in names}
    names = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    encoder = [name for name in names if name.startswith("encoder.")]
    spared = {name for name in encoder if not model.encoder.decays(name.removeprefix("encoder."))}
    return {
        **{name: (rates[name], config.weight_decay) for name in encoder if name not in spared},
        **{name: (rates[name], 0.0) for name in encoder if name in spared},
        **{name: (config.lr * config.head_lr_factor, config.weight_decay) for name in names if name not in encoder},
    }


class Optimiser:
    def __init__(self, weights: FlatWeights, groups: dict[str, tuple[float, float]], scales_loss: bool) -> None:
        self.weights, self.groups = weights, groups
        self.gradients = FlatGradients(weights)
        self.moments = {name: torch.zeros_like(weights.values) for name in ("exp_avg", "exp_avg_sq")}
        self.steps_taken = weights.values.new_zeros((), dtype=torch.float32)
        self.loss_scale = torch.full_like(self.steps_taken, FIRST_LOSS_SCALE) if scales_loss else None
        self.steps_since_overflow = torch.zeros_like(self.steps_taken, dtype=torch.int32)

        self.spans = []  # of neighbours in the buffer that share a rate and a decay
        settings = [groups[name] for name in weights.parameters]
        for setting, run in groupby(range(len(settings)), settings.__getitem__):
            indices = list(run)
            self.spans.append((slice(weights.starts[indices[0]], weights.starts[indices[-1] + 1]), *setting))

    def step(self, lr_factor: Tensor, skip: Tensor) -> None:
        """torch.optim.AdamW(fused=True)'s own kernel. The class would cost a second of imports, and adds nothing."""
        skip = skip.float()
        self.steps_taken += 1 - skip
        buffers = self.weights.values, self.gradients.values, *self.moments.values()
        for span, peak_lr, weight_decay in self.spans:
            weights, gradients, exp_avg, exp_avg_sq = ([buffer[span]] for buffer in buffers)
            torch._fused_adamw_(
                weights,
                gradients,
                exp_avg,
                exp_avg_sq,
                [],
                [self.steps_taken],
                lr=lr_factor * peak_lr,
                beta1=0.9,
                beta2=0.999,
                weight_decay=weight_decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
                grad_scale=self.loss_scale,
                found_inf=skip,
            )
        if self.loss_scale is not None:
            torch._amp_update_scale_(self.loss_scale, self.steps_since_overflow, skip, 2.0, 0.5, LOSS_SCALE_PATIENCE)

    def state(self) -> Tensors:
        """Live views, under the names that a checkpoint gives them."""
        numbers = {name: number for number, name in enumerate(self.groups)}
        counts = [self.steps_taken, *self.steps_taken.repeat(len(numbers) - 1).unbind()]  # one is stored for each
        state = {f"optimiser/{number}/step": count for number, count in enumerate(counts)}
        for kind, buffer in self.moments.items():
            views = zip(self.weights.parameters, self.weights.views(buffer), strict=True)
            state |= {f"optimiser/{numbers[name]}/{kind}": view for name, view in views}
        if self.loss_scale is not None:
            state |= {"scaler/scale": self.loss_scale, "scaler/_growth_tracker": self.steps_since_overflow}
        return state
