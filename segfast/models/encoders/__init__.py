"""The encoders: MiT, DINOv2's ViT, and timm's backbones."""

from ..config import EncoderConfig
from .encoder import Encoder, Progress
from .mit import MixTransformer

__all__ = ["Encoder", "Progress", "build_encoder"]


def build_encoder(config: EncoderConfig, scale: float = 1.0) -> Encoder:
    """With random weights."""
    return MixTransformer(config, scale)
