"""Runs the built programs as a user would."""

import ctypes
import json
import mmap
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

PRESET = os.environ.get("PINTPOT_PRESET", "release")
BIN = Path(__file__).resolve().parents[2] / "build" / PRESET / "bin"
# A sanitizer's own memory is outside any budget, so peaks then count as 0.
SANITIZED = PRESET.startswith("sanitize")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MIB = 1 << 20
# For tests that build an environment of their own, so that they too run on the instruction set that the suite is given.
CPU_CEILING = {"PINTPOT_CPU": os.environ.get("PINTPOT_CPU", "")}


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    peak_bytes: int

    @property
    def rows(self):
        return [json.loads(line) for line in self.stdout.split("\n") if line]


def run(program, *args, status=0, stdin="", env=None, timeout=600):
    """Asserts the exit status. The peak is the kernel's count, taken by a parent too small to inflate it."""
    with tempfile.NamedTemporaryFile("r") as peak:
        command = [BIN / "peak_memory", peak.name, BIN / program, *map(str, args)]
        data = stdin if isinstance(stdin, bytes) else stdin.encode()
        env = None if env is None else CPU_CEILING | env
        done = subprocess.run(command, input=data, capture_output=True, env=env, timeout=timeout)
        peak_bytes = 0 if SANITIZED else int(peak.read())
    outcome = Outcome(done.returncode, done.stdout.decode(), done.stderr.decode(errors="replace"), peak_bytes)
    assert outcome.status == status, outcome.stderr
    return outcome


def pintpot(*args, **options):
    return run("pintpot", *args, **options)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def on_rows(command, model, rows, *args, **options):
    """A row that is a list is its input_ids."""
    lines = (json.dumps({"input_ids": row} if isinstance(row, list) else row) + "\n" for row in rows)
    return pintpot(command, model, "--input", "-", "--json", "--quiet", *args, stdin="".join(lines), **options)


def scores(model, rows, *args, **options):
    return [row["logprobs"] for row in on_rows("score", model, rows, *args, **options).rows]


def answers(model, rows, *args, **options):
    return [row["token_ids"] for row in on_rows("run", model, rows, *args, **options).rows]


def plan(command, model, rows, *args):
    return on_rows(command, model, rows, "--plan", *args).rows[0]


def flags(**options):
    return [word for name, value in options.items() for word in (f"--{name}", value)]


def within(budget, command, model, rows, *args, **options):
    outcome = on_rows(command, model, rows, *args, "--memory", budget, **options)
    assert outcome.peak_bytes <= budget
    assert outcome.stderr == ""
    return outcome.stdout


def assert_same_at_every_budget(command, model, rows, *args, extra=(0, 9 * MIB, 100 * MIB, 1024 * MIB), **options):
    results = set()
    for threads in (1, 2, 5):
        minimum = plan(command, model, rows, *args, "--threads", threads)["minimum_memory_bytes"]
        for more in extra if threads == 2 else extra[:1]:
            results.add(within(minimum + more, command, model, rows, *args, "--threads", threads, **options))
    alone = "".join(on_rows(command, model, [row], *args, **options).stdout for row in rows)
    # A row that is alone is on line 1.
    assert {re.sub(r'"origin":".*?"', "", text) for text in results} == {re.sub(r'"origin":".*?"', "", alone)}
    assert len(results) == 1


def cached_bytes(path):
    """How much of a file the page cache holds."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as view:
        pages = ctypes.create_string_buffer(-(-len(view) // mmap.PAGESIZE))
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(view)))
        assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(view)), pages) == 0
    return sum(page & 1 for page in pages.raw) * mmap.PAGESIZE
