"""What suites are made of: cases, the settings of a run, and the rule for comparing."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.checkpoints.folders import write_model
from bench.checkpoints.shapes import SHAPES
from bench.hub import download

MIB = 1 << 20
GIB = 1 << 30


class Unavailable(Exception):
    """A case cannot be measured on this machine. It is reported as skipped."""


class Failure(Exception):
    """Something that was measured went wrong."""


@dataclass(frozen=True)
class Settings:
    scratch: Path
    threads: int
    rounds: int
    keep: bool = False
    llama_cpp_source: Path | None = None
    llama_bench: Path | None = None
    llama_bench_avx2: Path | None = None
    ik_llama_bench: Path | None = None

    @property
    def temporary_models(self) -> Path:
        return self.scratch / f"random-{os.getpid()}"


@dataclass(frozen=True)
class Figures:
    ours: float
    peer: float
    note: str = ""


@dataclass(frozen=True)
class Case:
    """One row of the table. It is met when ours is `target` times as good as the peer's."""

    name: str
    peer: str
    unit: str
    target: float
    measure: Callable[[Settings], Figures]
    lower_is_better: bool = False

    def ratio(self, figures: Figures) -> float:
        return figures.peer / figures.ours if self.lower_is_better else figures.ours / figures.peer


def alternate(
    settings: Settings, *contenders: Callable[[], float], best: Callable[[list[float]], float] = max
) -> list[float]:
    """Each contender's best figure. They take turns, because a machine's speed drifts within minutes."""
    rounds = [[contender() for contender in contenders] for _ in range(settings.rounds)]
    return [best(list(figures)) for figures in zip(*rounds, strict=True)]


def delete_temporary_models(settings: Settings) -> None:
    if settings.temporary_models.exists():
        shutil.rmtree(settings.temporary_models)


def random_model(settings: Settings, name: str) -> Path:
    """Writes the model once per run, unless the disk is too small to hold every shape at once."""
    kept, temporary = settings.scratch / name, settings.temporary_models / name
    for folder in (kept, temporary):
        if (folder / "config.json").exists():
            return folder
    if shutil.disk_usage(settings.scratch).free < 2 * SHAPES[name].weight_bytes:  # A case may write a copy.
        delete_temporary_models(settings)
    folder = kept if settings.keep else temporary
    write_model(SHAPES[name], folder)
    return folder


@contextmanager
def model_folder(settings: Settings, model: str) -> Iterator[Path]:
    """A Hub id's snapshot, or random weights in a shape."""
    yield random_model(settings, model) if model in SHAPES else download(model)
