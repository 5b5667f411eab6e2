"""No job removes, replaces or copies a file that is not its own, or finds out at the end that it cannot write."""

import json
import os
import shutil
import signal
import stat
import subprocess

import pytest
from PIL import Image
from support import BIN, pintpot, write_rows
from tiny_models import edit_json, random_ids
from training_support import checkpoints, weights

MINE = {
    "thesis.docx": b"Years of work",
    ".git/HEAD": b"ref: refs/heads/main",
    "README.md": b"---\ntags:\n- pintpot\n---\nMy own words\n",
    "LICENSE": b"My own terms",
    "Modelfile": b"FROM ./model.gguf\nSYSTEM Mine\n",
    "evaluate.py": b"print()",
    "other.gguf": b"GGUF of another model",
    "older/model.safetensors": b"Another model",
    ".draft.partial": b"Mine too",
    "checkpoint-1/notes.txt": b"Notes",
}
MODEL = {"config.json", "generation_config.json", "model.safetensors"}


def put(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "rows.jsonl", [{"input_ids": ids} for ids in random_ids([5, 9])])


@pytest.fixture
def jobs(tiny, rows):
    steps = ["--save-steps", 1, "--save-total-limit", 1, "--lr-scheduler-type", "constant"]
    return {"convert": ["convert", tiny], "train": ["train", tiny, "--data", rows, *steps]}  # Three steps.


@pytest.mark.parametrize("name", ["convert", "train"])
def test_overwriting_replaces_a_model_or_a_run_and_nothing_else(jobs, name, tmp_path):
    pintpot(*jobs[name], "-o", tmp_path / "alone")
    out, expected = put(tmp_path / "docs", MINE), contents(tmp_path / "alone") | MINE
    assert "leaves that alone" in pintpot(*jobs[name], "-o", out, status=2).stderr
    for earlier in (jobs[name], [*jobs["convert"], "--max-shard-size", "50KB"], [*jobs["train"], "--lora-r", 2]):
        pintpot(*earlier, "-o", out, "--overwrite")
        pintpot(*jobs[name], "-o", out, "--overwrite")
        assert contents(out) == expected
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    "name, file",
    [
        ("convert", "config.json"),
        ("convert", "tokenizer.json"),
        ("train", ".old.partial/notes"),
        ("train", ".checkpoint-1.partial/notes"),
        ("convert", "model.safetensors/notes"),
        ("train", "log.jsonl"),
        ("train", "loss.svg"),
        ("train", "checkpoint-2"),
        ("train", "checkpoint-2/adapter_model.safetensors"),
    ],
)
def test_a_users_file_under_one_of_our_names_is_refused_first(jobs, name, file, tmp_path):
    mine = {file: b'{"step": "mine"}'}
    out = put(tmp_path / "out", mine)
    for options in [[], ["--overwrite"]] + [["--resume"]] * (name == "train"):
        refusal = pintpot(*jobs[name], "-o", out, *options, status=2)
        assert contents(out) == mine and refusal.stdout == ""
        assert "--overwrite" not in options or file.split("/")[0] in refusal.stderr


def test_a_run_goes_on_around_what_the_user_has_added(jobs, tmp_path):
    out, longer = tmp_path / "out", [*jobs["train"], "--max-steps", 5]
    pintpot(*jobs["train"], "-o", out)
    mine = MINE | {"checkpoint-3/scores.csv": b"1,2", "config.json": b'{"lr": 1}'}
    mine["README.md"] = (out / "README.md").read_bytes().replace(b"A LoRA", b"My own")
    put(out, mine)
    assert "README.md is not as pintpot wrote it" in pintpot(*longer, "-o", out, "--resume").stderr
    pintpot(*longer, "-o", tmp_path / "alone")
    assert contents(out) == contents(tmp_path / "alone") | mine and checkpoints(out) == [1, 3, 5]


def test_what_appears_during_a_job_stays_and_the_result_is_kept(tiny, tmp_path):
    env = dict(FAULT_FOLDER=tmp_path, FAULT_CALLS="w", FAULT_AT=1, FAULT_SIGNAL=int(signal.SIGSTOP))
    env = os.environ | {key: str(value) for key, value in env.items()} | {"LD_PRELOAD": f"{BIN}/../libfaulty_io.so"}
    for name, status in [("notes.txt", 0), ("config.json", 1)]:
        out = tmp_path / f"out{status}"
        with subprocess.Popen([BIN / "pintpot", "convert", tiny, "-o", out], env=env, stderr=subprocess.PIPE) as job:
            os.waitpid(job.pid, os.WUNTRACED)
            put(out, {name: b"Mine"})
            job.send_signal(signal.SIGCONT)
            message = job.stderr.read().decode()
        assert job.returncode == status and (out / name).read_bytes() == b"Mine"
        pintpot("inspect", message.split()[-1] if status else out)


def test_no_output_holds_an_input(tiny, chatty, jobs, rows, tmp_path):
    out, adapter = tmp_path / "out", tmp_path / "out/adapter"
    pintpot(*jobs["train"], "-o", adapter)
    shutil.copytree(tiny, out, dirs_exist_ok=True)
    put(out, {"cal.txt": b"Some text", "template.jinja": b"{{ messages }}"})
    (tmp_path / "link.txt").symlink_to(out / "cal.txt")
    linked = shutil.copytree(tiny, tmp_path / "linked")
    (linked / "generation_config.json").unlink()
    (linked / "generation_config.json").symlink_to(out / "generation_config.json")
    before = contents(out)
    for job in [
        ["quantize", chatty, "--to", "gptq", "--calibration", out / "cal.txt"],
        ["quantize", chatty, "--to", "gptq", "--calibration", tmp_path / "link.txt"],
        ["convert", linked],
        ["merge", tiny, adapter],
        [*jobs["train"], "--init-adapter", adapter],
        [*jobs["train"], "--eval-data", tmp_path / "link.txt"],
        ["train", chatty, "--data", rows, "--chat-template", out / "template.jinja"],
    ]:
        assert "holds the input" in pintpot(*job, "-o", out, "--overwrite", status=2).stderr
    assert contents(out) == before


def test_stats_replace_only_earlier_stats(tiny, rows, jobs, tmp_path):
    model, other = (shutil.copytree(tiny, tmp_path / name) for name in ("model", "other"))
    (tmp_path / "link").symlink_to(model / "config.json")
    (tmp_path / "dangling").symlink_to(tmp_path / "gone/stats")
    (tmp_path / "twin").hardlink_to(model / "model.safetensors")
    put(tmp_path, {"thesis.docx": b"Mine", "empty.yaml": b""})
    before = contents(tmp_path)
    inputs = ["model", "model/config.json", "model/merges.txt", "other/model.safetensors", "link", "twin"]
    for name in [*inputs, "thesis.docx", "dangling"]:
        job = ["score", model, "--against", other, "--input", rows, "--stats", tmp_path / name]
        refusal = pintpot(*job, status=2)
        assert "--stats" in refusal.stderr and refusal.stdout == ""
    for name in ["empty.yaml", "out", "out/log.jsonl", "out/adapter_config.json", "out/no/folder", "x" * 300]:
        options = ["--config", tmp_path / "empty.yaml", "-o", tmp_path / "out", "--stats", tmp_path / name]
        assert "--stats" in pintpot(*jobs["train"], *options, status=2).stderr
    assert contents(tmp_path) == before

    stats = tmp_path / "out/stats.json"
    for options in ([], ["--overwrite"]):
        pintpot(*jobs["train"], "-o", tmp_path / "out", "--stats", stats, *options)
    earlier = stats.read_text()
    assert json.loads(earlier)["rows"] == 6
    with open("/dev/full", "w") as full:
        assert subprocess.run(
            [BIN / "pintpot", "score", tiny, "--input", rows, "--stats", stats], stdout=full
        ).returncode
    assert stats.read_text() == earlier
    with open(tmp_path / "both", "w") as both:
        subprocess.run(
            [BIN / "pintpot", "score", tiny, "--input", rows, "--json", "--stats", "/dev/stdout"], stdout=both
        )
    lines = (tmp_path / "both").read_text().splitlines()
    assert [next(iter(json.loads(line))) for line in lines] == ["logprobs", "logprobs", "rows"]


def test_a_drawing_replaces_only_a_drawing(tmp_path):
    from tiny_detr import save_detr

    detr = save_detr(tmp_path / "detr")
    for name in ("a.png", "a.jpg"):
        Image.new("RGB", (40, 30), "red").save(tmp_path / name)
        albums = put(tmp_path / "album", {name: (tmp_path / name).read_bytes()})
        before, job = contents(tmp_path), ["detect", detr, tmp_path / name]
        assert "is not one" in pintpot(*job, "--draw", albums, "--overwrite", status=2).stderr
        assert "the input" in pintpot(*job, "--stats", tmp_path / name, status=2).stderr
        assert contents(tmp_path) == before
        pintpot(*job, "--draw", tmp_path / "drawn")
        (tmp_path / "drawn" / name).chmod(0o600)
        pintpot(*job, "--draw", tmp_path / "drawn", "--overwrite")
        assert modes(tmp_path / "drawn")[name] == 0o600
        Image.open(tmp_path / "drawn" / name).load()


@pytest.mark.parametrize("name", ["convert", "train"])
@pytest.mark.parametrize("mode", [0o700, 0o2770])
def test_a_folder_keeps_its_mode_and_group(jobs, name, mode, tmp_path):
    out, group = tmp_path / "out", 4321 if os.geteuid() == 0 else max([os.getegid(), *os.getgroups()])
    out.mkdir()
    os.chown(out, -1, group)
    out.chmod(mode)
    for options in ([], ["--overwrite"]):
        pintpot(*jobs[name], "-o", out, *options)
        assert (stat.S_IMODE(out.stat().st_mode), out.stat().st_gid) == (mode, group)
        assert not mode & stat.S_ISGID or {path.stat().st_gid for path in out.rglob("*")} == {group}


def modes(folder):
    return {str(path.relative_to(folder)): stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}


@pytest.mark.parametrize("name, change", [("convert", ["--max-shard-size", "50KB"]), ("train", ["--max-steps", 4])])
def test_what_was_private_stays_private(jobs, name, change, tmp_path):
    out = tmp_path / "out"
    pintpot(*jobs[name], "-o", out)
    usual = modes(out)
    next(out.glob("*.safetensors")).chmod(0o600)
    before = modes(out)
    pintpot(*jobs[name], "-o", out, "--overwrite")
    assert modes(out) == before != usual
    subprocess.run(["chmod", "-R", "go-rwx", *out.iterdir()], check=True)
    pintpot(*jobs[name], *change, "-o", out, "--overwrite")
    assert modes(out).keys() != usual.keys() and set(modes(out).values()) <= {0o600, 0o700}


@pytest.mark.parametrize("start", [None, "--overwrite", "--resume"])
def test_what_appears_during_a_run_stays_and_the_adapter_is_kept(chatty, rows, start, tmp_path):
    job = ["train", chatty, "--data", rows, "--save-steps", 1, "--lr-scheduler-type", "constant", "--max-steps"]
    out, mine = tmp_path / "out", dict.fromkeys(["loss.svg", "adapter_config.json", "tokenizer.json"], b"{}")
    pintpot(*job, 4, "-o", tmp_path / "alone")
    if start:
        pintpot(*job, 1, "-o", out)
    if start == "--resume":  # As if it had been stopped.
        for path in out.iterdir():
            if path.is_file() and path.name != "log.jsonl":
                path.unlink()
    # It stops at its first write of the third checkpoint.
    env = dict(
        FAULT_FOLDER=out / ".checkpoint-3.partial", FAULT_CALLS="n", FAULT_AT=1, FAULT_SIGNAL=int(signal.SIGSTOP)
    )
    env = os.environ | {key: str(value) for key, value in env.items()} | {"LD_PRELOAD": f"{BIN}/../libfaulty_io.so"}
    command = map(str, [BIN / "pintpot", *job, 4, "-o", out, *filter(None, [start])])
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
        assert os.WIFSTOPPED(os.waitpid(run.pid, os.WUNTRACED)[1])
        put(out, mine)
        run.send_signal(signal.SIGCONT)
        message = run.stderr.read().decode()
    assert run.returncode == 1 and mine.items() <= contents(out).items()
    assert weights(out / message.split()[-1]) == weights(tmp_path / "alone")


@pytest.mark.parametrize("name", ["convert", "train"])
@pytest.mark.parametrize("file", [".z.partial/sub/a.txt", ".z.partial/new/a.txt", ".z.partial"])
def test_a_users_folder_under_our_hidden_name_stays(jobs, name, file, tmp_path):
    work = put(tmp_path / "work", {file: b"Mine"})
    assert ".z.partial is not pintpot's" in pintpot(*jobs[name], "-o", work / "z", status=2).stderr
    assert contents(work) == {file: b"Mine"}


@pytest.mark.parametrize("name", ["vocab.txt", "vocab.json", "merges.txt"])
def test_a_file_that_only_has_a_tokenizers_name_is_the_users(chatty, rows, name, tmp_path):
    base, lora, out = put(shutil.copytree(chatty, tmp_path / "base"), {name: b"Mine"}), tmp_path / "a", tmp_path / "z"
    pintpot("train", base, "--data", rows, "--max-steps", 1, "-o", lora)
    assert not list(lora.rglob(name))
    pintpot("merge", base, put(lora, {name: b"Mine"}), "-o", out)
    assert not (out / name).exists() and (out / "tokenizer.json").exists()
    pintpot("convert", base, "-o", put(out, {name: b"Mine too"}), "--overwrite")
    assert (out / name).read_bytes() == b"Mine too"


def test_a_slow_tokenizers_files_come_and_go_with_it(tiny, tmp_path):
    pieces = b'{"model": {"type": "WordPiece", "max_input_chars_per_word": 100}}'
    for number, files in enumerate(
        [
            {"tokenizer.json": pieces, "vocab.txt": b"a"},
            {"tokenizer.json": b"{}", "vocab.json": b"{}", "merges.txt": b"a b"},
            {"tokenizer_config.json": b"{}", "vocab.txt": b"a"},
            {"tokenizer_config.json": b'{"tokenizer_class": "M2M100Tokenizer"}', "spm.model": b"", "vocab.json": b"{}"},
            {},
        ]
    ):
        base = put(shutil.copytree(tiny, tmp_path / str(number)), files)
        pintpot("convert", base, "-o", tmp_path / "out", "--overwrite")
        assert set(contents(tmp_path / "out")) == MODEL | set(files)


def test_refusals_that_name_the_cause_before_any_work(chatty, jobs, tmp_path):
    work = put(tmp_path / "work", {"notes/a.txt": b"Mine", "faq.csv": b"question,answer\nWhy?,Because\n"})
    before, gguf = contents(work), ["convert", chatty, "-o", work / "k.gguf", "--stats"]
    gptq = ["quantize", chatty, "--to", "gptq", "--group-size", -1, "-o", work / "q", "--calibration"]
    for job, cause in [
        ([*gguf, work / "k.Modelfile"], "is needed for the output"),
        ([*gguf, work / "k-00001-of-00002.gguf"], "is needed for the output"),
        ([*jobs["convert"], "-o", ""], "an empty path"),
        ([*jobs["convert"], "-o", work / "X.GGUF"], "in lower case"),
        ([*jobs["train"], "-o", work / "notes", "--resume"], "holds no checkpoint"),
        ([*gptq, work / "faq.csv"], "Rename the column"),
    ]:
        message = pintpot(*job, status=2).stderr
        assert cause in message and "--prompt" not in message and contents(work) == before


def test_only_a_models_own_files_are_copied(tiny, jobs, tmp_path):
    belonging = {
        "LICENSE.txt": b"Terms",
        "modeling_odd.py": b"import secrets\nfrom .layers import Block\nfrom . import (\n  rope,\n)\n"
        b"# from .scratch import x\n",
        "layers.py": b"from .modeling_odd import *\n",
        "rope.py": b"",
        "tokenization_odd.py": b'VOCAB_FILES_NAMES = {"vocab_file": "odd_words.txt"}\n',
        "odd_words.txt": b"a b",
        "tokenizer_config.json": b'{"auto_map": {"AutoTokenizer": ["tokenization_odd.Odd", null]}}',
    }
    private = "service_account.json token.txt secrets.py scratch.py tokenization_mine.py train.yaml license_key.txt"
    base = put(shutil.copytree(tiny, tmp_path / "base"), belonging | dict.fromkeys(private.split(), b"{}"))
    edit_json(base / "config.json", auto_map={"AutoModel": "modeling_odd.Odd"})
    out = tmp_path / "out"
    for _ in range(2):
        pintpot("convert", base, "-o", out, "--overwrite")
        assert set(contents(out)) == MODEL | set(belonging)
    pintpot("convert", tiny, "-o", out, "--overwrite")
    assert set(contents(out)) == MODEL | {"LICENSE.txt"}


@pytest.mark.parametrize("name", ["convert", "train"])
def test_links_the_working_folder_and_scratch_as_places(jobs, name, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "disk")
    for out in ("link", "link/out"):
        refusal = pintpot(*jobs[name], "-o", tmp_path / out, status=2)
        assert "is a link to" in refusal.stderr and refusal.stdout == ""
    (tmp_path / "disk").mkdir()
    pintpot(*jobs[name], "-o", tmp_path / "link", "--scratch", tmp_path / "link/scratch")
    first = contents(tmp_path / "disk")
    monkeypatch.chdir(tmp_path / "disk")
    pintpot(*jobs[name], "-o", ".", "--overwrite")
    assert (tmp_path / "link").is_symlink() and contents(tmp_path / "disk") == first and os.listdir(".")


@pytest.mark.parametrize("name", ["convert", "train"])
def test_mounts_as_places(jobs, name, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode != 0:
        pytest.skip("this user cannot have mounts of its own")

    def with_mount(source, point, *options):
        script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
        command = ["unshare", "-rm", "sh", "-c", script, "sh", source, point, BIN / "pintpot", *jobs[name], *options]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True)

    pintpot(*jobs[name], "-o", tmp_path / "alone")
    expected, disk, out = contents(tmp_path / "alone"), tmp_path / "disk", tmp_path / "my out"
    disk.mkdir()
    out.mkdir()
    for options in ([], ["--overwrite"]):
        done = with_mount(disk, out, "-o", out, *options)
        assert done.returncode == 0 and contents(disk) == expected, done.stderr
    (out / "data").mkdir()
    assert with_mount(disk, out / "data", "-o", out, "--overwrite").returncode == 0
    assert contents(disk) == expected == contents(out)
    refusal = with_mount(disk / "generation_config.json", out / "generation_config.json", "-o", out, "--overwrite")
    assert (refusal.returncode, refusal.stdout) == (2, "") and "mount point" in refusal.stderr


def test_no_folder_gets_the_name_of_a_weights_file_by_mistake(jobs, tmp_path):
    for name, out in [("convert", "m.safetensors"), ("train", "lora.gguf")]:
        assert "names a file" in pintpot(*jobs[name], "-o", tmp_path / out, status=2).stderr
        pintpot(*jobs[name], "-o", f"{tmp_path / out}/")


def test_a_gguf_name_gives_a_file(chatty, tmp_path):
    pintpot("convert", chatty, "--format", "gguf", "-o", tmp_path / "folder")
    out = put(tmp_path / "models", MINE)
    job = ["convert", chatty, "-o", out / "m.gguf"]
    pintpot(*job)
    assert set(contents(out)) == {*MINE, "m.gguf", "m.Modelfile"}
    assert (out / "m.gguf").read_bytes() == (tmp_path / "folder/model.gguf").read_bytes()
    assert (out / "m.Modelfile").read_text().startswith("FROM ./m.gguf\n")
    assert "--overwrite" in pintpot(*job, status=2).stderr
    assert "drop --format" in pintpot(*job, "--format", "safetensors", status=2).stderr
    assert "the input" in pintpot("convert", out / "m.gguf", *job[2:], "--overwrite", status=2).stderr

    edited = b"# Mine\n" + (out / "m.Modelfile").read_bytes()
    put(out, {"m.Modelfile": edited, "notes.gguf": b"No model"})
    assert "m.Modelfile is not as pintpot wrote it" in pintpot(*job, "--to", "q8_0", "--overwrite").stderr
    assert (out / "m.gguf").stat().st_size < (tmp_path / "folder/model.gguf").stat().st_size
    pintpot("convert", chatty, "-o", out / "notes.gguf", "--overwrite", status=2)
    pintpot(*job, "--max-shard-size", "1MB", "--overwrite")
    assert not (out / "m.gguf").exists() and len(list(out.glob("m-0000?-of-0000?.gguf"))) > 1
    assert contents(out).items() >= (MINE | {"m.Modelfile": edited, "notes.gguf": b"No model"}).items()


@pytest.mark.full
def test_python_has_the_same_guard(tiny, tmp_path):
    from python_support import told

    code = """
    import warnings
    warnings.filterwarnings("ignore", ".*README.md is not as pintpot wrote it")
    model = pintpot.load(sys.argv[1], scratch="~/scratch")
    model.train([[5, 6]], "~/docs", max_steps=1, overwrite=True)
    model.train([[5, 6]], "~/more", max_steps=1, init_adapter="~/docs")
    try:
        model.quantize("~/docs", to="gptq", calibration="~/docs/thesis.docx", overwrite=True)
    except pintpot.InputError as error:
        tell(str(error))
    """
    docs = put(tmp_path / "docs", MINE)
    ((refusal,),) = told(code, tiny, env={"HOME": str(tmp_path)})
    assert "holds the input" in refusal and contents(docs).items() > MINE.items() and weights(tmp_path / "more")
    assert (tmp_path / "scratch").is_dir()
