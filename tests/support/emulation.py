"""Build csrc, unchanged, for the CPU against the stand-in headers in cuda_on_cpu."""

import subprocess
from pathlib import Path

from tests.support.processes import ROOT

HEADERS = Path(__file__).with_name("cuda_on_cpu")


def build(output, *flags, sources=None):
    sources = sources or sorted((ROOT / "csrc").glob("*.cu"))
    command = ["g++", "-std=c++20", "-O1", "-g", "-pthread", f"-I{HEADERS}", f"-I{ROOT / 'csrc'}", *flags]
    subprocess.run([*command, "-x", "c++", *sources, "-o", output], check=True)
    return output
