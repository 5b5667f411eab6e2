"""The smallest budget that pintpot names for a full context, proved by running in it. It starts from text."""

from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

from bench import ours
from bench.harness import MIB, Case, Figures, Settings, model_folder
from bench.hub import SMOL_1_7B

CONTEXT = 256
NEW_TOKENS = 3
SENTENCE = "The keeper walked down to the harbour every morning and counted the boats that had come home. "


def text_of_length(model: Path, tokens: int) -> str:
    text = SENTENCE * tokens
    offsets = Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).offsets
    return text[: offsets[tokens - 1][1]]


def smallest_budget(name: str, limit_mib: int, settings: Settings) -> Figures:
    with model_folder(settings, name) as model:
        rows = [{"text": text_of_length(model, CONTEXT - NEW_TOKENS)}]
        generation = ours.Generation(settings, model, rows, NEW_TOKENS, CONTEXT)
        minimum = generation.minimum_memory_bytes()
        run = generation.run(minimum)
    return Figures(minimum / MIB, limit_mib, f"peak {run.peak_bytes / MIB:.1f} MiB")


CASES = [
    Case(f"smallest budget, {label}", "the limit", "MiB", 1, partial(smallest_budget, name, mib), lower_is_better=True)
    for label, name, mib in [
        ("1.7B", SMOL_1_7B, 64),
        ("8B shape", "llama-3-8b", 128),
        ("70B width", "llama-3-70b-width", 256),
    ]
]
