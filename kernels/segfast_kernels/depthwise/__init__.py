"""Depthwise 3×3 convolutions, with GELU or with BatchNorm and ReLU."""
