"""One training job, run by pintpot or by peft, and timed from outside by the lines that end its steps."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from bench import ours, process
from bench.harness import Failure, Settings

PEFT_PROGRAM = Path(__file__).with_name("peers") / "peft_program.py"
Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Recipe:
    rank: int = 16
    alpha: int = 16
    dropout: float = 0
    targets: str = "all-linear"
    batch: int = 1
    accumulation: int = 1
    rate: float = 2e-4
    quantize: str | None = None
    processes: int = 1
    device: str = "cpu"

    @property
    def rows_per_step(self) -> int:
        return self.batch * self.accumulation * self.processes

    def options(self) -> list[object]:
        return [
            *("--lora-r", self.rank, "--lora-alpha", self.alpha, "--lora-dropout", self.dropout),
            *("--target-modules", self.targets, "--learning-rate", self.rate),
            *("--batch-size", self.batch, "--gradient-accumulation-steps", self.accumulation),
            *("--num-processes", self.processes),
            *(["--quantize", self.quantize] if self.quantize else []),
        ]


@dataclass(frozen=True)
class Training:
    settings: Settings
    model: Path
    recipe: Recipe
    rows: Rows

    def in_pintpot(self, *options: object, budget_bytes: int | None = None) -> process.Finished:
        """Fails if the budget was broken."""
        with self._folder() as folder:
            job = ["train", self.model, "--data", folder / "rows.jsonl", "-o", folder / "adapter", "--json"]
            order = ["--epochs", 1, "--no-shuffle", "--val-size", 0, "--logging-steps", 1]
            place = ["--device", self.recipe.device, "--threads", self.settings.threads, "--scratch", folder]
            budget = ["--memory", budget_bytes] if budget_bytes else []
            finished = process.run(ours.PINTPOT, *job, *self.recipe.options(), *order, *place, *budget, *options)
        if budget_bytes and finished.peak_bytes > budget_bytes:
            raise Failure(f"pintpot held {finished.peak_bytes} bytes under a budget of {budget_bytes}")
        return finished

    def in_peft(self) -> process.Finished:
        with self._folder() as folder:
            job = [self.model, folder / "rows.jsonl", self.settings.threads, json.dumps(asdict(self.recipe))]
            # Python runs isolated, or else the modules beside it would shadow packages.
            return process.run(sys.executable, "-I", PEFT_PROGRAM, *job)

    def step_seconds(self, finished: process.Finished) -> float:
        """The fastest step after the first, which pays for loading."""
        steps = len(self.rows) // self.recipe.rows_per_step
        lines = zip(finished.stdout.split(b"\n"), finished.line_seconds, strict=False)
        ends = [seconds for line, seconds in lines if b'"loss":' in line]  # Libraries print too.
        if len(ends) != steps:
            raise Failure(f"{len(ends)} of {steps} steps were reported")
        return min(end - start for start, end in pairwise(ends))

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.settings.scratch) as folder:
            write_rows(Path(folder, "rows.jsonl"), self.rows)
            yield Path(folder)


def write_rows(path: Path, rows: Rows) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
