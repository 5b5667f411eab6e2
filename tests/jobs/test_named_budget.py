"""The first budget that a refusal names works, however the rows come, and the refusal keeps to its own."""

import csv
import json
import random
import re

import pyarrow
import pyarrow.parquet
import pytest
from support import MIB, pintpot, write_rows
from tiny_models import add_smol_tokenizer, save_decoder

BUDGET = 32 * MIB


@pytest.fixture(scope="module")
def long_winded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long_winded")
    return add_smol_tokenizer(save_decoder(folder, vocab_size=49152, max_position_embeddings=1 << 20))


def assert_first_figure_works(*command, stdin=""):
    refusal = pintpot(*command, "--memory", BUDGET, stdin=stdin, status=3)
    assert refusal.peak_bytes <= BUDGET
    named = int(re.search(r"--memory (\d+)MiB", refusal.stderr)[1]) * MIB
    assert pintpot(*command, "--memory", named, stdin=stdin).peak_bytes <= named
    return named


def saved(rows, path):
    if path.suffix == ".jsonl":
        write_rows(path, rows)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    elif path.suffix == ".txt":
        path.write_text("".join(row["text"] + "\n" for row in rows))
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    else:
        with open(path, "w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    return path


def texts(*sizes):
    return [{"text": "word " * (size // 5)} for size in sizes]


def job(name, model, data):
    return {
        "run": ["run", model, "--input", data, "--plan"],
        "score": ["score", model, "--input", data, "--plan"],
        "against": ["score", model, "--against", model, "--input", data, "--plan"],
        "tokenize": ["tokenize", model, "--input", data],
        "train": ["train", model, "--data", data, "--plan"],
        "preview": ["train", model, "--data", data, "--preview", 3],
        "gptq": [
            "quantize",
            model,
            "--to",
            "gptq",
            "--group-size",
            -1,
            "--calibration",
            data,
            "-o",
            f"{data}.out",
            "--plan",
        ],
    }[name]


@pytest.mark.parametrize("name", ["run", "score", "against", "tokenize", "train", "preview", "gptq"])
def test_every_command(name, long_winded, tmp_path):
    assert_first_figure_works(*job(name, long_winded, saved(texts(20, 250_000, 20), tmp_path / "rows.jsonl")))


@pytest.mark.parametrize("extension", ["jsonl", "json", "csv", "txt", "parquet", "stdin"])
def test_records_too_large_to_hold(extension, long_winded, tmp_path):
    """The larger comes second, so the refusal has to read on."""
    path = saved(texts(20, 2_700_000, 4_500_000), tmp_path / f"rows.{extension.replace('stdin', 'jsonl')}")
    command = job("train", long_winded, "-" if extension == "stdin" else path)
    assert_first_figure_works(*command, stdin=path.read_text() if extension == "stdin" else "")


def test_a_later_file_and_the_held_out_rows_count(long_winded, tmp_path):
    (tmp_path / "data").mkdir()
    saved(texts(20), tmp_path / "data/a.parquet")
    saved(texts(20, 600_000), tmp_path / "data/b.parquet")
    assert_first_figure_works(*job("score", long_winded, tmp_path / "data"))
    held_out = saved(texts(900_000), tmp_path / "test.jsonl")
    training = saved(texts(250_000), tmp_path / "train.jsonl")
    assert_first_figure_works(*job("train", long_winded, training), "--eval-data", held_out)


@pytest.mark.parametrize("budget", [20 * MIB, 24 * MIB])
def test_a_budget_near_the_programs_size_is_not_passed_either(budget, tiny, tmp_path):
    path = saved([{"input_ids": [5, 6, 7]}], tmp_path / "rows.parquet")
    for name in ("score", "against"):
        assert pintpot(*job(name, tiny, path), "--memory", budget, status=3).peak_bytes <= budget


def test_pairs_conversations_and_templates_in_parquet(long_winded, tmp_path):
    long = '"a"\n' * 80_000
    pairs = saved([{"prompt": long, "chosen": "a", "rejected": "b"}], tmp_path / "pairs.parquet")
    assert_first_figure_works(*job("score", long_winded, pairs))
    turns = [{"role": role, "content": long[:4000]} for role in ["user", "assistant"] * 40]
    assert_first_figure_works(*job("score", long_winded, saved([{"messages": turns}], tmp_path / "chats.parquet")))
    assert_first_figure_works(*job("run", long_winded, pairs), "--prompt", "{prompt}{prompt}{prompt}")


def test_the_figure_for_a_row_that_was_seen_is_near_the_smallest(long_winded, tmp_path):
    command = job("train", long_winded, saved(texts(250_000), tmp_path / "rows.jsonl"))
    smallest = json.loads(pintpot(*command, "--json").stdout)["minimum_memory_bytes"]
    assert smallest <= assert_first_figure_works(*command) <= smallest + 4 * MIB


@pytest.mark.parametrize(
    "layout",
    [{}, {"use_dictionary": False}, {"data_page_version": "2.0"}, {"compression": "none"}, {"compression": "zstd"}],
    ids=str,
)
def test_parquet_is_measured_without_its_reader(layout, long_winded, tmp_path):
    """One long conversation among many. Only pages that cannot be unpacked make the figure far too high."""
    chance = random.Random(0)

    def row(turns, size):
        said = (" ".join(map(str, chance.choices(range(999), k=size // 4))) for _ in range(turns))
        return {"messages": [{"role": "user", "content": text} for text in said], "note": None}

    rows = [row(2, 500) for _ in range(1500)]
    rows[1200] = row(10, 10_000)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "rows.parquet", **layout)
    command = job("train", long_winded, tmp_path / "rows.parquet")
    smallest = json.loads(pintpot(*command, "--json").stdout)["minimum_memory_bytes"]
    named = assert_first_figure_works(*command)
    assert named < smallest + 24 * MIB or layout == {"compression": "zstd"}
