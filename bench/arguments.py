"""Types of command-line arguments."""

from argparse import ArgumentTypeError
from pathlib import Path


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"{text} is not above 0")
    return int(text)


def existing_path(text: str) -> Path:
    if not Path(text).exists():
        raise ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()
