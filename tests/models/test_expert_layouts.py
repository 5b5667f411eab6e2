"""Experts in the layouts that quantized checkpoints were published in."""

import shutil

import bitsandbytes.functional as bnb
import pytest
import torch
from families import ATTENTION, EXPERTS, GPT_OSS, MROPE, QWEN_TOWER, as_first_qwen_vl_moe, load_pretrained, multimodal
from peft_adapters import assert_same_logits, save_adapter, tensors_in
from quantized_checkpoints import edit_tensors
from safetensors.torch import save_file
from support import MIB, assert_same_at_every_budget, pintpot, scores
from test_experts import ROWS, STACKS, saved, with_mxfp4
from test_families import assert_scores
from tiny_models import edit_json, save_decoder
from training_support import assert_trains_as_peft, random_adapter, sft_loss


@torch.compiler.set_stance("force_eager")
def as_unsloth(plain, folder):
    """Lists of linear layers in NF4, but for the last layer's down_projs. `plain` gets what they decode to."""
    shutil.copytree(plain, folder)
    decoded = {}

    def change(tensors):
        for name in [name for name in tensors if ".router." in name]:
            tensors[name.replace(".router.", ".router.linear.")] = tensors.pop(name)
        for name in [name for name in tensors if name.endswith(tuple(STACKS))]:
            stack, biases = tensors.pop(name), tensors.pop(f"{name}_bias")
            for expert, matrix in enumerate(stack.mT.contiguous()):
                parts = {"weight": matrix.clone(), "bias": biases[expert].clone()}
                if name != "model.layers.1.mlp.experts.down_proj":
                    parts["weight"], state = bnb.quantize_4bit(matrix, compress_statistics=True, quant_type="nf4")
                    parts |= {f"weight.{key}": value.clone() for key, value in state.as_dict(packed=True).items()}
                    stack[expert] = bnb.dequantize_4bit(parts["weight"], state).T
                tensors |= {f"{name}s.{expert}.{key}": value for key, value in parts.items()}
            decoded[name] = stack

    edit_tensors(folder, change)
    edit_tensors(plain, lambda tensors: tensors.update(decoded))
    edit_json(folder / "config.json", quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True})
    return folder


@pytest.fixture(scope="module")
def unsloth(tmp_path_factory):
    # Beyond ten experts, their names sort otherwise than their numbers.
    plain = save_decoder(tmp_path_factory.mktemp("plain"), "gpt_oss", **GPT_OSS | dict(num_local_experts=12))
    return plain, as_unsloth(plain, tmp_path_factory.mktemp("unsloth") / "model")


def test_unsloths_gpt_oss_runs(unsloth):
    plain, packed = unsloth
    assert_scores(load_pretrained(plain), packed, ROWS)
    assert_same_at_every_budget("score", packed, ROWS[:2], extra=(0, 100 * MIB))


def test_unsloths_gpt_oss_is_written_as_transformers_loads_it(unsloth, tmp_path):
    plain, packed = unsloth
    pintpot("convert", packed, "-o", tmp_path / "out", "--dtype", "f32", "--max-shard-size", "300KB")
    torch.testing.assert_close(tensors_in(tmp_path / "out"), tensors_in(plain), atol=0, rtol=0)
    assert_same_logits(tmp_path / "out", load_pretrained(plain))

    broken = shutil.copytree(packed, tmp_path / "broken")
    edit_tensors(broken, lambda tensors: tensors.pop("model.layers.1.mlp.experts.down_projs.3.weight"))
    assert "part 3 of" in pintpot("convert", broken, "-o", tmp_path / "none", status=2).stderr


def test_an_adapter_on_unsloths_experts(unsloth, tmp_path):
    plain, packed = unsloth
    tuned, factors = load_pretrained(plain), {}
    generator = torch.Generator().manual_seed(0)
    for layer, leaf, expert in [(0, "gate_up_proj", 10), (0, "down_proj", 2), (1, "down_proj", 3)]:
        matrix = getattr(tuned.model.layers[layer].mlp.experts, leaf).data[expert]
        a, b = (0.2 * torch.randn(shape, generator=generator) for shape in [(4, len(matrix)), (matrix.shape[1], 4)])
        matrix += (b @ a).T
        module = f"base_model.model.model.layers.{layer}.mlp.experts.{leaf}s.{expert}"
        factors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
    adapter = tmp_path / "adapter"
    adapter.mkdir()
    save_file(factors, adapter / "adapter_model.safetensors")
    (adapter / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 4, "lora_alpha": 4}')
    assert_scores(tuned, packed, ROWS, "--adapter", adapter)
    pintpot("merge", packed, adapter, "-o", tmp_path / "merged", "--dtype", "f32")
    assert_same_logits(tmp_path / "merged", tuned)


def test_training_over_unsloths_gpt_oss(unsloth, tmp_path):
    plain, packed = unsloth
    model = random_adapter(load_pretrained(plain), tmp_path / "start", target_modules=["q_proj", "o_proj"])
    assert_trains_as_peft(packed, model, sft_loss, ROWS[:2], tmp_path)


@pytest.mark.parametrize("source", ["mxfp4", "unsloth"])
def test_quantize_leaves_gpt_oss_experts_input_major(source, tmp_path):
    plain = saved("gpt_oss", tmp_path / "plain")
    packed = (with_mxfp4 if source == "mxfp4" else as_unsloth)(plain, tmp_path / "packed")
    pintpot("quantize", packed, "--to", "nf4", "--dtype", "f32", "-o", tmp_path / "out")
    written = tensors_in(tmp_path / "out")
    assert all(torch.equal(written[name], tensor) for name, tensor in tensors_in(plain).items() if ".mlp." in name)
    scores(tmp_path / "out", ROWS)


def save_qwen3_vl_moe(folder, width):
    text = dict(MROPE, **EXPERTS | dict(moe_intermediate_size=width), head_dim=16)
    tower = dict(QWEN_TOWER, deepstack_visual_indexes=[0])
    multimodal("qwen3_vl_moe", tower, text).save(folder)
    return folder


def in_fp8(plain, folder, block):
    """Stacks [experts, inputs, outputs], and their scales the same way round. `plain` gets what they decode to."""
    generator, packed = torch.Generator().manual_seed(0), {}

    def quantize(tensors):
        for name in [name for name in tensors if name.endswith(tuple(STACKS))]:
            experts, inputs, outputs = tensors[name].shape
            scales = 0.01 + 0.02 * torch.rand(experts, inputs // block, -(-outputs // block), generator=generator)
            spread = scales.repeat_interleave(block, 1).repeat_interleave(block, 2)[..., :outputs]
            packed.update({name: (tensors[name] / spread).to(torch.float8_e4m3fn), f"{name}_scale_inv": scales})
            tensors[name] = packed[name].float() * spread

    as_first_qwen_vl_moe(plain)
    edit_tensors(plain, quantize)
    shutil.copytree(plain, folder)
    edit_tensors(folder, lambda tensors: tensors.update(packed))
    edit_json(folder / "config.json", quantization_config=dict(quant_method="fp8", weight_block_size=[block, block]))
    return folder


@pytest.mark.parametrize(("width", "block"), [(40, 8), (2112, 32)])
def test_qwen3_vl_moe_in_fp8(width, block, tmp_path):
    plain = save_qwen3_vl_moe(tmp_path / "plain", width)
    packed = in_fp8(plain, tmp_path / "packed", block)
    assert_scores(load_pretrained(plain), packed, ROWS)
    assert_same_at_every_budget("score", packed, ROWS[:2], extra=(0, 100 * MIB))
    for options in (["--precision", "int8"], ["--quantize", "nf4", "--precision", "f32"]):
        ours, theirs = (torch.tensor(scores(model, ROWS[1:2], *options)) for model in (packed, plain))
        torch.testing.assert_close(ours, theirs, atol=0.2 if "int8" in options else 0, rtol=0)
    pintpot("convert", packed, "-o", tmp_path / "out", "--dtype", "f32")
    torch.testing.assert_close(tensors_in(tmp_path / "out"), tensors_in(plain), atol=0, rtol=0)


def test_lora_on_input_major_fp8_experts(tmp_path):
    plain = save_qwen3_vl_moe(tmp_path / "plain", 40)
    packed = in_fp8(plain, tmp_path / "packed", 8)
    tuned = save_adapter(
        tmp_path / "adapter", plain, loader=load_pretrained, target_modules=ATTENTION[:1], target_parameters=STACKS[1:]
    )
    assert_scores(tuned, packed, ROWS, "--adapter", tmp_path / "adapter")


def test_a_square_stack_lies_as_the_other_does(tmp_path):
    folder = save_qwen3_vl_moe(tmp_path, 32)
    expected = load_pretrained(folder)
    tensors = {name: tensor.clone() for name, tensor in expected.state_dict().items()}
    turned = {name: tensor.mT.contiguous() for name, tensor in tensors.items() if ".experts." in name}
    save_file(tensors | turned, folder / "model.safetensors")
    assert_scores(expected, folder, ROWS)
