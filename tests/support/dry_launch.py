"""Triton's real launcher over a driver that runs nothing. Unlike the interpreter, it holds arguments to their types."""

import ctypes
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from segfast_kernels import backends


def environment(folder):
    """For a new process, whose libcuda is then the stub."""
    source = Path(__file__).with_name("stub_driver.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source], check=True)
    return {"LD_LIBRARY_PATH": str(folder), "TRITON_LIBCUDA_PATH": str(folder)}


def launch_count():
    return ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so.1"), "launches").value


@contextmanager
def as_on_an_h100():
    """The Triton ops launch their kernels for tensors on any device. Outputs stay unwritten."""
    from triton.backends.nvidia.driver import CudaDriver
    from triton.runtime.driver import driver

    stub = CudaDriver()
    stub.get_current_device, stub.get_current_stream = lambda: 0, lambda index=0: 0
    stub.get_device_capability = lambda index=0: (9, 0)
    with (
        mock.patch.object(driver, "_active", stub),
        mock.patch.multiple(backends, triton_obstacle=lambda device: None, architecture=lambda device: "sm_90"),
    ):
        yield
