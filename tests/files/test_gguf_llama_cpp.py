"""Against llama.cpp itself: its library, and the converter in $LLAMA_CPP_SOURCE."""

import ctypes
import os
import subprocess
import sys
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_void_p
from pathlib import Path

import numpy as np
import pytest
import tokenizer_builders
import torch
import transformers
from gguf_files import MODELS, decoded, read_gguf, save_model
from gguf_programs import installed
from peft_adapters import tensors_in
from support import on_rows, pintpot, scores
from tiny_models import edit_json, logprobs_of, random_ids

SOURCE = os.environ.get("LLAMA_CPP_SOURCE")
pytestmark = pytest.mark.full
needs_source = pytest.mark.skipif(not SOURCE, reason="needs LLAMA_CPP_SOURCE")

Q4_K_M = 15
TEXT = "The lighthouse keeper climbed the stairs at 6:45 each evening, and wrote in the log what the sea was doing."


class Opaque(ctypes.Structure):
    """Room for any of the library's structures, which are passed by value and change between versions."""

    _fields_ = [("words", c_int32 * 128)]


class LlamaCpp:
    def __init__(self):
        self.library = ctypes.CDLL(installed("llama-cpp") / "lib/libllama.so")
        self.call("backend_init", None)

    def call(self, name, result, *arguments):
        function = getattr(self.library, f"llama_{name}")
        function.restype = result
        return function(*(c_char_p(bytes(a)) if isinstance(a, Path) else a for a in arguments))

    def load(self, path):
        model = self.call("model_load_from_file", c_void_p, path, self.call("model_default_params", Opaque))
        assert model
        return c_void_p(model)

    def tokenize(self, model, text):
        vocabulary, ids = self.vocabulary(model), (c_int32 * 1024)()
        data = text.encode()
        return ids[: self.call("tokenize", c_int32, vocabulary, data, len(data), ids, 1024, c_bool(True), c_bool(True))]

    def vocabulary(self, model):
        return c_void_p(self.call("model_get_vocab", c_void_p, model))

    def spell(self, model, ids):
        text, held = ctypes.create_string_buffer(4096), (c_int32 * len(ids))(*ids)
        size = self.call("detokenize", c_int32, self.vocabulary(model), held, len(ids), text, 4096, True, False)
        return text.raw[:size].decode()

    def logprobs(self, model, ids):
        settings = self.call("context_default_params", Opaque)
        settings.words[0] = 128  # n_ctx
        context = c_void_p(self.call("init_from_model", c_void_p, model, settings))
        self.call("set_n_threads", None, context, 1, 1)
        size = self.call("vocab_n_tokens", c_int32, self.vocabulary(model))
        results = []
        for token, following in zip(ids, ids[1:], strict=False):
            held = (c_int32 * 1)(token)
            assert self.call("decode", c_int32, context, self.call("batch_get_one", Opaque, held, 1)) == 0
            logits = np.ctypeslib.as_array(self.call("get_logits", POINTER(c_float), context), (size,))
            results.append(torch.tensor(logits).log_softmax(0)[following])
        self.call("free", None, context)
        return torch.stack(results)

    def quantize(self, source, target, file_type):
        settings = self.call("model_quantize_default_params", Opaque)
        settings.words[1] = file_type
        assert self.call("model_quantize", c_int32, source, target, ctypes.byref(settings)) == 0
        return target


@pytest.fixture(scope="module")
def llama_cpp():
    return LlamaCpp()


def convert(source, folder, *options):
    pintpot("convert", source, "-o", folder, "--format", "gguf", *options)
    return min(folder.glob("*.gguf"))


@pytest.mark.parametrize("name", MODELS)
def test_it_runs_each_architecture_that_we_write(llama_cpp, name, tmp_path):
    model = save_model(tmp_path / "model", name)
    [ids] = random_ids([40])
    loaded = llama_cpp.load(convert(tmp_path / "model", tmp_path / "out", "--max-shard-size", "400KB"))
    assert torch.allclose(llama_cpp.logprobs(loaded, ids), logprobs_of(model, ids), atol=0.05)


@pytest.mark.parametrize("builder", ["llama3", "qwen", "llama_model_only", "gemma"])
def test_it_tokenizes_as_transformers_does_with_what_we_write(llama_cpp, builder, tmp_path):
    name = {"qwen": "qwen2", "gemma": "gemma3"}.get(builder, "llama")
    save_model(tmp_path / "model", name, getattr(tokenizer_builders, builder))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    loaded = llama_cpp.load(convert(tmp_path / "model", tmp_path / "out"))
    texts = [text for text in tokenizer_builders.corpus()[:100] if "\u0301" not in text]
    # SentencePiece, which Gemma was trained with, looks for its own tokens after spaces have become marks.
    marked = [text.replace("  ", "▁▁") for text in texts] if builder == "gemma" else texts
    assert [llama_cpp.tokenize(loaded, text) for text in texts] == tokenizer(marked).input_ids


def test_it_prints_gemmas_indentation(llama_cpp, tmp_path):
    save_model(tmp_path / "model", "gemma3", tokenizer_builders.gemma)
    path = convert(tmp_path / "model", tmp_path / "out")
    loaded, text = llama_cpp.load(path), "if a:\n    b\n\n   c"
    ids = llama_cpp.tokenize(loaded, text)
    assert llama_cpp.spell(loaded, ids) == text
    assert on_rows("tokenize", path, [{"text": text}]).rows[0]["token_ids"] == ids


def test_it_stops_at_every_stop_token(llama_cpp, tmp_path):
    save_model(tmp_path / "model", "qwen2", tokenizer_builders.qwen)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    stops = tokenizer.convert_tokens_to_ids(["<tool_call>", "<|im_start|>", "<|endoftext|>"])
    edit_json(tmp_path / "model/generation_config.json", eos_token_id=stops)
    vocabulary = llama_cpp.vocabulary(llama_cpp.load(convert(tmp_path / "model", tmp_path / "out")))
    ends = {id for id in range(len(tokenizer)) if llama_cpp.call("vocab_is_eog", c_bool, vocabulary, id)}
    assert ends == {*stops, tokenizer.eos_token_id}


@needs_source
@pytest.mark.parametrize("name", ["llama-spm", "llama-bpe", "qwen2", "phi-3", "deepseek-coder"])
def test_we_tokenize_its_published_vocabularies_as_it_does(name):
    path = Path(SOURCE) / f"models/ggml-vocab-{name}.gguf"
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [list(map(int, line.split())) for line in Path(f"{path}.out").read_text().splitlines()]
    start, *ours = (row["token_ids"] for row in on_rows("tokenize", path, [{"text": t} for t in ["", *texts]]).rows)
    assert ours == [start + ids for ids in expected]


@pytest.mark.parametrize("mix, file_type", [("q8_0", 7), ("q6_k", 18), ("q5_k_m", 17), ("q4_k_m", 15), ("q4_0", 2)])
def test_our_mixes_have_its_types_and_no_more_error(llama_cpp, mix, file_type, tmp_path):
    save_model(tmp_path / "model", hidden_size=256, intermediate_size=352, num_hidden_layers=16)
    exact = convert(tmp_path / "model", tmp_path / "exact")
    _, theirs = read_gguf(llama_cpp.quantize(exact, tmp_path / "theirs.gguf", file_type))
    _, ours = read_gguf(convert(tmp_path / "model", tmp_path / "ours", "--to", mix))
    for name, tensor in read_gguf(exact)[1].items():
        assert ours[name].tensor_type == theirs[name].tensor_type
        our_error, their_error = (np.linalg.norm(decoded(side[name]) - tensor.data) for side in (ours, theirs))
        assert our_error <= 1.002 * their_error, name


@needs_source
def test_a_real_model_both_ways(llama_cpp, smol, tmp_path):
    theirs = tmp_path / "theirs.gguf"
    converter = Path(SOURCE) / "convert_hf_to_gguf.py"
    subprocess.run([sys.executable, converter, smol, "--outtype", "bf16", "--outfile", theirs], check=True)
    assert scores(theirs, [{"text": TEXT}]) == scores(smol, [{"text": TEXT}])
    values, ours = read_gguf(convert(smol, tmp_path / "bf16"))
    their_values, their_tensors = read_gguf(theirs)
    for key in ("pre", "tokens", "token_type", "merges", "bos_token_id", "eos_token_id"):
        assert values[f"tokenizer.ggml.{key}"] == their_values[f"tokenizer.ggml.{key}"], key
    for name, tensor in their_tensors.items():
        assert np.array_equal(ours[name].data, tensor.data), name

    quantized = llama_cpp.quantize(theirs, tmp_path / "q4_k_m.gguf", Q4_K_M)
    pintpot("convert", quantized, "-o", tmp_path / "back", "--dtype", "f32")
    back, (_, blocks) = tensors_in(tmp_path / "back"), read_gguf(quantized)
    for layer in range(30):
        expected = decoded(blocks[f"blk.{layer}.ffn_down.weight"])
        assert np.array_equal(back[f"model.layers.{layer}.mlp.down_proj.weight"], expected)

    path = convert(smol, tmp_path / "ours", "--to", "q4_k_m")
    loaded = llama_cpp.load(path)
    ids = llama_cpp.tokenize(loaded, TEXT)
    assert ids == transformers.AutoTokenizer.from_pretrained(smol)(TEXT).input_ids
    # llama.cpp rounds the activations to 8 bits too.
    assert (llama_cpp.logprobs(loaded, ids) - torch.tensor(scores(path, [ids])[0])).abs().mean() < 0.15
