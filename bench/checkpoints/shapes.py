"""The published shapes. A new one is a line in SHAPES, and a new family a function that lists its tensors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from bench.checkpoints import tokenizer
from bench.checkpoints.weights import Tensor

Config = dict[str, Any]
GB = 10**9


@dataclass(frozen=True)
class Shape:
    config: Config
    tensors: Callable[[Self], Iterator[Tensor]]
    vocabulary: tokenizer.Vocabulary
    max_shard_bytes: int

    def with_config(self, **changes: Any) -> Self:
        return replace(self, config=self.config | changes)


def llama_tensors(shape: Shape) -> Iterator[Tensor]:
    """In the order of transformers' modules, which decides where shards end."""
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


def llama(vocabulary: tokenizer.Vocabulary, max_shard_bytes: int, **config: Any) -> Shape:
    common = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        "vocab_size": vocabulary.size,
        "bos_token_id": vocabulary.special_ids[vocabulary.specials.index(vocabulary.bos)],
        "eos_token_id": vocabulary.special_ids[vocabulary.specials.index(vocabulary.eos)],
    }
    return Shape(common | config, llama_tensors, vocabulary, max_shard_bytes)


LLAMA_3_8B = llama(
    tokenizer.LLAMA_3,
    5 * GB,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=8192,
    rope_theta=500000.0,
    torch_dtype="bfloat16",
)

SHAPES = {
    "llama-3-8b": LLAMA_3_8B,
    # The whole model has 80 layers and takes 141 GB.
    "llama-3-70b-width": LLAMA_3_8B.with_config(
        hidden_size=8192, intermediate_size=28672, num_hidden_layers=4, num_attention_heads=64
    ),
    "llama-2-13b": llama(
        tokenizer.LLAMA_2,
        10 * GB,
        hidden_size=5120,
        intermediate_size=13824,
        num_hidden_layers=40,
        num_attention_heads=40,
        num_key_value_heads=40,
        max_position_embeddings=4096,
        rope_theta=10000.0,
        torch_dtype="float16",
    ),
}
