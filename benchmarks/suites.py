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
CPU_MINUTES = {"report": 30, "slow": 120, "wide": 45, "tiles": 5}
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

    def compiling(seconds, files, contenders, keywords=""):
        return part(f"compiling for {suite}", seconds, files, keywords, shards=shards, only_compiles=contenders)

    build = Part("build", 60, ("-c", BUILD), is_pytest=False)
    if suite == "report":
        preparing = [
            build,
            compiling(60, "steps ops peer_steps", "^segfast$", "not (technique or other_recipe or daformer or mit_b)"),
            Part("GPU tests", 110, _files_with_gpu_tests(), "gpu or kernel_device or graph_device", shards=shards),
        ]
        timed = [
            part("steps", 130, "steps", "not (test_technique or test_other_recipe)"),
            part("attention", 60, "ops", "attention or ceiling"),
            part("amplitude swap", 30, "amplitude_swap"),
            part("inference", 50, "inference"),
            part("peers' steps", 60, "peer_steps"),
            part("other recipes", 60, "steps", "test_other_recipe"),
            part("evaluate and predict", 90, "commands"),
            part("layers and losses", 60, "ops", "not (attention or ceiling)"),
            part("techniques", 100, "steps", "test_technique"),
            part("loader", 50, "loader"),
            *[part("counts", 60, "counts")] * (not on_gpu),  # they are the same on every machine
        ]
    elif suite == "slow":
        preparing = [build, compiling(240, "steps inference peer_steps ops amplitude_swap", "compiled")]
        timed = [
            part("tuned steps", 240, "steps", "not one_core") if on_gpu else part("one core", 400, "steps", "one_core"),
            part("compiled inference", 120, "inference"),
            part("compiled peers' steps", 120, "peer_steps"),
            part("compiled ops", 90, "ops amplitude_swap"),
            part("ONNX", 120, "export"),
        ]
    elif suite == "wide":
        preparing = [build, compiling(50, "ops", "segfast")]
        timed = [
            part("start-up", 150, "training", "test_help or test_start"),
            part("wide training", 240, "training", "test_train_command"),
            part("wide inference", 80, "inference"),
            part("wide ops", 80, "ops amplitude_swap"),
            part("wide commands", 60, "commands"),
            part("saving", 30, "training", "test_saving"),
            part("many files", 100, "many_files"),
            part("export", 240, "export"),  # tracing for ONNX takes 15 s on B0, and longer with every block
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
