"""Jobs on a disk that misbehaves, and jobs that are killed: nothing is lost, half-written or left behind.

faulty_io.cpp counts the calls on one folder's files and strikes at a chosen one, so no test waits for a moment.
"""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from support import BIN, write_rows

from bench.checkpoints.folders import write_adapter, write_shards
from bench.checkpoints.shapes import SHAPES
from bench.checkpoints.weights import RandomValues

READS, WRITES, NAMES, REMOVALS = "rwnd"
CHANGES = WRITES + NAMES + REMOVALS
SMALL = dict(hidden_size=64, intermediate_size=96, num_attention_heads=4, num_key_value_heads=2, vocab_size=16000)
SHAPE = replace(SHAPES["llama-2-13b"].with_layers(2).with_config(**SMALL), max_shard_bytes=3_000_000)
LAST_SHARD = "model-00002-of-00002.safetensors"

on_both_disks = pytest.mark.parametrize("network", [0, 1], ids=["local", "network"])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_model(folder, seed=0):
    folder.mkdir()
    write_shards(SHAPE, folder, RandomValues("float16", seed))
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    for name, value in {
        "config.json": SHAPE.config,
        "vocab.json": {token: number for number, token in enumerate(["a", "b", "<|endoftext|>", "Ġ", "ab"])},
        "tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer", "chat_template": template},
    }.items():
        (folder / name).write_text(json.dumps(value))
    (folder / "merges.txt").write_text("a b\n")
    return folder


@dataclass
class Job:
    """Its inputs are in `root`. Its output and scratch files go to `root/work`."""

    root: Path
    arguments: list

    @property
    def work(self):
        return self.root / "work"

    def start(self, *more, **faults):
        env = {f"FAULT_{name.upper()}": str(value) for name, value in {"folder": self.root, **faults}.items()}
        env = os.environ | env | {"LD_PRELOAD": str(BIN.parent / "libfaulty_io.so")}
        command = [BIN / "pintpot", *self.arguments, *more, "--quiet", "--threads", 1, "--scratch", self.work]

        def heed_signals():  # A shell ignores SIGINT for a test run in the background.
            for number in (signal.SIGINT, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)

        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        return subprocess.Popen(list(map(str, command)), env=env, preexec_fn=heed_signals, **pipes)

    def run(self, *more, status=None, **faults):
        with self.start(*more, **faults) as child:
            output, message = child.communicate()
        assert status in (None, child.returncode), message
        return subprocess.CompletedProcess(self.arguments, child.returncode, output, message)

    def at_its_smallest_budget(self):
        plan = json.loads(self.run("--plan", "--json", status=0).stdout)
        return Job(self.root, [*self.arguments, "--memory", plan["minimum_memory_bytes"]])

    def reset(self, files=None):
        shutil.rmtree(self.work)
        self.work.mkdir()
        for name, data in (files or {}).items():
            (self.work / name).parent.mkdir(exist_ok=True)
            (self.work / name).write_bytes(data)

    def rehearse(self, count, before=None, **faults):
        """What an undisturbed run prints and writes, and up to `count` of its calls, by number."""
        self.reset(before)
        done = self.run(status=0, counts=1, **faults)
        calls = int(done.stderr)
        assert calls > 1
        return done.stdout, contents(self.work), sorted(random.Random(0).sample(range(1, calls + 1), min(count, calls)))


OLD = {"out/config.json": b"the old model", "out/model.safetensors": b"and its weights"}


@pytest.fixture
def jobs(tmp_path):
    model, out = write_model(tmp_path / "model"), ["-o", tmp_path / "work/out"]
    write_adapter(SHAPE, tmp_path / "adapter", rank=4)
    rows = write_rows(tmp_path / "rows.jsonl", [{"prompt": "ab a" * n, "completion": " b"} for n in range(1, 5)])
    (tmp_path / "work").mkdir()
    commands = {
        "run": [model, "ab a", "--json", "--temperature", 0, "--max-new-tokens", 4, "--speculate", "off"],
        "score": [model, "--input", rows, "--json", "--adapter", tmp_path / "adapter"],
        "merge": [model, tmp_path / "adapter", *out, "--overwrite", "--max-shard-size", "1MB"],
        "quantize": [model, *out, "--overwrite", "--to", "nf4"],
        "train": [model, "--data", rows, *out, "--max-steps", 3, "--batch-size", 1, "--val-size", 0, "--save-steps", 1],
    }
    return {name: Job(tmp_path, [name, *arguments]) for name, arguments in commands.items()}


@pytest.mark.parametrize("name", ["run", "score", "merge", "quantize", "train"])
def test_short_and_interrupted_transfers_change_nothing(jobs, name):
    job = jobs[name].at_its_smallest_budget()
    printed, written, _ = job.rehearse(0, calls=READS)
    job.reset()
    assert job.run(status=0, short=1).stdout == printed and contents(job.work) == written


@pytest.mark.parametrize("name, count", [("score", 100), ("merge", 30), ("quantize", 10)])
def test_a_failed_read_ends_the_job_and_names_the_file(jobs, name, count):
    job = jobs[name].at_its_smallest_budget()
    printed, written, moments = job.rehearse(count, OLD, calls=READS)
    failures = 0
    for moment in moments:
        job.reset(OLD)
        done = job.run(calls=READS, at=moment, error=errno.EIO)
        if done.returncode == 0:  # The read only tried whether direct transfers work.
            assert done.stdout == printed and contents(job.work) == written
            continue
        failures += 1
        assert done.returncode == 1 and f"cannot read {job.root}" in done.stderr and "Input/output" in done.stderr
        assert printed.startswith(done.stdout) and contents(job.work) == OLD and os.listdir(job.work) == ["out"]
    assert failures > len(moments) / 2


@on_both_disks
def test_a_full_disk_leaves_one_whole_model(jobs, network):
    job, faults = jobs["merge"], dict(calls=WRITES + NAMES, network=network)
    _, new, moments = job.rehearse(40, OLD, **faults)
    for moment in moments:
        job.reset(OLD)
        done = job.run(at=moment, error=errno.ENOSPC, **faults)
        assert done.returncode in (1, 2) and "No space left" in done.stderr
        if not (job.work / "out").exists():  # There was no room even to put the old name back.
            assert network and "not empty" in Job(job.root, job.arguments[:5]).run(status=2).stderr
        assert contents(job.work) in (OLD, new) and os.listdir(job.work) == ["out"]


def has_nameless_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        return False
    return True


def test_a_kill_while_a_model_is_written_leaves_nothing(jobs):
    job = jobs["merge"]
    if not has_nameless_files(job.work):
        pytest.skip("the temporary folder has no nameless files")
    for moment in job.rehearse(20, OLD, calls=READS + WRITES)[2]:
        job.reset(OLD)
        job.run(calls=READS + WRITES, at=moment, signal=signal.SIGKILL, status=-signal.SIGKILL)
        assert contents(job.work) == OLD and os.listdir(job.work) == ["out"]


@on_both_disks
def test_a_kill_at_any_moment_loses_no_model_and_the_next_job_clears_up(jobs, network):
    job, faults = jobs["merge"], dict(calls=CHANGES, network=network)
    _, new, moments = job.rehearse(50, OLD, **faults)
    without_overwrite = Job(job.root, job.arguments[:5])
    for moment in moments:
        job.reset(OLD)
        job.run(at=moment, signal=signal.SIGKILL, status=-signal.SIGKILL, **faults)
        if not (job.work / "out").exists():
            assert network and "not empty" in without_overwrite.run(status=2).stderr
        assert {name: data for name, data in contents(job.work).items() if name.startswith("out/")} in (OLD, new)
        job.run(status=0, network=network)
        assert contents(job.work) == new and os.listdir(job.work) == ["out"]


@on_both_disks
@pytest.mark.parametrize("fault", [dict(signal=signal.SIGKILL), dict(error=errno.EIO)], ids=["kill", "error"])
def test_among_other_files_no_mixture_passes_for_a_model_and_the_next_job_mends_it(jobs, network, fault):
    job, faults = jobs["merge"], dict(calls=NAMES + REMOVALS, network=network)
    old = OLD | {"out/thesis.docx": b"Mine"}
    _, new, moments = job.rehearse(25, old, **faults)
    assert new["out/thesis.docx"] == b"Mine"
    for moment in moments:
        job.reset(old)
        job.run(at=moment, **fault, **faults)
        left = {name: data for name, data in contents(job.work).items() if name.startswith("out/")}
        assert left in (old, new) or "out/config.json" not in left and "out/thesis.docx" in left
        assert "not empty" in Job(job.root, job.arguments[:5]).run(status=2, network=network).stderr
        assert contents(job.work) in (old, new) and os.listdir(job.work) == ["out"]


@on_both_disks
def test_two_jobs_cannot_write_one_folder(jobs, network):
    job = jobs["merge"]
    with job.start(calls=WRITES, at=1, signal=signal.SIGSTOP, network=network) as first:
        assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
        second = job.run(network=network)
        beside = Job(
            job.root, [job.work / "other" if word == job.work / "out" else word for word in job.arguments]
        ).run()
        first.send_signal(signal.SIGCONT)
    assert (first.returncode, second.returncode, beside.returncode) == (0, 2, 0) and "another job" in second.stderr
    assert contents(job.work / "out") == contents(job.work / "other")


@on_both_disks
def test_ctrl_c_at_any_moment_leaves_one_whole_model(jobs, network):
    job, faults = jobs["merge"], dict(calls=CHANGES, network=network)
    _, new, moments = job.rehearse(30, OLD, **faults)
    for moment in moments:
        job.reset(OLD)
        number = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP][moment % 3]
        job.run(at=moment, signal=number, status=-number, **faults)
        assert contents(job.work) in (OLD, new) and os.listdir(job.work) == ["out"]


@pytest.mark.parametrize(
    "fault, count",
    [
        (dict(signal=signal.SIGKILL, calls=CHANGES), 12),
        (dict(signal=signal.SIGTERM, calls=CHANGES), 6),
        (dict(error=errno.ENOSPC, calls=WRITES + NAMES, short=1), 12),
        (dict(error=errno.EIO, calls=READS), 6),
        pytest.param(dict(signal=signal.SIGKILL, calls=CHANGES), 100, marks=pytest.mark.full),
        pytest.param(dict(signal=signal.SIGKILL, calls=CHANGES, network=1), 50, marks=pytest.mark.full),
    ],
)
def test_training_goes_on_from_any_fault_to_the_same_bytes(jobs, fault, count):
    job = jobs["train"]
    _, whole, moments = job.rehearse(count, **fault)
    stopped = 0
    for moment in moments:
        job.reset()
        stopped += job.run(at=moment, **fault).returncode != 0
        left = contents(job.work)
        if fault.get("signal") != signal.SIGKILL:
            assert not list(job.work.rglob("*.partial"))
        for name, data in left.items():
            if name == "out/log.jsonl":
                assert whole[name].startswith(data) and data[-1:] in (b"", b"\n")
            elif ".partial" not in name and "checkpoint-1" not in name:
                assert data == whole[name]
        assert "out/adapter_config.json" not in left or whole.keys() <= left.keys()

        job.run(*["--resume"] * (job.work / "out").exists(), status=0)
        # A kill just after the last save spares the checkpoint that was about to be removed.
        resumed = {name: data for name, data in contents(job.work).items() if "checkpoint-1" not in name}
        assert resumed == whole and not list(job.work.rglob("*.partial"))
    assert stopped > 0


@pytest.mark.parametrize("name", ["score", "merge"])
@pytest.mark.parametrize("how", ["renamed over", "written over"])
def test_a_checkpoint_replaced_in_mid_run_is_never_mixed_with_the_old(jobs, name, how):
    job = jobs[name].at_its_smallest_budget()
    shard = job.root / "model" / LAST_SHARD
    old, new = shard.read_bytes(), (write_model(job.root / "other", seed=1) / LAST_SHARD).read_bytes()
    faults = dict(calls=READS, folder=shard)
    printed, written, moments = job.rehearse(8, OLD, **faults)
    refusals = 0
    for moment in sorted({1, 2, *moments}):
        job.reset(OLD)
        shard.write_bytes(old)
        os.utime(shard, (0, 0))  # The clock of files is too coarse to rely on here.
        with job.start(at=moment, signal=signal.SIGSTOP, **faults) as child:
            assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
            if how == "renamed over":
                shard.unlink()
            shard.write_bytes(new)
            child.send_signal(signal.SIGCONT)
            output, message = child.communicate()
        if child.returncode == 0:
            assert output == printed and contents(job.work) == written
        else:
            refusals += 1
            assert child.returncode == 2 and f"{shard} was changed" in message and contents(job.work) == OLD
    # A file that is renamed over stays whole for a job that has it open.
    assert refusals > 0 and (how != "renamed over" or refusals < len(moments))


@pytest.mark.parametrize(
    "last, status", [("Total,,3", 2), ('Grand total:,,"1,5"\r\n,,', 2), ("Total,a,3", 0), ("Total,,3\r\na,b,1", 0)]
)
def test_a_spreadsheet_s_totals_are_not_taken_for_a_row(jobs, last, status, tmp_path):
    (tmp_path / "rows.csv").write_text(f"prompt,completion,n\r\na,b,1\r\nb,a,2\r\n{last}\r\n")
    done = Job(tmp_path, ["tokenize", tmp_path / "model", "--input", tmp_path / "rows.csv"]).run(status=status)
    assert ("line 4: the last row looks like a spreadsheet's totals" in done.stderr) == (status == 2)
