"""What a person sees: help, advice on a wrong command line, and progress on a terminal."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import shutil
import signal
import struct
import subprocess
import termios

import pytest
from support import BIN, pintpot, write_rows
from tiny_models import edit_json


def test_help_fits_80_columns():
    overview = pintpot("--help").stdout
    commands = re.findall(r"^  (\w+)  ", overview, re.M)
    assert {"run", "train", "serve"} <= set(commands)
    for text in [overview, *(pintpot(command, "--help").stdout for command in commands)]:
        assert max(map(len, text.splitlines())) <= 80, text


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("runn m", "there is no command 'runn'; did you mean run? See `pintpot --help`"),
        ("download m", "there is no command 'download'. See `pintpot --help`"),
        ("run m hi --max-tokens 3", "run has no option --max-tokens; did you mean --max-new-tokens? See"),
        ("run m --temprature=1", "did you mean --temperature?"),
        ("merge m --load-in-4bit", "merge has no option --load-in-4bit. See `pintpot merge --help`"),
        ("run m Why is it", "'is' is an extra argument; text with spaces needs quotes"),
        ("run", "MODEL is required. See `pintpot run --help`"),
    ],
)
def test_a_wrong_command_line_gets_advice(arguments, message):
    said = pintpot(*arguments.split(), status=2).stderr
    assert said.startswith("pintpot: error: ") and message in said


def test_a_plans_figures_line_up_under_long_names(chatty):
    plan = pintpot("run", chatty, "Hi", "--draft-model", chatty, "--num-assistant-tokens", 4, "--plan").stdout
    lengths = {len(line) for line in plan.splitlines() if line.endswith("iB")}
    assert "draft model: activations" in plan and len(lengths) == 1


def frames_on_terminal(columns, *arguments):
    """Each line of progress that was drawn, with the results going elsewhere."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    shown = b""
    with subprocess.Popen([BIN / "pintpot", *arguments], stdout=subprocess.DEVNULL, stderr=terminal) as job:
        os.close(terminal)
        with contextlib.suppress(OSError):  # How a terminal says that its last writer has gone.
            while piece := os.read(screen, 65536):
                shown += piece
    os.close(screen)
    assert job.returncode == 0, shown
    return re.findall(r"\r([^\r\n\x1b]+)\x1b\[K", shown.decode())


@pytest.mark.parametrize("columns", [30, 80])
def test_progress_covers_reading_and_never_wraps(tiny, tmp_path, columns):
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [5, 6, 7]}] * 100)
    frames = frames_on_terminal(columns, "train", tiny, "--data", rows, "-o", tmp_path / "lora", "--max-steps", "2")
    assert frames[0] == "reading rows 64" and frames[1].startswith("training [")
    assert max(map(len, frames)) < columns


def test_ctrl_c_stops_an_answer_and_the_chat_goes_on(chatty, tmp_path):
    keyboard, terminal = pty.openpty()
    reader, writer = os.pipe()
    options = ["--min-new-tokens", "50000", "--max-new-tokens", "50000", "--stats", tmp_path / "stats", "--quiet"]
    model = shutil.copytree(chatty, tmp_path / "model")
    edit_json(model / "config.json", max_position_embeddings=10**5)
    pipes = dict(stdin=terminal, stdout=writer, stderr=subprocess.PIPE)
    with subprocess.Popen([BIN / "pintpot", "chat", model, *options], **pipes) as chat:
        assert chat.stderr.read(2) == b"> "
        for _ in range(2):
            os.write(keyboard, b"Hi\n")
            os.read(reader, 1)
            chat.send_signal(signal.SIGINT)
            while chat.stderr not in select.select([reader, chat.stderr], [], [])[0]:
                os.read(reader, 65536)
            assert chat.stderr.read(2) == b"> "
            while select.select([reader], [], [], 0)[0]:
                os.read(reader, 65536)
        os.write(keyboard, b"/exit\n")
    for descriptor in (keyboard, terminal, reader, writer):
        os.close(descriptor)
    counts = json.loads((tmp_path / "stats").read_text())
    assert chat.returncode == 0 and counts["rows"] == 2 and counts["new_tokens"] < 50000
