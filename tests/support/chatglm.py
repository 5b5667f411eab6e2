"""ChatGLM3's files as published, with transformers' GLM doing the mathematics."""

import json

import sentencepiece
import torch
import transformers
from safetensors.torch import load_file
from tiny_models import VOCABULARY, randomize
from tokenizer_builders import sentencepiece_model
from torch import nn

CONFIG = dict(
    model_type="chatglm",
    architectures=["ChatGLMModel"],
    auto_map={"AutoModel": "modeling_chatglm.ChatGLMForConditionalGeneration"},
    add_bias_linear=False,
    add_qkv_bias=True,
    apply_query_key_layer_scaling=True,
    apply_residual_connection_post_layernorm=False,
    attention_softmax_in_fp32=True,
    ffn_hidden_size=104,
    fp32_residual_connection=False,
    hidden_size=64,
    kv_channels=16,
    layernorm_epsilon=1e-5,
    multi_query_attention=True,
    multi_query_group_num=2,
    num_attention_heads=4,
    num_layers=2,
    original_rope=True,
    padded_vocab_size=VOCABULARY,
    post_layer_norm=True,
    rmsnorm=True,
    rope_ratio=50,
    seq_length=512,
    tie_word_embeddings=False,
    eos_token_id=2,
    pad_token_id=0,
)
SPECIAL_TOKENS = [
    "[MASK]",
    "[gMASK]",
    "[sMASK]",
    "sop",
    "eop",
    "<|system|>",
    "<|user|>",
    "<|assistant|>",
    "<|observation|>",
]
# It renders what the published one does.
TEMPLATE = (
    "[gMASK]sop{% for turn in messages %}<|{{ turn.role }}|>\n {{ turn.content }}{% endfor %}"
    "{{ '<|assistant|>' if add_generation_prompt }}"
)


def group(**modules):
    return nn.ModuleDict(modules)


class Alias(nn.Module):
    """Some columns of a module that is looked up at each call, since peft replaces it."""

    def __init__(self, parent, name, columns=slice(None)):
        super().__init__()
        self.forward = lambda x: parent[name](x)[..., columns]


class ChatGlm(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.config = transformers.GlmConfig(
            vocab_size=c["padded_vocab_size"],
            hidden_size=c["hidden_size"],
            intermediate_size=c["ffn_hidden_size"],
            num_hidden_layers=c["num_layers"],
            num_attention_heads=c["num_attention_heads"],
            num_key_value_heads=c["multi_query_group_num"],
            head_dim=c["kv_channels"],
            rms_norm_eps=c["layernorm_epsilon"],
            rope_parameters=dict(rope_type="default", rope_theta=1e4 * c["rope_ratio"], partial_rotary_factor=0.5),
            pad_token_id=None,
            eos_token_id=2,
        )
        glm = transformers.GlmForCausalLM(self.config).eval()
        self.transformer = group(
            embedding=group(word_embeddings=glm.model.embed_tokens),
            encoder=group(layers=nn.ModuleList(map(self.renamed, glm.model.layers)), final_layernorm=glm.model.norm),
            output_layer=glm.lm_head,
        )
        self.forward = glm.forward

    @staticmethod
    def renamed(layer):
        theirs = layer.self_attn
        q, k = theirs.q_proj.out_features, theirs.k_proj.out_features
        attention = group(query_key_value=nn.Linear(theirs.q_proj.in_features, q + 2 * k), dense=theirs.o_proj)
        for name, columns in dict(q_proj=slice(q), k_proj=slice(q, q + k), v_proj=slice(q + k, None)).items():
            setattr(theirs, name, Alias(attention, "query_key_value", columns))
        theirs.o_proj = Alias(attention, "dense")
        mlp = group(dense_h_to_4h=layer.mlp.gate_up_proj, dense_4h_to_h=layer.mlp.down_proj)
        layer.mlp.gate_up_proj, layer.mlp.down_proj = Alias(mlp, "dense_h_to_4h"), Alias(mlp, "dense_4h_to_h")
        return group(
            input_layernorm=layer.input_layernorm,
            self_attention=attention,
            post_attention_layernorm=layer.post_attention_layernorm,
            mlp=mlp,
        )


def save(folder, **changes):
    config = CONFIG | changes
    tensors = randomize(ChatGlm(config)).state_dict() | {"transformer.rotary_pos_emb.inv_freq": torch.ones(4)}
    shards = {name: f"pytorch_model-0000{i % 2 + 1}-of-00002.bin" for i, name in enumerate(tensors)}
    for shard in set(shards.values()):
        torch.save({name: tensor for name, tensor in tensors.items() if shards[name] == shard}, folder / shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "modeling_chatglm.py").write_text("raise SystemExit('a checkpoint ran its code')\n")
    return folder


def add_tokenizer(folder):
    """Its own vocabulary has "sop" too, as a piece of words."""
    options = dict(byte_fallback=True, normalization_rule_name="identity", remove_extra_whitespaces=False)
    model = sentencepiece_model("bpe", 600, user_defined_symbols="sop", **options)
    (folder / "tokenizer.model").write_bytes(model)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
    listed = {pieces.vocab_size() + i: {"content": SPECIAL_TOKENS[i], "normalized": True} for i in (1, 3, 6, 7)}
    settings = dict(
        tokenizer_class="ChatGLMTokenizer",
        auto_map={"AutoTokenizer": ["tokenization_chatglm.ChatGLMTokenizer", None]},
        added_tokens_decoder=listed,
        chat_template=TEMPLATE,
        eos_token="</s>",
        pad_token="<unk>",
        unk_token="<unk>",
    )
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return pieces


def load(folder, dtype=torch.float32):
    tensors = {}
    for file in [*folder.glob("*.bin"), *folder.glob("*.safetensors")]:
        tensors |= torch.load(file) if file.suffix == ".bin" else load_file(file)
    tensors.pop("transformer.rotary_pos_emb.inv_freq", None)
    model = ChatGlm(json.loads((folder / "config.json").read_text()))
    model.load_state_dict(tensors)
    return model.to(dtype).eval()
