"""Dropout and drop-path from given draws."""

from torch import Tensor


def keep_factors(draws: Tensor, drop_rate: Tensor | float) -> Tensor:
    """0 for what drops, and for the rest the factor that keeps the mean."""
    return (draws >= drop_rate) / (1 - drop_rate)
