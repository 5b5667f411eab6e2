"""Checks that each folder includes only the layers below it in the table of docs/dev/architecture.md.

Also checks that a model type is spelled only in its family's file.
"""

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


def misplaced_model_types(root: Path) -> Iterator[str]:
    """Only the file that declares a model type may spell it, unless the line says `// not a model type`."""
    owners: dict[str, Path] = {}
    declared = set()
    for file in sorted((root / "src/models").glob("*.cpp")):
        for name in re.findall(r'"(.+?)"', "".join(re.findall(r"\.model_types = \{([^}]*)", file.read_text()))):
            if name in declared:
                yield f"{file.relative_to(root)} declares the model type {name} again"
            declared.add(name)
            owners.setdefault(name.rstrip("*"), file)
    for file in sorted(file for file in (root / "src").rglob("*") if file.suffix in (".h", ".cpp", ".cu")):
        for number, line in enumerate(file.read_text().splitlines(), 1):
            # A GGUF key starts with the architecture's name and a dot.
            for name in re.findall(r'(?<=")[\w-]+(?="|\.[\w.]+")', line):
                if owners.get(name, file) != file and "// not a model type" not in line:
                    yield f"{file.relative_to(root)}:{number} spells {name}, which belongs in {owners[name].name}"


if __name__ == "__main__":
    here = Path.cwd().resolve()
    sys.exit("\n".join([*problems(here), *misplaced_model_types(here)]) or None)
