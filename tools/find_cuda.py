"""Prints the nvcc that builds the CUDA module, or nothing if there is to be none. See PINTPOT_CUDA in docs/gpu.md."""

import asyncio
import ctypes.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from create_environment import create

# Older ones take neither GCC 14 nor the newest GPUs.
OLDEST = (12, 8)
FETCHED = Path(".env/cuda").resolve()


def version_of(nvcc: str) -> tuple[int, ...]:
    found = re.search(
        r"release (\d+)\.(\d+)", subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    )
    return tuple(map(int, found.groups())) if found else ()


def find_nvcc(may_use_own: bool = True) -> str:
    """A wheel may not use the machine's own, because it has to match the libraries of its extra."""
    choice = os.environ.get("PINTPOT_CUDA") or "auto"
    if choice not in ("auto", "fetch", "off"):
        sys.exit(f"PINTPOT_CUDA is {choice}: the choices are auto, fetch and off")
    own = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if choice == "auto" and may_use_own and own and version_of(own) >= OLDEST:
        return own
    if choice == "off" or (choice == "auto" and not ctypes.util.find_library("cuda")):
        return ""
    asyncio.run(create(Path("environment-cuda.yml"), FETCHED))
    return str(FETCHED / "bin/nvcc")


if __name__ == "__main__":
    print(find_nvcc())
