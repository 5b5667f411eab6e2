"""Merging beside a plain copy, both cold and synced; and what running with an adapter costs."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench import machine, ours, process
from bench.checkpoints.folders import write_adapter
from bench.checkpoints.shapes import SHAPES
from bench.harness import MIB, Case, Failure, Figures, Settings, alternate, model_folder
from bench.peers import file_copy

SHAPE = "llama-3-8b"
BUDGET_BYTES = 128 * MIB
DECODED_TOKENS = 16


@contextmanager
def base_and_adapter(settings: Settings, rank: int) -> Iterator[tuple[Path, Path]]:
    with model_folder(settings, SHAPE) as base, tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
        write_adapter(SHAPES[SHAPE], Path(folder, "adapter"), rank, str(base))
        yield base, Path(folder, "adapter")


def merge(rank: int, settings: Settings) -> Figures:
    with base_and_adapter(settings, rank) as (base, adapter):
        files = machine.weight_files(base) + machine.weight_files(adapter)
        output = adapter.with_name("output")
        peaks = []

        def seconds_of(work: Callable[[], None]) -> float:
            machine.evict(files)
            start = time.perf_counter()
            work()
            seconds = time.perf_counter() - start
            shutil.rmtree(output)
            return seconds

        def our_merge() -> None:
            options = ["-o", output, "--memory", BUDGET_BYTES, "--threads", settings.threads]
            peaks.append(process.run(ours.PINTPOT, "merge", base, adapter, *options).peak_bytes)

        copies = [partial(file_copy.copy_files, name, machine.weight_files(base), output) for name in file_copy.METHODS]
        works: list[Callable[[], None]] = [our_merge, *copies]
        mine, *theirs = alternate(settings, *(partial(seconds_of, work) for work in works), best=min)
    if max(peaks) > BUDGET_BYTES:
        raise Failure(f"pintpot held {max(peaks)} bytes under a budget of {BUDGET_BYTES}")
    each = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in zip(file_copy.METHODS, theirs, strict=True))
    return Figures(mine, min(theirs), f"in {max(peaks) / MIB:.0f} MiB; {each}")


def decode(budget_bytes: int | None, settings: Settings) -> Figures:
    def rate(model: Path) -> float:
        return ours.Generation(settings, model, [ours.token_row(1)], 1 + DECODED_TOKENS).run(budget_bytes).decode_rate

    with base_and_adapter(settings, 16) as (base, adapter):
        mine, theirs = alternate(settings, partial(rate, adapter), partial(rate, base))
    return Figures(mine, theirs)


CASES = [
    Case(f"merge, 8B shape, rank {rank}", "the fastest copy", "s", 0.8, partial(merge, rank), lower_is_better=True)
    for rank in (16, 64)
] + [
    Case(f"decode with rank 16, 8B shape {where}", "no adapter", "tokens/s", 0.9, partial(decode, budget_bytes))
    for where, budget_bytes in [("resident", None), ("in 128 MiB", BUDGET_BYTES)]
]
