"""Llama-3-8B's shape on an NVIDIA GPU, beside transformers, accelerate and peft on the same GPU."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import ours
from bench.checkpoints.shapes import GB, SHAPES
from bench.harness import GIB, Case, Figures, Settings, alternate, random_model
from bench.peers import gpu, transformers
from bench.training import Recipe, Training

SHAPE = "llama-3-8b"
CUDA = ("--device", "cuda")
SMALL_GPU = 4 * GIB
SMALL = ("--gpu-memory", SMALL_GPU)
STEP_TOKENS = 8192
RECIPE = Recipe(batch=2, accumulation=4, device="cuda")


def model(settings: Settings) -> Path:
    gpu.require()
    return random_model(settings, SHAPE)


def pass_bytes() -> int:
    """The bytes that a pass reads: every weight but the embedding."""
    config = SHAPES[SHAPE].config
    return int(SHAPES[SHAPE].weight_bytes - 2 * config["vocab_size"] * config["hidden_size"])


def decoding(settings: Settings, new_tokens: int, *options: object) -> ours.Generation:
    return ours.Generation(
        settings, model(settings), [{"prompt": ours.QUESTION}], new_tokens, options=(*CUDA, *options)
    )


def our_rate(settings: Settings, new_tokens: int, *options: object) -> float:
    return decoding(settings, new_tokens, *options).run().decode_rate


def their_rate(settings: Settings, new_tokens: int, **loading: object) -> float:
    return transformers.decode_rate(
        transformers.generate(settings, model(settings), ours.QUESTION, new_tokens, (), **loading)
    )


def against_memory(settings: Settings) -> Figures:
    [rate] = alternate(settings, partial(our_rate, settings, 256))
    return Figures(rate * pass_bytes() / GB, gpu.rates()["memory"] / GB, f"{rate:.1f} tokens/s")


def against_transformers(settings: Settings) -> Figures:
    rates = alternate(settings, partial(our_rate, settings, 256), partial(their_rate, settings, 256, device_map="cuda"))
    return Figures(rates[0], rates[1])


def in_four_bits(settings: Settings) -> Figures:
    rates = alternate(settings, partial(our_rate, settings, 256, "--quantize", "nf4"), partial(our_rate, settings, 256))
    return Figures(rates[0], rates[1])


def against_link(settings: Settings) -> Figures:
    job = decoding(settings, 16, *SMALL)
    kept = sum(i["bytes"] for i in job.plan()["items"] if (i["home"], i["name"]) == ("gpu", "resident weights"))
    [rate] = alternate(settings, lambda: job.run().decode_rate)
    return Figures(rate * (pass_bytes() - kept) / GB, gpu.rates()["link"] / GB, f"{rate:.2f} tokens/s")


def against_accelerate(settings: Settings) -> Figures:
    # Its limit leaves out CUDA's context and the activations.
    theirs = partial(their_rate, settings, 8, device_map="auto", max_memory={"0": "3GiB", "cpu": "64GiB"})
    rates = alternate(settings, partial(our_rate, settings, 16, *SMALL), theirs)
    return Figures(rates[0], rates[1])


def training(settings: Settings) -> Training:
    rows = [ours.token_row(STEP_TOKENS // RECIPE.rows_per_step, 1000 + i) for i in range(3 * RECIPE.rows_per_step)]
    return Training(settings, model(settings), RECIPE, rows)


def our_steps(job: Training, *options: object) -> float:
    return STEP_TOKENS / job.step_seconds(job.in_pintpot(*options))


def against_peft(settings: Settings) -> Figures:
    job = training(settings)
    rates = alternate(settings, partial(our_steps, job), lambda: STEP_TOKENS / job.step_seconds(job.in_peft()))
    return Figures(rates[0], rates[1])


def training_on_a_small_gpu(settings: Settings) -> Figures:
    job = training(settings)
    small, resident = alternate(settings, partial(our_steps, job, *SMALL), partial(our_steps, job))
    # Recomputation would add half again to a step.
    return Figures(small, min(resident / 1.5, STEP_TOKENS * gpu.rates()["link"] / (2 * pass_bytes())))


def memory_of_a_small_gpu(settings: Settings) -> Figures:
    jobs: list[Callable[[], object]] = [
        decoding(settings, 8, *SMALL).run,
        partial(our_steps, training(settings), *SMALL),
    ]
    return Figures(max(map(gpu.peak_bytes_during, jobs)) / GIB, SMALL_GPU / GIB)


CASES = [
    Case("resident decode", "the GPU's memory", "GB/s", 0.75, against_memory),
    Case("resident decode beside transformers", "transformers", "tokens/s", 2, against_transformers),
    Case("resident decode in NF4", "our bf16", "tokens/s", 2, in_four_bits),
    Case("decode in 4 GiB", "a pinned copy", "GB/s", 0.85, against_link),
    Case("decode in 4 GiB beside accelerate", "accelerate", "tokens/s", 2, against_accelerate),
    Case("LoRA, 8,192 tokens a step", "peft", "tokens/s", 1.3, against_peft),
    Case("LoRA in 4 GiB", "the slower of its limits", "tokens/s", 0.8, training_on_a_small_gpu),
    Case("the driver's count in 4 GiB", "the budget", "GiB", 1, memory_of_a_small_gpu, lower_is_better=True),
]
