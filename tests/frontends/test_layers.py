"""The check of the layers that `make lint` runs."""

from tools.check_layers import misplaced_model_types, problems

TABLE = "## Layers\n\n| `cli/` | |\n| `include/pintpot/` | |\n| `src/high/` | |\n| `src/low/` | |\n\n## Other\n"


def test_only_includes_that_go_up_or_leave_the_public_headers_are_reported(tmp_path):
    files = {
        "docs/dev/architecture.md": TABLE,
        "cli/main.cpp": '#include "low/a.h"',
        "include/pintpot/error.h": '#include "low/a.h"',
        "src/high/b.h": '#include "low/a.h"',
        "src/low/a.h": '#include "pintpot/error.h"\n#include "high/b.h"',
        "src/stray/c.h": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(problems(tmp_path)) == [
        "include/pintpot/error.h includes low/a.h, which is not public",
        "src/low/a.h includes high/b.h, from a layer above it",
        "src/stray/c.h is in no layer",
    ]


def test_a_model_type_is_reported_outside_the_file_that_declares_it(tmp_path):
    files = {
        "models/alpaca.cpp": '{.model_types = {"alpaca",\n "vicuna*"}}; f("alpaca");',
        "models/zebra.cpp": '{.model_types = {"zebra", "zebra"}}',
        "text/a.cpp": 'f("zebra");\nf("vicuna.key");\nf("zebra");  // not a model type\nf("zebras", "a zebra");',
    }
    for name, text in files.items():
        (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / name).write_text(text)
    assert list(misplaced_model_types(tmp_path)) == [
        "src/models/zebra.cpp declares the model type zebra again",
        "src/text/a.cpp:1 spells zebra, which belongs in zebra.cpp",
        "src/text/a.cpp:2 spells vicuna, which belongs in alpaca.cpp",
    ]
