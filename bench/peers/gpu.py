"""The first NVIDIA GPU's limits, and its memory as the driver counts it."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from bench import process
from bench.harness import MIB, Unavailable

PROGRAM = Path(__file__).with_name("gpu_program.py")
USED = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]


def require() -> None:
    if not shutil.which("nvidia-smi"):
        raise Unavailable("there is no NVIDIA driver")


@cache
def rates() -> dict[str, float]:
    """The bandwidth of the GPU's `memory` and of its `link` to the host, in bytes a second."""
    return dict(json.loads(process.run(sys.executable, "-I", PROGRAM).stdout))


def peak_bytes_during(work: Callable[[], object]) -> int:
    """Measures the growth of all GPU memory in use, so nothing else may start on the GPU meanwhile."""
    before = int(subprocess.check_output(USED))
    with subprocess.Popen([*USED, "--loop-ms=50"], stdout=subprocess.PIPE) as watcher:
        try:
            work()
        finally:
            watcher.terminate()
        return (max(map(int, watcher.communicate()[0].split()), default=before) - before) * MIB
