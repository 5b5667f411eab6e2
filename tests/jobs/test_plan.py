"""--plan prints a job's whole ledger: its lines add up to the peak, and the peak bounds what the job takes."""

import re
from collections import Counter

import numpy
import pytest
from gpu_support import CUDA, Gpu, needs_gpu
from PIL import Image
from support import MIB, pintpot, write_rows
from tiny_detr import save_detr, small_resnet
from tiny_models import save_decoder

JOBS = {
    "run": "run {model} --input {rows} --max-new-tokens 4",
    "run with a draft model": "run {model} --input {rows} --max-new-tokens 4 --draft-model {model}",
    "run in two processes": "run {model} --input {uneven} --max-new-tokens 4 --num-processes 2",
    "score quantized": "score {model} --input {rows} --quantize nf4",
    "score against": "score {model} --input {rows} --against {model}",
    "train": "train {model} --data {rows} --max-steps 1 -o {out}",
    "convert": "convert {model} --dtype bf16 -o {out}",
    "gptq": "quantize {model} --to gptq --calibration {rows} -o {out}",
    "detect": "detect {detr} {image}",
    "tokenize": "tokenize {chatty} Hello",
    "chat": "chat {chatty}",
    "serve": "serve {chatty}",
}
UNITS = {"B": 1, "KiB": 1 << 10, "MiB": MIB, "GiB": 1 << 30}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, chatty):
    folder = tmp_path_factory.mktemp("inputs")
    Image.fromarray(numpy.zeros((40, 50, 3), numpy.uint8)).save(folder / "image.png")
    return {
        "model": save_decoder(folder / "model", hidden_size=128, intermediate_size=128),
        "chatty": chatty,
        "detr": save_detr(folder / "detr", **small_resnet()),
        "image": folder / "image.png",
        "rows": write_rows(folder / "rows.jsonl", [{"input_ids": list(range(3, end))} for end in (9, 40)]),
        # The second process gets the longer row, so it needs more than the first, whose plan is printed.
        "uneven": write_rows(folder / "uneven.jsonl", [{"input_ids": [5] * count} for count in (1, 90)]),
    }


@pytest.fixture
def command(inputs, tmp_path):
    return lambda job: [*JOBS[job].format(**inputs, out=tmp_path / "out").split(), "--quiet", "--threads", 1]


def plan_of(*words):
    return pintpot(*words, "--plan", "--json").rows[0]


def peak_of(plan, home):
    phases = Counter()
    for item in plan["items"]:
        phases[item["phase"]] += item["bytes"] if item["home"] == home else 0
    return phases.pop("always", 0) + max(phases.values(), default=0)


@pytest.mark.parametrize("job", JOBS)
def test_the_lines_add_up_to_the_peak(job, command):
    smallest = plan_of(*command(job))["minimum_memory_bytes"]
    for budget in (smallest, smallest + 64 * MIB):
        plan = plan_of(*command(job), "--memory", budget)
        assert smallest - MIB < peak_of(plan, "memory") == plan["planned_memory_bytes"] <= budget
        assert peak_of(plan, "disk") == plan["disk_bytes"]
    if job != "serve":
        assert pintpot(*command(job), "--memory", budget).peak_bytes <= plan["planned_memory_bytes"]


@needs_gpu
@pytest.mark.parametrize("job", ["run with a draft model", "train"])
def test_the_lines_add_up_on_a_gpu(job, command, monkeypatch, tmp_path):
    Gpu(monkeypatch, tmp_path)
    plan = plan_of(*command(job), *CUDA)
    assert peak_of(plan, "gpu") == plan["planned_gpu_memory_bytes"] > 0
    assert peak_of(plan, "memory") == plan["planned_memory_bytes"]
    assert [item["name"] for item in plan["items"] if item["name"].endswith("CUDA context")] == ["CUDA context"]


@pytest.mark.parametrize("job", ["train", "gptq"])
def test_the_table_has_every_line(job, command):
    words = [*command(job), "--memory", 99 * MIB]
    printed = re.findall(r"^  (.+?) +([\d.]+) (\w?i?B)$", pintpot(*words, "--plan").stdout, re.MULTILINE)
    items = [item for item in plan_of(*words)["items"] if item["bytes"]]
    assert sorted(name for name, _, _ in printed) == sorted(item["name"] for item in items)
    total = sum(float(number) * UNITS[unit] for _, number, unit in printed)
    assert total == pytest.approx(sum(item["bytes"] for item in items), rel=0.01)


@pytest.mark.parametrize(("job", "label"), [("score against", "other"), ("run with a draft model", "draft model")])
def test_two_models_share_one_process(job, label, command):
    sizes = {item["name"]: item["bytes"] for item in plan_of(*command(job))["items"]}
    assert sizes[f"{label}: resident weights"] == sizes["resident weights"] > 0
    assert sum("program code" in name for name in sizes) == 1


def test_a_refusal_names_the_largest_item(command):
    smallest = plan_of(*command("train"))["minimum_memory_bytes"]
    items = plan_of(*command("train"), "--memory", smallest)["items"]
    largest = max((item for item in items if item["home"] == "memory"), key=lambda item: item["bytes"])
    refusal = pintpot(*command("train"), "--memory", smallest - MIB, status=3).stderr
    assert f"its largest item is {largest['name']} " in refusal
