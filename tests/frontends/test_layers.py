"""The check of the layers that `make lint` runs."""

from tools.check_layers import misplaced_model_types, misplaced_system_calls, problems

TABLE = "## Layers\n\n| `cli/` | |\n| `include/pintpot/` | |\n| `src/high/` | |\n| `src/low/` | |\n\n## Other\n"


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_only_includes_that_go_up_or_leave_the_public_headers_are_reported(tmp_path):
    files = {
        "docs/dev/architecture.md": TABLE,
        "cli/main.cpp": '#include "main.h"\n#include "pintpot/error.h"\n#include "low/a.h"\n#include <high/b.h>',
        "cli/main.h": "#include <string>",
        "include/pintpot/error.h": '#include "low/a.h"',
        "src/high/b.h": '#include "low/a.h"',
        "src/low/a.h": '#include "pintpot/error.h"\n#include "high/b.h"',
        "src/stray/c.h": "",
    }
    write_files(tmp_path, files)
    assert list(problems(tmp_path)) == [
        "cli/main.cpp includes low/a.h, which is not public",
        "cli/main.cpp includes high/b.h, which is not public",
        "include/pintpot/error.h includes low/a.h, which is not public",
        "src/low/a.h includes high/b.h, from a layer above it",
        "src/stray/c.h is in no layer",
    ]


def test_a_system_call_is_reported_outside_its_folder(tmp_path):
    calls = [
        "#include <unistd.h>",
        "#include <sys/mman.h>",
        'read_file("/proc/stat");',
        "std::getenv(a);",
        "::read(a);",
    ]
    harmless = ["#include <png.h>", "#include <filesystem>", "File::open(a);", "task.fork();", "f();  // getenv(a)"]
    text = "\n".join(calls + harmless)
    write_files(tmp_path, {"cli/a.cpp": text, "src/os/b.h": text, "src/os/linux/c.cpp": text})
    places = [problem.split()[0] for problem in misplaced_system_calls(tmp_path)]
    assert places == [f"{file}:{line + 1}" for file in ("cli/a.cpp", "src/os/b.h") for line in range(len(calls))]


def test_a_model_type_is_reported_outside_the_file_that_declares_it(tmp_path):
    files = {
        "models/alpaca.cpp": '{.model_types = {"alpaca",\n "vicuna*"}}; f("alpaca");',
        "models/zebra.cpp": '{.model_types = {"zebra", "zebra"}}',
        "text/a.cpp": 'f("zebra");\nf("vicuna.key");\nf("zebra");  // not a model type\nf("zebras", "a zebra");',
    }
    write_files(tmp_path / "src", files)
    assert list(misplaced_model_types(tmp_path)) == [
        "src/models/zebra.cpp declares the model type zebra again",
        "src/text/a.cpp:1 spells zebra, which belongs in zebra.cpp",
        "src/text/a.cpp:2 spells vicuna, which belongs in alpaca.cpp",
    ]
