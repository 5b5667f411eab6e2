"""GGUF files as the gguf package writes and reads them, and the transformers models that they stand for."""

import json
import math

import gguf
import numpy as np
import tokenizer_builders
import torch
import transformers
from gguf import GGMLQuantizationType as Type
from tiny_models import LLAMA, randomize

# Where a block of each type keeps its f16 steps, and steps that give weights of a usual size.
STEPS = {Type.Q4_K: {0: 5e-4, 2: 3.7e-3}, Type.Q5_K: {0: 2.5e-4, 2: 3.8e-3}, Type.Q6_K: {208: 6e-5}}
LLAMA3_ROPE = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, rope_theta=5e5)
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=128)
GEMMA = dict(head_dim=32, query_pre_attn_scalar=32, sliding_window=8)
LONG_ROPE = dict(
    rope_type="longrope", short_factor=[1 + i / 9 for i in range(8)], long_factor=[2.0 + i for i in range(8)]
)
# Under a name: the family, and what sets the model apart.
MODELS = {
    "llama": ("llama", {}),
    "tied, with biases": ("llama", dict(tie_word_embeddings=True, attention_bias=True, mlp_bias=True, head_dim=32)),
    "llama 3.1": (
        "llama",
        dict(rope_parameters=dict(LLAMA3_ROPE, original_max_position_embeddings=8192), max_position_embeddings=131072),
    ),
    "llama 3 ramp": (
        "llama",
        dict(rope_parameters=dict(LLAMA3_ROPE, original_max_position_embeddings=64), head_dim=64),
    ),
    "linear": ("llama", dict(rope_parameters=dict(rope_type="linear", factor=4.0, rope_theta=1e3))),
    "mistral": ("mistral", dict(sliding_window=None)),
    "qwen2": ("qwen2", {}),
    "qwen3 yarn": ("qwen3", dict(head_dim=32, rope_parameters=YARN)),
    "qwen3 yarn without gain": ("qwen3", dict(head_dim=32, rope_parameters=dict(YARN, attention_factor=1.0))),
    "phi3": ("phi3", dict(pad_token_id=0, eos_token_id=2)),
    "phi3 longrope": (
        "phi3",
        dict(pad_token_id=0, eos_token_id=2, rope_parameters=LONG_ROPE, original_max_position_embeddings=256),
    ),
    "gemma2": ("gemma2", dict(GEMMA, attn_logit_softcapping=3.0, final_logit_softcapping=5.0)),
    "gemma3": ("gemma3_text", dict(GEMMA, num_hidden_layers=7)),
}


def make_model(name="llama", **changes):
    family, settings = MODELS[name]
    config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps({**LLAMA, **settings, **changes})))
    return randomize(transformers.AutoModelForCausalLM.from_config(config))


def save_model(folder, name="llama", add_tokenizer_files=tokenizer_builders.llama3, **changes):
    """With a tokenizer, and three rows to spare."""
    folder.mkdir(exist_ok=True)
    add_tokenizer_files(folder)
    model = make_model(name, vocab_size=len(transformers.AutoTokenizer.from_pretrained(folder)) + 3, **changes)
    model.save_pretrained(folder)
    return model


def encode(values, kind, seed):
    """The package cannot encode the K types, so those are random blocks."""
    if kind not in STEPS:
        return gguf.quantize(values, kind)
    width, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(seed).integers(0, 256, (values.size // width, size), np.uint8)
    for offset, step in STEPS[kind].items():
        blocks[:, offset : offset + 2] = np.array([step], np.float16).view(np.uint8)
    return blocks.reshape(len(values), -1)


def pair_up(values, head_dim):
    return values.reshape(-1, 2, head_dim // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def unpair(values, head_dim):
    return values.reshape(-1, head_dim // 2, 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def head_dim_of(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def add_settings(writer, model):
    config, head_dim = model.config, head_dim_of(model.config)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    if writer.arch.startswith("gemma"):
        writer.add_sliding_window(config.sliding_window)
    if writer.arch == "gemma2":
        writer.add_attn_logit_softcapping(config.attn_logit_softcapping)
        writer.add_final_logit_softcapping(config.final_logit_softcapping)

    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    writer.add_rope_freq_base(rope["rope_theta"])
    if "original_max_position_embeddings" in rope and rope["rope_type"] != "llama3":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
        if "attention_factor" in rope:
            writer.add_rope_scaling_attn_factors(rope["attention_factor"] / (1 + 0.1 * math.log(rope["factor"])))
    elif rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(torch.arange(0, head_dim, 2) / head_dim)
        factors = (plain / model.model.rotary_emb.inv_freq).numpy().round(5)
        writer.add_tensor("rope_freqs.weight", factors)
    elif rope["rope_type"] == "longrope":
        writer.add_rope_scaling_attn_factors(math.sqrt(1 + math.log(2) / math.log(256)))
        for length in ("long", "short"):
            writer.add_tensor(f"rope_factors_{length}.weight", np.array(rope[f"{length}_factor"], np.float32))


def add_tokenizer(writer, tokenizer, pre):
    """From a byte-level tokenizer of transformers."""
    added = tokenizer.added_tokens_decoder
    ids = range(len(tokenizer))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([(3 if added[id].special else 4) if id in added else 1 for id in ids])
    writer.add_token_merges(list(map(" ".join, json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])))
    writer.add_eos_token_id(tokenizer.eos_token_id)
    if tokenizer.bos_token:
        writer.add_bos_token_id(tokenizer.bos_token_id)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def write_gguf(path, model, kinds=(Type.F32,), edit=lambda writer: None, **options):
    """Matrices take the types in turn, and the model gets the weights that the package decodes from them."""
    architecture = model.config.model_type.replace("mistral", "llama").removesuffix("_text")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], model.config.num_hidden_layers)
    writer = gguf.GGUFWriter(path, architecture, **options)
    add_settings(writer, model)
    matrices = 0
    for name, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        is_paired = architecture == "llama" and ("q_proj" in name or "k_proj" in name)
        if is_paired:
            values = pair_up(values, head_dim_of(model.config))
        kind = Type.F32
        if values.ndim == 2:
            kind, matrices = kinds[matrices % len(kinds)], matrices + 1
            values = encode(values, kind, matrices)
            decoded = gguf.dequantize(values, kind)
            parameter.data = torch.tensor(unpair(decoded, head_dim_of(model.config)) if is_paired else decoded)
        elif architecture.startswith("gemma"):
            values = values + 1
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values, raw_dtype=kind)
    edit(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def read_gguf(path):
    """The values under their keys, and the tensors under their names."""
    reader = gguf.GGUFReader(path)
    return {key: field.contents() for key, field in reader.fields.items()}, {t.name: t for t in reader.tensors}


def decoded(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float32)
