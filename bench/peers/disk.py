"""The disk's direct read rate, which no engine that streams its weights can beat."""

import errno
import itertools
import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.harness import MIB, Unavailable

TRIAL_SECONDS = 0.5
HUGE_PAGE_BYTES = 2 * MIB


@dataclass(frozen=True)
class Reader:
    block_bytes: int
    depth: int

    def __str__(self) -> str:
        return f"{self.depth} reads of {self.block_bytes // 1024} KiB at once"

    def bytes_per_second(self, path: Path, seconds: float) -> float:
        """Reads the file in order, again and again, as passes over the weights do."""
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise Unavailable(f"{path} is on a file system without direct reads") from error
            raise
        blocks, block_count = itertools.count(), -(-path.stat().st_size // self.block_bytes)

        def read_until_deadline(buffer: memoryview) -> int:
            total = 0
            while time.perf_counter() < start + seconds:
                total += os.preadv(descriptor, [buffer], next(blocks) % block_count * self.block_bytes)
            return total

        buffers = self._buffers()
        with open(descriptor, "rb"), ThreadPoolExecutor(self.depth) as pool:
            start = time.perf_counter()
            return sum(pool.map(read_until_deadline, buffers)) / (time.perf_counter() - start)

    def _buffers(self) -> list[memoryview]:
        """The buffers are touched beforehand. They use huge pages if possible, which make fewer, larger requests."""
        memory = mmap.mmap(-1, max(self.depth * self.block_bytes, 2 * HUGE_PAGE_BYTES), flags=mmap.MAP_PRIVATE)
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)
        return [memoryview(memory)[slot * self.block_bytes :][: self.block_bytes] for slot in range(self.depth)]


def fastest_reader(path: Path) -> Reader:
    readers = [Reader(block, depth) for block in (MIB // 4, MIB, 4 * MIB, 16 * MIB) for depth in (1, 4, 16)]
    return max(readers, key=lambda reader: reader.bytes_per_second(path, TRIAL_SECONDS))
