"""Bilinear upsampling of several maps into one."""
