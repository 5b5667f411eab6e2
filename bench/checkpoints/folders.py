"""Whole folders, as transformers and peft save them. The config comes last, so a folder that has one is complete."""

from pathlib import Path

from bench.checkpoints.shapes import Shape
from bench.checkpoints.tokenizer import write_tokenizer
from bench.checkpoints.weights import RandomValues, Tensor, split_into_shards, write_json, write_safetensors

# Enough to change a model's answers, as a trained adapter does, without drowning the base.
ADAPTER_GAIN = 0.1


def write_shards(shape: Shape, folder: Path, values: RandomValues) -> None:
    shards = split_into_shards(shape.tensors(shape), values.dtype, shape.max_shard_bytes)
    for name, tensors in shards.items():
        write_safetensors(folder / name, tensors, values)
    if len(shards) > 1:
        index = {
            "metadata": {"total_size": shape.weight_bytes},
            "weight_map": {tensor.name: name for name, tensors in shards.items() for tensor in tensors},
        }
        write_json(folder / "model.safetensors.index.json", index)


def write_model(shape: Shape, folder: Path, seed: int = 0) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_tokenizer(shape.vocabulary, folder)
    values = RandomValues(shape.config["torch_dtype"], seed)
    if shape.gptq_file:
        write_safetensors(folder / shape.gptq_file, list(shape.stored_tensors()), values, metadata=False)
        write_json(folder / "quantize_config.json", {"bits": 4, "group_size": -1, "desc_act": True, "sym": True})
    else:
        write_shards(shape, folder, values)
    generation = {key: value for key, value in shape.config.items() if key.endswith("_token_id") or key == "max_length"}
    write_json(folder / "generation_config.json", generation)
    write_json(folder / "config.json", shape.config)


def write_adapter(shape: Shape, folder: Path, rank: int, base: str | None = None, seed: int = 0) -> None:
    """Writes a LoRA adapter for every linear layer but the head."""
    folder.mkdir(parents=True, exist_ok=True)
    modules = {tensor.name.removesuffix(".weight"): tensor.shape for tensor in shape.tensors(shape) if tensor.adaptable}
    factors = []
    for module, (outputs, inputs) in modules.items():
        factors.append(Tensor(f"base_model.model.{module}.lora_A.weight", (rank, inputs)))
        factors.append(Tensor(f"base_model.model.{module}.lora_B.weight", (outputs, rank), ADAPTER_GAIN))
    write_safetensors(folder / "adapter_model.safetensors", factors, RandomValues("float32", seed))
    config = {
        "peft_type": "LORA",
        "task_type": "SEQ_2_SEQ_LM" if shape.config.get("is_encoder_decoder") else "CAUSAL_LM",
        "base_model_name_or_path": base,
        "r": rank,
        "lora_alpha": 2 * rank,
        "target_modules": sorted({module.rpartition(".")[2] for module in modules}),
    }
    write_json(folder / "adapter_config.json", config)
