"""The package as a guest in someone's interpreter: memory, signals, threads, forks, other libraries and screens."""

import os
import pty
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pyarrow
import pyarrow.parquet
import pytest
from python_support import ENV, PACKAGES, command, told
from stand_in_hub import StandInHub
from support import BIN, MIB, write_rows
from tiny_detr import save_detr, small_resnet

JOBS = """
    # Freeing a large block makes glibc keep later ones, as in any host that has been at work.
    bytearray(30 << 20)
    folder, output = sys.argv[1:]
    jobs = [
        lambda model: model.generate("Why is the sky blue?", max_new_tokens=3),
        lambda model: list(model.stream("Why is the sea blue?", max_new_tokens=3)),
        lambda model: model.score("The sky is blue."),
        lambda model: model.score(["The sea is blue, " * 20] * 2),
        lambda model: model.generate(["Why?"] * 17, max_new_tokens=1),
        lambda model: model.train(["Blue."], output, max_steps=1, lora_r=2, overwrite=True).score("Blue."),
        lambda model: model.convert(output, overwrite=True),
    ]
"""


def test_growth_stays_within_memory_and_close_gives_it_back(smol, tmp_path):
    code = """
    entry = reset_peak()
    model = pintpot.load(folder, memory="120MiB")
    for job in jobs + jobs[:1]:
        job(model)
    held = resident() - entry
    model.close()
    tell(peak() - entry, held, resident() - entry)
    """
    ((most, held, left),) = told(JOBS + code, smol, tmp_path / "output")
    assert most <= 120 * MIB and held > 60 * MIB and left < 8 * MIB


def test_the_smallest_budget_that_is_named_works(chatty, tmp_path):
    code = """
    del jobs[5]
    jobs.append(lambda model: model.train(["Blue."], output, max_steps=1, overwrite=True))
    for job in jobs:
        try:
            job(pintpot.load(folder, memory=1))
        except pintpot.BudgetError as error:
            minimum = error.minimum_memory_bytes
        entry = reset_peak()
        with pintpot.load(folder, memory=minimum) as model:
            job(model)
            job(model)
        tell(peak() - entry, minimum)
    """
    results = told(JOBS + code, chatty, tmp_path / "output")
    assert len(results) == 7 and all(growth <= minimum < 64 * MIB for growth, minimum in results), results


def test_frames_of_any_size_leave_memory_flat(tmp_path):
    code = """
    frames = [memoryview(os.urandom(h * w * 3)).cast("B", (h, w, 3)) for h, w in [(90, 90), (100, 300), (300, 100)]]
    entry = reset_peak()
    model = pintpot.load(sys.argv[1])
    budget = max(model.plan(frame, job="detect").minimum_memory_bytes for frame in frames)
    for _ in range(2):
        for frame in frames * 15:
            model.detect(frame, memory=budget)
        tell(resident(), peak() - entry, budget)
    """
    (earlier, _, _), (later, growth, budget) = told(code, save_detr(tmp_path, **small_resnet()))
    assert later - earlier < MIB and growth <= budget


def test_the_hosts_signals_stay_its_own(tiny, tmp_path):
    code = """
    import faulthandler, ctypes
    def dispositions():
        actions = {number: ctypes.create_string_buffer(256) for number in range(1, 32)}
        for number, action in actions.items():
            ctypes.CDLL(None).sigaction(number, None, action)
        return [action.raw[:8].hex() for action in actions.values()]
    faulthandler.enable()
    tell(dispositions())
    model = pintpot.load(sys.argv[1])
    tuned = model.train([[5, 6, 7]], sys.argv[2], on_report=lambda _: tell(dispositions()), max_steps=1)
    tuned.generate([5, 6], max_new_tokens=2)
    tell(dispositions())
    """
    before, during, after = told(code, tiny, tmp_path / "lora")
    assert before == during == after


ENDLESS = {
    "generate": "model.generate([5], min_new_tokens=10**5, max_new_tokens=10**5)",
    "stream": "list(model.stream([5], min_new_tokens=10**5, max_new_tokens=10**5))",
    "batch": "model.generate([[5]] * 20, min_new_tokens=10**5, max_new_tokens=10**5)",
    "score": "model.score([[5] * 10**5] * 20)",
    "rows": "model.score(itertools.repeat([5, 6]))",
    "train": "model.train([[5, 6]], sys.argv[2], max_steps=10**7, logging_steps=10**7, overwrite=True)",
}


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    from tiny_models import save_decoder

    return save_decoder(tmp_path_factory.mktemp("roomy"), max_position_embeddings=10**6, num_hidden_layers=8)


def test_ctrl_c_stops_every_job_and_other_threads_run_meanwhile(roomy, tmp_path):
    """The signal comes from a thread of Python's, which can only run if the job has let go of the GIL."""
    code = """
    import itertools, warnings
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model = pintpot.load(sys.argv[1], memory="1GiB")
    expected = model.generate([5], max_new_tokens=3)
    for job in sys.argv[3:]:
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            eval(compile(job, "job", "eval"))
        except KeyboardInterrupt:
            tell(model.generate([5], max_new_tokens=3) == expected)
    """
    assert told(code, roomy, tmp_path / "lora", *ENDLESS.values()) == [[True]] * len(ENDLESS)


def test_close_stops_a_job_and_so_does_the_interpreters_end(roomy):
    code = """
    started = threading.Semaphore(0)
    def work(model):
        def rows():
            yield from [[5] * 10**5] * 20
            started.release()
        try:
            model.score(rows())
        except pintpot.Error as error:
            tell(str(error))
    for ending in (pintpot.Model.close, id):
        model = pintpot.load(sys.argv[1], memory="1GiB")
        thread = threading.Thread(target=work, args=[model], daemon=True)
        thread.start()
        started.acquire()
        ending(model)
        if ending is not id:
            thread.join()
    """
    assert told(code, roomy)[0] == ["the model was closed"]


def test_a_forks_child_can_use_the_model_or_just_leave(tiny, roomy):
    code = """
    import multiprocessing, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    model, busy = pintpot.load(sys.argv[1]), pintpot.load(sys.argv[2], memory="1GiB")
    def answer(first):
        return model.generate([first], max_new_tokens=4), busy.score([first, 6])
    expected = [answer(5), answer(6)]
    threading.Thread(target=lambda: busy.generate([5], max_new_tokens=300, min_new_tokens=300)).start()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        tell(pool.map(answer, [5, 6]) == expected)
    if (child := os.fork()) == 0:
        sys.exit(7)
    tell(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), answer(5) == expected[0])
    """
    assert told(code, tiny, roomy) == [[True], [7, True]]


def test_a_checkpoint_that_is_cut_short_is_an_error(tiny, tmp_path):
    code = """
    import pathlib
    folder, output = sys.argv[1:]
    weights = pathlib.Path(folder, "model.safetensors")
    whole = weights.read_bytes()
    model = pintpot.load(folder)
    generate, score = (lambda: model.generate([5], max_new_tokens=3)), (lambda: model.score([5, 6]))
    def train():
        model.train([[5, 6]], output, max_steps=2, overwrite=True, on_report=lambda _: os.truncate(weights, size))
    for size in (0, len(whole) // 2, len(whole) - 1):
        for before, after in [(generate, generate), (score, score), (score, generate), (score, train)]:
            expected = before()
            if after is not train:
                os.truncate(weights, size)
            try:
                after()
            except pintpot.Error as error:
                weights.write_bytes(whole)
                tell(str(error), before() == expected)
    """
    results = told(code, shutil.copytree(tiny, tmp_path / "model"), tmp_path / "lora")
    assert len(results) == 12
    for message, has_recovered in results:
        assert re.search("model.safetensors.*(cut short|empty|truncated|shrunk|changed)", message) and has_recovered


def test_the_command_survives_that_too(roomy, tmp_path):
    folder = shutil.copytree(roomy, tmp_path / "model")
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [5]}] * 10**4)
    job = [BIN / "pintpot", "run", folder, "--input", rows, "--max-new-tokens", "50", "--memory", "1GiB"]
    with subprocess.Popen(job, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        os.truncate(folder / "model.safetensors", 0)
        message = child.communicate()[1]
    assert child.returncode == 2 and b"model.safetensors" in message and b"cut short" in message


def test_importing_is_light_and_exports_only_the_entry():
    code = "tell(sorted({'torch', 'numpy', 'PIL', 'huggingface_hub'} & set(sys.modules)), status('Threads:'))"
    assert told(code) == [[[], 1]]
    (module,) = (PACKAGES / "pintpot").glob("_core*.so")
    nm = next((BIN.parents[2] / ".env/build/bin").glob("*-gnu-nm"))
    assert subprocess.check_output([nm, "-Dj", "--defined-only", module]).split() == [b"PyInit__core"]


@pytest.mark.parametrize(
    "others", ["ssl, numpy, PIL.Image", pytest.param("ssl, torch, PIL.Image", marks=pytest.mark.full)]
)
def test_it_works_beside_other_libraries_in_either_order(others, tiny, tmp_path):
    """They bring their own OpenSSL, zlib and libstdc++, and downloads and Parquet load ours."""
    pyarrow.parquet.write_table(pyarrow.table({"input_ids": [[5, 6, 7]]}), tmp_path / "rows.parquet")
    hub = StandInHub()
    hub.publish("maker/tiny", {path.name: path.read_bytes() for path in tiny.iterdir()})
    ours = f"""
import json, pathlib, pintpot
model = pintpot.load("maker/tiny")
print(json.dumps(model.score(pathlib.Path({str(tmp_path / "rows.parquet")!r}))))
"""
    array = "torch" if "torch" in others else "numpy"
    theirs = f"\nimport {others}\nssl.create_default_context()\nprint(float({array}.ones(3) @ {array}.ones(3)))\n"

    def run(order):
        return told(
            "".join(order), env={"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / str(id(order)))}, prelude=""
        )

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(run, [[ours, theirs, ours], [theirs, ours]])
    hub.close()
    assert first[1:] == second == [3.0, first[0]] and len(first[0][0]["logprobs"]) == 2


@pytest.mark.full
def test_a_terminal_gets_a_bar_and_a_closing_line(tiny, tmp_path):
    code = """
    import time
    for quiet in (False, True):
        pintpot.load(sys.argv[1], quiet=quiet).train(
            [[5, 6]], sys.argv[2], max_steps=3, overwrite=True, on_report=lambda _: time.sleep(0.3 * (not quiet))
        )
        print("done", file=sys.stderr)
    """
    terminal, other_end = pty.openpty()
    subprocess.run(command(code, tiny, tmp_path / "lora"), env=ENV, stderr=other_end, check=True)
    shown = b""
    while shown.count(b"done") < 2:
        shown += os.read(terminal, 1 << 16)
    os.close(terminal), os.close(other_end)
    loud, quiet, _ = shown.decode().split("done")
    assert "training [" in loud and "step 2/3, loss" in loud and "peak memory" in loud and not quiet.strip()
