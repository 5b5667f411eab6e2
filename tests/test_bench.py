"""The random checkpoints against transformers and peft, and the harness's own measuring. Nothing here is timed."""

import json
from dataclasses import replace

import pytest

from bench.checkpoints.folders import write_adapter, write_model
from bench.checkpoints.shapes import SHAPES
from bench.checkpoints.weights import split_into_shards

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

    narrow = dict(hidden_size=64, intermediate_size=96, num_attention_heads=4, num_key_value_heads=2)
    shape = replace(SHAPES[name].with_config(**narrow), max_shard_bytes=5_000_000)
    write_model(shape, tmp_path / "model")
    write_adapter(shape, tmp_path / "adapter", rank=4)

    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    assert len(tokenizer) == tokens
    assert len(json.loads((tmp_path / "model/tokenizer.json").read_bytes())["model"]["merges"]) == merges
    assert len(tokenizer.encode(ENGLISH)) < 1.6 * len(ENGLISH.split())
    assert tokenizer.decode(tokenizer.encode("Café\n😀 1234"), skip_special_tokens=True) == "Café\n😀 1234"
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
