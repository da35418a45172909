"""Measure this machine, with no network, into one results file: `python -m benchmarks.report`.

Each suite takes under nine minutes on an H100, and merges into the file. The exit status is 1 if anything failed.
"""

import argparse
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import torch
from torch.backends.cpu import get_cpu_capability

import segfast_kernels as sk
from benchmarks import recording, results
from benchmarks.parts import Run
from benchmarks.sizes import FUSED
from benchmarks.suites import CPU_MINUTES, GPU_MINUTES, ROOT, parts_of

SOURCE_FOLDERS = ("segfast", "kernels", "csrc")
PACKAGES = ("torch", "triton", "timm", "transformers", "segmentation-models-pytorch", "albumentations", "onnxruntime")


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=CPU_MINUTES, default="report")
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="only these tests, as in pytest")
    parser.add_argument("--contenders", default="", metavar="PATTERN", help="only those whose names match")
    parser.add_argument("--part", action="append", help="only the parts whose names hold this; may be repeated")
    parser.add_argument("--out", type=Path, help="a new results file, or one of this hardware, threads and torch")
    parser.add_argument("--patience", type=float, default=1, help="multiplies every time limit")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, and nothing written in the repository")
    arguments = parser.parse_args(argv)

    machine = this_machine() | {"rehearsal": arguments.rehearse}
    if arguments.suite == "tiles" and not (machine["gpu"] or arguments.rehearse):
        parser.error("the tile sweep needs a GPU, or --rehearse")
    folder = Path(tempfile.mkdtemp(prefix="segfast-rehearsal-")) if arguments.rehearse else results.FOLDER
    path = (arguments.out or folder / f"{re.sub(r'[^a-z0-9]+', '-', machine['hardware'].lower())}.json").resolve()
    if arguments.rehearse and path.is_relative_to(results.FOLDER.resolve()):
        parser.error("a rehearsal's results do not belong in benchmarks/results/")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        results.write(results.Report(machine, {}, {}, {}), path)
    if (earlier := results.read(path)) is None or earlier.machine != machine:
        parser.error(f"{path} is not a report of {machine}. Remove it, or choose another --out")

    parts = parts_of(arguments.suite, machine["gpu"], folder if arguments.rehearse else None)
    wanted = [part for part in parts if any(word in part.name for word in arguments.part or [""])]
    if not wanted:
        parser.error(f"the parts are: {', '.join(part.name for part in parts)}")
    parts = [part for part in parts if part in wanted or part.name == "build"]
    parts = [replace(part, seconds=arguments.patience * part.seconds) for part in parts]
    minutes = arguments.patience * (GPU_MINUTES if machine["gpu"] else CPU_MINUTES[arguments.suite])

    name = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}"
    with recording.editing(path) as report:
        report.runs[name] = {"suite": arguments.suite, "keywords": arguments.k, "commit": commit(), **versions()}
        report.runs[name] |= {"fallbacks": sk.fallbacks("cuda")} if machine["gpu"] and sk.fallbacks("cuda") else {}
    print(f"{machine['hardware']}, threads: {machine['threads']}. At most {minutes:g} minutes, into {path}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(name, path, ROOT, Path(scratch), environment(scratch, arguments, machine["gpu"]), arguments.k)
        all_passed = run.all(parts, 60 * minutes)
    summarise(results.read(path), name)
    sys.exit(0 if all_passed else 1)


def this_machine():
    """Figures share a file only if all of this is the same."""
    gpu = torch.cuda.is_available()
    hardware = torch.cuda.get_device_name() if gpu else platform.processor() or platform.machine()
    with suppress(OSError, TypeError):
        hardware = hardware if gpu else re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    hardware = re.sub(r"\((R|TM)\)", "", hardware)
    if not gpu:  # virtual machines give one name to processors of several generations
        has_amx = torch.cpu.get_capabilities().get("amx_bf16")
        hardware = f"{hardware.removesuffix(' Processor')} with {'AMX' if has_amx else get_cpu_capability()}"
    software = {"threads": torch.get_num_threads(), "torch": str(torch.__version__)}
    return {"hardware": hardware, "gpu": gpu, "precision": FUSED.precision, **software}


def commit():
    """A copy without git is known by a digest of its source."""
    if (ROOT / ".git").exists() and (head := _output("git", "rev-parse", "--short", "HEAD")):
        return head + "-dirty" * bool(_output("git", "status", "--porcelain", *SOURCE_FOLDERS))
    files = sorted(
        path for name in SOURCE_FOLDERS for path in (ROOT / name).rglob("*") if path.suffix in (".py", ".cu")
    )
    return f"unknown (source digest {hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()[:12]})"


def versions():
    found = {"python": platform.python_version(), "cuda": torch.version.cuda}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found | {"driver": _output("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")}


def environment(scratch, arguments, on_gpu):
    """Passing files go with `scratch`. The compilers' caches stay, so that a second try gets further."""
    paths = [str(ROOT), str(ROOT / "kernels"), *filter(None, [os.environ.get("PYTHONPATH")])]
    inductor = Path(tempfile.gettempdir(), f"segfast-inductor-{os.getuid()}")
    return {"TORCHINDUCTOR_CACHE_DIR": str(inductor), **os.environ} | {
        "PYTHONPATH": os.pathsep.join(paths),
        "SEGFAST_CONTENDERS": arguments.contenders,
        "TMPDIR": scratch,
        "SEGFAST_REHEARSE": "1" * arguments.rehearse,
        "TRITON_INTERPRET": str(int(arguments.suite == "tiles" and not on_gpu)),
    }


def summarise(report, run):
    tests = {name: entry for name, entry in report.tests.items() if entry["run"] == run}
    for name, entry in tests.items():
        if entry["outcome"] not in ("passed", "skipped"):
            errors = re.findall(r"^E +(.+)", entry.get("reason", ""), re.MULTILINE)
            print(f"{entry['outcome']}: {name} {errors[0][:160] if errors else ''}")
    print(", ".join(f"{n} {outcome}" for outcome, n in Counter(each["outcome"] for each in tests.values()).items()))


def _output(*command):
    if not shutil.which(command[0]):
        return None
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout.strip() or None


if __name__ == "__main__":
    main()
