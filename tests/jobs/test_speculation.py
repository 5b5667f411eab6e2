"""Guessing ahead must never show in the tokens."""

import json

import pytest
import torch
from support import MIB, answers, flags, on_rows, pintpot, plan, within
from tiny_models import add_smol_tokenizer, edit_json, make_seq2seq, random_ids, save_decoder

# Every pass then has draft tokens, whatever the machine's timings say.
INSIST = ["--num-assistant-tokens", 7]
ROWS = [*random_ids([1, 13, 40], seed=3), [5, 6, 7, 8] * 9]
QUESTION = {"prompt": "Give three tips for sleeping better."}
LETTER = (
    "Dear Ms Okafor, thank you for your order of twelve oak chairs and one folding table. They will leave our "
    "workshop on the ninth of March and should reach you within four working days. Please check each chair on arrival."
)


def measured(tmp_path, model, rows, *args):
    outcome = on_rows("run", model, rows, *args, "--stats", tmp_path / "stats.json")
    return outcome, json.loads((tmp_path / "stats.json").read_text())


def assert_same_with_drafts(tmp_path, model, rows, *args, drafting=INSIST, some_accepted=True):
    expected = on_rows("run", model, rows, *args, "--speculate", "off").stdout
    minimum = plan("run", model, rows, *args, *drafting)["minimum_memory_bytes"]
    for more in (0, 4 * MIB):
        assert within(minimum + more, "run", model, rows, *args, *drafting) == expected
    outcome, stats = measured(tmp_path, model, rows, *args, *drafting)
    assert outcome.stdout == expected
    assert stats["draft_tokens"] > stats["accepted_draft_tokens"] >= some_accepted
    return outcome.rows


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(temperature=0.9, top_p=0.9, seed=1),
        dict(temperature=1.5, top_k=8, min_p=0.05, seed=2, num_return_sequences=3),
        dict(repetition_penalty=1.4, no_repeat_ngram_size=3),
        dict(precision="bf16", max_concurrency=1),
    ],
    ids=str,
)
def test_the_same_tokens_up_to_the_length_limit(options, tiny, tmp_path):
    assert_same_with_drafts(tmp_path, tiny, ROWS, "--max-new-tokens", 53, "--min-new-tokens", 53, *flags(**options))


def test_an_end_of_text_within_a_draft(tmp_path):
    model = save_decoder(tmp_path / "model")
    edit_json(model / "generation_config.json", eos_token_id=list(range(10, 290, 20)))
    rows = assert_same_with_drafts(tmp_path, model, random_ids([9] * 12), "--max-new-tokens", 60, "--min-new-tokens", 4)
    assert len({len(row["token_ids"]) for row in rows if row["finish_reason"] == "stop"}) > 3


def test_the_end_of_the_context(tiny, tmp_path):
    assert_same_with_drafts(tmp_path, tiny, ROWS, "--max-context", 64, "--min-new-tokens", 20)


def test_a_sliding_window_that_lets_pages_go(tmp_path):
    model = save_decoder(tmp_path / "model", "mistral", sliding_window=24, max_position_embeddings=4096)
    assert_same_with_drafts(tmp_path, model, ROWS[:2], "--max-new-tokens", 900, "--min-new-tokens", 900)


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_encoder_decoders(family, tmp_path):
    make_seq2seq(family).save_pretrained(tmp_path / "model")
    sampling = flags(temperature=1, seed=5, max_new_tokens=40, min_new_tokens=30)
    assert_same_with_drafts(tmp_path, tmp_path / "model", ROWS, *sampling)


@pytest.mark.parametrize("dtype", [torch.bfloat16, None], ids=["nearly the same", "unrelated"])
def test_a_draft_model(dtype, tiny, tmp_path):
    settings = dict(dtype=dtype) if dtype else dict(family="gpt2", n_positions=48, n_embd=32, n_layer=1, n_head=2)
    drafting = [*INSIST, "--draft-model", save_decoder(tmp_path / "draft", **settings)]
    options = flags(temperature=1, seed=1, max_new_tokens=50, min_new_tokens=50, max_concurrency=3)
    assert_same_with_drafts(tmp_path, tiny, ROWS, *options, drafting=drafting, some_accepted=100 if dtype else 0)


def test_a_draft_model_with_another_vocabulary_is_refused(smol, tiny, tmp_path):
    error = on_rows("run", smol, [QUESTION], "--draft-model", tiny, status=2).stderr
    assert "--draft-model" in error and "vocabulary" in error and tiny.name in error

    other = add_smol_tokenizer(save_decoder(tmp_path / "other", vocab_size=49152))
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["cat"], ids["dog"] = ids["dog"], ids["cat"]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert '"cat"' in on_rows("run", smol, [QUESTION], "--draft-model", other, status=2).stderr


@pytest.mark.parametrize("options", [dict(temperature=0), dict(temperature=0.7, seed=1, stop="3.")], ids=str)
def test_a_model_that_does_not_fit_drafts_for_itself(options, smol, tmp_path):
    args = flags(max_new_tokens=64, **options)
    outcome, stats = measured(tmp_path, smol, [QUESTION], *args, "--memory", 200 * MIB)
    assert outcome.stdout == on_rows("run", smol, [QUESTION], *args, "--speculate", "off").stdout
    assert outcome.peak_bytes <= 200 * MIB
    assert stats["accepted_draft_tokens"] > stats["new_tokens"] / 2


def test_quoting_needs_no_memory(smol, tmp_path):
    row = {"text": f"{LETTER}\n\nThe same letter again:\n\n{LETTER[:40]}"}
    args = flags(max_new_tokens=32, temperature=0)
    outcome, stats = measured(tmp_path, smol, [row], *args, "--memory", 64 * MIB)
    assert [row["token_ids"] for row in outcome.rows] == answers(smol, [row], *args, "--speculate", "off")
    assert stats["passes"] < 16


def test_it_steps_aside(smol):
    def plans_a_draft(rows, *args):
        return any("draft" in item["name"] and item["bytes"] for item in plan("run", smol, rows, *args)["items"])

    assert plans_a_draft([QUESTION], "--memory", 200 * MIB)
    assert not plans_a_draft([QUESTION], "--memory", 200 * MIB, "--speculate", "off")
    assert not plans_a_draft([QUESTION], "--memory", 200 * MIB, "--max-new-tokens", 2)
    assert not plans_a_draft([QUESTION], "--memory", 200 * MIB, "--num-beams", 2)
    assert not plans_a_draft([QUESTION] * 64, "--memory", 2048 * MIB)


def test_chat_turns(smol):
    def conversation(*args):
        turns = "Name two rivers.\nAnd two lakes?\nSay both lists again.\n"
        return pintpot("chat", smol, "--quiet", *flags(temperature=0, max_new_tokens=24), *args, stdin=turns).stdout

    assert conversation(*INSIST) == conversation(*INSIST, "--draft-model", smol) == conversation("--speculate", "off")


def test_a_draft_that_is_never_made_takes_no_memory(smol):
    """The answer ends before a draft would be begun."""
    job = ["run", smol, [QUESTION], "--stop", " ", "--memory", "1GiB"]
    assert any(item["name"].startswith("self-draft") and item["bytes"] > 64 * MIB for item in plan(*job)["items"])
    assert on_rows(*job).peak_bytes < on_rows(*job, "--speculate", "off").peak_bytes + 24 * MIB
