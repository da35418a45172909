"""One optimiser step of a method, with no read on the host."""

import torch
from torch import Tensor

from segfast_kernels import autocast

from ..errors import SegfastError
from ..methods.method import Method, Tensors
from ..runtime import Runtime

WEIGHT_DECAY = 0.01
WARM_UP_STEPS = 1500  # or a tenth of the run, if that is less
PRETRAINED_HEAD_FACTOR = 10.0


def lr_factor(step: int, steps: int) -> float:
    """Linear warm-up from a millionth, times linear decay to 0."""
    warm_up = min(WARM_UP_STEPS, steps // 10)
    return (1 - step / steps) * (1 - (1 - step / warm_up) * (1 - 1e-6) if step < warm_up else 1)


class Stepper:
    def __init__(self, method: Method, runtime: Runtime, steps: int, lr: float, head_factor: float) -> None:
        self.method, self.runtime, self.steps = method.to(runtime.device), runtime, steps
        encoder = dict(method.student.encoder.named_parameters())
        groups = [
            ([value for name, value in encoder.items() if "norm" not in name], lr, WEIGHT_DECAY),
            ([value for name, value in encoder.items() if "norm" in name], lr, 0.0),
            (list(method.student.head.parameters()), lr * head_factor, WEIGHT_DECAY),
        ]
        self.optimiser = torch.optim.AdamW(
            [
                {
                    "params": values,
                    "peak_lr": peak,
                    "lr": torch.tensor(peak, device=runtime.device),
                    "weight_decay": decay,
                }
                for values, peak, decay in groups
            ],
            fused=True,
        )
        self.scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.precision == "fp16")
        self.watched: list[str] = []
        self.faults: Tensor | None = None  # which of those were not finite, at the first step when any was not

    def __call__(self, step: int, batch: Tensors) -> Tensors:
        """`batch` is on the host. The results stay on the device."""
        schedule = {"lr_factor": lr_factor(step, self.steps), **self.method.schedule(step)}
        batch = batch | {name: torch.tensor(value) for name, value in schedule.items()}
        return self.on_device({name: value.to(self.runtime.device, non_blocking=True) for name, value in batch.items()})

    def on_device(self, batch: Tensors) -> Tensors:
        """The same operations at every step, on tensors of the same shapes."""
        self.optimiser.zero_grad()
        with self.runtime.autocast():
            metrics = {name: value.detach() for name, value in self.method.step(batch, self._backward).items()}
        self._watch(metrics)
        for group in self.optimiser.param_groups:
            torch.mul(batch["lr_factor"], group["peak_lr"], out=group["lr"])
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return metrics

    def check_finite(self, step: int) -> None:
        """Reads on the host, so it is for when the loop logs or saves."""
        faults = [] if self.faults is None else self.faults.tolist()
        if failed := [name for name, is_faulty in zip(self.watched, faults, strict=True) if is_faulty]:
            causes = [name for name in failed if name not in ("loss", "gradients")] or failed
            raise SegfastError(f"Stopped by step {step}: {', '.join(causes)} became NaN or infinite. Try a lower --lr.")

    def state(self) -> Tensors:
        """What resuming needs beside the student."""
        state = {
            f"method/{name}": value
            for name, value in self.method.state_dict().items()
            if not name.startswith("student.")
        }
        for index, moments in self.optimiser.state_dict()["state"].items():
            state |= {f"optimiser/{index}/{name}": value for name, value in moments.items()}
        return state | {f"scaler/{name}": torch.tensor(value) for name, value in self.scaler.state_dict().items()}

    def restore(self, student: Tensors, state: Tensors) -> None:
        def part(prefix: str) -> Tensors:
            return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}

        self.method.load_state_dict(part("method/") | {f"student.{name}": value for name, value in student.items()})
        moments: dict[int, Tensors] = {}
        for key, value in part("optimiser/").items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = value
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        if scaler := part("scaler/"):
            self.scaler.load_state_dict({name: value.item() for name, value in scaler.items()})

    def _backward(self, loss: Tensor, retain_graph: bool = False) -> None:
        with autocast.suspended(loss.device):
            self.scaler.scale(loss).backward(retain_graph=retain_graph)

    def _watch(self, metrics: Tensors) -> None:
        if not self.scaler.is_enabled():  # under loss scaling, an overflow only skips the step
            gradients = [value.grad for value in self.method.student.parameters() if value.grad is not None]
            metrics = metrics | {"gradients": torch.nn.utils.get_total_norm(gradients)}
        faults = ~torch.stack(list(metrics.values())).isfinite()
        if self.faults is None:
            self.watched, self.faults = list(metrics), faults
        self.faults |= faults & ~self.faults.any()
