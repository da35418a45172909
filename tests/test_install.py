"""The package as users get it: built from the tracked files, and run from outside the checkout."""

import os
import shlex
import shutil
import subprocess
import sysconfig

import pytest

from segfast_kernels import backends
from tests.support.builders import own_folder
from tests.support.processes import ROOT, run_python


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "checkout"
    for name in ("csrc", "kernels", "segfast"):
        shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info"))
    for name in ("LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, root)
    return root


def pip(*arguments, **variables):
    run_python("-m", "pip", *arguments, "--no-deps", "--no-build-isolation", "--no-index", "--quiet", **variables)


def assert_trains(site, tmp_path):
    data = own_folder(tmp_path / "data")
    small = shlex.split("--fused --encoder mit_tiny --head-width 16 --init random --steps 2 --crop 32 --out run")
    command = [site / "bin" / "segfast.train", "--source", data, "--target", data, "--val", data, *small]
    assert "mIoU" in run_python(*command, cwd=tmp_path, PYTHONPATH=str(site))
    where = "import segfast, segfast_kernels; print(segfast.__file__, segfast_kernels.__file__)"
    assert run_python("-c", where, cwd=tmp_path, PYTHONPATH=str(site)).count(str(site)) == 2


@pytest.mark.long
def test_a_wheel(tmp_path, checkout):
    scripts = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])  # where ninja is
    pip("wheel", checkout, "--wheel-dir", tmp_path, PATH=scripts)
    (wheel,) = tmp_path.glob("segfast-*-py3-none-*.whl")
    pip("install", wheel, "--target", tmp_path / "site")
    if shutil.which("nvcc"):
        assert (tmp_path / "site" / "segfast_kernels" / "libsegfast.so").exists()
    assert_trains(tmp_path / "site", tmp_path)


@pytest.mark.long
def test_a_git_url_with_no_nvcc(tmp_path, checkout):
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "."],
    ):
        subprocess.run(["git", *words], cwd=checkout, check=True, capture_output=True)
    pip("install", f"git+{checkout.as_uri()}", "--target", tmp_path / "site", CUDA_HOME=str(tmp_path))
    assert not list((tmp_path / "site").rglob("*.so"))
    assert_trains(tmp_path / "site", tmp_path)


def test_the_kernels_need_only_torch():
    program = """
import sys, torch
sys.modules.update(dict.fromkeys(["triton", "segfast", "PIL", "cv2", "rich", "safetensors"]))
import segfast_kernels as sk
x = torch.rand(2, 1, 8, 8)
print(tuple(sk.key_swap_attention(x, x, x).shape), tuple(sk.amplitude_swap(x, x, 0.2).shape), sk.fallbacks("cpu"))
"""
    assert run_python("-c", program, TRITON_INTERPRET="1").startswith(
        "(2, 1, 8, 8) (2, 1, 8, 8) {'attention': 'Triton is not installed'"
    )


@pytest.mark.long
def test_the_kernels_run_in_the_interpreter_as_it_is_installed():
    """The other tests have it with repairs of their own."""
    program = """
import torch, segfast_kernels as sk
operands = torch.randn(1, 3, 4, 8), torch.randn(8, 1, 3, 3), torch.randn(8)
torch.testing.assert_close(sk.depthwise_gelu(*operands), sk.reference.depthwise_gelu(*operands))
print(list(sk.fallbacks("cpu")))
"""
    assert run_python("-c", program, TRITON_INTERPRET="1").strip() == "['amplitude swap']"


@pytest.mark.parametrize(
    ("machine", "major", "reason"),
    [({"_HAS_TRITON": False}, 9, "not installed"), ({"_HAS_C_COMPILER": False}, 9, "C compiler"), ({}, 7, "sm_80")],
)
def test_why_a_gpu_falls_back(monkeypatch, tmp_path, machine, major, reason):
    for name, value in (machine | {"LIBRARY_PATH": tmp_path / "absent.so"}).items():
        monkeypatch.setattr(backends, name, value)
    monkeypatch.setattr(backends, "library_obstacle", backends.library_obstacle.__wrapped__)
    monkeypatch.setattr(backends, "_capability", lambda _: (major, 0))
    found = backends.fallbacks("cuda")
    assert reason in found["attention"]
    assert "nvcc" in found["amplitude swap"]
