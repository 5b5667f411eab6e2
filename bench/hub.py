"""The real models that are measured."""

from functools import cache
from pathlib import Path

from huggingface_hub import snapshot_download

SMOL_135M = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_1_7B = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@cache
def download(model: str) -> Path:
    patterns = ["*.safetensors", "*config.json", "*.index.json", "tokenizer.json", "special_tokens_map.json"]
    return Path(snapshot_download(model, allow_patterns=patterns))
