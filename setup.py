"""Build csrc into one shared library with nvcc and ninja. Without nvcc, install without it."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

ARCHITECTURES = (75, 80, 86, 90, 100, 120)  # code for sm_86 also runs on sm_89
FLAGS = ["-O3", "-std=c++17", "-Xcompiler=-fPIC,-fvisibility=hidden"]


def find_nvcc() -> str | None:
    if sys.platform != "linux":
        return None
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which("nvcc", path=Path(home, "bin"))
    return shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


def architecture_flags(nvcc: str) -> list[str]:
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    built = [sm for sm in ARCHITECTURES if f"sm_{sm}" in known]
    machine_code = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in built]
    ptx_for_later_cards = [f"-gencode=arch=compute_{sm},code=compute_{sm}" for sm in built[-1:]]
    return machine_code + ptx_for_later_cards


class BuildWithNinja(build_ext):
    """The library has a C interface and links no Python or PyTorch, so ctypes loads it under any."""

    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split(".")).with_suffix(".so"))

    def build_extension(self, ext: Extension) -> None:
        folder = Path(self.build_temp)
        library = Path(self.get_ext_fullpath(ext.name))
        for path in (folder, library.parent):
            path.mkdir(parents=True, exist_ok=True)
        shutil.copytree("csrc", folder, dirs_exist_ok=True)  # ninja then sees only plain names
        objects = {Path(source).stem + ".o": Path(source).name for source in ext.sources}
        try:
            rules = [
                f"nvcc = {shlex.join([NVCC, *FLAGS, *architecture_flags(NVCC)])}",
                "rule compile",
                "  command = $nvcc --threads 0 -MD -MF $out.d -c $in -o $out",
                "  depfile = $out.d",
                "rule link",
                "  command = $nvcc -shared -cudart=static $in -o $out",
                *(f"build {target}: compile {source}" for target, source in objects.items()),
                f"build {library.name}: link {' '.join(objects)}",
            ]
            (folder / "build.ninja").write_text("\n".join(rules) + "\n")
            subprocess.run(["ninja", "-C", folder], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(str(error)) from error
        shutil.copy(folder / library.name, library)


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


NVCC = find_nvcc()
SOURCES = sorted(map(str, Path("csrc").glob("*.cu")))

setup(
    # Optional: a toolkit that cannot build it costs the user one kernel, not the install.
    ext_modules=[Extension("segfast_kernels.libsegfast", SOURCES, optional=True)] if NVCC else [],
    cmdclass={"build_ext": BuildWithNinja, "bdist_wheel": WheelForAnyPython},
)
