"""BatchNorm, ReLU and channel dropout."""
