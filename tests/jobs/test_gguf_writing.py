"""What merge and convert write with --format gguf, as the gguf package reads it."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import gguf
import numpy as np
import pytest
import tokenizer_builders
import torch
import transformers
from gguf_files import MODELS, Type, decoded, pair_up, read_gguf, save_model, write_gguf
from peft_adapters import contents_of, save_adapter
from support import MIB, on_rows, pintpot, scores
from tiny_models import edit_json, logprobs_of, random_ids

[IDS] = random_ids([40])
CHATML = (
    "{{ bos_token }}{% if messages[0].role != 'system' %}<|im_start|>system\nBe brief.<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


def convert(source, folder, *options, **settings):
    outcome = pintpot("convert", source, "-o", folder, "--format", "gguf", "--quiet", *options, **settings)
    return folder / "model.gguf", outcome


def error_of(values, reference):
    return np.linalg.norm(values - reference) / np.linalg.norm(reference)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its MLP's rows are no multiple of 256."""
    folder = tmp_path_factory.mktemp("wide")
    return save_model(folder, hidden_size=256, intermediate_size=352, num_hidden_layers=8), folder


@pytest.fixture
def small(tmp_path):
    save_model(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("name", MODELS)
def test_architectures_are_written_as_the_package_would(name, tmp_path):
    model = save_model(tmp_path / "model", name)
    path, outcome = convert(tmp_path / "model", tmp_path / "out")
    assert outcome.stderr == ""
    values, tensors = read_gguf(path)
    their_values, their_tensors = read_gguf(write_gguf(tmp_path / "theirs.gguf", model))
    theirs = {key: value for key, value in their_values.items() if not key.startswith("GGUF.")}
    assert {key: values[key] for key in theirs} == pytest.approx(theirs)
    assert tensors.keys() == their_tensors.keys()
    for key, tensor in their_tensors.items():
        np.testing.assert_allclose(tensors[key].data, tensor.data, rtol=1e-5 if "rope" in key else 0)
    assert torch.allclose(torch.tensor(scores(path, [IDS])[0]), logprobs_of(model, IDS), atol=1e-3)


# The most error for each type, on Gaussian weights.
BOUNDS = dict(
    F32=0, F16=3e-4, BF16=2e-3, Q8_0=0.0055, Q6_K=0.0185, Q5_K=0.038, Q5_1=0.039, Q5_0=0.043, Q4_K=0.074, Q4_0=0.087
)
# In most matrices, in the head, in layer 0's values, and in ffn_down of layers 0 and 1.
MIXES = {
    "f16": "F16 F16 F16 F16 F16",
    "bf16": "BF16 BF16 BF16 BF16 BF16",
    "q8_0": "Q8_0 Q8_0 Q8_0 Q8_0 Q8_0",
    "q6_k": "Q6_K Q6_K Q6_K Q8_0 Q8_0",
    "q5_k_m": "Q5_K Q6_K Q6_K Q8_0 Q5_1",
    "q4_k_m": "Q4_K Q6_K Q6_K Q8_0 Q5_0",
    "q4_0": "Q4_0 Q6_K Q4_0 Q4_0 Q4_0",
}


@pytest.mark.parametrize("mix", MIXES)
def test_each_mix_has_its_types_and_stays_near_the_weights(wide, mix, tmp_path):
    model, folder = wide
    _, tensors = read_gguf(convert(folder, tmp_path / "out", "--to", mix)[0])
    telling = ["blk.0.attn_q", "output", "blk.0.attn_v", "blk.0.ffn_down", "blk.1.ffn_down"]
    assert " ".join(tensors[f"{name}.weight"].tensor_type.name for name in telling) == MIXES[mix]
    for name, exact in read_gguf(write_gguf(tmp_path / "exact.gguf", model))[1].items():
        assert error_of(decoded(tensors[name]), exact.data) <= BOUNDS[tensors[name].tensor_type.name], name


@pytest.mark.parametrize("instructions", ["avx512", "avx2", "baseline"])
def test_awkward_weights_on_every_instruction_set(instructions, tmp_path):
    model = save_model(tmp_path / "model", hidden_size=256, num_hidden_layers=2)
    rows = model.model.layers[0].mlp.up_proj.weight.data
    rows[0], rows[1], rows[2], rows[3], rows[4] = 0, 0.37, -0.37, rows[3].abs(), -rows[4].abs()
    rows[5] *= 1e-30
    rows[6] *= 1e4
    rows[7, ::32] = 50
    model.save_pretrained(tmp_path / "model")
    for mix in ("q8_0", "q6_k", "q4_k_m", "q4_0"):
        path, _ = convert(tmp_path / "model", tmp_path / mix, "--to", mix, env={"PINTPOT_CPU": instructions})
        _, tensors = read_gguf(path)
        assert tensors["blk.0.ffn_down.weight"].tensor_type == Type.F16
        errors = np.linalg.norm(decoded(tensors["blk.0.ffn_up.weight"]) - rows.numpy(), axis=1)
        assert (errors <= 0.12 * rows.norm(dim=1).numpy() + 1e-20).all()


def test_the_same_bytes_at_every_budget(wide, tmp_path):
    results = []
    for threads, more in ((1, 0), (2, 3 * MIB), (5, 200 * MIB)):
        options = ("--to", "q4_k_m", "--threads", threads, "--overwrite")
        plan = convert(wide[1], tmp_path / "out", *options, "--plan", "--json")[1].rows[0]
        budget = plan["minimum_memory_bytes"] + more
        assert convert(wide[1], tmp_path / "out", *options, "--memory", budget)[1].peak_bytes <= budget
        results.append(contents_of(tmp_path / "out"))
    assert results[0] == results[1] == results[2]
    assert set(results[0]) == {"model.gguf", "Modelfile"}


def test_a_merge_in_parts(small, tmp_path):
    adapted = save_adapter(tmp_path / "adapter", small).merge_and_unload()
    options = ("-o", tmp_path / "out", "--format", "gguf", "--max-shard-size", "300KB")
    assert "Ollama" in pintpot("merge", small, tmp_path / "adapter", *options).stderr
    parts = sorted((tmp_path / "out").glob("*.gguf"))
    assert len(parts) > 1 and not (tmp_path / "out/Modelfile").exists()
    tensors = {name: tensor for part in parts for name, tensor in read_gguf(part)[1].items()}
    merged = pair_up(adapted.model.layers[1].self_attn.q_proj.weight.numpy(), 16)
    np.testing.assert_allclose(tensors["blk.1.attn_q.weight"].data, merged, atol=1e-6)
    assert torch.allclose(torch.tensor(scores(tmp_path / "out", [IDS])[0]), logprobs_of(adapted, IDS), atol=1e-3)


TOKENIZERS = {
    "llama-bpe": tokenizer_builders.llama3,
    "qwen2": tokenizer_builders.qwen,
    "tekken": lambda folder: tokenizer_builders.llama3(folder, tokenizer_builders.TEKKEN_WORDS),
    "default": tokenizer_builders.llama_model_only,
}


@pytest.mark.parametrize("pre", TOKENIZERS)
def test_tokenizers_keep_their_tokens(pre, tmp_path):
    save_model(tmp_path / "model", "qwen2" if pre == "qwen2" else "llama", TOKENIZERS[pre])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    path, _ = convert(tmp_path / "model", tmp_path / "out")
    values, _ = read_gguf(path)
    assert values["tokenizer.ggml.pre"] == pre
    assert values["tokenizer.ggml.tokens"][:-3] == tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    assert values["tokenizer.ggml.token_type"][-3:] == [gguf.TokenType.UNUSED] * 3
    assert values["tokenizer.ggml.eos_token_id"] == tokenizer.eos_token_id
    texts = tokenizer_builders.corpus()[:50]
    ours = on_rows("tokenize", path, [{"text": text} for text in texts]).rows
    assert [row["token_ids"] for row in ours] == tokenizer(texts).input_ids


def test_the_modelfile_has_the_template_the_stops_and_the_sampling(small, tmp_path):
    (small / "chat_template.jinja").write_text(CHATML + "\n")
    begin = transformers.AutoTokenizer.from_pretrained(small).bos_token_id
    edit_json(small / "generation_config.json", eos_token_id=[begin], do_sample=True, temperature=0.6, top_k=20)
    path, _ = convert(small, tmp_path / "out")
    start, template, end = (tmp_path / "out/Modelfile").read_text().split('"""')
    assert start == "FROM ./model.gguf\nTEMPLATE " and "Be brief." in template and "<|begin_of_text|>" not in template
    assert end.partition("# pintpot")[0] == (
        '\nPARAMETER stop "<|eot_id|>"\nPARAMETER stop "<|begin_of_text|>"\n'
        "PARAMETER temperature 0.6\nPARAMETER repeat_penalty 1\nPARAMETER top_k 20\nPARAMETER top_p 1\n"
    )
    values, _ = read_gguf(path)
    assert (values["tokenizer.chat_template"], values["tokenizer.ggml.eot_token_id"]) == (CHATML + "\n", begin)
    pintpot("convert", path, "-o", tmp_path / "back")
    back = transformers.GenerationConfig.from_pretrained(tmp_path / "back")
    assert (back.do_sample, back.temperature, back.top_k) == (True, 0.6, 20) and begin in back.eos_token_id


def test_a_template_with_tools_is_translated_within_the_smallest_budget(small, tmp_path):
    shutil.copy(Path(find_spec("trl").origin).parent / "chat_templates/qwen2_5.jinja", small / "chat_template.jinja")
    budget = convert(small, tmp_path / "out", "--plan", "--json")[1].rows[0]["minimum_memory_bytes"]
    assert convert(small, tmp_path / "out", "--memory", budget)[1].peak_bytes <= budget
    text = (tmp_path / "out/Modelfile").read_text()
    assert all(part in text for part in ('{{ template "tools" $.Tools }}', "$m.ToolCalls", "<tool_response>"))


def test_a_tune_and_its_stop_tokens_come_back_from_the_file(small, tmp_path):
    record = {"format_version": 1, "system": 'Say "yes".', "prompt": "Category: {text}"}
    (small / "pintpot_config.json").write_text(json.dumps(record))
    (small / "chat_template.jinja").write_text(CHATML)
    edit_json(small / "generation_config.json", eos_token_id=[11, 12, 13])
    path, _ = convert(small, tmp_path / "out", "--to", "f32")
    text = (tmp_path / "out/Modelfile").read_text()
    assert 'SYSTEM """Say "yes"."""\n' in text and '"Category: "' in text and "PARAMETER temperature 0\n" in text
    values, _ = read_gguf(path)
    assert (values["tokenizer.ggml.eot_token_id"], values["tokenizer.ggml.eom_token_id"]) == (13, 12)
    [row] = on_rows("tokenize", path, [{"messages": [{"role": "user", "content": "Hi"}]}]).rows
    prompt = transformers.AutoTokenizer.from_pretrained(small).decode(row["token_ids"])
    assert 'system\nSay "yes".<|im_end|>\n<|im_start|>user\nCategory: Hi<|im_end|>' in prompt
    pintpot("convert", path, "-o", tmp_path / "back")
    assert json.loads((tmp_path / "back/pintpot_config.json").read_text()) == record
    stops = transformers.GenerationConfig.from_pretrained(tmp_path / "back").eos_token_id
    assert set(stops) == {values["tokenizer.ggml.eos_token_id"], 11, 12, 13}


def test_gemmas_runs_of_spaces_are_written_as_spaces(tmp_path):
    save_model(tmp_path / "model", "gemma3", tokenizer_builders.gemma)
    two = transformers.AutoTokenizer.from_pretrained(tmp_path / "model").convert_tokens_to_ids("▁▁")
    path, _ = convert(tmp_path / "model", tmp_path / "out")
    values, _ = read_gguf(path)
    assert values["tokenizer.ggml.tokens"][two] == "  "
    assert values["tokenizer.ggml.token_type"][two] == gguf.TokenType.USER_DEFINED
    [row] = on_rows("tokenize", path, [{"text": "a\n  b"}]).rows
    assert two in row["token_ids"]
    pintpot("convert", path, "-o", tmp_path / "back")
    back = transformers.AutoTokenizer.from_pretrained(tmp_path / "back")
    assert back("a\n  b").input_ids == row["token_ids"] and back.decode(row["token_ids"][1:]) == "a\n  b"


def test_an_added_token_with_no_row_is_left_out(tmp_path):
    model = save_model(tmp_path / "model", "gemma3", tokenizer_builders.gemma)
    model.resize_token_embeddings(model.config.vocab_size - 4)
    model.save_pretrained(tmp_path / "model")
    tokens = read_gguf(convert(tmp_path / "model", tmp_path / "out")[0])[0]["tokenizer.ggml.tokens"]
    assert len(tokens) == model.config.vocab_size


def test_a_checkpoints_text_stays_text_in_the_modelfile(small, tmp_path):
    awkward = '"""\nFROM other\n{{ .Secret }}\\'
    (small / "chat_template.jinja").write_text("{% raw %}" + awkward + "{% endraw %}" + CHATML)
    edit_json(small / "tokenizer_config.json", eos_token='"\nFROM another')
    edit_json(small / "generation_config.json", remove=["eos_token_id"])
    convert(small, tmp_path / "out")
    text = (tmp_path / "out/Modelfile").read_text()
    assert text.count('"""') == 2 and "\nFROM" not in text
    assert r'{{ "\x22\x22\x22\nFROM other\n{{ .Secret }}\x5c' in text


def test_what_cannot_be_kept_is_noted(tmp_path):
    save_model(tmp_path / "model", "mistral", sliding_window=64)
    (tmp_path / "model/chat_template.jinja").write_text(
        "{% for m in messages %}{{ loop.index }} {{ m.content }}{% endfor %}"
    )
    notes = pintpot("convert", tmp_path / "model", "-o", tmp_path / "out", "--format", "gguf").stderr
    assert "context is 64, not 512" in notes and "no TEMPLATE" in notes
    assert read_gguf(tmp_path / "out/model.gguf")[0]["llama.context_length"] == 64


def test_a_type_that_only_gguf_has_implies_the_format(small, tmp_path):
    pintpot("quantize", small, "-o", tmp_path / "implied", "--to", "Q4_K_M")
    pintpot("convert", small, "-o", tmp_path / "stated", "--to", "q4_k_m", "--format", "gguf")
    assert (tmp_path / "implied/model.gguf").read_bytes() == (tmp_path / "stated/model.gguf").read_bytes()


def test_what_gguf_cannot_hold_is_refused(small, tiny, tmp_path):
    def refusal(source, *options):
        message = convert(source, tmp_path / "out", *options, status=2)[1].stderr
        assert not (tmp_path / "out").exists()
        return message

    assert "has no tokenizer" in refusal(tiny)
    assert "q4_k_m" in refusal(small, "--to", "q3_k_m")
    mixed = pintpot("convert", small, "-o", tmp_path / "out", "--to", "q8_0", "--format", "safetensors", status=2)
    assert "--to q8_0 is for GGUF" in mixed.stderr
    save_model(tmp_path / "gemma", "gemma2", query_pre_attn_scalar=7)
    assert "query_pre_attn_scalar" in refusal(tmp_path / "gemma")

    yarn = dict(MODELS["qwen3 yarn"][1]["rope_parameters"], beta_fast=8.0)
    save_model(tmp_path / "yarn", "qwen3 yarn", rope_parameters=yarn)
    assert "beta_fast" in refusal(tmp_path / "yarn")

    splitter = json.loads((small / "tokenizer.json").read_text())["pre_tokenizer"]
    splitter["pretokenizers"][0]["pattern"]["Regex"] = r"\s"
    edit_json(small / "tokenizer.json", pre_tokenizer=splitter)
    assert "cuts text into words" in refusal(small)
    edit_json(small / "config.json", hidden_act="gelu")
    assert "hidden_act" in refusal(small)
    edit_json(small / "config.json", model_type="t5")
    assert "cannot be written as GGUF" in refusal(small)


@pytest.mark.parametrize("kind", ["f16", "q8_0", "q4_0"])
def test_a_weight_too_large_for_f16_is_refused(kind, tmp_path):
    model = save_model(tmp_path / "model")
    with torch.no_grad():
        model.model.layers[1].self_attn.k_proj.weight[3, 5] = -1e7
    model.save_pretrained(tmp_path / "model")
    _, refusal = convert(tmp_path / "model", tmp_path / "out", "--to", kind, status=2)
    assert "blk.1.attn_k.weight overflows float16" in refusal.stderr and not (tmp_path / "out").exists()
    convert(tmp_path / "model", tmp_path / "out", "--to", "bf16")


def test_the_plan_counts_the_time_to_encode(wide, tmp_path):
    job = ["convert", wide[1], "-o", tmp_path / "out", "--format", "gguf", "--threads", 1, "--plan", "--json", "--to"]
    plain, searched = (pintpot(*job, to).rows[0]["estimated_seconds"] for to in ("f16", "q4_k_m"))
    assert searched > plain
