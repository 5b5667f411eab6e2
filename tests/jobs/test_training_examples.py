"""Real models learn, and each config in examples/ runs on the nearest model that is small enough."""

import json
import random
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from support import MIB, on_rows, pintpot, scores, write_rows
from tiny_models import load_decoder, load_seq2seq, logprobs_of, target_logprobs_of
from training_support import load_quietly, train

pytestmark = pytest.mark.full

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
NAMES = ["Ada", "Ben", "Cleo", "Dan", "Eve", "Finn", "Gus", "Hana", "Ivo", "Jill", "Kai", "Lena"]
THINGS = ["apples", "books", "chairs", "drums", "eggs", "forks", "gloves", "hats", "kites", "lamps"]


def errands(count):
    every = [(name, thing) for name in NAMES for thing in THINGS]
    return random.Random(0).sample(every, count)


def example(name, model, data, output, *args):
    options = ["--config", EXAMPLES / name, "--data", data, "-o", output, "--memory", 512 * MIB, "--json", "--quiet"]
    outcome = pintpot("train", model, *options, *args)
    assert outcome.peak_bytes <= 512 * MIB
    return outcome.rows, json.loads((output / "adapter_config.json").read_text())


def mean(rows):
    return sum(sum(rows, [])) / sum(map(len, rows))


def test_a_real_model_learns_and_agrees_with_peft(smol, tmp_path):
    rows = [{"prompt": f"{name} buys {thing}.", "completion": f"{thing} <- {name}"} for name, thing in errands(52)]
    rows, held_out = rows[:48], rows[48:]
    train(smol, rows, tmp_path / "lora", "--epochs", 1, "--batch-size", 4, "--learning-rate", 1e-3, "--system", "Log.")
    assert mean(scores(tmp_path / "lora", held_out, "--system", "Log.")) > -0.3
    assert mean(scores(smol, held_out, "--system", "Log.")) < -3
    answers = on_rows("run", smol, held_out, "--adapter", tmp_path / "lora", "--system", "Log.", "--max-new-tokens", 9)
    assert [row["text"] for row in answers.rows] == [row["completion"] for row in held_out]

    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "lora")(held_out[0]["prompt"] * 2)["input_ids"]
    expected = logprobs_of(load_quietly(load_decoder(smol), tmp_path / "lora"), ids)
    pintpot("merge", tmp_path / "lora", "-o", tmp_path / "merged", "--dtype", "float32")
    for model in ([smol, [ids], "--adapter", tmp_path / "lora"], [tmp_path / "merged", [ids]]):
        torch.testing.assert_close(torch.tensor(scores(*model, "--precision", "f32")[0]), expected, rtol=0, atol=1e-3)


def test_summarization(tmp_path):
    base = snapshot_download("google/flan-t5-small", allow_patterns=["*.json", "*.model", "model.safetensors"])
    talks = [{"dialogue": f"{n}: I need {t}.\nMax: OK.", "summary": f"Order: {t} for {n}."} for n, t in errands(104)]
    data = write_rows(tmp_path / "talks.jsonl", talks[:96])
    reports, config = example("flan-t5-summarization.yaml", base, data, tmp_path / "out")
    assert len(reports) == 3 and reports[0]["learning_rate"] == 1e-3
    assert (config["r"], config["lora_alpha"], config["lora_dropout"], config["target_modules"]) == (
        32,
        32,
        0.05,
        ["q", "v"],
    )
    templates = ["--prompt", r"Summarize this dialogue:\n{dialogue}\nSummary:", "--completion", "{summary}"]
    assert mean(scores(tmp_path / "out", talks[96:], *templates)) > mean(scores(base, talks[96:], *templates)) + 0.1

    pair = {"input_ids": [37, 1712, 19, 1], "labels": [5197, 10, 1]}
    expected = target_logprobs_of(load_quietly(load_seq2seq(base), tmp_path / "out"), pair)
    torch.testing.assert_close(torch.tensor(scores(tmp_path / "out", [pair])[0]), expected, rtol=0, atol=1e-3)

    # Cut as the tokenizer cuts.
    shown = train(
        base, data, tmp_path / "unused", *templates, "--preview", 1, "--max-length", 6, "--max-target-length", 3
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert (
        shown.rows[0]["source_ids"]
        == tokenizer("Summarize this dialogue: x", truncation=True, max_length=6)["input_ids"]
    )
    assert shown.rows[0]["labels"][1:] == tokenizer(talks[0]["summary"], truncation=True, max_length=3)["input_ids"]


def test_qlora(smol, tmp_path):
    rows = [{"text": f"### Human: {name}?### Assistant: {thing}"} for name, thing in errands(120)]
    (tmp_path / "texts.json").write_text(json.dumps(rows[4:] * 20))
    reports, config = example("llama-2-13b-qlora.yaml", smol, tmp_path / "texts.json", tmp_path / "out")
    assert len(reports) == 3 and (config["r"], config["lora_alpha"], len(config["target_modules"])) == (64, 16, 7)
    before, after = (mean(scores(model, rows[:4], "--quantize", "nf4")) for model in (smol, tmp_path / "out"))
    assert after > before + 0.01


def test_a_reward_model_over_a_frozen_adapter(smol, tmp_path):
    train(smol, [{"prompt": "Hi", "completion": "Hello."}], tmp_path / "sft", "--max-steps", 1)
    rows = [{"instruction": f"{name}?", "input": "", "output": [f"{thing}.", "No"]} for name, thing in errands(50)]
    (tmp_path / "pairs.json").write_text(json.dumps(rows))
    # Three steps of warm-up at the example's own rate would be lost in bf16's rounding.
    options = ["--adapter", tmp_path / "sft", "--eval-steps", 1, "--system", "Say.", "--learning-rate", 2e-3]
    reports, config = example("reward-model.yaml", smol, tmp_path / "pairs.json", tmp_path / "out", *options)
    assert [report["learning_rate"] for report in reports] == pytest.approx([0, 1e-4, 2e-4])
    assert reports[-1]["eval_loss"] < reports[0]["eval_loss"] - 0.05 and config["task_type"] == "SEQ_CLS"
    assert (tmp_path / "out/frozen-1/adapter_model.safetensors").exists()
    chosen, rejected = on_rows("score", tmp_path / "out", rows[:1]).rows
    assert chosen["score"] > rejected["score"]
