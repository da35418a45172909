"""The commands. Each parses its arguments, calls the Python API and prints.

They import PyTorch only once they run, so that `--help` and a mistyped option answer at once.
"""
