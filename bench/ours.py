"""pintpot's side of every comparison: greedy, on the CPU and without speculation, unless options differ."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import process
from bench.harness import Failure, Settings

PINTPOT = process.BIN / "pintpot"
QUESTION = "Why is the sky blue?"
ONE_AT_A_TIME = ("--max-concurrency", 1)


@dataclass(frozen=True)
class Run:
    stats: dict[str, float]
    peak_bytes: int
    seconds: float
    answers: list[list[int]]
    answer_seconds: list[float]

    def per_second(self, count: str, seconds: str) -> float:
        if not self.stats[seconds]:
            raise Failure(f"pintpot reported no {seconds}")
        return self.stats[count] / self.stats[seconds]

    @property
    def decode_rate(self) -> float:
        return self.per_second("decode_tokens", "decode_seconds")


@dataclass(frozen=True)
class Generation:
    settings: Settings
    model: Path
    rows: list[dict[str, Any]]
    new_tokens: int
    max_context: int | None = None
    options: tuple[object, ...] = ()
    may_end_early: bool = False

    def plan(self, budget_bytes: int | None = None) -> dict[str, Any]:
        return dict(json.loads(self._execute("--plan", *(["--memory", budget_bytes] if budget_bytes else [])).stdout))

    def minimum_memory_bytes(self) -> int:
        return int(self.plan()["minimum_memory_bytes"])

    def run(self, budget_bytes: int | None = None) -> Run:
        """Fails if the budget was broken or the work was not all done."""
        with tempfile.TemporaryDirectory(dir=self.settings.scratch) as folder:
            stats_path = Path(folder, "stats.json")
            finished = self._execute("--stats", stats_path, *(["--memory", budget_bytes] if budget_bytes else []))
            stats = json.loads(stats_path.read_text())
        if budget_bytes and finished.peak_bytes > budget_bytes:
            raise Failure(f"pintpot held {finished.peak_bytes} bytes under a budget of {budget_bytes}")
        if not self.may_end_early and stats["new_tokens"] != len(self.rows) * self.new_tokens:
            raise Failure(f"pintpot made {stats['new_tokens']} of {len(self.rows) * self.new_tokens} tokens")
        answers = [json.loads(line)["token_ids"] for line in finished.stdout.splitlines()]
        return Run(stats, finished.peak_bytes, finished.seconds, answers, finished.line_seconds)

    def _execute(self, *options: object) -> process.Finished:
        context = ["--max-context", self.max_context] if self.max_context else []
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            file.writelines(json.dumps(row) + "\n" for row in self.rows)
            file.flush()
            job = ["--input", file.name, "--json", *context, *self.options, *options]
            return generate(self.settings, self.model, self.new_tokens, *job, may_end_early=self.may_end_early)


def generate(
    settings: Settings, model: Path, new_tokens: int, *options: object, may_end_early: bool = False
) -> process.Finished:
    length = ["--max-new-tokens", new_tokens, "--min-new-tokens", 0 if may_end_early else new_tokens]
    method = ["--device", "cpu", "--threads", settings.threads, "--temperature", 0, "--speculate", "off"]
    return process.run(PINTPOT, "run", model, *method, *options, *length)


def prompt_rates(settings: Settings, model: Path, tokens: int, *options: object) -> tuple[float, float]:
    """The tokens a second of a process's first prompt, which brings the weights in, and of its second."""
    rows = [token_row(tokens, first) for first in (1000, 2000)]
    run = Generation(settings, model, rows, 1, options=(*ONE_AT_A_TIME, *options)).run()
    second = run.answer_seconds[1] - run.answer_seconds[0]
    return tokens / (run.stats["prefill_seconds"] - second), tokens / second


def token_row(length: int, first: int = 1000) -> dict[str, Any]:
    return {"input_ids": [first + position * 37 % 20_000 for position in range(length)]}
