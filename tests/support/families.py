"""A tiny random checkpoint of every language family. A row here takes a family through test_families.py."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

import chatglm
import torch
import transformers
from peft_adapters import LINEARS, model_class
from safetensors.torch import load_file, save_file
from tiny_models import LLAMA, VOCABULARY, edit_json, make_seq2seq, randomize


def load_pretrained(folder, dtype=torch.float32):
    # Only eager attention has every family's caps and sinks.
    return model_class(folder).from_pretrained(folder, dtype=dtype, attn_implementation="eager")


@dataclass
class Family:
    save: Callable
    """Fills a folder."""
    targets: list[str] | str
    """What LoRA adapts."""
    load: Callable = load_pretrained
    unquantized: tuple[str, ...] = ("lm_head", "output_layer")
    """How the names of the linear layers that NF4 leaves alone end."""
    turned_stacks: bool = False
    """Whether its experts are stored as [experts, inputs, outputs]."""


def save_random(folder, auto, config):
    model = randomize(auto.from_config(config))
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.fill_(0.8)
    model.save_pretrained(folder)


def decoder(model_type, targets=LINEARS, shape=LLAMA, then=None, **settings):
    """`then` respells the saved files as they were published."""

    def save(folder):
        config = transformers.AutoConfig.for_model(model_type, **{**shape, **TOKENS, **settings})
        save_random(folder, transformers.AutoModelForCausalLM, config)
        if then:
            then(folder)

    return Family(save, targets)


def multimodal(model_type, vision, text, then=None, **settings):
    def save(folder):
        parts = dict(text_config={**LLAMA, **TOKENS, **text}, vision_config=vision)
        config = transformers.AutoConfig.for_model(model_type, **parts, **settings)
        save_random(folder, transformers.AutoModelForImageTextToText, config)
        if then:
            then(folder)

    return Family(save, r".*language_model.*\.(q|v|o|down)_proj")


def seq2seq(model_type, targets, **settings):
    return Family(lambda folder: make_seq2seq(model_type, **settings).save_pretrained(folder), targets)


def respelt(*remove, inside=None, **changes):
    def edit(folder):
        path = folder / "config.json"
        if inside is None:
            return edit_json(path, remove, **changes)
        part = {key: value for key, value in json.loads(path.read_text())[inside].items() if key not in remove}
        return edit_json(path, **{inside: part | changes})

    return edit


def as_first_gpt2(folder):
    tensors = {name.removeprefix("transformer."): t for name, t in load_file(folder / "model.safetensors").items()}
    tensors["h.0.attn.bias"] = torch.ones(1, 1, 8, 8).tril()
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.safetensors")


def as_stacks(folder):
    """As transformers 5 holds experts, and saves them if asked."""
    model = load_pretrained(folder)
    save_file({name: tensor.clone() for name, tensor in model.state_dict().items()}, folder / "model.safetensors")


def as_first_qwen_vl_moe(folder):
    as_stacks(folder)
    tensors = load_file(folder / "model.safetensors")
    turned = {name: tensor.mT.contiguous() for name, tensor in tensors.items() if ".experts." in name}
    save_file(tensors | turned, folder / "model.safetensors")


def as_published_qwen3_5(folder):
    """With heads that remember for long, and with multi-token prediction layers."""
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        if name.endswith("A_log"):
            tensor.copy_(torch.linspace(-6, 2, len(tensor)))
    save_file(tensors | {"mtp.fc.weight": torch.zeros(4, 8)}, folder / "model.safetensors")


def as_published_qwen3_5_moe(folder):
    as_stacks(folder)
    as_published_qwen3_5(folder)


def as_published_qwen3_next(folder):
    as_published_qwen3_5(folder)
    respelt("layer_types", "rope_parameters", full_attention_interval=4, rope_theta=1e4, rope_scaling=None)(folder)


def as_first_qwen_vl(folder):
    text = json.loads((folder / "config.json").read_text())["text_config"]
    rope = text.pop("rope_parameters")
    del text["model_type"], text["layer_types"]
    scaling = dict(type="mrope", mrope_section=rope["mrope_section"])
    edit_json(folder / "config.json", ["text_config"], **text, rope_theta=rope["rope_theta"], rope_scaling=scaling)


TOKENS = dict(pad_token_id=0, bos_token_id=1, eos_token_id=2)
GPT2 = dict(vocab_size=VOCABULARY, n_embd=64, n_head=4, n_layer=2, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
CONV1DS = ["c_attn", "c_proj", "c_fc"]
FUSED = ["qkv_proj", "o_proj", "gate_up_proj", "down_proj"]
GEMMA = dict(head_dim=24, sliding_window=20, query_pre_attn_scalar=40)
GEMMA3 = dict(GEMMA, num_hidden_layers=3, sliding_window_pattern=3)
GEMMA3_ROPES = dict(rope_theta=3e4, rope_local_base_freq=200.0, rope_scaling=dict(rope_type="linear", factor=8.0))
GEMMA4 = dict(
    num_hidden_layers=4,
    layer_types=["sliding_attention", "full_attention"] * 2,
    head_dim=8,
    global_head_dim=16,
    sliding_window=20,
    final_logit_softcapping=3.0,
)
GEMMA4_SMALL = dict(
    GEMMA4,
    vocab_size_per_layer_input=VOCABULARY,
    hidden_size_per_layer_input=8,
    num_kv_shared_layers=2,
    use_double_wide_mlp=True,
)
TOWER = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
QWEN_TOWER = dict(depth=1, hidden_size=16, intermediate_size=16, num_heads=2, out_hidden_size=64, patch_size=2)
MROPE = dict(rope_parameters=dict(rope_type="default", rope_theta=500.0, mrope_section=[2, 3, 3]))
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
EXPERTS = dict(num_experts=6, num_experts_per_tok=3, moe_intermediate_size=40)
GPT_OSS = dict(num_local_experts=5, num_experts_per_tok=2, intermediate_size=64, head_dim=24, sliding_window=20)
QWEN3_5 = dict(
    num_hidden_layers=4,
    head_dim=32,
    linear_num_key_heads=2,
    linear_num_value_heads=6,
    linear_key_head_dim=12,
    linear_value_head_dim=20,
)
DELTA_NET = dict(QWEN3_5, then=as_published_qwen3_5)
WIDE_HEADS = dict(linear_num_value_heads=2, linear_key_head_dim=68, linear_value_head_dim=72, linear_conv_kernel_dim=3)
SHARED_EXPERT = dict(EXPERTS, shared_expert_intermediate_size=48)
IN_PROJECTIONS = ["in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a"]
YARN = dict(rope_type="yarn", factor=2.0, original_max_position_embeddings=256)
MINISTRAL_ROPE = dict(YARN, rope_theta=1e6, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1)
T5_LINEARS = ["q", "k", "v", "o", "wo"]
BART_LINEARS = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]

FAMILIES = {
    "bart": seq2seq("bart", BART_LINEARS, dropout=0.0),
    "chatglm": Family(chatglm.save, ["query_key_value", "dense", "dense_h_to_4h", "dense_4h_to_h"], chatglm.load),
    "gemma": decoder("gemma", head_dim=24, then=respelt(hidden_act="gelu", hidden_activation=None)),
    "gemma2": decoder(
        "gemma2", **GEMMA, attn_logit_softcapping=2.0, final_logit_softcapping=3.0, then=respelt("layer_types")
    ),
    "gemma3": multimodal(
        "gemma3",
        dict(TOWER, image_size=8, patch_size=2),
        GEMMA3,
        mm_tokens_per_image=4,
        then=respelt("rope_parameters", "layer_types", inside="text_config", sliding_window_pattern=3, **GEMMA3_ROPES),
    ),
    "gemma3_text": decoder("gemma3_text", **GEMMA3, **GEMMA3_ROPES),
    "gemma4": multimodal(
        "gemma4",
        dict(TOWER, num_key_value_heads=2, head_dim=8, position_embedding_size=16),
        GEMMA4_SMALL,
        then=respelt("per_layer_config", inside="text_config", global_head_dim=16),
    ),
    "gemma4 with experts": decoder(
        "gemma4_text",
        [*ATTENTION, "router.proj"],
        **GEMMA4,
        hidden_size_per_layer_input=0,
        enable_moe_block=True,
        num_experts=6,
        top_k_experts=2,
        moe_intermediate_size=40,
    ),
    "gemma4_text": decoder("gemma4_text", [*LINEARS, "per_layer_model_projection"], **GEMMA4_SMALL),
    "gemma4_unified_text": decoder(
        "gemma4_unified_text", **GEMMA4, attention_k_eq_v=True, num_global_key_value_heads=1
    ),
    "glm": decoder("glm", [*LINEARS, "gate_up_proj"], head_dim=72),
    "glm4": decoder("glm4", [*LINEARS, "gate_up_proj"], head_dim=24),
    "gpt2": decoder("gpt2", CONV1DS, GPT2, then=as_first_gpt2),
    "gpt2 scaled by depth": decoder("gpt2", CONV1DS, GPT2, scale_attn_by_inverse_layer_idx=True, n_inner=72),
    "gpt_oss": replace(decoder("gpt_oss", ATTENTION, **GPT_OSS, swiglu_limit=1.5), turned_stacks=True),
    "granite": decoder(
        "granite", embedding_multiplier=3.0, attention_multiplier=0.2, residual_multiplier=0.6, logits_scaling=1.5
    ),
    "llama": decoder("llama"),
    "m2m_100": seq2seq(
        "m2m_100", BART_LINEARS, dropout=0.0, attention_dropout=0.0, encoder_layerdrop=0.0, decoder_layerdrop=0.0
    ),
    "ministral3": decoder("ministral3", head_dim=24, rope_parameters=MINISTRAL_ROPE),
    "mistral": decoder("mistral", sliding_window=37),
    "mistral3": multimodal("mistral3", dict(TOWER, head_dim=8, image_size=8, patch_size=2), dict(model_type="mistral")),
    "mixtral": decoder("mixtral", ATTENTION, num_local_experts=4),
    "mixtral in stacks": decoder("mixtral", ATTENTION, num_local_experts=4, sliding_window=37, then=as_stacks),
    "mt5": seq2seq("mt5", T5_LINEARS, dropout_rate=0.0),
    "olmo2": decoder("olmo2"),
    "olmo3": decoder(
        "olmo3",
        num_hidden_layers=4,
        sliding_window=20,
        then=respelt("rope_parameters", "layer_types", rope_theta=5e5, rope_scaling=YARN),
    ),
    "phi": decoder(
        "phi",
        ["q_proj", "k_proj", "v_proj", "dense", "fc1", "fc2"],
        then=respelt("rope_parameters", rope_theta=1e4, rope_scaling=None, partial_rotary_factor=0.4),
    ),
    "phi3": decoder("phi3", FUSED, sliding_window=37, partial_rotary_factor=0.75),
    "qwen2": decoder("qwen2", tie_word_embeddings=True, then=respelt("layer_types", sliding_window=4)),
    "qwen2 with windows": decoder(
        "qwen2", use_sliding_window=True, sliding_window=20, max_window_layers=1, then=respelt("layer_types")
    ),
    "qwen2_5_vl": multimodal("qwen2_5_vl", QWEN_TOWER, MROPE, tie_word_embeddings=True, then=as_first_qwen_vl),
    "qwen2_moe": decoder("qwen2_moe", ATTENTION, **EXPERTS, shared_expert_intermediate_size=48),
    "qwen2_vl": multimodal("qwen2_vl", dict(depth=1, embed_dim=16, hidden_size=64, num_heads=2, patch_size=2), MROPE),
    "qwen3": decoder("qwen3", head_dim=24),
    "qwen3_5": multimodal("qwen3_5", QWEN_TOWER, QWEN3_5 | WIDE_HEADS, then=as_published_qwen3_5),
    "qwen3_5_moe": replace(
        multimodal("qwen3_5_moe", QWEN_TOWER, QWEN3_5 | SHARED_EXPERT, then=as_published_qwen3_5_moe),
        targets=r".*language_model.*\.(q_proj|in_proj_qkv|out_proj)",
    ),
    "qwen3_5_text": decoder("qwen3_5_text", [*LINEARS, *IN_PROJECTIONS, "out_proj"], **DELTA_NET),
    "qwen3_moe": decoder(
        "qwen3_moe",
        ATTENTION,
        **EXPERTS,
        norm_topk_prob=True,
        num_hidden_layers=3,
        mlp_only_layers=[1],
        then=respelt("num_local_experts", num_experts=6),
    ),
    "qwen3_next": decoder(
        "qwen3_next",
        [*ATTENTION, "in_proj_qkvz", "in_proj_ba"],
        **QWEN3_5 | SHARED_EXPERT,
        mlp_only_layers=[1],
        then=as_published_qwen3_next,
    ),
    "qwen3_vl": multimodal("qwen3_vl", dict(QWEN_TOWER, deepstack_visual_indexes=[0]), dict(MROPE, head_dim=16)),
    "qwen3_vl_moe": replace(
        multimodal(
            "qwen3_vl_moe",
            dict(QWEN_TOWER, deepstack_visual_indexes=[0]),
            dict(MROPE, **EXPERTS, head_dim=16),
            then=as_first_qwen_vl_moe,
        ),
        targets=r".*language_model.*\.(q|v|o)_proj",
        turned_stacks=True,
    ),
    "smollm3": decoder("smollm3", no_rope_layer_interval=2, use_sliding_window=True, sliding_window=20),
    "t5": seq2seq("t5", T5_LINEARS, dropout_rate=0.0),
}
