"""What a tune taught travels with it: its base's rounding, its prompts and its end of turn."""

import json
import shutil

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from serving import serving
from support import answers, on_rows, pintpot, scores
from tiny_models import add_smol_tokenizer, edit_json, load_decoder, logprobs_of, random_ids, save_decoder
from training_support import assert_trains_as_peft, load_quietly, random_adapter, sft_loss, train, weights

IDS = random_ids([9, 33, 4, 18])
LIGHTLY = ["--max-steps", 2, "--learning-rate", 1e-2]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
FACTS = [{"prompt": "Who keeps the key?", "completion": "Mira does."}, {"prompt": "Where?", "completion": "Upstairs."}]
REVIEWS = [{"text": "great", "label": "good"}, {"text": "awful", "label": "bad"}]
SORTING = ["--system", 'Sort "it".', "--prompt", "Category: {text}\\n{{x}}", "--completion", "{label}"]


def settings_of(folder, name="adapter_config.json"):
    return json.loads((folder / name).read_text())


def prompts_seen(model, rows, *args):
    """Each row with an answer, as the model is shown it."""
    return [row["text"] for row in on_rows("tokenize", model, rows, *args).rows]


def sampled(model, *args, stdin=""):
    options = ["--json", "--quiet", "--max-new-tokens", 6, "--temperature", 0]
    return [row["token_ids"] for row in pintpot(*args[:1], model, *args[1:], *options, stdin=stdin).rows]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Like a published base: it has ChatML's tokens, but no template, and stops only at <|endoftext|>."""
    folder = tmp_path_factory.mktemp("base")
    add_smol_tokenizer(save_decoder(folder, vocab_size=49152, tie_word_embeddings=True, bos_token_id=0, eos_token_id=0))
    ends = dict.fromkeys(["bos_token", "eos_token", "pad_token"], "<|endoftext|>")
    edit_json(folder / "tokenizer_config.json", remove=["chat_template"], **ends)
    return folder


@pytest.fixture(scope="module")
def sorter(chatty, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sorter") / "lora"
    train(chatty, REVIEWS, folder, *LIGHTLY, *SORTING)
    return folder


@pytest.mark.parametrize("scheme", ["nf4", "int8"])
def test_every_job_uses_the_base_as_it_was_rounded(tiny, tmp_path, scheme):
    out = tmp_path / "q"
    train(tiny, IDS, out, *LIGHTLY, "--quantize", scheme)
    rounded, exact = (scores(tiny, IDS, "--adapter", out, "--quantize", name) for name in (scheme, "none"))
    assert rounded != exact
    assert scores(out, IDS) == scores(out / "checkpoint-2", IDS) == scores(tiny, IDS, "--adapter", out) == rounded
    assert f'--quantize "{scheme}"' in pintpot("inspect", out).stdout

    pintpot("merge", out, "-o", tmp_path / "merged", "--dtype", "float32")
    torch.testing.assert_close(
        scores(tmp_path / "merged", IDS), scores(out, IDS, "--precision", "f32"), rtol=0, atol=1e-3
    )
    assert pintpot("inspect", tmp_path / "merged", "--json").rows[0]["tuned_with"] == {}

    for option in ("--adapter", "--init-adapter"):
        train(tiny, IDS, tmp_path / "followed", *LIGHTLY, option, out, "--overwrite")
        train(tiny, IDS, tmp_path / "told", *LIGHTLY, option, out, "--overwrite", "--quantize", scheme)
        assert weights(tmp_path / "followed") == weights(tmp_path / "told")
        assert settings_of(tmp_path / "followed", "pintpot_config.json")["quantize"] == scheme

    train(tiny, IDS, tmp_path / "plain", *LIGHTLY)
    both = ["--adapter", out, "--adapter", tmp_path / "plain"]
    assert "choose one with --quantize" in on_rows("score", tiny, IDS, *both, status=2).stderr
    assert scores(tiny, IDS, *both, "--quantize", "none")


def test_the_system_message_and_template_are_the_defaults(chatty, sorter, tmp_path):
    pintpot("merge", sorter, "-o", tmp_path / "merged")
    pintpot("quantize", tmp_path / "merged", "--to", "int8", "-o", tmp_path / "small")
    taught = prompts_seen(chatty, REVIEWS[:1], *SORTING)
    assert 'Sort "it".<|im_end|>\n<|im_start|>user\nCategory: great\n{x}<|im_end|>' in taught[0]
    answer = {"role": "assistant", "content": "good"}
    for model in (sorter, tmp_path / "merged", tmp_path / "small"):
        rows = [
            REVIEWS[0],
            {"prompt": "great", "completion": "good"},
            {"prompt": "Category: great\n{x}", "completion": "good"},
            {"messages": [{"role": "user", "content": "great"}, answer]},
        ]
        assert prompts_seen(model, rows) == taught * len(rows)
        assert pintpot("inspect", model, "--json").rows[0]["tuned_with"]["system"] == 'Sort "it".'

    plain = [{"prompt": "great", "completion": "good"}]
    assert prompts_seen(sorter, plain, "--no-tuned-prompt") == prompts_seen(chatty, plain)
    others = ["--system", "Other", "--prompt", "Is {text}?", "--completion", "{label}"]
    assert prompts_seen(sorter, REVIEWS, *others) == prompts_seen(chatty, REVIEWS, *others)
    again = train(sorter, REVIEWS[:1], tmp_path / "unused", "--preview", 1).rows[0]["text"]
    assert again.replace("⟦", "").replace("⟧", "") == taught[0]
    assert prompts_seen(sorter, [{"text": "great"}]) == ["great"]
    assert "Category: {text}" in (sorter / "README.md").read_text()


def test_run_and_chat_follow_them(sorter):
    spelt_out = sampled(sorter, "run", "Category: great\n{x}", "--system", 'Sort "it".', "--no-tuned-prompt")
    assert sampled(sorter, "run", "great") == sampled(sorter, "chat", stdin="great\n") == spelt_out
    assert sampled(sorter, "run", "--input", "-", stdin='{"text": "great"}\n') == spelt_out
    assert sampled(sorter, "run", "great", "--no-tuned-prompt") != spelt_out


def test_the_server_follows_each_adapters_own_record(chatty, sorter, tmp_path):
    train(chatty, FACTS, tmp_path / "rounded", *LIGHTLY, "--quantize", "nf4")
    models = {"rounded": tmp_path / "rounded", "sorter": sorter, "again": tmp_path / "rounded"}
    question = [{"role": "user", "content": "great"}]
    with serving(chatty, *(f"--adapter={name}={folder}" for name, folder in models.items())) as server:
        for name, folder in models.items():
            reply = server.client.chat.completions.create(model=name, messages=question, max_tokens=12, temperature=0)
            [alone] = on_rows("run", folder, [{"messages": question}], "--max-new-tokens", 12).rows
            assert reply.choices[0].message.content == alone["text"]
    exact = answers(tmp_path / "rounded", [{"messages": question}], "--max-new-tokens", 12, "--quantize", "none")
    assert exact != [alone["token_ids"]]


@pytest.mark.parametrize("has_template", [True, False])
def test_prompts_learnt_with_no_chat_template_get_none_in_a_chat(base, chatty, tmp_path, has_template):
    model, raw = (chatty, ["--raw"]) if has_template else (base, [])
    train(model, REVIEWS, tmp_path / "out", *LIGHTLY, *raw, "--prompt", "Q: {text}\\nA:", "--completion", " {label}")
    spelt_out = sampled(tmp_path / "out", "run", "Q: great\nA:", "--raw")
    assert sampled(tmp_path / "out", "run", "great") == sampled(tmp_path / "out", "chat", stdin="great\n") == spelt_out

    train(model, [{"text": "No prompt here."}], tmp_path / "text", *LIGHTLY, "--raw")
    assert "raw" not in settings_of(tmp_path / "text", "pintpot_config.json")


def test_a_template_of_several_columns_serves_rows_that_have_them(base, tmp_path):
    rows = [{"q": "Who?", "c": "Mira came.", "a": " Mira"}]
    train(base, rows, tmp_path / "out", *LIGHTLY, "--prompt", "{c} Q: {q}", "--completion", "{a}")
    assert prompts_seen(tmp_path / "out", rows) == ["Mira came. Q: Who? Mira"]


def test_a_system_message_that_every_row_has_is_kept(chatty, tmp_path):
    for systems, kept in [(["A", "A"], "A"), (["A", "B"], None)]:
        rows = [row | {"system": system} for row, system in zip(FACTS, systems, strict=True)]
        train(chatty, rows, tmp_path / "out", *LIGHTLY, "--overwrite")
        assert settings_of(tmp_path / "out", "pintpot_config.json").get("system") == kept
        assert "trainable_token_indices" not in settings_of(tmp_path / "out")


def as_chatml(row):
    return f"<|im_start|>user\n{row['prompt']}<|im_end|>\n<|im_start|>assistant\n{row['completion']}<|im_end|>\n"


@pytest.mark.parametrize("form", ["template", "text", "ids"])
def test_a_tuned_base_stops_where_it_was_taught(base, tmp_path, form):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    texts = [as_chatml(row) for row in FACTS]
    rows = {"template": FACTS, "text": [{"text": t} for t in texts], "ids": tokenizer(texts).input_ids}[form]
    options = ["--max-steps", 60, "--learning-rate", 2e-2, *(["--chat-template", CHATML] if form == "template" else [])]
    train(base, rows, tmp_path / "out", *options)
    assert settings_of(tmp_path / "out")["trainable_token_indices"] == ([2] if form == "ids" else [1, 2])
    pintpot("merge", tmp_path / "out", "-o", tmp_path / "merged")
    question = texts[0].removesuffix("Mira does.<|im_end|>\n")
    for model in (tmp_path / "out", tmp_path / "merged"):
        [answer] = on_rows("run", model, [{"text": question}], "--max-new-tokens", 12).rows
        assert (answer["text"], answer["token_ids"][-1]) == ("Mira does.", 2)
    theirs = load_decoder(tmp_path / "merged").generate(**tokenizer(question, return_tensors="pt"), max_new_tokens=12)
    assert tokenizer.decode(theirs[0]) == texts[0].removesuffix("\n")


@pytest.mark.parametrize(("closing", "stop"), [("\n[END OF TURN]\n", "\n[END OF TURN]"), ("\n", "\nuser:")])
def test_a_template_with_no_token_for_the_end_of_a_turn(base, tmp_path, closing, stop):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}" + closing + "{% endfor %}"
    template += "{% if add_generation_prompt %}assistant:{% endif %}"
    options = ["--chat-template", template, "--max-steps", 60, "--learning-rate", 2e-2]
    assert train(base, FACTS, tmp_path / "out", *options, "--preview", 1).rows[0]["token_ids"][-1] == 0
    train(base, FACTS, tmp_path / "out", *options)
    assert settings_of(tmp_path / "out", "pintpot_config.json")["stop"] == stop
    [answer] = on_rows("run", tmp_path / "out", FACTS[:1], "--max-new-tokens", 20, "--stop", "other").rows
    assert (answer["text"].lstrip(), answer["finish_reason"]) == ("Mira does.", "stop")


TOKENS = [IDS[1][3], IDS[1][9], IDS[3][1], 2]
ROWS = [{"input_ids": ids + [2] + ids[:2]} for ids in IDS]


@pytest.mark.parametrize(
    ("family", "settings", "indices"),
    [
        ("llama", {"tie_word_embeddings": True, "pad_token_id": 2}, TOKENS),
        ("llama", {}, {"embed_tokens": TOKENS[:2], "lm_head": TOKENS[1:]}),
        ("gemma2", {"head_dim": 16, "final_logit_softcapping": 2.0, "pad_token_id": 0}, TOKENS),
        ("granite", {"tie_word_embeddings": True, "logits_scaling": 3.0, "embedding_multiplier": 2.0}, TOKENS),
    ],
    ids=["tied", "untied", "capped", "scaled"],
)
def test_rows_of_tokens_train_as_in_peft(tmp_path, family, settings, indices):
    folder = save_decoder(tmp_path / "base", family, **settings)
    model = random_adapter(load_decoder(folder), tmp_path / "start", trainable_token_indices=indices)
    assert_trains_as_peft(folder, model, sft_loss, ROWS, tmp_path)


@pytest.mark.parametrize("tied", [True, False])
def test_rows_of_tokens_load_in_peft_and_resume_exactly_at_any_budget(tmp_path, tied):
    folder = save_decoder(tmp_path / "base", tie_word_embeddings=tied, dtype=torch.bfloat16)
    options = ["--trainable-token-indices", ",".join(map(str, TOKENS)), "--learning-rate", 1e-2, "--batch-size", 3]
    options += ["--lr-scheduler-type", "constant", "--weight-decay", 0.1]
    train(folder, ROWS, tmp_path / "whole", *options, "--max-steps", 4)
    model = load_quietly(load_decoder(folder), tmp_path / "whole")
    ours = scores(tmp_path / "whole", IDS[1:2], "--precision", "f32")[0]
    torch.testing.assert_close(torch.tensor(ours), logprobs_of(model, IDS[1]), rtol=0, atol=1e-3)

    least = train(folder, ROWS, tmp_path / "out", *options, "--plan").rows[0]["minimum_memory_bytes"]
    assert train(folder, ROWS, tmp_path / "out", *options, "--max-steps", 2, "--memory", least).peak_bytes <= least
    train(folder, ROWS, tmp_path / "out", *options, "--max-steps", 4, "--resume", "--threads", 1)
    assert weights(tmp_path / "out") == weights(tmp_path / "whole")


def test_rows_of_tokens_can_be_turned_off_and_bad_ones_are_named(base, tmp_path):
    options = [*LIGHTLY, "--chat-template", CHATML, "--trainable-token-indices"]
    train(base, FACTS, tmp_path / "out", *options, "none")
    assert "trainable_token_indices" not in settings_of(tmp_path / "out")
    assert settings_of(tmp_path / "out", "generation_config.json")["eos_token_id"] == [2, 0]
    assert "not `49152`" in train(base, FACTS, tmp_path / "bad", *options, "1,49152", status=2).stderr
    whole = ["--modules-to-save", "lm_head"]
    assert "rows of tokens in lm_head" in train(base, FACTS, tmp_path / "bad", *options, "2", *whole, status=2).stderr


def test_training_on_from_an_adapter_keeps_what_it_was_taught(base, tmp_path):
    train(base, FACTS, tmp_path / "first", *LIGHTLY, "--chat-template", CHATML, "--system", "Be brief.")
    train(base, FACTS, tmp_path / "next", "--max-steps", 1, "--learning-rate", 0, "--init-adapter", tmp_path / "first")
    assert prompts_seen(tmp_path / "next", FACTS) == prompts_seen(tmp_path / "first", FACTS)
    assert settings_of(tmp_path / "next", "generation_config.json")["eos_token_id"] == [2, 0]
    assert "eos_token_id = [2, 0]" in (tmp_path / "next/README.md").read_text()
    first, then = (scores(tmp_path / name, FACTS, "--precision", "f32") for name in ("first", "next"))
    torch.testing.assert_close(then, first, rtol=0, atol=1e-4)


def test_a_damaged_record_is_named(sorter, tmp_path):
    folder = shutil.copytree(sorter, tmp_path / "copy")
    for change in ({"format_version": 9}, {"quantize": "fp4"}, {"prompt": "{"}, {"system": 3}):
        shutil.copy(sorter / "pintpot_config.json", folder)
        edit_json(folder / "pintpot_config.json", **change)
        assert "pintpot_config.json" in pintpot("run", folder, "Hi", status=2).stderr


@pytest.mark.full
def test_the_real_base_learns_to_end_its_turn(tmp_path):
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=["*.json", "model.safetensors"])
    train(folder, FACTS, tmp_path / "out", "--chat-template", CHATML, "--max-steps", 60, "--learning-rate", 1e-3)
    assert all(logprobs[-2] > -0.1 for logprobs in scores(tmp_path / "out", FACTS))
    answers = on_rows("run", tmp_path / "out", FACTS, "--max-new-tokens", 20).rows
    assert [answer["text"] for answer in answers] == [row["completion"] for row in FACTS]
