"""Installs environment.yml into a folder, on a machine that has no conda."""

import asyncio
import os
import platform
import sys
from pathlib import Path

import rattler
import yaml


async def create(definition: Path, prefix: Path) -> None:
    environment = yaml.safe_load(definition.read_text())
    # The sysroot package is named after the CPU.
    subdir = "linux-aarch64" if platform.machine() == "aarch64" else "linux-64"
    specs = [spec.replace("linux-64", subdir) for spec in environment["dependencies"]]
    records = await rattler.solve(environment["channels"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2]).resolve()))
    # rattler's threads can outlive the install, and one that calls into a finalizing interpreter aborts it.
    os._exit(0)
