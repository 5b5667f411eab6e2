"""The options of `run` and `chat`."""

import collections
import json
import shutil

import pytest
import torch
import transformers
from families import FAMILIES, load_pretrained, respelt
from support import answers, flags, on_rows, pintpot
from tiny_models import add_smol_tokenizer, edit_json, generated_by, load_decoder, random_ids, save_decoder

ROWS = random_ids([1, 6, 30], seed=1)
EOS = [2, 7, 30, 55, 101, 160, 222, 280]


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


@pytest.mark.parametrize(
    "options",
    [
        dict(repetition_penalty=1.6),
        dict(repetition_penalty=0.3, no_repeat_ngram_size=2),
        dict(no_repeat_ngram_size=1),
        dict(min_new_tokens=25),
        dict(num_beams=2),
        dict(num_beams=4, num_return_sequences=3),
        dict(num_beams=4, length_penalty=2.0, repetition_penalty=1.3),
        dict(num_beams=3, length_penalty=-0.5, min_new_tokens=4, no_repeat_ngram_size=2),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "settings", [{}, dict(early_stopping=True, renormalize_logits=True), dict(early_stopping="never")], ids=str
)
def test_search_follows_transformers(options, settings, folder):
    edit_json(folder / "generation_config.json", eos_token_id=EOS, **settings)
    model = load_decoder(folder)
    expected = [answer for ids in ROWS for answer in generated_by(model, ids, max_new_tokens=30, **options)]
    assert answers(folder, ROWS, "--max-new-tokens", 30, *flags(**options)) == expected


def test_defaults_come_from_the_generation_config(folder):
    plain = answers(folder, ROWS, "--max-new-tokens", 8)
    settings = dict(
        max_length=40,
        min_length=35,
        eos_token_id=EOS,
        repetition_penalty=1.2,
        bad_words_ids=[plain[1][1:3], [plain[2][1]]],
        begin_suppress_tokens=[plain[2][0]],
        suppress_tokens=list(range(240, 270)),
        forced_bos_token_id=9,
        forced_eos_token_id=7,
    )
    edit_json(folder / "generation_config.json", ["_from_model_config"], **settings)
    model = load_decoder(folder)
    assert answers(folder, ROWS) == [generated_by(model, ids)[0] for ids in ROWS]


@pytest.mark.parametrize(
    "options",
    [
        dict(temperature=0.7),
        dict(temperature=1.5, top_k=5),
        dict(temperature=0.6, top_k=0, top_p=0.6),
        dict(temperature=1.0, top_k=20, top_p=0.8),
        dict(temperature=0.8, top_k=0, min_p=0.2),
        dict(temperature=0.5, top_k=30, typical_p=0.5),
        dict(temperature=0.4, top_k=0),
    ],
    ids=str,
)
def test_samples_follow_transformers_distribution(options, tiny):
    ids, count = ROWS[1], 6000
    output = load_decoder(tiny).generate(
        torch.tensor([ids]),
        do_sample=True,
        max_new_tokens=1,
        output_scores=True,
        return_dict_in_generate=True,
        **options,
    )
    chances = output.scores[0][0].softmax(-1).tolist()
    drawn = answers(tiny, [ids], *flags(max_new_tokens=1, num_return_sequences=count, seed=1, **options))
    seen = collections.Counter(token for [token] in drawn)
    for token, chance in enumerate(chances):
        assert abs(seen[token] - count * chance) <= (4.5 * (count * chance) ** 0.5 + 2 if chance else 0)


def test_forced_tokens_leave_no_empty_answers(folder):
    edit_json(folder / "generation_config.json", forced_eos_token_id=2)
    assert answers(folder, ROWS[:1], *flags(num_beams=4, num_return_sequences=3, max_new_tokens=1)) == [[2]] * 3


def test_seeds(tiny):
    def sample(rows, *args):
        return answers(tiny, rows, "--temperature", 1, "--max-new-tokens", 16, "--min-new-tokens", 16, *args)

    assert sample(ROWS[::-1], "--seed", 5) == sample(ROWS, "--seed", 5)[::-1] != sample(ROWS[::-1], "--seed", 6)
    first, second = sample([ROWS[0]] * 2)
    assert first != second


def test_generation_ends_with_the_context(folder):
    edit_json(folder / "generation_config.json", eos_token_id=None)
    for args, length in (([], 512), (["--max-context", 50, "--max-new-tokens", 99], 50)):
        [row] = on_rows("run", folder, [ROWS[2]], *args).rows
        assert (len(row["token_ids"]), row["finish_reason"], "text" in row) == (length - 30, "length", False)


def test_stop_strings_cut_the_text_even_across_tokens(smol):
    command = ["run", smol, "one two three four", "--raw", "--max-new-tokens", 12, "--quiet"]
    whole = pintpot(*command).stdout
    stop = whole[7:13]
    assert pintpot(*command, "--stop", "never said", "--stop", stop).stdout == whole[: whole.index(stop)] + "\n"
    assert pintpot(*command, "--stop", stop, "--json").rows[0]["finish_reason"] == "stop"
    assert pintpot(*command, "--stop", whole[-4:-1] + "#").stdout == whole


def test_plain_lines_keep_their_places(smol):
    options = ["--max-new-tokens", 6, "--json", "--quiet"]
    rows = pintpot("run", smol, "--input", "-", *options, stdin="\ufeffHello\r\n\r\nName a colour").rows
    alone = [pintpot("run", smol, prompt, *options).rows[0] for prompt in ("Hello", "Name a colour")]
    assert rows == [alone[0], {"text": "", "token_ids": [], "finish_reason": "stop"}, alone[1]]


def test_a_template_that_writes_bos_gets_no_second_one(tmp_path):
    add_smol_tokenizer(save_decoder(tmp_path, vocab_size=49152))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path, add_bos_token=True)
    tokenizer.chat_template = "{{ bos_token }}{{ greeting }}{% for m in messages %}{{ m.content }}{% endfor %}"
    tokenizer.save_pretrained(tmp_path)
    ids = tokenizer("Hello sir").input_ids
    assert ids.count(tokenizer.bos_token_id) == 1
    options = ["--max-new-tokens", 8, "--system", "lo", "--chat-template-kwargs", '{"greeting": "Hel"}']
    assert answers(tmp_path, [{"prompt": " sir"}, {"text": "Hello sir"}], *options) == answers(
        tmp_path, [ids] * 2, *options
    )


def test_chat_equals_run_and_keeps_its_cache(smol, tmp_path):
    turns = ["My name is Ada. " * 40, "What is my name?", "Spell it."]
    options = ["--max-new-tokens", 12, "--system", "Be brief."]
    smallest = pintpot("chat", smol, "--plan", "--json", *options).rows[0]["minimum_memory_bytes"]
    stats = tmp_path / "stats"
    chat = pintpot("chat", smol, "--json", "--stats", stats, "--memory", smallest, *options, stdin="\n".join(turns))
    assert chat.peak_bytes <= smallest
    messages = []
    for turn, answer in zip(turns, chat.rows, strict=True):
        messages.append({"role": "user", "content": turn})
        assert on_rows("run", smol, [{"messages": messages}], *options).rows == [answer]
        messages.append({"role": "assistant", "content": answer["text"]})
    counts = json.loads(stats.read_text())
    assert counts["reused_tokens"] > 0.55 * counts["prompt_tokens"]


def test_a_multimodal_model_without_a_generation_config_ends_at_its_text_models_eos(tmp_path):
    FAMILIES["qwen3_vl"].save(tmp_path)
    (tmp_path / "generation_config.json").unlink()
    [endless] = answers(tmp_path, ROWS[2:], "--max-new-tokens", 12)
    respelt(inside="text_config", eos_token_id=endless[5], max_length=20)(tmp_path)
    [expected] = generated_by(load_pretrained(tmp_path), ROWS[2], max_new_tokens=12)
    assert len(expected) <= 6
    assert answers(tmp_path, ROWS[2:]) == [expected]
