"""transformers, in the checkpoint's own precision."""

import json
import sys
from pathlib import Path

from bench import process
from bench.harness import Settings

PROGRAM = Path(__file__).with_name("transformers_program.py")


def generate(
    settings: Settings, model: Path, prompt: str, new_tokens: int, languages: tuple[str, ...] = (), **loading: object
) -> process.Finished:
    """With a source and a target language it translates, and with none it chats."""
    job = [model, prompt, new_tokens, settings.threads, json.dumps(loading), *languages]
    # Python runs isolated, or else this module would shadow the package.
    return process.run(sys.executable, "-I", PROGRAM, *job)


def decode_rate(finished: process.Finished) -> float:
    times = [float(json.loads(line)["time"]) for line in finished.stdout.splitlines()]
    return (len(times) - 1) / (times[-1] - times[0])
