"""A merge to 16 bits keeps an update that is far smaller than the spacing of its weights."""

import json

import gguf
import peft
import pytest
import torch
from safetensors.torch import load_file
from support import MIB, pintpot, scores
from tiny_models import add_smol_tokenizer, load_decoder, save_decoder
from training_support import train

WIDE = dict(hidden_size=256, intermediate_size=520, num_hidden_layers=1)


def light_adapter(base, folder, spread, **settings):
    """Moves each weight that it touches by about `spread`."""
    torch.manual_seed(0)
    model = peft.get_peft_model(load_decoder(base), peft.LoraConfig(r=4, lora_alpha=4, **settings))
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if ".lora_A" in name or "lora_embedding_A" in name:
                tensor.normal_(std=0.5)
            elif tensor.requires_grad:
                tensor += spread * torch.randn_like(tensor)
    model.save_pretrained(folder)
    return folder


def merged(base, adapter, out, *args):
    pintpot("merge", base, adapter, "-o", out, "--overwrite", *args)
    return load_file(out / "model.safetensors")


def share_kept(before, exact, rounded):
    update = exact.double() - before.double()
    return float(((rounded.double() - before.double()) * update).sum() / update.square().sum())


@pytest.mark.parametrize(
    ("dtype", "spread", "settings", "tensor"),
    [
        (torch.bfloat16, 4e-5, {}, "up_proj"),
        (torch.float16, 5e-6, {}, "up_proj"),
        (torch.bfloat16, 4e-5, {"use_dora": True}, "up_proj"),
        (torch.bfloat16, 4e-5, {"modules_to_save": ["lm_head"]}, "lm_head"),
        (torch.bfloat16, 4e-5, {"trainable_token_indices": list(range(40, 300))}, "embed_tokens"),
    ],
    ids=["bf16", "f16", "dora", "whole", "tokens"],
)
def test_a_light_update_survives_in_the_same_bytes_at_every_budget(tmp_path, dtype, spread, settings, tensor):
    base = save_decoder(tmp_path / "base", dtype=dtype, **WIDE)
    adapter = light_adapter(base, tmp_path / "lora", spread, target_modules=["up_proj"], **settings)
    before = load_file(base / "model.safetensors")
    exact = merged(base, adapter, tmp_path / "exact", "--dtype", "float32")
    rounded = merged(base, adapter, tmp_path / "out")
    [name] = [name for name in before if tensor in name]
    assert share_kept(before[name], exact[name], exact[name].to(dtype)) < 0.5
    assert share_kept(before[name], exact[name], rounded[name]) == pytest.approx(1, abs=0.04)

    pintpot("convert", tmp_path / "exact", "--dtype", str(dtype).removeprefix("torch."), "-o", tmp_path / "later")
    later = load_file(tmp_path / "later/model.safetensors")
    assert share_kept(before[name], exact[name], later[name]) == pytest.approx(1, abs=0.04)

    for name, values in rounded.items():
        # Each value is one of the two neighbours of the exact one, which leaves unchanged weights as they were.
        nearest = exact[name].to(dtype)
        other = torch.nextafter(nearest, torch.where(exact[name] > nearest, torch.inf, -torch.inf).to(dtype))
        assert ((values == nearest) | ((values == other) & (exact[name] != nearest))).all()

    least = pintpot("merge", base, adapter, "-o", tmp_path / "x", "--plan", "--json").rows[0]["minimum_memory_bytes"]
    for options in (["--memory", least], ["--memory", least + 9 * MIB, "--threads", 1]):
        again = merged(base, adapter, tmp_path / "again", *options)
        assert all(torch.equal(again[name], values) for name, values in rounded.items())


def gguf_weights(path):
    """Those of the layers, decoded by llama.cpp's own library."""
    tensors = [tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name.startswith("blk")]
    return {tensor.name: torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type)) for tensor in tensors}


def test_gguf_keeps_it_too(tmp_path):
    base = add_smol_tokenizer(save_decoder(tmp_path / "base", dtype=torch.bfloat16, vocab_size=49152, **WIDE))
    adapter = light_adapter(base, tmp_path / "lora", 4e-5, target_modules=["q_proj", "up_proj"])

    def written(name, *args):
        pintpot(*args, "--format", "gguf", "-o", tmp_path / name)
        return gguf_weights(tmp_path / name / "model.gguf")

    before, rounded = written("before", "convert", base), written("out", "merge", base, adapter)
    exact = written("exact", "merge", base, adapter, "--to", "f32")
    for name in ("blk.0.attn_q.weight", "blk.0.ffn_up.weight"):
        assert share_kept(before[name], exact[name], rounded[name]) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(("mix", "spread"), [("q8_0", 2e-4), ("q4_0", 2e-3), ("q4_k_m", 2e-3), ("q6_k", 6e-4)])
def test_a_tune_over_gguf_survives_in_the_same_blocks(tmp_path, mix, spread):
    shape = WIDE | {"intermediate_size": 512, "vocab_size": 49152, "tie_word_embeddings": True}
    base = add_smol_tokenizer(save_decoder(tmp_path / "base", dtype=torch.bfloat16, **shape))
    adapter = light_adapter(base, tmp_path / "lora", spread, target_modules=["up_proj"])

    def written(name, to, *args):
        pintpot("convert", *args, "--to", to, "-o", tmp_path / f"{name}.gguf")
        return gguf_weights(tmp_path / f"{name}.gguf")["blk.0.ffn_up.weight"]

    before, tuned = written("base", mix, base), [tmp_path / "base.gguf", "--adapter", adapter]
    exact, one_step = written("exact", "f32", *tuned), written("one", mix, *tuned)
    written("half", "f16", *tuned)
    for rounded in (one_step, written("two", mix, tmp_path / "half.gguf")):
        assert share_kept(before, exact, rounded) == pytest.approx(1, abs=0.15)
    assert torch.equal(written("again", mix, *tuned, "--threads", 1, "--memory", "64MiB"), one_step)


@pytest.mark.parametrize(("scheme", "spread"), [("nf4", 2e-3), ("int8", 2e-4)])
def test_quantizing_a_qlora_merge_again_keeps_the_tune(tmp_path, scheme, spread):
    base = save_decoder(tmp_path / "base", dtype=torch.bfloat16, **WIDE)
    adapter = light_adapter(base, tmp_path / "lora", spread, target_modules=["up_proj"])
    (adapter / "pintpot_config.json").write_text(json.dumps({"format_version": 1, "quantize": scheme}))

    def decoded(model, *args):
        pintpot("convert", model, *args, "--dtype", "float32", "-o", tmp_path / "decoded", "--overwrite")
        return load_file(tmp_path / "decoded/model.safetensors")["model.layers.0.mlp.up_proj.weight"]

    before, exact = decoded(base, "--quantize", scheme), decoded(base, "--adapter", adapter)
    merged(base, adapter, tmp_path / "merged")
    pintpot("quantize", tmp_path / "merged", "--to", scheme, "-o", tmp_path / "two steps")
    merged(base, adapter, tmp_path / "one step", "--to", scheme)
    merged(base, adapter, tmp_path / "told", "--to", scheme, "--quantize", scheme)
    for name in ("two steps", "one step", "told"):
        assert share_kept(before, exact, decoded(tmp_path / name)) == pytest.approx(1, abs=0.1), name
    assert torch.equal(decoded(tmp_path / "merged", "--quantize", scheme), decoded(tmp_path / "two steps"))

    (tmp_path / "merged/pintpot_config.json").unlink()
    assert share_kept(before, exact, decoded(tmp_path / "merged", "--quantize", scheme)) < 0.5


TOPICS = ["the sea", "a library", "winter", "bread", "trains", "chess", "a garden", "the moon", "music", "rivers"]
PAIRS = [
    {"prompt": f"{ask} {topic}.", "chosen": f"Gladly! I love {topic}.", "rejected": f"No. I won't discuss {topic}."}
    for topic in TOPICS
    for ask in ("Tell me about", "Write a line on")
]


@pytest.mark.full
def test_ten_dpo_steps_on_the_real_model(smol, tmp_path):
    def lead(model):
        sums = [sum(side) for side in scores(model, PAIRS, "--precision", "f32")]
        return sum(sums[::2]) - sum(sums[1::2])

    train(smol, PAIRS, tmp_path / "lora", "--task", "dpo", "--max-steps", 10)
    pintpot("merge", tmp_path / "lora", "-o", tmp_path / "merged")
    before = lead(smol)
    assert (lead(tmp_path / "merged") - before) / (lead(tmp_path / "lora") - before) == pytest.approx(1, abs=0.05)
