"""What is particular to mixtures of experts. test_families.py takes each such family through the usual checks."""

import json

import bitsandbytes
import pytest
import torch
from families import ATTENTION, FAMILIES, load_pretrained
from peft_adapters import assert_same_logits, load_quietly, save_adapter
from safetensors.torch import load_file, save_file
from support import MIB, assert_same_at_every_budget, on_rows, pintpot, plan, scores
from test_families import SEQUENCES, assert_scores
from tiny_models import edit_json, random_ids, save_decoder
from training_support import assert_trains_as_peft, random_adapter, sft_loss, train, weights
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

ROWS = [{"input_ids": ids} for ids in SEQUENCES]
LAYERS, EXPERTS, CHOSEN, WIDTH = 2, 16, 2, 4096
EXPERT_BYTES = 3 * 128 * WIDTH * 2
STACKS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Experts of several panels, 96 MiB in all, beside which the other weights are next to nothing."""
    sizes = dict(hidden_size=128, moe_intermediate_size=WIDTH, num_experts=EXPERTS, num_experts_per_tok=CHOSEN)
    return save_decoder(tmp_path_factory.mktemp("wide"), "qwen3_moe", torch.bfloat16, **sizes)


def saved(family, folder):
    folder.mkdir()
    FAMILIES[family].save(folder)
    return folder


def statistics(command, model, rows, *args, more, folder):
    budget = plan(command, model, rows, *args)["minimum_memory_bytes"] + more
    outcome = on_rows(command, model, rows, *args, "--memory", budget, "--stats", folder / "stats.json")
    assert outcome.peak_bytes <= budget
    return json.loads((folder / "stats.json").read_text())


@pytest.mark.parametrize("more", [0, 30 * MIB, 500 * MIB])
def test_only_chosen_experts_are_read(wide, more, tmp_path):
    stats = statistics("run", wide, [[5]], "--max-new-tokens", 1, more=more, folder=tmp_path)
    assert stats["expert_uses"] == stats["expert_misses"] == LAYERS * CHOSEN
    assert stats["read_bytes"] // EXPERT_BYTES == LAYERS * CHOSEN


@pytest.mark.parametrize(("tokens", "more"), [(16, 0), (200, 30 * MIB)])
def test_a_pass_reads_each_expert_once(wide, tokens, more, tmp_path):
    [ids] = random_ids([tokens + 1])
    with torch.no_grad():
        routers = load_pretrained(wide)(torch.tensor([ids[:-1]]), output_router_logits=True).router_logits
    chosen = sum(len(logits.topk(CHOSEN).indices.unique()) for logits in routers)
    stats = statistics("score", wide, [ids], "--precision", "f32", more=more, folder=tmp_path)
    assert stats["passes"] == 1
    assert stats["read_bytes"] // EXPERT_BYTES == stats["expert_uses"] == chosen < tokens * LAYERS * CHOSEN


def test_more_memory_misses_fewer_experts(wide, tmp_path):
    job = ["run", wide, [[5]], "--max-new-tokens", 60, "--min-new-tokens", 60, "--temperature", 1, "--seed", 1]
    # Guesses use experts too, and how many are made depends on the clock.
    job += ["--speculate", "off"]
    none, half, all_of_them = (statistics(*job, more=more * MIB, folder=tmp_path) for more in (0, 56, 500))
    assert none["expert_misses"] == none["expert_uses"] == 60 * LAYERS * CHOSEN
    assert all_of_them["expert_misses"] <= min(LAYERS * EXPERTS, half["expert_misses"])
    assert half["expert_misses"] < 0.7 * none["expert_misses"]
    assert half["read_bytes"] < 1.1 * half["expert_misses"] * EXPERT_BYTES


@pytest.mark.full
def test_prefetching_predicted_experts_changes_no_token(tmp_path):
    """With embeddings this large each layer's input is nearly the next one's, so the predictions are right."""
    sizes = dict(moe_intermediate_size=1024, num_experts=16, num_experts_per_tok=4, num_hidden_layers=4)
    save_decoder(tmp_path, "qwen3_moe", **sizes)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["model.embed_tokens.weight"] *= 100
    save_file(tensors, tmp_path / "model.safetensors")
    options = ["--max-new-tokens", 80, "--temperature", 1, "--seed", 1]
    for precision in ("f32", "int8"):
        job = ["run", tmp_path, [[5]], *options, "--precision", precision]
        assert_same_at_every_budget(*job, extra=(0, 20 * MIB, 200 * MIB))


def test_the_budget_holds_and_changes_no_bit(wide):
    assert_same_at_every_budget("score", wide, random_ids([3, 70]), extra=(0, 2 * MIB, 9 * MIB, 60 * MIB, 500 * MIB))


def test_the_smallest_budget_holds_no_whole_expert(tmp_path):
    save_decoder(tmp_path, "mixtral", hidden_size=256, intermediate_size=8192, num_local_experts=2, num_hidden_layers=1)
    smallest = plan("score", tmp_path, ROWS)["minimum_memory_bytes"]
    report = plan("score", tmp_path, ROWS, "--memory", smallest)
    [cache] = (item for item in report["items"] if item["name"].endswith("of the experts"))
    assert cache["bytes"] < 3 * 256 * 8192 * 4 / 8
    assert on_rows("score", tmp_path, ROWS[:2], "--memory", smallest).peak_bytes <= smallest


def test_the_estimate_counts_the_experts_that_are_missed(wide):
    job = ["run", wide, [[5]], "--max-new-tokens", 200]
    smallest = plan(*job)["minimum_memory_bytes"]
    fastest_disk = 100e9
    assert plan(*job, "--memory", smallest)["estimated_seconds"] > 200 * LAYERS * CHOSEN * EXPERT_BYTES / fastest_disk


def test_experts_in_int8(wide):
    rows = random_ids([40])
    assert_same_at_every_budget("score", wide, rows, "--precision", "int8", extra=(0, 20 * MIB, 500 * MIB))
    [exact], [rounded] = (torch.tensor(scores(wide, rows, "--precision", name)) for name in ("f32", "int8"))
    assert 0 < (exact - rounded).abs().median() < 0.1


def test_input_major_experts_in_several_runs_of_columns(tmp_path):
    sizes = dict(intermediate_size=2100, num_local_experts=3, num_experts_per_tok=2, head_dim=16, num_hidden_layers=1)
    save_decoder(tmp_path, "gpt_oss", **sizes)
    assert_scores(load_pretrained(tmp_path), tmp_path, ROWS)
    assert_same_at_every_budget("score", tmp_path, ROWS[:2], extra=(0, 3 * MIB, 100 * MIB))


def with_mxfp4(plain, folder):
    """Gives `plain` the experts that transformers decodes from random codes, and `folder` those codes."""
    folder.mkdir()
    generator = torch.Generator().manual_seed(0)
    tensors = load_file(plain / "model.safetensors")
    packed = dict(tensors)
    for name in [name for name in tensors if name.endswith(tuple(STACKS))]:
        experts, inputs, outputs = packed.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), generator=generator, dtype=torch.uint8)
        scales = torch.randint(121, 124, blocks.shape[:-1], generator=generator, dtype=torch.uint8)
        packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        tensors[name] = convert_moe_packed_tensors(blocks, scales).float().contiguous()
    save_file(tensors, plain / "model.safetensors")
    save_file(packed, folder / "model.safetensors")
    (folder / "config.json").write_text((plain / "config.json").read_text())
    rope = json.loads((plain / "config.json").read_text())["rope_parameters"]
    published = dict(
        rope_theta=rope.pop("rope_theta"), rope_scaling=rope, quantization_config={"quant_method": "mxfp4"}
    )
    edit_json(folder / "config.json", ["rope_parameters"], **published)
    return folder


def test_gpt_oss_as_published(tmp_path):
    plain = saved("gpt_oss", tmp_path / "plain")
    packed = with_mxfp4(plain, tmp_path / "packed")
    assert_scores(load_pretrained(plain), packed, ROWS)
    assert_same_at_every_budget("score", packed, ROWS[:2], extra=(0, 100 * MIB))


@pytest.mark.parametrize("family", ["mixtral", "mixtral in stacks", "qwen3_moe", "gpt_oss", "mxfp4"])
def test_lora_on_experts_runs_and_merges(family, tmp_path):
    base = plain = saved("gpt_oss" if family == "mxfp4" else family, tmp_path / "plain")
    if family == "mxfp4":
        base = with_mxfp4(plain, tmp_path / "packed")
    adapter = tmp_path / "adapter"
    # With the usual seed, one token ties between two experts.
    tuned = save_adapter(
        adapter, plain, seed=2, loader=load_pretrained, target_modules=ATTENTION, target_parameters=STACKS
    )
    assert_scores(tuned, base, ROWS, "--adapter", adapter)
    pintpot("merge", base, adapter, "-o", tmp_path / "merged", "--dtype", "f32")
    assert_same_logits(tmp_path / "merged", tuned)


@pytest.mark.parametrize("family", ["mixtral in stacks", "gpt_oss"])
def test_stacks_quantized_to_int8(family, tmp_path):
    base = saved(family, tmp_path / "base")
    [exact], [rounded] = (torch.tensor(scores(base, ROWS[2:], *args)) for args in ([], ["--quantize", "int8"]))
    assert 0 < (exact - rounded).abs().median() < 0.1
    assert_same_at_every_budget("score", base, ROWS[:2], "--quantize", "int8", extra=(0, 100 * MIB))


def test_quantize_writes_experts_as_transformers_loads_them(tmp_path):
    base = saved("mixtral", tmp_path / "base")
    assert "written unquantized" in pintpot("quantize", base, "--to", "nf4", "-o", tmp_path / "nf4").stderr
    theirs = load_quietly(tmp_path / "nf4").model.layers[0]
    assert isinstance(theirs.self_attn.q_proj, bitsandbytes.nn.Linear4bit)
    assert torch.equal(theirs.mlp.experts.down_proj, load_pretrained(base).model.layers[0].mlp.experts.down_proj)


@pytest.mark.parametrize("family", ["qwen2_moe", "gpt_oss", "gemma4 with experts"])
def test_training_through_frozen_experts(family, tmp_path):
    base = saved(family, tmp_path / "base")
    model = random_adapter(load_pretrained(base), tmp_path / "start", target_modules=["q_proj", "o_proj"])
    assert_trains_as_peft(base, model, sft_loss, [{"input_ids": ids} for ids in random_ids([9, 4, 18])], tmp_path)


@pytest.mark.parametrize("more_options", [[], ["--quantize", "nf4"]])
def test_trained_bytes_do_not_depend_on_the_budget(wide, more_options, tmp_path):
    rows, options = random_ids([30, 9, 21]), ["--batch-size", 3, "--max-steps", 2, *more_options]
    smallest = train(wide, rows, tmp_path / "plan", *options, "--plan").rows[0]["minimum_memory_bytes"]
    for name, more in (("tight", 0), ("some", 20 * MIB), ("ample", 500 * MIB)):
        assert train(wide, rows, tmp_path / name, *options, "--memory", smallest + more).peak_bytes <= smallest + more
    assert weights(tmp_path / "tight") == weights(tmp_path / "some") == weights(tmp_path / "ample")


def test_training_says_that_it_has_no_balancing_loss(tmp_path):
    base = saved("mixtral", tmp_path / "base")
    edit_json(base / "config.json", output_router_logits=True)
    assert "output_router_logits has no effect" in train(base, ROWS, tmp_path / "out", "--max-steps", 1).stderr


def test_lora_on_experts_is_not_trained(wide, tmp_path):
    outcome = train(wide, ROWS, tmp_path / "out", "--target-modules", "q_proj,down_proj", status=2)
    assert "`down_proj` matches nothing" in outcome.stderr


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (dict(num_experts_per_tok=5), '"num_experts_per_tok" (5) is more than the 4 experts'),
        (dict(num_local_experts=5), "block_sparse_moe.gate.weight has the shape [4, 64]"),
        (dict(intermediate_size=8), "experts.0.w1.weight has the shape [104, 64]"),
    ],
)
def test_a_config_that_disagrees_is_refused(change, complaint, tmp_path):
    folder = saved("mixtral", tmp_path / "model")
    edit_json(folder / "config.json", **change)
    assert complaint in on_rows("score", folder, ROWS, status=2).stderr


def test_previews_of_peft_0_18_took_square_experts_as_it_did(tmp_path):
    base = save_decoder(tmp_path / "base", "qwen3_moe", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32)
    save_adapter(tmp_path / "adapter", base, target_modules=ATTENTION, target_parameters=STACKS[:1])

    def scores_as(version):
        edit_json(tmp_path / "adapter/adapter_config.json", peft_version=version)
        return scores(base, ROWS[:2], "--adapter", tmp_path / "adapter")

    assert scores_as("0.17.2.dev0@UNKNOWN") == scores_as("0.18.1") != scores_as("0.22.0")
