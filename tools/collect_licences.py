"""collect_licences.py TOOLCHAIN LIBRARIES FOLDER: copies the licences of the packages that pintpot carries."""

import json
import shutil
import sys
from pathlib import Path

from bundle_libraries import private_name

# Their code is in the program itself. Each is known by a file of its own.
BUILT_IN = [
    "include/CLI/CLI.hpp",
    "include/boost/beast.hpp",
    "include/eigen3/Eigen/Core",
    "include/indicators/progress_bar.hpp",
    "include/nlohmann/json.hpp",
    "include/yaml-cpp/yaml.h",
    "ssl/cacert.pem",
]


def collect(toolchain: Path, libraries: Path, folder: Path) -> None:
    def is_carried(file: str) -> bool:
        return file in BUILT_IN or (file.startswith("lib/lib") and (libraries / private_name(file[4:])).exists())

    index = []
    for record in sorted(toolchain.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if not any(map(is_carried, package["files"])):
            continue
        unpacked = Path(package["extracted_package_dir"])
        if not unpacked.exists():
            sys.exit(f"{unpacked} held the licence of {package['name']}: delete {toolchain} and build again")
        # GCC's libraries keep theirs among their files.
        texts = [text for text in (unpacked / "info/licenses").rglob("*") if text.is_file()]
        texts += [toolchain / file for file in package["files"] if file.startswith("share/licenses/")]
        for text in texts:
            copy = folder / package["name"] / text.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(text, copy)
        index.append(f"{package['name']} {package['version']}: {package['license']}\n")
    heading = "pintpot carries these packages, as conda-forge built them. Their recipes there name their sources.\n\n"
    (folder / "README.txt").write_text(heading + "".join(index))


if __name__ == "__main__":
    collect(*map(Path, sys.argv[1:4]))
