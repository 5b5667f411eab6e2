"""Runs `pintpot train`, and the same training in PyTorch and peft with TRL's formulas."""

import json
import math
import warnings

import peft
import torch
from safetensors.torch import load_file
from support import pintpot, write_rows
from tiny_models import random_ids

WEIGHTS = "adapter_model.safetensors"


def command(model, rows, output, *args):
    """`rows` is a path, or rows to save beside the output. A row that is a list is its input_ids."""
    if isinstance(rows, list):
        rows = [{"input_ids": row} if isinstance(row, list) else row for row in rows]
        rows = write_rows(output.with_name(output.name + ".jsonl"), rows)
    return ["train", model, "--data", rows, "-o", output, "--json", "--quiet", *args]


def train(model, rows, output, *args, **options):
    return pintpot(*command(model, rows, output, *args), **options)


def losses(*args):
    return [row["loss"] for row in train(*args).rows]


def weights(folder):
    return (folder / WEIGHTS).read_bytes()


def checkpoints(folder):
    return sorted(int(path.name.split("-")[1]) for path in folder.glob("checkpoint-*"))


def log_of(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def random_pairs(count):
    starts = random_ids([3 + i % 4 for i in range(count)])
    good, bad = (random_ids([2 + i * seed % 7 for i in range(count)], seed) for seed in (1, 2))
    return [{"chosen": start + a, "rejected": start + b} for start, a, b in zip(starts, good, bad, strict=True)]


def random_adapter(base, folder, task="CAUSAL_LM", seed=0, **settings):
    """`base` with a saved LoRA adapter whose factors are both far from zero."""
    torch.manual_seed(seed)
    settings = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", **settings}
    model = peft.get_peft_model(base, peft.LoraConfig(task_type=task, **settings))
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if "lora_" in name:
                tensor.normal_(std=0.1)
    model.save_pretrained(folder)
    return model.eval()


def load_quietly(base, folder):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return peft.PeftModel.from_pretrained(base, folder).eval()


def summed_logprobs(model, ids, labels=None):
    ids = torch.tensor([ids])
    labels = ids if labels is None else torch.tensor([labels])
    if model.config.is_encoder_decoder:
        logits = model(input_ids=ids, labels=labels).logits
    else:
        logits, labels = model(input_ids=ids).logits[:, :-1], labels[:, 1:]
    return -torch.nn.functional.cross_entropy(logits[0], labels[0], reduction="sum"), int((labels >= 0).sum())


def sft_loss(model, rows):
    sums, counts = zip(*(summed_logprobs(model, row["input_ids"], row.get("labels")) for row in rows), strict=True)
    return -sum(sums) / sum(counts)


def preference_loss(value, rows, margins=0):
    leads = torch.stack([value(row["chosen"]) - value(row["rejected"]) for row in rows])
    return -torch.nn.functional.logsigmoid(leads - margins).mean()


def reward_loss(model, rows):
    margins = torch.tensor([row.get("margin", 0) for row in rows])
    return preference_loss(lambda ids: model(input_ids=torch.tensor([ids])).logits[0, 0], rows, margins)


def dpo_loss(model, rows, beta=0.3):
    def log_ratio(ids):
        with torch.no_grad(), model.disable_adapter():
            reference = summed_logprobs(model, ids)[0]
        return beta * (summed_logprobs(model, ids)[0] - reference)

    return preference_loss(log_ratio, rows)


def assert_trains_as_peft(folder, model, loss_of, rows, tmp_path, *args, scheduler="cosine"):
    """Ten steps of three rows, from `model`'s adapter, which was saved in tmp_path/start."""
    from transformers import get_scheduler

    settings = ["--init-adapter", tmp_path / "start", "--precision", "f32", "--no-shuffle", "--max-steps", 10]
    settings += ["--batch-size", 1, "--gradient-accumulation-steps", 3, "--learning-rate", 2e-3, "--weight-decay", 0.1]
    settings += ["--lr-scheduler-type", scheduler, "--warmup-steps", 2, "--max-grad-norm", 0.7, "--adam-epsilon", 1e-6]
    outcome = train(folder, rows, tmp_path / "out", *settings, *args)
    assert len(outcome.rows) == 10 and outcome.stderr == ""

    trained = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
    groups = [
        {"params": [tensor for tensor in trained.values() if (tensor.ndim > 1) == decays], "weight_decay": 0.1 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=2e-3, eps=1e-6)
    schedule = get_scheduler(scheduler, optimizer, num_warmup_steps=2, num_training_steps=10)
    for step, report in enumerate(outcome.rows):
        first = step % math.ceil(len(rows) / 3) * 3
        loss = loss_of(model, rows[first : first + 3])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained.values(), 0.7)
        assert report["step"] == step + 1
        assert math.isclose(report["learning_rate"], schedule.get_last_lr()[0], rel_tol=1e-12)
        assert math.isclose(report["loss"], loss.item(), rel_tol=1e-4, abs_tol=2e-5)
        assert math.isclose(report["grad_norm"], norm.item(), rel_tol=1e-3)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    expected = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    # The weights move by up to 1e-2.
    torch.testing.assert_close(load_file(tmp_path / "out" / WEIGHTS), expected, rtol=0, atol=1e-4)
