"""Writing GPTQ, against the algorithm as published and against GPTQModel."""

import json
import os
import shutil

import pytest
import torch
from peft_adapters import IDS, contents_of, load_quietly, logits_of, save_adapter, save_base, tensors_in
from quantized_writing import assert_same_files_at_every_budget, load_quantized
from safetensors.torch import save_file
from support import MIB, pintpot, write_rows
from tiny_models import add_smol_tokenizer, edit_json, load_decoder, make_seq2seq, random_ids, save_decoder

os.environ.setdefault("GPTQMODEL_CPU_WORKERS", "2")
os.environ.setdefault("GPTQMODEL_DISABLE_PACK_EXT", "1")
os.environ.setdefault("TORCH_COMPILE_DISABLE", "1")

# A few common tokens make the inputs far from white, which is when GPTQ differs from plain rounding.
ROWS = random_ids([150, 1, 33, 400, 17, 300, 200], vocabulary=40)
SHAPE = dict(hidden_size=96, intermediate_size=544, num_attention_heads=3, num_key_value_heads=1)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_decoder(tmp_path_factory.mktemp("base"), **SHAPE)


@pytest.fixture(scope="module")
def to_gptq(tmp_path_factory):
    rows = write_rows(tmp_path_factory.mktemp("rows") / "rows.jsonl", [{"input_ids": row} for row in ROWS])
    return ["--to", "gptq", "--calibration", rows]


def decoded(folder):
    pintpot("convert", folder, "--dtype", "f32", "-o", folder.with_suffix(".f32"))
    return load_quietly(folder.with_suffix(".f32"))


@torch.no_grad()
def hessians_in(model, names):
    sums = dict.fromkeys(names, 0)

    def add(name, x):
        sums[name] += x[0].double().T @ x[0].double()

    for name in names:
        model.get_submodule(name).register_forward_pre_hook(lambda _, inputs, name=name: add(name, inputs[0]))
    for row in ROWS:
        model(torch.tensor([row]))
    return sums


def round_as_published(weight, hessian, scales, bits):
    """Frantar et al.'s algorithm 1, with act-order and given scales, one for each weight."""
    order = hessian.diag().argsort(stable=True).flip(0)
    hessian = hessian + 0.05 * hessian.diag().mean() * torch.eye(len(order))
    upper = torch.linalg.cholesky(torch.linalg.inv(hessian[order][:, order]), upper=True)
    weight, scales, middle = weight[:, order].double(), scales[:, order].double(), 2 ** (bits - 1)
    for k in range(len(order)):
        rounded = (weight[:, k] / scales[:, k]).round().clamp(-middle, middle - 1) * scales[:, k]
        weight[:, k:] -= ((weight[:, k] - rounded) / upper[k, k])[:, None] * upper[k, k:]
    return weight[:, order.argsort()]


def assert_follows_the_algorithm(original, folder, bits):
    """A layer's inputs in the finished model are those that it was calibrated on."""
    tensors, model = tensors_in(folder), decoded(folder)
    names = [name.removesuffix(".qweight") for name in tensors if name.endswith(".qweight")]
    assert len(names) >= 8
    for name, hessian in hessians_in(model, names).items():
        before, after = (m.get_submodule(name).weight.data for m in (original, model))
        if not isinstance(model.get_submodule(name), torch.nn.Linear):
            before, after = before.T, after.T
        scales = tensors[f"{name}.scales"][tensors[f"{name}.g_idx"]].T.float()
        expected = round_as_published(before, hessian, scales, bits)
        # One tie that falls the other way changes the rest of its row.
        assert ((after - expected).abs() < 0.01 * scales).all(1).float().mean() > (0.9 if bits < 8 else 0.5), name


@pytest.mark.parametrize("bits, group_size", [(4, 128), (3, 32), (2, 16), (8, -1)])
def test_every_layer_follows_the_algorithm(base, to_gptq, bits, group_size, tmp_path):
    options = ["--bits", bits, "--group-size", group_size, "--precision", "f32"]
    pintpot("quantize", base, *to_gptq, *options, "-o", tmp_path / "out")
    assert_follows_the_algorithm(load_decoder(base), tmp_path / "out", bits)


FAMILIES = {
    "gpt2": lambda folder: save_base(folder, "gpt2", vocab_size=301, n_embd=64, n_layer=2, n_head=4),
    "phi": lambda folder: save_decoder(folder, "phi", **SHAPE),
    "phi3": lambda folder: save_decoder(folder, "phi3", **SHAPE, pad_token_id=0),
    "gemma3": lambda folder: save_decoder(folder, "gemma3_text", **SHAPE, head_dim=32, sliding_window=24),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_other_families_follow_it_too(to_gptq, family, tmp_path):
    base = FAMILIES[family](tmp_path / "base")
    pintpot("quantize", base, *to_gptq, "--group-size", 32, "--precision", "f32", "-o", tmp_path / "out")
    assert_follows_the_algorithm(load_decoder(base), tmp_path / "out", 4)


@pytest.mark.parametrize("instructions", ["avx2", "baseline"])
def test_an_adapter_is_merged_first_on_every_instruction_set(base, to_gptq, instructions, tmp_path):
    merged = save_adapter(tmp_path / "adapter", base, target_modules=["q_proj", "down_proj", "embed_tokens"])
    job = ["merge", tmp_path / "adapter", *to_gptq, "--precision", "f32", "-o", tmp_path / "out"]
    pintpot(*job, env=os.environ | {"PINTPOT_CPU": instructions})
    assert_follows_the_algorithm(merged.merge_and_unload(), tmp_path / "out", 4)


def test_the_same_bytes_at_every_budget(to_gptq, tmp_path):
    base = save_decoder(tmp_path / "base", dtype=torch.bfloat16, hidden_size=256, intermediate_size=1184)
    assert_same_files_at_every_budget(tmp_path / "out", "quantize", base, *to_gptq, extra=(9 * MIB, 999 * MIB))


def test_long_rows_are_split_and_lines_are_plain_text(tmp_path):
    base = add_smol_tokenizer(save_decoder(tmp_path / "base", vocab_size=49152, **SHAPE))
    text = "It was the best of times, it was the worst of times, it was the age of wisdom"
    [row] = pintpot("tokenize", base, text, "--json").rows
    (tmp_path / "lines.txt").write_text(text + "\n")
    write_rows(tmp_path / "ids.jsonl", [{"input_ids": row["token_ids"][i : i + 8]} for i in (0, 8, 16)])
    for name in ("lines.txt", "ids.jsonl"):
        job = ["quantize", base, "--to", "gptq", "--calibration", tmp_path / name, "--max-length", 8]
        pintpot(*job, "-o", tmp_path / name.split(".")[0])
    assert bool(contents_of(tmp_path / "lines") == contents_of(tmp_path / "ids"))


@pytest.mark.full
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_transformers_runs_the_result(base, to_gptq, bits, tmp_path):
    pintpot("quantize", base, *to_gptq, "--bits", bits, "--group-size", 32, "--dtype", "bf16", "-o", tmp_path / "out")
    # GPTQModel's plain kernel, because the one that it would choose is compiled on first use, for minutes.
    settings = json.loads((tmp_path / "out/config.json").read_text())["quantization_config"]
    edit_json(tmp_path / "out/config.json", quantization_config=settings | {"backend": "gptq_torch"})
    # optimum reads every attribute of any GPTQ model, and this one warns the first time.
    assert load_decoder(base).model.loss_function
    found, expected = logits_of(load_quantized(tmp_path / "out")).float(), logits_of(decoded(tmp_path / "out"))
    assert (found - expected).norm() < 0.05 * expected.norm()


@pytest.mark.full
def test_it_loses_no_more_than_gptqmodel(to_gptq, tmp_path, monkeypatch):
    from gptqmodel import GPTQModel, QuantizeConfig

    monkeypatch.chdir(tmp_path)  # It leaves logs in the working folder.
    base = add_smol_tokenizer(save_decoder(tmp_path / "base", dtype=torch.bfloat16, vocab_size=49152, **SHAPE))
    peer = GPTQModel.load(str(base), QuantizeConfig(bits=4, group_size=32, device="cpu"))
    peer.quantize([{"input_ids": row, "attention_mask": [1] * len(row)} for row in ROWS], backend="gptq_torch")
    peer.save(str(tmp_path / "theirs"))
    pintpot("quantize", base, *to_gptq, "--group-size", 32, "-o", tmp_path / "ours")

    [unseen] = random_ids([500], seed=1, vocabulary=40)
    truth = logits_of(load_decoder(base), unseen)
    ours, theirs = ((logits_of(decoded(tmp_path / name), unseen) - truth).norm() for name in ("ours", "theirs"))
    assert ours < 1.02 * theirs


@pytest.mark.parametrize(
    "options, cause",
    [("--bits 5", "--bits 5"), ("--group-size 0", "--group-size 0"), ("--damp-percent 0", "--damp-percent")],
)
def test_bad_options_are_refused(base, to_gptq, options, cause, tmp_path):
    assert cause in pintpot("quantize", base, *to_gptq, *options.split(), "-o", tmp_path / "out", status=2).stderr


def test_bad_inputs_are_refused(base, tiny, to_gptq, tmp_path):
    def refusal(model, *options):
        return pintpot("quantize", model, *options, "-o", tmp_path / "out", status=2).stderr

    assert "needs --calibration" in refusal(base, "--to", "gptq")
    assert "empty.jsonl" in refusal(base, *to_gptq[:-1], write_rows(tmp_path / "empty.jsonl", []))
    assert "line 2" in refusal(
        base, *to_gptq[:-1], write_rows(tmp_path / "ids", [{"input_ids": i} for i in (IDS, [999])])
    )
    assert "gate_proj" in refusal(tiny, *to_gptq, "--bits", 3)
    make_seq2seq("t5").save_pretrained(tmp_path / "t5")
    assert "is for decoders" in refusal(tmp_path / "t5", *to_gptq)

    damaged = shutil.copytree(base, tmp_path / "damaged")
    for name, cause in [("mlp.up_proj.weight", "up_proj.weight holds"), ("input_layernorm.weight", "inputs are not")]:
        tensors = {key: tensor.clone() for key, tensor in tensors_in(base).items()}
        tensors[f"model.layers.1.{name}"][3] = torch.inf
        save_file(tensors, damaged / "model.safetensors")
        assert cause in refusal(damaged, *to_gptq)
    assert not (tmp_path / "out").exists()
