"""Decode and prefill with the whole model in RAM, and its file in the page cache.

llama-bench loads the model and warms up before it starts its clock. pintpot has no load phase, so its prefill is
charged with bringing the weights in.
"""

from functools import partial

from bench import machine, ours
from bench.harness import Case, Figures, Settings, alternate
from bench.hub import SMOL_1_7B, SMOL_135M, download
from bench.peers.llama_cpp import LlamaBench

DECODED_TOKENS = 128


def run_resident(settings: Settings, name: str, prompt_tokens: int, new_tokens: int) -> ours.Run:
    model = download(name)
    machine.preload(machine.weight_files(model))
    return ours.Generation(settings, model, [ours.token_row(prompt_tokens)], new_tokens).run()


def decode(name: str, settings: Settings) -> Figures:
    def our_rate() -> float:
        return run_resident(settings, name, 1, 1 + DECODED_TOKENS).decode_rate

    mine, theirs = alternate(
        settings, our_rate, LlamaBench(settings, name, new_tokens=DECODED_TOKENS).tokens_per_second
    )
    return Figures(mine, theirs)


def prefill(name: str, tokens: int, settings: Settings) -> Figures:
    def our_rate() -> float:
        return run_resident(settings, name, tokens, 1).per_second("prompt_tokens", "prefill_seconds")

    mine, theirs = alternate(settings, our_rate, LlamaBench(settings, name, prompt_tokens=tokens).tokens_per_second)
    return Figures(mine, theirs)


CASES = [
    Case(name, "llama.cpp", "tokens/s", target, measure)
    for name, target, measure in [
        ("decode, 1.7B", 1, partial(decode, SMOL_1_7B)),
        ("decode, 135M", 1.2, partial(decode, SMOL_135M)),
        ("prefill of 512, 1.7B", 1.35, partial(prefill, SMOL_1_7B, 512)),
        ("prefill of 512, 135M", 1.5, partial(prefill, SMOL_135M, 512)),
        ("prefill of 4096, 1.7B", 1, partial(prefill, SMOL_1_7B, 4096)),
        ("prefill of 4096, 135M", 1, partial(prefill, SMOL_135M, 4096)),
    ]
]
