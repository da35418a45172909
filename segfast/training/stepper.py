"""One optimiser step of a method, with no read on the host. Fused on a GPU, it is one CUDA graph."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch
from torch import Tensor, distributed

from segfast_kernels.products.constants import Constants

from .. import graphs, streams
from ..errors import SegfastError
from ..graphs import Tensors
from ..methods.method import Method
from ..models.encoders import Encoder
from ..models.precision import cast_matrices
from ..runtime import DTYPES, Runtime
from .config import OptimiserConfig
from .flat import FlatWeights
from .optimiser import Optimiser, lr_factor, parameter_groups

MAX_WATCHED = 1024


class Stepper:
    def __init__(self, method: Method, runtime: Runtime, config: OptimiserConfig, ranks: int = 1) -> None:
        self.method, self.runtime, self.config, self.ranks = method.to(runtime.device), runtime, config, ranks
        dtype = method.student.encoder.stream_dtype if runtime.precision == "fp32" else DTYPES[runtime.precision]
        groups = parameter_groups(method.student, config)
        self.student = FlatWeights(method.student, dtype, list(groups))
        self.teacher = FlatWeights(method.teacher.model, dtype, list(groups)) if method.teacher else None
        for frozen in (child for child in method.children() if isinstance(child, Encoder)):
            cast_matrices(frozen, dtype)
        self.constants = Constants(each for flat in (self.student, self.teacher) if flat for each in flat.unchanging)
        self.optimiser = Optimiser(self.student, groups, scales_loss=runtime.precision == "fp16")

        self.watched: list[str] = []
        # Which of those were not finite, at the first step when any was not.
        self.faults = torch.zeros(MAX_WATCHED, dtype=torch.bool, device=runtime.device)
        self.captures = method.student.fused  # where the device can
        self.graph: graphs.Captured | None = None

    def __call__(self, step: int, batch: Tensors) -> Tensors:
        """`batch` is on the host. The results stay on the device, until the next step overwrites them."""
        batch = self.scheduled(step, batch)
        if not self.replays:
            return self.on_device(self.moved(batch))
        return (self.graph or self.record(batch))(batch)

    @property
    def replays(self) -> bool:
        return self.captures and graphs.can_record(self.runtime.device)

    def record(self, example: Tensors) -> graphs.Captured:
        with self.rehearsal():
            self.graph = graphs.Captured(self.on_device, example, self.runtime.device)
        return self.graph

    def scheduled(self, step: int, batch: Tensors) -> Tensors:
        schedule = {"lr_factor": lr_factor(step, self.config), **self.method.schedule(step, self.config.steps)}
        return batch | {name: torch.tensor(float(value)) for name, value in schedule.items()}

    def moved(self, batch: Tensors) -> Tensors:
        return {name: value.to(self.runtime.device, non_blocking=True) for name, value in batch.items()}

    def on_device(self, batch: Tensors) -> Tensors:
        """The same operations at every step, on tensors of the same shapes."""
        if self.teacher:
            self.teacher.values.lerp_(self.student.values, batch["teacher_rate"])
        self.optimiser.gradients.drop()
        with self._in_working_precision():
            results = self.method.step(batch, self._backward)
        values = torch.stack([value.detach() for value in results.values()])
        if self.ranks > 1:
            distributed.all_reduce(self.optimiser.gradients.values)
            distributed.all_reduce(values.div_(self.ranks))
        self.optimiser.step(batch["lr_factor"], skip=self._watch(list(results), values))
        return dict(zip(results, values.unbind(), strict=True))

    def rehearsal(self) -> AbstractContextManager[None]:
        """Steps taken inside leave no trace."""
        optimiser = self.optimiser
        weights = [each.values for each in (self.student, self.teacher) if each]
        counters = [optimiser.steps_taken, optimiser.steps_since_overflow, self.faults]
        scale = [] if optimiser.loss_scale is None else [optimiser.loss_scale]
        return graphs.untouched([*weights, *optimiser.moments.values(), *counters, *scale, *self.method.buffers()])

    def release(self) -> None:
        """Free the graph and its memory. A later step records it again."""
        if self.runtime.device.type == "cuda":
            torch.cuda.synchronize(self.runtime.device)  # this wait lets other threads run, a watchdog's among them
        self.graph = None
        torch.cuda.empty_cache()  # nothing else can use a graph's pool until it goes back to the driver

    def look_ahead(self, batch: Tensors) -> None:
        """Every forward pass of a step on a host batch, and nothing else."""
        with self.only_looking():
            self.method.step(self.moved(self.scheduled(0, batch)), lambda loss, retain_graph=False: None)

    def pictures(self, step: int, batch: Tensors) -> Tensors:
        """The method's pictures of a host batch, as uint8 on the host."""
        with self.only_looking():
            shown = self.method.pictures(self.moved(self.scheduled(step, batch)))
        return {name: value.clamp(0, 255).to("cpu", torch.uint8) for name, value in shown.items()}

    def check_finite(self, step: int) -> None:
        """Reads on the host, so it is for when the loop logs or saves."""
        if failed := [name for name, is_faulty in zip(self.watched, self.faults.tolist(), strict=False) if is_faulty]:
            causes = [name for name in failed if name not in ("loss", "gradients")] or failed
            raise SegfastError(f"Stopped by step {step}: {', '.join(causes)} became NaN or infinite. Try a lower --lr.")

    def state(self) -> Tensors:
        """What resuming needs beside the student, as views of the live tensors."""
        others = {name: value for name, value in self.method.state_dict().items() if not name.startswith("student.")}
        return {f"method/{name}": value for name, value in others.items()} | self.optimiser.state()

    def restore(self, student: Tensors, state: Tensors) -> None:
        self.method.student.load_state_dict(student)
        for name, live in self.state().items():
            live.copy_(state[name])
        for weights in filter(None, (self.student, self.teacher)):
            weights.cast_frozen()

    @contextmanager
    def only_looking(self) -> Iterator[None]:
        with torch.no_grad(), graphs.untouched(self.method.buffers()), self._in_working_precision():
            yield

    @contextmanager
    def _in_working_precision(self) -> Iterator[None]:
        with self.runtime.arithmetic(), self.constants.assumed(), ExitStack() as stack:
            for weights in filter(None, (self.student, self.teacher)):
                stack.enter_context(weights.in_working_precision())
            yield

    def _backward(self, loss: Tensor, retain_graph: bool = False) -> None:
        loss = loss if self.optimiser.loss_scale is None else loss * self.optimiser.loss_scale
        with streams.gradients_aside(self.runtime.device, self.method.student.fused):
            (loss if self.ranks == 1 else loss / self.ranks).backward(retain_graph=retain_graph)
        self.optimiser.gradients.gather()

    def _watch(self, names: list[str], values: Tensor) -> Tensor:
        """Note what is not finite. Return whether this step must leave the weights alone."""
        overflow = ~torch.stack(self.optimiser.gradients.values.aminmax()).isfinite().all()
        # Under loss scaling an overflow only skips the step, until the scale has nothing left to give.
        scale = self.optimiser.loss_scale
        faults = torch.cat([~values.isfinite(), (overflow if scale is None else overflow & (scale <= 1))[None]])
        self.watched = [*names, "gradients"]
        self.faults[: len(faults)] |= faults & ~self.faults.any()
        return overflow | self.faults.any()
