"""What pip calls: scikit-build-core, with the toolchain of environment.yml in place of the machine's own."""

import asyncio
import os
import platform
from pathlib import Path
from typing import Any

import nanobind
from create_environment import create
from find_cuda import find_nvcc
from packaging.tags import sys_tags
from scikit_build_core import build
from scikit_build_core.build import build_sdist

__all__ = ["build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]

# The sysroot's version, in environment.yml.
PLATFORM = f"manylinux_2_28_{platform.machine()}"

Settings = dict[str, Any] | None


def use_toolchain() -> None:
    if "PINTPOT_TOOLCHAIN" not in os.environ:
        os.environ["PINTPOT_TOOLCHAIN"] = str(Path(".env/build").resolve())
        asyncio.run(create(Path("environment.yml"), Path(os.environ["PINTPOT_TOOLCHAIN"])))
    programs = Path(os.environ["PINTPOT_TOOLCHAIN"]) / "bin"
    os.environ["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
    os.environ["CMAKE_EXECUTABLE"] = str(programs / "cmake")
    os.environ["PINTPOT_NVCC"] = find_nvcc(may_use_own=False)
    os.environ["CCACHE_BASEDIR"] = str(Path.cwd())
    # These are meant for the machine's compiler, and could tie the wheel to its CPU or its libraries.
    for name in ["CXXFLAGS", "LDFLAGS"]:
        os.environ.pop(name, None)


def tagged(settings: Settings) -> dict[str, Any]:
    python = next(iter(sys_tags()))
    return {"wheel.tags": f"{python.interpreter}-{python.abi}-{PLATFORM}", **(settings or {})}


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings = None) -> str:
    without_toolchain = {"wheel.cmake": "false", "wheel.platlib": "true"}
    return str(build.prepare_metadata_for_build_wheel(metadata_directory, tagged(config_settings) | without_toolchain))


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    use_toolchain()
    # Defined, since CMake would look among the build's own packages before it read the environment.
    nanobind_folder = {"cmake.define.nanobind_DIR": os.environ.get("nanobind_DIR", nanobind.cmake_dir())}  # noqa: SIM112
    return str(build.build_wheel(wheel_directory, nanobind_folder | tagged(config_settings), metadata_directory))
