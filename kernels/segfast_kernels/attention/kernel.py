"""The launchers of attention's two operators."""

from .backward import attention_backward
from .forward import attention

__all__ = ["attention", "attention_backward"]
