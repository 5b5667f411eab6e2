"""The settings of published checkpoints, rebuilt small, give the ids that those models were trained on."""

import json
from functools import partial

import pytest
import regex
import sentencepiece
import tokenizer_builders as build
from support import SMOL, run
from test_tokenizer import CHECKPOINTS, OVERRULED, ask, assert_encodes_like, auto_tokenizer, probe, refusal, texts
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers, processors


def ids_of(folder, samples, key="bare"):
    return [answer[key] for answer in ask(folder, [{"text": text} for text in samples])]


def library(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def test_smollm2_cuts_digits_before_words(tmp_path):
    folder = build.published(tmp_path, SMOL)
    [ids] = ids_of(folder, ["x\n\n1. one"])
    assert [library(folder).id_to_token(i) for i in ids] == ["x", "ĊĊ", "1", ".", "Ġone"]


@pytest.mark.parametrize("model_type", ["phi3", "llama", "olmo2", "granite"])
def test_cl100k_under_gpt2s_class(model_type, tmp_path):
    """As in Phi-4, OLMo 2 and Granite: the expression matches the words, and the step removes all else."""
    tokenizer = build.byte_level()
    words = pre_tokenizers.Split(Regex(build.LLAMA3_WORDS), "removed", invert=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.add_special_tokens([AddedToken("<|im_start|>", lstrip=True, rstrip=True, normalized=False)])
    folder = build.save(tokenizer, tmp_path, model_type, "GPT2Tokenizer", add_prefix_space=False)
    assert_encodes_like(tokenizer, folder, texts(["<|im_start|>", "<|endoftext|>", "2023"], 60))


def test_a_stated_leading_space_overrules_gpt2s_file(tmp_path):
    tokenizer = build.byte_level()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    folder = build.save(tokenizer, tmp_path, "gpt2", "GPT2Tokenizer", add_prefix_space=True)
    assert ids_of(folder, ["the dog"]) == [tokenizer.encode(" the dog").ids]


@pytest.mark.parametrize("legacy", [None, False, True])
def test_llama2_starts_each_turn_as_sentencepiece_did(legacy, tmp_path):
    """Each turn was encoded alone and then put between BOS and EOS, whatever `legacy` now says."""
    folder = build.llama2(tmp_path, legacy=legacy)
    first, second, indented = (library(folder).encode(text).ids for text in ["Hi you", "the dog", " the dog"])
    assert ids_of(folder, ["<s>Hi you</s><s>the dog"]) == [[*first, 2, *second]]
    assert ids_of(folder, [" the dog"], "framed") == [indented] != [second]


def test_llama1s_normalized_eos_counts_after_a_word(tmp_path):
    folder = build.llama2(tmp_path)
    expected = library(folder).encode("a dog</s>").ids
    state = json.loads((folder / "tokenizer.json").read_text())
    for token in state["added_tokens"]:
        token["normalized"] = True
    build.write_json(folder / "tokenizer.json", state)
    assert ids_of(folder, ["a dog</s>"], "framed") == [expected]
    assert expected[-1] == 2


def assert_like_sentencepiece(model, folder, samples):
    processor = sentencepiece.SentencePieceProcessor(model_file=str(folder / model))
    for text, ids in zip(samples, ids_of(folder, samples), strict=True):
        assert ids == processor.encode(text), ascii(text[:200])


@pytest.mark.parametrize("legacy", [None, False])
@pytest.mark.parametrize("model_type", ["llama", "mistral"])
def test_a_lone_tokenizer_model_equals_sentencepiece(model_type, legacy, tmp_path):
    folder = build.llama_model_only(tmp_path, model_type, legacy=legacy)
    assert_like_sentencepiece("tokenizer.model", folder, texts(["[REF]"], 100))
    build.write_settings(folder, model_type, "LlamaTokenizer")
    assert ids_of(folder, [""], "framed") == [[1]]


def test_llama1s_empty_special_tokens_are_sentencepieces(tmp_path):
    folder = build.llama_model_only(tmp_path, bos_token="", eos_token="", unk_token="")
    assert ids_of(folder, ["</s>"], "framed") == [[1, 2]]


@pytest.mark.parametrize("name", [*sorted(OVERRULED), "llama2 from sentencepiece"])
def test_stored_runs_of_format_1_keep_the_ids_of_transformers_classes(name, tmp_path):
    folder = CHECKPOINTS.get(name, build.llama_model_only)(tmp_path)
    reference, samples = auto_tokenizer(folder), texts(["<s>", "</s>"], 40)
    requests = "".join(json.dumps({"text": text}) + "\n" for text in samples)
    kept = [row["framed"] for row in run("tokenizer_probe", folder, "--format-1", stdin=requests).rows[1:]]
    assert kept == [reference.encode(text) for text in samples] != ids_of(folder, samples, "framed")


PROSE = [" a dog ", "a  b\n", "\tTranslate: ½ ﬁn\n\n", "naïve 你好 ", " "]


@pytest.mark.parametrize("repository", ["google-t5/t5-small", "google/flan-t5-small"])
def test_t5_drops_outer_spaces_as_sentencepiece_does(repository, tmp_path):
    assert_like_sentencepiece("spiece.model", build.published(tmp_path, repository), PROSE)


def test_mt5_falls_back_on_bytes(tmp_path):
    folder = build.write_settings(tmp_path, "mt5", "T5Tokenizer", extra_ids=0)
    options = dict(byte_fallback=True, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    (folder / "spiece.model").write_bytes(build.sentencepiece_model("unigram", 600, **options))
    assert_like_sentencepiece("spiece.model", folder, [*PROSE, "a 🦉 dog"])
    assert ask(folder, [{"ids": ids_of(folder, ["🦉 a 🦉"])[0]}])[0]["plain"] == "🦉 a 🦉"


@pytest.mark.parametrize(
    ("model_type", "tokenizer_class", "bos", "file_adds", "settings", "before", "after"),
    [
        ("qwen2", "LlamaTokenizerFast", "<s>", False, {"add_bos_token": True}, 1, 0),  # R1-Distill-Qwen
        ("llama", "LlamaTokenizerFast", "<s>", False, {"add_bos_token": True}, 1, 0),  # R1-Distill-Llama
        ("qwen3", "LlamaTokenizerFast", "<s>", False, {"add_bos_token": False}, 0, 0),  # R1-0528-Qwen3
        ("phi3", "LlamaTokenizer", "<s>", True, {"add_bos_token": False}, 0, 0),
        ("mistral", "LlamaTokenizer", "<s>", True, {"add_bos_token": True, "add_eos_token": True}, 1, 1),
        ("llama", "PreTrainedTokenizerFast", "<s>", True, {"add_bos_token": False}, 1, 0),
        ("gemma4", "GemmaTokenizer", "<bos>", False, {}, 1, 0),
        ("qwen2", "Qwen2Tokenizer", None, False, {"add_bos_token": True}, 0, 0),
        ("smollm3", "PreTrainedTokenizerFast", "<s>", False, {}, 0, 0),
    ],
)
def test_bos_and_eos(model_type, tokenizer_class, bos, file_adds, settings, before, after, tmp_path):
    tokenizer = build.byte_level()
    tokenizer.add_special_tokens([bos or "<s>", "</s>"])
    tokenizer.post_processor = build.starting_with(tokenizer, bos) if file_adds else processors.ByteLevel()
    folder = build.save(tokenizer, tmp_path, model_type, tokenizer_class, bos_token=bos, eos_token="</s>", **settings)
    expected = tokenizer.encode((bos or "") * before + "a dog" + "</s>" * after, add_special_tokens=False).ids
    assert ids_of(folder, ["a dog"], "framed") == [expected]


def test_a_class_adds_no_token_that_the_model_lacks(tmp_path):
    tokenizer = build.byte_level()
    folder = build.save(tokenizer, tmp_path, "llama", "GPT2Tokenizer")
    assert probe(folder).rows[0]["size"] == tokenizer.get_vocab_size()


def with_words(tokenizer, words):
    changed = Tokenizer.from_str(tokenizer.to_str())
    changed.pre_tokenizer[0] = pre_tokenizers.Split(Regex(words), "isolated")
    return changed


@pytest.mark.parametrize("model_type", ["mistral", "mistral3"])
def test_mistrals_wrongly_converted_expression_is_replaced(model_type, tmp_path):
    state = json.loads(build.byte_level(build.TEKKEN_WORDS).to_str())
    tokens = [*build.MISTRAL_TOKENS, *state["model"]["vocab"]]
    state["model"]["vocab"] = {token: i for i, token in enumerate(tokens)}
    trained = Tokenizer.from_str(json.dumps(state))
    converted = with_words(trained, build.LLAMA3_WORDS)
    samples = ["'the' don't", "CamelCase 2024", "नमस्ते दुनिया"]
    assert [trained.encode(text).ids for text in samples] != [converted.encode(text).ids for text in samples]
    assert_encodes_like(trained, build.save(converted, tmp_path, model_type, "LlamaTokenizerFast"), samples)


def test_qwen35_saved_through_qwen2s_class(tmp_path):
    trained = build.byte_level(build.QWEN35_WORDS)
    trained.normalizer = normalizers.NFC()
    saved = with_words(trained, build.QWEN2_WORDS)
    assert saved.encode("नमस्ते").ids != trained.encode("नमस्ते").ids
    assert_encodes_like(trained, build.save(saved, tmp_path / "new", "qwen3_5", "Qwen2Tokenizer"), ["नमस्ते"])
    assert_encodes_like(saved, build.save(saved, tmp_path / "old", "qwen3", "Qwen2Tokenizer"), ["नमस्ते"])


def by_ranks(words, text, first=0):
    """tiktoken's method, on the bytes and with no list of merges."""
    rank = {token: first + i for i, token in enumerate(build.ranks(words))}
    ids = []
    for word in regex.findall(words, text):
        parts = [word.encode()] if word.encode() in rank else [bytes([byte]) for byte in word.encode()]
        while pairs := [
            (rank[a + b], i) for i, (a, b) in enumerate(zip(parts, parts[1:], strict=False)) if a + b in rank
        ]:  # noqa: RUF007
            at = min(pairs)[1]
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        ids += [rank[part] for part in parts]
    return ids


RANKED = [*build.corpus()[:80], "a zqxj unused", "the" * 50, "  \n\n x 🦉"]


@pytest.mark.parametrize("version", ["v3", "v13"])
def test_tekken_alone(version, tmp_path):
    folder = build.tekken(tmp_path, version)
    expected = [[1, *by_ranks(build.TEKKEN_WORDS, text, build.TEKKEN_SPECIALS)] for text in RANKED]
    assert ids_of(folder, RANKED, "framed") == expected
    assert [answer["plain"] for answer in ask(folder, [{"ids": ids} for ids in expected])] == RANKED
    assert ids_of(folder, ["[INST][TOOL_CONTENT]<SPECIAL_39></s>"]) == [[3, 19, 39, 2]]
    assert probe(folder).rows[0]["size"] == build.TEKKEN_SPECIALS + len(build.ranks(build.TEKKEN_WORDS))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file["config"].pop("pattern"), "'pattern' not found"),
        (lambda file: file["config"].update(default_vocab_size=10**6), "do not fit"),
        (lambda file: file["vocab"].reverse(), "order of their ranks"),
        (lambda file: file["vocab"][300].update(token_bytes="?"), "not base64"),
        (lambda file: file["vocab"][0].update(token_bytes="cXFxcXE="), "no token for the byte 0x00"),
    ],
)
def test_a_damaged_tekken_is_named(damage, cause, tmp_path):
    path = build.tekken(tmp_path) / "tekken.json"
    contents = json.loads(path.read_text())
    damage(contents)
    build.write_json(path, contents)
    message = refusal(tmp_path)
    assert message.startswith(str(path)) and cause in message


GLM4 = partial(
    build.rank_file,
    model_type="chatglm",
    tokenizer_class="ChatGLM4Tokenizer",
    specials=["<|endoftext|>", "[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>", "<|system|>", "<|user|>"],
    auto_map={"AutoTokenizer": ["tokenization_chatglm.ChatGLM4Tokenizer", None]},
)
LLAMA3 = partial(
    build.rank_file,
    model_type="llama",
    tokenizer_class="PreTrainedTokenizerFast",
    specials=["<|begin_of_text|>", "<|end_of_text|>"],
    bos_token="<|begin_of_text|>",
)


@pytest.mark.parametrize(("make", "opening"), [(GLM4, [2, 4]), (LLAMA3, [0])])
def test_tiktokens_ranks(make, opening, tmp_path):
    folder = make(tmp_path)
    first = len(build.ranks(build.LLAMA3_WORDS))
    expected = [[first + i for i in opening] + by_ranks(build.LLAMA3_WORDS, text) for text in RANKED]
    assert ids_of(folder, RANKED, "framed") == expected
    assert [answer["plain"] for answer in ask(folder, [{"ids": ids} for ids in expected])] == RANKED
    with open(folder / "tokenizer.model", "a") as file:
        file.write("cut")
    assert f"line {first + 1} is not a token" in refusal(folder)


def test_ranks_of_an_unknown_kind_are_refused(tmp_path):
    assert "read only for GLM-4 and Llama 3" in refusal(LLAMA3(tmp_path, model_type="qwen2"))
