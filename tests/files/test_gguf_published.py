"""The keys and tensors of widely downloaded GGUF files, rebuilt tiny."""

import math

import gguf
import numpy as np
import pytest
import sentencepiece
import tokenizer_builders
import torch
import transformers
from gguf_files import YARN, make_model, write_gguf
from support import on_rows, pintpot, scores
from tiny_models import logprobs_of, random_ids

[IDS] = random_ids([40])
YARN_GAIN = 1 + 0.1 * math.log(4)


def restate(writer, changes):
    """Keys follow the architecture's name, and None removes one."""
    for name, value in changes.items():
        key = name if name.startswith(("tokenizer.", "quantize.")) else f"{writer.arch}.{name}"
        writer.kv_data[0].pop(key, None)
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))


def assert_runs_like(model, path):
    assert torch.allclose(
        torch.tensor(scores(path, [IDS], "--precision", "f32")[0]), logprobs_of(model, IDS), atol=1e-3
    )


def gemma3(factor=None, local=1e4, **changes):
    scaling = dict(rope_type="linear", factor=factor) if factor else dict(rope_type="default")
    rope = dict(
        full_attention=dict(scaling, rope_theta=1e6), sliding_attention=dict(rope_type="default", rope_theta=local)
    )
    return make_model("gemma3", rope_parameters=rope, **changes)


def as_ollamas_multimodal(writer):
    absent = ["attention.layer_norm_rms_epsilon", "rope.freq_base", "rope.scaling.type", "rope.scaling.factor"]
    vision = {"vision.block_count": 1, "vision.attention.layer_norm_epsilon": 1e-6, "mm.tokens_per_image": 256}
    restate(writer, dict.fromkeys(absent) | vision)
    writer.add_tensor("v.patch_embedding.weight", np.ones((8, 3, 2, 2), np.float16))
    writer.add_tensor("v.blk.0.attn_q.bias", np.ones(8, np.float32))
    writer.add_tensor("mm.mm_input_projection.weight", np.ones((8, 64), np.float16))
    writer.add_tensor("mm.mm_soft_emb_norm.weight", np.ones(8, np.float32))


@pytest.mark.parametrize("size", [dict(num_hidden_layers=34), dict(max_position_embeddings=131072)])
def test_ollamas_gemma_3_with_an_image_tower(size, tmp_path):
    model = gemma3(factor=8.0, rms_norm_eps=1e-6, **size)
    path = write_gguf(tmp_path / "sha256-0", model, edit=as_ollamas_multimodal)
    assert_runs_like(model, path)
    pintpot("convert", path, "-o", tmp_path / "out")
    back = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert torch.allclose(logprobs_of(back, IDS), logprobs_of(model, IDS), atol=1e-3)


def test_ollamas_gemma_3_1b_has_a_cap_that_is_not_meant(tmp_path):
    model = gemma3(local=100.0)
    keys = {"rope.freq_base": None, "rope.global.freq_base": 1e6, "rope.local.freq_base": 100.0}
    path = write_gguf(tmp_path / "a", model, edit=lambda w: restate(w, keys | {"final_logit_softcapping": 30.0}))
    assert_runs_like(model, path)


def test_no_scaling_is_assumed_of_other_converters(tmp_path):
    model = gemma3(num_hidden_layers=34, max_position_embeddings=131072)
    assert_runs_like(model, write_gguf(tmp_path / "a.gguf", model))


@pytest.mark.parametrize("pattern", [3, [True, True, False, True, True, False, True]])
def test_a_stated_pattern_of_windows(pattern, tmp_path):
    model = gemma3(layer_types=["full_attention" if i % 3 == 2 else "sliding_attention" for i in range(7)])
    keys = {"attention.sliding_window_pattern": pattern, "rope.local.freq_base": 1e4}
    assert_runs_like(model, write_gguf(tmp_path / "a", model, edit=lambda writer: restate(writer, keys)))


def test_ollamas_gemma_3_chats_as_gemma_does(tmp_path):
    """Its file has no template, calls the marks of turns ordinary, and lists a token with no row."""
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>", *"▁\nusermodlHi."]
    tokens = list(dict.fromkeys(tokens))

    def edit(writer):
        as_ollamas_multimodal(writer)
        writer.add_tokenizer_model("llama")
        writer.add_token_list([*tokens, "<image_soft_token>"])
        writer.add_token_types([3, 3, 3, 2] + [1] * (len(tokens) - 4) + [4])
        writer.add_bos_token_id(2)
        writer.add_eos_token_id(1)
        writer.add_unk_token_id(3)

    path = write_gguf(tmp_path / "sha256-0", gemma3(vocab_size=len(tokens)), edit=edit)
    prompt = ["<bos>", "<start_of_turn>", *"user\nso.\n\nHi▁Hi", "<end_of_turn>", "\n"]
    messages = [{"role": "system", "content": "so."}, {"role": "user", "content": "Hi Hi "}]
    whole = list(map(tokens.index, prompt))
    [row] = on_rows("tokenize", path, [{"messages": messages}]).rows
    assert row["token_ids"] == whole
    pintpot("convert", path, "-o", tmp_path / "out")
    assert transformers.GenerationConfig.from_pretrained(tmp_path / "out").eos_token_id == [1, 5]


def test_mistrals_prompts_get_one_space_after_a_control_token(tmp_path):
    options = dict(normalization_rule_name="identity", remove_extra_whitespaces=False, control_symbols="[INST],[/INST]")
    proto = tokenizer_builders.sentencepiece_model("bpe", 600, byte_fallback=True, **options)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=proto)
    ids = range(len(pieces))

    def edit(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(list(map(pieces.id_to_piece, ids)))
        writer.add_token_scores(list(map(pieces.get_score, ids)))
        writer.add_token_types([2] + [3 if pieces.is_control(i) else 6 if pieces.is_byte(i) else 1 for i in ids[1:]])

    path = write_gguf(tmp_path / "a.gguf", make_model("mistral", vocab_size=len(ids)), edit=edit)
    [row] = on_rows("tokenize", path, [{"text": "[INST] Hi you[/INST] the dog"}]).rows
    # Mistral's own library encodes each message apart.
    opening, closing = map(pieces.piece_to_id, ["[INST]", "[/INST]"])
    assert row["token_ids"] == [1, opening, *pieces.encode("Hi you"), closing, *pieces.encode("the dog")]


@pytest.mark.parametrize(
    "keys, gain",
    [
        ({"rope.scaling.yarn_attn_factor": 1 / YARN_GAIN}, 1),
        ({"rope.scaling.yarn_attn_factor": YARN_GAIN, "rope.scaling.yarn_ext_factor": 1.0}, YARN_GAIN),
        ({"rope.scaling.attn_factor": 1.5}, 1.5 * YARN_GAIN),
    ],
)
def test_yarns_gain(keys, gain, tmp_path):
    model = make_model("qwen3 yarn", rope_parameters=dict(YARN, attention_factor=gain))
    keys = {"rope.scaling.attn_factor": None} | keys
    assert_runs_like(model, write_gguf(tmp_path / "a.gguf", model, edit=lambda writer: restate(writer, keys)))


HARMLESS = {
    "Ollama's Llama": ("tied, with biases", {"attention.head_dim": 32, "attention.layer_norm_epsilon": 1e-5}),
    "an early Llama 2": ("llama", {"tensor_data_layout": "Meta AI original pth", "expert_count": 0}),
    "with an importance matrix": ("qwen2", {"quantize.imatrix.file": "a.dat", "quantize.imatrix.chunks_count": 9}),
    "Phi-4": ("phi3", {"attention.sliding_window": 0, "rope.scaling.original_context_length": 512}),
    "Phi-4-mini": ("phi3 longrope", {"attention.sliding_window": 262144, "rope.scaling.type": "longrope"}),
    "Gemma 3 of today": ("gemma3", {"rope.freq_base_swa": 1e4, "rope.scaling.attn_factor": 1.0}),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_keys_that_change_nothing(name, tmp_path):
    model = make_model(HARMLESS[name][0])
    assert_runs_like(model, write_gguf(tmp_path / "a.gguf", model, edit=lambda w: restate(w, HARMLESS[name][1])))
