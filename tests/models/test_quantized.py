"""Reading quantized checkpoints, against each scheme's library and transformers."""

import contextlib
import json
import shutil
from functools import cache, partial

import pytest
import torch
from checkpoint_support import read
from peft_adapters import save_adapter
from quantized_checkpoints import (
    edit_settings,
    edit_tensors,
    linears_of,
    write_4_bit_blocks,
    write_awq,
    write_bitsandbytes,
    write_compressed_tensors,
    write_fp8,
    write_gptq,
)
from safetensors.torch import load_file, save_file
from stand_in_hub import StandInHub
from support import MIB, answers, assert_same_at_every_budget, cached_bytes, on_rows, pintpot, plan, scores, within
from tiny_models import add_smol_tokenizer, edit_json, generated_by, load_decoder, logprobs_of, random_ids, save_decoder

from bench import machine
from bench.checkpoints.folders import write_model
from bench.checkpoints.rounded import write_rounded
from bench.checkpoints.shapes import SHAPES

ROWS = random_ids([40, 3])
MODULE = "model.layers.1.mlp.down_proj"
BASES = {
    # Groups of 64 leave a short one.
    "even": dict(hidden_size=96, intermediate_size=160, num_attention_heads=3, num_key_value_heads=1),
    # Rows end inside a byte, a word and a block.
    "odd": dict(hidden_size=75, intermediate_size=101, num_attention_heads=5, num_key_value_heads=1, head_dim=16),
    # Several panels to a matrix.
    "wide": dict(hidden_size=512, intermediate_size=4608, num_hidden_layers=1),
}

nf4 = partial(write_bitsandbytes, load_in_4bit=True, bnb_4bit_quant_type="nf4")
nested_nf4 = partial(nf4, bnb_4bit_use_double_quant=True)
llm_int8 = partial(write_bitsandbytes, load_in_8bit=True)
act_order = partial(write_gptq, desc_act=True, sym=False)
compressed = write_compressed_tensors
packed = partial(compressed, format="pack-quantized")
STATIC = dict(num_bits=8, strategy="tensor")
SCHEMES = {
    "nf4": ("even", "nf4", nf4),
    "nf4 nested odd": ("odd", "nf4", nested_nf4),
    "nf4 as bf16": ("even", "nf4", partial(nested_nf4, bnb_4bit_quant_storage=torch.bfloat16)),
    "nf4 blocks of 256": ("odd", "nf4", partial(write_4_bit_blocks, blocksize=256)),
    "fp4 odd": ("odd", "fp4", partial(write_bitsandbytes, load_in_4bit=True)),
    "llm.int8": ("odd", "int8", llm_int8),
    "gptq": ("even", "gptq4", write_gptq),
    "gptq one group": ("even", "gptq4", partial(act_order, group_size=-1)),
    "gptq odd": ("odd", "gptq4", partial(act_order, group_size=16, version=2)),
    **{
        f"gptq {bits} bits v{version}": (
            "even",
            f"gptq{bits}",
            partial(act_order, bits=bits, group_size=64, version=version),
        )
        for bits in (2, 3, 4, 8)
        for version in (1, 2)
    },
    "gptq dynamic": ("even", "gptq8", partial(write_gptq, dynamic={"+:.*up_proj": {"bits": 8, "group_size": 16}})),
    "awq": ("even", "awq", write_awq),
    "awq one group": ("even", "awq", partial(write_awq, group_size=-1)),
    "fp8 blocks": ("odd", "fp8", partial(write_fp8, block=[32, 64])),
    "fp8 ue8m0": ("even", "fp8", partial(write_fp8, block=[128, 128], scale_fmt="ue8m0")),
    "fp8 rows": ("odd", "fp8", partial(write_fp8, block="rows")),
    "fp8 matrix": ("odd", "fp8", partial(write_fp8, block=None)),
    "packed 4": ("even", "int4", partial(packed, num_bits=4, group_size=32)),
    "packed zero points": ("even", "int4", partial(packed, num_bits=4, group_size=16, symmetric=False)),
    "packed 3 odd": ("odd", "int3", partial(packed, num_bits=3, strategy="channel", symmetric=False)),
    "packed matrix": ("odd", "int4", partial(packed, num_bits=4, strategy="tensor", symmetric=False)),
    "packed mixed": ("even", "int8", partial(packed, num_bits=4, group_size=32, mlp=dict(num_bits=8, group_size=16))),
    "int8 w8a8": ("odd", "int8", partial(compressed, strategy="channel", activations=STATIC)),
    "int8 zero points": ("even", "int8", partial(compressed, format="int-quantized", group_size=32, symmetric=False)),
    "float rows": (
        "odd",
        "fp8",
        partial(compressed, type="float", strategy="channel", activations=STATIC | {"type": "float"}),
    ),
    "float blocks": ("even", "fp8", partial(compressed, type="float", strategy="block", block_structure=[16, 32])),
    "float mxfp4": (
        "even",
        "mxfp4",
        partial(compressed, type="float", num_bits=4, group_size=32, scale_dtype=torch.uint8, zp_dtype=torch.uint8),
    ),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The folder that a writer makes of a base, and the matrices that its library reads there. Copy before changing."""

    @cache
    def base(name):
        return save_decoder(tmp_path_factory.mktemp(name), **BASES[name])

    @cache
    def make(base_name, write):
        folder = tmp_path_factory.mktemp("quantized") / "model"
        return folder, write(base(base_name), folder), base(base_name)

    return make


@pytest.fixture
def copy_of(made, tmp_path):
    return lambda scheme: shutil.copytree(made(SCHEMES[scheme][0], SCHEMES[scheme][2])[0], tmp_path / scheme)


def reference(base, decoded):
    model = load_decoder(base)
    assert not model.load_state_dict(decoded, strict=False).unexpected_keys
    return model


def converted(folder, output):
    assert pintpot("convert", folder, "-o", output, "--dtype", "float32", "--quiet").stderr == ""
    return load_file(output / "model.safetensors")


def assert_scores_as(model, folder, *options):
    outcome = on_rows("score", folder, ROWS, "--precision", "f32", *options)
    assert outcome.stderr == ""
    for ids, row in zip(ROWS, outcome.rows, strict=True):
        torch.testing.assert_close(torch.tensor(row["logprobs"]), logprobs_of(model, ids), atol=1e-3, rtol=0)


def inspection(folder):
    return pintpot("inspect", folder, "--json").rows[0]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_scheme_reads_as_in_its_library(scheme, made, tmp_path):
    base_name, encoding, write = SCHEMES[scheme]
    folder, decoded, base = made(base_name, write)
    ours, original = converted(folder, tmp_path / "plain"), load_file(base / "model.safetensors")
    assert ours.keys() == original.keys() and len(decoded) == 14
    for name, tensor in (original | decoded).items():
        # LLM.int8 multiplies its three factors in another order.
        torch.testing.assert_close(
            ours[name],
            tensor,
            atol=0,
            rtol=3e-7 if scheme == "llm.int8" else 0,
            msg=lambda text, name=name: f"{name}: {text}",
        )
    assert_scores_as(reference(base, decoded), folder)

    report = inspection(folder)
    assert encoding in report["encodings"] and not report["problems"]
    assert report["parameters"] == sum(tensor.numel() for tensor in original.values())


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_gptq_v1_and_v2_hold_the_same_matrix(bits, copy_of):
    first, second = (copy_of(f"gptq {bits} bits v{version}") for version in (1, 2))
    stored = [load_file(folder / "model.safetensors")[f"{MODULE}.qzeros"] for folder in (first, second)]
    assert not torch.equal(*stored)
    assert scores(first, ROWS) == scores(second, ROWS)


def test_mxfp4_experts_read_as_in_transformers(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    generator = torch.Generator().manual_seed(0)
    blocks = torch.randint(256, (3, 10, 5, 16), generator=generator, dtype=torch.uint8)
    scales = torch.randint(100, 140, (3, 10, 5), generator=generator, dtype=torch.uint8)
    folder, name = tmp_path / "model", "model.layers.0.mlp.experts.down_proj"
    folder.mkdir()
    save_file({f"{name}_blocks": blocks, f"{name}_scales": scales}, folder / "model.safetensors")
    (folder / "config.json").write_text('{"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}}')
    expected = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    assert torch.equal(converted(folder, tmp_path / "plain")[name], expected)


def test_compressed_tensors_with_act_order(made, tmp_path):
    """The library no longer writes weight_g_idx. Shuffling the columns with their groups shuffles its matrix."""
    from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32

    source, decoded, base = made("even", SCHEMES["packed zero points"][2])
    folder, shuffled = shutil.copytree(source, tmp_path / "model"), {}

    def shuffle(tensors):
        for name, matrix in decoded.items():
            order = torch.randperm(matrix.shape[1], generator=torch.Generator().manual_seed(0))
            codes = unpack_from_int32(tensors[f"{name}_packed"], 4, matrix.shape)
            tensors[f"{name}_packed"] = pack_to_int32(codes[:, order], 4)
            tensors[f"{name}_g_idx"], shuffled[name] = (order // 16).int(), matrix[:, order]

    edit_tensors(folder, shuffle)
    ours = converted(folder, tmp_path / "plain")
    assert all(torch.equal(ours[name], matrix) for name, matrix in shuffled.items())
    assert_scores_as(reference(base, shuffled), folder)


def move_settings(folder, name, settings):
    edit_json(folder / "config.json", remove=["quantization_config"])
    (folder / name).write_text(json.dumps(settings))


def add_zero_biases(tensors):
    for name in [name for name in tensors if name.endswith(".scales")]:
        tensors[name.replace(".scales", ".bias")] = torch.zeros_like(tensors[name][0])


def test_a_folder_from_autogptq(made, copy_of, tmp_path):
    original, decoded, base = made("even", SCHEMES["gptq one group"][2])
    folder = copy_of("gptq one group")
    edit_tensors(folder, add_zero_biases)
    move_settings(folder, "quantize_config.json", {"bits": 4, "group_size": -1, "desc_act": True, "sym": False})
    own_name = (folder / "model.safetensors").rename(folder / "tiny-GPTQ-4bit--1g.act.order.safetensors")
    expected = generated_by(reference(base, decoded), ROWS[0], max_new_tokens=8, do_sample=False)
    assert answers(folder, ROWS[:1], "--max-new-tokens", 8, "--precision", "f32") == expected
    assert converted(folder, tmp_path / "plain").keys() == load_file(base / "model.safetensors").keys()
    assert inspection(folder)["quantization"] == "gptq"

    shutil.copy(own_name, folder / "tiny-GPTQ-4bit-128g.safetensors")
    message = on_rows("score", folder, ROWS, status=2).stderr
    assert own_name.name in message and "tiny-GPTQ-4bit-128g.safetensors" in message
    assert scores(own_name, ROWS) == scores(original, ROWS)
    edit_json(folder / "quantize_config.json", model_file_base_name=own_name.stem)
    assert scores(folder, ROWS) == scores(original, ROWS)


def test_settings_elsewhere_or_mistaken(copy_of):
    awq, gptq = copy_of("awq"), copy_of("gptq 4 bits v2")
    expected = scores(awq, ROWS), scores(gptq, ROWS)
    move_settings(awq, "quant_config.json", {"zero_point": True, "q_group_size": 32, "w_bit": 4, "version": "GEMM"})
    # config.json leaves the format to the other file, and the libraries go by g_idx whatever desc_act says.
    edit_json(
        gptq / "config.json", quantization_config=dict(quant_method="gptq", bits=4, group_size=64, desc_act=False)
    )
    (gptq / "quantize_config.json").write_text('{"checkpoint_format": "gptq_v2"}')
    assert (scores(awq, ROWS), scores(gptq, ROWS)) == expected


@pytest.mark.parametrize("bits", [3, 4, 8])
@pytest.mark.parametrize("version", [1, 2])
def test_symmetric_zero_points_overrule_the_label(bits, version, made, tmp_path):
    folder = tmp_path / "model"
    decoded = write_gptq(made("even", write_gptq)[2], folder, bits=bits, version=version)
    edit_settings(folder, checkpoint_format="gptq_v2" if version == 1 else "gptq")
    ours = converted(folder, tmp_path / "plain")
    assert all(torch.equal(ours[name], matrix) for name, matrix in decoded.items())


@pytest.mark.parametrize(
    "scheme",
    [
        "gptq",
        "gptq one group",
        "gptq 3 bits v1",
        "gptq dynamic",
        "awq",
        "awq one group",
        "nf4",
        "llm.int8",
        "fp8 ue8m0",
    ],
)
def test_with_no_settings_the_tensors_tell(scheme, copy_of):
    folder = copy_of(scheme)
    expected = scores(folder, ROWS)
    edit_json(folder / "config.json", remove=["quantization_config"])
    assert scores(folder, ROWS) == expected


@pytest.mark.parametrize(
    "scheme, stated",
    [
        ("gptq", dict(packing_format="auto_round:auto_gptq", sym=True)),
        ("gptq 4 bits v1", dict(packing_format="auto_round:auto_gptq", group_size=64)),
        ("gptq 4 bits v2", dict(packing_format="auto_round", group_size=64)),
        ("gptq 4 bits v2", dict(packing_format="auto_round:gptqmodel", group_size=64)),
        ("gptq 4 bits v1", dict(quant_method="intel/auto-round", backend="auto_round:gptq:exllamav2", group_size=64)),
        ("gptq dynamic", dict(sym=True, extra_config={".*up_proj": {"bits": 8}, "lm_head": {"bits": 16}})),
        ("awq", dict(packing_format="auto_round:auto_awq")),
    ],
)
def test_auto_round(scheme, stated, copy_of, tmp_path):
    folder = copy_of(scheme)
    expected = scores(folder, ROWS)
    usual = dict(quant_method="auto-round", bits=4, group_size=32, sym=False, data_type="int", iters=200)
    edit_json(folder / "config.json", quantization_config=usual | stated)
    (folder / "quantization_config.json").write_text(json.dumps(usual | stated))
    assert scores(folder, ROWS) == expected
    converted(folder, tmp_path / "plain")
    assert not (tmp_path / "plain/quantization_config.json").exists()


def as_modelopt(folder, algorithm):
    stated = {"quant_algo": algorithm, "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head"]}
    move_settings(folder, "hf_quant_config.json", {"producer": {"name": "modelopt"}, "quantization": stated})
    cache_scales = {f"model.layers.0.self_attn.{part}_proj.{part}_scale": torch.tensor(1.0) for part in "kv"}
    edit_tensors(folder, lambda tensors: tensors.update(cache_scales))


@pytest.mark.parametrize("in_config", [None, {"quant_algo": "FP8"}, {"quant_algo": "FP8", "quant_method": "modelopt"}])
def test_modelopt_fp8(in_config, made, copy_of, tmp_path):
    _, decoded, base = made("odd", SCHEMES["fp8 matrix"][2])
    folder = copy_of("fp8 matrix")
    as_modelopt(folder, "FP8")
    edit_json(folder / "config.json", quantization_config=in_config)
    expected = load_file(base / "model.safetensors") | decoded
    torch.testing.assert_close(converted(folder, tmp_path / "plain"), expected, atol=0, rtol=0)
    assert not (tmp_path / "plain/hf_quant_config.json").exists()


def test_settings_inside_text_config(made, copy_of, tmp_path):
    folder = copy_of("packed 4")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({"model_type": "unheard_of", "text_config": config}))
    ours = converted(folder, tmp_path / "plain")
    assert all(torch.equal(ours[name], matrix) for name, matrix in made("even", SCHEMES["packed 4"][2])[1].items())


def packed_as(parts, **config):
    """Puts these tensors in place of MODULE's weight."""

    def edit(folder):
        edit_tensors(folder, lambda tensors: tensors.pop(f"{MODULE}.weight"))
        edit_tensors(folder, lambda tensors: tensors.update({f"{MODULE}.{key}": part for key, part in parts.items()}))
        edit_json(folder / "config.json", **config)

    return edit


def codes(dtype):
    return torch.ones(64, 13).to(dtype)


MLX = dict(weight=codes(torch.uint32), scales=torch.ones(64, 2), biases=torch.ones(64, 2))
NVFP4 = dict(weight=codes(torch.uint8), weight_scale=codes(torch.float8_e4m3fn), weight_scale_2=torch.tensor(1.0))


@pytest.mark.parametrize(
    "pack, cause",
    [
        (packed_as(MLX, quantization_config=dict(group_size=64, bits=4)), "quantized by MLX"),
        (packed_as(MLX, quantization=dict(group_size=64, bits=4)), "quantized by MLX"),
        (lambda folder: (packed_as(NVFP4)(folder), as_modelopt(folder, "NVFP4")), '"quant_algo" ("NVFP4")'),
        (packed_as(NVFP4), f"{MODULE}.weight is packed as U8"),
        (packed_as(dict(weight=codes(torch.int8), weight_scale=torch.ones(64))), "is packed as I8"),
        (packed_as(dict(B=codes(torch.int32)), quantization_config=dict(quant_method="gptq")), f"{MODULE}.B is packed"),
        (packed_as(dict(W_q=codes(torch.uint8)), quantization_config=dict(nbits=4)), f"{MODULE}.W_q is packed"),
        (packed_as({"act.scales": torch.ones(4)}, quantization_config=dict(quant_method="awq")), "act.scales belongs"),
        (packed_as({}, quantization_config=dict(quant_method="auto-round", data_type="nv_fp")), '"nv_fp"'),
    ],
)
def test_a_packing_that_is_not_decoded_is_never_copied(pack, cause, tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    pack(folder)
    assert cause in pintpot("convert", folder, "-o", tmp_path / "plain", status=2).stderr
    assert cause in on_rows("score", folder, ROWS, status=2).stderr and not (tmp_path / "plain").exists()


def test_gptq_in_a_pytorch_file_without_g_idx(copy_of):
    folder = copy_of("gptq")
    expected, tensors = scores(folder, ROWS), load_file(folder / "model.safetensors")
    kept = {name: tensor for name, tensor in tensors.items() if not name.endswith("g_idx")}
    kept[f"{MODULE}.scales"] = kept[f"{MODULE}.scales"].T.contiguous().T
    torch.save(kept, folder / "tiny-4bit.pt")
    (folder / "model.safetensors").unlink()
    assert scores(folder, ROWS) == expected


def test_real_biases_are_kept_beside_zero_ones(tmp_path):
    base = save_decoder(tmp_path / "base", attention_bias=True, **BASES["even"])
    edit_tensors(base, lambda tensors: [bias.zero_() for name, bias in tensors.items() if "o_proj.bias" in name])
    decoded = write_gptq(base, tmp_path / "model")
    biases = {name: tensor for name, tensor in load_file(base / "model.safetensors").items() if name.endswith("bias")}
    edit_tensors(tmp_path / "model", lambda tensors: (add_zero_biases(tensors), tensors.update(biases)))
    assert_scores_as(reference(base, decoded), tmp_path / "model")


def test_inspect_tells_of_activation_scales(copy_of):
    assert "activations" in inspection(copy_of("int8 w8a8"))["notes"][0]
    assert inspection(copy_of("packed 4"))["notes"] == []


@pytest.mark.parametrize("dora", [False, True])
@pytest.mark.parametrize("scheme", ["nf4 nested odd", "gptq 4 bits v1"])
def test_an_adapter_over_a_quantized_base(scheme, dora, made, tmp_path):
    folder, decoded, base = made(SCHEMES[scheme][0], SCHEMES[scheme][2])
    model = save_adapter(tmp_path, base, loader=lambda *_, **__: reference(base, decoded), use_dora=dora)
    assert_scores_as(model, folder, "--adapter", tmp_path)


@pytest.mark.parametrize(
    "write",
    [
        pytest.param(nested_nf4, id="nf4"),
        pytest.param(partial(act_order, group_size=128), id="gptq"),
        pytest.param(write_awq, id="awq", marks=pytest.mark.full),
        pytest.param(partial(write_gptq, bits=3), id="gptq3", marks=pytest.mark.full),
        pytest.param(llm_int8, id="int8", marks=pytest.mark.full),
        pytest.param(partial(write_fp8, block=[128, 128]), id="fp8", marks=pytest.mark.full),
        pytest.param(partial(packed, num_bits=4, group_size=64, symmetric=False), id="packed", marks=pytest.mark.full),
    ],
)
def test_the_same_bits_at_every_budget(write, made):
    folder, decoded, base = made("wide", write)
    assert_scores_as(reference(base, decoded), folder)
    assert_same_at_every_budget("score", folder, ROWS, extra=(0, 3 * MIB, 100 * MIB))
    assert_same_at_every_budget("run", folder, ROWS, "--max-new-tokens", 4, extra=(0, 100 * MIB))


@pytest.mark.parametrize("scheme, reads", [("gptq 4 bits v1", 2), ("packed 4", 2), ("nf4 nested odd", 17)])
def test_a_hub_model_is_planned_from_a_few_reads(scheme, reads, copy_of, tmp_path):
    folder, hub = copy_of(scheme), StandInHub()
    try:
        hub.publish("maker/tiny", {path.name: path.read_bytes() for path in folder.iterdir()})
        env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
        remote = read("maker/tiny", env=env)
        assert remote["missing_bytes"] > 0 and sum(request.at_cdn for request in hub.requests) <= reads
        assert scores("maker/tiny", ROWS, env=env) == scores(folder, ROWS)
        assert read("maker/tiny", env=env)["memory_bytes"] == remote["memory_bytes"]
    finally:
        hub.close()


@pytest.mark.full
@torch.compiler.set_stance("force_eager")
def test_a_model_that_gptqmodel_calibrated_and_saved(tmp_path):
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

    shape = dict(hidden_size=128, intermediate_size=256, vocab_size=49152)
    base = add_smol_tokenizer(save_decoder(tmp_path / "base", dtype=torch.bfloat16, **shape))
    model = GPTQModel.load(
        str(base), QuantizeConfig(bits=4, group_size=32, desc_act=True, sym=False, offload_to_disk=False), device="cpu"
    )
    with contextlib.chdir(tmp_path):  # It writes logs.
        model.quantize([{"input_ids": ids, "attention_mask": [1] * len(ids)} for ids in random_ids([64] * 8)])
        model.save(tmp_path / "model")
    loaded = GPTQModel.load(
        str(tmp_path / "model"), device="cpu", backend=BACKEND.GPTQ_TORCH, dtype=torch.float16
    ).model
    decoded = {}
    for name, module in linears_of(loaded).items():
        module.scales = module.scales.float()
        decoded[f"{name}.weight"] = module.dequantize_weight().T
    ours = converted(tmp_path / "model", tmp_path / "plain")
    assert len(decoded) == 14 and all(torch.equal(ours[name], matrix) for name, matrix in decoded.items())
    assert_scores_as(reference(base, decoded), tmp_path / "model")


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_the_benchmarks_rounded_copies_are_near_their_model(method, made, tmp_path):
    base = made("even", write_gptq)[2]
    write_rounded(base, tmp_path / "model", method, group_size=32)
    ours = converted(tmp_path / "model", tmp_path / "plain")
    for name, tensor in load_file(base / "model.safetensors").items():
        assert (ours[name] - tensor).norm() < 0.1 * tensor.norm()


@pytest.mark.full
def test_the_33b_gptq_shape_stays_quiet_and_in_budget(tmp_path):
    assert 16.9e9 < SHAPES["llama-33b-gptq"].weight_bytes < 17e9
    write_model(SHAPES["llama-33b-gptq"].with_layers(2), tmp_path)
    [weights] = tmp_path.glob("*.safetensors")
    machine.evict([weights])
    sampling = ["--temperature", 0.7, "--top-p", 0.95, "--repetition-penalty", 1.15, "--seed", 1, "--max-new-tokens", 4]
    job = "run", tmp_path, [{"prompt": "Tell me about AI"}], *sampling
    streamed = within(plan(*job)["minimum_memory_bytes"], *job)
    assert plan(*job)["minimum_memory_bytes"] <= 256 * MIB and cached_bytes(weights) < 16 * MIB
    assert len(set(json.loads(streamed)["token_ids"])) == 4
    assert within(256 * MIB, *job) == within(2048 * MIB, *job) == streamed
    weights.unlink()


def settings(**changes):
    return partial(edit_settings, **changes)


def tensor(part, change):
    """Replaces one of MODULE's tensors, or removes it if the change gives None."""

    def edit(tensors):
        changed = change(tensors.pop(f"{MODULE}.{part}", None))
        if changed is not None:
            tensors[f"{MODULE}.{part}"] = changed.contiguous()

    return partial(edit_tensors, change=edit)


def first_is(value):
    return lambda stored: stored.index_fill(0, torch.tensor([0]), value)


def state(**changes):
    def change(stored):
        return torch.tensor(list(json.dumps(json.loads(bytes(stored)) | changes).encode()), dtype=torch.uint8)

    return tensor("weight.quant_state.bitsandbytes__nf4", change)


def one_real_bias(folder):
    edit_tensors(folder, add_zero_biases)
    tensor("bias", first_is(1))(folder)


@pytest.mark.parametrize(
    "scheme, damage, cause",
    [
        ("gptq", settings(checkpoint_format="marlin"), '"marlin") is a layout that is not supported'),
        ("gptq", settings(format="gptq_p"), "gptq_p"),
        ("gptq", settings(is_marlin_format=True), "is_marlin_format"),
        ("gptq", settings(rotation="hadamard"), "rotation"),
        ("gptq", settings(bits=5), '"bits" (5)'),
        ("gptq", settings(bits=8), "at 8 bits"),
        ("gptq", settings(group_size=0), "group_size"),
        ("gptq", settings(group_size=64), "scales has the shape [5, 96], but a group size of 64"),
        ("gptq", tensor("qzeros", lambda zeros: zeros + 0x11111111), "are GPTQ v2's, unlike the first module's"),
        ("gptq", tensor("g_idx", first_is(5)), f"{MODULE}.g_idx: column 0 is in group 5, which is out of range"),
        ("gptq", tensor("g_idx", first_is(1)), "group 0 has 31 columns"),
        ("gptq", tensor("g_idx", lambda groups: groups.flip(0)), "not in order"),
        ("gptq", tensor("qzeros", lambda _: None), f"{MODULE}.qzeros is missing"),
        ("gptq", tensor("qweight", lambda codes: codes.view(torch.int16)), "is stored as I16, not I32"),
        ("gptq", tensor("weight", lambda _: torch.zeros(96, 160)), "both plain and quantized"),
        ("gptq", one_real_bias, f"{MODULE}.bias: it is not zero"),
        ("gptq one group", tensor("g_idx", first_is(1)), "out of range"),
        ("gptq 4 bits v1", tensor("g_idx", first_is(-1)), "group -1, which is out of range"),
        ("gptq 4 bits v1", tensor("g_idx", lambda _: None), "g_idx is missing"),
        ("awq", settings(version="gemv"), "gemv"),
        ("awq", settings(group_size=16), "a group size of 16"),
        ("awq", settings(quant_method="hqq"), '"hqq") is not supported; pintpot reads auto-round, awq'),
        ("nf4", state(shape=[96, 161]), '"shape" ([96,161])'),
        ("nf4", state(shape=[-96, -160]), '"shape"'),
        ("nf4", state(blocksize=128), "a block size of 128"),
        ("nf4", tensor("weight.quant_map", first_is(2)), "differs from the first module's"),
        ("nf4 nested odd", tensor("weight.nested_absmax", lambda _: None), "nested_absmax is missing"),
        ("llm.int8", tensor("weight_format", lambda stored: stored + 1), "weight_format"),
        ("llm.int8", tensor("SCB", lambda scales: scales[1:]), "SCB has the shape [74]"),
        ("fp8 blocks", settings(weight_block_size=[64, 64]), "a block size of 64 by 64"),
        ("fp8 blocks", tensor("weight_scale_inv", lambda _: None), "F8_E4M3"),
        ("packed 4", settings(format="marlin-24"), "marlin-24"),
        ("packed 4", settings(format="nvfp4-pack-quantized"), "nvfp4"),
        ("packed 4", settings(sparsity_config={"format": "sparse-24-bitmask"}), "sparse-24-bitmask"),
        ("packed 4", settings(transform_config={"u": {"apply": [{"location": "input"}]}}), "transform_config"),
        ("packed 4", tensor("weight_scale", lambda scales: scales[:, 1:]), "a group size of 32"),
        ("packed 4", tensor("weight_shape", lambda shape: shape * torch.tensor([1, 2])), "none of the config_groups"),
        ("packed zero points", tensor("weight_zero_point", lambda _: None), "weight_zero_point is missing"),
    ],
)
def test_bad_input_is_refused_by_name(scheme, damage, cause, copy_of):
    folder = copy_of(scheme)
    damage(folder)
    outcome = on_rows("score", folder, ROWS, status=2)
    assert cause in outcome.stderr and outcome.stdout == ""


def test_what_only_contents_show_stops_convert_and_is_told_by_inspect(copy_of, tmp_path):
    folder = copy_of("gptq 4 bits v1")
    tensor("g_idx", first_is(3))(folder)
    assert "out of range" in pintpot("convert", folder, "-o", tmp_path / "plain", status=2).stderr
    assert not (tmp_path / "plain").exists()
    assert "out of range" in inspection(folder)["problems"][0]
