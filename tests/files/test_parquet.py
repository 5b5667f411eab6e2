"""Parquet: every type of column, and budgets that hold whether the file is read or refused."""

import datetime
import decimal
import json
import random
import re

import pyarrow
import pyarrow.parquet
import pytest
from support import MIB, pintpot, run


def saved(folder, columns, **options):
    pyarrow.parquet.write_table(pyarrow.table(columns), folder / "rows.parquet", **options)
    return folder / "rows.parquet"


def test_every_type_of_column_reads_without_icu_data(tmp_path):
    moment = datetime.datetime(2020, 1, 2, 3, 4, 5)
    printed = [
        (moment.replace(tzinfo=datetime.UTC), "2020-01-02 03:04:05+00"),
        (moment, "2020-01-02 03:04:05"),
        (moment.date(), "2020-01-02"),
        (decimal.Decimal("1.5"), "1.5"),
        (True, "true"),
        ({"a": [1, None]}, '{"a":[1,null]}'),
        (None, ""),
    ]
    path = saved(tmp_path, {f"c{i}": [value] for i, (value, _) in enumerate(printed)})
    template = "|".join(f"{{c{i}}}" for i in range(len(printed)))
    (row,) = run("rows_probe", "print", path, "prompt", template).rows
    assert row["prompt"].split("|") == [text for _, text in printed]


def notes(shape):
    chance = random.Random(0)
    if shape == "even":
        return [chance.randbytes(2000).hex() for _ in range(2500)]
    if shape == "repeated":  # A few kilobytes in the file.
        return [chance.randbytes(4000).hex()] * 2500
    return [chance.randbytes(3000).hex() if 40_960 <= i < 43_008 else "" for i in range(60_000)]


def test_a_file_that_proves_larger_than_it_said_loses_no_row(tmp_path):
    column = notes("uneven")
    path = saved(tmp_path, {"text": list(map(str, range(len(column)))), "notes": column}, write_batch_size=64)
    assert [row["text"] for row in run("rows_probe", "print", path).rows] == list(map(str, range(len(column))))


@pytest.mark.parametrize("shape", ["even", "repeated", "uneven"])
def test_a_refusal_comes_before_the_budget_is_passed(tiny, tmp_path, shape):
    column = notes(shape)
    path = saved(tmp_path, {"input_ids": [[5, 6]] * len(column), "notes": column}, write_batch_size=64)
    command = ["score", tiny, "--input", path, "--plan", "--json"]

    def named(budget):
        outcome = pintpot(*command, "--memory", budget, status=3)
        assert outcome.peak_bytes <= budget or budget == MIB  # No program starts in that.
        return int(re.search(r"--memory (\d+)MiB", outcome.stderr)[1]) * MIB

    minimum = json.loads(pintpot(*command).stdout)["minimum_memory_bytes"]
    assert pintpot(*command, "--memory", minimum).peak_bytes <= minimum
    assert named(MIB) == minimum <= named(minimum - MIB)
    guess = named(40 * MIB)
    assert minimum <= guess < minimum + (128 if shape == "uneven" else 32) * MIB
