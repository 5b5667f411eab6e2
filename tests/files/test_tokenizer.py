"""Ids and text equal those of the tokenizers library, and of AutoTokenizer where that follows the files."""

import json
import random
import re
import subprocess
import unicodedata
from functools import partial
from pathlib import Path

import pytest
import tokenizer_builders as build
from support import BIN, MIB, SMOL, run
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

TRICKY = [
    *["", " ", "  ", "\n", " a", "a ", "  a  b  ", "a\r\nb\n\n\nc\n", "\t\ta", "a\0b", "▁a▁▁b", "Ġa", "<0x41>"],
    *["It'S we'LL I'ſ", "do n't , he 's . a ' b", "1234567 ½²٣", "a  1  2", "a\u180e\u180eb \x1c\x85\xa0\u2028 c"],
    *[
        "e\u0301\u0323 \u1100\u1161\u11a8 \uac00\u11a7 \u0958",
        "ﬁ Ａ\u0301 ㈱ \ufdfa",
        "👩‍👩‍👧 🇫🇷🇩🇪",
        "\ufeffa\ufffd\u200b",
    ],
    *["\U00011935\U00011930 a\u1df6\u0323 \u32ff", "a" * 700, " " * 300 + "a", "ab" * 300, "\n " * 100],
]
BLOCKS = [(0, 0x7F), (0x80, 0x24F), (0x300, 0x36F), (0x370, 0x1FFF), (0x2000, 0x33FF), (0x4E00, 0xD7FF)]
BLOCKS += [(0xE000, 0xFFFF), (0x10000, 0x1FFFF), (0x1F300, 0x1F64F), (0x20000, 0x10FFFF)]


def texts(tokens=(), count=300):
    rng = random.Random(1)
    parts = [
        lambda: rng.choice(build.WORDS),
        lambda: rng.choice(build.WORDS) + " ",
        lambda: rng.choice([" ", " ", "  ", "\n", "\r\n", "\t", "\u3000", "_", "'s"]),
        lambda: "".join(chr(rng.randint(*block)) for block in [rng.choice(BLOCKS)] * rng.randint(1, 4)),
        lambda: rng.choice(tokens or [""]),
    ]
    mixed = ["".join(rng.choice(parts)() for _ in range(rng.randint(1, 16))) for _ in range(count)]
    return [*TRICKY, *mixed, "".join(mixed)]


def probe(folder, requests=(), **options):
    return run("tokenizer_probe", folder, stdin="".join(json.dumps(row) + "\n" for row in requests), **options)


def ask(folder, requests):
    answers = probe(folder, requests).rows[1:]
    assert len(answers) == len(requests)
    return answers


def refusal(folder, *requests):
    return probe(folder, requests, status=2).stderr


def auto_tokenizer(folder, **options):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, **options)


def assert_encodes_like(reference, folder, samples):
    """`reference` is from either library. Returns the ids."""
    answers = ask(folder, [{"text": text} for text in samples])
    for text, answer in zip(samples, answers, strict=True):
        for key, add in [("framed", True), ("bare", False)]:
            expected = reference.encode(text, add_special_tokens=add)
            assert answer[key] == getattr(expected, "ids", expected), ascii(text[:200])
    return [answer["framed"] for answer in answers]


def assert_decodes_like(reference, folder, rows, size):
    """Random ids make broken UTF-8; the low ones are bytes and special tokens."""
    rng = random.Random(2)
    ends = [min(size, 260), size + 3]
    rows = rows + [[rng.randrange(rng.choice(ends)) for _ in range(rng.randint(1, 12))] for _ in range(300)]
    rows += [ids[: len(ids) // 2] for ids in rows]
    for ids, answer in zip(rows, ask(folder, [{"ids": ids} for ids in rows]), strict=True):
        assert answer["whole"] == reference.decode(ids, skip_special_tokens=False), ids
        assert answer["plain"] == reference.decode(ids, skip_special_tokens=True), ids
        assert "".join(answer["pieces"]) == answer["plain"], ids


def assert_like_library(tokenizer, folder, samples=None):
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    rows = assert_encodes_like(tokenizer, folder, samples or texts(added, 100))
    assert_decodes_like(tokenizer, folder, rows, tokenizer.get_vocab_size())


def hub(repository, *without):
    return partial(build.published, repository=repository, without=without)


CHECKPOINTS = {
    "smollm2": hub(SMOL),
    "gpt2": hub("openai-community/gpt2"),
    "gpt2 from vocab and merges": hub("openai-community/gpt2", "tokenizer.json"),
    "bart": hub("facebook/bart-large-cnn"),
    "bart from vocab and merges": hub("facebook/bart-large-cnn", "tokenizer.json"),
    "t5": hub("google-t5/t5-small"),
    "t5 from sentencepiece": hub("google-t5/t5-small", "tokenizer.json"),
    "flan-t5": hub("google/flan-t5-small"),
    "flan-t5 resaved": lambda folder: build.resave(build.published(folder, "google/flan-t5-small")),
    "bert": hub("google-bert/bert-base-cased"),
    "bert from vocab.txt": hub("google-bert/bert-base-cased", "tokenizer.json"),
    "distilbert from vocab.txt": hub("distilbert/distilbert-base-uncased", "tokenizer.json"),
    "minilm": hub("sentence-transformers/all-MiniLM-L6-v2"),
    "e5": hub("intfloat/e5-small-v2"),
    "roberta": hub("FacebookAI/roberta-base"),
    "xlm-r": hub("FacebookAI/xlm-roberta-base"),
    "llama2": build.llama2,
    "llama2 legacy": partial(build.llama2, legacy=True, pad_token="<pad>"),
    "llama2 without prefix": partial(build.llama2, add_prefix_space=False, split_special_tokens=True),
    "llama2 naming no class": partial(build.llama2, tokenizer_class=None),
    "mistral": partial(build.llama2, model_type="mistral"),
    "mistral from sentencepiece": partial(build.llama_model_only, model_type="mistral"),
    "mistral from sentencepiece, renamed": partial(
        build.llama_model_only,
        model_type="mistral",
        additional_special_tokens=[],
        added_tokens_decoder={3: {"content": "[TOOL]", "special": True, "normalized": True}},
    ),
    "phi3": partial(build.llama2, model_type="phi3"),
    "phi2": partial(build.llama3, model_type="phi", tokenizer_class="CodeGenTokenizer"),
    "llama3": build.llama3,
    "llama3 naming llama2's class": partial(build.llama3, tokenizer_class="LlamaTokenizerFast"),
    "tekken": partial(build.llama3, words=build.TEKKEN_WORDS, model_type="mistral"),
    "gpt-oss": partial(build.llama3, words=build.GPT_OSS_WORDS, model_type="gpt_oss"),
    "qwen2": build.qwen,
    "qwen3.5": partial(build.qwen, model_type="qwen3_5", words=build.QWEN35_WORDS),
    "gemma": build.gemma,
    "nllb": build.nllb_published,
    "nllb legacy": partial(build.nllb_published, legacy_behaviour=True, src_lang="fra_Latn"),
    "nllb resaved": build.nllb_resaved,
}


# AutoTokenizer's classes replace the stages of these files.
OVERRULED = {"smollm2", "llama2", "llama2 legacy", "phi2"}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_equals_transformers(name, tmp_path):
    from transformers import PreTrainedTokenizerFast

    folder = CHECKPOINTS[name](tmp_path)
    reference = PreTrainedTokenizerFast.from_pretrained(folder) if name in OVERRULED else auto_tokenizer(folder)
    added = reference.get_added_vocab()
    ordered = sorted(added, key=added.get)
    rows = assert_encodes_like(reference, folder, texts(ordered[:6] + ordered[-6:] + ["[REF]"]))
    assert_decodes_like(reference, folder, rows, len(reference))
    loaded, *found = probe(folder, [{"token": token} for token in [*added, "no such token"]]).rows
    assert loaded["size"] == len(reference)
    assert [row["id"] for row in found] == [*added.values(), -1]
    assert bool(loaded["languages"]) == name.startswith("nllb")


MODEL_TYPES = """
    gemma gemma2 gemma3 gemma3_text gemma4 gemma4_text glm glm4 gpt2 gpt_oss granite llama ministral ministral3 mistral
    mistral3 mixtral olmo2 olmo3 phi phi3 qwen2 qwen2_5_vl qwen2_moe qwen2_vl qwen3 qwen3_5 qwen3_5_moe qwen3_5_moe_text
    qwen3_5_text qwen3_moe qwen3_next qwen3_vl qwen3_vl_moe smollm3
"""


@pytest.mark.parametrize("named", [None, "GPT2Tokenizer", "Qwen2Tokenizer", "LlamaTokenizerFast"])
def test_each_family_follows_the_file_whatever_class_is_named(named, tmp_path):
    """The file's own pattern, GPT-2's and the two of Qwen each cut this text differently."""
    text = "the 2024 thing's  end.\n\nनमस्ते e\u0301 (the"
    tokenizer = build.byte_level(r"\S+|\s+", lines=[text])
    for model_type in MODEL_TYPES.split():
        folder = build.save(tokenizer, tmp_path / model_type, model_type, named)
        [answer] = ask(folder, [{"text": text}])
        assert answer["bare"] == tokenizer.encode(text).ids, model_type


@pytest.mark.parametrize("name", ["smollm2", "gpt2", "bart", "t5", "flan-t5", "llama2"])
def test_a_lone_tokenizer_json_equals_the_library(name, tmp_path):
    source = CHECKPOINTS[name](tmp_path / "source")
    assert_like_library(Tokenizer.from_file(str(source / "tokenizer.json")), tmp_path / "alone")


@pytest.mark.parametrize("seed", range(4))
def test_added_token_flags(seed, tmp_path):
    rng = random.Random(seed)
    tokenizer = build.byte_level()
    tokenizer.normalizer = normalizers.NFKC()
    for content in ["<a>", "<a><b>", "<b>", "dog", "ﬁn", "x y", "世界", "over", "é!"]:
        flags = {flag: rng.random() < 0.5 for flag in ["lstrip", "rstrip", "single_word", "normalized"]}
        tokenizer.add_tokens([AddedToken(content, special=content[0] == "<", **flags)])
    assert_like_library(tokenizer, tmp_path)


def test_older_files_of_tokens(tmp_path):
    folder = build.llama_model_only(tmp_path, "mistral")
    size = probe(folder).rows[0]["size"]
    build.write_json(folder / "added_tokens.json", {"<new>": size + 1, "[PAD]": size})
    special = {"pad_token": "[PAD]", "eos_token": {"content": "</s>", "rstrip": True}, "mask_token": "<mask>"}
    build.write_json(folder / "special_tokens_map.json", special)
    reference = auto_tokenizer(folder)
    rows = assert_encodes_like(reference, folder, texts(["<new>", "[PAD]", "</s>", "<mask>"]))
    assert_decodes_like(reference, folder, rows, len(reference))


def word_revealing(pre_tokenizer, samples):
    """Each word that the library finds is a token, so any other cut gives other ids."""
    words = sorted({word for text in samples for word, _ in pre_tokenizer.pre_tokenize_str(text)})
    vocab = {word: i for i, word in enumerate(dict.fromkeys(["<unk>", *words])) if len(word) < 1000}
    tokenizer = Tokenizer(models.BPE(vocab, [], unk_token="<unk>", ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizer
    return tokenizer


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
EXPRESSIONS = [r"\s", r"\w+", r"\W", r"[^\w\s]", r"\d+", r".$", r"^.", r"\p{Han}+", r"a*", r"\v|\u00e9", r"[]a]"]
PRE_TOKENIZERS = [
    *[pre_tokenizers.Split(" ", behavior, invert) for behavior in BEHAVIORS for invert in (False, True)],
    *[pre_tokenizers.Split(Regex(expression), "isolated") for expression in EXPRESSIONS],
    *[pre_tokenizers.Metaspace(prepend_scheme=scheme) for scheme in ["always", "first", "never"]],
    *[pre_tokenizers.Digits(individual) for individual in (False, True)],
    pre_tokenizers.ByteLevel(add_prefix_space=True),
    pre_tokenizers.Whitespace(),
    pre_tokenizers.BertPreTokenizer(),
]


@pytest.mark.parametrize("pre_tokenizer", PRE_TOKENIZERS, ids=str)
def test_pre_tokenizers(pre_tokenizer, tmp_path):
    samples = texts()[:-1]
    assert_like_library(word_revealing(pre_tokenizer, samples), tmp_path, samples)


@pytest.mark.parametrize("name", ["NFC", "NFD", "NFKC", "NFKD", "Strip", "Lowercase"])
def test_normalizers(name, tmp_path):
    tokenizer = build.byte_level()
    tokenizer.normalizer = getattr(normalizers, name)()
    assert_like_library(tokenizer, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("name", ["NFC", "NFKD", "Precompiled"])
def test_every_character_is_normalized_alike(name, tmp_path):
    tokenizer = build.byte_level()
    if name == "Precompiled":
        tokenizer.normalizer = auto_tokenizer(CHECKPOINTS["t5"](tmp_path / "t5")).backend_tokenizer.normalizer
    else:
        tokenizer.normalizer = getattr(normalizers, name)()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    characters = [chr(code) for code in range(0x20000) if not 0xD800 <= code < 0xE000]
    cases = [f"a\u0345{c}\u0334 {unicodedata.normalize('NFD', c)} Ａ{c} " for c in characters]
    assert_encodes_like(tokenizer, tmp_path, ["".join(cases[i : i + 8]) for i in range(0, len(cases), 8)])


@pytest.mark.parametrize("seed", range(8))
def test_word_piece_under_any_settings(seed, tmp_path):
    rng = random.Random(seed)
    switches = {name: rng.random() < 0.5 for name in ["clean_text", "handle_chinese_chars", "lowercase", "cleanup"]}
    limit, prefix, accents = rng.choice([3, 6, 100]), rng.choice(["##", "▁", ""]), rng.choice([None, False, True])
    tokenizer = build.word_piece(prefix, limit, strip_accents=accents, **switches)
    tokenizer.add_tokens([AddedToken("Straße!"), AddedToken("世界 。", normalized=False)])
    assert_like_library(tokenizer, tmp_path)


@pytest.mark.parametrize("setting", ["do_lower_case", "strip_accents", "tokenize_chinese_chars"])
def test_berts_settings_overrule_its_file(setting, tmp_path):
    folder = build.save(build.word_piece(), tmp_path, "bert", "BertTokenizer", **{setting: False})
    assert_encodes_like(auto_tokenizer(folder), folder, texts(count=50))


def test_xlm_roberta_from_sentencepiece_has_the_published_ids(tmp_path):
    reference = Tokenizer.from_file(str(CHECKPOINTS["xlm-r"](tmp_path / "whole") / "tokenizer.json"))
    folder = build.published(tmp_path / "alone", "FacebookAI/xlm-roberta-base", ["tokenizer.json"])
    assert_encodes_like(reference, folder, texts(["<mask>", "</s>"], 100))


@pytest.mark.full
@pytest.mark.parametrize("stage", ["normalizer", "pre_tokenizer"])
def test_bert_treats_every_character_alike(stage, tmp_path):
    codes = [*range(0xD800), *range(0xE000, 0x32400), *range(0xE0000, 0xE0200), 0xF0000, 0x10FFFD, 0x10FFFF]
    samples = ["".join(f"a{chr(code)}" for code in codes[i : i + 16]) for i in range(0, len(codes), 16)]
    if stage == "normalizer":
        tokenizer = build.byte_level()
        tokenizer.normalizer = normalizers.BertNormalizer()
    else:
        tokenizer = word_revealing(pre_tokenizers.BertPreTokenizer(), samples)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_encodes_like(tokenizer, tmp_path, samples)


@pytest.mark.parametrize("fuse_unk", [False, True])
@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unknown_characters(fuse_unk, byte_fallback, tmp_path):
    tokens = ["<unk>", "a", "b", "ab", "e", *(f"<0x{byte:02X}>" for byte in range(0xE0))]
    vocab = {token: i for i, token in enumerate(tokens)}
    bpe = models.BPE(vocab, [("a", "b")], unk_token="<unk>", fuse_unk=fuse_unk, byte_fallback=byte_fallback)
    assert_like_library(Tokenizer(bpe), tmp_path)
    unigram = Tokenizer(models.Unigram([(token, -1.0) for token in tokens], 0, byte_fallback))
    unigram.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Strip("a", 2, 0)])
    assert_like_library(unigram, tmp_path, texts(["<unk>"], 100))


@pytest.mark.parametrize("name", ["llama2", "llama3", "gemma", "nllb"])
def test_a_stream_continues_its_context(name, tmp_path):
    folder = CHECKPOINTS[name](tmp_path)
    ids = ask(folder, [{"text": "Hi 🦊\n\nnice 🦉 to meet you"}])[0]["framed"]
    whole = ask(folder, [{"ids": ids}])[0]["pieces"]
    cuts = range(len(ids) + 1)
    continued = ask(folder, [{"context": ids[:cut], "ids": ids[cut:]} for cut in cuts])
    rests = ["".join(answer["pieces"]) for answer in continued]
    assert whole[-1] == ""
    assert all("".join(whole).endswith(rest) for rest in rests)
    assert "".join(whole).endswith("🦉 to meet you" if name != "nllb" else " to meet you")
    for cut, answer in zip(cuts, ask(folder, [{"ids": ids[:cut]} for cut in cuts]), strict=True):
        if "\ufffd" not in answer["plain"]:
            assert answer["plain"] + rests[cut] == "".join(whole)


def test_spellings_of_one_file_agree(tmp_path):
    folder = build.llama3(tmp_path)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    state = json.loads(reference.to_str())
    state["model"]["merges"] = [" ".join(pair) for pair in state["model"]["merges"]]
    text = json.dumps(state, sort_keys=True, indent=1)
    (folder / "tokenizer.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_encodes_like(reference, folder, texts())


def test_merges_saved_on_windows(tmp_path):
    folder = CHECKPOINTS["gpt2 from vocab and merges"](tmp_path)
    requests = [{"text": text} for text in texts()]
    clean = ask(folder, requests)
    merges = folder / "merges.txt"
    merges.write_text(merges.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    assert ask(folder, requests) == clean


def test_nllb_languages(tmp_path):
    folder = build.nllb_published(tmp_path)
    reference = auto_tokenizer(folder, src_lang="kor_Hang")
    loaded, answer = probe(folder, [{"text": "Hi", "language": "kor_Hang"}]).rows
    assert len(loaded["languages"]) == 202
    assert answer["framed"] == reference.encode("Hi")
    assert answer["framed"] == [reference.convert_tokens_to_ids("kor_Hang"), *answer["bare"], reference.eos_token_id]
    for wrong, right in [("kor_Hng", "kor_Hang"), ("ENG-latn", "eng_Latn"), ("en", "eng_Latn"), ("deu", "deu_Latn")]:
        assert f"the nearest are {right}" in refusal(folder, {"text": "Hi", "language": wrong})
    assert "no language tags" in refusal(build.llama3(tmp_path / "llama"), {"text": "Hi", "language": "eng_Latn"})


@pytest.mark.parametrize("lists_languages", [True, False])
def test_nllb_from_sentencepiece_has_the_published_ids(lists_languages, tmp_path):
    reference = auto_tokenizer(build.nllb_published(tmp_path / "published"))
    folder = build.nllb_model_only(tmp_path / "alone")
    if not lists_languages:
        (folder / "special_tokens_map.json").unlink()
    assert_encodes_like(reference, folder, texts(["<mask>", "zul_Latn", "</s>"]))


def test_m2m100(tmp_path):
    folder = build.m2m100(tmp_path)
    reference = auto_tokenizer(folder)
    rows = assert_encodes_like(reference, folder, texts(["__de__", "</s>"]))
    for ids, answer in zip(rows, ask(folder, [{"ids": ids} for ids in rows]), strict=True):
        assert answer["plain"].strip() == reference.decode(ids, skip_special_tokens=True)
    reference.src_lang = "zu"
    assert ask(folder, [{"text": "Hi", "language": "zu"}])[0]["framed"] == reference.encode("Hi")
    assert "the nearest are de" in refusal(folder, {"text": "Hi", "language": "deu"})


@pytest.mark.full
def test_fix_mistral_regex(tmp_path):
    folder = build.llama3_sized(tmp_path)
    build.write_json(folder / "config.json", {"model_type": "mistral"})
    requests = [{"text": "the'stone"}, {"text": "a'teaser"}]
    before = ask(folder, requests)
    build.write_settings(folder, "mistral", fix_mistral_regex=True)
    assert ask(folder, requests) != before
    assert_encodes_like(auto_tokenizer(folder), folder, texts(["'stone", "'teaser"]))


METASPACE = {"type": "Metaspace", "replacement": "▁"}


def split_by(expression):
    return {"type": "Split", "pattern": {"Regex": expression}, "behavior": "Isolated", "invert": False}


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("version", "2.0", '"2.0" is not implemented'),
        ("model.type", "WordLevel", "WordLevel is not implemented"),
        ("model.dropout", 0.1, "dropout is not implemented"),
        ("model.end_of_word_suffix", "</w>", "end_of_word_suffix is not implemented"),
        ("normalizer", {"type": "Nmt"}, "Nmt is not implemented"),
        ("pre_tokenizer", {"type": "Punctuation"}, "Punctuation is not implemented"),
        ("post_processor", {"type": "Other"}, "Other is not implemented"),
        ("decoder", {"type": "CTC"}, "CTC is not implemented"),
        ("pre_tokenizer", split_by(r"\h"), r"\h in the regular expression"),
        ("pre_tokenizer", split_by("[a[b]]"), "a class within a class"),
        ("pre_tokenizer", split_by("(a"), "missing closing parenthesis"),
        ("normalizer", {"type": "Precompiled", "precompiled_charsmap": "/////w=="}, "character map is damaged"),
        ("normalizer", {"type": "Prepend"}, "'prepend' not found"),
        ("decoder", {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}, "lengthens the text"),
        ("pre_tokenizer", {"type": "Sequence", "pretokenizers": [METASPACE] * 2}, "a second ByteLevel or Metaspace"),
        ("model", None, "the vocabulary is empty"),
        ("model.vocab.a", -1, "the id of 'a' is not between"),
        ("model.vocab.a", 1 << 40, "the id of 'a' is not between"),
        ("model.vocab.a", "1", "not a whole number"),
        ("model.vocab.a", 0, "both have the id 0"),
        ("model.merges", ["a b c"], "is not two tokens"),
        ("model.merges", [["a"]], "is not a pair"),
        ("model.merges", [["a", "b", "c"]], "is not a pair"),
        ("model.merges", [["a", "missing"]], "not in the vocabulary"),
        ("added_tokens", [3], "must be an object"),
        ("added_tokens", [{"id": 0, "content": "a" * 5000}], "longer than 4096 bytes"),
    ],
)
def test_a_bad_tokenizer_json_is_refused(key, value, cause, tmp_path):
    state = parent = json.loads(build.byte_level().to_str())
    *parents, last = key.split(".")
    for name in parents:
        parent = parent[name]
    parent[last] = value
    build.write_json(tmp_path / "tokenizer.json", state)
    message = refusal(tmp_path)
    assert cause in message
    assert message.startswith(str(tmp_path / "tokenizer.json"))


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "tokenizer.model"])
def test_a_damaged_file_is_named(name, tmp_path):
    folder = (build.llama_model_only if name == "tokenizer.model" else build.llama2)(tmp_path)
    whole = (folder / name).read_bytes()
    for damaged in [b"", whole[: len(whole) // 2], whole[:-1], b"[]", b'{"a":' * 1000]:
        (folder / name).write_bytes(damaged)
        assert refusal(folder).startswith(str(folder / name))
    (folder / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS" in refusal(folder)


@pytest.mark.parametrize("name", ["tokenizer.json", "sentencepiece.bpe.model"])
def test_changed_bytes_never_crash(name, tmp_path):
    folder = (build.nllb_published if name == "tokenizer.json" else build.nllb_model_only)(tmp_path)
    whole, rng = (folder / name).read_bytes(), random.Random(3)
    request = json.dumps({"text": "".join(TRICKY)}).encode()
    statuses = set()
    for _ in range(60):
        damaged = bytearray(whole)
        for _ in range(3):
            damaged[rng.randrange(rng.choice([6000, len(whole)]))] = rng.choice(b"019az{\xff")
        (folder / name).write_bytes(damaged)
        statuses.add(subprocess.run([BIN / "tokenizer_probe", folder], input=request, capture_output=True).returncode)
    assert statuses == {0, 2}


def test_a_checkpoint_may_have_no_tokenizer(tmp_path):
    assert probe(build.write_settings(tmp_path, "llama")).rows == [None]


def test_bad_text_is_refused(tmp_path):
    tokenizer = build.byte_level(r"(a+)+$|.")
    tokenizer.normalizer = normalizers.NFKC()
    folder = build.save(tokenizer, tmp_path)
    (folder / "text").write_bytes(b"caf\xe9 au lait")
    assert "not UTF-8 at byte 3" in refusal(folder, {"file": str(folder / "text")})
    assert "3 times as long" in refusal(folder, {"text": "\ufdfa" * 10_000})
    assert "regular expression fails" in refusal(folder, {"text": "a" * 60 + "b"})


def resident_bytes(folder):
    """Of a probe that has loaded and waits for a request."""
    with subprocess.Popen([BIN / "tokenizer_probe", folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


@pytest.mark.parametrize("name", ["llama3 sized", "smollm2", "t5", "t5 from sentencepiece", "nllb", "qwen2", "e5"])
def test_loading_stays_within_its_bounds(name, tmp_path):
    idle = probe(tmp_path).peak_bytes
    folder = CHECKPOINTS.get(name, build.llama3_sized)(tmp_path)
    outcome = probe(folder)
    bounds = outcome.rows[0]
    assert outcome.peak_bytes - idle <= bounds["loading_bytes"] < 25 * MIB
    assert resident_bytes(folder) - idle <= bounds["memory_bytes"] < min(12 * MIB, bounds["loading_bytes"])
    assert probe(folder).rows[0] == bounds


@pytest.mark.parametrize("name", ["llama2", "mistral from sentencepiece", "qwen2", "tekken", "flan-t5", "e5"])
def test_one_huge_word_stays_within_its_bound(name, tmp_path):
    """At this size, quadratic time would not end."""
    idle = probe(tmp_path).peak_bytes
    folder = CHECKPOINTS[name](tmp_path)
    for unit in ["the", " ", "A", "\u0301\u0323", "\U0001d160"]:
        (folder / "text").write_text(unit * (MIB // 2 // len(unit.encode())) + "1")
        outcome = probe(folder, [{"file": str(folder / "text")}])
        loaded, encoded = outcome.rows
        assert encoded["tokens"] > 0
        assert outcome.peak_bytes - idle <= loaded["memory_bytes"] + MIB // 2 + encoded["encoding_bytes"]
