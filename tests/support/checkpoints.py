"""Models whose every weight matters, and files of them."""

import torch

from segfast.classes import Classes
from segfast.models.config import MitConfig, ModelConfig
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
