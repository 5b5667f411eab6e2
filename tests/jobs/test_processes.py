"""Several processes, on real MPI."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import chatglm
import pytest
import torch
from ranks_support import (
    MPIEXEC,
    ON_THIS_MACHINE,
    SHARED_MEMORY_ONLY,
    after_lines,
    assert_all_end,
    launch,
    launcher_arguments,
)
from safetensors.torch import load_file, save_file
from stand_in_hub import StandInHub
from support import BIN, MIB, on_rows, pintpot, run, write_rows
from tiny_models import add_smol_tokenizer, edit_json, make_seq2seq, random_ids, save_decoder
from training_support import WEIGHTS, checkpoints, command, log_of, random_pairs, train, weights

# With steps of 8 rows and 3 held out, an epoch ends in a step of 3, which leaves some ranks without a row.
ROWS = random_ids([3 + i * 11 % 37 for i in range(22)])
NOISY = ["--precision", "f32", "--learning-rate", 3e-3, "--lora-dropout", 0.1, "--adam-epsilon", 1e-6]
RECIPE = [*NOISY, "--epochs", 2, "--val-size", 3, "--weight-decay", 0.1]
ENDLESS = ["--lr-scheduler-type", "constant", "--batch-size", 2, *NOISY]
full = pytest.mark.full


def among(count, rows_per_step=8):
    return ["--num-processes", count, "--batch-size", rows_per_step // count]


def assert_same_training(one, other):
    """Within the rounding of sums in another order. The weights move by about 1e-2."""
    assert len(log_of(one)) == len(log_of(other)) > 0
    for ours, theirs in zip(log_of(one), log_of(other), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)
    torch.testing.assert_close(load_file(one / WEIGHTS), load_file(other / WEIGHTS), rtol=0, atol=3e-5)


def llama_on_nf4(folder):
    return save_decoder(folder), ROWS, ["--quantize", "nf4"]


def phi_in_int8(folder):
    return save_decoder(folder, "phi", partial_rotary_factor=0.5), ROWS, ["--quantize", "int8"]


def chatglm_reward_over_an_adapter(folder):
    chatglm.save(folder)
    train(folder, ROWS, folder.with_name("sft"), "--max-steps", 2, "--learning-rate", 1e-2)
    return folder, random_pairs(22), ["--task", "reward", "--adapter", folder.with_name("sft")]


def llama_with_whole_modules(folder):
    """Its parameters fill many chunks, so every rank owns some."""
    model = save_decoder(folder, vocab_size=3001, tie_word_embeddings=True)
    return model, ROWS, ["--modules-to-save", "lm_head,embed_tokens,norm", "--lora-r", 96]


def llama_by_dpo(folder):
    return save_decoder(folder), random_pairs(22), ["--task", "dpo"]


def t5(folder):
    make_seq2seq("t5").save_pretrained(folder)
    return folder, [{"input_ids": ids, "labels": ids[::-2]} for ids in ROWS], []


@pytest.mark.parametrize(
    ("job", "counts"),
    [
        (llama_on_nf4, [2, 4]),
        (phi_in_int8, [2, 4, 8]),
        (chatglm_reward_over_an_adapter, [2, 4]),
        (llama_with_whole_modules, [4]),
        pytest.param(llama_by_dpo, [2], marks=full),
        pytest.param(t5, [4], marks=full),
    ],
)
def test_ranks_train_as_one_process(job, counts, tmp_path):
    (tmp_path / "model").mkdir()
    model, rows, options = job(tmp_path / "model")
    train(model, rows, tmp_path / "one", *options, *RECIPE, *among(1))
    assert len(log_of(tmp_path / "one")) == 6 and "eval_loss" in log_of(tmp_path / "one")[2]
    for count in counts:
        outcome = train(model, rows, tmp_path / f"{count}", *options, *RECIPE, *among(count))
        assert outcome.rows == log_of(tmp_path / f"{count}") and outcome.stderr == ""
        assert_same_training(tmp_path / f"{count}", tmp_path / "one")


WIDE = dict(hidden_size=256, intermediate_size=1024, num_hidden_layers=6, vocab_size=2001)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        (WIDE, []),
        pytest.param(WIDE | dict(num_hidden_layers=24, tie_word_embeddings=True), ["--quantize", "int8"], marks=full),
        pytest.param(WIDE | dict(family="mixtral", num_local_experts=4, intermediate_size=256), [], marks=full),
        pytest.param(dict(family="gpt2", hidden_size=256, num_hidden_layers=8), [], marks=full),
    ],
)
def test_sharded_ranks_keep_their_budget_spare_the_disk_and_give_the_same_bytes(settings, options, tmp_path):
    model = save_decoder(tmp_path / "model", **settings)
    # One step has three rows for the four ranks.
    job = [*options, *NOISY, "--num-processes", 4, "--batch-size", 1, "--max-samples", 7, "--threads", 1]

    def attempt(name, *more, steps=3):
        stats = tmp_path / "stats.json"
        outcome = train(model, ROWS, tmp_path / name, *job, "--max-steps", steps, "--stats", stats, *more)
        return outcome, json.loads(stats.read_text())

    def plan_at(*budget):
        plan = train(model, ROWS, tmp_path / "plan", *job, *budget, "--plan").rows[0]
        return plan, {item["name"]: item["bytes"] for item in plan["items"]}

    roomy, stats = attempt("roomy")
    assert stats["gathered_bytes"] == 0 and stats["processes"] == 4 and stats["rows"] == 11
    minimum = plan_at()[0]["minimum_memory_bytes"]
    budget = minimum + 14 * MIB
    plan, items = plan_at("--memory", budget)
    assert plan["planned_memory_bytes"] <= budget and items["weights read in every pass"] == 0
    assert items["weights gathered in every pass"] > 2 * items["weight shard"] > 0

    first_step = attempt("short", "--memory", budget, steps=1)[1]
    for name, memory, more in [
        ("sharded", budget, []),
        ("partly", minimum + 3 * MIB, []),
        ("least", minimum, []),
        ("off", budget, ["--sharding", "off"]),
    ]:
        outcome, stats = attempt(name, "--memory", memory, *more)
        assert outcome.peak_bytes <= memory and stats["peak_memory_bytes"] <= memory
        assert outcome.stdout == roomy.stdout and weights(tmp_path / name) == weights(tmp_path / "roomy")
        if name == "sharded":
            assert stats["gathered_bytes"] > 0 and stats["weight_read_bytes"] == first_step["weight_read_bytes"]
        if name == "off":
            assert stats["gathered_bytes"] == 0 and stats["weight_read_bytes"] > 4 * first_step["weight_read_bytes"]
    refusal = train(model, ROWS, tmp_path / "less", *job, "--memory", minimum - 1, status=3).stderr
    assert refusal.count("pintpot: error") == 1 and f"--memory {minimum // MIB}MiB" in refusal


def test_a_checkpoint_resumes_with_any_number_of_ranks(tmp_path):
    model, rows, options = llama_with_whole_modules(tmp_path / "model")
    options += [*NOISY, "--lr-scheduler-type", "constant"]
    train(model, rows, tmp_path / "whole", *options, "--max-steps", 8, *among(1))
    out = tmp_path / "out"
    train(model, rows, out, *options, "--max-steps", 2, *among(1))
    edit_json(out / "checkpoint-2/training_state.json", remove=["rows_per_process"])  # As it was first written.
    train(model, rows, out, *options, "--resume", "--max-steps", 4, *among(4))
    # The batch size that it was saved with keeps the step at 8 rows.
    kept = train(model, rows, out, *options, "--resume", "--max-steps", 6, "--num-processes", 3, "--batch-size", 2)
    assert [row["step"] for row in kept.rows] == [5, 6] and "8 rows" in kept.stderr
    refusal = train(model, rows, out, *options, "--resume", "--num-processes", 2, "--batch-size", 3, status=2).stderr
    assert "was 8, and is now 6" in refusal
    train(model, rows, out, *options, "--resume", "--max-steps", 8, *among(1))
    assert_same_training(out, tmp_path / "whole")


def test_run_and_score_give_what_one_process_does(tiny, tmp_path):
    sampling = ["--max-new-tokens", 9, "--temperature", 1, "--seed", 3, "--num-return-sequences", 2]
    # Long enough to go through stdin, and between the ranks, in many pieces.
    many = random_ids([2 + i * 37 % 300 for i in range(150)])
    for name, rows, options in [("run", ROWS[:2], sampling), ("score", many + random_pairs(3), [])]:
        stats = [tmp_path / "one.json", tmp_path / "three.json"]
        one = on_rows(name, tiny, rows, *options, "--stats", stats[0])
        three = on_rows(name, tiny, rows, *options, "--stats", stats[1], "--num-processes", 3)
        assert three.stdout == one.stdout and three.stderr == ""
        one, three = (json.loads(path.read_text()) for path in stats)
        for key in ("rows", "prompt_tokens", "new_tokens", "perplexity"):
            assert three.get(key) == one.get(key)


@full
def test_every_kind_of_result_is_spread_within_the_budget(tiny, tmp_path):
    talker = add_smol_tokenizer(save_decoder(tmp_path / "talker", vocab_size=49152))
    train(tiny, random_pairs(4), tmp_path / "reward", "--task", "reward", "--max-steps", 1)
    prompts = write_rows(tmp_path / "prompts.jsonl", [{"prompt": "Why? " * i + "é"} for i in range(40)])
    ids = write_rows(tmp_path / "ids.jsonl", [{"input_ids": ids} for ids in random_ids([500] * 700)])
    pairs = write_rows(tmp_path / "pairs.jsonl", random_pairs(9))
    for job in [
        # mpiexec has a meaning of its own for ":".
        ["run", talker, "--input", prompts, "--max-new-tokens", 6, "--stop", ":", "--system", ""],
        ["run", talker, "Hello", "--max-new-tokens", 6, "--num-beams", 2, "--quantize", "nf4", "--json"],
        ["score", tiny, "--input", ids, "--json"],
        ["score", tiny, "--input", pairs, "--quantize", "nf4", "--against", tiny, "--json"],
        ["score", tmp_path / "reward", "--input", pairs, "--json"],
    ]:
        budget = pintpot(*job, "--num-processes", 3, "--plan", *["--json"] * ("--json" not in job)).rows[0]
        spread = pintpot(*job, "--num-processes", 3, "--memory", budget["minimum_memory_bytes"])
        assert spread.stdout == pintpot(*job).stdout != "" and spread.stderr.count("\n") == 1
        assert spread.peak_bytes <= budget["minimum_memory_bytes"]


# A row's tokens must differ, or the gradients of queries and keys are rounding alone, which Adam magnifies.
IN_PYTHON = """
import json, os, sys, pintpot
model = pintpot.load(sys.argv[1], quiet=True)
rows = [{"input_ids": [5 + i + 7 * j for j in range(2 + i)]} for i in range(5)]
list(model.stream(rows[0], max_new_tokens=2))  # The ranks are joined on a thread that then ends.
try:
    model.score([*rows, {"input_ids": [5, 999]}])
except pintpot.InputError as error:
    refusal = str(error)
scores = [result["logprobs"] for result in model.score(rows)]
answers = [result["token_ids"] for result in model.generate(rows, max_new_tokens=4)]
recipe = {"max_steps": 2, "learning_rate": 3e-3, "adam_epsilon": 1e-6, "precision": "f32"}
tuned = model.train(rows, sys.argv[2], batch_size=4 // int(os.environ.get("PMI_SIZE", 1)), **recipe)
with open(f"{sys.argv[2]}.{os.environ.get('PMI_RANK', 0)}", "w") as file:
    json.dump([scores, answers, "999" in refusal, tuned.summary["processes"]], file)
"""


def test_python_joins_a_launchers_ranks_but_starts_none(tiny, tmp_path):
    import pintpot as package

    with pytest.raises(package.InputError, match="mpiexec -n 2"):
        package.load(tiny).score({"input_ids": [5, 6]}, num_processes=2)
    (tmp_path / "job.py").write_text(IN_PYTHON)
    job = [sys.executable, tmp_path / "job.py", tiny]
    env = SHARED_MEMORY_ONLY | {"PYTHONPATH": os.path.dirname(package.__path__[0])}
    subprocess.run([*job, tmp_path / "one"], env=env, check=True, timeout=120)
    subprocess.run([*ON_THIS_MACHINE, "-n", "2", *job, tmp_path / "two"], env=env, check=True, timeout=120)
    alone, *ranks = (json.loads((tmp_path / name).read_text()) for name in ("one.0", "two.0", "two.1"))
    assert ranks == [[*alone[:2], True, 2]] * 2
    assert_same_training(tmp_path / "two", tmp_path / "one")


def test_rows_from_a_pipe_keep_their_margins(tiny, tmp_path):
    rows = "".join(json.dumps(pair | {"margin": 3}) + "\n" for pair in random_pairs(4))
    job = ["train", tiny, "--data", "-", "--task", "reward", "--max-steps", 1, "--json", "--quiet"]
    one, two = (pintpot(*job, "-o", tmp_path / str(n), *among(n, 4), stdin=rows).rows[0]["loss"] for n in (1, 2))
    assert two == pytest.approx(one, rel=1e-4)


def test_a_launcher_that_does_not_say_how_many_it_started(tiny, tmp_path):
    score = ["score", tiny, "--input", write_rows(tmp_path / "rows.jsonl", [{"input_ids": ids} for ids in ROWS[:3]])]
    job = [*ON_THIS_MACHINE, "-pmi-port", "-n", 2, BIN / "pintpot", *score]
    assert run(*job, env=SHARED_MEMORY_ONLY, timeout=120).stdout == pintpot(*score).stdout
    refusal = run(*job, "--num-processes", 3, status=2, env=SHARED_MEMORY_ONLY, timeout=120)
    assert "the launcher started 2" in refusal.stderr


# As mpi4py does, it starts MPI for every thread and has errors returned.
HOST_OF_MPI = """
import ctypes, sys, pintpot
mpi, number, world = ctypes.CDLL(sys.argv[1]), ctypes.c_int(), 0x44000000
mpi.MPI_Init_thread(None, None, 3, ctypes.byref(number))
mpi.MPI_Comm_set_errhandler(world, 0x54000001)
if sys.argv[3] == "finalized":
    mpi.MPI_Finalize()
while sys.argv[3] == "exhausted" and mpi.MPI_Comm_dup(world, ctypes.byref(number)) == 0:
    pass
model = pintpot.load(sys.argv[2], quiet=True)
model.score([{"input_ids": [5, 6]}] * 2)
print(model.summary["processes"])
mpi.MPI_Finalize()
"""


@full
def test_a_host_that_has_started_mpi_itself(tiny):
    import pintpot as package

    env = SHARED_MEMORY_ONLY | {"PYTHONPATH": os.path.dirname(package.__path__[0])}
    job = [*ON_THIS_MACHINE, "-n", 2, sys.executable, "-c", HOST_OF_MPI, MPIEXEC.parents[1] / "lib/libmpi.so.12", tiny]
    assert run(*job, "running", env=env, timeout=120).stdout.count("2") == 2
    assert "has finalized MPI" in run(*job, "finalized", status=1, env=env, timeout=120).stderr
    assert "MPI failed, so all ranks end: " in run(*job, "exhausted", status=1, env=env, timeout=120).stderr


def test_ranks_that_differ_stop_before_the_first_step(tiny, tmp_path):
    other = shutil.copytree(tiny, tmp_path / "other")
    tensors = load_file(other / "model.safetensors")
    save_file({name: 1.5 * tensor for name, tensor in tensors.items()}, other / "model.safetensors")
    changed = write_rows(tmp_path / "changed.jsonl", [{"input_ids": ids} for ids in [*ROWS[:-1], [5, 6, 7]]])
    stops = [shutil.copytree(tiny, tmp_path / f"stops-at-{token}") for token in (2, 3)]
    for token, folder in zip((2, 3), stops, strict=True):
        edit_json(folder / "generation_config.json", eos_token_id=token)
    out = tmp_path / "out"
    usual = command(tiny, ROWS, out)
    score = ["score", tiny, "--input", tmp_path / "out.jsonl"]
    for first, second, words in [
        (usual, [*usual, "--learning-rate", 0.5], 'differ in --learning-rate: rank 0 has none, and rank 1 has "0.5"'),
        (usual, command(tiny, changed, out), "differ in the data"),
        (usual, command(other, ROWS, out), "differ in the model's weights"),
        (*(command(folder, ROWS, out) for folder in stops), "differ in the model's tokenizer and template files"),
        (usual, command(tiny, tmp_path / "absent.jsonl", out), "rank 1: cannot open"),
        (usual, [*usual, "--config", tmp_path / "absent.yaml"], "rank 1: "),
        (score, [*score[:-1], changed], "differ in the data"),
    ]:
        outcome = launch(first, second, status=2)
        assert outcome.stderr.count(words) == 1 and outcome.stdout == "" and not out.exists(), outcome.stderr
    # The same files in another place are the same model, and budgets may differ.
    copy = shutil.copytree(tiny, tmp_path / "copy")
    joined = launch([*usual, "--max-steps", 2], command(copy, ROWS, out, "--max-steps", 2, "--memory", "99M"))
    assert joined.rows == train(tiny, ROWS, tmp_path / "started", "--max-steps", 2, "--num-processes", 2).rows


def test_ranks_notice_one_changed_weight(tiny, tmp_path):
    other = shutil.copytree(tiny, tmp_path / "other")
    stored = bytearray((other / "model.safetensors").read_bytes())
    stored[len(stored) * 17 // 32] ^= 1
    (other / "model.safetensors").write_bytes(stored)
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": ids} for ids in ROWS])
    outcome = launch(*(["score", model, "--input", rows] for model in (tiny, other)), status=2)
    assert "differ in the model's weights" in outcome.stderr and outcome.stdout == ""


def test_one_ranks_failure_is_the_jobs(tiny, tmp_path):
    outcome = on_rows("score", tiny, [[5, 6], [7, 8, 999]], "--num-processes", 2, status=2)
    assert outcome.stderr.count("line 2") == 1 and outcome.stdout == ""

    damaged = shutil.copytree(tiny, tmp_path / "damaged")
    tensors = load_file(damaged / "model.safetensors")
    tensors["model.embed_tokens.weight"][9] = torch.nan
    save_file(tensors, damaged / "model.safetensors")
    outcome = on_rows("score", damaged, [[5, 6], [9, 8], [5, 7], [6, 7]], "--num-processes", 2, status=1)
    assert "rank 1: a score is not finite" in outcome.stderr and len(outcome.rows) <= 1


def test_what_cannot_be_spread_is_refused(tiny, tmp_path):
    def refusal(*arguments, **variables):
        return pintpot(*arguments, status=2, env=os.environ | variables).stderr

    score = ["score", tiny, "--input", write_rows(tmp_path / "rows.jsonl", [{"input_ids": [5, 6]}])]
    assert "train, run and score" in refusal("convert", tiny, "-o", tmp_path / "out", "--num-processes", 2)
    assert "must be from 1" in refusal(*score, "--num-processes", 0)
    assert "from 1 to 256" in refusal(*score, "--num-processes", 999)
    assert "the launcher started 2" in refusal(*score, "--num-processes", 3, PMI_SIZE="2")
    assert "srun --mpi=pmi2" in refusal(*score, SLURM_STEP_NUM_TASKS="2")
    assert "for Open MPI" in refusal(*score, OMPI_COMM_WORLD_SIZE="2", OMPI_LIBDIR_LOC=str(tmp_path))
    assert pintpot(*score, "--num-processes", 1, env=os.environ | {"SLURM_STEP_NUM_TASKS": "2"}).stdout != ""


def test_the_shell_of_an_interactive_step_is_no_rank_but_its_own_steps_are(tiny, tmp_path):
    score = ["score", tiny, "--input", write_rows(tmp_path / "rows.jsonl", [{"input_ids": [5, 6]}]), "--json"]
    step = os.environ | {"SLURM_PTY_PORT": "1", "SLURM_STEP_NUM_TASKS": "8"}
    on_a_terminal = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])", BIN / "pintpot"]
    assert "logprobs" in run(*on_a_terminal, *score, env=step | {"PMI_SIZE": "8"}, timeout=60).stdout
    assert (
        "srun --mpi=pmi2" in run(shutil.which("setsid"), "--wait", BIN / "pintpot", *score, env=step, status=2).stderr
    )


@pytest.mark.parametrize(
    ("victim", "stop"),
    [
        (1, signal.SIGKILL),
        pytest.param("parent", signal.SIGINT, marks=full),
        pytest.param(0, signal.SIGKILL, marks=full),
        pytest.param("parent", signal.SIGKILL, marks=full),
        pytest.param(2, signal.SIGTERM, marks=full),
    ],
)
def test_all_end_with_any_one_and_the_run_resumes(tiny, tmp_path, victim, stop):
    out, options = tmp_path / "out", [*ENDLESS, "--num-processes", 3]
    arguments = command(tiny, ROWS, out, *options, "--max-steps", 10**6, "--save-steps", 2)
    with after_lines(3, BIN / "pintpot", *arguments) as (process, pids, ranks):
        mapped = Path(f"/proc/{ranks[0]}/maps").read_text().splitlines()
        assert all(line.endswith("(deleted)") for line in mapped if "/dev/shm/" in line)  # Or a kill would leave it.
        os.kill(ranks.get(victim, process.pid), stop)
        printed, message = process.communicate(timeout=30)
    assert_all_end(pids)
    assert all(line.startswith('{"step"') for line in printed.splitlines()[1:])  # The first may be cut.
    if (victim, stop) != ("parent", signal.SIGKILL):
        assert process.returncode == 1 and "--resume" in message
        assert ("stopped after step" in message) == (stop != signal.SIGKILL)

    steps = checkpoints(out)[-1] + 2
    assert len(train(tiny, ROWS, out, *options, "--max-steps", steps, "--resume").rows) == 2
    train(tiny, ROWS, tmp_path / "whole", *options, "--max-steps", steps)
    assert weights(out) == weights(tmp_path / "whole") and log_of(out) == log_of(tmp_path / "whole")


@full
def test_ranks_end_when_one_falls_silent_though_the_launcher_sees_nothing(tiny, tmp_path):
    arguments = [
        *ON_THIS_MACHINE,
        "-n",
        3,
        BIN / "pintpot",
        *command(tiny, ROWS, tmp_path / "out", "--max-steps", 10**6),
    ]
    with after_lines(1, *arguments, env=SHARED_MEMORY_ONLY) as (process, pids, ranks):
        os.kill(ranks[1], signal.SIGSTOP)
        assert "rank 1 has been silent" in process.communicate(timeout=60)[1] and process.returncode != 0
    assert_all_end(pids)


@full
def test_ranks_split_the_machine_and_download_once(tiny, tmp_path):
    hub = StandInHub()
    try:
        hub.publish("maker/tiny", {path.name: path.read_bytes() for path in tiny.iterdir()})
        sent, stats = [], []
        for count in (1, 3):
            user = {"HOME": str(tmp_path / f"{count}"), "HF_ENDPOINT": hub.url}
            options = ["--num-processes", count, "--stats", tmp_path / "stats.json"]
            on_rows("score", "maker/tiny", ROWS, *options, env=user)
            sent.append(hub.large_bytes_sent - sum(sent))
            stats.append(json.loads((tmp_path / "stats.json").read_text()))
    finally:
        hub.close()
    size = (tiny / "model.safetensors").stat().st_size
    assert size <= sent[1] < 3 * (sent[0] - size) + 2 * size
    total = os.sysconf("SC_PAGESIZE") * os.sysconf("SC_PHYS_PAGES")
    assert 3 * stats[1]["budget_bytes"] <= total


@full
def test_across_two_network_namespaces(tmp_path):
    """Each rank has its own network stack and no shared memory, so all goes over TCP through one virtual cable."""
    if not shutil.which("ip") or subprocess.run(["unshare", "-rnm", "true"]).returncode != 0:
        pytest.skip("this user cannot make network namespaces")
    cable = """mount -t tmpfs none /run && ip netns add left && ip netns add right &&
        ip link add cable netns left type veth peer name cable netns right &&
        ip -n left address add 10.9.0.1/24 dev cable && ip -n right address add 10.9.0.2/24 dev cable &&
        for side in left right; do ip -n $side link set cable up; ip -n $side link set lo up; done &&
        for side in left right; do until ip -n $side link show cable | grep -q "state UP"; do sleep 0.1; done; done &&
        ip link set lo up && "$@" && ip netns exec left cat /sys/class/net/cable/statistics/rx_bytes >&2"""
    model = save_decoder(tmp_path / "model", **WIDE)
    job = [*NOISY, "--max-steps", 3, "--batch-size", 2]
    minimum = train(model, ROWS, tmp_path / "near", *job, "--num-processes", 2, "--plan").rows[0][
        "minimum_memory_bytes"
    ]
    budget = minimum + 20 * MIB
    rank = [
        BIN / "pintpot",
        *command(model, ROWS, tmp_path / "far", *job, "--memory", budget, "--stats", tmp_path / "s"),
    ]
    ranks = launcher_arguments(["ip", "netns", "exec", side, *rank] for side in ("left", "right"))
    over_tcp = os.environ | {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "cable"}
    arguments = map(str, ["unshare", "-rnm", "sh", "-c", cable, "sh", *ON_THIS_MACHINE, *ranks])
    done = subprocess.run(list(arguments), env=over_tcp, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr

    stats = json.loads((tmp_path / "s").read_text())
    assert int(done.stderr.split()[-1]) > stats["gathered_bytes"] / 3 > 0 and stats["peak_memory_bytes"] <= budget
    train(model, ROWS, tmp_path / "near", *job, "--num-processes", 2)
    assert weights(tmp_path / "far") == weights(tmp_path / "near")
