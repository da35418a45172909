"""Each kernel's tile shape and launch options. None depends on an image's size, so none is tuned per size.

"default" serves every GPU, and an architecture's entry overrides it. The interpreter pays by the tile, not by
the element, so its tiles are large.
"""

TILES: dict[str, dict[str, dict[str, int]]] = {
    "default": {
        "attention_forward": {"BLOCK_QUERIES": 64, "BLOCK_KEYS": 64, "num_warps": 4, "num_stages": 3},
        "attention_queries": {"BLOCK_QUERIES": 64, "BLOCK_KEYS": 64, "num_warps": 4, "num_stages": 3},
        "attention_keys": {"BLOCK_QUERIES": 64, "BLOCK_KEYS": 64, "num_warps": 4, "num_stages": 3},
        "layer_norm_forward": {"elements": 2048, "num_warps": 4},
        "layer_norm_backward": {"elements": 2048, "programs": 396, "num_warps": 8},
        "depthwise_forward": {"STRIP": 16, "BLOCK_COLUMNS": 8, "BLOCK_CHANNELS": 64, "num_warps": 4},
        "depthwise_backward": {"STRIP": 16, "BLOCK_COLUMNS": 8, "BLOCK_CHANNELS": 64, "num_warps": 4},
        "batch_norm": {"CHUNK": 256, "BLOCK_PIXELS": 32, "BLOCK_CHANNELS": 64, "num_warps": 4},
        "resize_forward": {"BLOCK_PIXELS": 8, "BLOCK_CHANNELS": 128, "num_warps": 4},
        "resize_backward": {"BLOCK_PIXELS": 4, "BLOCK_CHANNELS": 128, "num_warps": 4},
        "losses": {"BLOCK": 128, "num_warps": 4},
    },
    "interpreter": {
        "layer_norm_forward": {"elements": 131072},
        "layer_norm_backward": {"elements": 131072},
        "depthwise_forward": {"STRIP": 64, "BLOCK_COLUMNS": 32, "BLOCK_CHANNELS": 1024},
        "depthwise_backward": {"STRIP": 64, "BLOCK_COLUMNS": 32, "BLOCK_CHANNELS": 1024},
        "batch_norm": {"CHUNK": 4096, "BLOCK_PIXELS": 256, "BLOCK_CHANNELS": 256},
        "resize_forward": {"BLOCK_PIXELS": 256, "BLOCK_CHANNELS": 256},
        "resize_backward": {"BLOCK_PIXELS": 64, "BLOCK_CHANNELS": 256},
        "losses": {"BLOCK": 4096},
    },
}
