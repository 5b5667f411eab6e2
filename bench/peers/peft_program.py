"""A user's training loop for peft, run as a process of its own. Prints a line of JSON when each step ends."""

import argparse
import json
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, BitsAndBytesConfig


def load(model: str, nf4: bool, lora: LoraConfig) -> torch.nn.Module:
    """Loads in bf16 with no gradient checkpointing, which is peft's fastest setting."""
    loader = AutoModelForSeq2SeqLM if AutoConfig.from_pretrained(model).is_encoder_decoder else AutoModelForCausalLM
    quantization = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype="bfloat16"
    )
    options = {"quantization_config": quantization, "device_map": "cpu"} if nf4 else {}
    return get_peft_model(loader.from_pretrained(model, dtype=torch.bfloat16, **options).train(), lora).train()


def collate(rows: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
    def padded(lists: list[list[int]], value: int) -> torch.Tensor:
        return pad_sequence([torch.tensor(ids) for ids in lists], batch_first=True, padding_value=value)

    return {
        "input_ids": padded([row["input_ids"] for row in rows], 0),
        "attention_mask": padded([[1] * len(row["input_ids"]) for row in rows], 0),
        "labels": padded([row.get("labels", row["input_ids"]) for row in rows], -100),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("threads", type=int)
    parser.add_argument("recipe", type=json.loads)
    options = parser.parse_args()
    recipe = argparse.Namespace(**options.recipe)

    torch.set_num_threads(options.threads)
    targets = recipe.targets if recipe.targets == "all-linear" else recipe.targets.split(",")
    lora = LoraConfig(r=recipe.rank, lora_alpha=recipe.alpha, lora_dropout=recipe.dropout, target_modules=targets)
    model = load(options.model, recipe.quantize == "nf4", lora).to(recipe.device)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=recipe.rate, weight_decay=0, fused=True)

    rows = [json.loads(line) for line in options.data.read_text().splitlines()]
    for number, first in enumerate(range(0, len(rows), recipe.batch), start=1):
        batch = collate(rows[first : first + recipe.batch])
        loss = model(**{name: values.to(recipe.device) for name, values in batch.items()}, use_cache=False).loss
        (loss / recipe.accumulation).backward()
        if number % recipe.accumulation == 0:
            torch.nn.utils.clip_grad_norm_(parameters, 1)
            optimizer.step()
            optimizer.zero_grad()
            print(json.dumps({"loss": loss.item()}), flush=True)


if __name__ == "__main__":
    main()
