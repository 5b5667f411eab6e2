"""Plain copies of files, synced to the disk. No rewrite of the same bytes can be faster."""

import mmap
import os
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from bench.harness import MIB

BLOCK_BYTES = 4 * MIB


def with_cp(source: Path, target: Path) -> None:
    subprocess.run(["cp", "--reflink=never", source, target], check=True)


def with_direct_transfers(depth: int, source: Path, target: Path) -> None:
    size = source.stat().st_size
    reading = os.open(source, os.O_RDONLY | os.O_DIRECT)
    writing = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    offsets = iter(range(0, size, BLOCK_BYTES))

    def copy_blocks(_: int) -> None:
        buffer = mmap.mmap(-1, BLOCK_BYTES, flags=mmap.MAP_PRIVATE)
        with suppress(OSError):
            buffer.madvise(mmap.MADV_HUGEPAGE)
        for offset in offsets:
            os.preadv(reading, [buffer], offset)
            os.pwrite(writing, buffer, offset)

    with open(reading, "rb"), open(writing, "wb"), ThreadPoolExecutor(depth) as pool:
        os.posix_fallocate(writing, 0, size + BLOCK_BYTES)
        list(pool.map(copy_blocks, range(depth)))
        os.ftruncate(writing, size)


METHODS: dict[str, Callable[[Path, Path], None]] = {
    "cp": with_cp,
    "8 direct transfers at once": partial(with_direct_transfers, 8),
}


def copy_files(method: str, files: list[Path], folder: Path) -> None:
    folder.mkdir()
    for file in files:
        METHODS[method](file, folder / file.name)
    for file in files:
        with (folder / file.name).open("rb") as copied:
            os.fsync(copied.fileno())
