"""Training on several ranks of this machine: what it costs, and what sharding saves. Rank 16 on every linear layer."""

import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import machine, ours
from bench.harness import GIB, MIB, Case, Figures, Settings, Unavailable, alternate
from bench.hub import SMOL_1_7B, SMOL_135M, download
from bench.training import Recipe, Training


def on_ranks(settings: Settings, model: Path, ranks: int, tokens: int, steps: int) -> Training:
    """Each rank has one thread and one example a step. A step counts the examples of all ranks."""
    recipe = Recipe(processes=ranks)
    return Training(replace(settings, threads=1), model, recipe, [ours.token_row(tokens)] * steps * ranks)


def two_ranks(name: str, steps: int, settings: Settings) -> Figures:
    if machine.usable_cores() < 2:
        raise Unavailable("it takes two cores")
    tokens, model = 512, download(name)
    machine.preload(machine.weight_files(model))
    spread = on_ranks(settings, model, 2, tokens, steps)
    whole = replace(spread, settings=replace(settings, threads=2), recipe=Recipe(batch=2))

    def rate(training: Training) -> float:
        return 2 * tokens / training.step_seconds(training.in_pintpot())

    mine, theirs = alternate(settings, partial(rate, spread), partial(rate, whole))
    return Figures(mine, theirs)


def four_sharded_ranks(name: str, settings: Settings) -> Figures:
    """The fraction of weight reads that sharding saves after the first step."""
    model = download(name)
    budget = sum(file.stat().st_size for file in machine.weight_files(model)) // 3

    def counts(steps: int, *options: str) -> dict[str, float]:
        machine.evict(machine.weight_files(model))
        with tempfile.NamedTemporaryFile("r", dir=settings.scratch) as stats:
            training = on_ranks(settings, model, 4, 128, steps)
            finished = training.in_pintpot("--stats", stats.name, *options, budget_bytes=budget)
            seconds = training.step_seconds(finished) if steps > 1 else 0
            return {**json.load(stats), "step_seconds": seconds, "peak": finished.peak_bytes}

    def second_step(*options: str) -> tuple[float, dict[str, float]]:
        one, two = counts(1, *options), counts(2, *options)
        return two["weight_read_bytes"] - one["weight_read_bytes"], two

    (read, sharded), (read_unsharded, unsharded) = second_step(), second_step("--sharding", "off")
    note = (
        f"{read:.0f} bytes read in step 2 against {read_unsharded / GIB:.1f} GiB; "
        f"{sharded['step_seconds']:.1f} s a step against {unsharded['step_seconds']:.1f}; "
        f"in {sharded['peak'] / MIB:.0f} of {budget / MIB:.0f} MiB each"
    )
    return Figures(100 * (1 - read / read_unsharded), 100, note)


CASES = [
    Case("2 ranks of 1 thread, 135M", "1 process of 2", "tokens/s", 0.9, partial(two_ranks, SMOL_135M, 5)),
    Case("2 ranks of 1 thread, 1.7B", "1 process of 2", "tokens/s", 0.9, partial(two_ranks, SMOL_1_7B, 3)),
    Case("4 sharded ranks, 1.7B", "all", "% of weight reads spared", 1, partial(four_sharded_ranks, SMOL_1_7B)),
]
