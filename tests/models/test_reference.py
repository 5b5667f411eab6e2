"""Log-probabilities and greedy text against transformers with the whole model in f32."""

import os

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import SMOL, answers, on_rows, pintpot, scores
from tiny_models import edit_json, generated_by, load_decoder, logprobs_of, random_ids, save_decoder

LLAMA3 = dict(factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64)
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=128)
VARIANTS = {
    "one head of keys": dict(num_key_value_heads=1),
    "ungrouped heads": dict(num_key_value_heads=4),
    "tied": dict(tie_word_embeddings=True),
    "biases": dict(attention_bias=True, mlp_bias=True),
    "odd widths": dict(hidden_size=30, intermediate_size=7, num_attention_heads=3, num_key_value_heads=3),
    "wide heads": dict(head_dim=80),
    "several blocks of k": dict(intermediate_size=2100),
    "f16": dict(dtype=torch.float16),
    "bf16": dict(dtype=torch.bfloat16),
    "sharded": dict(max_shard_size="60KB"),
    "theta": dict(rope_parameters=dict(rope_type="default", rope_theta=500.0)),
    "linear": dict(rope_parameters=dict(rope_type="linear", factor=3.0)),
    "dynamic": dict(rope_parameters=dict(rope_type="dynamic", factor=3.0)),
    "llama3": dict(rope_parameters=dict(rope_type="llama3", **LLAMA3)),
    "yarn": dict(rope_parameters=YARN),
    "yarn untruncated": dict(rope_parameters=dict(YARN, truncate=False, beta_fast=8.0, attention_factor=1.3)),
    "yarn mscale": dict(rope_parameters=dict(YARN, mscale=2.0, mscale_all_dim=0.5)),
    "window": dict(family="mistral", sliding_window=37),
    "short window": dict(family="mistral", sliding_window=2),
    "no window": dict(family="mistral", sliding_window=None),
    "mixed windows": dict(
        family="ministral", head_dim=16, sliding_window=20, layer_types=["sliding_attention", "full_attention"]
    ),
}
ROWS = random_ids([2, 17, 200])
TEXT = (
    "The sky is blue because air scatters short waves of light more than long ones. At sunset the light crosses far "
    "more air, so the blue is lost on the way and red remains.\n\ndef area(r):\n    return 3.14159 * r ** 2\n"
)


def largest_error(ours, model, rows):
    return max((torch.tensor(got) - logprobs_of(model, ids)).abs().max() for got, ids in zip(ours, rows, strict=True))


def assert_matches(folder, **options):
    model = load_decoder(folder)
    assert largest_error(scores(folder, ROWS, "--precision", "f32", **options), model, ROWS) < 1e-3
    expected = [generated_by(model, ids, max_new_tokens=20)[0] for ids in ROWS]
    assert answers(folder, ROWS, "--precision", "f32", "--max-new-tokens", 20, **options) == expected


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(variant, tmp_path):
    assert_matches(save_decoder(tmp_path, **VARIANTS[variant]))


@pytest.mark.parametrize("instructions", ["avx512", "avx2", "baseline"])
@pytest.mark.parametrize("variant", ["odd widths", "several blocks of k", "window", "f16", "bf16"])
def test_older_cpus(variant, instructions, tmp_path):
    assert_matches(save_decoder(tmp_path, **VARIANTS[variant]), env=os.environ | {"PINTPOT_CPU": instructions})


@pytest.mark.parametrize(
    "scaling",
    [None, dict(type="linear", factor=2.0), dict(rope_type="llama3", **LLAMA3), dict(type="yarn", factor=2.0)],
)
def test_transformers_4_spelling(scaling, tmp_path):
    save_decoder(tmp_path, num_key_value_heads=4)
    remove = ["rope_parameters", "dtype", "head_dim", "num_key_value_heads", "rms_norm_eps", "tie_word_embeddings"]
    edit_json(tmp_path / "config.json", remove, rope_theta=777.0, rope_scaling=scaling, torch_dtype="float32")
    assert_matches(tmp_path)


def test_a_stale_tie_flag_does_not_hide_a_stored_head(tmp_path):
    expected = scores(save_decoder(tmp_path), ROWS)
    edit_json(tmp_path / "config.json", tie_word_embeddings=True)
    assert scores(tmp_path, ROWS) == expected


def test_tied_head_stored_alone_and_old_frequency_buffers(tmp_path):
    expected = scores(save_decoder(tmp_path, tie_word_embeddings=True), ROWS)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(8)
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, tmp_path / "model.safetensors")
    assert scores(tmp_path, ROWS) == expected


@pytest.fixture(scope="module")
def real(smol):
    return load_decoder(smol), transformers.AutoTokenizer.from_pretrained(smol)


def test_real_logprobs(smol, real):
    model, tokenizer = real
    ids = tokenizer(TEXT * 3).input_ids
    assert largest_error(scores(smol, [{"text": TEXT * 3}], "--precision", "f32"), model, [ids]) < 1e-3

    truth = logprobs_of(model, ids)
    theirs = (logprobs_of(load_decoder(smol, torch.bfloat16), ids) - truth).abs()
    ours = (torch.tensor(scores(smol, [ids], "--precision", "bf16")[0]) - truth).abs()
    assert 0 < ours.mean() <= theirs.mean() and ours.max() <= theirs.max()


def test_real_greedy_text_by_hub_id(real):
    model, tokenizer = real
    messages = [{"role": "user", "content": "Why is the sky blue?"}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    expected = tokenizer.decode(generated_by(model, ids, max_new_tokens=40)[0], skip_special_tokens=True)
    outcome = pintpot("run", SMOL, "Why is the sky blue?", "--precision", "f32", "--max-new-tokens", 40, "--quiet")
    assert (outcome.stdout, outcome.stderr) == (expected + "\n", "")


def test_a_completion_is_scored_alone(smol, real):
    model, tokenizer = real
    question = [{"role": "user", "content": "Capital of France?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
    whole = tokenizer.apply_chat_template([*question, {"role": "assistant", "content": "Paris."}])["input_ids"]
    row = {"prompt": "Capital of France?", "completion": "Paris."}
    assert scores(smol, [row], "--precision", "f32")[0] == pytest.approx(
        logprobs_of(model, whole)[len(prompt) - 1 :].tolist(), abs=1e-3
    )


def test_labels_choose_the_tokens_to_score(tiny):
    ids = ROWS[1]
    everything = scores(tiny, [ids])[0]
    labels = [token if i in (0, 4, 9) else -100 for i, token in enumerate(ids)]
    rows = [{"input_ids": ids, "labels": labels}, {"input_ids": ids, "labels": [-100] * len(ids)}, [5]]
    assert scores(tiny, rows) == [[everything[3], everything[8]], [], []]


def test_tokenize(smol, real):
    _, tokenizer = real
    texts = [TEXT, "naïve 🙂 <|im_end|>", ""]
    rows = on_rows("tokenize", smol, [{"text": text} for text in texts]).rows
    assert rows == [{"token_ids": tokenizer(text).input_ids, "text": text} for text in texts]
