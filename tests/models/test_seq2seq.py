"""Encoder-decoders against transformers."""

import json
import os

import pytest
import tokenizer_builders
import torch
import transformers
from huggingface_hub import snapshot_download
from serving import serving
from support import MIB, answers, assert_same_at_every_budget, flags, on_rows, pintpot, plan, scores
from tiny_models import edit_json, generated_by, load_seq2seq, make_seq2seq, random_ids, target_logprobs_of

SOURCES = random_ids([1, 19, 210])
PAIRS = [{"input_ids": ids, "labels": labels} for ids, labels in zip(SOURCES, random_ids([150, 1, 30], 1), strict=True)]
VARIANTS = {
    "t5": dict(family="t5"),
    "flan-t5": dict(family="t5", feed_forward_proj="gated-gelu", tie_word_embeddings=False, untie=True),
    "t5 with few buckets": dict(family="t5", relative_attention_num_buckets=8, relative_attention_max_distance=20),
    "mt5": dict(family="mt5", untie=True),
    "bart": dict(family="bart"),
    "bart scaled": dict(family="bart", scale_embedding=True, activation_function="silu"),
    "m2m100": dict(family="m2m_100"),
}
SENTENCES = [
    "translate English to German: The house is wonderful, and the garden is even better.",
    "summarize: The council met on Monday to discuss the new bridge. After three hours of debate, its members voted "
    "to begin building in May, although the cost has doubled since the plan was first shown to the town.",
]


def errors_of(ours, model, pairs):
    return torch.cat(
        [torch.tensor(got) - target_logprobs_of(model, pair) for got, pair in zip(ours, pairs, strict=True)]
    ).abs()


def assert_matches(folder, pairs=PAIRS, length=24, **options):
    model = load_seq2seq(folder)
    assert errors_of(scores(folder, pairs, "--precision", "f32", **options), model, pairs).max() < 1e-3
    sources = [pair["input_ids"] for pair in pairs]
    for search in (dict(num_beams=1, max_new_tokens=length), dict(num_beams=4, max_new_tokens=length)):
        expected = [generated_by(model, ids, **search)[0] for ids in sources]
        assert answers(folder, sources, "--precision", "f32", *flags(**search), **options) == expected


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(variant, tmp_path):
    make_seq2seq(**VARIANTS[variant]).save_pretrained(tmp_path)
    assert_matches(tmp_path)


@pytest.mark.parametrize("variant", ["flan-t5", "bart"])
def test_avx2(variant, tmp_path):
    make_seq2seq(**VARIANTS[variant]).save_pretrained(tmp_path)
    assert_matches(tmp_path, env=os.environ | {"PINTPOT_CPU": "avx2"})


def test_ignored_labels(tmp_path):
    model = make_seq2seq("t5")
    model.save_pretrained(tmp_path)
    pairs = [{"input_ids": SOURCES[1], "labels": [-100, 5, -100, 9, 1, -100]}]
    assert errors_of(scores(tmp_path, pairs), model, pairs).max() < 1e-3


@pytest.mark.parametrize(
    "name",
    [
        "google-t5/t5-small",
        "google/flan-t5-small",
        pytest.param("google/flan-t5-base", marks=pytest.mark.full),
        pytest.param("facebook/bart-large-cnn", marks=pytest.mark.full),
    ],
)
def test_real_model_as_published_and_saved_again(name, tmp_path):
    folder = snapshot_download(
        name, allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"], ignore_patterns="*/*"
    )
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), load_seq2seq(folder)
    rows = [{"prompt": text, "completion": "Das Haus ist wunderbar."} for text in SENTENCES]
    pairs = [dict(tokenizer(row["prompt"], text_target=row["completion"])) for row in rows]
    assert_matches(folder, pairs, length=70)
    expected = scores(folder, pairs)
    assert scores(name, rows) == expected
    [answer] = generated_by(model, pairs[0]["input_ids"], max_new_tokens=70)
    printed = pintpot("run", name, SENTENCES[0], "--max-new-tokens", 70, "--quiet")
    assert (printed.stdout, printed.stderr) == (tokenizer.decode(answer, skip_special_tokens=True) + "\n", "")

    ours = errors_of(scores(folder, pairs, "--precision", "bf16"), model, pairs)
    theirs = errors_of(
        [target_logprobs_of(load_seq2seq(folder, torch.bfloat16), pair).tolist() for pair in pairs], model, pairs
    )
    assert ours.mean() <= theirs.mean()

    model.save_pretrained(tmp_path)
    assert scores(tmp_path, pairs) == expected
    (tmp_path / "model.safetensors").unlink()


def test_f16_weights_whose_feed_forward_overflows_f16(tmp_path):
    model = make_seq2seq(**VARIANTS["flan-t5"])
    dense = model.encoder.block[0].layer[1].DenseReluDense
    with torch.no_grad():
        dense.wi_1.weight *= 300
        dense.wo.weight *= 300
    model.half().save_pretrained(tmp_path)
    peaks = []
    dense.register_forward_hook(lambda _, __, output: peaks.append(output.abs().max()))
    assert errors_of(scores(tmp_path, PAIRS), model.float(), PAIRS).max() < 1e-3
    assert max(peaks) > 65504


@pytest.mark.parametrize(("family", "dtype"), [("t5", torch.bfloat16), ("m2m_100", torch.float32)])
def test_the_same_bits_at_every_budget(family, dtype, tmp_path):
    wide = dict(d_kv=128, num_heads=8, d_ff=20000) if family == "t5" else dict(d_model=512, decoder_ffn_dim=2000)
    make_seq2seq(family, **wide).to(dtype).save_pretrained(tmp_path)
    assert_same_at_every_budget("score", tmp_path, PAIRS * 2)
    for search in (dict(num_beams=3), dict(temperature=1, seed=1, num_return_sequences=2)):
        assert_same_at_every_budget("run", tmp_path, SOURCES * 2, *flags(max_new_tokens=20, **search))


def test_the_decoder_stays_resident_before_the_encoder(tmp_path):
    make_seq2seq("bart", d_model=256, encoder_ffn_dim=30000, decoder_ffn_dim=10000).save_pretrained(tmp_path)
    items = plan("run", tmp_path, SOURCES[:1], "--memory", 144 * MIB)["items"]
    sizes = {item["name"]: item["bytes"] for item in items}
    assert sizes["weights read in every pass"] == 0 < sizes["weights read to encode"]


def save_as_published(model, folder):
    """Pickled shards, in which the four tables of the vocabulary share one storage."""
    model.config.save_pretrained(folder)
    model.generation_config.save_pretrained(folder)
    tensors = model.state_dict()
    files = {name: f"pytorch_model-0000{1 + ('decoder.layers' in name)}-of-00002.bin" for name in tensors}
    for file in set(files.values()):
        torch.save({name: tensor for name, tensor in tensors.items() if files[name] == file}, folder / file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


@pytest.fixture(scope="module", params=["published", "saved again"])
def nllb(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nllb")
    is_published = request.param == "published"
    (tokenizer_builders.nllb_published if is_published else tokenizer_builders.nllb_resaved)(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, src_lang="deu_Latn", tgt_lang="kor_Hang")
    model = make_seq2seq("m2m_100", vocab_size=len(tokenizer) + 2, scale_embedding=False)
    model.generation_config.update(max_length=12, no_repeat_ngram_size=1, min_length=8)
    (save_as_published if is_published else type(model).save_pretrained)(model, folder)
    return folder, model, tokenizer


LANGUAGES = ["--src-lang", "deu_Latn", "--tgt-lang", "kor_Hang"]


def test_nllb_reads_tag_text_eos_and_starts_with_the_target_tag(nllb):
    folder, model, tokenizer = nllb
    source_tag, target_tag = tokenizer.convert_tokens_to_ids(["deu_Latn", "kor_Hang"])
    pair = dict(tokenizer("Hi, nice to meet you", text_target="Hello there"))
    assert (pair["input_ids"][0], pair["input_ids"][-1], pair["labels"][0]) == (source_tag, 2, target_tag)
    for beams in (1, 4):
        [expected] = generated_by(model, pair["input_ids"], forced_bos_token_id=target_tag, num_beams=beams)
        [row] = pintpot("run", folder, "Hi, nice to meet you", *LANGUAGES, "--num-beams", beams, "--json").rows
        assert row["token_ids"] == expected and expected[0] == target_tag
        assert row["text"] == tokenizer.decode(expected, skip_special_tokens=True)
    ours = scores(folder, [{"prompt": "Hi, nice to meet you", "completion": "Hello there"}], *LANGUAGES)
    assert errors_of(ours, model, [pair]).max() < 1e-3


@pytest.mark.parametrize("count", [1, 2])
def test_a_passage_is_translated_sentence_by_sentence(nllb, count):
    folder = nllb[0]
    options = [*LANGUAGES, "--num-beams", 2, "--num-return-sequences", count, "--quiet"]
    sentences = ["It rains.", "Dr. Who is here!", "The end"]
    alone = on_rows("run", folder, [{"prompt": text} for text in sentences], *options[:-1]).rows
    passage = "It rains. Dr. Who is here!\n\n  The end"
    joined = pintpot("run", folder, passage, *options, "--json").rows
    for index, row in enumerate(joined):
        first, second, third = alone[index::count]
        assert row["text"] == f"{first['text']} {second['text']}\n\n  {third['text']}"
        assert row["token_ids"] == first["token_ids"] + second["token_ids"] + third["token_ids"]
    assert pintpot("run", folder, passage, *options).stdout == "".join(row["text"] + "\n" for row in joined)
    assert (
        len(joined) == count
        and len(pintpot("run", folder, passage, *options, "--raw", "--json").rows[0]["token_ids"]) < 12
    )


@pytest.mark.filterwarnings("ignore:deprecated")
def test_the_server_translates_passages_as_run_does(nllb):
    texts = ["One is here. Two is there.\n\nThree.", "", "Four."]
    options = (*LANGUAGES, "--max-new-tokens", 6)
    expected = on_rows("run", nllb[0], [{"prompt": text} for text in texts], *options).rows
    with serving(nllb[0], *options) as server:
        assert [choice.text for choice in server.complete(texts).choices] == [row["text"] for row in expected]


def test_empty_lines_stay_empty(nllb):
    lines = pintpot("run", nllb[0], "--input", "-", *LANGUAGES, stdin="One.\n\n\nTwo.\n").stdout.split("\n")
    assert [bool(line) for line in lines] == [True, False, False, True, False]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (LANGUAGES[:2], "--tgt-lang is missing"),
        (LANGUAGES[2:], "--src-lang is missing"),
        (["--src-lang", "eng_latin", "--tgt-lang", "kor_Hang"], "eng_Latn"),
        (["--src-lang", "eng_Latn", "--tgt-lang", "kor"], "kor_Hang"),
    ],
)
def test_languages_must_be_named(nllb, options, cause):
    assert cause in pintpot("run", nllb[0], "Hi", *options, status=2).stderr


def test_bad_rows(tmp_path):
    make_seq2seq("m2m_100").save_pretrained(tmp_path)
    edit_json(tmp_path / "generation_config.json", max_length=4)
    assert len(answers(tmp_path, [[5] * 256])) == 1
    for command, row, cause in [
        ("run", [5] * 257, "context of 256"),
        ("run", [5, 1, 5], "padding"),
        ("score", [5], "`labels`"),
        ("score", {"input_ids": [5], "labels": [5] * 257}, "context of 256"),
    ]:
        refusal = on_rows(command, tmp_path, [PAIRS[0], row], status=2)
        assert refusal.stdout == "" and "line 2" in refusal.stderr and cause in refusal.stderr
    assert "language tags" in on_rows("run", tmp_path, SOURCES, *LANGUAGES, status=2).stderr
    assert "cannot chat" in pintpot("chat", tmp_path, status=2).stderr
