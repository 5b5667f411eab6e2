"""Settings as publishers spell them, and the config.json that is written for every version of transformers."""

import json
import math
import shutil
from functools import cache

import pytest
import torch
import transformers
from families import (
    EXPERTS,
    FAMILIES,
    GEMMA3,
    GPT_OSS,
    MROPE,
    QWEN_TOWER,
    TOWER,
    YARN,
    Family,
    decoder,
    load_pretrained,
    multimodal,
    respelt,
    seq2seq,
)
from peft_adapters import IDS, assert_same_logits, load_quietly, logits_of, save_adapter
from quantized_checkpoints import edit_tensors
from support import on_rows, pintpot, scores
from test_families import assert_scores
from tiny_models import edit_json, random_ids, save_decoder
from transformers4 import logits_in_transformers_4

ROWS = [{"input_ids": ids} for ids in random_ids([60])]
THETA = dict(rope_theta=300.0)
LLAMA3 = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
LONGROPE = dict(rope_type="longrope", short_factor=[1.0, 1.5, 2.0, 2.5], long_factor=[1.0, 3.0, 5.0, 7.0])
BY_LAYER = dict(
    full_attention=dict(rope_type="linear", factor=8.0, rope_theta=3e4),
    sliding_attention=dict(rope_type="default", rope_theta=200.0),
)
DEEPSEEK_YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=128)


def rope(**parameters):
    return dict(rope_parameters=dict(rope_type="default") | THETA | parameters)


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def converted(folder, output, *options):
    pintpot("convert", folder, "-o", output, *options)
    return output


def save_scaled_untied_t5(folder):
    seq2seq("t5", [], untie=True).save(folder)
    edit_json(folder / "config.json", tie_word_embeddings=False, scale_decoder_outputs=True)


# Each is saved by transformers 5, in words that transformers 4 would misread.
NEWLY_SPELT = {
    "llama": decoder("llama", **rope()),
    "llama3": decoder("llama", **rope(**LLAMA3, original_max_position_embeddings=32)),
    "qwen3 yarn": decoder("qwen3", head_dim=24, **rope(**YARN)),
    "qwen3_moe": decoder("qwen3_moe", **EXPERTS, **rope()),
    "qwen2_moe": decoder("qwen2_moe", **EXPERTS, shared_expert_intermediate_size=48, **rope()),
    "mixtral": decoder("mixtral", num_local_experts=4, **rope()),
    "gpt_oss": decoder("gpt_oss", **GPT_OSS, **rope(**YARN)),
    "gpt_oss unscaled": decoder("gpt_oss", **GPT_OSS, **rope()),
    "gemma3_text": decoder("gemma3_text", **GEMMA3, rope_parameters=BY_LAYER),
    "gemma3": multimodal(
        "gemma3", dict(TOWER, image_size=8, patch_size=2), dict(GEMMA3, rope_parameters=BY_LAYER), mm_tokens_per_image=4
    ),
    "olmo3": decoder(
        "olmo3",
        num_hidden_layers=4,
        sliding_window=8,
        rope_parameters=dict(full_attention=YARN | THETA, sliding_attention=rope()["rope_parameters"]),
    ),
    "glm4": decoder("glm4", head_dim=24, **rope(partial_rotary_factor=0.25)),
    "phi": decoder("phi", **rope(partial_rotary_factor=0.25)),
    "phi3": decoder("phi3", original_max_position_embeddings=64, **rope(**LONGROPE, partial_rotary_factor=0.5)),
    "gpt_neox": decoder("gpt_neox", **rope(partial_rotary_factor=0.5)),
    "mistral3": multimodal(
        "mistral3", dict(TOWER, head_dim=8, image_size=8, patch_size=2), dict(model_type="mistral", **rope())
    ),
    "qwen2_5_vl": multimodal("qwen2_5_vl", QWEN_TOWER, MROPE, tie_word_embeddings=True),
    "qwen3_vl": FAMILIES["qwen3_vl"],
    "qwen3_vl_moe": FAMILIES["qwen3_vl_moe"],
    "flan-t5": seq2seq("t5", [], untie=True, tie_word_embeddings=False, feed_forward_proj="gated-gelu"),
    "mt5": seq2seq("mt5", [], untie=True),
    "t5 scaled and untied": Family(save_scaled_untied_t5, []),
}


@pytest.fixture(scope="module")
def rewritten(tmp_path_factory):
    """A family's folder as transformers 5 saves it, and as `convert` writes that."""

    @cache
    def make(name):
        folder = tmp_path_factory.mktemp("saved")
        NEWLY_SPELT[name].save(folder)
        return folder, converted(folder, tmp_path_factory.mktemp("written") / name)

    return make


@pytest.mark.full
def test_both_versions_of_transformers_read_what_is_written_alike(rewritten, tmp_path):
    pairs = {name: rewritten(name) for name in NEWLY_SPELT}
    logits_in_transformers_4([written for _, written in pairs.values()], IDS, tmp_path)
    wrong = []
    for name, (saved, written) in pairs.items():
        expected = logits_of(load_pretrained(saved))
        # transformers 5 warns of every T5 that has a head of its own.
        if "t5" not in name:
            load_quietly(written)
        assert torch.allclose(logits_of(load_pretrained(written)), expected, atol=3e-4), name
        older = written / "logits.pt"
        if not older.exists() or not torch.allclose(torch.load(older), expected, atol=3e-4):
            wrong.append(name)
    assert wrong == []


@pytest.mark.parametrize(
    ("name", "older"),
    [
        ("llama", dict(THETA, rope_scaling=None, torch_dtype="float32")),
        ("qwen3 yarn", dict(THETA, rope_scaling=YARN)),
        ("qwen3_moe", dict(num_experts=6)),
        (
            "gemma3",
            dict(rope_theta=3e4, rope_local_base_freq=200, rope_scaling=dict(rope_type="linear", factor=8)),
        ),
        (
            "phi3",
            dict(
                partial_rotary_factor=0.5,
                rope_scaling=dict(type="longrope", short_factor=[1, 1.5, 2, 2.5], long_factor=[1, 3, 5, 7]),
            ),
        ),
        ("qwen2_5_vl", dict(rope_theta=500, tie_word_embeddings=True)),
        ("flan-t5", dict(tie_word_embeddings=False)),
    ],
)
def test_the_older_spellings_are_written_too(name, older, rewritten):
    saved, written = rewritten(name)
    text = config_of(written).get("text_config", config_of(written))
    assert {key: text[key] for key in older} == older
    rows = [row | {"labels": IDS} for row in ROWS] if name == "flan-t5" else ROWS
    assert scores(written, rows) == scores(saved, rows)


def test_a_merge_has_them_too(rewritten, tmp_path):
    save_adapter(tmp_path / "adapter", rewritten("llama")[0])
    pintpot("merge", tmp_path / "adapter", "-o", tmp_path / "merged", "--dtype", "bf16")
    written = config_of(tmp_path / "merged")
    assert (written["rope_theta"], written["dtype"], written["torch_dtype"]) == (300, "bfloat16", "bfloat16")


def test_scaling_added_beside_rope_parameters_keeps_their_base(rewritten, tmp_path):
    """Model cards tell users to add `rope_scaling`, whereupon transformers 5 forgets the base."""
    folder = shutil.copytree(rewritten("qwen3 yarn")[0], tmp_path / "model")
    expected = load_pretrained(folder)
    edit_json(folder / "config.json", **rope(), rope_scaling=YARN)
    assert_scores(expected, folder, ROWS)
    assert_same_logits(converted(folder, tmp_path / "out"), expected)


@pytest.mark.parametrize(
    ("spelt", "scale"),
    [
        (dict(attn_factor=1 / (1 + 0.1 * math.log(4))), 1.0),
        (dict(attn_factor=0.5, attention_factor=1.5), 1.5),
        (dict(apply_yarn_scaling=False), 1.0),
    ],
)
def test_yarn_is_scaled_as_vllm_reads_its_keys(spelt, scale, tmp_path):
    folder = save_decoder(tmp_path / "model", "qwen3", head_dim=16, **rope(**DEEPSEEK_YARN, attention_factor=scale))
    expected = load_pretrained(folder)
    respelt("rope_parameters", **THETA, rope_scaling=DEEPSEEK_YARN | spelt)(folder)
    assert_scores(expected, folder, ROWS)
    written = converted(folder, tmp_path / "out")
    assert_scores(expected, written, ROWS)
    torch.testing.assert_close(logits_of(load_pretrained(written)), logits_of(expected), atol=3e-4, rtol=0)


def test_qwen2_moe_has_windows_in_its_later_layers(tmp_path):
    windows = dict(use_sliding_window=True, sliding_window=9, max_window_layers=1)
    save_decoder(tmp_path, "qwen2_moe", **EXPERTS, **windows, layer_types=["full_attention", "sliding_attention"])
    expected = load_pretrained(tmp_path)
    respelt("layer_types")(tmp_path)
    assert_scores(expected, tmp_path, ROWS)


def test_dual_chunk_attention_runs_only_within_its_first_chunk(tmp_path):
    save_decoder(tmp_path, "qwen2", dual_chunk_attention_config=dict(chunk_size=70, local_size=10))
    assert_scores(load_pretrained(tmp_path), tmp_path, ROWS)
    assert "60" in on_rows("score", tmp_path, random_ids([61]), "--max-context", 61, status=2).stderr


@pytest.mark.parametrize(
    ("scaling", "key"),
    [(dict(YARN, extrapolation_factor=0.5), "extrapolation_factor"), (dict(type="dynamic", alpha=1000), "alpha")],
)
def test_rope_keys_that_are_not_implemented_are_refused(scaling, key, tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    edit_json(folder / "config.json", rope_scaling=scaling)
    assert f'"{key}"' in on_rows("score", folder, ROWS, status=2).stderr


def test_numbers_that_only_python_writes(chatty, tmp_path):
    folder = shutil.copytree(chatty, tmp_path / "model")
    extra = dict(limits=[0.0, math.inf, -math.inf, -1e-5], note='NaN, \\" Infinity\\')
    edit_json(folder / "config.json", **extra, missing=math.nan)
    edit_json(folder / "generation_config.json", unused=math.inf)
    edit_json(folder / "tokenizer_config.json", model_max_length=math.inf)
    options = "Hi", "--max-new-tokens", 3
    assert pintpot("run", folder, *options).stdout == pintpot("run", chatty, *options).stdout
    written = config_of(converted(folder, tmp_path / "out"))
    assert {key: written[key] for key in extra} == extra and math.isnan(written["missing"])
    assert transformers.AutoConfig.from_pretrained(tmp_path / "out").limits == extra["limits"]

    edit_json(folder / "config.json", rms_norm_eps=math.nan)
    assert '"rms_norm_eps" (NaN) should be a number' in on_rows("score", folder, ROWS, status=2).stderr
    (folder / "config.json").write_text('{"model_type": Nan}')
    assert "not valid JSON" in on_rows("score", folder, ROWS, status=2).stderr


def test_an_index_that_lists_what_no_shard_holds(tmp_path):
    folder = save_decoder(tmp_path / "model", tie_word_embeddings=True, max_shard_size="100KB")
    expected, path = scores(folder, ROWS), folder / "model.safetensors.index.json"
    places = json.loads(path.read_text())["weight_map"]
    first, last = min(places.values()), max(places.values())
    assert places["model.norm.weight"] != first
    stale = {"lm_head.weight": last, "model.rotary_emb.inv_freq": first, "model.norm.weight": first}
    edit_json(path, weight_map=places | stale)
    assert scores(folder, ROWS) == scores(converted(folder, tmp_path / "out"), ROWS) == expected

    edit_json(folder / "config.json", tie_word_embeddings=False)
    assert "lacks tensor lm_head.weight" in pintpot("convert", folder, "-o", tmp_path / "untied", status=2).stderr


@pytest.mark.parametrize("is_stale", [False, True])
def test_a_tie_flag_is_cleared_only_if_the_stored_head_differs(is_stale, tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    edit_json(folder / "config.json", tie_word_embeddings=True)
    edit_tensors(folder, lambda tensors: tensors["lm_head.weight"].copy_(tensors["model.embed_tokens.weight"]))
    if is_stale:
        edit_tensors(folder, lambda tensors: tensors["lm_head.weight"][-2, 3].add_(1))
    assert config_of(converted(folder, tmp_path / "out"))["tie_word_embeddings"] is not is_stale
