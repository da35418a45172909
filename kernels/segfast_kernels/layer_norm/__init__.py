"""LayerNorm, alone or after a residual update with drop-path."""
