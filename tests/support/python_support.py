"""Runs Python programs that use the built package, each in an interpreter of its own."""

import json
import os
import subprocess
import sys
import textwrap

from support import BIN

PACKAGES = BIN.parent / "python"
ENV = os.environ | {"PYTHONPATH": str(PACKAGES)}
PRELUDE = """
import json, os, signal, sys, threading
import pintpot

def status(key):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(key))

def resident():
    return status("VmRSS:") * 1024

def peak():
    return status("VmHWM:") * 1024

def reset_peak():
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    return resident()

def tell(*values):
    print(json.dumps(values), flush=True)
"""


def command(code, *args, prelude=PRELUDE):
    return [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, args)]


def told(code, *args, env=None, **options):
    """What the program passed to `tell`, call by call. It must end well, and say nothing on stderr."""
    done = subprocess.run(command(code, *args, **options), env=ENV | (env or {}), capture_output=True, timeout=300)
    assert done.returncode == 0 and not done.stderr, f"{done.returncode}\n{done.stdout}\n{done.stderr.decode()}"
    return [json.loads(line) for line in done.stdout.splitlines()]
