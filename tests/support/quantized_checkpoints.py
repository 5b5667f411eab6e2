"""Checkpoints that each scheme's own library packs. Each writer returns the matrices as that library decodes them."""

import json
import os
import shutil
from types import SimpleNamespace

import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_models import edit_json, load_decoder

os.environ.setdefault("GPTQMODEL_CPU_WORKERS", "2")
# Its faster packer takes a minute to compile.
os.environ.setdefault("GPTQMODEL_DISABLE_PACK_EXT", "1")


def linears_of(model):
    return {name: module for name, module in model.named_modules() if name.endswith("_proj")}


def replace_linears(base, folder, settings, pack):
    """`pack(name, linear)` gives a module's tensors and its decoded matrix."""
    shutil.copytree(base, folder)
    tensors, decoded = load_file(base / "model.safetensors"), {}
    for name, linear in linears_of(load_decoder(base)).items():
        with torch.no_grad():
            parts, decoded[f"{name}.weight"] = pack(name, linear)
        del tensors[f"{name}.weight"]
        tensors |= {f"{name}.{key}": part.contiguous() for key, part in parts.items()}
    save_file(tensors, folder / "model.safetensors")
    edit_json(folder / "config.json", quantization_config=settings)
    return decoded


def edit_tensors(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def edit_settings(folder, **changes):
    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    edit_json(folder / "config.json", quantization_config=settings | changes)


# bitsandbytes would spend half a minute compiling.
@torch.compiler.set_stance("force_eager")
def write_bitsandbytes(base, folder, **options):
    """Through transformers, from loading to saving."""
    import bitsandbytes.functional as bnb

    settings = transformers.BitsAndBytesConfig(**options)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        base, quantization_config=settings, dtype=torch.float32, device_map="cpu"
    )
    model.save_pretrained(folder)

    def decode(weight):
        if settings.load_in_8bit:
            return bnb.int8_vectorwise_dequant(weight.data, weight.SCB)
        return bnb.dequantize_4bit(weight.data, weight.quant_state)

    return {f"{name}.weight": decode(module.weight) for name, module in linears_of(model).items()}


@torch.compiler.set_stance("force_eager")
def write_4_bit_blocks(base, folder, blocksize):
    """transformers has no option for the block size."""
    import bitsandbytes.functional as bnb

    def pack(_, linear):
        codes, state = bnb.quantize_4bit(linear.weight, blocksize=blocksize, compress_statistics=True, quant_type="nf4")
        parts = {f"weight.{key}": value.clone() for key, value in state.as_dict(packed=True).items()}
        return parts | {"weight": codes}, bnb.dequantize_4bit(codes, state)

    return replace_linears(base, folder, {"load_in_4bit": True}, pack)


def grid_of(weight, groups, bits, sym):
    """Scales and zero points [outputs, groups]. The first row has no negative weight, so its zero points are 0."""
    weight[0].abs_()
    members = [weight[:, groups == group] for group in range(groups.max() + 1)]
    low = torch.stack([part.amin(1).clamp(max=0) for part in members], 1)
    high = torch.stack([part.amax(1).clamp(min=0) for part in members], 1)
    if sym:
        high = torch.maximum(high, -low)
        low = -high
    scales = ((high - low) / (2**bits - 1)).half().float()
    return scales, torch.full_like(scales, 2 ** (bits - 1)) if sym else (-low / scales).round()


def write_gptq(base, folder, bits=4, group_size=32, desc_act=False, sym=True, version=1, dynamic=None):
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    usual = dict(bits=bits, group_size=group_size, desc_act=desc_act, sym=sym)
    generator = torch.Generator().manual_seed(0)

    def pack(name, linear):
        own = usual | (dynamic or {}).get(f"+:.*{name.rpartition('.')[2]}", {})
        outputs, inputs = linear.weight.shape
        order = torch.randperm(inputs, generator=generator) if own["desc_act"] else torch.arange(inputs)
        groups = (order // (inputs if own["group_size"] == -1 else own["group_size"])).int()
        module = TorchLinear(**own, bias=linear.bias is not None, in_features=inputs, out_features=outputs)
        module.pack_original(linear, *grid_of(linear.weight, groups, own["bits"], own["sym"]), groups)
        scales, module.scales = module.scales, module.scales.float()
        decoded = module.dequantize_weight().T
        if version == 1:
            convert_gptq_v2_to_v1_format_module(module, SimpleNamespace(bits=own["bits"], pack_dtype=torch.int32))
        return {"qweight": module.qweight, "qzeros": module.qzeros, "scales": scales, "g_idx": groups}, decoded

    settings = {"quant_method": "gptq", "checkpoint_format": "gptq" if version == 1 else "gptq_v2", "dynamic": dynamic}
    return replace_linears(base, folder, usual | settings, pack)


def write_awq(base, folder, group_size=32):
    from gptqmodel.nn_modules.qlinear.torch_awq import AwqTorchLinear
    from gptqmodel.quantization.awq.utils.packing_utils import dequantize_gemm

    def pack(_, linear):
        outputs, inputs = linear.weight.shape
        size = inputs if group_size == -1 else group_size
        module = AwqTorchLinear(4, group_size, sym=False, desc_act=False, in_features=inputs, out_features=outputs)
        module.pack(linear, *grid_of(linear.weight, torch.arange(inputs) // size, 4, sym=False))
        decoded = dequantize_gemm(module.qweight, module.qzeros, module.scales.float(), 4, size).T
        return {"qweight": module.qweight, "qzeros": module.qzeros, "scales": module.scales}, decoded

    settings = {"quant_method": "awq", "bits": 4, "group_size": group_size, "version": "GEMM", "zero_point": True}
    return replace_linears(base, folder, settings, pack)


def write_fp8(base, folder, block, scale_fmt="float"):
    """`block` is [rows, columns]; "rows" for a scale to each, as fbgemm has; or None for one to the matrix."""
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize, _dequantize_fp8_weight

    def pack(_, linear):
        rows, columns = linear.weight.shape
        size = (1, columns) if block == "rows" else block or (rows, columns)
        config = transformers.FineGrainedFP8Config(weight_block_size=size, scale_fmt=scale_fmt)
        # The library's writer takes only whole blocks, but its layers read the short ones that published models have.
        padded = torch.nn.functional.pad(linear.weight, (0, -columns % size[1], 0, -rows % size[0]))
        parts = Fp8Quantize(SimpleNamespace(quantization_config=config)).convert({"layer.weight": padded})
        codes, scales = parts["layer.weight"][:rows, :columns], parts["layer.weight_scale_inv"]
        if block == "rows":
            decoded = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
            return {"weight": codes, "weight_scale": scales}, decoded
        decoded = _dequantize_fp8_weight(codes, scales, size, torch.float32)
        if block is None:
            return {"weight": codes, "weight_scale": scales.reshape(()), "input_scale": torch.tensor(0.1)}, decoded
        return {"weight": codes, "weight_scale_inv": scales}, decoded

    settings = {"quant_method": "fp8", "weight_block_size": block, "scale_fmt": scale_fmt}
    return replace_linears(base, folder, {"quant_method": "fbgemm_fp8"} if block == "rows" else settings, pack)


def write_compressed_tensors(base, folder, format=None, activations=None, mlp=None, **weights):
    """The library's own compressor writes the tensors and the settings. `mlp` changes `weights` for those layers."""
    import compressed_tensors as ct
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams

    model = load_decoder(base)
    groups = {
        part: dict(targets=[f"re:.*{part}.*_proj"], weights=weights | changes, input_activations=activations)
        for part, changes in {"self_attn": {}, "mlp": mlp or {}}.items()
    }
    apply_quantization_config(model, QuantizationConfig(config_groups=groups), show_progress=False)
    for module in linears_of(model).values():
        arguments, weight, grid = module.quantization_scheme.weights, module.weight.data, module.weight_scale.shape
        rows, columns = arguments.block_structure or (
            len(weight) if arguments.strategy == "tensor" else 1,
            arguments.group_size or weight.shape[1],
        )
        high, low = (
            sign * torch.max_pool2d(sign * weight[None], (rows, columns), ceil_mode=True).reshape(grid)
            for sign in (1, -1)
        )
        scales, zeros = calculate_qparams(low, high, arguments)
        module.weight_scale.data.copy_(scales)
        if hasattr(module, "weight_zero_point"):
            module.weight_zero_point.data.copy_(zeros)
    compressor = ct.ModelCompressor.from_pretrained_model(model, quantization_format=format)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return {f"{name}.weight": module.weight.data.float() for name, module in linears_of(model).items()}
