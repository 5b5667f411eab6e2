"""How well-known publishers pack a model's linear layers, whatever its family. The bits of each packing are held to
its own library in test_quantized.py."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import torch

GROUP = 8
LINEARS = r"(_proj|\.w[123]|\.in_proj_(qkv|z))$"


@dataclass
class Packing:
    settings: dict
    pack: Callable
    """From a matrix to its module's tensors, and the matrix that they decode to."""
    modules: str = LINEARS
    rounds_cache: bool = False

    def apply(self, tensors, decoded):
        for name in [name for name in tensors if name.endswith(".weight") and tensors[name].ndim == 2]:
            module = name.removesuffix(".weight")
            if not re.search(self.modules, module):
                continue
            parts, decoded[name] = self.pack(tensors.pop(name))
            tensors |= {f"{module}.{key}": part.contiguous() for key, part in parts.items()}
            if self.rounds_cache and module.endswith((".k_proj", ".v_proj")):
                tensors[module.replace("_proj", "_scale")] = torch.ones(1).bfloat16()

    def of(self, modules):
        """As test_published.py takes a layout."""
        return Packing(self.settings, self.pack, modules, self.rounds_cache).apply, self.settings


def in_words(codes, order=range(8)):
    """Eight neighbouring codes of 4 bits to a word, the lowest bits first."""
    nibbles = codes.int().unflatten(1, (-1, 8))[..., list(order)]
    return (nibbles << torch.arange(0, 32, 4)).sum(-1).int()


def in_4_bits(matrix, dtype, symmetric, shuffled=False):
    """Codes, scales and zero points, with a row for each output; each column's group; the decoded matrix."""
    generator = torch.Generator().manual_seed(0)
    outputs, inputs = matrix.shape
    groups = (torch.randperm(inputs, generator=generator) if shuffled else torch.arange(inputs)) // GROUP
    grid = (outputs, inputs // GROUP)
    scales = (matrix.abs().max() / 8 * (0.5 + torch.rand(grid, generator=generator))).to(dtype)
    zeros = torch.full(grid, 8) if symmetric else torch.randint(6, 11, grid, generator=generator)
    codes = ((matrix / scales.float()[:, groups]).round() + zeros[:, groups]).clamp(0, 15)
    return codes, scales, zeros, groups.int(), (codes - zeros[:, groups]) * scales.float()[:, groups]


def pack_awq(matrix):
    codes, scales, zeros, _, decoded = in_4_bits(matrix, torch.float16, symmetric=False)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    return dict(qweight=in_words(codes.T, order), qzeros=in_words(zeros.T, order), scales=scales.T), decoded


def pack_gptq(matrix):
    codes, scales, zeros, groups, decoded = in_4_bits(matrix, torch.float16, symmetric=True, shuffled=True)
    return dict(qweight=in_words(codes).T, qzeros=in_words(zeros.T - 1), scales=scales.T, g_idx=groups), decoded


@torch.compiler.set_stance("force_eager")
def pack_nf4(matrix):
    import bitsandbytes.functional as bnb

    codes, state = bnb.quantize_4bit(matrix, compress_statistics=True, quant_type="nf4")
    parts = {f"weight.{key}": value.clone() for key, value in state.as_dict(packed=True).items()}
    return parts | {"weight": codes}, bnb.dequantize_4bit(codes, state)


def compressed(layout, weights, activations=None, **settings):
    group = dict(targets=["Linear"], weights=weights, input_activations=activations, output_activations=None)
    usual = dict(quant_method="compressed-tensors", format=layout, ignore=["lm_head"], kv_cache_scheme=None)
    return usual | dict(config_groups={"group_0": group}, quantization_status="compressed") | settings


def w4a16(symmetric):
    def pack(matrix):
        codes, scales, zeros, groups, decoded = in_4_bits(matrix, torch.bfloat16, symmetric, shuffled=symmetric)
        parts = dict(weight_packed=in_words(codes), weight_scale=scales, weight_shape=torch.tensor(matrix.shape))
        return parts | (
            dict(weight_g_idx=groups) if symmetric else dict(weight_zero_point=in_words(zeros.T).T)
        ), decoded

    weights = dict(
        num_bits=4, type="int", strategy="group", group_size=GROUP, symmetric=symmetric, block_structure=None
    )
    weights |= dict(actorder="group" if symmetric else None, observer="mse", observer_kwargs={})
    return Packing(compressed("pack-quantized", weights, sparsity_config={}, transform_config={}), pack)


def in_8_bits(dtype, largest, layout, **settings):
    def pack(matrix):
        scales = (matrix.abs().amax(1, keepdim=True) / largest).bfloat16()
        codes = matrix / scales.float()
        codes = (codes if dtype.is_floating_point else codes.round()).clamp(-largest, largest).to(dtype)
        return dict(weight=codes, weight_scale=scales), codes.float() * scales.float()

    kind = dict(num_bits=8, type="float" if dtype.is_floating_point else "int", symmetric=True, group_size=None)
    settings = compressed(
        layout, kind | dict(strategy="channel"), kind | dict(strategy="token", dynamic=True), **settings
    )
    return Packing(settings, pack, rounds_cache=settings["kv_cache_scheme"] is not None)


AWQ = Packing(dict(quant_method="awq", bits=4, group_size=GROUP, version="gemm", zero_point=True), pack_awq)
GPTQ = Packing(dict(quant_method="gptq", bits=4, group_size=GROUP, desc_act=True, sym=True), pack_gptq)
NF4 = Packing(dict(quant_method="bitsandbytes", _load_in_4bit=True, bnb_4bit_use_double_quant=True), pack_nf4)
W4A16, W4A16_WITH_ZEROS = w4a16(symmetric=True), w4a16(symmetric=False)
W8A8 = in_8_bits(torch.int8, 127, "int-quantized", sparsity_config=dict(format="dense", global_sparsity=1.2))
FP8_DYNAMIC = in_8_bits(
    torch.float8_e4m3fn, 448, "naive-quantized", kv_cache_scheme=dict(num_bits=8, type="float", strategy="tensor")
)
