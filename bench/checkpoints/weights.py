"""Writes safetensors of random values, cut from one small pool so that the disk sets the pace."""

import json
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# By the name in config.json: the name in safetensors, and the bytes of a value.
DTYPES = {"float32": ("F32", 4), "float16": ("F16", 2), "bfloat16": ("BF16", 2), "int32": ("I32", 4)}
CHUNK_VALUES = 1 << 20
BYTES_BETWEEN_DROPS = 64 << 20


@dataclass(frozen=True)
class Tensor:
    """A vector holds `gain` throughout. A matrix is normal, scaled to multiply its input's size by `gain`."""

    name: str
    shape: tuple[int, ...]
    gain: float = 1.0
    zero_rows: range = range(0)
    adaptable: bool = False
    is_constant: bool = False
    # Overrides the model's type. Random int32 values are words of eight codes, each from 1 to 15.
    dtype: str | None = None

    def bytes_as(self, dtype: str) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype or dtype][1]


def as_gptq(tensor: Tensor) -> Iterator[Tensor]:
    """As AutoGPTQ stores a linear layer in 4 bits and one group: v1 zero points, and a bias of zeros."""
    module, (outputs, inputs) = tensor.name.removesuffix(".weight"), tensor.shape
    code_deviation = math.sqrt((15**2 - 1) / 12)
    yield Tensor(f"{module}.qweight", (inputs // 8, outputs), dtype="int32")
    yield Tensor(f"{module}.qzeros", (1, outputs // 8), 0x77777777, is_constant=True, dtype="int32")
    yield Tensor(f"{module}.scales", (1, outputs), tensor.gain / code_deviation / math.sqrt(inputs), is_constant=True)
    yield Tensor(f"{module}.g_idx", (inputs,), 0, dtype="int32")
    yield Tensor(f"{module}.bias", (outputs,), 0)


class RandomValues:
    def __init__(self, dtype: str, seed: int) -> None:
        self.dtype = dtype
        generator = np.random.default_rng(seed)
        self._normal = generator.standard_normal(2 * CHUNK_VALUES, dtype=np.float32)
        low, high = generator.integers(1, 16, (2, 8 * CHUNK_VALUES), dtype=np.uint8)
        self._words = (low | high << 4).view(np.int32)
        self._start = 0

    def chunks(self, tensor: Tensor) -> Iterator[memoryview]:
        if len(tensor.shape) == 1 or tensor.is_constant:
            values = np.full(tensor.shape, tensor.gain, tensor.dtype or np.float32)
            yield (values if tensor.dtype else self._encode(values)).data
            return
        rows, width = math.prod(tensor.shape[:-1]), tensor.shape[-1]
        pool = self._words if tensor.dtype else self._encode(self._normal * (tensor.gain / math.sqrt(width)))
        step = CHUNK_VALUES // width
        for row in range(0, rows, step):
            # An odd stride keeps a chunk's rows from repeating an earlier chunk's, which would tie logits.
            self._start = (self._start + 40503) % CHUNK_VALUES
            chunk = pool[self._start :][: min(step, rows - row) * width]
            if row < tensor.zero_rows.stop and tensor.zero_rows.start < row + step:
                chunk = chunk.copy()
                chunk[max(tensor.zero_rows.start - row, 0) * width : (tensor.zero_rows.stop - row) * width] = 0
            yield chunk.data

    def _encode(self, values: np.ndarray) -> np.ndarray:
        if self.dtype == "bfloat16":
            return (values.view(np.uint32) >> 16).astype(np.uint16)
        return values.astype(self.dtype)


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def write_safetensors(path: Path, tensors: list[Tensor], values: RandomValues, metadata: bool = True) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}} if metadata else {}
    tensors = sorted(tensors, key=lambda tensor: tensor.name)  # As the safetensors library lays them out.
    end = 0
    for tensor in tensors:
        start, end = end, end + tensor.bytes_as(values.dtype)
        dtype = DTYPES[tensor.dtype or values.dtype][0]
        header[tensor.name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    with path.open("wb") as file:
        cached = file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors:
            for chunk in values.chunks(tensor):
                cached += file.write(chunk)
                if cached >= BYTES_BETWEEN_DROPS:  # Starts writing the new pages out, and drops the written ones.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    cached = 0


def split_into_shards(tensors: Iterable[Tensor], dtype: str, max_shard_bytes: int) -> dict[str, list[Tensor]]:
    """Returns each shard's tensors, by file name."""
    shards: list[list[Tensor]] = []
    room = 0
    for tensor in tensors:
        if tensor.bytes_as(dtype) > room:
            shards.append([])
            room = max_shard_bytes
        shards[-1].append(tensor)
        room -= tensor.bytes_as(dtype)
    if len(shards) == 1:
        return {"model.safetensors": shards[0]}
    return {f"model-{number:05}-of-{len(shards):05}.safetensors": shard for number, shard in enumerate(shards, 1)}
