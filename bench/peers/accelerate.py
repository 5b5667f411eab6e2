"""transformers with accelerate's disk offload."""

import tempfile
from pathlib import Path

from bench import process
from bench.harness import Settings
from bench.peers import transformers


def generate(
    settings: Settings, model: Path, prompt: str, new_tokens: int, weight_bytes: int, languages: tuple[str, ...] = ()
) -> process.Finished:
    """`weight_bytes` bounds only the weights in RAM. Python and torch come on top."""
    with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
        offload = {"device_map": "auto", "max_memory": {"cpu": weight_bytes}, "offload_folder": folder}
        return transformers.generate(settings, model, prompt, new_tokens, languages, **offload)
