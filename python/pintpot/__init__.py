"""Runs, tunes, merges and quantizes Hugging Face checkpoints of any size inside one memory budget.

>>> model = pintpot.load("HuggingFaceTB/SmolLM2-135M-Instruct", memory="256MiB")
>>> print(model.generate("Why is the sky blue?", max_new_tokens=64).text)
"""

from pintpot._core import __version__
from pintpot._errors import BudgetError, Error, InputError, Note
from pintpot._model import Model, load
from pintpot._results import (
    Box,
    DetectedObject,
    Detection,
    Embedding,
    Generation,
    Inspection,
    Plan,
    RowPreview,
    Score,
    Summary,
    Tokens,
    TrainingReport,
)

__all__ = [
    "Box",
    "BudgetError",
    "DetectedObject",
    "Detection",
    "Embedding",
    "Error",
    "Generation",
    "InputError",
    "Inspection",
    "Model",
    "Note",
    "Plan",
    "RowPreview",
    "Score",
    "Summary",
    "Tokens",
    "TrainingReport",
    "__version__",
    "load",
]
