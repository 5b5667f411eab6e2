"""The budget holds, and changes the speed but never the answer."""

import json
import os
import re
import subprocess
import sys

import pytest
import torch
from support import (
    BIN,
    MIB,
    SMOL,
    answers,
    assert_same_at_every_budget,
    cached_bytes,
    on_rows,
    pintpot,
    plan,
    scores,
    within,
)
from tiny_models import random_ids, save_decoder

SAMPLING = ["--temperature", 0.9, "--seed", 3, "--repetition-penalty", 1.1, "--max-new-tokens", 12]
PROMPTS = [{"prompt": text} for text in ("Why is the sky blue?", "Count to ten. " * 20, "Hi")]


@pytest.mark.parametrize("instructions", ["", "avx2"])
def test_real_model(smol, instructions):
    env = os.environ | {"PINTPOT_CPU": instructions}
    assert_same_at_every_budget("run", smol, PROMPTS, *SAMPLING, env=env)
    assert_same_at_every_budget("score", smol, [{"text": row["prompt"] * 2} for row in PROMPTS], env=env)


@pytest.fixture(
    scope="module", params=[("llama", torch.bfloat16, {}), ("mistral", torch.float32, {"sliding_window": 300})]
)
def large_cache(request, tmp_path_factory):
    """At least 16 KiB of keys and values for each token."""
    family, dtype, settings = request.param
    shape = dict(num_hidden_layers=4, num_attention_heads=8, num_key_value_heads=8, head_dim=128)
    folder = tmp_path_factory.mktemp("large_cache")
    return save_decoder(folder, family, dtype, max_position_embeddings=4096, eos_token_id=None, **shape, **settings)


def test_a_cache_larger_than_the_budget(large_cache):
    rows = random_ids([1800, 70])
    smallest = plan("score", large_cache, rows)["minimum_memory_bytes"]
    assert plan("score", large_cache, rows, "--memory", smallest)["disk_bytes"] > smallest
    assert_same_at_every_budget("score", large_cache, rows)


@pytest.mark.parametrize("options", [SAMPLING, ["--num-beams", 3, "--max-new-tokens", 20]])
def test_shared_pages_that_spill(large_cache, options):
    start, *ends = random_ids([150, 5, 40, 0, 90, 33])
    assert_same_at_every_budget(
        "run", large_cache, [start + end for end in ends], *options, extra=(0, 3 * MIB, 12 * MIB, 999 * MIB)
    )


def test_decoding_agrees_with_one_pass_over_the_text(large_cache):
    [prompt] = random_ids([40])
    [answer] = answers(large_cache, [prompt], "--max-new-tokens", 50)
    prefixes = [prompt + answer[:length] for length in range(50)]
    assert answers(large_cache, prefixes, "--max-new-tokens", 1) == [[token] for token in answer]


def test_a_smaller_budget_is_refused_with_the_one_that_works(smol):
    minimum = plan("run", smol, PROMPTS, *SAMPLING)["minimum_memory_bytes"]
    refusal = on_rows("run", smol, PROMPTS, *SAMPLING, "--memory", minimum - 1, status=3)
    assert refusal.stdout == "" and f"--memory {minimum // MIB}MiB" in refusal.stderr


def test_the_smallest_budget_holds_with_the_hub():
    minimum = plan("run", SMOL, PROMPTS[:1], "--max-new-tokens", 2)["minimum_memory_bytes"]
    assert minimum <= 48 * MIB
    for budget in (minimum, minimum + 20 * MIB):
        within(budget, "run", SMOL, PROMPTS[:1], "--max-new-tokens", 2)


def test_a_plan_without_a_prompt_covers_any_prompt(smol):
    options = ["--max-context", 256, "--max-new-tokens", 2]
    minimum = pintpot("run", smol, "--plan", "--json", *options).rows[0]["minimum_memory_bytes"]
    within(minimum, "run", smol, [{"prompt": "word " * 220}], *options)


def test_memory_does_not_grow_with_the_file(tiny):
    rows = random_ids([30] * 6000)
    budget = plan("score", tiny, rows[:100])["minimum_memory_bytes"] + 2 * MIB
    lines = within(budget, "score", tiny, rows).splitlines()
    assert [json.loads(line)["logprobs"] for line in lines[::1999]] == scores(tiny, rows[::1999])


@pytest.mark.parametrize("command", ["run", "score", "tokenize", "chat"])
@pytest.mark.parametrize("megabytes", [0.9, 4, 15])
def test_refusing_a_huge_row_stays_in_the_budget(command, megabytes, smol):
    source = [] if command == "chat" else ["--input", "-"]
    status = 2 if command == "chat" else 3
    outcome = pintpot(command, smol, *source, "--memory", "64MiB", stdin="a" * int(megabytes * 1e6), status=status)
    assert outcome.peak_bytes <= 64 * MIB


def test_the_budget_named_for_a_large_row_works(smol):
    rows = [{"text": "word " * 200_000}]
    refusal = on_rows("tokenize", smol, rows, "--memory", "64MiB", status=3)
    within(int(re.search(r"--memory (\d+)MiB", refusal.stderr)[1]) * MIB, "tokenize", smol, rows)


def test_unused_columns_cost_little(smol):
    within(64 * MIB, "run", smol, [{"prompt": "Hi", "html": "x" * 10**6}], "--max-new-tokens", 1)


@pytest.mark.parametrize(("options", "passes"), [([], 10), (["--max-concurrency", 8], 40)])
def test_prompts_share_each_pass(options, passes, tiny, tmp_path):
    answers(
        tiny,
        random_ids([8] * 32),
        "--min-new-tokens",
        10,
        "--max-new-tokens",
        10,
        "--stats",
        tmp_path / "stats",
        *options,
    )
    stats = json.loads((tmp_path / "stats").read_text())
    assert (stats["passes"], stats["new_tokens"]) == (passes, 320)


@pytest.mark.parametrize("has_direct_reads", [True, False])
def test_streaming_leaves_the_page_cache_alone(has_direct_reads, tmp_path):
    weights = save_decoder(tmp_path, intermediate_size=40000) / "model.safetensors"
    rows = random_ids([20])
    expected = on_rows("score", tmp_path, rows).stdout
    assert cached_bytes(weights) > 40 * MIB
    with open(weights) as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_bytes(weights) > 0:
        pytest.skip("the temporary folder is kept in RAM")
    env = os.environ if has_direct_reads else os.environ | {"LD_PRELOAD": str(BIN.parent / "libno_direct_io.so")}
    assert within(38 * MIB, "score", tmp_path, rows, env=env) == expected
    assert cached_bytes(weights) < 4 * MIB < weights.stat().st_size / 10


@pytest.mark.full
def test_the_main_job():
    command = ["run", "HuggingFaceTB/SmolLM2-1.7B-Instruct", "Why is the sky blue?", "--max-new-tokens", 40]
    small = pintpot(*command, "--device", "cpu", "--memory", "64MiB")
    assert small.peak_bytes <= 64 * MIB and "scatter" in small.stdout
    assert pintpot(*command, "--memory", "8GiB").stdout == small.stdout


@pytest.mark.full
@pytest.mark.parametrize(("shape", "budget"), [("llama-3-8b", 128 * MIB), ("llama-3-70b-width", 256 * MIB)])
def test_large_shapes_from_text(shape, budget, tmp_path):
    subprocess.run([sys.executable, "-m", "bench.checkpoints", shape, tmp_path / "model", "--layers", "1"], check=True)
    try:
        minimum = plan("run", tmp_path / "model", PROMPTS[:1], *SAMPLING)["minimum_memory_bytes"]
        assert minimum <= budget
        within(minimum, "run", tmp_path / "model", PROMPTS[:1], *SAMPLING)
    finally:
        for file in (tmp_path / "model").iterdir():
            file.unlink()
