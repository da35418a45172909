"""Models whose every weight matters, and files of them."""

import torch

from segfast.classes import Classes
from segfast.models.config import MitConfig, ModelConfig, VitConfig
from segfast.models.creating import encoder_config
from segfast.models.segmenter import Segmenter
from tests.support import fill


def saved(content, folder, **options):
    torch.save(content, folder / "weights.pth", **options)
    return folder / "weights.pth"


def scrambled(module):
    with torch.no_grad():
        for name, value in module.state_dict().items():
            if value.is_floating_point():
                value.copy_(fill.state_dict({name: list(value.shape)}, 0)[name])
    return module.eval()


def small_model(head="segformer", names=("ground", "sky", "box"), encoder=None, **config):
    sizes = {"widths": (8, 16, 20, 24), "depths": (1, 2, 1, 2), "ffn_ratios": (2, 1, 2, 3), "heads": (1, 2, 2, 3)}
    config = {"near": 2.0} | config if "fusion" in config else config
    classes = names if isinstance(names, Classes) else Classes(tuple(names))
    return scrambled(Segmenter(ModelConfig(MitConfig(**sizes | (encoder or {})), head, 8, classes, **config)))


SMALL_VIT = VitConfig(width=32, blocks=4, heads=2, ffn_ratio=2, grid=5)


def model_on(encoder, head="light", fused=True, classes=3, **config):
    """`encoder` is "vit", for a small one, or a name."""
    network = SMALL_VIT if encoder == "vit" else encoder_config(encoder)
    config = {"near": 2.0} | config if "fusion" in config else config
    torch.manual_seed(0)
    return scrambled(Segmenter(ModelConfig(network, head, 8, Classes.numbered(classes), **config), fused))


def small_dinov2():
    """As transformers builds it."""
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "mlp_ratio": 2, "image_size": 70}
    return scrambled(transformers.Dinov2Model(transformers.Dinov2Config(**sizes)))
