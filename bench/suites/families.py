"""Each dense family, resident, against the machine's limits.

Only the matrices count as work: attention and the cache are overhead, and prefill is timed once the weights are in.
"""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import machine, ours
from bench.checkpoints.dense import CONFIGS, LOOKUP_TABLES, tensors_of, write_dense_model
from bench.checkpoints.weights import DTYPES
from bench.harness import Case, Figures, Settings, alternate, delete_temporary_models
from bench.peers import limits

DECODED_TOKENS = 32
PREFILLED_TOKENS = 512
# In the last layer, only these matrices process every token of a prompt.
BEFORE_ATTENTION = ("q_proj", "k_proj", "v_proj", "qkv_proj", "query_key_value", "c_attn")


@dataclass(frozen=True)
class Model:
    folder: Path
    dtype: str
    decoded_weights: int
    prefilled_weights: int

    def decode_rate(self, settings: Settings) -> float:
        return ours.Generation(settings, self.folder, [ours.token_row(1)], 1 + DECODED_TOKENS).run().decode_rate


def resident_model(name: str, settings: Settings) -> Model:
    """Without --keep, each model replaces the previous one on the disk."""
    config, folder = CONFIGS[name], (settings.scratch if settings.keep else settings.temporary_models) / name
    tensors = tensors_of(config)
    if not (folder / "config.json").exists():
        delete_temporary_models(settings)
        write_dense_model(config, tensors, folder)
    machine.preload(machine.weight_files(folder))
    matrices = [(t.name.split(".")[-2], t.name, math.prod(t.shape)) for t in tensors if len(t.shape) == 2]
    head = next(size for table in LOOKUP_TABLES for module, _, size in matrices if module == table)
    layers = [matrix for matrix in matrices if matrix[0] not in (*LOOKUP_TABLES, "lm_head", "output_layer")]
    last = max(int(part) for _, name, _ in layers for part in name.split(".") if part.isdigit())
    prefilled = sum(size for module, name, size in layers if f".{last}." not in name or module in BEFORE_ATTENTION)
    return Model(folder, config["torch_dtype"], head + sum(size for _, _, size in layers), prefilled)


def decode(name: str, settings: Settings) -> Figures:
    model = resident_model(name, settings)
    token_bytes = model.decoded_weights * DTYPES[model.dtype][1]
    rate, limit = alternate(
        settings,
        partial(model.decode_rate, settings),
        partial(limits.ram_bytes_per_second, settings),
    )
    return Figures(rate * token_bytes / 1e9, limit / 1e9, f"{rate:.1f} tokens/s")


def prefill(name: str, settings: Settings) -> Figures:
    model = resident_model(name, settings)
    firsts = []

    def our_rate() -> float:
        first, second = ours.prompt_rates(settings, model.folder, PREFILLED_TOKENS)
        firsts.append(first)
        return second

    rate, limit = alternate(settings, our_rate, partial(limits.operations_per_second, settings, model.dtype))
    note = f"{rate:.0f} tokens/s; {max(firsts):.0f} in the first prompt"
    return Figures(2 * rate * model.prefilled_weights / 1e9, limit / 1e9, note)


CASES = [
    case
    for name in CONFIGS
    for case in (
        Case(f"{name}, decode", "RAM", "GB/s", 0.85, partial(decode, name)),
        Case(f"{name}, prefill of {PREFILLED_TOKENS}", "the matmul limit", "GFLOP/s", 0.7, partial(prefill, name)),
    )
]
