"""Attention for few keys and many queries: plain, key-swap and self-plus-cross."""
