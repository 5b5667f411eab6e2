"""One job at ten budgets from the smallest to an ample one, with the defaults and from a cold page cache."""

import itertools
from dataclasses import dataclass
from functools import cache, partial

from bench import machine, ours
from bench.harness import Case, Figures, Settings, alternate
from bench.hub import SMOL_1_7B, SMOL_360M, download
from bench.peers.llama_cpp import LlamaBench
from bench.plot import plot_speed_against_budget
from bench.suites import speculation
from bench.suites.streamed import RAM_LEFT_BYTES

STEPS = 10
# Each job's model, rows and new tokens.
JOBS = {
    "one answer, 1.7B": (SMOL_1_7B, [{"prompt": speculation.REQUESTS[2]}], 64),
    "32 answers, 360M": (SMOL_360M, [{"prompt": f"{i}. {speculation.REQUESTS[i % 8]}"} for i in range(32)], 16),
    "a prompt of 2,000 tokens, 360M": (SMOL_360M, [ours.token_row(2000)], 1),
}


@dataclass(frozen=True)
class Point:
    budget_bytes: int
    seconds: float
    estimated_seconds: float


@cache
def sweep(name: str, settings: Settings) -> list[Point]:
    model_id, rows, new_tokens = JOBS[name]
    files = machine.weight_files(model := download(model_id))
    job = ours.Generation(settings, model, rows, new_tokens, options=("--speculate", "auto"))
    smallest, ample = job.minimum_memory_bytes(), 2 * sum(file.stat().st_size for file in files)
    # Closer together near the smallest budget, where a few MiB change the plan most.
    budgets = [int(smallest + (ample - smallest) * (step / (STEPS - 1)) ** 3) for step in range(STEPS)]

    def seconds(budget_bytes: int) -> float:
        machine.evict(files)
        return job.run(budget_bytes).seconds

    times = alternate(settings, *(partial(seconds, budget) for budget in budgets), best=min)
    return [Point(b, t, job.plan(b)["estimated_seconds"]) for b, t in zip(budgets, times, strict=True)]


def more_is_no_slower(name: str, settings: Settings) -> Figures:
    """Finds the pair of budgets in which the larger is slowest relative to the smaller."""
    points = sweep(name, settings)
    less, more = max(itertools.combinations(points, 2), key=lambda pair: pair[1].seconds / pair[0].seconds)
    note = ", ".join(f"{point.budget_bytes >> 20} MiB {point.seconds:.1f} s" for point in points)
    return Figures(more.seconds, less.seconds, note)


def worst_estimate(name: str, settings: Settings) -> Figures:
    def factor(point: Point) -> float:
        return max(point.seconds / point.estimated_seconds, point.estimated_seconds / point.seconds)

    worst = max(sweep(name, settings), key=factor)
    note = f"{worst.estimated_seconds:.1f} s for {worst.seconds:.1f} s in {worst.budget_bytes >> 20} MiB"
    return Figures(factor(worst), 1.5, note)


def plot(settings: Settings) -> Figures:
    """Draws the first job beside the peers, start-up included, into the scratch folder."""
    name, (model, _, tokens) = next(iter(JOBS.items()))
    points = sweep(name, settings)
    with machine.only_ram_left(RAM_LEFT_BYTES):
        start, each, peak_bytes = speculation.accelerate_costs(settings)
    llama_cpp = LlamaBench(settings, model, new_tokens=tokens).tokens_per_second()
    peers = {
        "accelerate": (peak_bytes, tokens / (start + (tokens - 1) * each)),
        "llama.cpp, once loaded": (points[-1].budget_bytes // 2, llama_cpp),
    }
    path = settings.scratch / "speed-against-budget.svg"
    plot_speed_against_budget([(point.budget_bytes, tokens / point.seconds) for point in points], peers, path)
    return Figures(tokens / points[0].seconds, peers["accelerate"][1], f"drawn in {path.name}")


CASES = [
    *(
        case
        for name in JOBS
        for case in (
            Case(f"{name}, more memory", "less memory", "s", 0.9, partial(more_is_no_slower, name), True),
            Case(f"{name}, error of --plan", "allowed", "times", 1, partial(worst_estimate, name), True),
        )
    ),
    Case("one answer, 1.7B, at the smallest budget", "accelerate", "tokens/s", 2, plot),
]
