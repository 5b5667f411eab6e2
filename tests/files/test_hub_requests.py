"""The Hub limits requests, so their number must not grow with a model's matrices."""

import json
from functools import partial

import pytest
import torch
from checkpoint_support import read
from quantized_checkpoints import (
    edit_tensors,
    write_awq,
    write_bitsandbytes,
    write_compressed_tensors,
    write_fp8,
    write_gptq,
)
from stand_in_hub import files_in, stand_in
from support import on_rows, pintpot, scores
from tiny_models import random_ids, save_decoder
from training_support import command

ROWS = random_ids([9, 4])
MATRICES = 8 * 7
nested_nf4 = partial(write_bitsandbytes, load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
packed = partial(write_compressed_tensors, format="pack-quantized", num_bits=4, group_size=32)


def packed_with_shapes_between_the_codes(base, folder):
    """safetensors sorts by type, so shapes in int32 lie among the packed words."""
    packed(base, folder)
    edit_tensors(folder, lambda all: all.update({name: all[name].int() for name in all if name.endswith("_shape")}))


WRITERS = {
    "nf4": nested_nf4,
    "llm.int8": partial(write_bitsandbytes, load_in_8bit=True),
    "gptq": partial(write_gptq, desc_act=True, sym=False),
    "awq": write_awq,
    "fp8": partial(write_fp8, block=[32, 64]),
    "packed": packed_with_shapes_between_the_codes,
}


@pytest.fixture
def hub(tmp_path):
    with stand_in(tmp_path / "home") as hub:
        yield hub


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """Each matrix is larger than one read."""
    shape = dict(hidden_size=192, intermediate_size=256, num_attention_heads=3, num_key_value_heads=3, head_dim=64)
    return save_decoder(tmp_path_factory.mktemp("deep"), num_hidden_layers=8, **shape)


@pytest.mark.parametrize(
    "scheme", [name if name in ("nf4", "packed") else pytest.param(name, marks=pytest.mark.full) for name in WRITERS]
)
def test_a_model_takes_a_few_reads(hub, deep, tmp_path, scheme):
    WRITERS[scheme](deep, folder := tmp_path / "model")
    hub.publish("maker/tiny", files_in(folder))
    training = command("maker/tiny", ROWS, tmp_path / "lora", "--max-steps", 1)

    def reads(job):
        hub.requests.clear()
        job(env=hub.env)
        return sum(request.at_cdn for request in hub.requests)

    planned = read("maker/tiny", "brief", env=hub.env)
    for job in (
        partial(pintpot, "inspect", "maker/tiny"),
        partial(on_rows, "score", "maker/tiny", ROWS, "--plan"),
        partial(pintpot, *training, "--plan"),
    ):
        assert reads(job) <= 12 < MATRICES
    assert read("maker/tiny", "brief", env=hub.env)["missing_bytes"] == planned["missing_bytes"] > 0
    assert reads(partial(pintpot, *training)) <= 13
    assert read("maker/tiny", "brief", env=hub.env)["memory_bytes"] == planned["memory_bytes"]
    fresh = hub.env | {"HOME": str(tmp_path / "fresh")}
    assert scores("maker/tiny", ROWS, env=fresh) == scores(folder, ROWS)


def test_a_matrix_unlike_its_kind_is_never_read_as_they_are(hub, deep, tmp_path):
    nested_nf4(deep, folder := tmp_path / "model")
    name = "model.layers.5.mlp.up_proj.weight.quant_state.bitsandbytes__nf4"

    def turn(tensors):
        state = json.loads(bytes(tensors[name].tolist())) | {"shape": [192, 256]}
        tensors[name] = torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8)

    edit_tensors(folder, turn)
    hub.publish("maker/tiny", files_in(folder))
    convert = ["convert", "maker/tiny", "-o", tmp_path / "plain"]
    assert f"{name}: it differs" in pintpot(*convert, status=2, env=hub.env).stderr
    pintpot(*convert, env=hub.env)
    assert ["model.layers.5.mlp.up_proj.weight", "BF16", [192, 256]] in read(tmp_path / "plain")["tensors"]
