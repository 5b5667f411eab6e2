"""Tiny models under the keys and tensor names that set well-known checkpoints apart from what transformers 5 saves."""

import json
import shutil

import pytest
import tokenizers
import torch
import transformers
from families import QWEN3_5, QWEN_TOWER, TOWER, load_pretrained, save_random
from peft_adapters import logits_of
from published_packings import AWQ, FP8_DYNAMIC, GPTQ, LINEARS, NF4, W4A16, W4A16_WITH_ZEROS, W8A8
from quantized_checkpoints import edit_tensors
from support import answers, pintpot
from test_families import assert_scores
from tiny_models import LLAMA, edit_json, random_ids

ROWS = [{"input_ids": ids} for ids in random_ids([70])]
TEXT = dict(LLAMA, pad_token_id=0, bos_token_id=1, eos_token_id=2, torch_dtype="float32")
QWEN = dict(TEXT, rope_theta=1000000, use_sliding_window=False, sliding_window=8, max_window_layers=1)
QWEN_EXPERTS = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32, mlp_only_layers=[])
SECTIONS = dict(mrope_section=[2, 3, 3], rope_type="default")
QWEN_VL = dict(QWEN, rope_scaling=SECTIONS | dict(type="default"))
MISTRAL_YARN = dict(rope_type="yarn", type="yarn", original_max_position_embeddings=16, factor=32.0, mscale=1.0)
GEMMA4 = dict(
    TEXT,
    model_type="gemma4_text",
    layer_types=["sliding_attention", "full_attention"],
    head_dim=8,
    global_head_dim=16,
    num_global_key_value_heads=1,
    attention_k_eq_v=True,
    sliding_window=20,
    hidden_size_per_layer_input=0,
    num_kv_shared_layers=0,
    use_bidirectional_attention="vision",
)
GEMMA4_TOWER = dict(TOWER, num_key_value_heads=2, head_dim=8, position_embedding_size=16)

LLAMA3_ROPE = dict(
    rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64
)
LLAMA3 = dict(TEXT, model_type="llama", rope_theta=500000.0, rope_scaling=LLAMA3_ROPE, eos_token_id=[2, 3, 4])
MIXTRAL = dict(TEXT, model_type="mixtral", num_local_experts=8, num_experts_per_tok=2, sliding_window=None)
GEMMA3 = dict(TEXT, model_type="gemma3_text", head_dim=24, sliding_window=9, query_pre_attn_scalar=168)
LONG_ROPE = dict(type="longrope", short_factor=[1.0, 1.5] * 4, long_factor=[2.0, 5.0] * 4)


def in_fp8(block):
    """Every projection of the language model, with one scale for each `block` or, with none, for the matrix."""

    def pack(tensors, plain):
        for name in [name for name in tensors if name.endswith("_proj.weight") and "vis" not in name]:
            matrix = tensors[name]
            grid = () if block is None else [-(-size // block) for size in matrix.shape]
            scales = (0.01 + 0.01 * torch.rand(grid, generator=torch.Generator().manual_seed(0))).bfloat16()
            spread = scales.float()
            if block is None:
                tensors[name.replace(".weight", ".activation_scale")] = torch.tensor(0.5).bfloat16()
            else:
                spread = torch.kron(spread, torch.ones(block, block))[: len(matrix), : matrix.shape[1]]
            tensors[name], tensors[f"{name}_scale_inv"] = (matrix / spread).to(torch.float8_e4m3fn), scales
            plain[name] = tensors[name].float() * spread

    return pack, dict(quant_method="fp8", weight_block_size=block and [block, block])


def with_extra(*names):
    return lambda tensors, _: tensors.update({name: torch.ones(8) for name in names}), None


PUBLISHED = {
    "Llama-2": (
        dict(TEXT, model_type="llama", pretraining_tp=2, rope_scaling=None),
        with_extra("model.layers.0.self_attn.rotary_emb.inv_freq"),
    ),
    "Ministral-8B": (
        dict(TEXT, model_type="ministral", head_dim=24, sliding_window=9)
        | dict(layer_types=["full_attention", "sliding_attention"]),
        None,
    ),
    "Devstral-Small-2": (
        dict(
            model_type="mistral3",
            tie_word_embeddings=False,
            text_config=dict(
                TEXT,
                model_type="ministral3",
                head_dim=16,
                rope_parameters=dict(MISTRAL_YARN, rope_theta=1e8, mscale_all_dim=1.0, llama_4_scaling_beta=0.1),
            ),
            vision_config=dict(TOWER, model_type="pixtral", head_dim=8, image_size=8, patch_size=2),
        ),
        in_fp8(None),
    ),
    "Devstral-2": (
        dict(TEXT, model_type="ministral3", head_dim=16)
        | dict(
            rope_parameters=dict(
                MISTRAL_YARN, rope_theta=1e6, beta_fast=4.0, mscale_all_dim=0.0, llama_4_scaling_beta=0.0
            )
        ),
        in_fp8(None),
    ),
    "Olmo-3.1": (
        dict(TEXT, model_type="olmo3", sliding_window=9, layer_types=["sliding_attention", "full_attention"])
        | dict(
            rope_theta=500000,
            rope_scaling=dict(
                rope_type="yarn", factor=8.0, original_max_position_embeddings=64, attention_factor=1.2, beta_fast=32
            ),
        ),
        None,
    ),
    "olmOCR-2": (
        dict(
            QWEN_VL,
            model_type="qwen2_5_vl",
            text_config=dict(QWEN_VL, model_type="qwen2_5_vl_text", sliding_window=None),
            vision_config=QWEN_TOWER,
        ),
        None,
    ),
    "Qwen3-Coder-FP8": (
        dict(QWEN, model_type="qwen3_moe", head_dim=24, **QWEN_EXPERTS, norm_topk_prob=True)
        | dict(shared_expert_intermediate_size=0, qkv_bias=False, use_qk_norm=True),
        in_fp8(16),
    ),
    "Qwen3-VL-2B": (
        dict(
            model_type="qwen3_vl",
            tie_word_embeddings=True,
            text_config=dict(
                TEXT, head_dim=16, rope_theta=5000000, rope_scaling=SECTIONS | dict(mrope_interleaved=True)
            ),
            vision_config=dict(QWEN_TOWER, deepstack_visual_indexes=[0]),
        ),
        None,
    ),
    "Qwen3.6-A3B-FP8": (
        dict(
            model_type="qwen3_5_moe",
            tie_word_embeddings=False,
            text_config={key: value for key, value in TEXT.items() if key != "intermediate_size"}
            | dict(QWEN3_5, **QWEN_EXPERTS, shared_expert_intermediate_size=32, full_attention_interval=4)
            | dict(attn_output_gate=True, output_gate_type="swish", mtp_num_hidden_layers=1)
            | dict(rope_parameters=dict(SECTIONS, mrope_section=[2, 1, 1], rope_theta=1e7, partial_rotary_factor=0.25)),
            vision_config=QWEN_TOWER,
        ),
        in_fp8(16),
    ),
    "gemma-4-31B": (
        dict(
            model_type="gemma4",
            text_config=dict(GEMMA4, num_experts=None, top_k_experts=None, expert_intermediate_size=None),
            vision_config=GEMMA4_TOWER,
            audio_config=None,
        ),
        None,
    ),
    "gemma-4-26B-A4B": (
        dict(
            model_type="gemma4",
            text_config=dict(GEMMA4, enable_moe_block=True, num_experts=4, top_k_experts=2, moe_intermediate_size=24),
            vision_config=GEMMA4_TOWER,
        ),
        None,
    ),
    "Phi-3.5": (
        dict(TEXT, model_type="phi3", original_max_position_embeddings=128, sliding_window=1024)
        | dict(rope_scaling=LONG_ROPE),
        None,
    ),
    "Phi-4-mini-w8a8": (
        dict(TEXT, model_type="phi3", original_max_position_embeddings=128, sliding_window=1024, lm_head_bias=False)
        | dict(partial_rotary_factor=0.75, tie_word_embeddings=True)
        | dict(rope_scaling=dict(type="longrope", short_factor=[1.0] * 6, long_factor=[2.0, 5.0] * 3)),
        W8A8.of(LINEARS),
    ),
    "Llama-3.1-FP8-dynamic": (LLAMA3, FP8_DYNAMIC.of(LINEARS)),
    "Llama-3.2-unsloth-bnb-4bit": (
        dict(LLAMA3, tie_word_embeddings=True, unsloth_fixed=True),
        NF4.of(r"(layers\.0\..*|attn\..)_proj$"),
    ),
    "Mixtral-AWQ": (MIXTRAL, AWQ.of(LINEARS)),
    "Mixtral-GPTQ": (MIXTRAL, GPTQ.of(LINEARS)),
    "Mixtral-bnb-4bit": (MIXTRAL, NF4.of(LINEARS + r"|\.gate$")),
    "gemma-3-270m": (
        dict(GEMMA3, _sliding_window_pattern=6, layer_types=["sliding_attention", "full_attention"])
        | dict(attn_logit_softcapping=None, final_logit_softcapping=None, use_bidirectional_attention=False),
        None,
    ),
    "gemma-3-27b-bnb-4bit": (
        dict(
            model_type="gemma3",
            text_config=dict(GEMMA3, num_hidden_layers=6, rope_scaling=dict(rope_type="linear", factor=8.0)),
            vision_config=dict(TOWER, model_type="siglip_vision_model", image_size=8, patch_size=2),
            mm_tokens_per_image=4,
        ),
        NF4.of(r"layers\..*(_proj|fc\d)$"),
    ),
    "granite-3.3-w4a16": (
        dict(TEXT, model_type="granite", tie_word_embeddings=True, rope_theta=1e7, attention_multiplier=0.015625)
        | dict(embedding_multiplier=12.0, residual_multiplier=0.22, logits_scaling=8.0),
        W4A16.of(LINEARS),
    ),
    "SmolLM3": (
        dict(TEXT, model_type="smollm3", no_rope_layers=[1, 0], layer_types=["full_attention"] * 2)
        | dict(max_window_layers=28, use_sliding_window=False, sliding_window=None, rope_theta=5e6),
        None,
    ),
    "Qwen3.6-w4a16": (
        dict(
            model_type="qwen3_5",
            text_config=TEXT
            | dict(QWEN3_5, rope_parameters=dict(SECTIONS, mrope_section=[2, 1, 1], partial_rotary_factor=0.25)),
            vision_config=QWEN_TOWER,
        ),
        W4A16_WITH_ZEROS.of(LINEARS),
    ),
}


def save_as_published(folder, config):
    """transformers makes the tensors that `config` calls for, and `config` then stays as it was written."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    auto = transformers.AutoModelForImageTextToText if "vision_config" in config else transformers.AutoModelForCausalLM
    save_random(folder, auto, transformers.AutoConfig.from_pretrained(folder))
    architectures = json.loads((folder / "config.json").read_text())["architectures"]
    (folder / "config.json").write_text(json.dumps(config | {"architectures": architectures}))
    return folder


@pytest.mark.parametrize("name", PUBLISHED)
def test_it_runs_and_converts(name, tmp_path):
    config, layout = PUBLISHED[name]
    plain = save_as_published(tmp_path / "plain", config)
    folder = shutil.copytree(plain, tmp_path / "published")
    if layout:
        (pack, settings), decoded = layout, {}
        edit_tensors(folder, lambda tensors: pack(tensors, decoded))
        edit_tensors(plain, lambda tensors: tensors.update(decoded))
        edit_json(folder / "config.json", quantization_config=settings)
    expected = load_pretrained(plain)
    assert_scores(expected, folder, ROWS)
    pintpot("convert", folder, "-o", tmp_path / "out", "--dtype", "f32")
    torch.testing.assert_close(logits_of(load_pretrained(tmp_path / "out")), logits_of(expected), atol=3e-4, rtol=0)


def test_gemma_4_with_the_first_name_for_its_experts_width(tmp_path):
    config = PUBLISHED["gemma-4-26B-A4B"][0]
    expected = load_pretrained(folder := save_as_published(tmp_path / "model", config))
    text = dict(config["text_config"])
    text["expert_intermediate_size"] = text.pop("moe_intermediate_size")
    edit_json(folder / "config.json", text_config=text)
    assert_scores(expected, folder, ROWS)


def test_generation_settings_without_an_end_leave_it_to_the_config(tiny, tmp_path):
    folder, prompt = shutil.copytree(tiny, tmp_path / "model"), random_ids([5])
    [whole] = answers(folder, prompt, "--max-new-tokens", 6)
    edit_json(folder / "config.json", eos_token_id=whole[2])
    edit_json(folder / "generation_config.json", remove=["eos_token_id"])
    assert answers(folder, prompt, "--max-new-tokens", 6) == [whole[: whole.index(whole[2]) + 1]]


@pytest.mark.parametrize(("stated", "meant"), [(4.0, None), (1.5, 1.5)])
def test_a_longrope_that_gives_its_stretch_as_its_scale(stated, meant, tmp_path):
    """Unsloth's Phi-3.5, which has Llama's form, does so."""
    rope = dict(LONG_ROPE, original_max_position_embeddings=128)
    config = dict(TEXT, model_type="llama", rope_scaling=rope | ({"attention_factor": meant} if meant else {}))
    expected = load_pretrained(folder := save_as_published(tmp_path / "model", config))
    edit_json(folder / "config.json", rope_scaling=rope | {"attention_factor": stated})
    assert_scores(expected, folder, ROWS)
    pintpot("convert", folder, "-o", tmp_path / "out")
    torch.testing.assert_close(logits_of(load_pretrained(tmp_path / "out")), logits_of(expected), atol=3e-4, rtol=0)


def test_a_merged_phi_3_ends_its_turn_without_generation_settings(tmp_path):
    folder, prompt = save_as_published(tmp_path / "model", PUBLISHED["Phi-3.5"][0]), random_ids([5])
    (folder / "generation_config.json").unlink()
    [whole] = answers(folder, prompt, "--max-new-tokens", 6)
    names = {"<|end|>" if token == whole[2] else f"t{token}": token for token in range(TEXT["vocab_size"])}
    tokenizers.Tokenizer(tokenizers.models.BPE(names, [])).save(str(folder / "tokenizer.json"))
    assert len(whole) == 6
    assert answers(folder, prompt, "--max-new-tokens", 6) == [whole[: whole.index(whole[2]) + 1]]
