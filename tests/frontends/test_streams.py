"""The standard streams: text that is piped in or pasted, readers that go away, and `~` where no shell expands it."""

import json
import os
import pty
import select
import shutil
import signal
import subprocess
import termios

import pytest
from ranks_support import ON_THIS_MACHINE, SHARED_MEMORY_ONLY
from support import BIN, pintpot, write_rows
from tiny_models import edit_json, random_ids
from training_support import checkpoints, command, log_of, train, weights

BRIEF = ["--json", "--quiet", "--max-new-tokens", "4", "--temperature", "0"]
ROWS = random_ids([5, 9, 7])


def heard(model, tmp_path, *args, command="run", **options):
    """The answers, the length of the prompts, and the notes."""
    outcome = pintpot(command, model, *args, *BRIEF, "--stats", tmp_path / "stats", **options)
    return outcome.rows, json.loads((tmp_path / "stats").read_text())["prompt_tokens"], outcome.stderr


def test_piped_text_joins_the_prompt(chatty, tmp_path):
    notes, question = "Leave: 25 days.\n", "How many days?"
    whole, alone = heard(chatty, tmp_path, f"{notes} {question}"), heard(chatty, tmp_path, question)
    *joined, note = heard(chatty, tmp_path, question, stdin=notes)
    assert (*joined, "") == whole != alone and "16 bytes on stdin" in note and "--no-stdin" in note
    assert heard(chatty, tmp_path, question, "--no-stdin", stdin=notes) == alone
    assert heard(chatty, tmp_path, question, stdin="\n") == alone
    assert heard(chatty, tmp_path, stdin="\ufeff" + question) == alone
    assert "give PROMPT" in pintpot("run", chatty, "--no-stdin", stdin=notes, status=2).stderr
    assert "UTF-8" in pintpot("run", chatty, question, stdin=b"\xff\xd8", status=2).stderr
    assert "over the limit" in pintpot("run", chatty, question, stdin="a " * 2**20, status=2).stderr


@pytest.mark.full
def test_several_processes_hear_the_same_piped_text(chatty, tmp_path):
    one = heard(chatty, tmp_path, "Hi", stdin="Notes")
    assert heard(chatty, tmp_path, "Hi", "--num-processes", 2, stdin="Notes") == one


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.full), pytest.param(0, marks=pytest.mark.full)])
def test_ranks_do_not_wait_for_a_stdin_that_stays_silent(ranks, chatty):
    job = [BIN / "pintpot", "run", chatty, "Hi", *BRIEF]
    job = [*ON_THIS_MACHINE, "-n", str(ranks), *job] if ranks else [*job, "--num-processes", "2"]
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with subprocess.Popen(job, env=SHARED_MEMORY_ONLY, **pipes) as process:
        assert process.wait(60) == 0 and b"no text came on stdin" in process.stderr.read()
        assert json.loads(process.stdout.read())["token_ids"]


def test_a_note_tells_of_the_wait_for_stdin(chatty):
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with subprocess.Popen([BIN / "pintpot", "run", chatty, "Hi", *BRIEF], **pipes) as job:
        assert b"waiting for the end of stdin" in job.stderr.readline()
        assert b"4 bytes" in job.communicate(b"Late")[1] and job.returncode == 0
    with subprocess.Popen([BIN / "pintpot", "run", chatty, "Hi", "--no-stdin", *BRIEF], **pipes) as job:
        assert job.wait(60) == 0


@pytest.mark.parametrize("ending", ["Ctrl-D", "Ctrl-C"])
def test_a_long_pasted_line_arrives_whole_and_the_terminal_is_restored(chatty, tmp_path, ending):
    model = shutil.copytree(chatty, tmp_path / "model")
    edit_json(model / "config.json", max_position_embeddings=4096)
    line = "international " * 600 + "été"
    keyboard, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    with subprocess.Popen(
        [BIN / "pintpot", "chat", model, *BRIEF, "--stats", tmp_path / "typed"],
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as chat:
        assert chat.stderr.read(2) == b"> "
        keys = f"wrong\x15{line} two words\x17\x17\x7f\x1b[A語\x7f\n".encode()
        while keys:
            keys = keys[os.write(keyboard, keys) :]
        answer = json.loads(chat.stdout.readline())
        assert chat.stderr.read(2) == b"> "
        assert select.select([keyboard], [], [], 0)[0] and os.read(keyboard, 5) == b"wrong"
        os.write(keyboard, b"\x04") if ending == "Ctrl-D" else chat.send_signal(signal.SIGINT)
    assert chat.returncode == (0 if ending == "Ctrl-D" else -signal.SIGINT) and termios.tcgetattr(terminal) == before
    os.close(keyboard)
    os.close(terminal)
    if ending == "Ctrl-D":
        typed = json.loads((tmp_path / "typed").read_text())["prompt_tokens"]
        assert ([answer], typed, "") == heard(model, tmp_path, command="chat", stdin=line)


def test_a_line_that_the_terminal_has_cut_is_not_answered(chatty):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"international " * 400 + b"\n")
    assert select.select([terminal], [], [], 10)[0]
    done = subprocess.run([BIN / "pintpot", "chat", chatty, *BRIEF], stdin=terminal, capture_output=True, timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert (done.returncode, done.stdout) == (2, b"") and b"the terminal cut a line" in done.stderr


@pytest.mark.parametrize("streams", ["| head -1", "2>&1 | head -1", ">/dev/full", ">&-", ">&- 2>&- <&-"])
def test_training_saves_when_its_reports_have_nowhere_to_go(tiny, tmp_path, streams):
    out, options = tmp_path / "out", ["--lr-scheduler-type", "constant", "--max-steps"]
    arguments = map(str, command(tiny, ROWS, out, *options, 100_000))
    script = ["bash", "-o", "pipefail", "-c", f'"$@" {streams}', "bash", BIN / "pintpot", *arguments]
    done = subprocess.run(script, capture_output=True, text=True, timeout=120)
    (step,) = checkpoints(out)
    assert done.returncode == 1 and len(log_of(out)) == step
    assert "2>" in streams or "cannot write the results" in done.stderr and "--resume" in done.stderr
    train(tiny, ROWS, out, *options, step + 1, "--resume")
    train(tiny, ROWS, tmp_path / "whole", *options, step + 1)
    assert weights(out) == weights(tmp_path / "whole")


def test_a_note_that_nobody_reads_loses_no_output(tiny, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    (tmp_path / "out").mkdir()
    arguments = map(str, command(tiny, ROWS, tmp_path / "out", "--max-steps", 1, "--resume"))
    subprocess.run([BIN / "pintpot", *arguments], stdout=subprocess.DEVNULL, stderr=writer, check=True)
    subprocess.run([BIN / "pintpot", "merge", tmp_path / "out", "-o", tmp_path / "merged"], stderr=writer, check=True)
    os.close(writer)


def test_a_tilde_is_the_home_folder(tiny, tmp_path, monkeypatch):
    home, work = tmp_path / "home", tmp_path / "work"
    shutil.copytree(tiny, home / "base")
    write_rows(home / "rows.jsonl", [{"input_ids": ids} for ids in ROWS])
    (home / "job.yaml").write_text(
        "model: ~/base\ndata: ~/rows.jsonl\neval_data: ~/rows.jsonl\noutput_dir: ~/lora\nscratch: ~/scratch\n"
        "stats: ~/stats.json\nmax_steps: 1\n"
    )
    work.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("HOME", str(home))
    pintpot("train", "--config=~/job.yaml")
    pintpot("train", "--config=~/job.yaml", "--init-adapter=~/lora", "--output-dir=~/more")
    pintpot("merge", "~/base", "~/lora", "-o", "~/merged")
    pintpot("score", "~/lora", "--base=~/base", "--adapter=~/more", "--against=~/merged", "--input=~/rows.jsonl")
    assert {"lora", "more", "merged", "scratch", "stats.json"} < set(os.listdir(home)) and not os.listdir(work)
