"""Decoding a mixture of experts of which a quarter fits, from a cold page cache."""

from functools import partial
from pathlib import Path

from bench import machine, ours
from bench.checkpoints import mixture
from bench.harness import GIB, MIB, Case, Figures, Settings, alternate
from bench.peers import disk, llama_cpp

NEW_TOKENS = 256
DISK_SECONDS = 5
# Enough to fill the cache before the clock starts, as llama.cpp's loading does.
PROMPT = {"input_ids": list(range(16))}
NO_REPEATS = ("--no-repeat-ngram-size", 1)
# Left to the system beside the budget, for both sides.
SYSTEM_BYTES = 256 * MIB


def model_in(settings: Settings) -> Path:
    folder = (settings.scratch if settings.keep else settings.temporary_models) / "qwen3-30b-a3b-layers"
    if not (folder / "config.json").exists():
        mixture.write_checkpoint(folder)
    return folder


def budget_for(model: Path) -> int:
    return sum(path.stat().st_size for path in machine.weight_files(model)) // 4


def decode(settings: Settings, model: Path) -> ours.Run:
    """No token comes twice, since a random model that fell into a loop would find all its experts in the cache."""
    machine.evict(machine.weight_files(model))
    generation = ours.Generation(settings, model, [PROMPT], NEW_TOKENS, options=NO_REPEATS)
    return generation.run(budget_for(model))


def against_misses(settings: Settings) -> Figures:
    """Counts every byte read, including the weights outside the experts."""
    stats = decode(settings, model_in(settings)).stats
    note = f"{stats['expert_misses'] / stats['expert_uses']:.0%} of the chosen experts were missed"
    return Figures(stats["read_bytes"] / 1e9, stats["expert_misses"] * mixture.EXPERT_BYTES / 1e9, note)


def against_disk(settings: Settings) -> Figures:
    model = model_in(settings)
    [file] = machine.weight_files(model)
    machine.evict([file])
    reader = disk.fastest_reader(file)
    mine, theirs = alternate(
        settings,
        lambda: decode(settings, model).per_second("decode_read_bytes", "decode_seconds"),
        partial(reader.bytes_per_second, file, DISK_SECONDS),
    )
    return Figures(mine / 1e9, theirs / 1e9, str(reader))


def against_llama_cpp(settings: Settings) -> Figures:
    """llama.cpp maps its file, so the page cache is its cache of experts."""
    weights = model_in(settings) / "for-llama.cpp" / "model.gguf"
    peer = llama_cpp.LlamaBench(settings, weights, new_tokens=NEW_TOKENS)
    if not weights.exists():
        weights.parent.mkdir(exist_ok=True)
        mixture.write_gguf(weights.with_suffix(".partial"))
        weights.with_suffix(".partial").rename(weights)
    model = model_in(settings)

    def their_rate() -> float:
        machine.evict([weights])
        return peer.tokens_per_second()

    with machine.only_ram_left(budget_for(model) + SYSTEM_BYTES):
        mine, theirs = alternate(settings, lambda: decode(settings, model).decode_rate, their_rate)
    return Figures(mine, theirs, f"with {(budget_for(model) + SYSTEM_BYTES) / GIB:.2f} GiB of RAM left")


CASES = [
    Case("bytes read, Qwen3-30B-A3B's layers", "the experts missed", "GB", 1 / 1.1, against_misses, True),
    Case("reads, Qwen3-30B-A3B's layers", "the disk", "GB/s", 0.75, against_disk),
    Case("decode, Qwen3-30B-A3B's layers", "llama.cpp", "tokens/s", 2, against_llama_cpp),
]
