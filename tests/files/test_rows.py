"""Rows from outside: pipes, memory, tables, Parquet, folders, the Hub, and agreement with what Python writes."""

import csv
import json
import random
import subprocess

import pytest
from stand_in_hub import StandInHub
from support import BIN, MIB, pintpot, run, write_rows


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


def read(path, *format, **options):
    return run("rows_probe", "print", path, *format, **options).rows


def refusal(path, *format, **options):
    return run("rows_probe", "print", path, *format, status=2, **options).stderr


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("name, delimiter", [("a.csv", ","), ("a.CSV", ";"), ("a.tsv", "\t"), ("a.csv", "\t")])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_random_tables_read_as_python_wrote_them(tmp_path, name, delimiter, quoting):
    chance = random.Random(0)

    def text():
        return "".join(chance.choices('",;\t \né😀a', k=chance.randrange(90)))

    rows = [{"prompt": text(), "completion": text() + "a"} for _ in range(1500)]
    with open(tmp_path / name, "w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, ["prompt", "completion"], delimiter=delimiter, quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)
    assert read(tmp_path / name) == rows


@pytest.mark.parametrize(
    "content",
    [
        'prompt,completion\n"a, b","c\nd"',
        'sep=;\r\nPrompt;Completion\r\na, b;"c\r\nd"\r\n;\r\n\r\n',
        'My questions,,\n,,\nprompt,completion,\n"a, b","c\nd",\n,,\n',
        'Exported today\r\r,prompt, completion\r0,"a, b", "c\nd"\r',
        'prompt,completion\n"a, b","c\nd"\n\ufeffprompt,completion\n',
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, content):
    assert read(saved(tmp_path / "a.csv", content)) == [{"prompt": "a, b", "completion": "c\nd"}]


def test_cells_that_are_not_quoted(tmp_path):
    assert read(saved(tmp_path / "a.csv", 'text\na, b; c\n"d ""e"""\n')) == [{"text": "a, b; c"}, {"text": 'd "e"'}]
    assert read(saved(tmp_path / "a.csv", "id, text\n1, a")) == [{"text": "a"}]
    assert read(saved(tmp_path / "a.csv", "id,text\n1, a")) == [{"text": " a"}]
    assert read(saved(tmp_path / "a.tsv", 'id\ttext\n1\t"Hi" she said\n')) == [{"text": '"Hi" she said'}]
    assert read(saved(tmp_path / "a.csv", 'id,input_ids\n1,"[4, 5]"\n')) == [{"input_ids": [4, 5]}]


@pytest.mark.parametrize(
    "content, message",
    [
        ('prompt,completion\n"a\nb",c\nd,e,f\n', "line 4: there are 3 cells, but the header names 2"),
        ("prompt,completion\na\nb,c\n", "line 2: there is 1 cell, but the header names 2: delete any title"),
        ('prompt,completion\na,"b\nc,d\n', "line 2: a quoted cell is not closed"),
        ("question,answer\na,b\n", "found `question`, `answer`"),
        (b"text,id\ncaf\xe9,1\n", "line 2: byte 4 (0xE9) is not UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(tmp_path, content, message):
    assert message in refusal(saved(tmp_path / "a.csv", content))


def turn(role, content):
    return {"role": role, "content": content}


def test_every_spelling_of_a_preference(tmp_path):
    def one(record, *format):
        return read(write_rows(tmp_path / "a.jsonl", [record]), *format)[0]

    pair = {"prompt": "q", "completion": "a", "rejected": {"prompt": "q", "completion": "b"}}
    assert one({"prompt": "q", "chosen": "a", "rejected": "b"}) == pair
    assert one({"instruction": "q", "input": "", "output": ["a", "b"]}) == pair
    assert one({"instruction": "q", "chosen": turn("assistant", "a"), "rejected": [turn("assistant", "b")]}) == pair
    assert one({"x": "q", "y": "a", "z": "b"}, "prompt", "{x}", "chosen", "{y}", "rejected", "{z}") == pair
    assert one({"x": "q", "chosen": "a", "rejected": "b"}, "prompt", "{x}") == pair
    assert one({"prompt": "q", "chosen": "a", "rejected": "b"}, "completion", "{chosen}") == {
        "prompt": "q",
        "completion": "a",
    }

    texts = {"text": "a", "rejected": {"text": "b"}}
    assert (
        one({"chosen": "a", "rejected": "b"}) == one({"y": "a", "z": "b"}, "chosen", "{y}", "rejected", "{z}") == texts
    )
    ids = {"input_ids": [1], "rejected": {"input_ids": [2, 3]}}
    assert (
        one({"chosen": [1], "rejected": [2, 3]}) == one({"chosen_input_ids": [1], "rejected_input_ids": [2, 3]}) == ids
    )

    question, good, bad = turn("user", "q"), [turn("assistant", "a"), turn("tool", "t")], [turn("assistant", "b")]
    talks = {"messages": [question, *good], "rejected": {"messages": [question, *bad]}}
    assert one({"prompt": [question], "chosen": good, "rejected": bad}) == talks
    assert one({"prompt": "q", "chosen": [question, *good], "rejected": [question, *bad]}) == talks


def test_the_text_may_be_in_any_column(tmp_path):
    path = write_rows(tmp_path / "a.jsonl", [{"prompt": "p", "body": "b"}])
    assert read(path, "dataset_text_field", "body") == [{"text": "b"}]
    assert "line 1: there is no `story`; found `prompt`, `body`" in refusal(path, "dataset_text_field", "story")


def parquet(rows, **options):
    import pyarrow.parquet

    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sink, **options)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip"])
def test_parquet_reads_as_json_does(tmp_path, compression):
    rows = [{"messages": [turn("user", f'é"\n{i}'), turn("assistant", "a" * (i % 30))]} for i in range(5000)]
    extras = [{**row, "rating": float("nan"), "text": None, "the id": 3} for row in rows]
    path = saved(tmp_path / "rows [1]*", parquet(extras, compression=compression, row_group_size=3000))
    assert read(path) == rows
    assert read(path, "prompt", "{the id}")[0] == {"prompt": "3"}


def test_bad_parquet_is_refused(tmp_path):
    content = parquet([{"text": "a"}, {"text": None}])
    assert "a.parquet row 2: expected `text`" in refusal(saved(tmp_path / "a.parquet", content))
    assert "not a valid Parquet file" in refusal(saved(tmp_path / "a.parquet", content[:-9]))
    assert "cannot come through a pipe" in refusal("-", stdin=content)


@pytest.mark.parametrize("column, count, size", [("text", 3, 8), ("text", 30000, 1000), ("input_ids", 5000, 500)])
def test_parquet_stays_within_the_stated_bound(tmp_path, column, count, size):
    chance = random.Random(0)
    make = {"text": lambda: chance.randbytes(size).hex(), "input_ids": lambda: list(chance.randbytes(size))}[column]
    outcome = run(
        "rows_probe", "measure", saved(tmp_path / "a.parquet", parquet([{column: make()} for _ in range(count)]))
    )
    assert outcome.rows[0]["rows"] == count
    assert outcome.peak_bytes - growth('{"text":""}')[0].peak_bytes <= outcome.rows[0]["allowed_bytes"] < 200 * MIB


def test_a_job_on_parquet_keeps_its_smallest_budget(tiny, tmp_path):
    path = saved(tmp_path / "a.parquet", parquet([{"input_ids": [5, 6, 7]}] * 3))
    command = ["score", tiny, "--input", path, "--json", "--quiet"]
    minimum = pintpot(*command, "--plan").rows[0]["minimum_memory_bytes"]
    outcome = pintpot(*command, "--memory", minimum)
    assert len(outcome.rows) == 3 and outcome.peak_bytes <= minimum < 128 * MIB


def texts(*args, **options):
    return "".join(row["text"] for row in read(*args, **options))


def line(text):
    return json.dumps({"text": text}).encode()


def test_a_folder_is_read_in_order_and_by_split(tmp_path):
    for name, content in {"b.csv": "text\nb", "a.jsonl": line("a"), "more/c.json": line("c"), "notes.txt": "x"}.items():
        saved(tmp_path / "plain" / name, content)
    saved(tmp_path / "plain/.hidden/a.jsonl", line("x"))
    assert texts(tmp_path / "plain") == "abc"

    for name, content in {
        "train.csv": "text\nx",
        "train.jsonl": line("a"),
        "train.xlsx": "",
        "train2.csv": "text\nb",
    }.items():
        saved(tmp_path / "forms" / name, content)
    assert texts(tmp_path / "forms") == "ab"
    saved(tmp_path / "shards/data/out-of-domain-00000-of-00001.jsonl", line("o"))
    assert texts(tmp_path / "shards", "split", "out-of-domain") == "o"

    for name in ["my_train1", "my_train2", "dev", "contest"]:
        saved(tmp_path / f"parts/{name}.jsonl", line(name[-1]))
    assert texts(tmp_path / "parts") == "12" and texts(tmp_path / "parts", "split", "validation") == "v"
    assert "no split `test`; the splits are train, validation" in refusal(tmp_path / "parts", "split", "test")
    assert "is one file" in refusal(tmp_path / "parts/dev.jsonl", "split", "test")


CARD = b"""---
configs:
- config_name: first
  data_files:
  - {split: train, path: one/train-*}
  - {split: extra, path: [one/**/b.jsonl, one/**/a.jsonl]}
- config_name: second
  data_dir: two
---
Words
"""


def test_data_sets_on_the_hub(tmp_path):
    hub = StandInHub()
    shards = {f"data/train_sft-0000{i}-of-00004.parquet": parquet([{"text": str(i)}]) for i in range(4)}
    hub.publish("datasets/maker/talks", shards | {"data/test-00000-of-00001.parquet": parquet([{"text": "t"}])})
    subsets = {"one/train-0.jsonl": "1", "one/a.jsonl": "a", "one/deep/b.jsonl": "b", "two/train.jsonl": "2"}
    hub.publish("datasets/maker/both", {"README.md": CARD} | {name: line(text) for name, text in subsets.items()})
    env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}

    assert texts("maker/talks", "split", "train_sft", env=env) == "0123"
    assert not any("test-" in request.path for request in hub.requests)
    assert (tmp_path / ".cache/huggingface/hub/datasets--maker--talks/refs/main").exists()
    assert "the splits are test, train_sft" in refusal("maker/talks", env=env)
    assert "--dataset-config: first, second" in refusal("maker/both", env=env)
    assert texts("maker/both", "dataset_config", "first", env=env) == "1"
    assert texts("maker/both", "dataset_config", "first", "split", "extra", env=env) == "ba"
    assert texts("maker/both", "dataset_config", "second", env=env) == "2"
    assert "was not found" in refusal("maker/absent", env=env)

    hub.close()
    env["HF_HUB_OFFLINE"] = "1"
    assert texts("maker/talks", "split", "train_sft", env=env) == "0123"
    assert "is not in the cache" in refusal("maker/talks", "split", "test", env=env)
