"""LoRA beside peft and bitsandbytes, and under small budgets beside the CPU's limit.

Unless a row says otherwise: rank 16 on every linear layer, and one example of 512 tokens a step.
"""

import json
import math
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import machine, ours, process
from bench.checkpoints.shapes import SHAPES
from bench.harness import GIB, MIB, Case, Figures, Settings, alternate, random_model
from bench.hub import FLAN_T5_BASE, SMOL_1_7B, SMOL_135M, SMOL_360M, download
from bench.peers import limits
from bench.sentences import SENTENCES
from bench.training import Recipe, Training, write_rows

TOKENS = 512
USUAL = Recipe()
INT8 = ("--quantize", "int8", "--precision", "int8")
SUMMARIZATION = Recipe(rank=32, alpha=32, dropout=0.05, targets="q,v", batch=8, accumulation=4, rate=1e-3)
# The QLoRA config's step has 16 examples and takes minutes. One a step is harder: less compute hides the disk reads.
QLORA = Recipe(rank=64, alpha=16, dropout=0.1, quantize="nf4")


def causal(settings: Settings, model: Path, recipe: Recipe, steps: int) -> Training:
    return Training(settings, model, recipe, [ours.token_row(TOKENS)] * steps * recipe.rows_per_step)


def beside_peft(training: Training, units: int, options: tuple[str, ...], budget_bytes: int | None = None) -> Figures:
    """`units` is the number of tokens or examples in a step."""
    machine.preload(machine.weight_files(training.model))
    peaks = {}

    def rate(name: str) -> float:
        finished = training.in_peft() if name == "peft" else training.in_pintpot(*options, budget_bytes=budget_bytes)
        peaks[name] = finished.peak_bytes
        return units / training.step_seconds(finished)

    mine, theirs = alternate(training.settings, partial(rate, "pintpot"), partial(rate, "peft"))
    return Figures(mine, theirs, f"in {peaks['pintpot'] / GIB:.2f} GiB against {peaks['peft'] / GIB:.2f} GiB")


def resident(name: str, recipe: Recipe, options: tuple[str, ...], settings: Settings) -> Figures:
    return beside_peft(causal(settings, download(name), recipe, 3 if name == SMOL_1_7B else 5), TOKENS, options)


def summarization(settings: Settings) -> Figures:
    """All examples have one length, so that peft pads nothing."""
    row = ours.token_row(200) | {"labels": ours.token_row(36)["input_ids"]}
    training = Training(settings, download(FLAN_T5_BASE), SUMMARIZATION, [row] * 2 * SUMMARIZATION.rows_per_step)
    return beside_peft(training, SUMMARIZATION.rows_per_step, ("--precision", "bf16"), 512 * MIB)


def streamed(name: str, budget_bytes: int, settings: Settings) -> Figures:
    training = causal(settings, download(name), USUAL, 3)

    def rate(budget: int | None) -> float:
        (machine.evict if budget else machine.preload)(machine.weight_files(training.model))
        return TOKENS / training.step_seconds(training.in_pintpot(budget_bytes=budget))

    mine, theirs = alternate(settings, partial(rate, budget_bytes), partial(rate, None))
    return Figures(mine, theirs)


def held_out_loss(name: str, settings: Settings) -> Figures:
    """The validation loss after learning to write sentences backwards, which the base cannot do."""
    rows = [{"prompt": sentence, "completion": " ".join(reversed(sentence.split()))} for sentence in SENTENCES]
    training = Training(settings, download(name), replace(USUAL, batch=2, rate=3e-4), rows[:24])
    with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
        write_rows(Path(folder, "held-out.jsonl"), rows[24:])

        def loss(*options: str) -> float:
            finished = training.in_pintpot("--eval-data", Path(folder, "held-out.jsonl"), *options)
            return float([line["eval_loss"] for line in json_lines(finished) if "eval_loss" in line][-1])

        return Figures(loss(*INT8), loss())


def json_lines(finished: process.Finished) -> list[dict[str, float]]:
    return [json.loads(line) for line in finished.stdout.splitlines()]


def against_limit(shape: str, recipe: Recipe, budget_bytes: int, settings: Settings) -> Figures:
    """The limit counts two matmuls with each weight and three with each LoRA factor, and nothing else."""
    operations = 0
    for tensor in SHAPES[shape].tensors(SHAPES[shape]):
        if tensor.adaptable or tensor.name == "lm_head.weight":
            operations += 4 * math.prod(tensor.shape) + (6 * recipe.rank * sum(tensor.shape) if tensor.adaptable else 0)
    training = causal(settings, random_model(settings, shape), recipe, 2)
    machine.evict(machine.weight_files(training.model))
    finished = training.in_pintpot(budget_bytes=budget_bytes)
    peak = limits.operations_per_second(settings, "bfloat16")
    note = f"in {finished.peak_bytes / MIB:.0f} MiB; matmuls peak at {peak / 1e9:.0f} GFLOP/s"
    return Figures(TOKENS / training.step_seconds(finished), peak / operations, note)


CASES = [
    *(
        Case(name, peer, "tokens/s", target, measure)
        for name, peer, target, measure in [
            ("135M", "peft", 2, partial(resident, SMOL_135M, USUAL, ())),
            ("360M", "peft", 2, partial(resident, SMOL_360M, USUAL, ())),
            ("1.7B", "peft", 1.3, partial(resident, SMOL_1_7B, USUAL, ())),
            ("1.7B in int8", "peft in bf16", 2, partial(resident, SMOL_1_7B, USUAL, INT8)),
            ("1.7B on NF4", "bitsandbytes", 1.8, partial(resident, SMOL_1_7B, replace(USUAL, quantize="nf4"), ())),
            ("1.7B in 256 MiB", "resident", 0.85, partial(streamed, SMOL_1_7B, 256 * MIB)),
            ("8B shape in 512 MiB", "the limit", 0.7, partial(against_limit, "llama-3-8b", USUAL, 512 * MIB)),
            ("13B shape, QLoRA in 1 GiB", "the limit", 0.7, partial(against_limit, "llama-2-13b", QLORA, GIB)),
        ]
    ),
    Case("held-out loss, 1.7B in int8", "bf16", "nats", 0.99, partial(held_out_loss, SMOL_1_7B), lower_is_better=True),
    Case("flan-t5-base in 512 MiB", "peft", "rows/s", 2.5, summarization),
]
