"""What the unit tests of rows cannot see from inside: pipes, memory, and agreement with Python's JSON."""

import json
import random
import subprocess

import pytest
from support import BIN, MIB, run


def test_a_row_arrives_while_its_pipe_is_still_open():
    for line in [b"a\n", b'{"prompt":"a"}\n', b'[{"prompt":"a"}']:
        command = ["timeout", "20", BIN / "rows_probe", "print", "-"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as probe:
            probe.stdin.write(line)
            assert probe.stdout.readline() == b'{"prompt":"a"}\n'


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_random_rows_read_as_python_wrote_them(indent, ensure_ascii):
    chance = random.Random(0)

    def text():
        return "".join(chance.choices('{}[]:,"\\ \n\r\t\0aé\u2028\ufeff😀', k=chance.randrange(12)))

    rows = [{"messages": [{"role": text(), "content": text(), "x" + text(): [text(), {}]}]} for _ in range(500)]
    rows += [{"prompt": text(), "completion": text()} for _ in range(500)]
    dump = json.JSONEncoder(indent=indent, ensure_ascii=ensure_ascii).encode
    for content in [dump(rows), "\n".join(map(dump, rows))]:
        assert run("rows_probe", "print", "/dev/stdin", stdin=content).rows == rows


def growth(content, status=0):
    outcome = run("rows_probe", "measure", "-", stdin=content, status=status)
    return outcome, outcome.peak_bytes - run("rows_probe", "measure", "-", stdin='{"text":""}').peak_bytes


SIZE = 4 * MIB
LARGE = {
    "line": lambda: "x" * SIZE,
    "escapes": lambda: json.dumps({"text": "x" * SIZE + "\n"}),
    "ids": lambda: '{"input_ids":[' + "1," * (SIZE // 2) + "1]}",
    "messages": lambda: json.dumps({"messages": [{"role": "", "content": ""}] * (SIZE // 28)}),
    "one message": lambda: json.dumps({"system": "s", "instruction": "i", "input": "x" * SIZE + "\n"}),
    "tools": lambda: json.dumps({"prompt": "", "tools": json.dumps(["x" * SIZE])}),
    "unused column": lambda: '{"text":"","x":[' + "{}," * (SIZE // 3) + "{}]}",
    "many lines": lambda: '{"text":"a"}\n' * (SIZE // 13),
    "many elements": lambda: "[" + '{"text":"a"},' * (SIZE // 13) + '{"text":"a"}]',
}


@pytest.mark.parametrize("name", LARGE)
def test_memory_stays_within_the_stated_bound(name):
    outcome, grown = growth(LARGE[name]())
    assert grown <= outcome.rows[0]["allowed_bytes"]


@pytest.mark.parametrize("start", ["", '{"text":"', '[{"text":"'])
def test_an_oversized_record_is_not_held_whole(start):
    outcome, grown = growth(start + "x" * (64 * MIB), status=2)
    assert "stdin line 1" in outcome.stderr and "over the limit of 16 MiB" in outcome.stderr
    assert grown < 40 * MIB
