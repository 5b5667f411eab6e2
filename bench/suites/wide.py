"""Inputs that nothing was tuned on: other types, CPUs and thread counts, and jobs ten times the usual size."""

import json
import os
import random
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

from bench import machine, ours, process
from bench.harness import MIB, Case, Figures, Settings, Unavailable, alternate
from bench.hub import SMOL_135M, download
from bench.peers.llama_cpp import LlamaBench, quantized_gguf

DECODED_TOKENS = 64
PREFILLED_TOKENS = 512
LONG_PROMPT = 8000
TOKENIZED_ROWS = 100_000
TOKENIZE_IN_PYTHON = """
import json, sys, tokenizers
texts = [json.loads(line)["text"] for line in open(sys.argv[2])]
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1] + "/tokenizer.json")
ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
for row, text in zip(ids, tokenizer.decode_batch(ids)):
    print(json.dumps({"token_ids": row, "text": text}))
"""


@dataclass(frozen=True)
class Variant:
    """How both sides hold and run the 135M. The types are pintpot's name and llama.cpp's."""

    dtype: str | None = None
    gguf_type: str | None = None
    threads: int | None = None
    avx2: bool = False

    def model(self, settings: Settings) -> Path:
        if self.gguf_type and not self.dtype:
            return quantized_gguf(settings, SMOL_135M, self.gguf_type)
        if not self.dtype:
            return download(SMOL_135M)
        folder = settings.temporary_models / f"135m-{self.dtype}"
        if not folder.exists():
            process.run(ours.PINTPOT, "convert", download(SMOL_135M), "--dtype", self.dtype, "-o", folder)
        return folder


def beside_llama_cpp(variant: Variant, prompt_tokens: int, new_tokens: int, settings: Settings) -> Figures:
    """Times the decode after the prompt if there are new tokens, and otherwise the prefill."""
    settings = replace(settings, threads=variant.threads or settings.threads)
    if variant.avx2:
        if not settings.llama_bench_avx2:
            raise Unavailable("needs --llama-bench-avx2")
        settings = replace(settings, llama_bench=settings.llama_bench_avx2, ik_llama_bench=None)
    model = variant.model(settings)
    job = ours.Generation(settings, model, [ours.token_row(prompt_tokens)], 1 + new_tokens)
    work = {"new_tokens": new_tokens, "depth": prompt_tokens} if new_tokens else {"prompt_tokens": prompt_tokens}

    def our_rate() -> float:
        machine.preload(machine.weight_files(model))
        with mock.patch.dict(os.environ, {"PINTPOT_CPU": "avx2"} if variant.avx2 else {}):
            run = job.run()
        return run.decode_rate if new_tokens else run.per_second("prompt_tokens", "prefill_seconds")

    peer = LlamaBench(settings, SMOL_135M, weight_type=variant.gguf_type, **work)
    mine, theirs = alternate(settings, our_rate, peer.tokens_per_second)
    return Figures(mine, theirs)


def write_texts(path: Path, rows: int, words: int) -> Path:
    """Writes words of the Python licence, which every machine with Python has, in a seeded order."""
    vocabulary = Path(os.__file__).with_name("LICENSE.txt").read_text().split()
    choose = random.Random(rows).choices
    path.write_text("".join(json.dumps({"text": " ".join(choose(vocabulary, k=words))}) + "\n" for _ in range(rows)))
    return path


def tokenize(rows: int, settings: Settings) -> Figures:
    """From a file of texts to ids and their decoded text, start-up included."""
    model = download(SMOL_135M)
    with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
        texts = write_texts(Path(folder, "texts.jsonl"), rows, 40)
        mine, theirs = alternate(
            settings,
            lambda: process.run(ours.PINTPOT, "tokenize", model, "--input", texts, "--json").seconds,
            lambda: process.run(sys.executable, "-c", TOKENIZE_IN_PYTHON, model, texts).seconds,
            best=min,
        )
    return Figures(mine, theirs)


def ten_times(command: list[object], rows: int, settings: Settings) -> Figures:
    """The time for `rows` short rows, against ten times that for a tenth of them."""
    with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:

        def run(count: int) -> process.Finished:
            texts = write_texts(Path(folder, "texts.jsonl"), count, 3)
            options = ["--input", texts, "--json", "--threads", settings.threads, "--memory", 512 * MIB]
            return process.run(ours.PINTPOT, command[0], download(SMOL_135M), *command[1:], *options)

        few, many = run(rows // 10), run(rows)
    note = f"peaks of {many.peak_bytes / MIB:.0f} and {few.peak_bytes / MIB:.0f} MiB"
    return Figures(many.seconds, 10 * few.seconds, note)


VARIANTS = {
    "f16": Variant("f16", "F16"),
    "f32": Variant("f32", "F32"),
    "one thread": Variant(threads=1),
    "AVX2": Variant(avx2=True),
    "AVX2, Q8_0": Variant(gguf_type="Q8_0", avx2=True),
    "AVX2, Q4_0": Variant(gguf_type="Q4_0", avx2=True),
}
WORK = {
    f"{work}, {name}": (variant, *tokens)
    for name, variant in VARIANTS.items()
    for work, tokens in {"decode": (1, DECODED_TOKENS), f"prefill of {PREFILLED_TOKENS}": (PREFILLED_TOKENS, 0)}.items()
} | {
    f"prefill of {LONG_PROMPT}": (Variant(), LONG_PROMPT, 0),
    f"decode after {LONG_PROMPT}": (Variant(), LONG_PROMPT, DECODED_TOKENS),
}
CASES = [
    *(Case(name, "llama.cpp", "tokens/s", 1, partial(beside_llama_cpp, *work)) for name, work in WORK.items()),
    Case("tokenize 1 row", "tokenizers", "s", 1, partial(tokenize, 1), True),
    Case(f"tokenize {TOKENIZED_ROWS:,} rows", "tokenizers", "s", 1, partial(tokenize, TOKENIZED_ROWS), True),
    Case("score 10,000 rows", "ten times 1,000", "s", 0.9, partial(ten_times, ["score"], 10_000), True),
    Case(
        "run 10,000 rows", "ten times 1,000", "s", 0.9, partial(ten_times, ["run", "--max-new-tokens", 2], 10_000), True
    ),
]
