"""Linear layers and dense convolutions, whose products are left to cuBLAS and cuDNN."""
