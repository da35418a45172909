"""A timm backbone's pretrained weights, which timm itself fetches and converts."""

from typing import Any

import torch

from ...errors import SegfastError, first_line
from ..config import TimmConfig
from ..encoders.timm import backbone
from .pretrained import Pretrained, Weights
from .sources import HOW_TO_GET


def download(config: TimmConfig) -> Pretrained:
    name = f"timm/{config.name}"
    try:
        return _pretrained(name, config, _built(config, pretrained=True))
    except SegfastError:
        raise
    except Exception as error:  # the hub client's errors have no common base
        raise SegfastError(
            f"The weights of {name} could not be downloaded: {first_line(error)}. {HOW_TO_GET}"
        ) from error


def from_tensors(name: str, config: TimmConfig, tensors: Weights) -> Pretrained:
    """From a file of the whole classifier, as timm publishes it."""
    refusal = SegfastError(f"{name} does not hold the weights of timm/{config.name}.")
    try:
        loaded = _built(config, pretrained=True, pretrained_cfg_overlay={"state_dict": tensors, "custom_load": False})
    except (RuntimeError, KeyError, ValueError) as error:
        raise refusal from error
    # For some families timm passes over missing keys. Those weights are still as the same seed draws them.
    pairs = zip(loaded.parameters(), _built(config).parameters(), strict=True)
    if any(given.ndim > 1 and given.min() < given.max() and given.equal(drawn) for given, drawn in pairs):
        raise refusal
    return _pretrained(name, config, loaded)


def _built(config: TimmConfig, **options: Any) -> torch.nn.Module:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0x5E6FA57)
        return backbone(config, **options)


def _pretrained(name: str, config: TimmConfig, network: Any) -> Pretrained:
    mean, std = (tuple(round(255 * value, 9) for value in network.pretrained_cfg[key]) for key in ("mean", "std"))
    weights = {key: tensor.clone() for key, tensor in network.state_dict(prefix="encoder.backbone.").items()}
    return Pretrained(name, config, None, weights, mean, std)
