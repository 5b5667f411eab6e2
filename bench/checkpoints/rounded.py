"""4-bit GPTQ and AWQ copies of a real model, by rounding to nearest. They run as fast as calibrated ones do."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from bench.checkpoints.weights import write_json

Parts = dict[str, torch.Tensor]
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def pack(codes: torch.Tensor) -> torch.Tensor:
    """Packs eight codes into each word along the last axis, lowest bits first."""
    return (codes[:, 0::2] | codes[:, 1::2] << 4).contiguous().view(torch.int32)


def round_in_groups(weight: torch.Tensor, group_size: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Codes [outputs, inputs], and scales and zero points [groups, outputs]."""
    groups = weight.float().unflatten(1, (-1, group_size))
    low, high = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    scales = ((high - low) / 15).clamp(min=1e-6).half()
    # GPTQ's first format cannot hold a zero point of 0.
    zeros = (-low / scales).round().clamp(1, 15)
    codes = groups.div_(scales).round_().add_(zeros).clamp_(0, 15).flatten(1).byte()
    return codes, scales[..., 0].T, zeros[..., 0].T.byte()


def gptq(weight: torch.Tensor, group_size: int) -> Parts:
    """Quantizes with act-order. As in real GPTQ, q, k and v share an order, because they share their input."""
    order = torch.randperm(weight.shape[1], generator=torch.Generator().manual_seed(0))
    codes, scales, zeros = round_in_groups(weight[:, order], group_size)
    places = order.argsort()
    g_idx = (places // group_size).int()
    return {"qweight": pack(codes[:, places]).T, "qzeros": pack(zeros - 1), "scales": scales, "g_idx": g_idx}


def awq(weight: torch.Tensor, group_size: int) -> Parts:
    def interleave(codes: torch.Tensor) -> torch.Tensor:
        return pack(codes.unflatten(1, (-1, 8))[..., AWQ_ORDER].flatten(1))

    codes, scales, zeros = round_in_groups(weight, group_size)
    return {"qweight": interleave(codes.T), "qzeros": interleave(zeros), "scales": scales}


METHODS: dict[str, tuple[Callable[[torch.Tensor, int], Parts], dict[str, object]]] = {
    "gptq": (gptq, {"desc_act": True, "sym": False}),
    "awq": (awq, {"version": "gemm", "zero_point": True}),
}


def write_rounded(model: Path, folder: Path, method: str, group_size: int = 128) -> None:
    """The config comes last, so a folder that has one is complete."""
    encode, settings = METHODS[method]
    tensors: Parts = {}
    for path in model.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118 (it cannot be iterated)
                tensor = file.get_tensor(name)
                if name.endswith("_proj.weight"):
                    module = name.removesuffix("weight")
                    tensors |= {module + key: part.contiguous() for key, part in encode(tensor, group_size).items()}
                else:
                    tensors[name] = tensor
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    for path in [*model.glob("*token*.json"), *model.glob("generation_config.json")]:
        shutil.copyfile(path, folder / path.name)
    quantization = {"quant_method": method, "bits": 4, "group_size": group_size, **settings}
    config = json.loads((model / "config.json").read_text())
    write_json(folder / "config.json", config | {"quantization_config": quantization})
