"""The random checkpoints against transformers and peft, and the harness's own measuring. Nothing here is timed."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from bench import machine, process
from bench.__main__ import select
from bench.checkpoints.folders import write_adapter, write_model
from bench.checkpoints.shapes import SHAPES
from bench.checkpoints.weights import split_into_shards
from bench.harness import MIB, Case, Failure, Figures, Settings, alternate, delete_temporary_models, model_folder
from bench.report import print_table
from bench.suites.memory import text_of_length
from bench.suites.seq2seq import translation

NARROW = dict(hidden_size=64, intermediate_size=96, num_attention_heads=4, num_key_value_heads=2)
ENGLISH = "The keeper of the lighthouse walked down to the harbour every morning, and asked why the sky was blue."


@pytest.mark.parametrize(
    "name, layers, parameters, shards",
    [
        ("llama-3-8b", 32, 8_030_261_248, 4),
        ("llama-3-70b-width", 80, 70_553_706_496, 30),
        ("llama-2-13b", 40, 13_015_864_320, 3),
    ],
)
def test_shapes_have_the_published_sizes(name, layers, parameters, shards):
    shape = SHAPES[name].with_config(num_hidden_layers=layers)
    dtype = shape.config["torch_dtype"]
    assert sum(tensor.bytes_as(dtype) for tensor in shape.tensors(shape)) == 2 * parameters
    assert len(split_into_shards(shape.tensors(shape), dtype, shape.max_shard_bytes)) == shards


@pytest.mark.parametrize("name, tokens, merges", [("llama-3-8b", 128_256, 280_147), ("llama-2-13b", 32_000, 61_249)])
def test_a_narrow_checkpoint_and_its_adapter_work_in_the_references(name, tokens, merges, tmp_path):
    import peft
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    shape = replace(SHAPES[name].with_config(**NARROW), max_shard_bytes=5_000_000)
    write_model(shape, tmp_path / "model")
    write_adapter(shape, tmp_path / "adapter", rank=4)

    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    assert len(tokenizer) == tokens
    assert len(json.loads((tmp_path / "model/tokenizer.json").read_bytes())["model"]["merges"]) == merges
    assert len(tokenizer.encode(ENGLISH)) < 1.6 * len(ENGLISH.split())
    assert tokenizer.decode(tokenizer.encode("Café\n😀 1234"), skip_special_tokens=True) == "Café\n😀 1234"
    assert len(tokenizer.encode(text_of_length(tmp_path / "model", 253))) == 253
    chat = [{"role": "user", "content": ENGLISH}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    assert ids[0, 0] == shape.config["bos_token_id"] and shape.config["eos_token_id"] in ids

    model, problems = AutoModelForCausalLM.from_pretrained(tmp_path / "model", output_loading_info=True)
    assert not any(problems.values())
    with torch.no_grad():
        logits = model(ids).logits.float()
        adapted = peft.PeftModel.from_pretrained(model, tmp_path / "adapter")(ids).logits.float()
    assert 0.5 < logits.std() < 2
    assert (logits == 0).all(dim=1)[0].nonzero().flatten().tolist() == sorted(tokenizer.added_tokens_decoder)
    assert 0.05 < (adapted - logits).std() < 1.2


@pytest.mark.full
def test_a_narrow_nllb_translates_as_in_transformers(tmp_path):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    assert SHAPES["nllb-3.3b"].weight_bytes == 4 * 3_344_863_232
    narrow = dict(
        d_model=64, encoder_ffn_dim=96, decoder_ffn_dim=96, encoder_attention_heads=4, decoder_attention_heads=4
    )
    write_model(SHAPES["nllb-3.3b"].with_layers(2).with_config(**narrow), tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert (type(tokenizer).__name__, len(tokenizer)) == ("NllbTokenizer", 256_204)
    assert tokenizer.convert_tokens_to_ids(["eng_Latn", "kor_Hang"]) == [256_047, 256_098]
    model, problems = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(problems.values())
    inputs = tokenizer(ENGLISH, return_tensors="pt")
    expected = model.generate(**inputs, forced_bos_token_id=256_098, min_new_tokens=5, max_new_tokens=5)
    run = translation(Settings(tmp_path, threads=1, rounds=1), tmp_path, [ENGLISH], 5).run()
    assert run.answers == expected[:, 1:].tolist()
    assert run.stats["prompt_tokens"] < 1.6 * len(ENGLISH.split())


@pytest.mark.parametrize("keep", [False, True])
def test_a_random_model_is_shared_then_deleted_unless_kept(keep, tmp_path, monkeypatch):
    monkeypatch.setitem(SHAPES, "narrow", SHAPES["llama-2-13b"].with_config(**NARROW))
    settings = Settings(tmp_path, threads=1, rounds=1, keep=keep)
    with model_folder(settings, "narrow") as folder:
        written = machine.weight_files(folder)[0].stat().st_mtime_ns
    with model_folder(settings, "narrow") as again:
        assert machine.weight_files(again)[0].stat().st_mtime_ns == written
    delete_temporary_models(settings)
    assert list(tmp_path.iterdir()) == ([folder] if keep else [])


def test_a_childs_peak_is_its_own():
    ballast = b"x" * (200 * MIB)
    finished = process.run(sys.executable, "-c", "print(len(b'x' * (50 << 20)))")
    assert int(finished.stdout) < finished.peak_bytes < len(ballast) / 2
    with pytest.raises(Failure, match="exited with 1\nthe cause"):
        process.run(sys.executable, "-c", "exit('the cause')")


def test_contenders_take_turns(tmp_path):
    figures = iter([1, 20, 3, 10, 2, 30])
    assert alternate(Settings(tmp_path, threads=1, rounds=3), figures.__next__, figures.__next__) == [3, 30]


def test_filters_choose_suites_and_rows():
    assert len(select(["memory:", "DECODE, 135m"])) == 4
    with pytest.raises(LookupError, match="'prefil of'"):
        select(["memory", "prefil of"])


def test_the_table_tells_met_missed_skipped_and_failed_apart(tmp_path, capsys):
    cases = {
        "time": Case("", "peer", "s", 5, lambda _: Figures(1, 5), lower_is_better=True),
        "rate": Case("", "peer", "GB/s", 2, lambda _: Figures(1500, 1000, "a|b")),
        "absent": select(["decode, 135M"]).popitem()[1],
        "broken": Case("", "peer", "s", 1, lambda _: process.run(sys.executable, "-c", "exit('the cause')")),
    }
    assert not print_table(cases, Settings(tmp_path, threads=1, rounds=1))
    assert capsys.readouterr().out.splitlines()[2:] == [
        "| time | 1.00 s | peer | 5.00 s | 5.00x | 5x | yes |  |",
        r"| rate | 1,500 GB/s | peer | 1,000 GB/s | 1.50x | 2x | no | a\|b |",
        "| absent |  | llama.cpp |  |  | 1.2x | skipped | needs --llama-bench |",
        "| broken |  | peer |  |  | 1x | failed | the cause |",
    ]


def test_the_generator_overwrites_nothing(tmp_path):
    (tmp_path / "config.json").write_text("mine")
    command = [sys.executable, "-m", "bench.checkpoints", "llama-2-13b", tmp_path, "--lora-r", "1", "--layers", "1"]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 2 and "not an empty folder" in refused.stderr
