"""The training job: its rows, its budget, its checkpoints and what it says of bad input."""

import csv
import fcntl
import os
import shutil
import signal
import subprocess
import time
from xml.etree import ElementTree

import numpy as np
import pytest
import transformers
from families import FAMILIES
from support import BIN, MIB, pintpot, scores, write_rows
from tiny_models import add_smol_tokenizer, edit_json, make_seq2seq, random_ids, save_decoder
from training_support import checkpoints, command, log_of, losses, random_pairs, train, weights

ROWS = random_ids([9, 33, 4, 70, 18, 2, 25, 12, 40, 7])
STILL = ["--learning-rate", 0, "--epochs", 1, "--no-shuffle"]
NOISY = ["--lora-dropout", 0.2, "--learning-rate", 1e-2, "--batch-size", 3, "--val-size", 2, "--epochs", 2]


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    """A tiny model with SmolLM2's tokenizer and template, whose padding is its EOS."""
    folder = tmp_path_factory.mktemp("talker")
    return add_smol_tokenizer(save_decoder(folder, vocab_size=49152, tie_word_embeddings=True, pad_token_id=2))


def mean_loss(model, rows):
    logprobs = sum(scores(model, rows), [])
    return -sum(logprobs) / len(logprobs)


def test_a_step_is_the_mean_over_its_tokens_however_it_is_batched(tiny, tmp_path):
    whole = train(tiny, ROWS[:4], tmp_path / "a", "--batch-size", 4).rows
    parts = train(
        tiny, ROWS[:4], tmp_path / "b", "--per_device_train_batch_size", 1, "--gradient-accumulation-steps", 4
    )
    assert whole == parts.rows and weights(tmp_path / "a") == weights(tmp_path / "b")
    assert whole[0]["loss"] == pytest.approx(mean_loss(tiny, ROWS[:4]), abs=1e-5)


def test_an_epochs_short_last_step_is_a_mean_too(tiny, tmp_path):
    found = losses(tiny, [ROWS[0]] * 5, tmp_path / "a", *STILL, "--batch-size", 1, "--gradient-accumulation-steps", 2)
    assert found == pytest.approx([mean_loss(tiny, ROWS[:1])] * 3, abs=1e-5)


def test_a_packed_row_does_not_see_its_neighbour(tiny, tmp_path):
    def beside(neighbour, name):
        rows = [{"input_ids": neighbour, "labels": [-100] * (len(neighbour) - 1) + neighbour[-1:]}, ROWS[1]]
        total = losses(tiny, rows, tmp_path / name, *STILL)[0] * len(ROWS[1])
        return total - mean_loss(tiny, rows[:1])

    alone = mean_loss(tiny, [ROWS[1]]) * (len(ROWS[1]) - 1)
    assert [beside(ROWS[3], "a"), beside(ROWS[8], "b")] == pytest.approx([alone] * 2, abs=1e-3)


def test_each_epoch_visits_every_training_row_once_in_an_order_of_the_seed(tiny, tmp_path):
    each = losses(tiny, ROWS, tmp_path / "plain", *STILL, "--batch-size", 1)
    options = ["--learning-rate", 0, "--batch-size", 1, "--epochs", 2, "--val-size", 0.15]
    reports = train(tiny, ROWS, tmp_path / "a", *options).rows
    order = [each.index(report["loss"]) for report in reports]
    assert len(set(order)) == 8 and sorted(order[:8]) == sorted(order[8:]) and order[:8] != order[8:]
    held_out = [row for i, row in enumerate(ROWS) if i not in order]
    assert [report["step"] for report in reports if "eval_loss" in report] == [8, 16]
    assert reports[-1]["eval_loss"] == pytest.approx(mean_loss(tiny, held_out), abs=1e-5)
    assert losses(tiny, ROWS, tmp_path / "b", *options, "--seed", 1) != [report["loss"] for report in reports]


def test_lengths_and_reports(tiny, tmp_path):
    each = losses(tiny, ROWS, tmp_path / "each", *STILL, "--batch-size", 1)
    evaluation = write_rows(tmp_path / "eval.jsonl", [{"input_ids": ROWS[9]}])
    options = [
        "--batch-size",
        1,
        "--max-samples",
        6,
        "--num-train-epochs",
        1.1,
        "--logging-steps",
        3,
        "--eval-steps",
        4,
    ]
    reports = train(tiny, ROWS, tmp_path / "a", *STILL[:2], "--no-shuffle", *options, "--eval-data", evaluation).rows
    assert [(report["step"], "eval_loss" in report) for report in reports] == [(3, 0), (4, 1), (6, 0), (7, 1)]
    assert [report["loss"] for report in reports] == pytest.approx(
        [sum(each[:3]) / 3, each[3], sum(each[4:6]) / 2, each[0]]
    )
    assert reports[1]["eval_loss"] == pytest.approx(each[9]) and log_of(tmp_path / "a") == reports
    curves = ElementTree.parse(tmp_path / "a/loss.svg").findall("{*}polyline")
    assert [len(curve.get("points").split()) for curve in curves] == [4, 2]

    options = ["--max-steps", 5, "--warmup-ratio", 0.3, "--lr-scheduler-type", "constant", "--learning-rate", 0.002]
    assert [row["learning_rate"] for row in train(tiny, ROWS, tmp_path / "b", *options).rows] == [0, 0.001] + [
        0.002
    ] * 3


def preview(model, rows, tmp_path, *args):
    return train(model, rows, tmp_path / "unused", "--preview", 9, *args).rows


def learnt(model, rows, tmp_path, *args):
    return [
        [part.split("⟧")[0] for part in row["text"].split("⟦")[1:]] for row in preview(model, rows, tmp_path, *args)
    ]


TALK = [
    {"role": role, "content": text}
    for role, text in zip(["user", "assistant"] * 2, ["Hi", "Héllo", "So?", "No."], strict=True)
]


def test_the_tokens_that_carry_loss(talker, tmp_path):
    rows = [{"text": "One two<|im_end|> three"}, {"text": "One two<|im_end|>"}, {"prompt": "Hi", "completion": "Yes"}]
    assert learnt(talker, rows, tmp_path) == [
        [" two<|im_end|> three<|im_end|>"],
        [" two<|im_end|>"],
        ["Yes<|im_end|>\n"],
    ]
    assert learnt(talker, [{"prompt": "Hi", "completion": " you"}], tmp_path, "--raw") == [[" you<|im_end|>"]]
    assert learnt(talker, [{"prompt": "Answer: ", "completion": "yes"}], tmp_path, "--raw") == [[" yes<|im_end|>"]]
    assert learnt(talker, [[5, 6, 7]], tmp_path) == [[" 6 7"]]
    (tmp_path / "lines.txt").write_text("One two\n\nOne more\n")
    assert learnt(talker, tmp_path / "lines.txt", tmp_path) == [[" two<|im_end|>"], [" more<|im_end|>"]]

    ids = transformers.AutoTokenizer.from_pretrained(talker).apply_chat_template(TALK)["input_ids"]
    assert preview(talker, [{"messages": TALK}], tmp_path)[0]["labels"] == [-100] + ids[1:]
    assert not (tmp_path / "unused").exists()


def test_every_real_eos_is_trained_though_it_is_the_padding(talker, tmp_path):
    rows = [{"text": "One<|im_end|> two"}, {"text": "A somewhat longer row of text"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(talker)
    closed = [tokenizer(row["text"] + "<|im_end|>")["input_ids"] for row in rows]
    assert tokenizer.pad_token == tokenizer.eos_token
    assert losses(talker, rows, tmp_path / "a", *STILL) == pytest.approx([mean_loss(talker, closed)], abs=1e-5)


def test_assistant_only_loss(talker, tmp_path):
    options = [talker, [{"messages": TALK}], tmp_path, "--assistant-only-loss"]
    assert learnt(*options) == [["Héllo<|im_end|>\n", "No.<|im_end|>\n"]]
    # As in Qwen3's, only the last turn shows its reasoning.
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if loop.last and m.role == 'assistant' %}Hm {% endif %}"
        "{{ m.content }}<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    assert learnt(*options, "--chat-template", template) == [["Héllo<|im_end|>", "Hm No.<|im_end|>"]]
    train(talker, [{"messages": TALK}], tmp_path / "out", "--chat-template", template, "--max-steps", 1)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out").chat_template == template


def test_pairs_of_text(talker, tmp_path):
    rows = [{"prompt": "Hi", "chosen": "Yes", "rejected": "No"}, {"chosen": "It is good", "rejected": "It is bad"}]
    sides = ["Yes<|im_end|>\n", "No<|im_end|>\n", " good<|im_end|>", " bad<|im_end|>"]
    assert learnt(talker, rows, tmp_path, "--task", "dpo") == [[side] for side in sides]
    assert learnt(talker, rows, tmp_path, "--task", "reward") == [["\n"], ["\n"], [" good"], [" bad"]]


def test_rows_cut_or_dropped_are_counted_aloud(tiny, tmp_path):
    rows = [ROWS[2], ROWS[1], {"input_ids": ROWS[1], "labels": [-100] * 20 + ROWS[1][20:]}, ROWS[3], ROWS[0]]
    outcome = train(tiny, rows, tmp_path / "a", *STILL, "--max-length", 9)
    assert "2 of 5 rows were cut to fit --max-length 9" in outcome.stderr and "a.jsonl line 2" in outcome.stderr
    assert "1 of 5 rows were dropped" in outcome.stderr and "a.jsonl line 3" in outcome.stderr
    kept = [ROWS[2], ROWS[1][:9], ROWS[3][:9], ROWS[0]]
    assert outcome.rows[0]["loss"] == pytest.approx(mean_loss(tiny, kept), abs=1e-5)

    pairs = [{"chosen": ROWS[0], "rejected": ROWS[2]}, {"chosen": ROWS[2], "rejected": ROWS[1]}]
    assert (
        "1 of 2 rows were dropped" in train(tiny, pairs, tmp_path / "b", "--task", "reward", "--max-length", 9).stderr
    )


def test_a_spreadsheets_csv_gives_the_same_adapter(talker, tmp_path):
    rows = [{"prompt": 'Say "é"; twice', "completion": "é,\né"}, {"prompt": "Hi", "completion": "Yes"}]
    with open(tmp_path / "rows.csv", "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows(
            [["Prompt", "Completion", ""], *([*r.values(), ""] for r in rows), [""] * 3]
        )
    train(talker, rows, tmp_path / "a")
    train(talker, tmp_path / "rows.csv", tmp_path / "b")
    assert weights(tmp_path / "a") == weights(tmp_path / "b")


@pytest.mark.parametrize("kind", ["sft", "dpo", "reward", "t5"])
def test_the_bytes_are_the_same_at_every_budget(tiny, tmp_path, kind):
    model, rows, task = tiny, ROWS if kind == "sft" else random_pairs(10), kind
    if kind == "t5":
        make_seq2seq("t5", dropout_rate=0.1).save_pretrained(model := tmp_path / "t5")
        rows, task = [{"input_ids": a, "labels": b} for a, b in zip(ROWS, reversed(ROWS), strict=True)], "sft"
    results = set()
    for threads, more in [(1, 0), (2, 2 * MIB), (5, 0), (2, 200 * MIB)]:
        job = [model, rows, tmp_path / "out", *NOISY, "--task", task, "--threads", threads, "--overwrite"]
        budget = train(*job, "--plan").rows[0]["minimum_memory_bytes"] + more
        outcome = train(*job, "--memory", budget)
        assert outcome.peak_bytes <= budget and outcome.stderr == ""
        results.add((outcome.stdout, weights(tmp_path / "out")))
    assert len(results) == 1
    assert f"--memory {(budget - more) // MIB}MiB" in train(*job, "--memory", budget - more - 1, status=3).stderr


def test_sft_applies_the_bases_own_dropout(tmp_path):
    make_seq2seq("t5", dropout_rate=0.1).save_pretrained(tmp_path / "t5")
    rows = [{"input_ids": ROWS[1], "labels": ROWS[0]}]
    evaluation = write_rows(tmp_path / "eval.jsonl", rows)
    reports = train(tmp_path / "t5", rows, tmp_path / "a", "--learning-rate", 0, "--eval-data", evaluation).rows
    assert len({report["loss"] for report in reports}) == 3
    assert [report["eval_loss"] for report in reports] == pytest.approx(
        [mean_loss(tmp_path / "t5", rows)] * 3, abs=1e-5
    )


def test_a_data_set_larger_than_the_budget(tiny, tmp_path):
    rows = random_ids([400] * 3)
    (tmp_path / "rows.jsonl").write_text(
        write_rows(tmp_path / "few.jsonl", [{"input_ids": r} for r in rows]).read_text() * 9000
    )
    job = [tiny, tmp_path / "rows.jsonl", tmp_path / "out", "--max-steps", 12, "--batch-size", 1, "--learning-rate", 0]
    budget = train(*job, "--plan").rows[0]["minimum_memory_bytes"]
    outcome = train(*job, "--memory", budget)
    assert outcome.peak_bytes <= budget < (tmp_path / "rows.jsonl").stat().st_size
    assert {row["loss"] for row in outcome.rows} == set(losses(tiny, rows, tmp_path / "few", *STILL, "--batch-size", 1))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_run_resumes_in_its_shuffled_second_epoch(tiny, tmp_path, stop):
    rows = random_ids([20 + i for i in range(62)])
    options = [*NOISY, "--logging-steps", 2, "--save-steps", 7]
    outcome = train(tiny, rows, tmp_path / "whole", *options)
    whole = outcome.rows
    assert checkpoints(tmp_path / "whole") == [35, 40]

    # The pipe has room for twelve lines, so the run waits for the signal as it reports step 26.
    reader, writer = os.pipe()
    room = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1)
    os.write(writer, bytes(room - len("".join(outcome.stdout.splitlines(True)[:12]))))
    arguments = [BIN / "pintpot", *map(str, command(tiny, rows, tmp_path / "out", *options))]
    with subprocess.Popen(arguments, stdout=writer, stderr=subprocess.PIPE, text=True) as process:
        os.close(writer)
        log = tmp_path / "out/log.jsonl"
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") == 13):
            time.sleep(0.01)
        process.send_signal(stop)
        with open(reader, "rb") as output:
            output.read()
        message = process.communicate()[1]
    saved = 21 if stop == signal.SIGKILL else 26
    assert checkpoints(tmp_path / "out")[-1] == saved and not (tmp_path / "out/adapter_config.json").exists()
    if stop != signal.SIGKILL:
        assert process.returncode == 1 and "stopped after step 26 of 40" in message

    resumed = train(tiny, rows, tmp_path / "out", *options, "--resume", "--threads", 1).rows
    assert resumed == [report for report in whole if report["step"] > saved]
    assert weights(tmp_path / "out") == weights(tmp_path / "whole") and log_of(tmp_path / "out") == whole
    assert train(tiny, rows, tmp_path / "out", *options, "--resume").rows == []
    assert not list(tmp_path.rglob(".*"))


def test_resume_takes_only_the_same_run(tiny, tmp_path):
    out, options = tmp_path / "out", ["--lr-scheduler-type", "constant", "--max-steps", 2]
    assert "no folder" in train(tiny, ROWS, out, "--resume", status=2).stderr
    train(tiny, ROWS, out, *options)
    before = weights(out)
    assert "--resume" in train(tiny, ROWS, out, *options, status=2).stderr
    other = save_decoder(tmp_path / "other", rms_norm_eps=1e-3)
    for model, rows, more, cause in [
        (tiny, ROWS[::-1], [], "rows' tokens"),
        (tiny, ROWS, ["--learning-rate", 0.5], "--learning-rate was 0.0002, and is now 0.5"),
        (tiny, ROWS, ["--seed", 1], "--seed"),
        (tiny, ROWS, ["--lora-r", 4], "r was 16"),
        (other, ROWS, [], "the model"),
    ]:
        assert cause in train(model, rows, out, *options, *more, "--resume", status=2).stderr
    assert weights(out) == before

    longer = [*options[:3], 4]
    assert [report["step"] for report in train(tiny, ROWS, out, *longer, "--resume").rows] == [3, 4]
    train(tiny, ROWS, tmp_path / "whole", *longer)
    assert weights(out) == weights(tmp_path / "whole")

    (out / "checkpoint-4/optimizer.safetensors").write_bytes(b"short")
    assert "Remove that checkpoint" in train(tiny, ROWS, out, *longer, "--resume", status=2).stderr
    edit_json(out / "checkpoint-4/training_state.json", format_version=3)
    assert "format_version" in train(tiny, ROWS, out, *longer, "--resume", status=2).stderr


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(tiny, tmp_path):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(tiny, tmp_path / "damaged")
    tensors = load_file(folder / "model.safetensors")
    tensors["model.embed_tokens.weight"][1] = float("nan")
    save_file(tensors, folder / "model.safetensors")
    options = ["--no-shuffle", "--batch-size", 1, "--save-steps", 1]
    outcome = train(folder, [*ROWS[:3], [1, 5]], tmp_path / "out", *options, status=1)
    assert "loss of step 4 is not finite" in outcome.stderr and "checkpoint-3 is kept" in outcome.stderr
    assert len(outcome.rows) == 3 and checkpoints(tmp_path / "out") == [2, 3]
    assert len(scores(tmp_path / "out/checkpoint-3", ROWS[:1])[0]) == 8


def test_a_failed_write_loses_nothing(tiny, tmp_path):
    out, options = tmp_path / "out", ["--lr-scheduler-type", "constant", "--save-total-limit", 1, "--max-steps"]
    train(tiny, ROWS, out, *options, 2)
    before = weights(out)
    for mode in ["--resume", "--overwrite"]:
        limited = [
            "sh",
            "-c",
            'ulimit -f 64; exec "$@"',
            "sh",
            BIN / "pintpot",
            *map(str, command(tiny, ROWS, out, *options, 4, mode)),
        ]
        done = subprocess.run(limited, capture_output=True, text=True, timeout=120)
        assert done.returncode == 1 and "cannot write" in done.stderr
        assert checkpoints(out) == [2] and weights(out) == before and not list(tmp_path.rglob(".*"))
    train(tiny, ROWS, out, *options, 4, "--resume")
    assert checkpoints(out) == [4]


GOOD = '{"input_ids": [5, 6, 7]}\n'


@pytest.mark.parametrize(
    "content, options, message",
    [
        (GOOD * 2 + '{"input_ids": [5,\n', [], "line 3: within the record: not valid JSON"),
        (GOOD + '{"question": "a", "id": 1}', [], "found `question`, `id`"),
        (GOOD + '{"input_ids": [5, 6], "labels": [-100, -100]}', [], "line 2: no token is left to learn from"),
        ('{"input_ids": [5, 6, 7], "labels": [-100, -100, 7]}', ["--max-length", 2], "line 1: no token is left"),
        (
            '{"prompt": "a", "answer": "b"}',
            [],
            "line 1: no token is left to learn from: the prompt has no `completion`",
        ),
        (GOOD + '{"input_ids": [5, 301]}', [], "line 2: the token id 301"),
        (GOOD, ["--task", "dpo"], "line 1: --task dpo needs pairs"),
        ('{"chosen": [5, 6], "rejected": [5, 7]}', [], "use --task dpo or reward"),
        ("", [], "--data has no rows"),
        (GOOD, ["--val-size", 0.1], "leaves none of the 1 rows"),
        (GOOD, ["--target-modules", "q_proj,proj"], "`proj` matches nothing in this model, which has down_proj,"),
        (GOOD, ["--modules-to-save", "classifier"], "`classifier` matches nothing"),
        (GOOD, ["--lora-r", 0], "--lora-r must be from 1"),
        (GOOD, ["--learning-rate", "nan"], "--learning-rate must be from 0"),
        (GOOD, ["--eval-steps", 2], "needs rows to evaluate on"),
        (GOOD, ["--max-steps", 10**9, "--save-steps", 1, "--save-total-limit", 10**4], "of disk space"),
    ],
)
def test_bad_input_is_found_before_the_first_step(tiny, tmp_path, content, options, message):
    (tmp_path / "rows.jsonl").write_text(content)
    outcome = train(tiny, tmp_path / "rows.jsonl", tmp_path / "out", *options, status=2)
    assert message in outcome.stderr and outcome.stdout == ""
    assert [path.name for path in tmp_path.iterdir()] == ["rows.jsonl"]


def test_ctrl_c_saves_though_it_ends_the_pipes_reader(tiny, tmp_path):
    options = ["--max-steps", 100_000, "--logging-steps", 1]
    arguments = [BIN / "pintpot", *map(str, command(tiny, ROWS, tmp_path / "out", *options))]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        process.stdout.close()
    assert process.returncode == 1 and checkpoints(tmp_path / "out")


def test_ctrl_c_does_not_wait_for_the_end_of_a_pass(tmp_path):
    """The second step is one pass that is far longer than the pause."""
    model = save_decoder(tmp_path / "model", max_position_embeddings=10**5, num_hidden_layers=96)
    options = ["--max-length", 10**5, "--batch-size", 1, "--no-shuffle", "--logging-steps", 1, "--memory", "1GiB"]
    arguments = command(model, [[5, 6, 7], [5] * 20_000], tmp_path / "out", *options)
    with subprocess.Popen(
        [BIN / "pintpot", *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        time.sleep(0.1)
        run.send_signal(signal.SIGINT)
        assert b"stopped after step 1 of" in run.communicate()[1]
    assert checkpoints(tmp_path / "out") == [1]


def test_a_data_folder_is_not_taken_for_less_or_more_than_it_is(tiny, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    write_rows(data / "chats.jsonl", [{"input_ids": row} for row in ROWS])
    train(tiny, data, data / "lora", "--max-steps", 2)
    assert train(tiny, data, data / "lora", "--max-steps", 2, "--resume").rows == []
    write_rows(data / "eval.jsonl", [{"input_ids": [5, 6]}])
    assert "no split `train`" in train(tiny, data, tmp_path / "other", status=2).stderr


def test_overwriting_spares_the_config_file(tiny, tmp_path):
    config = tmp_path / "out/train.yaml"
    config.parent.mkdir()
    config.write_text("max_steps: 1\n")
    assert "holds the input" in train(tiny, ROWS, config.parent, "--config", config, "--overwrite", status=2).stderr
    assert config.exists()


def test_the_output_is_checked_first(tiny, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [5, 6]}])
    assert "cannot write in" in train(tiny, rows, rows / "out", status=2).stderr
    assert "holds the input" in train(tiny, rows, tmp_path, "--overwrite", status=2).stderr
    assert "holds the input" in train(tiny, rows, tiny, "--overwrite", status=2).stderr


def test_a_config_file_has_the_same_names(tiny, tmp_path):
    options = ["--lora-r", 4, "--target-modules", "q_proj,v_proj", "--use-rslora", "--batch-size", 2, "--epochs", 0.5]
    expected = train(tiny, ROWS, tmp_path / "a", *options, "--learning-rate", 1e-2).rows
    config = tmp_path / "job.yaml"
    config.write_text(
        f"model: {tiny}\ndata: {tmp_path}/a.jsonl\noutput_dir: {tmp_path}/b\nlora_r: 64\nlearning-rate: 1e-2\n"
        "target_modules: [q_proj, v_proj]\nuse_rslora: true\nno_shuffle: false\nper_device_train_batch_size: 2\n"
        "num_train_epochs: 0.5\nseed:\njson: yes\n"
    )
    assert pintpot("train", "--config", config, "--lora-r", 4).rows == expected
    assert weights(tmp_path / "a") == weights(tmp_path / "b")
    for text, message in [
        ("lora_r: 4\nlora_rank: 4", "line 2: `lora_rank`: train has no such option"),
        ("lora_r: many", "line 1: `lora_r`: --lora-r takes a whole number"),
        ("lora_r: [1, 2]", "takes one value"),
        ("raw: perhaps", "true or false"),
        ("epochs: 1\nnum_train_epochs: 2", "there twice"),
        ("a: [", "not valid YAML"),
    ]:
        config.write_text(text)
        assert message in pintpot("train", tiny, "--config", config, status=2).stderr


@pytest.mark.parametrize("precision", ["auto", "f32", "bf16", "int8"])
@pytest.mark.parametrize("family", ["llama", "qwen2", "gemma2", "gpt2", "qwen3_next", "gpt_oss"])
def test_scoring_and_training_give_a_token_the_same_bits(family, precision, tmp_path):
    model, out = tmp_path / "model", tmp_path / "out"
    model.mkdir()
    FAMILIES[family].save(model)
    tokens = random_ids([70])[0]
    # With one target, the loss is its log-probability.
    rows = [{"input_ids": tokens, "labels": [-100] * 69 + tokens[-1:]}]
    options = ["--precision", precision, "--lora-r", 5, "--lora-alpha", 7, "--learning-rate", 1e-2]
    taught = losses(model, rows, out, *options, "--max-steps", 3, "--save-steps", 2)
    for loss, folder in [(taught[0], model), (taught[2], out / "checkpoint-2")]:
        assert np.float32(loss) == -np.float32(scores(folder, [tokens], "--precision", precision)[0][-1])
    assert taught[2] != taught[0]
