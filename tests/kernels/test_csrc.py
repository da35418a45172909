import re
import shutil
import subprocess

import pytest

from segfast_kernels import backends
from tests.support import emulation
from tests.support.processes import ROOT

SOURCE = ROOT / "csrc" / "amplitude_swap.cu"
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def run_sanitized(folder, sanitizer, source):
    sources = [source, emulation.HEADERS / "sanitizer_main.cpp"]
    program = emulation.build(folder / "sanitized", f"-fsanitize={sanitizer}", "-fno-sanitize-recover", sources=sources)
    # GCC's ThreadSanitizer cannot place its shadow memory under the address randomisation of new kernels.
    return subprocess.run(["setarch", "-R", program], capture_output=True, text=True, check=False)


@pytest.mark.long
@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_no_race_and_no_stray_access(tmp_path, sanitizer):
    done = run_sanitized(tmp_path, sanitizer, SOURCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "ran\n", "")


@pytest.mark.long
@pytest.mark.parametrize(
    ("sanitizer", "line", "fault", "report"),
    [
        ("thread", "__syncthreads();  // the last round's", "//", "data race"),
        ("address", "safe_x = min(x, window.width - 1)", "safe_x = x", "heap-buffer-overflow"),
    ],
)
def test_the_emulation_catches_a_planted_fault(tmp_path, sanitizer, line, fault, report):
    (tmp_path / "faulty.cu").write_text(SOURCE.read_text("utf-8").replace(line, fault), "utf-8")
    assert report in run_sanitized(tmp_path, sanitizer, tmp_path / "faulty.cu").stderr


@pytest.mark.long
@needs_nvcc
def test_no_kernel_uses_local_memory_on_sm_90(tmp_path):
    command = ["nvcc", "-std=c++17", "-cubin", "-arch=sm_90", "-Xptxas=-v", SOURCE, "-o", tmp_path / "a.cubin"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill stores)", report)) == {"0"}


@needs_nvcc
def test_the_install_built_a_library_that_loads_and_reports_errors():
    assert isinstance(backends.library().segfast_probe(10_000), bytes)
