"""What the command prints, and what it says of bad input."""

import json
import os
import pty
import re
import shutil
import struct
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import BIN, SMOL, answers, on_rows, pintpot, plan, scores, write_rows
from tiny_models import edit_json, random_ids

ROWS = random_ids([9])


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "my modèle 模型")


def refusal(model, *args, rows=ROWS, command="run", status=2):
    outcome = on_rows(command, model, rows, *args, status=status)
    assert outcome.stdout == ""
    return outcome.stderr


def edit_tensors(folder, edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


def test_version():
    assert pintpot("--version").stdout.startswith("pintpot 0.")


def test_one_closing_line(smol):
    outcome = pintpot("run", smol, "Hi", "--max_new_tokens=3", "--memory", "64MiB")
    assert re.fullmatch(r"\d+ tokens in at .*, 3 out at .*, peak memory [\d.]+ MiB of 64 MiB\n", outcome.stderr)
    assert pintpot("score", smol, "Hi there").stderr.startswith("perplexity ")


def test_scoring_counts_as_prompt_time_in_every_pass(tiny, tmp_path):
    rows = random_ids([500])
    smallest = plan("score", tiny, rows)["minimum_memory_bytes"]
    scores(tiny, rows, "--memory", smallest, "--stats", tmp_path / "stats")
    stats = json.loads((tmp_path / "stats").read_text())
    assert stats["passes"] > 1 and stats["decode_seconds"] == 0


def test_a_plan_downloads_no_weights(tmp_path):
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    [report] = pintpot("run", SMOL, "Hi", "--plan", "--json", "--memory", "64MiB", env=env).rows
    assert report["minimum_memory_bytes"] <= report["planned_memory_bytes"] <= 64 << 20
    assert report["download_bytes"] > 260e6 and report["estimated_seconds"] > 0
    assert "Smallest budget" in pintpot("run", SMOL, "Hi", "--plan", env=env).stdout
    pintpot("run", SMOL, "Hi", "--memory", "8MiB", env=env, status=3)
    assert sum(file.stat().st_size for file in tmp_path.rglob("blobs/*")) < 10e6


def test_tensors_at_odd_addresses_with_no_metadata(tiny, folder):
    data = (folder / "model.safetensors").read_bytes()
    [size] = struct.unpack("<Q", data[:8])
    header = json.loads(data[8 : 8 + size])
    del header["__metadata__"]
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data[8 + size :])
    rows = random_ids([3, 80])
    assert scores(folder, rows) == scores(tiny, rows)
    assert answers(folder / "model.safetensors", rows, "--max-new-tokens", 5) == answers(
        tiny, rows, "--max-new-tokens", 5
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(model_type="mamba"), "xlm-roberta. `merge` and `convert` still work on it"),
        (dict(rope_parameters={"rope_type": "shortrope", "factor": 2}), "shortrope"),
        (dict(rope_parameters={"rope_type": "linear"}), "factor"),
        (dict(partial_rotary_factor=0.5), "partial_rotary_factor"),
        (dict(hidden_act="xielu"), "hidden_act"),
        (dict(is_causal=False), "is_causal"),
        (dict(quantization_config={"quant_method": "hqq"}), "quantization_config"),
        (dict(hidden_size="64"), "hidden_size"),
        (dict(num_attention_heads=0), "num_attention_heads"),
        (dict(num_key_value_heads=3), "num_key_value_heads"),
        (dict(intermediate_size=100), "gate_proj.weight has the shape [104, 64]"),
        (dict(num_hidden_layers=1), "no use for the tensor model.layers.1."),
    ],
)
def test_bad_config(changes, cause, folder):
    edit_json(folder / "config.json", **changes)
    message = refusal(folder)
    assert "config.json" in message and cause in message


def test_bad_weights(folder):
    weights = folder / "model.safetensors"
    whole = weights.read_bytes()
    for data in (whole[:-100], b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"):
        weights.write_bytes(data)
        assert str(weights) in refusal(folder)
    weights.write_bytes(whole)
    edit_tensors(folder, lambda tensors: tensors["model.norm.weight"].fill_(torch.nan))
    assert "finite" in refusal(folder, status=1) and "finite" in refusal(folder, command="score", status=1)
    edit_tensors(folder, lambda tensors: tensors.pop("lm_head.weight"))
    assert "lm_head.weight is missing" in refusal(folder)


def test_a_generation_setting_that_is_not_implemented(folder):
    edit_json(folder / "generation_config.json", eta_cutoff=0.1)
    assert "eta_cutoff" in refusal(folder)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([5, 301], "301 is outside the model's vocabulary"),
        ([-1], "-1"),
        ([5] * 513, "context of 512"),
        ([5] * 512, "no room"),
        ([], "no tokens"),
        ({"text": "Hi"}, "no tokenizer"),
    ],
)
def test_a_bad_row_stops_the_job_before_any_answer(row, cause, tiny):
    message = refusal(tiny, rows=[*ROWS, row])
    assert "line 2" in message and cause in message


@pytest.mark.parametrize(
    "option",
    [
        ["--memory", "lots"],
        ["--threads", 0],
        ["--device", "tpu"],
        ["--precision", "f8"],
        ["--temperature", -1],
        ["--temperature", "nan"],
        ["--temperature", ""],
        ["--top-k", "5.5"],
        ["--scratch", "/dev/null/folder"],
        ["--top-p", 1.5],
        ["--max-new-tokens", 0],
        ["--max-context", -4],
        ["--num-return-sequences", 2],
        ["--stop", "x"],
        ["--chat-template-kwargs", "[1]"],
        ["--stats", "/no/such/folder/stats"],
        ["--no-such-option"],
    ],
    ids=str,
)
def test_a_bad_option_is_named(option, tiny):
    assert option[0] in refusal(tiny, *option)


def test_a_template_that_never_ends(smol):
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    assert "limit" in refusal(smol, "--chat-template", endless, rows=[{"prompt": "Hi"}])


def test_values_are_taken_as_typed(smol):
    command = ["run", smol, "1, 2, 3, 4,", "--raw", "--max-new-tokens", "010", "--json"]
    [row] = pintpot(*command, "--stop", "[6]", "--stop", "[]", "--stop", "[x,7]").rows
    assert len(row["token_ids"]) == 10 and "6, 7" in row["text"]
    assert pintpot("tokenize", smol, "", "--json", "--precision", "f32").rows == [{"token_ids": [], "text": ""}]


def test_stats_never_overwrite_the_rows(tiny, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [5, 6]}])
    pintpot("score", tiny, "--input", rows, "--stats", rows, status=2)
    assert "input_ids" in rows.read_text()


def test_a_lone_id_is_checked_too(tiny):
    assert "vocabulary" in refusal(tiny, rows=[[999]], command="score")


def test_threads_that_cannot_start(tiny):
    limited = f"ulimit -v 400000; exec '{BIN}/pintpot' score '{tiny}' --input - --threads 512"
    done = subprocess.run(["sh", "-c", limited], input=b'{"input_ids": [5, 6]}', capture_output=True, timeout=60)
    assert done.returncode == 1 and b"--threads" in done.stderr


def test_the_bar_moves_before_any_row_is_done(smol, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"text": f"{number} is"} for number in range(4)])
    screen, terminal = pty.openpty()
    command = [BIN / "pintpot", "run", smol, "--input", rows, "--min-new-tokens", "8", "--max-new-tokens", "8"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    done, total = map(int, re.search(rb"tokens \[.*?(\d+)/(\d+)", os.read(screen, 65536)).groups())
    assert 0 < done < total
    os.close(screen)
    os.close(terminal)
