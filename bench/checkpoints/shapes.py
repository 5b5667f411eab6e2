"""The published shapes. A new one is a line in SHAPES, and a new family a function that lists its tensors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from bench.checkpoints import tokenizer
from bench.checkpoints.weights import Tensor, as_gptq

Config = dict[str, Any]
GB = 10**9


@dataclass(frozen=True)
class Shape:
    config: Config
    tensors: Callable[[Self], Iterator[Tensor]]
    vocabulary: tokenizer.Vocabulary
    max_shard_bytes: int
    # If set, the linear layers are in 4-bit GPTQ, in one file of this name.
    gptq_file: str | None = None

    def stored_tensors(self) -> Iterator[Tensor]:
        for tensor in self.tensors(self):
            yield from as_gptq(tensor) if self.gptq_file and tensor.adaptable else [tensor]

    def with_config(self, **changes: Any) -> Self:
        return replace(self, config=self.config | changes)

    def with_layers(self, layers: int) -> Self:
        return self.with_config(**{key: layers for key in self.config if key.endswith("_layers")})

    @property
    def weight_bytes(self) -> int:
        return sum(tensor.bytes_as(self.config["torch_dtype"]) for tensor in self.stored_tensors())


def llama_tensors(shape: Shape) -> Iterator[Tensor]:
    """Lists the tensors in the order of transformers' modules, which decides where shards end."""
    config = shape.config
    hidden, inner, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    yield Tensor("model.embed_tokens.weight", (vocabulary, hidden))
    for layer in range(config["num_hidden_layers"]):
        for module, size in {
            "self_attn.q_proj": (hidden, hidden),
            "self_attn.k_proj": (keys, hidden),
            "self_attn.v_proj": (keys, hidden),
            "self_attn.o_proj": (hidden, hidden),
            "mlp.gate_proj": (inner, hidden),
            "mlp.up_proj": (inner, hidden),
            "mlp.down_proj": (hidden, inner),
            "input_layernorm": (hidden,),
            "post_attention_layernorm": (hidden,),
        }.items():
            yield Tensor(f"model.layers.{layer}.{module}.weight", size, adaptable=len(size) == 2)
    yield Tensor("model.norm.weight", (hidden,))
    # A logit of zero never wins among thousands of random ones, so the model never ends its answer.
    yield Tensor("lm_head.weight", (vocabulary, hidden), zero_rows=shape.vocabulary.special_ids)


def llama(generation: int, layers: int, hidden: int, inner: int, heads: int, kv_heads: int) -> Shape:
    vocabulary, dtype, context, rope_theta, max_shard_bytes = {
        1: (tokenizer.LLAMA_2, "float16", 2048, 1e4, 10 * GB),
        2: (tokenizer.LLAMA_2, "float16", 4096, 1e4, 10 * GB),
        3: (tokenizer.LLAMA_3, "bfloat16", 8192, 5e5, 5 * GB),
    }[generation]
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": dtype,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": context,
        "rope_theta": rope_theta,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        "vocab_size": vocabulary.size,
        "bos_token_id": vocabulary.special_ids[vocabulary.specials.index(vocabulary.bos)],
        "eos_token_id": vocabulary.special_ids[vocabulary.specials.index(vocabulary.eos)],
    }
    return Shape(config, llama_tensors, vocabulary, max_shard_bytes)


def m2m_100_tensors(shape: Shape) -> Iterator[Tensor]:
    config = shape.config
    hidden = config["d_model"]

    def with_bias(module: str, *size: int) -> Iterator[Tensor]:
        yield Tensor(f"model.{module}.weight", size, adaptable=len(size) == 2)
        yield Tensor(f"model.{module}.bias", size[:1], gain=0)

    yield Tensor("model.shared.weight", (config["vocab_size"], hidden))
    for stack, attentions in {"encoder": ["self_attn"], "decoder": ["self_attn", "encoder_attn"]}.items():
        inner = config[f"{stack}_ffn_dim"]
        for number in range(config[f"{stack}_layers"]):
            layer = f"{stack}.layers.{number}"
            for attention in attentions:
                for projection in ("k_proj", "v_proj", "q_proj", "out_proj"):
                    yield from with_bias(f"{layer}.{attention}.{projection}", hidden, hidden)
                yield from with_bias(f"{layer}.{attention}_layer_norm", hidden)
            yield from with_bias(f"{layer}.fc1", inner, hidden)
            yield from with_bias(f"{layer}.fc2", hidden, inner)
            yield from with_bias(f"{layer}.final_layer_norm", hidden)
        yield from with_bias(f"{stack}.layer_norm", hidden)


def nllb(layers: int, hidden: int, inner: int, heads: int) -> Shape:
    stack = {"layers": layers, "ffn_dim": inner, "attention_heads": heads}
    config = {
        "architectures": ["M2M100ForConditionalGeneration"],
        "model_type": "m2m_100",
        "is_encoder_decoder": True,
        "torch_dtype": "float32",
        "d_model": hidden,
        **{f"{name}_{key}": value for name in ("encoder", "decoder") for key, value in stack.items()},
        "max_position_embeddings": 1024,
        "activation_function": "relu",
        "scale_embedding": True,
        "vocab_size": 256_206,
        "max_length": 200,
        "bos_token_id": 0,
        "pad_token_id": 1,
        "eos_token_id": 2,
        "decoder_start_token_id": 2,
    }
    return Shape(config, m2m_100_tensors, tokenizer.NLLB, 7 * GB)


SHAPES = {
    "llama-2-13b": llama(2, layers=40, hidden=5120, inner=13824, heads=40, kv_heads=40),
    "llama-3-8b": llama(3, layers=32, hidden=4096, inner=14336, heads=32, kv_heads=8),
    # The whole model has 80 layers and takes 141 GB.
    "llama-3-70b-width": llama(3, layers=4, hidden=8192, inner=28672, heads=64, kv_heads=8),
    "llama-33b-gptq": replace(
        llama(1, layers=60, hidden=6656, inner=17920, heads=52, kv_heads=52),
        gptq_file="llama-33b-GPTQ-4bit--1g.act.order.safetensors",
    ),
    "nllb-3.3b": nllb(layers=24, hidden=2048, inner=8192, heads=16),
}
