"""Which runs may be resumed: those of earlier releases, but none whose weights have changed."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import edit_json, random_ids, save_decoder
from training_support import WEIGHTS, log_of, train

ROWS = random_ids([9, 33, 4])
STEADY = ["--lr-scheduler-type", "constant", "--learning-rate", 1e-2]


def test_a_run_of_format_1_goes_on_under_its_own_settings(tmp_path):
    """The run was stopped at step 3 of 6, over a frozen adapter. Its rows tokenize differently today, and its base
    does not know ChatML's tokens. `finished` is how the release that stored it went on."""
    stored = shutil.copytree(Path(__file__).parents[1] / "stored/checkpoint_format_1", tmp_path / "stored")
    frozen = shutil.copytree(stored / "run/checkpoint-3/frozen-1", tmp_path / "first")
    options = ["--adapter", frozen, "--lora-r", 2, "--batch-size", 2, "--learning-rate", 0.01, "--max-steps", 6]
    options += ["--lora-dropout", 0.1, "--system", "Hello", "--save-steps", 1, "--save-total-limit", 9, "--resume"]
    expected = [json.loads(line)["loss"] for line in (stored / "finished.jsonl").read_text().splitlines()]
    # The second round starts from a checkpoint that this release has added to the run.
    for steps_left in (3, 1):
        assert len(train(stored / "base", stored / "rows.jsonl", stored / "run", *options).rows) == steps_left
        assert [report["loss"] for report in log_of(stored / "run")] == pytest.approx(expected, rel=1e-5)
        ours = load_file(stored / "run" / WEIGHTS)
        torch.testing.assert_close(ours, load_file(stored / "finished.safetensors"), rtol=0, atol=1e-5)
        shutil.rmtree(stored / "run/checkpoint-6")


def nudge(path, ending):
    """Changes one number, in place."""
    tensors = load_file(path)
    tensor = next(tensor for name, tensor in tensors.items() if name.endswith(ending))
    tensor.view(-1)[tensor.numel() // 3] += 0.01
    save_file(tensors, path, {"format": "pt"})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda folder: nudge(folder / "base/model.safetensors", "k_proj.weight"), "the model"),
        (lambda folder: nudge(folder / "base/model.safetensors", "model.norm.weight"), "the model"),
        (lambda folder: nudge(folder / "frozen" / WEIGHTS, "v_proj.lora_B.weight"), "--adapter"),
        (lambda folder: edit_json(folder / "frozen/adapter_config.json", lora_alpha=7), "--adapter"),
        (lambda folder: edit_json(folder / "frozen/adapter_config.json", use_rslora=True), "--adapter"),
    ],
    ids=["matrix", "vector", "factor", "alpha", "rslora"],
)
def test_any_change_of_the_weights_is_refused(tmp_path, change, cause):
    base = save_decoder(tmp_path / "base")
    train(base, ROWS, tmp_path / "frozen", *STEADY, "--max-steps", 1)
    options = [*STEADY, "--adapter", tmp_path / "frozen", "--max-steps"]
    train(base, ROWS, tmp_path / "out", *options, 1)
    moved = shutil.copytree(base, tmp_path / "moved")
    edit_json(tmp_path / "frozen/adapter_config.json", base_model_name_or_path=str(moved))
    train(moved, ROWS, tmp_path / "out", *options, 2, "--resume")
    change(tmp_path)
    assert f"the hash of {cause}" in train(base, ROWS, tmp_path / "out", *options, 3, "--resume", status=2).stderr
