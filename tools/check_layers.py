"""Checks that each folder includes only the layers below it in the table of docs/dev/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include/pintpot/"


def read_layers(root: Path) -> list[list[str]]:
    """From the top down. Folders that share a row may include each other."""
    section = (root / "docs/dev/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    return [re.findall(r"`(.+?/)`", row) for row in re.findall(r"^\| (`.+?) \|", section, re.MULTILINE)]


def problems(root: Path) -> Iterator[str]:
    layers = read_layers(root)
    depths = {folder: depth for depth, folders in enumerate(layers) for folder in folders}

    def depth_of(file: Path) -> int | None:
        name = file.resolve().relative_to(root).as_posix()
        return next((depth for folder, depth in depths.items() if name.startswith(folder)), None)

    tops = sorted({folder.split("/")[0] for folder in depths})
    for file in sorted(
        file for top in tops for file in (root / top).rglob("*") if file.suffix in (".h", ".cpp", ".cu")
    ):
        name, own = file.relative_to(root), depth_of(file)
        if own is None:
            yield f"{name} is in no layer"
            continue
        for header in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
            places = [file.parent / header, *(root / top / header for top in tops)]
            other = next((depth_of(place) for place in places if place.exists()), None)
            if other is None:
                continue
            if own == depths[PUBLIC] and other > own:
                yield f"{name} includes {header}, which is not public"
            # The public headers declare the errors, options and results that every layer uses.
            elif other < own and other != depths[PUBLIC]:
                yield f"{name} includes {header}, from a layer above it"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path.cwd().resolve())) or None)
