"""Every language family through the same checks, against transformers and peft with the whole model in f32."""

import json
import re
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path

import bitsandbytes
import chatglm
import pytest
import torch
import transformers
from families import FAMILIES, FUSED, GEMMA, Family, decoder, load_pretrained, respelt
from huggingface_hub import snapshot_download
from peft_adapters import save_adapter, tensors_in
from safetensors.torch import load_file, save_file
from support import MIB, answers, assert_same_at_every_budget, on_rows, pintpot, plan, scores, within, write_rows
from tiny_models import generated_by, logprobs_of, random_ids
from transformers.pytorch_utils import Conv1D

F32 = ("--precision", "f32")
SEQUENCES = random_ids([2, 17, 150])


@dataclass
class Saved:
    family: Family
    folder: Path
    model: torch.nn.Module

    @property
    def rows(self):
        if not self.model.config.is_encoder_decoder:
            return [{"input_ids": ids} for ids in SEQUENCES]
        return [{"input_ids": ids, "labels": target} for ids, target in zip(SEQUENCES, SEQUENCES[::-1], strict=True)]

    def load(self, folder=None):
        return self.family.load(folder or self.folder)

    def adapt(self, folder):
        return save_adapter(folder, self.folder, loader=self.family.load, target_modules=self.family.targets)


@pytest.fixture(scope="module", params=FAMILIES)
def saved(request, tmp_path_factory):
    family, folder = FAMILIES[request.param], tmp_path_factory.mktemp("family")
    family.save(folder)
    return Saved(family, folder, family.load(folder))


def predictions(model, row):
    """The log-softmax at each position that has a target, and the targets."""
    inputs = torch.tensor([row["input_ids"]])
    if "labels" in row:
        targets = torch.tensor(row["labels"])
        return model(input_ids=inputs, labels=targets[None]).logits[0].log_softmax(-1), targets
    return model(input_ids=inputs).logits[0, :-1].log_softmax(-1), inputs[0, 1:]


def target_logprobs(model, rows):
    pairs = (predictions(model, row) for row in rows)
    return torch.cat([logprobs.gather(1, targets[:, None])[:, 0] for logprobs, targets in pairs])


@torch.no_grad()
def assert_scores(model, folder, rows, *args, atol=1e-3):
    ours = torch.tensor([value for row in scores(folder, rows, *F32, *args) for value in row])
    torch.testing.assert_close(ours, target_logprobs(model, rows), atol=atol, rtol=0)


def test_logprobs(saved):
    assert_scores(saved.model, saved.folder, saved.rows)


def without_defaults(values):
    """As transformers 4 saved the parts of a multimodal config, and as people write one."""
    if values.get("model_type") not in transformers.CONFIG_MAPPING:
        return values
    kind = transformers.CONFIG_MAPPING[values["model_type"]]
    defaults = {name: field.default for name, field in kind.__dataclass_fields__.items()}
    defaults["rope_parameters"] = getattr(kind(), "rope_parameters", None)
    return {
        key: without_defaults(value) if key == "text_config" else value
        for key, value in values.items()
        if key in ("model_type", "architectures") or key not in defaults or defaults[key] != value
    }


def test_absent_keys_mean_what_they_do_in_transformers(saved, tmp_path):
    path = shutil.copytree(saved.folder, tmp_path / "terse") / "config.json"
    path.write_text(json.dumps(without_defaults(json.loads(path.read_text()))))
    assert scores(path.parent, saved.rows) == scores(saved.folder, saved.rows)


def test_speculation_gives_the_same_tokens(saved):
    sampling = ["--max-new-tokens", 40, "--min-new-tokens", 39, "--temperature", 0.4, "--seed", 1]
    rows = [*SEQUENCES, [5, 6, 7] * 5]
    expected = answers(saved.folder, rows, *sampling, "--speculate", "off")
    assert answers(saved.folder, rows, *sampling, "--num-assistant-tokens", 5) == expected


@torch.no_grad()
def test_cached_decode_agrees_with_a_full_pass(saved):
    # With a limit, BART would force its last token.
    for ids, answer in zip(SEQUENCES, answers(saved.folder, SEQUENCES, *F32, "--max-new-tokens", 25), strict=True):
        is_pair = saved.model.config.is_encoder_decoder
        row = {"input_ids": ids, "labels": answer} if is_pair else {"input_ids": ids + answer}
        best = predictions(saved.model, row)[0][-len(answer) :].argmax(-1).tolist()
        assert answer[:24] == best[:24]


@pytest.mark.parametrize("command", ["score", "run"])
def test_same_bits_at_the_smallest_and_an_ample_budget(saved, command):
    rows, args = (
        (saved.rows, [])
        if command == "score"
        else (SEQUENCES, ["--max-new-tokens", 25, "--temperature", 1, "--seed", 1])
    )
    args += ["--precision", "bf16"]
    smallest = plan(command, saved.folder, rows, *args, "--threads", 1)["minimum_memory_bytes"]
    tight = within(smallest, command, saved.folder, rows, *args, "--threads", 1)
    assert tight == within(512 * MIB, command, saved.folder, rows, *args, "--threads", 2)


def test_an_adapter_runs_and_merges(saved, tmp_path):
    tuned = saved.adapt(tmp_path / "adapter")
    assert_scores(tuned, saved.folder, saved.rows, "--adapter", tmp_path / "adapter")
    pintpot("merge", saved.folder, tmp_path / "adapter", "-o", tmp_path / "merged")
    with torch.no_grad():
        merged = target_logprobs(saved.load(tmp_path / "merged"), saved.rows)
        torch.testing.assert_close(merged, target_logprobs(tuned, saved.rows), atol=1e-3, rtol=0)


def test_a_lora_step(saved, tmp_path):
    """Clipping puts the gradients far below Adam's epsilon, where its step is in proportion to them."""
    tuned = saved.adapt(tmp_path / "start")
    trained = [tensor for tensor in tuned.parameters() if tensor.requires_grad]
    loss = -target_logprobs(tuned, saved.rows).mean()
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(trained, 1e-9)
    torch.optim.Adam(trained, lr=10).step()
    tuned.save_pretrained(tmp_path / "theirs")

    data = write_rows(tmp_path / "rows.jsonl", saved.rows)
    options = ["--batch-size", 3, "--max-steps", 1, "--learning-rate", 10, "--max-grad-norm", 1e-9, "--val-size", 0]
    options += ["--init-adapter", tmp_path / "start", "--lr-scheduler-type", "constant", "--json", "--quiet", *F32]
    [step] = pintpot("train", saved.folder, "--data", data, "-o", tmp_path / "ours", *options).rows
    assert (step["loss"], step["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-3)
    start, theirs, ours = (tensors_in(tmp_path / name) for name in ("start", "theirs", "ours"))
    assert ours.keys() == theirs.keys()
    for name, before in start.items():
        assert (ours[name] - theirs[name]).norm() <= 2e-3 * (theirs[name] - before).norm(), name


def through_nf4(weight):
    """bitsandbytes' codes. Its CPU kernel rounds their scales through a coarse table, so that is done exactly here."""
    codes, state = bitsandbytes.functional.quantize_4bit(weight.contiguous(), quant_type="nf4")
    levels, offset = bitsandbytes.functional.create_dynamic_map(), state.absmax.mean()
    for scales in state.absmax.split(256):
        largest = (scales - offset).abs().max()
        scales.copy_(levels[((scales - offset)[:, None] / largest - levels).abs().argmin(1)] * largest + offset)
    return bitsandbytes.functional.dequantize_4bit(codes, state)


def with_rounded_experts(saved, folder):
    """bitsandbytes has no NF4 for experts, so each tensor of them is rounded as it is stored."""
    path = shutil.copytree(saved.folder, folder) / "model.safetensors"
    tensors = load_file(path)
    for name, tensor in tensors.items():
        if re.search(r"\.experts\..*(_proj|\.weight)$", name):
            matrix = tensor.mT if saved.family.turned_stacks else tensor
            matrix.copy_(through_nf4(matrix))
    save_file(tensors, path)
    return saved.load(folder)


def test_nf4(saved, tmp_path):
    has_experts = any(".experts." in name for name, _ in saved.model.named_parameters())
    model = with_rounded_experts(saved, tmp_path / "rounded") if has_experts else saved.load()
    unquantized = (*saved.family.unquantized, ".wo")  # transformers keeps that layer of T5 in f32.
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear | Conv1D) and not name.endswith(unquantized):
            weight = module.weight.data.T if isinstance(module, Conv1D) else module.weight.data
            weight.copy_(through_nf4(weight))
    assert_scores(model, saved.folder, saved.rows, "--quantize", "nf4", atol=3e-3 if has_experts else 1e-3)


def test_ministral_scales_its_queries_beyond_its_original_positions(tmp_path):
    FAMILIES["ministral3"].save(tmp_path)
    assert_scores(load_pretrained(tmp_path), tmp_path, [{"input_ids": random_ids([500])[0]}])


def test_an_adapter_on_every_linear_layer_of_a_multimodal_model(tmp_path):
    FAMILIES["gemma3"].save(tmp_path / "base")
    tuned = save_adapter(tmp_path / "adapter", tmp_path / "base", loader=load_pretrained, target_modules="all-linear")
    assert any("vision_tower" in name for name in tensors_in(tmp_path / "adapter"))
    assert_scores(tuned, tmp_path / "base", [{"input_ids": SEQUENCES[1]}], "--adapter", tmp_path / "adapter")


@pytest.mark.parametrize("spelling", ["longrope", "su"])
def test_longrope_goes_by_the_context_that_is_asked_for(spelling, tmp_path):
    factors = dict(short_factor=[1 + i / 8 for i in range(8)], long_factor=[1.5 + 2 * i for i in range(8)])
    published = respelt("rope_parameters", rope_theta=1e4, rope_scaling=dict(factors, type=spelling))
    rope = dict(factors, rope_type="longrope")
    decoder("phi3", FUSED, original_max_position_embeddings=64, rope_parameters=rope).save(tmp_path)
    model = load_pretrained(tmp_path)
    published(tmp_path)
    *short, long = ({"input_ids": ids} for ids in SEQUENCES)
    assert_scores(model, tmp_path, short)
    assert "raise --max-context" in on_rows("score", tmp_path, [long], status=2).stderr
    assert_scores(model, tmp_path, [long], "--max-context", 512)
    alone, together = (scores(tmp_path, rows, "--max-context", 512) for rows in (short, [*short, long]))
    assert alone == together[:2]


@pytest.mark.parametrize("family", ["phi", "gemma2"])
def test_scoring_holds_no_rows_of_logits_for_a_bias_or_a_cap(family, tmp_path):
    vocabulary = 200_000
    decoder(family, vocab_size=vocabulary, hidden_size=16, head_dim=4).save(tmp_path)
    report = plan("score", tmp_path, SEQUENCES, "--memory", "1GiB")
    [activations] = (item["bytes"] for item in report["items"] if item["name"].startswith("activations"))
    assert activations < 4 * vocabulary * 4
    assert_scores(load_pretrained(tmp_path), tmp_path, [{"input_ids": [5, 70_000, 3, 199_999]}])


def test_real_gpt2():
    folder = snapshot_download("openai-community/gpt2", allow_patterns=["*.json", "model.safetensors"])
    model, tokenizer = load_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
    text = "The sky is blue because air scatters short waves of light more than long ones. At sunset"
    ids = tokenizer(text).input_ids
    assert scores(folder, [{"text": text}])[0] == pytest.approx(logprobs_of(model, ids).tolist(), abs=1e-3)
    with warnings.catch_warnings(action="ignore"):
        expected = generated_by(model, ids, max_new_tokens=12)
    assert answers(folder, [{"text": text}], "--max-new-tokens", 12) == expected


def test_chatglm_tokens_and_turns(tmp_path):
    pieces = chatglm.add_tokenizer(chatglm.save(tmp_path, padded_vocab_size=700))
    special = {name: pieces.vocab_size() + i for i, name in enumerate(chatglm.SPECIAL_TOKENS)}
    start = [special["[gMASK]"], special["sop"]]
    texts = ["sop: people and philosophy", " two  spaces\n\n你好 🙂", ""]
    rows = on_rows("tokenize", tmp_path, [{"text": text} for text in texts]).rows
    assert [row["token_ids"] for row in rows] == [start + pieces.encode(text) for text in texts]

    turns = {"system": "Be brief.", "user": texts[0], "assistant": texts[1]}
    ids = list(start)
    for role, content in turns.items():
        ids += [special[f"<|{role}|>"], *pieces.encode("\n"), *pieces.encode(content)]
    messages = [{"role": role, "content": content} for role, content in turns.items()]
    [by_messages], [by_ids] = scores(tmp_path, [{"messages": messages}]), scores(tmp_path, [ids])
    assert by_messages == by_ids

    # With all else suppressed, the first token is the one that opens the next turn.
    for ending in (special["<|user|>"], special["<|observation|>"]):
        settings = {"eos_token_id": 2, "suppress_tokens": [token for token in range(700) if token != ending]}
        (tmp_path / "generation_config.json").write_text(json.dumps(settings))
        [answer] = on_rows("run", tmp_path, [{"prompt": "Hi"}], "--max-new-tokens", 5).rows
        assert (answer["token_ids"], answer["text"], answer["finish_reason"]) == ([ending], "", "stop")


@pytest.fixture(scope="module")
def windowed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    decoder("gemma3_text", **GEMMA | dict(num_hidden_layers=6, max_position_embeddings=65536)).save(folder)
    return folder


def test_windows_keep_only_what_they_see(windowed):
    def cache_bytes(tokens):
        report = plan("run", windowed, [[5]], "--max-new-tokens", tokens - 1, "--memory", "1GiB")
        return sum(item["bytes"] for item in report["items"] if item["name"].startswith("KV cache"))

    # One layer in six sees everything.
    assert cache_bytes(65536) / 65536 < cache_bytes(256) / 256 / 5


def test_windows_give_the_same_answers(windowed):
    [first] = random_ids([1300])
    rows = [first, first[:1200] + first[:90], first[:600] + first[:400]]
    assert_scores(load_pretrained(windowed), windowed, [{"input_ids": ids} for ids in rows])
    assert_same_at_every_budget("run", windowed, rows, "--max-new-tokens", 30, "--num-beams", 2, extra=(0, 99 * MIB))


def test_windows_still_share_a_start(windowed, tmp_path):
    [first] = random_ids([1300])
    options = ["--max-new-tokens", 600, "--min-new-tokens", 600, "--max-concurrency", 1]
    on_rows("run", windowed, [first, first[:1200] + first[:90]], *options, "--stats", tmp_path / "stats.json")
    assert json.loads((tmp_path / "stats.json").read_text())["reused_tokens"] == 1200
