"""Each kernel's tile shape and launch options. None depends on an image's size, so none is tuned per size.

"default" serves every GPU, and an architecture's entry overrides it. The interpreter pays by the tile, not by
the element, so its tiles are large.
"""

TILES: dict[str, dict[str, dict[str, int]]] = {
    "default": {
        "attention_forward": {"BLOCK_QUERIES": 64, "BLOCK_KEYS": 64, "num_warps": 4, "num_stages": 3},
        "attention_queries": {"BLOCK_QUERIES": 64, "BLOCK_KEYS": 64, "num_warps": 4, "num_stages": 3},
        "attention_keys": {"BLOCK_QUERIES": 64, "BLOCK_KEYS": 64, "num_warps": 4, "num_stages": 3},
        "layer_norm_forward": {"vector": 4, "elements": 16, "num_warps": 4},
        "layer_norm_backward": {"vector": 4, "elements": 16, "programs": 264, "num_warps": 4},
        "depthwise_forward": {
            "BLOCK_COLUMNS": 16,
            "BLOCK_CHANNELS": 64,
            "AHEAD": 2,
            "programs": 396,
            "least_rows": 8,
            "num_warps": 4,
        },
        "depthwise_slope": {
            "BLOCK_COLUMNS": 16,
            "BLOCK_CHANNELS": 64,
            "AHEAD": 2,
            "programs": 264,
            "least_rows": 8,
            "num_warps": 4,
        },
        "depthwise_backward": {
            "BLOCK_COLUMNS": 8,
            "BLOCK_CHANNELS": 64,
            "AHEAD": 2,
            "programs": 396,
            "least_rows": 8,
            "num_warps": 4,
        },
        "batch_norm": {"CHUNK": 256, "BLOCK_PIXELS": 32, "BLOCK_CHANNELS": 64, "num_warps": 4},
        "resize_forward": {"BLOCK_PIXELS": 8, "BLOCK_CHANNELS": 128, "num_warps": 4},
        "resize_backward": {"BLOCK_PIXELS": 4, "BLOCK_CHANNELS": 128, "num_warps": 4},
        "losses": {"BLOCK": 128, "num_warps": 4},
    },
    "interpreter": {
        "layer_norm_forward": {"elements": 1024},
        "layer_norm_backward": {"elements": 1024},
        "depthwise_forward": {"BLOCK_COLUMNS": 32, "BLOCK_CHANNELS": 1024, "AHEAD": 1, "programs": 1},
        "depthwise_slope": {"BLOCK_COLUMNS": 32, "BLOCK_CHANNELS": 1024, "AHEAD": 1, "programs": 1},
        "depthwise_backward": {"BLOCK_COLUMNS": 32, "BLOCK_CHANNELS": 1024, "AHEAD": 1, "programs": 1},
        "batch_norm": {"CHUNK": 4096, "BLOCK_PIXELS": 256, "BLOCK_CHANNELS": 256},
        "resize_forward": {"BLOCK_PIXELS": 256, "BLOCK_CHANNELS": 256},
        "resize_backward": {"BLOCK_PIXELS": 64, "BLOCK_CHANNELS": 256},
        "losses": {"BLOCK": 4096},
    },
}
