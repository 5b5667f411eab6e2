"""Many prompts sharing each pass over streamed weights. The time is the whole job's, prefill included."""

from functools import partial

from bench import machine, ours
from bench.harness import GIB, Case, Figures, Settings, alternate
from bench.hub import SMOL_1_7B, download

PROMPTS = 32
NEW_TOKENS = 32


def many_against_one(name: str, budget_bytes: int, settings: Settings) -> Figures:
    model = download(name)

    def rate(prompts: int) -> float:
        rows = [{"text": f"{number + 10} years ago, the town"} for number in range(prompts)]
        machine.evict(machine.weight_files(model))
        run = ours.Generation(settings, model, rows, NEW_TOKENS).run(budget_bytes)
        return run.per_second("new_tokens", "total_seconds")

    many, one = alternate(settings, partial(rate, PROMPTS), partial(rate, 1))
    return Figures(many, one, f"{NEW_TOKENS} new tokens each, from a few words of text")


CASES = [
    Case(f"{PROMPTS} prompts, 1.7B in 1 GiB", "one prompt", "tokens/s", 20, partial(many_against_one, SMOL_1_7B, GIB))
]
