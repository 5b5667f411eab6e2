import argparse
import collections
import io
import json
import os
import random
import struct
import subprocess
import zipfile

import pytest
import torch
from checkpoint_support import byte_tensors, index, read, refusal
from safetensors.torch import save as safetensors_bytes
from stand_in_hub import StandInHub
from support import BIN, MIB

LEGACY = {"_use_new_zipfile_serialization": False}
FORMATS = {
    "zip": {},
    "legacy": LEGACY,
    "zip, protocol 4": {"pickle_protocol": 4},
    "legacy, protocol 5": LEGACY | {"pickle_protocol": 5},
}
each_format = pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)
each_container = pytest.mark.parametrize("options", [{}, LEGACY], ids=["zip", "legacy"])


def noise(*shape, dtype=torch.float32):
    return (torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape))) * 100).to(dtype)


def saved(value, **options):
    buffer = io.BytesIO()
    torch.save(value, buffer, **options)
    return buffer.getvalue()


def rezipped(data, change=lambda name, content: content, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(buffer, "w", compression) as new:
        for name in old.namelist():
            if (content := change(name.split("/", 1)[1], old.read(name))) is not None:
                new.writestr(name, content)
        new.comment = b"A comment"
    return buffer.getvalue()


def with_member(name, change, value=None):
    data = saved(value or {"w": noise(2, 3)})
    return rezipped(data, lambda member, content: change(content) if member == name else content)


@pytest.fixture
def file(tmp_path):
    def write(data, name="pytorch_model.bin"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


@pytest.fixture
def check(tmp_path):
    """Asserts that a checkpoint reads as safetensors would store these tensors."""

    def compare(name, tensors, *options, **settings):
        result = read(name, f"dump={tmp_path / 'dump'}", *options, **settings)
        plain = safetensors_bytes(
            {key: t.detach().clone(memory_format=torch.contiguous_format) for key, t in tensors.items()}
        )
        start = 8 + struct.unpack_from("<Q", plain)[0]
        entries = sorted(json.loads(plain[8:start]).items())
        assert result["tensors"] == [[key, entry["dtype"], entry["shape"]] for key, entry in entries]
        expected = b"".join(plain[start:][slice(*entry["data_offsets"])] for _, entry in entries)
        assert (tmp_path / "dump").read_bytes() == expected
        return result

    return compare


@each_format
def test_every_dtype(file, check, options):
    names = "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64"
    names += " float8_e4m3fn float8_e5m2"
    tensors = {name: noise(3, 5, dtype=getattr(torch, name)) for name in names.split()}
    tensors |= {"scalar": noise(), "empty": noise(0, 4), "pärameter": torch.nn.Parameter(noise(300))}
    assert check(file(saved(tensors, **options)).parent, tensors)["files"] == ["pytorch_model.bin"]


@each_container
def test_tensors_that_share_a_storage_are_read_in_place(file, check, options):
    whole = noise(6, 4)
    tensors = {
        "whole": whole,
        "tied": whole,
        "tail": whole[2:],
        "flat": whole.view(-1)[5:9],
        "one": whole[1].expand(1, 4),
    }
    assert len(check(file(saved(tensors, **options)), tensors)["files"]) == 1


@each_container
def test_random_views_come_out_row_major(file, check, options):
    rng = random.Random(1)
    tensors = {"plain": noise(5), "expanded": noise(3, 1).expand(2, 3, 5), "column": noise(9000, 3)[:, 1]}
    for number in range(60):
        shape = [rng.choice([1, 2, 7, 19]) for _ in range(rng.randint(1, 4))]
        view = noise(*shape, dtype=rng.choice([torch.uint8, torch.bfloat16, torch.float64]))
        view = view[tuple(slice(rng.randrange(size) // 2, None, rng.randint(1, 3)) for size in shape)]
        tensors[f"view{number}"] = view.permute(rng.sample(range(len(shape)), len(shape)))
    assert len(check(file(saved(tensors, **options)), tensors)["files"]) == 2


def test_a_large_transposed_tensor_is_copied_in_bounded_memory(file, check):
    small = read(file(saved({"w": noise(2)})), "open")
    tensors = {"w": noise(2500, 3001).T}
    path = file(saved(tensors))
    large = read(path, "open")
    assert large["peak_bytes"] - small["peak_bytes"] <= large["memory_bytes"] < 8 * MIB
    check(path, tensors)


@each_format
@pytest.mark.parametrize("keys", [[], ["state_dict"], ["model"], ["model", "module"]])
def test_a_module_state_dict_alone_or_wrapped(file, check, options, keys):
    module = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    value = module.state_dict()
    for key in keys:
        value = {"epoch": 2**70, "loss": 0.5, "optimizer": {"state": {0: [noise(4)]}}, key: value}
    check(file(saved(value, **options), "last.pt").parent, module.state_dict())


@each_container
def test_a_pickle_longer_than_the_first_read(file, check, options):
    tensors = {f"model.layers.{i}.weight": noise(2) + i for i in range(3000)}
    small = read(file(saved({"w": noise(2)})))
    path = file(saved(tensors, **options))
    large = read(path, "brief")
    assert large["peak_bytes"] - small["peak_bytes"] <= large["memory_bytes"]
    check(path, tensors)


def test_shards_adapters_and_precedence(file, check, tmp_path):
    tensors = {"a": noise(2, 3).T, "b": noise(4), "c": noise(3, 4).T}
    file(saved({"a": tensors["a"]}), "one.bin")
    file(saved({key: tensors[key] for key in "bc"}, **LEGACY), "two.bin")
    file(index(a="one.bin", b="two.bin", c="two.bin"), "pytorch_model.bin.index.json")
    file(saved({"lora": noise(7)}), "adapter_model.bin")
    file(byte_tensors(other=b"1"), "consolidated.safetensors")
    check(tmp_path, tensors)
    check(tmp_path, {"lora": noise(7)}, "adapter")
    file(byte_tensors(w=b"1"), "model.safetensors")
    assert read(tmp_path)["files"] == ["model.safetensors"]


def test_a_safetensors_header_that_starts_like_a_pickle(file):
    data = byte_tensors(w=b"1")
    assert read(file(struct.pack("<Q", 0x280) + data[8:-1].ljust(0x280) + b"1"))["count"] == 1


def test_zip64_fields(file, check, monkeypatch):
    tensors = {"a": noise(50), "b": noise(60)}
    data = saved(tensors)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    check(file(rezipped(data)), tensors)


@pytest.mark.full
def test_a_file_beyond_4_gib(tmp_path, request):
    path = tmp_path / "large.pt"
    request.addfinalizer(path.unlink)
    large = torch.empty(2**32 + 100, dtype=torch.uint8)
    large[-3:] = torch.tensor([1, 2, 3])
    torch.save({"a": large[-3:], "b": torch.tensor([4, 5], dtype=torch.uint8)}, path)
    read(path, f"dump={tmp_path / 'dump'}")
    assert (tmp_path / "dump").read_bytes() == bytes([1, 2, 3, 4, 5])


@each_format
def test_any_other_global_is_refused_by_name_and_never_run(file, tmp_path, options):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    values = {
        "posix.mkdir": MakesAFolder(),
        "argparse.Namespace": argparse.Namespace(),
        "Linear": torch.nn.Linear(1, 1),
    }
    for name, value in values.items():
        path = file(saved({"model": {"w": noise(1)}, "extra": value}, **options))
        message = refusal(path)
        assert f"{name}, which is not part of a plain state dict" in message and str(path) in message
    assert not (tmp_path / "made").exists()


def circular():
    value = collections.OrderedDict()
    value["model"] = value
    return saved(value)


BAD_FILES = {
    "truncated or damaged zip": lambda: saved({"w": noise(500)})[:-300],
    "ends within its tensors": lambda: saved({"w": noise(500)}, **LEGACY)[:-1],
    "ends in its header": lambda: saved({"w": noise(500)}, **LEGACY)[:200],
    "1 stray bytes": lambda: saved({"w": noise(5)}, **LEGACY) + b".",
    "is not a safetensors or PyTorch file": lambda: b"\x80\x02X\x05\x00\x00\x00hello.",
    "a zip file that torch.save did not write": lambda: with_member("data.pkl", lambda _: None),
    "is compressed": lambda: rezipped(saved({"w": noise(5)}), compression=zipfile.ZIP_DEFLATED),
    "big-endian": lambda: with_member("byteorder", lambda _: b"big"),
    "storage 0 is missing": lambda: with_member("data/0", lambda _: None),
    "short of its 24 bytes": lambda: with_member("data/0", lambda data: data[:-1]),
    "w is F32 [2, 4], which reaches beyond": lambda: with_member("data.pkl", lambda p: p.replace(b"K\2K\3", b"K\2K\4")),
    "the pickle is cut short": lambda: with_member("data.pkl", lambda data: data[:-5]),
    "the pickle is damaged": lambda: with_member("data.pkl", lambda _: b"\x80\x02h\x07."),
    "the opcode 0x69": lambda: with_member("data.pkl", lambda _: b"(ios\nmkdir\n."),
    "nests deeper": lambda: with_member("data.pkl", lambda _: b"(" * 100_000),
    "values are over the limit": lambda: with_member("data.pkl", lambda _: b"Nr\xff\xff\xff\x7f."),
    "holds no state dict": lambda: saved([noise(1)]),
    "ema is not a tensor": lambda: saved({"w": noise(1), "ema": {"w": noise(1)}}),
    "model is not a tensor": circular,
    "is not a name": lambda: saved({0: noise(1)}),
    "negated or conjugated": lambda: saved({"w": noise(2, dtype=torch.complex64).conj()}),
    "repeats its storage": lambda: saved({"w": noise(1).expand(2**20, 2**20)}),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(file, cause):
    path = file(BAD_FILES[cause]())
    message = refusal(path)
    assert str(path) in message and cause in message


@each_container
def test_random_damage_is_read_or_refused_but_never_a_crash(file, options):
    rng = random.Random(2)
    data = saved({"a": noise(2, 3).T, "b": noise(4)}, **options)
    statuses = set()
    for _ in range(150):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.randrange(256)
        statuses.add(subprocess.run([BIN / "read_checkpoint", file(damaged), "open"], capture_output=True).returncode)
    assert statuses == {0, 2}


@pytest.mark.parametrize("layout", ["zip", "legacy", "rezipped"])
def test_from_the_hub(tmp_path, check, request, layout):
    tensors = {f"w{i}": noise(i * 997) for i in range(40)} | {"transposed": noise(3, 4).T}
    data = saved(tensors, **FORMATS.get(layout, {}))
    hub = StandInHub()
    request.addfinalizer(hub.close)
    hub.publish("maker/old", {"pytorch_model.bin": rezipped(data) if layout == "rezipped" else data})
    env = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
    remote = read("maker/old", env=env)
    assert hub.large_bytes_sent < len(data) / 10
    assert layout == "rezipped" or sum(request.at_cdn for request in hub.requests) < 10
    check("maker/old", tensors, env=env)
    assert read("maker/old", env=env)["memory_bytes"] == remote["memory_bytes"]


def test_a_wrong_guess_at_a_remote_layout_is_caught(tmp_path, check, request):
    tensors = {"w": noise(100)}
    data = bytearray(saved(tensors))
    # Shortening the padding of its local header moves the tensor's bytes off their usual place.
    header = zipfile.ZipFile(io.BytesIO(data)).getinfo("archive/data/0").header_offset
    name_bytes, padding = struct.unpack_from("<HH", data, header + 26)
    start = header + 30 + name_bytes + padding
    struct.pack_into("<H", data, header + 28, padding - 4)
    data[start - 4 : start + 396] = data[start : start + 400]
    hub = StandInHub()
    request.addfinalizer(hub.close)
    hub.publish("maker/old", {"pytorch_model.bin": bytes(data)})
    env = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
    assert "Run again" in refusal("maker/old", "open", status=1, env=env)
    check("maker/old", tensors, env=env)
