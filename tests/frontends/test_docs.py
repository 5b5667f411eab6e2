"""Every command in the README, docs/ and the program's help runs as it is written, and their links lead somewhere."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from docs_commands import SPAN, Command, commands_in, prose_of
from docs_stand_ins import CHOICES, PROGRAMS, PYTHON_PRELUDE, ROOT, RUN_ELSEWHERE, publish_models, save_files
from gpu_support import STAND_IN
from python_support import PACKAGES
from stand_in_hub import TOKEN, StandInHub
from support import BIN, CPU_CEILING, pintpot
from test_push import WritableHub

from bench.__main__ import select

USER_PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
PAGES = [*USER_PAGES, *sorted(f"docs/dev/{path.name}" for path in ROOT.glob("docs/dev/*.md"))]
MOST_WORDS = 18_000
USUAL_SERVER = "http://127.0.0.1:8000"
FUNCTIONS = "".join(f"{name}() {{ {body}; }}\nexport -f {name}\n" for name, body in PROGRAMS.items() if body)


class Reader:
    """Types a page's commands into a shell, in a folder of stand-ins."""

    def __init__(self, folder, hub, cleanup):
        self.folder, self.cleanup, self.server_url = folder, cleanup, None
        programs = [BIN, Path(sys.executable).parent, ROOT / ".env/build/bin", os.defpath]
        self.env = {
            "PATH": os.pathsep.join(map(str, programs)),
            "PYTHONPATH": str(PACKAGES),
            "HOME": str(folder),
            "HF_ENDPOINT": hub.url,
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "PINTPOT_CUDA_MODULE": str(STAND_IN),
            **CPU_CEILING,
        }

    def follow(self, command):
        text = re.sub(rf"\b({'|'.join(CHOICES)})\b", lambda word: CHOICES[word[0]], command.text)
        for address in re.findall(r"\w+://[^/\s\"']+", text):
            assert address == USUAL_SERVER and self.server_url, f"no stand-in for {address}"
            text = text.replace(address, self.server_url)
        # A page may show several ways to make one folder.
        output = re.search(r'(?: -o |output_dir=")([\w-]+)(?:[\s"]|$)', text)
        if output and not (command.language == "sh" and "--resume" in text):
            shutil.rmtree(self.folder / output[1], ignore_errors=True)
        if command.language == "python":
            self.run([sys.executable, "-c", PYTHON_PRELUDE + text])
        elif command.language == "script":
            self.run(["bash", "-ec", FUNCTIONS + text])
        else:
            assert command.language == "sh", f"no stand-in for the language {command.language}"
            self.type(text)

    def type(self, text):
        for start, test in RUN_ELSEWHERE.items():
            if text.startswith(start):
                file, name = test.split("::")
                assert f"def {name}(" in next(ROOT.glob(f"tests/*/{Path(file).name}")).read_text()
                return
        if "--device cuda" in text and not STAND_IN.exists():
            return
        program = re.match(r"(?:\w+=\S* )*(\S+)", text)[1]
        assert program in PROGRAMS, f"no stand-in for the program {program}"
        if re.fullmatch(r"pintpot \w+", text):  # The name of a command, in a sentence.
            text = f"{text} --help | grep '^{text} '"
        elif text.startswith("pintpot serve "):
            return self.serve(text)
        self.run(
            ["bash", "-o", "pipefail", "-c", FUNCTIONS + text], self.hub_to_push_to() if "--push-to" in text else {}
        )

    def run(self, arguments, env=()):
        options = dict(input="Hello\n", capture_output=True, text=True, errors="replace", timeout=300)
        done = subprocess.run(arguments, cwd=self.folder, env=self.env | dict(env), **options)
        assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr}"

    def hub_to_push_to(self):
        server = WritableHub().server
        self.cleanup.callback(server.server_close)
        self.cleanup.callback(server.shutdown)
        return {"HF_ENDPOINT": server.url}

    def serve(self, text):
        """It stays up for the rest of the page, on a free port."""
        arguments = ["bash", "-c", f"exec {text} --port 0"]
        options = dict(cwd=self.folder, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        server = self.cleanup.enter_context(subprocess.Popen(arguments, **options))
        self.cleanup.callback(server.send_signal, signal.SIGTERM)
        line = server.stdout.readline()
        assert line.startswith("listening on "), line
        self.server_url = re.search(r"http://[\d.:]+", line)[0]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    files, hub = save_files(tmp_path_factory.mktemp("files")), StandInHub()
    publish_models(hub, files, tmp_path_factory.mktemp("models"))
    yield files, hub
    hub.close()


@pytest.fixture
def failures_of(stand_ins, tmp_path):
    files, hub = stand_ins

    def follow(page):
        failures = []
        with ExitStack() as cleanup:
            folder = shutil.copytree(files, tmp_path / "work", copy_function=os.link)
            cleanup.callback(shutil.rmtree, folder)
            reader = Reader(folder, hub, cleanup)
            for command in commands_in(page):
                try:
                    reader.follow(command)
                except AssertionError as error:
                    failures.append(f"line {command.line}: {command.text}\n{error}")
        return failures

    return follow


@pytest.mark.full
@pytest.mark.parametrize("page", [*PAGES, "--help"])
def test_every_command_runs(page, failures_of):
    text = pintpot("--help").stdout.replace("EXAMPLES:", "") if page == "--help" else (ROOT / page).read_text()
    failures = failures_of(text)
    assert not failures, "\n\n".join(failures)


@pytest.mark.full
@pytest.mark.parametrize(
    "page, cause",
    [
        ("`pintpot run new/model Hi`", "new/model"),
        ("`pintpot score MODEL --input new.jsonl`", "new.jsonl"),
        ("`pintpot run MODEL Hi --new-option`", "--new-option"),
        ("`pintpot new`", "exit status 1"),
        ("`make new`", "No rule"),
        ("```sh\nnew-program\n```", "no stand-in for the program"),
        ("```ruby\nputs 1\n```", "no stand-in for the language"),
        (f"```sh\ncurl {USUAL_SERVER}/health\n```", "no stand-in for http"),
        ("```python\nimport pintpot\npintpot.new()\n```", "AttributeError"),
    ],
)
def test_a_command_with_no_stand_in_fails(page, cause, failures_of):
    [failure] = failures_of(page)
    assert cause in failure.removeprefix(f"line 1: {page.strip('`')}")


def test_commands_are_found_in_every_kind_of_markup():
    page = "Try `pintpot a\nb`, not `--c`.\n\n    pintpot d\n\n```sh\ne \\\n  f  # g\nh |\n  i\n```\n"
    page += "\n```\n$ k\nl\n```\n\n```text\nj\n```\n"
    found = [Command(1, "pintpot a b"), Command(4, "pintpot d"), Command(7, "e \\\n  f"), Command(9, "h |\n  i")]
    assert commands_in(page) == [*found, Command(14, "k")]


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path.read_text()), re.M)
    return {re.sub(r"\]\(.*?\)|[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_and_source_files_exist(page):
    path = ROOT / page
    prose = prose_of(path.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = path.parent / (target or path.name)
        assert linked.exists() and (not anchor or anchor in anchors_of(linked)), f"{target}#{anchor}"
    for span in SPAN.findall(prose):
        if re.fullmatch(r"(src|include|tests|tools|cli|server|bench|cmake|examples)/[\w./-]+", span):
            assert (ROOT / span).exists(), span


def test_the_user_manual_is_short():
    words = {page: len((ROOT / page).read_text().split()) for page in USER_PAGES}
    assert sum(words.values()) < MOST_WORDS, words


@pytest.mark.parametrize("index", ["README.md", "docs/dev/README.md"])
def test_each_index_lists_all_its_pages(index):
    pages = set(USER_PAGES) if index == "README.md" else set(PAGES) - set(USER_PAGES)
    links = re.findall(r"\]\(([\w/-]+\.md)\)", (ROOT / index).read_text())
    assert pages - {index} <= {str(Path(index).parent / link) for link in links}


def test_pages_that_the_code_names_exist():
    sources = [
        path for top in ("src", "include", "cli", "server", "python", "tools") for path in ROOT.glob(f"{top}/**/*")
    ]
    text = "".join(path.read_text() for path in sources if path.suffix in (".h", ".cpp", ".py", ".sh"))
    named = set(re.findall(r"docs/[\w/-]+\.md", text))
    assert named and named <= set(PAGES)


def test_each_performance_figure_names_a_benchmark():
    titles = re.findall(r"^\| `(.+?)` \|", (ROOT / "docs/performance.md").read_text(), re.M)
    assert titles and set(titles) <= select([]).keys()
