"""SegFormer: the MiT encoder, two heads, and their weights."""
