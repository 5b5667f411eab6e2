"""Writing nf4 and int8, and --quantize, against bitsandbytes."""

import json
import os
import shutil

import peft
import pytest
import torch
import transformers
from peft_adapters import IDS, contents_of, load_quietly, logits_of, save_adapter, save_base, tensors_in
from quantized_writing import (
    assert_same_files_at_every_budget,
    decoded_by_bitsandbytes,
    load_quantized,
    loaded_by_bitsandbytes,
)
from safetensors.torch import save_file
from support import assert_same_at_every_budget, pintpot, scores
from tiny_models import LLAMA, edit_json, load_decoder, logprobs_of, make_seq2seq, random_ids, save_decoder

SCHEMES = ["nf4", "int8"]
GPT2 = dict(vocab_size=301, n_embd=64, n_layer=2, n_head=4, bos_token_id=1, eos_token_id=2)
CONV1D = dict(target_modules=["c_attn", "c_proj", "c_fc"], fan_in_fan_out=True)


@pytest.fixture(scope="module")
def half(tmp_path_factory):
    return save_decoder(tmp_path_factory.mktemp("half"), dtype=torch.bfloat16, intermediate_size=128)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """An adapter on matrices that span several blocks of the output, and whose rows end inside blocks of 64."""
    folder = tmp_path_factory.mktemp("large")
    base = save_decoder(folder / "base", dtype=torch.bfloat16, hidden_size=328, intermediate_size=4099)
    save_adapter(folder / "adapter", base, use_dora=True)
    yield folder / "adapter"
    shutil.rmtree(folder)


def assert_same_as_bitsandbytes(ours, theirs):
    ours, theirs = tensors_in(ours), tensors_in(theirs)
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        found = ours[name]
        if "quant_state" in name:
            found, expected = (json.loads(bytes(state.tolist())) for state in (found, expected))
            assert found == expected | {"nested_offset": pytest.approx(expected["nested_offset"], rel=1e-6)}
            continue
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
        if name.endswith("nested_absmax"):
            torch.testing.assert_close(found, expected)
        elif name.endswith(".absmax"):
            # Its CPU kernel rounds each scale to 16 bits before it looks for the nearest code.
            table = theirs[name.replace("absmax", "nested_quant_map")]
            near_tie = (found.int() - expected.int()).abs() == 1
            assert (
                (found == expected) | near_tie | ((table[found.long()] - table[expected.long()]).abs() < 1e-4)
            ).all()
            assert (found != expected).sum() <= 2 + len(found) // 50
        else:
            assert torch.equal(found, expected), name


def save_with_an_empty_row(folder):
    tensors = tensors_in(save_decoder(folder, dtype=torch.float16, attention_bias=True, tie_word_embeddings=True))
    tensors["model.layers.0.self_attn.q_proj.weight"][3] = 0
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


BASES = {
    "ragged": lambda folder: save_decoder(folder, dtype=torch.bfloat16, hidden_size=72, intermediate_size=1003),
    "tied": save_with_an_empty_row,
    "gpt2": lambda folder: save_base(folder, "gpt2", **GPT2),
    "t5": lambda folder: make_seq2seq("t5").to(torch.bfloat16).save_pretrained(folder),
}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("kind", BASES)
def test_the_tensors_are_those_of_bitsandbytes(kind, scheme, tmp_path):
    BASES[kind](tmp_path / "base")
    loaded_by_bitsandbytes(tmp_path / "base", scheme).save_pretrained(tmp_path / "theirs")
    assert pintpot("quantize", tmp_path / "base", "--to", scheme, "-o", tmp_path / "ours", "--quiet").stderr == ""
    assert_same_as_bitsandbytes(tmp_path / "ours", tmp_path / "theirs")
    load_quantized(tmp_path / "ours")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_transformers_runs_the_result(half, scheme, tmp_path):
    pintpot("quantize", half, "--to", scheme, "-o", tmp_path / "ours", "--max-shard-size", "20KB")
    ours, theirs = logits_of(load_quantized(tmp_path / "ours")), logits_of(loaded_by_bitsandbytes(half, scheme))
    assert (ours - theirs).float().norm() < 0.03 * theirs.float().norm()


def test_a_vision_tower_stays_as_it_is(tmp_path):
    tower = dict(hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=32)
    shape = dict(text_config=LLAMA | {"head_dim": 16}, vision_config=tower, mm_tokens_per_image=4)
    base = save_base(tmp_path / "base", "gemma3", transformers.AutoModelForImageTextToText, **shape)
    pintpot("quantize", base, "--to", "nf4", "-o", tmp_path / "out")
    names = decoded_by_bitsandbytes(load_quantized(tmp_path / "out"))
    assert len(names) == 14 and all("language_model" in name for name in names)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_instruction_set_rounds_alike(large, scheme, tmp_path):
    for name in ("", "avx2", "baseline"):
        env = os.environ | ({"PINTPOT_CPU": name} if name else {})
        pintpot("quantize", large.with_name("base"), "--to", scheme, "-o", tmp_path / f"_{name}", env=env)
        assert bool(contents_of(tmp_path / f"_{name}") == contents_of(tmp_path / "_"))


@pytest.mark.parametrize("options", ["--to nf4", "--quantize nf4 --to int8", "--quantize int8"])
def test_the_same_bytes_at_every_budget(large, options, tmp_path):
    assert_same_files_at_every_budget(tmp_path / "out", "merge", large, *options.split())


@pytest.mark.parametrize("scheme", SCHEMES)
def test_merging_to_a_scheme_rounds_once(large, scheme, tmp_path):
    pintpot("merge", large, "--dtype", "float32", "-o", tmp_path / "exact")
    pintpot("quantize", tmp_path / "exact", "--to", scheme, "--dtype", "bfloat16", "-o", tmp_path / "later")
    pintpot("merge", large, "--to", scheme, "-o", tmp_path / "at_once")
    assert bool(contents_of(tmp_path / "later") == contents_of(tmp_path / "at_once"))


def rounded_model(base, scheme, folder):
    """The base in f32, with the weights that bitsandbytes reads from our quantized copy of it."""
    pintpot("quantize", base, "--to", scheme, "-o", folder)
    model = load_decoder(base)
    for name, weight in decoded_by_bitsandbytes(load_quantized(folder)).items():
        is_conv1d = isinstance(model.get_submodule(name.removesuffix(".weight")), transformers.Conv1D)
        model.get_parameter(name).data = weight.T.contiguous() if is_conv1d else weight
    return model


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_quantizing_on_the_way_in_puts_adapters_on_the_rounded_weights(half, family, scheme, tmp_path):
    base = half if family == "llama" else save_base(tmp_path / "base", family, **GPT2)
    adapter, copy = tmp_path / "adapter", tmp_path / "copy"
    save_adapter(adapter, base, use_dora=True, **(CONV1D if family == "gpt2" else {}))
    reference = peft.PeftModel.from_pretrained(rounded_model(base, scheme, copy), adapter)

    [found] = scores(adapter, [IDS], "--quantize", scheme, "--precision", "f32")
    torch.testing.assert_close(torch.tensor(found), logprobs_of(reference, IDS), atol=1e-3, rtol=0)
    assert scores(adapter, [IDS], "--base", copy, "--precision", "f32") == [found]

    for source in (["--quantize", scheme], ["--base", copy]):
        pintpot("merge", adapter, *source, "--dtype", "f32", "-o", tmp_path / "merged", "--overwrite")
        torch.testing.assert_close(
            logits_of(load_quietly(tmp_path / "merged")), logits_of(reference), atol=1e-3, rtol=0
        )


def test_quantizing_on_the_way_in_keeps_the_budget(large):
    assert_same_at_every_budget("score", large, random_ids([9, 20]), "--quantize", "nf4")


def save_slight_adapter(folder, base):
    """Its update is far less than half a step of nf4."""
    save_adapter(folder, base)
    edit_json(folder / "adapter_config.json", lora_alpha=1)
    return folder


def share_and_error(base, exact, written):
    names = [name for name in base if name.endswith("_proj.weight")]
    base, exact, written = (torch.cat([t[name].flatten() for name in names]).double() for t in (base, exact, written))
    update = exact - base
    return float((written - base) @ update / (update @ update)), float((written - exact).norm() / update.norm())


def test_a_small_update_survives_in_16_bits_and_in_4(tiny, tmp_path):
    def written(command, name, *args):
        outcome = pintpot(command, *args, "-o", tmp_path / name, "--json", "--quiet")
        return tensors_in(tmp_path / name), outcome.rows

    adapter, nf4 = save_slight_adapter(tmp_path / "adapter", tiny), tmp_path / "nf4"
    loaded_by_bitsandbytes(tiny, "nf4").save_pretrained(nf4)
    base, _ = written("convert", "base", nf4, "--dtype", "f32")
    exact, _ = written("merge", "exact", nf4, adapter, "--dtype", "f32")

    usual, report = written("merge", "usual", nf4, adapter)
    assert {tensor.dtype for tensor in usual.values()} == {torch.bfloat16} and report == []
    assert "quantization_config" not in (tmp_path / "usual/config.json").read_text()
    assert share_and_error(base, exact, usual)[0] == pytest.approx(1, abs=0.01)

    _, [report] = written("merge", "again", nf4, adapter, "--to", "nf4")
    share, error = share_and_error(base, exact, decoded_by_bitsandbytes(load_quantized(tmp_path / "again")))
    assert share == pytest.approx(1, abs=0.15)
    assert report == pytest.approx({"update_survived": share, "rounding_error": error}, abs=1e-4)
    assert f"{share:.1%} of" in pintpot("merge", nf4, adapter, "--to", "nf4", "-o", tmp_path / "text").stdout


@pytest.mark.parametrize(
    "command, options, cause",
    [
        ("quantize", "", "--to is required"),
        ("quantize", "--to fp4", "--to fp4"),
        ("quantize", "--to nf4 --group-size 32", "--group-size is for --to gptq"),
        ("convert", "--quantize gptq", "--quantize gptq"),
    ],
)
def test_bad_options_are_refused(tiny, command, options, cause, tmp_path):
    assert cause in pintpot(command, tiny, *options.split(), "-o", tmp_path / "out", status=2).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_weight_that_is_not_finite_stops_the_job(large, scheme, tmp_path):
    base, name = shutil.copytree(large.with_name("base"), tmp_path / "base"), "model.layers.0.mlp.gate_proj.weight"
    tensors = {key: tensor.clone() for key, tensor in tensors_in(base).items()}
    tensors[name][7, 5] = torch.nan
    save_file(tensors, base / "model.safetensors")
    job = ["quantize", base, "--to", scheme, "-o", tmp_path / "out", "--memory", "32MiB"]
    assert name in pintpot(*job, status=2, timeout=60).stderr
    assert list(tmp_path.iterdir()) == [base]
