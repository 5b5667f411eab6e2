import json
import struct

import pytest
from checkpoint_support import byte_tensors, entry, frame, index, read, refusal

ONE = byte_tensors(a=b"one")
TWO = byte_tensors(b=b"two")
FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
INDEX = "model.safetensors.index.json"
SHARDED = {FIRST: ONE, SECOND: TWO, INDEX: index(a=FIRST, b=SECOND)}


@pytest.fixture
def folder(tmp_path):
    def write(files):
        path = tmp_path / "my modèle"
        path.mkdir()
        for name, data in files.items():
            (path / name).write_bytes(data)
        return path

    return write


def contents(path, *options):
    dump = path.parent / "dump"
    read(path, f"dump={dump}", *options)
    return dump.read_bytes()


@pytest.mark.parametrize("padding", range(4))
@pytest.mark.parametrize("metadata", [{}, {"__metadata__": {"dtype": "pt"}}, {"__metadata__": None}])
def test_any_alignment_and_order_is_sound(folder, padding, metadata):
    header = {
        "wéight": entry(1, 9, "F32", [1, 2]),
        **metadata,
        "empty": entry(1, 1, "BF16", [0, 7]),
        "scalar": entry(0, 1, "BOOL", []),
        "packed": entry(9, 10, "F4", [2]),
    }
    path = folder({"model.safetensors": frame(header, b"s12345678p", padding)})
    result = read(path)
    assert result["tensors"] == [
        ["empty", "BF16", [0, 7]],
        ["packed", "F4", [2]],
        ["scalar", "BOOL", []],
        ["wéight", "F32", [1, 2]],
    ]
    assert result["working_bytes"] == result["missing_bytes"] == 0
    assert contents(path) == b"ps12345678"


BAD_FILES = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "is not a safetensors or PyTorch file": b"<!DOCTYPE html><html></html>",
    "claims a header of 100000001 bytes": struct.pack("<Q", 100_000_001) + b"{}",
    "ends in its header": ONE[:20],
    "is truncated: it ends": ONE[:3],
    "lacks the last 1 of its 3 bytes": ONE[:-1],
    "2 stray bytes": ONE + b"..",
    "a is F32 [2, 2], which needs 16 bytes, but its range holds 4": frame({"a": entry(0, 4, "F32", [2, 2])}, bytes(4)),
    "an impossible number": frame({"a": entry(0, 0, "U8", [2**32, 2**32])}),
    "a gap of 1 bytes precedes b": frame({"a": entry(0, 1), "b": entry(2, 3)}, bytes(3)),
    "a and b overlap": frame({"a": entry(0, 2), "b": entry(1, 3)}, bytes(3)),
    "a appears twice": frame(json.dumps({"a": entry(0, 1), "b": entry(1, 2)}).replace('"b"', '"a"'), bytes(2)),
    'unknown dtype "F128"': frame({"a": entry(0, 1, "F128")}, bytes(1)),
    "whole numbers as its shape": frame({"a": entry(0, 1, shape=[-1])}, bytes(1)),
    "at most 16": frame({"a": entry(0, 1, shape=[1] * 17)}, bytes(1)),
    "has the data_offsets [1, 0]": frame({"a": entry(1, 0, shape=[1])}, bytes(1)),
    "needs a dtype, a shape and data_offsets": frame({"a": 5}),
    "not a JSON object": frame([]),
    "not valid JSON": frame('{"a": '),
    "nests deeper": frame('{"__metadata__":' + "[" * 100_000),
    "holds no tensors": frame({}),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(folder, cause):
    path = folder({"model.safetensors": BAD_FILES[cause]})
    message = refusal(path)
    assert str(path / "model.safetensors") in message and cause in message


@pytest.mark.parametrize("argument", ["", INDEX, SECOND])
def test_shards_follow_the_index(folder, argument):
    stale = {"model-00001-of-00003.safetensors": b"", SECOND: byte_tensors(a=b"old", b=b"two", c=b"unlisted")}
    path = folder(SHARDED | stale) / argument
    assert read(path)["files"] == [FIRST, SECOND]
    assert contents(path) == b"onetwounlisted"


BAD_SHARDS = {
    f"{SECOND} is truncated": {SECOND: TWO[:-1]},
    "names the shard gone.safetensors, which is missing": {INDEX: index(a=FIRST, b="gone.safetensors")},
    f"{SECOND} lacks tensor c": {INDEX: index(a=FIRST, c=SECOND)},
    '"../x.safetensors", which is not a file inside': {INDEX: index(a="../x.safetensors")},
    '"/x.safetensors", which is not a file inside': {INDEX: index(a="/x.safetensors")},
    "7, which is not a file inside": {INDEX: index(a=7)},
    "has no weight_map": {INDEX: b"{}"},
    "lists tensor a twice": {INDEX: index(a=FIRST, b=SECOND).replace(b'"b"', b'"a"')},
    "which of two shards holds tensor c": {FIRST: byte_tensors(a=b"1", c=b"2"), SECOND: byte_tensors(b=b"3", c=b"4")},
    "transformers_weights must name a file": {"config.json": b'{"transformers_weights": "../x.safetensors"}'},
}


@pytest.mark.parametrize("cause", BAD_SHARDS)
def test_bad_shards_are_refused(folder, cause):
    assert cause in refusal(folder(SHARDED | BAD_SHARDS[cause]))


@pytest.mark.parametrize(
    ("chosen", "others", "options"),
    [
        ("model.safetensors", ["consolidated.safetensors", "pytorch_model.bin", "adapter_model.safetensors"], []),
        ("gptq_model-4bit-128g.safetensors", ["other.bin", "._gptq_model-4bit-128g.safetensors"], []),
        ("Model.SafeTensors", ["adapter_model.safetensors"], []),
        ("adapter_model.safetensors", ["model.safetensors", "adapter_model.bin"], ["adapter"]),
        ("lora.safetensors", ["model.safetensors"], ["adapter"]),
    ],
)
def test_the_weights_file_is_found(folder, chosen, others, options):
    assert read(folder({chosen: ONE} | dict.fromkeys(others, b"")), *options)["files"] == [chosen]


def test_the_config_may_name_the_weights(folder):
    config = b'{"transformers_weights": "new.safetensors"}'
    assert contents(folder({"config.json": config, "model.safetensors": ONE, "new.safetensors": TWO})) == b"two"


def test_two_candidates_are_listed_and_either_can_be_named(folder):
    path = folder({"a.safetensors": ONE, "b.safetensors": TWO})
    assert "a.safetensors, b.safetensors" in refusal(path)
    assert contents(path / "b.safetensors") == b"two"


def test_absent_weights_are_explained(folder):
    path = folder({"training_args.bin": b"", "optimizer.pt": b""})
    assert "holds no model weights" in refusal(path)
    assert "--revision applies to Hub ids" in refusal(path, "revision=main")
    (path / FIRST).write_bytes(ONE)
    assert f"{INDEX} is missing" in refusal(path)
    (path / INDEX).symlink_to("../blobs/gone")
    assert "a link that leads to no file" in refusal(path)


def test_memory_bytes_covers_a_huge_header_closely(folder, tmp_path):
    names = [f"model.layers.{i // 768}.mlp.experts.{i % 768}.down_proj.weight" for i in range(100_000)]
    shard = frame({name: entry(i, i + 1, shape=[1, 1]) for i, name in enumerate(names)}, bytes(len(names)))
    (tmp_path / "small.safetensors").write_bytes(ONE)
    small = read(tmp_path / "small.safetensors")
    huge = read(folder({FIRST: shard, INDEX: index(**dict.fromkeys(names, FIRST))}), "brief")
    assert huge["count"] == len(names)
    assert 0.6 * huge["memory_bytes"] < huge["peak_bytes"] - small["peak_bytes"] <= huge["memory_bytes"]
