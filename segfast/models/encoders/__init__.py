"""The encoders: MiT, DINOv2's ViT, and timm's backbones."""

from ..config import EncoderConfig, MitConfig, VitConfig
from .encoder import Encoder, Progress
from .mit import MixTransformer
from .timm import TimmEncoder
from .vit import VisionTransformer

__all__ = ["Encoder", "Progress", "build_encoder"]


def build_encoder(config: EncoderConfig, scale: float = 1.0) -> Encoder:
    """With random weights."""
    if isinstance(config, MitConfig):
        return MixTransformer(config, scale)
    return VisionTransformer(config, scale) if isinstance(config, VitConfig) else TimmEncoder(config, scale)
