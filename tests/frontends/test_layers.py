"""The check of the layers that `make lint` runs."""

from tools.check_layers import problems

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
