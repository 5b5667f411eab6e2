"""Checks that each folder includes only the layers below it in the table of docs/dev/architecture.md.

Also checks that the front ends include only public headers, that the ops, graph, families and planner include no
backend, that only src/os/linux calls the operating system, and that a model type is spelled only in its family's file.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include/pintpot/"
BACKENDS = ("backends/cpu/", "backends/cuda/")
BACKEND_INDEPENDENT = ("src/graph/", "src/models/", "src/ops/", "src/plan/")
SYSTEM_FOLDER = "src/os/linux/"
# Any other <header.h> counts as the operating system's, so a new portable library must be added here.
LIBRARY_HEADERS = (
    r"(hwy|nanobind|yaml-cpp|openssl|curl)/|(cuda\w*|cublas\w*|mma|cxxabi|jpeglib|jerror|png|pcre2|utf8proc)\.h"
)
SYSTEM_USES = (
    rf"#include <(?!{LIBRARY_HEADERS})([\w/-]+\.h|csignal)>",
    r'"/(proc|sys|dev)/',
    # The C++ library's headers declare these too, so they would compile with no system header.
    r"(?<![\w>])::(open|close|read|write)\(",
    r"(?<![\w.>])(syscall|getenv|setenv|getpid|fork|popen|isatty|sysconf|usleep|pthread_\w+|sched_\w+|std::system)\(",
)


def read_layers(root: Path) -> list[list[str]]:
    """From the top down. Folders that share a row may include each other."""
    section = (root / "docs/dev/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    return [re.findall(r"`(.+?/)`", row) for row in re.findall(r"^\| (`.+?) \|", section, re.MULTILINE)]


def sources(root: Path, *folders: str) -> list[Path]:
    return sorted(file for top in folders for file in (root / top).rglob("*") if file.suffix in (".h", ".cpp", ".cu"))


def problems(root: Path) -> Iterator[str]:
    layers = read_layers(root)
    depths = {folder: depth for depth, folders in enumerate(layers) for folder in folders}

    def depth_of(file: Path) -> int | None:
        name = file.resolve().relative_to(root).as_posix()
        return next((depth for folder, depth in depths.items() if name.startswith(folder)), None)

    tops = sorted({folder.split("/")[0] for folder in depths})
    for file in sources(root, *tops):
        name, own = file.relative_to(root), depth_of(file)
        if own is None:
            yield f"{name} is in no layer"
            continue
        for header in re.findall(r'^#include ["<](.+?)[">]', file.read_text(), re.MULTILINE):
            places = [file.parent / header, *(root / top / header for top in tops)]
            other = next((depth_of(place) for place in places if place.is_file()), None)
            if other is None:
                continue
            # The front ends are the layers above the public headers.
            if own <= depths[PUBLIC] < other:
                yield f"{name} includes {header}, which is not public"
            # The public headers declare the errors, options and results that every layer uses.
            elif other < own and other != depths[PUBLIC]:
                yield f"{name} includes {header}, from a layer above it"
            elif header.startswith(BACKENDS) and name.as_posix().startswith(BACKEND_INDEPENDENT):
                yield f"{name} includes {header}, which belongs to one backend"


def misplaced_system_calls(root: Path) -> Iterator[str]:
    for file in sources(root, "cli", "include", "python", "server", "src"):
        name = file.relative_to(root).as_posix()
        if name.startswith(SYSTEM_FOLDER):
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if use := re.search("|".join(SYSTEM_USES), line.split("// ")[0]):
                yield f"{name}:{number} has {use[0]}, which belongs in {SYSTEM_FOLDER}"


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
    for file in sources(root, "src"):
        for number, line in enumerate(file.read_text().splitlines(), 1):
            # A GGUF key starts with the architecture's name and a dot.
            for name in re.findall(r'(?<=")[\w-]+(?="|\.[\w.]+")', line):
                if owners.get(name, file) != file and "// not a model type" not in line:
                    yield f"{file.relative_to(root)}:{number} spells {name}, which belongs in {owners[name].name}"


if __name__ == "__main__":
    here = Path.cwd().resolve()
    sys.exit("\n".join([*problems(here), *misplaced_system_calls(here), *misplaced_model_types(here)]) or None)
