"""Starts ranks, as pintpot does and as a launcher does, and watches them from outside."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

from support import BIN, run

MPIEXEC = BIN.parents[2] / ".env/build/bin/mpiexec"
ON_THIS_MACHINE = [MPIEXEC, "-rmk", "user", "-launcher", "fork", "-hosts", "localhost", "-localhost", "127.0.0.1"]
SHARED_MEMORY_ONLY = os.environ | {"UCX_TLS": "self,sm"}


def launcher_arguments(commands):
    """One rank for each command."""
    return [word for command in commands for word in (":", "-n", 1, *command)][1:]


def launch(*commands, status=0):
    """Each is the arguments of one rank's pintpot."""
    arguments = launcher_arguments([BIN / "pintpot", *command] for command in commands)
    return run(*ON_THIS_MACHINE, *arguments, status=status, env=SHARED_MEMORY_ONLY, timeout=120)


def descendants(pid):
    """Of main threads only, since a rank's other threads come and go."""
    children = [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return children + [lower for child in children for lower in descendants(child)]


def rank_of(pid):
    variables = dict(entry.partition(b"=")[::2] for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"))
    return int(variables[b"PMI_RANK"]) if b"PMI_RANK" in variables else None


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def assert_all_end(pids, seconds=30):
    deadline = time.monotonic() + seconds
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(map(is_running, pids))


@contextlib.contextmanager
def after_lines(count, *arguments, **options):
    """A running job that has printed so many lines, all processes under it, and its ranks' by their numbers."""
    with subprocess.Popen(
        list(map(str, arguments)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            assert all(process.stdout.readline() for _ in range(count)), process.stderr.read()
            pids = descendants(process.pid)
            yield process, pids, {rank_of(pid): pid for pid in pids}
        finally:
            process.kill()
