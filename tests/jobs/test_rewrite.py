"""What merge and convert promise of their output, whatever the adapter."""

import json
import os
import resource
import shutil
import subprocess

import pytest
import torch
from peft_adapters import LINEARS, assert_same_logits, contents_of, load_quietly, save_adapter, tensors_in
from safetensors.torch import save_file
from support import BIN, MIB, cached_bytes, pintpot
from tiny_models import edit_json, load_decoder, save_decoder


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """An adapter, whose own file and whose base's embedding are each larger than the smallest budget."""
    folder = tmp_path_factory.mktemp("large")
    shape = dict(vocab_size=70001, hidden_size=240, intermediate_size=333, tie_word_embeddings=True)
    base = save_decoder(folder / "base", dtype=torch.bfloat16, **shape)
    save_adapter(folder / "adapter", base, r=33, use_dora=True, target_modules=[*LINEARS, "embed_tokens", "lm_head"])
    yield folder / "adapter"
    shutil.rmtree(folder)


def test_the_same_bytes_at_every_budget(large, tmp_path):
    job = [
        "merge",
        large,
        "-o",
        tmp_path / "out",
        "--overwrite",
        "--pad-to-multiple-of",
        64,
        "--max-shard-size",
        "40MB",
    ]
    [plan] = pintpot(*job, "--plan", "--json").rows
    smallest = plan["minimum_memory_bytes"]
    assert list(tmp_path.iterdir()) == [] and smallest < 70001 * 240 * 2
    assert f"--memory {smallest // MIB}MiB" in pintpot(*job, "--memory", smallest - 1, status=3).stderr
    first = None
    for budget, threads in [(smallest, 1), (smallest, 7), (smallest + 9 * MIB, 2), (64 * MIB, 3), (999 * MIB, 2)]:
        assert pintpot(*job, "--memory", budget, "--threads", threads).peak_bytes <= budget
        contents = contents_of(tmp_path / "out")
        first = first or contents
        assert bool(contents == first)
    [written] = (item["bytes"] for item in plan["items"] if item["name"] == "the new model")
    assert sum(map(len, first.values())) == pytest.approx(written, abs=9999)
    load_quietly(tmp_path / "out")


@pytest.mark.parametrize("instructions", ["avx2", "baseline"])
def test_every_instruction_set_merges(tiny, instructions, tmp_path):
    reference = save_adapter(tmp_path / "adapter", tiny, use_dora=True)
    pintpot("merge", tmp_path / "adapter", "-o", tmp_path / "out", env=os.environ | {"PINTPOT_CPU": instructions})
    assert_same_logits(tmp_path / "out", reference)


def with_tensors(source, folder, extra):
    shutil.copytree(source, folder)
    save_file(tensors_in(source) | extra, folder / "model.safetensors")
    return folder


def bits_of(tensors):
    return {name: (t.dtype, t.shape, t.reshape(-1).view(torch.uint8).tolist()) for name, t in tensors.items()}


def test_what_no_adapter_touches_is_copied_as_it_is(tiny, tmp_path):
    noise = torch.randint(256, (7, 1202), dtype=torch.uint8)
    extra = {"mtp.fc.weight": noise.view(torch.bfloat16), "mtp.flags": noise[0, :3].clone(), 'mtp."é"': torch.ones(0)}
    base = with_tensors(tiny, tmp_path / "base", extra | {"mtp.step": torch.tensor(7)})
    (base / "modeling_odd.py").write_text("raise SystemExit\n")
    edit_json(base / "config.json", auto_map={"AutoModel": "modeling_odd.Odd"})
    (base / "model.gguf").write_text("other weights")
    save_adapter(tmp_path / "adapter", tiny, target_modules=["q_proj"])
    pintpot("merge", base, tmp_path / "adapter", "-o", tmp_path / "out")
    before, after = bits_of(tensors_in(base)), bits_of(tensors_in(tmp_path / "out"))
    assert {name for name in before if before[name] != after[name]} == {name for name in before if "q_proj" in name}
    assert set(contents_of(tmp_path / "out")) == set(contents_of(base)) - {"model.gguf"}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_convert_a_pytorch_file_with_shared_and_transposed_storage(dtype, tmp_path):
    base = save_decoder(tmp_path / "base", tie_word_embeddings=True)
    expected = {name: tensor.to(getattr(torch, dtype)) for name, tensor in tensors_in(base).items()}
    state = load_decoder(base).state_dict()
    state |= {name: tensor.t().contiguous().t() for name, tensor in state.items() if "up_proj" in name}
    torch.save(state, base / "pytorch_model.bin")
    (base / "model.safetensors").unlink()
    pintpot("convert", base, "-o", tmp_path / "out", "--dtype", dtype, "--max-shard-size", "50KB")
    assert bits_of(tensors_in(tmp_path / "out")) == bits_of(expected)
    index = json.loads((tmp_path / "out/model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in expected.values())
    assert json.loads((tmp_path / "out/config.json").read_text())["dtype"] == dtype
    load_quietly(tmp_path / "out")


def test_overflowing_float16_stops_the_job(tiny, tmp_path):
    masked = with_tensors(tiny, tmp_path / "masked", {"mask": torch.tensor([0, -torch.inf, 65504])})
    pintpot("convert", masked, "-o", tmp_path / "out", "--dtype", "float16")
    before = contents_of(tmp_path / "out")
    huge = with_tensors(tiny, tmp_path / "huge", {"wide": torch.tensor([0, -torch.inf, 7e4])})
    refusal = pintpot("convert", huge, "-o", tmp_path / "out", "--dtype", "float16", "--overwrite", status=2)
    assert "wide overflows float16" in refusal.stderr and contents_of(tmp_path / "out") == before


@pytest.mark.parametrize("side", "AB")
def test_an_adapter_that_diverged_stops_the_job(tiny, side, tmp_path):
    save_adapter(tmp_path / "adapter", tiny)
    factors = tensors_in(tmp_path / "adapter")
    factors[f"base_model.model.model.layers.1.mlp.up_proj.lora_{side}.weight"][-1, -1] = torch.nan
    save_file(factors, tmp_path / "adapter/adapter_model.safetensors")
    refusal = pintpot("merge", tmp_path / "adapter", "-o", tmp_path / "out", status=2)
    assert "up_proj.weight is not finite" in refusal.stderr and os.listdir(tmp_path) == ["adapter"]


def test_bad_outputs_and_options(tiny, tmp_path):
    base = shutil.copytree(tiny, tmp_path / "models/base")
    (tmp_path / "link").symlink_to(base)
    (tmp_path / "file").write_text("")
    (tmp_path / "full").mkdir()
    (tmp_path / "full/kept").write_text("")
    before = contents_of(tmp_path)
    for output, options, cause in [
        (f"{base}/", ["--overwrite"], "input"),
        (tmp_path / "link", ["--overwrite"], "input"),
        (tmp_path / "models", ["--overwrite"], "input"),
        (tmp_path / "full", [], "--overwrite"),
        (tmp_path / "file", ["--overwrite"], "is a file"),
        (tmp_path / "file/out", [], "file"),
        (tmp_path / "out", ["--dtype", "int3"], "int3"),
        (tmp_path / "out", ["--max-shard-size", "big"], "--max-shard-size"),
        (tmp_path / "out", ["--pad-to-multiple-of", 0], "--pad-to-multiple-of"),
    ]:
        assert cause in pintpot("convert", base, "-o", output, *options, status=2).stderr
    assert "convert" in pintpot("merge", base, "-o", tmp_path / "out", status=2).stderr
    assert contents_of(tmp_path) == before
    edit_json(base / "config.json", quantization_config={"quant_method": "hqq"})
    assert "hqq" in pintpot("convert", base, "-o", tmp_path / "out", status=2).stderr


def test_too_little_disk_is_found_first(tiny, tmp_path):
    base = shutil.copytree(tiny, tmp_path / "base")
    size = 2 * shutil.disk_usage(tmp_path).free
    header = json.dumps({"hollow": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    with open(base / "model.safetensors", "wb") as sparse:
        sparse.write(len(header).to_bytes(8, "little") + header)
        sparse.truncate(8 + len(header) + size)
    assert "disk space" in pintpot("convert", base, "-o", tmp_path / "out", status=2).stderr
    assert os.listdir(tmp_path) == ["base"]
    shutil.rmtree(base)


def test_a_failed_write_leaves_the_old_model(tiny, large, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20 * MIB, 20 * MIB))

    out = shutil.copytree(tiny, tmp_path / "out")
    command = [BIN / "pintpot", "merge", large, "-o", out, "--overwrite"]
    done = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert done.returncode == 1 and "cannot write" in done.stderr
    assert contents_of(out) == contents_of(tiny) and os.listdir(tmp_path) == ["out"]


def test_the_page_cache_is_left_alone(large, tmp_path):
    pintpot("merge", large, "-o", tmp_path / "out")
    if subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path], text=True).strip() == "tmpfs":
        pytest.skip("the temporary folder is kept in RAM")
    assert cached_bytes(tmp_path / "out/model.safetensors") < MIB
