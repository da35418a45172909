"""Fourier style transfer: low frequencies take a target's amplitude and keep their phase."""
