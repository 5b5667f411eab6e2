"""GGUF as a model, on files that the gguf package wrote."""

import json
import random
import struct
import subprocess

import numpy as np
import pytest
import sentencepiece
import tokenizer_builders
import tokenizers
import torch
import transformers
from gguf_files import MODELS, Type, add_tokenizer, make_model, write_gguf
from peft_adapters import load_quietly, save_adapter, tensors_in
from stand_in_hub import StandInHub
from support import BIN, answers, assert_same_at_every_budget, on_rows, pintpot, plan, scores, within
from tiny_models import logprobs_of, random_ids

TYPES = [Type[name] for name in ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]]
WIDE = dict(hidden_size=256, intermediate_size=512)
ROWS = random_ids([3, 40])
TEXTS = [*tokenizer_builders.corpus()[:40], "  two\n\n  lines\t", "e\u0301 1234567 🙂 WE'LL", "a"]
TEMPLATE = "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}<|eot_id|>{% endfor %}[assistant]"


def assert_scores_like(model, path, *options):
    for ids, ours in zip(ROWS, scores(path, ROWS, "--precision", "f32", *options), strict=True):
        assert torch.allclose(torch.tensor(ours), logprobs_of(model, ids), atol=1e-3)


def tokens_of(path, texts, **options):
    return on_rows("tokenize", path, [{"text": text} for text in texts], **options).rows


def refusal(path, **options):
    return on_rows("score", path, ROWS, status=2, **options).stderr


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Every type, and q and k both plain and in blocks."""
    model = make_model(**WIDE)
    return model, write_gguf(tmp_path_factory.mktemp("mixed") / "mixed.gguf", model, TYPES)


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    """With a tokenizer of Llama 3's kind and a template."""
    folder = tmp_path_factory.mktemp("chatty")
    tokenizer_builders.llama3(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, chat_template=TEMPLATE)
    model = make_model(vocab_size=len(tokenizer))
    path = write_gguf(folder / "chatty.gguf", model, edit=lambda writer: add_tokenizer(writer, tokenizer, "llama-bpe"))
    return tokenizer, path


def test_every_type_decodes_as_in_the_gguf_package(mixed, tmp_path):
    model, path = mixed
    pintpot("convert", path, "-o", tmp_path / "out", "--dtype", "f32")
    torch.testing.assert_close(tensors_in(tmp_path / "out"), model.state_dict(), rtol=0, atol=0)
    assert_scores_like(model, path)


def test_the_same_bits_at_every_budget(mixed):
    assert_same_at_every_budget("score", mixed[1], ROWS)


@pytest.mark.parametrize("name", MODELS)
def test_architectures_run_and_convert_back(name, tmp_path):
    model = make_model(name)
    path = write_gguf(tmp_path / "model.gguf", model)
    assert_scores_like(model, path)
    assert pintpot("convert", path, "-o", tmp_path / "out", "--quiet").stderr == ""
    assert torch.allclose(logprobs_of(load_quietly(tmp_path / "out"), ROWS[1]), logprobs_of(model, ROWS[1]), atol=1e-3)


def test_an_adapter_applies_under_transformers_names(mixed, tmp_path):
    model, path = mixed
    model.save_pretrained(tmp_path / "base")
    adapted = save_adapter(tmp_path / "adapter", tmp_path / "base")
    assert_scores_like(adapted, path, "--adapter", tmp_path / "adapter")


def test_a_byte_level_tokenizer_its_template_and_stop_tokens(chatty, tmp_path):
    tokenizer, path = chatty
    texts = [*TEXTS, "a<|eot_id|> b"]
    expected = tokenizer(texts).input_ids
    assert [row["token_ids"] for row in tokens_of(path, texts)] == expected

    messages = [{"role": "user", "content": "Hi there"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    short = ("--max-new-tokens", 6)
    assert answers(path, [{"messages": messages}], *short) == answers(path, [prompt], *short)

    pintpot("convert", path, "-o", tmp_path / "out")
    converted = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert converted(texts).input_ids == expected
    assert converted.chat_template == TEMPLATE
    stops = transformers.GenerationConfig.from_pretrained(tmp_path / "out").eos_token_id
    assert {tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("<|eot_id|>")} <= set(np.atleast_1d(stops))


def test_a_sentencepiece_tokenizer(tmp_path):
    proto = tokenizer_builders.sentencepiece_model(
        "bpe", 600, byte_fallback=True, normalization_rule_name="identity", remove_extra_whitespaces=False
    )
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto)
    ids = range(len(reference))

    def add_pieces(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list([reference.id_to_piece(id) for id in ids])
        writer.add_token_scores([reference.get_score(id) for id in ids])
        writer.add_token_types([2, 3, 3] + [6 if reference.is_byte(id) else 1 for id in ids[3:]])

    path = write_gguf(tmp_path / "model.gguf", make_model(vocab_size=len(ids)), edit=add_pieces)
    expected = reference.encode(TEXTS, add_bos=True)
    assert [row["token_ids"] for row in tokens_of(path, TEXTS)] == expected
    pintpot("convert", path, "-o", tmp_path / "out")
    converted = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert converted(TEXTS).input_ids == expected
    assert converted.batch_decode(expected, skip_special_tokens=True) == TEXTS


def test_a_published_tokenizer_fits_the_smallest_budget(smol, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
    model = make_model(vocab_size=len(tokenizer))
    path = write_gguf(tmp_path / "a.gguf", model, [Type.F16], lambda w: add_tokenizer(w, tokenizer, "smollm"))
    # The name stands for the file's own stages, which transformers replaces.
    expected = tokenizers.Tokenizer.from_file(str(smol / "tokenizer.json")).encode_batch(TEXTS)
    assert [row["token_ids"] for row in tokens_of(path, TEXTS)] == [encoding.ids for encoding in expected]
    rows = [{"text": TEXTS[0]}]
    assert within(plan("score", path, rows)["minimum_memory_bytes"], "score", path, rows)


def test_split_files_folders_and_tags(tmp_path):
    model = make_model()
    write_gguf(tmp_path / "tiny-F32.gguf", model, split_max_tensors=8)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3
    (tmp_path / "mmproj-tiny.gguf").write_text("not the model")
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    for name in (parts[0], parts[2], tmp_path):
        assert_scores_like(model, name)

    other = make_model(intermediate_size=96)
    write_gguf(tmp_path / "tiny.Q8_0.gguf", other, [Type.Q8_0])
    assert f"{parts[0].name}, tiny.Q8_0.gguf" in refusal(tmp_path)
    assert "no GGUF file for 'Q4_0'" in refusal(f"{tmp_path}:Q4_0")
    assert_scores_like(model, f"{tmp_path}:f32")
    assert_scores_like(other, f"{tmp_path}:tiny.Q8_0.gguf")
    assert_scores_like(other, (tmp_path / "tiny.Q8_0.gguf").rename(tmp_path / "sha256-0123"))

    assert "holds the input" in pintpot("convert", parts[0], "-o", tmp_path, "--overwrite", status=2).stderr
    parts[1].unlink()
    assert f"{parts[1]} is missing" in refusal(parts[0])
    assert "is part 1 of 3" in refusal(parts[0].rename(tmp_path / "renamed.gguf"))


def test_only_the_named_file_is_downloaded(chatty, mixed, tmp_path):
    hub = StandInHub()
    try:
        hub.publish(
            "maker/tiny-GGUF", {"tiny-Q4_K_M.gguf": mixed[1].read_bytes(), "tiny-F32.gguf": chatty[1].read_bytes()}
        )
        env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
        assert "tiny-F32.gguf, tiny-Q4_K_M.gguf" in refusal("maker/tiny-GGUF", env=env)
        name = "maker/tiny-GGUF:Q4_K_M"
        assert on_rows("score", name, ROWS, "--plan", env=env).rows[0]["download_bytes"] == mixed[1].stat().st_size
        assert not list(tmp_path.rglob("*.gguf"))
        assert scores(name, ROWS, env=env) == scores(mixed[1], ROWS)
        assert [path.name for path in tmp_path.rglob("*.gguf")] == ["tiny-Q4_K_M.gguf"]
    finally:
        hub.close()
    assert scores(name, ROWS, env=env | {"HF_HUB_OFFLINE": "1"}) == scores(mixed[1], ROWS)


def test_inspect_names_the_types(mixed):
    report = json.dumps(pintpot("inspect", mixed[1], "--json").rows)
    assert all(f'"{kind.name}"' in report for kind in TYPES)


def with_vocabulary(model, pre):
    return lambda w: (w.add_tokenizer_model(model), w.add_tokenizer_pre(pre), w.add_token_list(["a", "b", "c"]))


REFUSED = {
    "the type Q3_K is not implemented": lambda w: w.add_tensor(
        "blk.0.attn_q_norm.weight", np.zeros((1, 110), np.uint8), raw_dtype=Type.Q3_K
    ),
    "tensor blk.0.ssm_a": lambda w: w.add_tensor("blk.0.ssm_a", np.zeros(4, np.float32)),
    "rope_freqs.weight is not a Llama 3": lambda w: w.add_tensor("rope_freqs.weight", np.arange(8, 0, -1, np.float32)),
    "llama.expert_count": lambda w: w.add_expert_count(8),
    "general.type": lambda w: w.add_type("adapter"),
    '"mamba") is not implemented': lambda w: w.add_string("general.architecture", "mamba"),
    "llama.block_count": lambda w: w.add_string("llama.block_count", "two"),
    "outside the vocabulary": lambda w: (with_vocabulary("llama", "default")(w), w.add_eos_token_id(3)),
    "an item for each token": lambda w: (with_vocabulary("llama", "default")(w), w.add_token_types([1])),
    '"chameleon") is a pre-tokenizer': with_vocabulary("gpt2", "chameleon"),
    "old converter": with_vocabulary("gpt2", "default"),
    '"rwkv") is not implemented': with_vocabulary("rwkv", "default"),
    "no file can have": lambda w: w.add_string("tokenizer.chat_template.../x", "a"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refused_by_name(cause, tmp_path):
    path = write_gguf(tmp_path / "model.gguf", make_model(), edit=REFUSED[cause])
    message = pintpot("convert", path, "-o", tmp_path / "out", status=2).stderr
    assert cause in message and str(path) in message


def test_damaged_files(mixed, tmp_path):
    data = mixed[1].read_bytes()
    place = data.index(b"output_norm.weight") + len("output_norm.weight") + 16
    damages = [
        ("cut short", data[:-100]),
        ("cut short", data[:300]),
        ("cut short", b""),
        ("Git LFS pointer", b"version https://git-lfs.github.com/spec/v1"),
        ("not a GGUF file", b"GGML" + data[4:]),
        ("version 1", data[:4] + struct.pack("<I", 1) + data[8:]),
        ("big-endian", data[:4] + struct.pack(">I", 3) + data[8:]),
        ("tensors, and the limit is", data[:8] + struct.pack("<Q", 1 << 60) + data[16:]),
        ("keys, and the limit is", data[:16] + struct.pack("<Q", 1 << 60) + data[24:]),
        ("twice", data.replace(b"blk.1.attn_v", b"blk.0.attn_v")),
        ("overlaps", data[:place] + struct.pack("<Q", 64) + data[place + 8 :]),
        ("not aligned", data[:place] + struct.pack("<Q", 1) + data[place + 8 :]),
    ]
    for cause, damaged in damages:
        (tmp_path / "bad.gguf").write_bytes(damaged)
        message = refusal(tmp_path / "bad.gguf")
        assert cause in message and "bad.gguf" in message


def test_changed_bytes_never_crash(chatty, tmp_path):
    data = chatty[1].read_bytes()
    tensors = data.index(b"token_embd.weight")
    chance = random.Random(0)
    for _ in range(120):
        changed = bytearray(data)
        changed[chance.choice([chance.randrange(800), tensors + chance.randrange(-500, 1200)])] = chance.randrange(256)
        (tmp_path / "bad.gguf").write_bytes(changed)
        command = [BIN / "pintpot", "run", tmp_path / "bad.gguf", "Hi", "--max-new-tokens", "1", "--max-context", "64"]
        done = subprocess.run(command, capture_output=True, timeout=60)
        assert done.returncode in (0, 2), done.stderr
