"""Any backbone that timm gives feature maps from. A block here is all that lies between one map and the next."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache
from types import ModuleType
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from segfast_kernels.operators import is_eager

from ...errors import SegfastError, first_line
from ..branches import Branches
from ..config import TimmConfig
from .encoder import Encoder, Progress

MAX_MAPS, FINEST_STRIDE = 4, 4

# A backbone that is made for one size may take others under one of these options.
_ANY_SIZE: dict[str, dict[str, bool]] = {
    "": {},
    "dynamic_img_size": {"dynamic_img_size": True},
    "strict_img_size": {"strict_img_size": False},
}
_DROPPING = ("Dropout", "DropPath", "DropBlock2d", "PatchDropout")


class TimmEncoder(Encoder):
    config: TimmConfig

    def __init__(self, config: TimmConfig, scale: float) -> None:
        super().__init__(config, scale)
        self.backbone = backbone(config)
        with torch.inference_mode(False), torch.enable_grad():
            self._groups, self._saved_values = _traced(self.backbone, config)
        used = {name for group in self._groups for name in group}
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(name in used)
        self.train()

    def advance(self, progress: Progress, stop: int, branches: Branches, path_scales: Tensor | None) -> Progress:
        """The head's batches run in turn wherever a BatchNorm would otherwise mix their statistics."""
        if not progress.blocks < self.config.blocks <= stop:
            return progress
        mixes = any(isinstance(each, nn.modules.batchnorm._BatchNorm) and each.training for each in self.modules())
        dtype, images = self.operand_dtype, progress.stream.permute(0, 3, 1, 2)
        with _computing_in(dtype, images.device), _convolving_with(branches.ops, images):
            if mixes and branches.head_batches > 1:
                parts = [_maps(self.backbone, part) for part in images.chunk(branches.head_batches)]
                maps = list(map(torch.cat, zip(*parts, strict=True)))
            else:
                maps = _maps(self.backbone, images)
        return Progress(progress.images, stop, progress.stream, tuple(each.to(dtype) for each in maps))

    def parameter_groups(self) -> list[list[str]]:
        return [[], *self._groups]

    def saved_bytes(self, element_size: int) -> float:
        return self.scale**2 * self._saved_values * element_size * (self.frozen_blocks < self.config.blocks)

    @property
    def noise_size(self) -> int:
        return 0

    @property
    def stream_dtype(self) -> torch.dtype:
        return max((each.dtype for each in self.parameters()), key=lambda dtype: dtype.itemsize)

    @property
    def least_multiples(self) -> int:
        return self.config.least_multiples

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        return self.config.fixed_size or super().input_size(height, width)

    def train(self, mode: bool = True) -> Self:
        """Nothing in the backbone drops, since its draws would be no part of a step's batch."""
        super().train(mode)
        for layer in self.modules():
            if type(layer).__name__.startswith(_DROPPING):
                layer.eval()
        return self


def backbone(config: TimmConfig, **options: Any) -> nn.Module:
    return _created(config.name, out_indices=config.taps, **_ANY_SIZE[config.sizing], **options)


@cache
def describe(name: str) -> TimmConfig:
    """Find by trial which maps a backbone gives, and which sizes it takes. Nothing is downloaded."""
    with torch.random.fork_rng([]), torch.device("cpu"), torch.no_grad():
        whole: Any = _created(name)
        every = whole.feature_info.info
        if len({each["reduction"] for each in every}) == 1:  # a plain ViT: blocks evenly apart
            taps = sorted({-(-len(every) * part // MAX_MAPS) - 1 for part in range(1, MAX_MAPS + 1)})
        else:
            given = sorted(index % len(every) for index in whole.feature_info.out_indices)
            taps = [index for index in given if every[index]["reduction"] >= FINEST_STRIDE][-MAX_MAPS:]
        strides = tuple(int(every[index]["reduction"]) for index in taps)
        failure = None
        for config in _candidates(TimmConfig(name, tuple(taps), (), strides), whole.pretrained_cfg):
            try:
                network = backbone(config).eval()
                maps, *_ = (_maps(network, torch.zeros(1, 3, *size)) for size in _trial_sizes(config))
                return replace(config, widths=tuple(each.shape[3] for each in maps))
            except Exception as error:  # each family refuses a size or an option in its own way
                failure = error
    raise SegfastError(f"timm/{name} gives no feature maps of an RGB image: {first_line(failure)}.")


def _candidates(config: TimmConfig, about: dict[str, Any]) -> Iterator[TimmConfig]:
    yield from (replace(config, sizing=sizing) for sizing in _ANY_SIZE)
    yield replace(config, least_multiples=4)  # for unpadded convolutions
    yield replace(config, fixed_size=tuple(about["input_size"][1:]))


def _trial_sizes(config: TimmConfig) -> list[tuple[int, int]]:
    least, multiple = config.least_multiples * config.multiple, config.multiple
    return [config.fixed_size] if config.fixed_size else [(least, least + multiple), (least + 3 * multiple, least)]


def _created(name: str, **options: Any) -> nn.Module:
    import timm  # slow to import

    # A name with a colon is a repository or a folder to timm, and a model's file must not make it fetch one.
    if not (re.fullmatch(r"[\w.-]+", name) and timm.is_model(name)):
        raise SegfastError(
            f"timm {timm.__version__} has no backbone called {name!r}. timm.list_models() has the names."
        )
    try:
        return timm.create_model(name, features_only=True, **options)
    except Exception as error:
        if options.get("pretrained"):
            raise
        raise SegfastError(f"timm gives no feature maps from {name}: {first_line(error)}.") from error


def _maps(network: nn.Module, images: Tensor) -> list[Tensor]:
    channels_last = getattr(network, "output_fmt", None) == "NHWC"
    return [each if channels_last else each.permute(0, 2, 3, 1) for each in network(images)]


def _traced(network: nn.Module, config: TimmConfig) -> tuple[list[list[str]], float]:
    """The parameters that each map is the first to need, and how many values the backward pass keeps a pixel."""
    names = {parameter: name for name, parameter in network.named_parameters("backbone")}
    images, saved = next(iter(names)).new_zeros(1, 3, *_trial_sizes(config)[0]), {}

    def count(tensor: Tensor) -> Tensor:
        saved[id(tensor)] = tensor  # held, so that no id is used twice
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        maps = _maps(network.eval(), images)
    groups, seen = [], set()
    for feature in maps:
        reached, nodes = set(), [feature.grad_fn]
        while nodes:
            if (node := nodes.pop()) is not None and node not in seen:
                seen.add(node)
                reached.add(getattr(node, "variable", None))
                nodes += [earlier for earlier, _ in node.next_functions]
        groups.append([name for parameter, name in names.items() if parameter in reached])
    activations = [each for each in saved.values() if (each if each._base is None else each._base) not in names]
    return groups, sum(each.numel() for each in activations) / images[0, 0].numel()


def _computing_in(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[Any]:
    """Only the matrices are cast, and timm's layers do not follow their weights as ours do."""
    if dtype.itemsize > 2 or device.type == "meta":
        return nullcontext()
    return torch.autocast(device.type, dtype, cache_enabled=False)


def _convolving_with(ops: ModuleType, images: Tensor) -> AbstractContextManager[Any]:
    """A GPU's convolutions go to cuDNN either way, and a compiler or autocast has its own plans for them."""
    return _Convolutions(ops) if images.is_cpu and images.dtype == torch.float32 and is_eager() else nullcontext()


class _Convolutions(TorchFunctionMode):
    """Hands a backbone's plain dense convolutions to the ops, whichever of timm's layers makes them."""

    def __init__(self, ops: ModuleType) -> None:
        super().__init__()
        self.ops = ops

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        match arguments if function is torch.conv2d else ():
            case planes, weight, bias, (stride, across), (padding, sides), (1, 1), 1:  # undilated, in one group
                if (stride, padding, planes.ndim) == (across, sides, 4):
                    maps = self.ops.convolution(planes.permute(0, 2, 3, 1), weight, bias, stride, padding)
                    return maps.permute(0, 3, 1, 2)
        return function(*arguments, **options or {})
