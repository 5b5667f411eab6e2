"""What suites are made of: cases, the settings of a run, and the rule for comparing."""

import tempfile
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
    """A case cannot be measured on this machine. It is skipped aloud."""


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


@contextmanager
def model_folder(settings: Settings, model: str) -> Iterator[Path]:
    """A Hub id's snapshot, or random weights in a shape. Those are deleted afterwards, unless found or to be kept."""
    kept = settings.scratch / model
    if model not in SHAPES:
        yield download(model)
    elif (kept / "config.json").exists():
        yield kept
    else:
        with tempfile.TemporaryDirectory(dir=settings.scratch) as temporary:
            folder = kept if settings.keep else Path(temporary)
            write_model(SHAPES[model], folder)
            yield folder
