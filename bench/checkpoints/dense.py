"""Each dense family at its published size nearest to 1B, in its published type. They need no tokenizer."""

from collections.abc import Iterator
from pathlib import Path

from bench.checkpoints.shapes import Config
from bench.checkpoints.weights import RandomValues, Tensor, write_json, write_safetensors

# Only one row of these embeddings is read per token, unless the head is tied to one of them.
LOOKUP_TABLES = ("embed_tokens", "embed_tokens_per_layer", "word_embeddings", "wte", "wpe")


def decoder(model_type: str, dtype: str, layers: int, hidden: int, inner: int, heads: int, **more: object) -> Config:
    sizes = {"num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": inner}
    return {"model_type": model_type, "torch_dtype": dtype, **sizes, "num_attention_heads": heads, **more}


TIED = {"tie_word_embeddings": True}
CONFIGS: dict[str, Config] = {
    "Llama-3.2-1B": decoder("llama", "bfloat16", 16, 2048, 8192, 32, num_key_value_heads=8, vocab_size=128256, **TIED),
    "Llama of odd widths": decoder("llama", "bfloat16", 22, 1980, 5321, 22, num_key_value_heads=11, vocab_size=32003),
    "Phi-1.5": decoder("phi", "float16", 24, 2048, 8192, 32),
    "Phi-3-mini, 8 of 32 layers": decoder("phi3", "bfloat16", 8, 3072, 8192, 32, sliding_window=2047),
    "ChatGLM3-6B, 4 of 28 layers": {
        "model_type": "chatglm",
        "torch_dtype": "float16",
        "num_layers": 4,
        "multi_query_attention": True,
        "multi_query_group_num": 2,
        "add_qkv_bias": True,
    },
    "Qwen2.5-1.5B": decoder("qwen2", "bfloat16", 28, 1536, 8960, 12, num_key_value_heads=2, **TIED),
    "Qwen3-0.6B": decoder("qwen3", "bfloat16", 28, 1024, 3072, 16, num_key_value_heads=8, **TIED),
    "Qwen3.5-0.8B": decoder("qwen3_5_text", "bfloat16", 24, 1024, 3584, 8, num_key_value_heads=2, **TIED)
    | {"linear_num_value_heads": 16},
    "GPT-2 large": {"model_type": "gpt2", "torch_dtype": "float32", "n_layer": 36, "n_embd": 1280, "n_head": 20},
    "Gemma-2-2B": decoder("gemma2", "bfloat16", 26, 2304, 9216, 8),
    "Gemma-3-1B": decoder(
        "gemma3_text", "bfloat16", 26, 1152, 6912, 4, num_key_value_heads=1, vocab_size=262144, sliding_window=512
    ),
    "Gemma-4-E2B": decoder("gemma4_text", "bfloat16", 35, 1536, 6144, 8, num_key_value_heads=1)
    | {
        "layer_types": (["sliding_attention"] * 4 + ["full_attention"]) * 7,
        "num_kv_shared_layers": 20,
        "use_double_wide_mlp": True,
        "final_logit_softcapping": 30.0,
    },
}


def chatglm_tensors(layers: int) -> Iterator[Tensor]:
    hidden, inner, stacked, vocabulary = 4096, 13696, 4608, 65024
    yield Tensor("transformer.embedding.word_embeddings.weight", (vocabulary, hidden))
    yield Tensor("transformer.output_layer.weight", (vocabulary, hidden))
    yield Tensor("transformer.encoder.final_layernorm.weight", (hidden,))
    for layer in range(layers):
        for name, size in {
            "input_layernorm.weight": (hidden,),
            "self_attention.query_key_value.weight": (stacked, hidden),
            "self_attention.query_key_value.bias": (stacked,),
            "self_attention.dense.weight": (hidden, hidden),
            "post_attention_layernorm.weight": (hidden,),
            "mlp.dense_h_to_4h.weight": (2 * inner, hidden),
            "mlp.dense_4h_to_h.weight": (hidden, inner),
        }.items():
            yield Tensor(f"transformer.encoder.layers.{layer}.{name}", size)


def tensors_of(config: Config) -> list[Tensor]:
    """Lists the tensors of transformers' own class for the family, where it has one."""
    if config["model_type"] == "chatglm":
        return list(chatglm_tensors(config["num_layers"]))
    import torch  # Only this suite needs them.
    import transformers

    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config))
    stored = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    if model.config.tie_word_embeddings:
        del stored["lm_head.weight"]
    return [Tensor(name, shape, gain=0 if name.endswith("bias") else 1) for name, shape in stored.items()]


def write_dense_model(config: Config, tensors: list[Tensor], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_safetensors(folder / "model.safetensors", tensors, RandomValues(config["torch_dtype"], seed=0))
    write_json(folder / "config.json", config)
