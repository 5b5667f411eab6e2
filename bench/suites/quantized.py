"""Quantized models: resident, beside llama.cpp's nearest type, and a 33B GPTQ shape that streams."""

import itertools
from functools import partial
from pathlib import Path

from bench import machine, ours, process
from bench.harness import MIB, Case, Figures, Settings, alternate, random_model
from bench.hub import SMOL_1_7B, download
from bench.peers.llama_cpp import LlamaBench, quantized_gguf
from bench.suites import speculation
from bench.suites.resident import DECODED_TOKENS
from bench.suites.streamed import reads_against_disk

PREFILLED_TOKENS = 512
# Each of our encodings, and the llama.cpp type that it is timed against.
PEER_TYPES = {
    "Q4_K_M": "Q4_K_M",
    "Q4_0": "Q4_0",
    "Q8_0": "Q8_0",
    "nf4": "Q4_0",
    "gptq": "Q4_0",
    "awq": "Q4_0",
    "int8": "Q8_0",
}
LABELS = {"nf4": "NF4", "gptq": "GPTQ with act-order", "awq": "AWQ"}


def quantized_copy(settings: Settings, name: str, encoding: str) -> Path:
    """Writes the copy once, and keeps it in the scratch folder."""
    if encoding == PEER_TYPES[encoding]:
        return quantized_gguf(settings, name, encoding)
    folder = settings.scratch / f"{Path(name).name}-{encoding}"
    if (folder / "config.json").exists():
        return folder
    if encoding in ("nf4", "int8"):
        process.run(ours.PINTPOT, "quantize", download(name), "--to", encoding, "-o", folder, "--overwrite")
    else:
        from bench.checkpoints.rounded import write_rounded  # Only these cases need torch.

        write_rounded(download(name), folder, encoding)
    return folder


def decode(name: str, encoding: str, settings: Settings) -> Figures:
    peer = LlamaBench(settings, name, new_tokens=DECODED_TOKENS, weight_type=PEER_TYPES[encoding])
    model = quantized_copy(settings, name, encoding)

    def our_rate() -> float:
        machine.preload(machine.weight_files(model))
        return ours.Generation(settings, model, [ours.token_row(1)], 1 + DECODED_TOKENS).run().decode_rate

    mine, theirs = alternate(settings, our_rate, peer.tokens_per_second)
    return Figures(mine, theirs, peer.note())


def prefill(name: str, encoding: str, precision: str, settings: Settings) -> Figures:
    peer = LlamaBench(settings, name, prompt_tokens=PREFILLED_TOKENS, weight_type=PEER_TYPES[encoding])
    model = quantized_copy(settings, name, encoding)
    later = []

    def our_rate() -> float:
        machine.preload(machine.weight_files(model))
        first, second = ours.prompt_rates(settings, model, PREFILLED_TOKENS, "--precision", precision)
        later.append(second)
        return first

    mine, theirs = alternate(settings, our_rate, peer.tokens_per_second)
    return Figures(mine, theirs, f"{max(later):.0f} tokens/s in the second prompt; {peer.note()}")


def one_command(name: str, encoding: str, settings: Settings) -> Figures:
    """Our clock includes the start and the prompt, and the peer's only the decoding."""
    peer = LlamaBench(settings, name, new_tokens=DECODED_TOKENS, weight_type=encoding)
    model = quantized_copy(settings, name, encoding)
    requests = itertools.cycle(speculation.REQUESTS)

    def our_rate() -> float:
        machine.preload(machine.weight_files(model))
        rows = [{"prompt": next(requests)}]
        run = ours.Generation(settings, model, rows, speculation.NEW_TOKENS, options=("--speculate", "auto")).run()
        return run.stats["new_tokens"] / run.seconds

    mine, theirs = alternate(settings, our_rate, peer.tokens_per_second)
    return Figures(mine, theirs, peer.note())


def streamed(shape: str, budget_bytes: int, settings: Settings) -> Figures:
    return reads_against_disk(settings, random_model(settings, shape), budget_bytes, new_tokens=4)


def resident_case(work: str, encoding: str, target: float, measure: partial[Figures]) -> Case:
    return Case(
        f"{work}, {LABELS.get(encoding, encoding)}", f"llama.cpp's {PEER_TYPES[encoding]}", "tokens/s", target, measure
    )


def prefill_target(encoding: str) -> float:
    return 1.15 if PEER_TYPES[encoding] == "Q8_0" else 1.6


CASES = [
    *(
        resident_case("decode", each, 1.2 if each == "nf4" else 1.4, partial(decode, SMOL_1_7B, each))
        for each in PEER_TYPES
    ),
    *(
        resident_case("prefill of 512", each, prefill_target(each), partial(prefill, SMOL_1_7B, each, "auto"))
        for each in PEER_TYPES
    ),
    resident_case("int8 prefill of 512", "int8", 2, partial(prefill, SMOL_1_7B, "int8", "int8")),
    *(resident_case("one command", each, 2, partial(one_command, SMOL_1_7B, each)) for each in ("Q4_K_M", "Q8_0")),
    Case("reads, 33B GPTQ shape in 256 MiB", "the disk", "GB/s", 0.85, partial(streamed, "llama-33b-gptq", 256 * MIB)),
]
