"""Weights under our names, with what is known of the model that they belong to."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...errors import SegfastError
from ..config import EncoderConfig, MitConfig, ModelConfig, TimmConfig, encoder_name
from ..segmenter import Segmenter

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Pretrained:
    name: str
    encoder: EncoderConfig
    model: ModelConfig | None  # None for an encoder with no head
    weights: Weights
    mean: tuple[float, ...] = ModelConfig.mean
    std: tuple[float, ...] = ModelConfig.std
    frozen: tuple[str, ...] = ()  # parameters' names

    @staticmethod
    def whole(name: str, config: ModelConfig, weights: Weights, frozen: tuple[str, ...] = ()) -> "Pretrained":
        return Pretrained(name, config.encoder, config, weights, config.mean, config.std, frozen)

    @staticmethod
    def of(model: nn.Module) -> "Pretrained":
        """A copy on the CPU, in fp32, of a model that may be compiled or wrapped for several devices."""
        inner = model
        while isinstance(wrapped := getattr(inner, "_orig_mod", None) or getattr(inner, "module", None), nn.Module):
            inner = wrapped
        if not isinstance(inner, Segmenter):
            raise SegfastError(f"A model from segfast.create or segfast.load is needed, not a {type(model).__name__}.")
        weights = {
            name: value.to("cpu", torch.float32 if value.is_floating_point() else None, copy=True)
            for name, value in inner.state_dict().items()
        }
        frozen = tuple(name for name, parameter in inner.named_parameters() if not parameter.requires_grad)
        return Pretrained.whole("The model", inner.config, weights, frozen)

    def segmenter(self, fused: bool) -> Segmenter:
        if self.model is None:
            raise SegfastError(f"{self.name} is an encoder with no segmentation head. Train one from it with --init.")
        # timm's backbones hold tables that are in no file, so they are really built.
        with torch.random.fork_rng([]), nullcontext() if isinstance(self.encoder, TimmConfig) else torch.device("meta"):
            model = Segmenter(self.model, fused)
        self.fill(model)
        return model.eval()

    def fill(self, module: nn.Module, prefix: str = "") -> None:
        """Give `module` every one of its weights from those under `prefix`, or refuse."""
        wanted = module.state_dict()
        given = {name.removeprefix(prefix): value for name, value in self.weights.items() if name.startswith(prefix)}
        counters = {name: torch.tensor(0) for name in wanted if name.endswith("num_batches_tracked")}
        given = counters | given
        faults = [
            *(f"{prefix}{name} is missing" for name in wanted if name not in given),
            *(f"{prefix}{name} has no place" for name in given if name not in wanted),
            *(
                f"{prefix}{name} is {tuple(given[name].shape)}, not {tuple(value.shape)}"
                for name, value in wanted.items()
                if name in given and given[name].shape != value.shape
            ),
        ]
        if faults:
            more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
            network = "a SegFormer" if isinstance(self.encoder, MitConfig) else encoder_name(self.encoder)
            raise SegfastError(f"{self.name} does not fit {network}: {'; '.join(faults[:3])}{more}.")
        module.load_state_dict({name: _stored_like(value, given[name]) for name, value in wanted.items()}, assign=True)


def _stored_like(slot: Tensor, value: Tensor) -> Tensor:
    """`value` in the dtype and memory format of the tensor that it replaces."""
    if (value.dtype, value.stride()) == (slot.dtype, slot.stride()):
        return value
    return torch.empty_strided(slot.shape, slot.stride(), dtype=slot.dtype, device=value.device).copy_(value)
