"""Whole jobs on a GPU, against transformers and the CPU, and in every tier of memory."""

import json
import math
import os
import random
import shutil

import pytest
import torch
from families import ATTENTION, FAMILIES, load_pretrained
from gpu_support import CUDA, IS_REAL, Gpu, amount, needs_gpu, needs_stand_in
from peft_adapters import save_adapter, tensors_in
from safetensors.torch import load_file, save_file
from support import BIN, MIB, answers, on_rows, pintpot, plan, run, scores
from test_expert_layouts import as_unsloth, in_fp8, save_qwen3_vl_moe
from test_experts import saved
from tiny_detr import save_detr, small_resnet
from tiny_encoders import save_encoder
from tiny_models import add_smol_tokenizer, load_decoder, logprobs_of, make_seq2seq, random_ids, save_decoder
from training_support import (
    assert_trains_as_peft,
    checkpoints,
    dpo_loss,
    random_adapter,
    random_pairs,
    sft_loss,
    train,
    weights,
)

pytestmark = needs_gpu

F32 = ("--precision", "f32")
ROWS = random_ids([2, 17, 90])
SAMPLING = ("--max-new-tokens", 12, "--min-new-tokens", 11, "--temperature", 1, "--seed", 1)
ONE_STEP = ("--batch-size", 3, "--max-steps", 1, "--val-size", 0, "--lr-scheduler-type", "constant")
# Between them they have every op of the language models.
QUICK = ["bart", "gemma2", "gpt2", "gpt_oss", "glm4", "qwen3_next", "t5"]


@pytest.fixture(autouse=True)
def gpu(monkeypatch, tmp_path):
    return Gpu(monkeypatch, tmp_path)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Some MiB of weights in four distinct layers, and of pages."""
    shape = dict(hidden_size=128, intermediate_size=1280, num_hidden_layers=4, num_key_value_heads=4, head_dim=64)
    return save_decoder(tmp_path_factory.mktemp("wide"), dtype=torch.bfloat16, **shape)


def flat(rows):
    return torch.tensor([value for row in rows for value in row])


def job_of(command, model, rows, *args):
    def job(*options):
        outcome = on_rows(command, model, rows, *CUDA, *args, *options)
        assert "--memory" not in options or outcome.peak_bytes <= options[options.index("--memory") + 1]
        return outcome.rows[0] if "--plan" in options else outcome.rows

    return job


def training_of(model, rows, output, *args):
    def job(*options):
        steps = train(model, rows, output, *CUDA, "--overwrite", *args, *options).rows
        return steps[0] if "--plan" in options else ([step["loss"] for step in steps], weights(output))

    return job


def assert_same_step(model, rows, tmp_path, *args, tolerance=2e-3, on_gpu=()):
    """Clipping puts the gradients far below Adam's epsilon, where its step is in proportion to them."""
    options = [*ONE_STEP, "--learning-rate", 10, "--max-grad-norm", 1e-9, "--init-adapter", tmp_path / "start", *args]
    [theirs] = train(model, rows, tmp_path / "theirs", *options, *F32).rows
    [ours] = train(model, rows, tmp_path / "ours", *options, *CUDA, *(on_gpu or F32)).rows
    assert (ours["loss"], ours["grad_norm"]) == pytest.approx((theirs["loss"], theirs["grad_norm"]), rel=tolerance)
    start, theirs, ours = (tensors_in(tmp_path / name) for name in ("start", "theirs", "ours"))
    for name, before in start.items():
        assert (ours[name] - theirs[name]).norm() <= tolerance * (theirs[name] - before).norm(), name


def test_kernels_match_the_cpus():
    run("gpu_tests", "--gtest_brief=1")


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.full) for n in FAMILIES])
def test_a_family(name, tmp_path):
    """test_families.py holds the CPU to transformers and peft in the same three things."""
    family, model = FAMILIES[name], tmp_path / "model"
    model.mkdir()
    family.save(model)
    rows = [{"input_ids": ids} for ids in ROWS]
    if json.loads((model / "config.json").read_text()).get("is_encoder_decoder"):
        rows = [row | {"labels": target} for row, target in zip(rows, ROWS[::-1], strict=True)]
    torch.testing.assert_close(
        flat(scores(model, rows, *F32, *CUDA)), flat(scores(model, rows, *F32)), atol=5e-4, rtol=0
    )
    drafting = ["--num-assistant-tokens", 4]
    assert answers(model, ROWS, *F32, *SAMPLING, *CUDA, *drafting) == answers(model, ROWS, *F32, *SAMPLING)
    save_adapter(tmp_path / "start", model, loader=family.load, target_modules=family.targets)
    assert_same_step(model, rows, tmp_path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_it_is_no_further_from_f32_than_transformers_in_the_same_type(dtype, tmp_path):
    model = save_decoder(tmp_path / "model", dtype=dtype)
    exact, theirs = (logprobs_of(load_decoder(model, kind), ROWS[-1]) for kind in (torch.float32, dtype))
    error = (flat(scores(model, ROWS[-1:], *CUDA)) - exact).abs().mean()
    assert error <= max((theirs - exact).abs().mean(), 1e-5)


def test_a_text_encoder(tmp_path):
    model, rows = save_encoder(tmp_path), [{"text": "a few words " * count} for count in (1, 30, 7)]
    for ours, theirs in zip(*(on_rows("embed", model, rows, *device).rows for device in (CUDA, ())), strict=True):
        assert ours["embedding"] == pytest.approx(theirs["embedding"], abs=1e-4)


def test_a_detector(tmp_path):
    model = save_detr(tmp_path / "detr", {"shortest_edge": 70, "longest_edge": 100}, **small_resnet())
    (tmp_path / "noise.ppm").write_bytes(b"P6 90 70 255\n" + random.Random(0).randbytes(90 * 70 * 3))
    job = ["detect", model, tmp_path / "noise.ppm", "--threshold", 0, "--json", "--quiet"]
    [ours], [theirs] = pintpot(*job, *CUDA).rows, pintpot(*job).rows
    assert len(ours["objects"]) == 70
    for a, b in zip(ours["objects"], theirs["objects"], strict=True):
        assert (a["label"], a["score"]) == (b["label"], pytest.approx(b["score"], abs=1e-4))
        assert a["box"] == pytest.approx(b["box"], abs=1)


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["embed_tokens", "v_proj", "lm_head"]},
        {"target_modules": ["k_proj"], "modules_to_save": ["lm_head", "embed_tokens", "input_layernorm"]},
        {"trainable_token_indices": {"embed_tokens": list(range(90, 120)), "lm_head": list(range(110, 140))}},
    ],
    ids=["factors", "whole", "tokens"],
)
def test_training_as_peft(settings, tiny, tmp_path):
    model = random_adapter(load_decoder(tiny), tmp_path / "start", **settings)
    rows = [{"input_ids": ids} for ids in random_ids([9, 33, 4, 18, 2])]
    assert_trains_as_peft(tiny, model, sft_loss, rows, tmp_path, *CUDA)


def test_dpo_as_peft(tiny, tmp_path):
    model = random_adapter(load_decoder(tiny), tmp_path / "start")
    assert_trains_as_peft(tiny, model, dpo_loss, random_pairs(6), tmp_path, "--task", "dpo", "--beta", 0.3, *CUDA)


def test_dropout_and_a_reward_model(tmp_path):
    model = save_decoder(tmp_path / "base", pad_token_id=2, attention_dropout=0.2)
    options = ["--task", "reward", "--lora-dropout", 0.3, "--max-steps", 3, "--learning-rate", 1e-2, "--seed", 1]
    theirs, ours = (train(model, random_pairs(6), tmp_path / f"{len(d)}", *options, *d).rows for d in [(), CUDA])
    for key in ("loss", "grad_norm"):
        assert [step[key] for step in ours] == pytest.approx([step[key] for step in theirs], rel=2e-3)


def test_scores_are_the_same_bits_in_every_tier_and_batch(gpu, wide):
    rows = random_ids([5, 40, 21])
    result, plans = gpu.same_in_every_tier(job_of("score", wide, rows), 4 * MIB)
    assert result == [job_of("score", wide, [row])()[0] for row in rows]
    assert amount(plans[0], "checkpoint", "weights read") > 0 and amount(plans[1], "memory", "resident weights") > 0
    assert amount(plans[3], "gpu", "resident") > 0 and amount(plans[3], "memory", "resident") > 0
    assert (
        amount(plans[4], "checkpoint", "")
        == amount(plans[4], "disk", "")
        == amount(plans[4], "memory", "resident")
        == 0
    )


def test_pages_overflow_to_memory_and_disk(gpu, tmp_path):
    shape = dict(hidden_size=32, intermediate_size=32, num_attention_heads=8, num_key_value_heads=8, head_dim=128)
    model = save_decoder(tmp_path / "model", **shape)
    job = job_of("run", model, random_ids([200]), "--max-new-tokens", 3, "--num-beams", 2, "--num-return-sequences", 2)
    _, plans = gpu.same_in_every_tier(job, 4 * MIB)
    assert amount(plans[0], "disk", "KV") > MIB and amount(plans[1], "memory", "KV") > MIB


def test_recurrent_states_overflow(gpu, tmp_path):
    shape = dict(linear_num_key_heads=2, linear_num_value_heads=8, linear_key_head_dim=128, linear_value_head_dim=128)
    model = save_decoder(tmp_path / "model", "qwen3_5_text", num_hidden_layers=4, **shape)
    job = job_of("run", model, random_ids([5]), "--max-new-tokens", 4, "--num-beams", 2)
    result, plans = gpu.same_in_every_tier(job, 4 * MIB)
    assert result == on_rows("run", model, random_ids([5]), "--max-new-tokens", 4, "--num-beams", 2).rows
    assert amount(plans[0], "disk", "KV") > MIB


def test_experts_stay_on_the_gpu_or_pass_through(gpu, tmp_path):
    model = save_decoder(tmp_path / "model", "mixtral", num_local_experts=8, intermediate_size=512)
    result, plans = gpu.same_in_every_tier(job_of("run", model, ROWS[:2], *SAMPLING), 4 * MIB)
    assert result == on_rows("run", model, ROWS[:2], *SAMPLING).rows
    assert amount(plans[0], "gpu", "expert") < amount(plans[2], "gpu", "expert") < amount(plans[4], "gpu", "expert")


@pytest.mark.parametrize(
    ("width", "block"),
    [(None, None), (40, 8), pytest.param(2112, 32, marks=pytest.mark.full)],
    ids=["unsloth", "input-major-fp8", "wide-input-major-fp8"],
)
def test_experts_in_published_layouts(width, block, gpu, tmp_path):
    if block:
        model = in_fp8(plain := save_qwen3_vl_moe(tmp_path / "plain", width), tmp_path / "packed", block)
    else:
        model = as_unsloth(plain := saved("gpt_oss", tmp_path / "plain"), tmp_path / "packed")
    rows = [{"input_ids": ids} for ids in ROWS[:2]]
    result, _ = gpu.same_in_every_tier(job_of("score", model, rows, *F32), MIB)
    torch.testing.assert_close(
        flat(row["logprobs"] for row in result), flat(scores(model, rows, *F32)), atol=5e-4, rtol=0
    )
    assert answers(model, ROWS[:2], *F32, *SAMPLING, *CUDA) == answers(model, ROWS[:2], *F32, *SAMPLING)
    save_adapter(tmp_path / "start", plain, loader=load_pretrained, target_modules=ATTENTION[:1])
    assert_same_step(model, rows, tmp_path)


def test_input_major_weights_in_several_runs_of_columns(gpu, tmp_path):
    model = save_decoder(tmp_path / "model", "gpt2", n_inner=2200, num_hidden_layers=1, intermediate_size=None)
    result, _ = gpu.same_in_every_tier(job_of("score", model, ROWS[:2]), MIB)
    torch.testing.assert_close(
        flat(row["logprobs"] for row in result), flat(scores(model, ROWS[:2])), atol=1e-4, rtol=0
    )


def test_four_nf4_layers_through_two_buffers_give_the_resident_gradients(gpu, tmp_path):
    model = save_decoder(tmp_path / "base", hidden_size=128, intermediate_size=2560, num_hidden_layers=4)
    options = ["--quantize", "nf4", "--batch-size", 3, "--max-steps", 2, "--val-size", 0, "--seed", 1, "--lora-r", 8]
    job = training_of(model, random_ids([9, 20, 14]), tmp_path / "out", *options, "--lora-dropout", 0.1)
    _, plans = gpu.same_in_every_tier(job, 24 * MIB)
    assert amount(plans[0], "checkpoint", "weights read") > 0
    assert all(amount(plans[0], "disk", name) > 0 for name in ("saved", "adapter, gradients"))
    assert amount(plans[1], "memory", "saved") > 0 and amount(plans[4], "gpu", "saved") > 0
    assert amount(plans[4], "checkpoint", "weights read") == amount(plans[4], "disk", "saved") == 0


def test_draft_tokens_and_shared_prefixes_change_no_bit(wide, tmp_path):
    first = random_ids([20])[0]
    [answer] = answers(wide, [first], *CUDA, "--max-new-tokens", 15, "--min-new-tokens", 15)
    # The second row has the first one's answer in its prompt, where other kernels made the pages.
    rows = [first, first + answer + [5]]
    options = [*CUDA, "--max-new-tokens", 15, "--min-new-tokens", 15, "--max-concurrency", 1]
    alone = [answers(wide, [row], *options, "--speculate", "off")[0] for row in rows]
    assert answers(wide, rows, *options, "--num-assistant-tokens", 4, "--stats", tmp_path / "stats.json") == alone
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert stats["reused_tokens"] == 16 and stats["accepted_draft_tokens"] > 10


def test_two_models_share_the_gpu(gpu, tiny, tmp_path):
    other = save_decoder(tmp_path / "other", dtype=torch.bfloat16)
    result, _ = gpu.same_in_every_tier(job_of("run", tiny, ROWS[:2], *SAMPLING, "--draft-model", other), MIB)
    assert result == on_rows("run", tiny, ROWS[:2], *SAMPLING).rows
    ours, theirs = (on_rows("score", tiny, ROWS[1:2], "--against", other, *F32, *d).rows[0] for d in [CUDA, ()])
    assert 0 < ours["kl_divergence"] == pytest.approx(theirs["kl_divergence"], rel=0.02)


def test_an_f16_adapter_on_a_bf16_base(wide, tmp_path):
    save_adapter(tmp_path / "lora", wide)
    path = tmp_path / "lora/adapter_model.safetensors"
    save_file({name: tensor.half() for name, tensor in load_file(path).items()}, path)
    ours, exact = (flat(scores(wide, ROWS[1:2], "--adapter", path.parent, *more)) for more in [CUDA, F32])
    assert (ours - exact).abs().mean() < 0.05 < (flat(scores(wide, ROWS[1:2], *F32)) - exact).abs().mean()


def test_t5_stays_finite_in_f16(tmp_path):
    model = make_seq2seq("t5")
    for name, tensor in model.state_dict().items():
        if name.endswith("wi.weight"):
            tensor *= 5e4
    model.to(torch.bfloat16).save_pretrained(tmp_path / "t5")
    rows = [{"input_ids": ROWS[1], "labels": ROWS[1]}]
    ours, exact = (flat(scores(tmp_path / "t5", rows, *more)) for more in [(*CUDA, "--precision", "f16"), F32])
    torch.testing.assert_close(ours, exact, atol=0.05, rtol=0)


@pytest.mark.parametrize("gain", [1e-4, 1, 3e3])
def test_loss_scaling_keeps_small_and_large_gradients_in_f16(gain, tmp_path):
    """Unscaled, the small ones would lose their digits. The large ones overflow, and the step is taken again."""
    model = save_decoder(tmp_path / "base")
    tensors = load_file(model / "model.safetensors")
    if gain < 1:
        tensors["model.norm.weight"] *= gain
    for name in tensors if gain > 1 else ():
        if name.endswith(("embed_tokens.weight", "o_proj.weight", "down_proj.weight")):
            tensors[name] /= gain
    save_file(tensors, model / "model.safetensors")
    random_adapter(load_decoder(model), tmp_path / "start", target_modules=["q_proj", "up_proj"])
    assert_same_step(model, ROWS, tmp_path, tolerance=0.03, on_gpu=["--precision", "f16"])


@needs_stand_in  # It downloads a tokenizer.
def test_chat_and_python_use_the_gpu(gpu, tmp_path):
    import pintpot as package

    model = add_smol_tokenizer(save_decoder(tmp_path / "model", vocab_size=49152, hidden_size=32))
    job = ["--max-new-tokens", 3, "--temperature", 0, "--json", "--quiet", *CUDA]
    [expected] = pintpot("run", model, "Hi", *job).rows
    assert pintpot("chat", model, *job, stdin="Hi\nMore\n").rows[0]["token_ids"] == expected["token_ids"]
    with package.load(model, device="cuda") as loaded:
        assert loaded.plan("Hi").minimum_gpu_memory_bytes > 0
        assert loaded.generate("Hi", max_new_tokens=3, temperature=0).token_ids == expected["token_ids"]


@needs_stand_in
def test_a_gpu_without_bf16_uses_f16(gpu, wide):
    as_asked = scores(wide, ROWS[1:2], *CUDA, "--precision", "f16")
    assert as_asked != scores(wide, ROWS[1:2], *CUDA)
    gpu.set(capability=75)
    assert scores(wide, ROWS[1:2], *CUDA) == as_asked
    assert "use f16" in on_rows("score", wide, ROWS, *CUDA, "--precision", "bf16", status=2).stderr


@needs_stand_in
def test_resident_decoding_is_one_graph_a_token_and_sends_no_weight_twice(gpu, wide):
    answers(wide, [[5, 6, 7]], *CUDA, "--max-new-tokens", 40, "--min-new-tokens", 40, "--speculate", "off")
    counts = gpu.counts()
    assert counts["graphs_made"] == 1 and counts["graphs_launched"] == 38 and counts["cublas_matmul"] > 0
    assert counts["pinned_bytes_sent"] == counts["bytes_sent"] < 1.2 * (wide / "model.safetensors").stat().st_size


@needs_stand_in
def test_our_own_kernel_takes_what_the_library_has_no_algorithm_for(gpu, tiny):
    gpu.set(algorithms=0)
    torch.testing.assert_close(flat(scores(tiny, ROWS, *CUDA)), flat(scores(tiny, ROWS)), atol=1e-4, rtol=0)
    assert gpu.counts()["cublas_matmul"] == 0


@needs_stand_in
def test_ranks_take_a_gpu_each(gpu, tiny, tmp_path):
    gpu.set(count=2)
    options = [*CUDA, "--max-steps", 2, "--val-size", 0, "--seed", 1, "--learning-rate", 1e-2]
    alone = train(tiny, ROWS + ROWS, tmp_path / "one", *options, "--batch-size", 4).rows
    assert "peak_bytes_of_gpu_1" not in gpu.counts()
    together = train(tiny, ROWS + ROWS, tmp_path / "two", *options, "--batch-size", 2, "--num-processes", 2).rows
    assert gpu.counts().keys() >= {"peak_bytes_of_gpu_0", "peak_bytes_of_gpu_1"}
    assert [step["loss"] for step in together] == pytest.approx([step["loss"] for step in alone], rel=1e-5)


@needs_stand_in
@pytest.mark.parametrize(
    ("properties", "device", "cause"),
    [
        ({"driver": 0}, "cuda", "there is no NVIDIA driver"),
        ({"driver": 11040}, "cuda", "too old: it is for CUDA 11.4"),
        ({"count": 0}, "cuda", "finds no GPU"),
        ({"capability": 61}, "cuda", "Test GPU has compute capability 6.1"),
        ({}, "cuda:1", "there is no GPU 1"),
        ({}, "cuda:x", "named as cuda:0"),
        ({}, "cpu:0", "named as cuda:0"),
    ],
)
def test_a_gpu_that_cannot_be_used_says_why(properties, device, cause, gpu, tiny):
    gpu.set(**properties)
    assert cause in on_rows("score", tiny, ROWS, "--device", device, status=2).stderr
    assert len(scores(tiny, ROWS, "--device", "auto")) == 3


@pytest.mark.skipif(IS_REAL or bool(shutil.which("nvidia-smi")), reason="there is a driver")
def test_the_real_module_loads_and_finds_no_driver(tiny):
    env = {name: value for name, value in os.environ.items() if name != "PINTPOT_CUDA_MODULE"}
    assert (BIN.parent / "lib/pintpot/pp_cuda.so").exists()
    assert "there is no NVIDIA driver" in on_rows("score", tiny, ROWS, *CUDA, status=2, env=env).stderr


def test_too_little_of_the_gpu_is_refused_with_the_smallest_budget(tiny):
    smallest = plan("score", tiny, ROWS, *CUDA)["minimum_gpu_memory_bytes"]
    message = on_rows("score", tiny, ROWS, *CUDA, "--gpu-memory", smallest - 1, status=3).stderr
    assert f"--gpu-memory {smallest // MIB}MiB or more, or --device cpu" in message
    assert "for the CPU" in on_rows("score", tiny, ROWS, *CUDA, "--precision", "int8", status=2).stderr


@needs_stand_in
def test_a_gpu_that_is_full_or_fails_leaves_the_last_checkpoint_whole(gpu, tiny, tmp_path):
    options = [*CUDA, "--batch-size", 1, "--max-steps", 6, "--save-steps", 2, "--val-size", 0, "--seed", 1]
    train(tiny, ROWS, tmp_path / "whole", *options)
    gpu.set(last_kernel=math.ceil(gpu.counts()["kernels"] * 0.42))
    assert "Test GPU failed" in train(tiny, ROWS, tmp_path / "out", *options, status=1).stderr
    gpu.set(last_kernel=10**9, bytes=MIB)
    full = train(tiny, ROWS, tmp_path / "out", *options, "--resume", "--gpu-memory", "1G", status=1)
    assert "another program" in full.stderr and checkpoints(tmp_path / "out") == [2]
    gpu.set(bytes=1024 * MIB)
    train(tiny, ROWS, tmp_path / "out", *options, "--resume")
    assert weights(tmp_path / "out") == weights(tmp_path / "whole")
