"""Losses and predictions at an image's size, from logits at a fraction of it."""
