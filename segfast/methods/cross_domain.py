"""The branches that MemCDT, CDTrans and CDTDA add to DAFormer. Each has the input and labels of its queries' branch."""

from .branches import Branch, Cross
from .config import CrossConfig


def memcdt(config: CrossConfig = CrossConfig()) -> list[Branch]:
    """The mixed image again. It averages in the target's queries attending to the source, without gradient."""
    cross = Cross(queries="target", keys_and_values="source", detached="qkv", averaged=True)
    return [Branch("cross_domain", "target", config.cross_weight, cross)]


def cdtrans(config: CrossConfig = CrossConfig()) -> list[Branch]:
    """The source again. Its attention is the source's queries attending to the target, with every gradient."""
    return [Branch("source_cross", "source", config.cross_weight, Cross(queries="source", keys_and_values="target"))]


def cdtda(config: CrossConfig = CrossConfig()) -> list[Branch]:
    """CDTrans' branch and its mirror image, both with the queries detached."""
    return [
        Branch(f"{own}_cross", own, config.cross_weight, Cross(queries=own, keys_and_values=other, detached="q"))
        for own, other in (("source", "target"), ("target", "source"))
    ]
