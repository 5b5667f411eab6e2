"""From starting the process to the first byte of its answer, for a question through the chat template."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import machine, ours
from bench.harness import Case, Figures, Settings, alternate
from bench.hub import SMOL_1_7B, download
from bench.peers import transformers

# More than one, so that the job is planned as a real answer's would be.
NEW_TOKENS = 16


def first_token(name: str, prepare_cache: Callable[[list[Path]], None], settings: Settings) -> Figures:
    model = download(name)

    def our_seconds() -> float:
        prepare_cache(machine.weight_files(model))
        return ours.generate(settings, model, NEW_TOKENS, ours.QUESTION).first_byte_seconds

    def their_seconds() -> float:
        prepare_cache(machine.weight_files(model))
        return transformers.generate(settings, model, ours.QUESTION, NEW_TOKENS).first_byte_seconds

    mine, theirs = alternate(settings, our_seconds, their_seconds, best=min)
    return Figures(mine, theirs)


CASES = [
    Case(
        f"first token, 1.7B {label}",
        "transformers",
        "s",
        5,
        partial(first_token, SMOL_1_7B, prepare),
        lower_is_better=True,
    )
    for label, prepare in [("on disk", machine.evict), ("in the page cache", machine.preload)]
]
