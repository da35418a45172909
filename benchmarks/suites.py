"""What each of the report's commands runs, the most valuable first."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from benchmarks.parts import Part

ROOT = Path(__file__).parents[1]
TILE_TABLE = ROOT / "kernels/segfast_kernels/tile_table.py"
GPU_MINUTES = 8.8
CPU_MINUTES = {"report": 25, "slow": 60, "wide": 45, "tiles": 5}
CPU_PATIENCE = 8  # the limits below are a GPU's
# setup.py succeeds without the library. That is a failure only where there is an nvcc.
BUILD = """
import shutil, subprocess, sys, segfast_kernels
subprocess.run([sys.executable, "setup.py", "build_ext", "--inplace"], check=True)
sys.exit(shutil.which("nvcc") and segfast_kernels.fallbacks("cuda").get("amplitude swap"))
"""


def parts_of(suite, on_gpu, rehearsal_folder=None):
    """A rehearsal's tile sweep rewrites a copy of the table, in that folder."""
    shards = min(12, os.cpu_count()) if on_gpu else 1

    def part(name, seconds, files, keywords="", **options):
        marker = () if suite == "report" else ("-m", suite)
        paths = (f"benchmarks/test_{file}.py" for file in files.split())
        return Part(name, seconds, (*paths, *marker), keywords, **options)

    def compiling(seconds, files, keywords=""):
        return part(f"compiling for {suite}", seconds, files, keywords, shards=shards, only_compiles=True)

    build = Part("build", 60, ("-c", BUILD), is_pytest=False)
    if suite == "report":
        preparing = [
            build,
            compiling(60, "steps ops", "segfast and not (lean or test_technique)"),
            Part("GPU tests", 110, _files_with_gpu_tests(), "gpu or kernel_device or graph_device", shards=shards),
        ]
        timed = [
            part("steps", 130, "steps", "not test_technique"),
            part("attention", 60, "ops", "attention or ceiling"),
            part("amplitude swap", 30, "amplitude_swap"),
            part("inference", 40, "inference"),
            part("techniques", 100, "steps", "test_technique"),
            part("layers and losses", 60, "ops", "not (attention or ceiling)"),
            part("evaluate and predict", 90, "commands"),
            part("loader", 50, "loader"),
            part("counts", 60, "counts", shards=shards),
        ]
    elif suite == "slow":
        preparing = [
            build,
            compiling(260, "steps inference ops amplitude_swap", "(tuned or compiled) and not one_core"),
        ]
        timed = [
            part("tuned steps", 240, "steps", "not one_core"),
            part("compiled ops", 90, "ops amplitude_swap"),
            part("compiled inference", 120, "inference"),
            part("ONNX", 90, "export"),
            *[part("one core", 300, "steps", "one_core")] * (not on_gpu),
        ]
    elif suite == "wide":
        preparing = [build, compiling(50, "ops", "segfast")]
        timed = [
            part("start-up", 150, "training", "test_help or test_start"),
            part("wide training", 240, "training", "test_train_command"),
            part("wide inference", 80, "inference"),
            part("peers' steps", 50, "steps"),
            part("wide ops", 80, "ops amplitude_swap"),
            part("wide commands", 60, "commands"),
            part("saving and export", 60, "training export", "test_saving or test_export"),
            part("many files", 100, "many_files"),
        ]
    else:
        table = shutil.copy(TILE_TABLE, rehearsal_folder) if rehearsal_folder else TILE_TABLE
        rewrite = Part("tile table", 20, ("-m", "benchmarks.tiles", "{results}", str(table)), is_pytest=False)
        preparing, timed = [build, compiling(180, "tiles")], [part("tile sweep", 260, "tiles"), rewrite]
    return preparing + timed if on_gpu else [replace(each, seconds=CPU_PATIENCE * each.seconds) for each in timed]


def _files_with_gpu_tests():
    files = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if "benchmarks" not in path.parent.name]
    return tuple(
        str(path.relative_to(ROOT))
        for path in files
        if re.search(r"mark\.gpu|(kernel|graph)_device", path.read_text("utf-8"))
    )
