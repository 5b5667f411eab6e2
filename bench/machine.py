"""The machine: what it is, what is in its page cache, and how much of its RAM is left."""

import mmap
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.harness import GIB, MIB, Failure, Unavailable

# A container's limit and use, under cgroups v2 and v1: the folder, the limit's file, and the key in memory.stat.
CGROUPS = [("/sys/fs/cgroup", "memory.max", "anon"), ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss")]

# Asks to be killed first if memory runs out, and ends with its stdin, so that it cannot outlive the harness.
HOLDER = """
import ctypes, mmap, pathlib, sys
pathlib.Path("/proc/self/oom_score_adj").write_text("1000")
MCL_FUTURE = 2
if sys.argv[2] == "lock" and ctypes.CDLL(None).mlockall(MCL_FUTURE) != 0:
    sys.exit(1)
held = mmap.mmap(-1, int(sys.argv[1]), flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
print(flush=True)
sys.stdin.read()
"""


def fields(path: str | Path, separator: str) -> dict[str, str]:
    lines = (line.partition(separator) for line in Path(path).read_text().splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def meminfo_bytes(key: str) -> int:
    return int(fields("/proc/meminfo", ":")[key].removesuffix("kB")) * 1024


def available_bytes() -> int:
    available = meminfo_bytes("MemAvailable")
    for folder, limit_name, use_key in CGROUPS:
        limit = Path(folder, limit_name)
        if limit.exists() and limit.read_text().strip() != "max":
            used = int(fields(Path(folder, "memory.stat"), " ")[use_key])
            available = min(available, int(limit.read_text()) - used)
    return available


def usable_cores() -> int:
    """Counts physical cores, because a second thread on a core slows the peers down."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({Path(siblings.format(cpu)).read_text() for cpu in os.sched_getaffinity(0)})


def describe() -> str:
    cpu = fields("/proc/cpuinfo", ":").get("model name", platform.machine())
    memory = meminfo_bytes("MemTotal") / GIB
    return f"{cpu}, {usable_cores()} cores, {memory:.1f} GiB of RAM, Linux {platform.release()}"


def weight_files(model: Path) -> list[Path]:
    return [model] if model.is_file() else sorted(model.glob("*.safetensors"))


def evict(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())  # Dirty pages cannot be dropped.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def preload(files: list[Path]) -> None:
    buffer = bytearray(8 * MIB)
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def warm_memory(size: int) -> None:
    """Touches memory just before a run. A virtual machine soon returns free memory to its host, and then takes seconds
    per GiB to get it back. That would penalize whichever side does not run right after another program."""
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, size, mmap.PAGESIZE):
            memory[offset] = 1


@contextmanager
def only_ram_left(left_bytes: int) -> Iterator[None]:
    """Another process holds the rest of the RAM, so that the page cache cannot stand in for the disk."""
    size = max(available_bytes() - left_bytes, mmap.PAGESIZE)
    locking = "lock" if meminfo_bytes("SwapTotal") else "no swap"
    command = [sys.executable, "-c", HOLDER, str(size), locking]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        if not holder.stdout.readline():
            raise Unavailable(f"cannot hold {size / GIB:.1f} GiB of RAM; with swap on, raise `ulimit -l`")
        yield
        if holder.poll() is not None:
            raise Failure("the process that held the rest of the RAM was killed")
