"""The DAFormer head's dilated, depthwise-separable branches, as one op."""
