"""Writes safetensors files byte by byte, so that they can be odd or wrong, and reads them back through the probe."""

import json
import struct

from support import run


def frame(header, data=b"", padding=0):
    text = (header if isinstance(header, str) else json.dumps(header, ensure_ascii=False)).encode() + b" " * padding
    return struct.pack("<Q", len(text)) + text + data


def entry(begin, end, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": [end - begin] if shape is None else shape, "data_offsets": [begin, end]}


def byte_tensors(**tensors):
    """A safetensors file of U8 vectors."""
    header, end = {}, 0
    for name, data in tensors.items():
        header[name] = entry(end, end := end + len(data))
    return frame(header, b"".join(tensors.values()))


def index(**weight_map):
    return json.dumps({"metadata": {}, "weight_map": weight_map}).encode()


def read(name, *options, **settings):
    outcome = run("read_checkpoint", name, *options, **settings)
    return outcome.rows[0] | {"peak_bytes": outcome.peak_bytes, "notes": outcome.stderr}


def refusal(name, *options, status=2, **settings):
    return run("read_checkpoint", name, *options, status=status, **settings).stderr
