"""Embedding a file of sentences and paragraphs. pintpot's time includes opening the model, and the peer's does not."""

import json
import random
import sys
import tempfile
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

from huggingface_hub import snapshot_download

from bench import ours, process
from bench.harness import Case, Figures, Settings, alternate

PEER = Path(__file__).parent.parent / "peers/embedding_program.py"
TEXTS = 1000


def embed(name: str, settings: Settings) -> Figures:
    model = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    paragraphs = sorted({" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")} - {""})
    with tempfile.TemporaryDirectory() as folder:
        texts, stats = Path(folder, "texts.txt"), Path(folder, "stats.json")
        texts.write_text("\n".join(random.Random(0).sample(paragraphs, TEXTS)))

        def our_rate() -> float:
            process.run(ours.PINTPOT, "embed", model, "--input", texts, "--threads", settings.threads, "--stats", stats)
            return TEXTS / float(json.loads(stats.read_text())["total_seconds"])

        def their_rate() -> float:
            return TEXTS / float(process.run(sys.executable, "-I", PEER, model, settings.threads, texts).stdout)

        mine, theirs = alternate(settings, our_rate, their_rate)
        return Figures(mine, theirs)


CASES = [
    Case(name.split("/")[1], "sentence-transformers", "texts/s", 2, partial(embed, name))
    for name in ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2")
]
