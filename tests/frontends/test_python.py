"""The Python package's jobs, against the command line."""

import inspect
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import pandas
import pintpot
import pytest
import support
import tokenizer_builders
import torch
from PIL import Image
from python_support import PACKAGES
from support import MIB, answers, flags, on_rows, write_rows
from test_detect import PHOTOS, objects
from tiny_detr import save_detr, small_resnet
from tiny_models import edit_json, make_seq2seq, random_ids
from training_support import log_of, random_pairs, train, weights

IDS = random_ids([5, 40, 17, 3])
HELLO = [{"role": "user", "content": "Hello, wörld"}]


@pytest.fixture
def model(tiny):
    with pintpot.load(tiny) as model:
        yield model


@pytest.fixture
def talker(chatty):
    with pintpot.load(chatty) as model:
        yield model


@pytest.mark.parametrize(
    "options",
    [
        dict(temperature=0),
        dict(temperature=0.9, top_p=0.8, seed=3, repetition_penalty=1.2),
        dict(temperature=1, seed=3, num_return_sequences=3),
        dict(num_beams=3, num_return_sequences=2),
    ],
)
def test_tokens_are_the_commands_whatever_shares_the_batch(model, tiny, options):
    options = options | dict(max_new_tokens=12)
    expected = answers(tiny, IDS, *flags(**options))
    each = options.get("num_return_sequences", 1)

    def tokens(rows):
        return [answer.token_ids for answer in model.generate(rows, **options)]

    assert [ids for row in IDS for ids in tokens([row])] == expected
    assert tokens(IDS) == expected
    assert tokens(random_ids(range(1, 30), seed=1) + IDS)[29 * each :] == expected
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(tokens, [[row] for row in IDS]), []) == expected


def test_an_encoder_decoder_gives_the_commands_results(tmp_path):
    make_seq2seq("t5").save_pretrained(tmp_path)
    pairs = [{"input_ids": source, "labels": source[:4]} for source in random_ids([4, 30, 300, 9])]
    model = pintpot.load(tmp_path)
    assert [model.score(pair) for pair in pairs] == on_rows("score", tmp_path, pairs).rows
    expected = answers(tmp_path, IDS, "--max-new-tokens", 5)
    assert [model.generate(row, max_new_tokens=5).token_ids for row in IDS] == expected


def test_every_form_of_a_row_gives_the_same_answer(talker, chatty, tmp_path):
    text = HELLO[0]["content"]
    (expected,) = support.pintpot("run", chatty, text, "--json", "--max-new-tokens", 6).rows

    def answer(*rows, **options):
        return talker.generate(*rows, max_new_tokens=6, **options)

    for row in (text, HELLO, {"prompt": text}, {"messages": HELLO, "unused": object(), "missing": float("nan")}):
        assert answer(row) == expected
    assert answer(prompt=text) == expected
    for rows in (
        [text],
        [HELLO],
        (each for each in [text]),
        np.array([text]),
        datasets.Dataset.from_list([{"messages": HELLO}]),
        datasets.Dataset.from_list([{"prompt": text}]).to_iterable_dataset(),
        pandas.DataFrame({"prompt": [text], "the date": [pandas.Timestamp(0)]}),
        write_rows(tmp_path / "rows.jsonl", [{"prompt": text}]),
    ):
        assert answer(rows) == [expected]
    assert answer([{"whom": "wörld"}], prompt="Hello, {whom}") == [expected]
    assert answer([]) == []
    assert answer(text).text == "".join(talker.stream(HELLO, max_new_tokens=6)) != answer(text, raw=True).text
    assert json.loads(json.dumps(answer(text))) == pickle.loads(pickle.dumps(answer(text))) == expected


def test_token_ids_may_be_arrays_and_tensors(model):
    expected = model.score(IDS[0])
    assert model.score(np.array(IDS[0][::-1])[::-1]) == model.score(torch.tensor(IDS[0])) == expected
    assert (
        model.score(np.array([IDS[0]] * 2)) == model.score([{"input_ids": torch.tensor(IDS[0])}] * 2) == [expected] * 2
    )


def test_a_second_turn_reads_neither_weights_nor_prefix_again(talker):
    options = dict(max_new_tokens=4, speculate="off")
    chat = [{"role": "user", "content": "Tell me more. " * 30}]
    chat += [{"role": "assistant", "content": talker.generate(chat, **options).text}, *HELLO]
    first = talker.summary
    talker.tokenize("Counting tokens costs no cache")
    with pytest.raises(pintpot.InputError, match="vocabulary"):
        talker.generate([10**6], **options)
    for _ in talker.stream(HELLO, speculate="off", min_new_tokens=200):
        break
    second = talker.generate(chat, **options)
    assert first.reused_tokens == 0 and talker.summary.reused_tokens > first.prompt_tokens - 16
    assert talker.summary.read_bytes < first.read_bytes / 100
    assert second == pickle.loads(pickle.dumps(talker)).generate(chat, **options)


def test_a_model_can_be_called_while_its_stream_is_read(talker):
    pieces = [(piece, talker.tokenize("a").text) for piece in talker.stream("Hi", max_new_tokens=3)]
    assert "".join(piece for piece, _ in pieces) == talker.generate("Hi", max_new_tokens=3).text
    with pytest.raises(pintpot.InputError, match="inside its own job"):
        talker.score(talker.tokenize(text).token_ids for text in "ab")


def test_scores_are_the_commands_and_keep_the_weights(model, tiny, tmp_path):
    rows = random_ids([20, 9, 30, 400, 7])
    expected = on_rows("score", tiny, rows, "--stats", tmp_path / "stats").rows
    reads = []
    for row, scores in zip(rows, expected, strict=True):
        assert model.score(row) == scores
        reads.append(model.summary.read_bytes)
    assert max(reads[1], reads[2], reads[4]) < reads[0] / 10
    assert model.score(rows) == expected
    assert model.summary.perplexity == json.loads((tmp_path / "stats").read_text())["perplexity"]
    rounded = pintpot.load(tiny, quantize="nf4").score(rows, against=model)
    assert rounded == on_rows("score", tiny, rows, "--quantize", "nf4", "--against", tiny).rows
    assert rounded[0].kl_divergence > 0


def test_tokenize_inspect_and_plan(talker, chatty, tmp_path):
    assert [talker.tokenize("a ☕")] == support.pintpot("tokenize", chatty, "a ☕", "--json").rows
    ours, (theirs,) = talker.inspect(), support.pintpot("inspect", chatty, "--json").rows
    assert ours | {"minimum_memory_bytes": 0} == theirs | {"minimum_memory_bytes": 0} and "Family" in str(ours)
    plans = [
        talker.plan(),
        talker.plan("Hi", max_new_tokens=2),
        talker.plan(["Hi"], job="score", memory="200MiB"),
        talker.plan(["Hi"], job="train", lora_r=2),
        talker.plan(job="convert", output_dir=tmp_path / "new"),
    ]
    assert all(plan.minimum_memory_bytes <= plan.planned_memory_bytes + MIB < plan.budget_bytes for plan in plans)
    assert plans[2].budget_bytes == 200 * MIB and "Smallest budget" in str(plans[0]) and not os.listdir(tmp_path)


def test_train_and_merge_write_the_commands_bytes(model, tiny, tmp_path):
    options = dict(lora_r=4, per_device_train_batch_size=2, epochs=2, learning_rate=0.01)
    rows, held_out = [{"input_ids": ids} for ids in IDS], [{"input_ids": IDS[0]}]
    train(tiny, rows, tmp_path / "theirs", *flags(**options), "--eval-data", write_rows(tmp_path / "eval", held_out))
    heard = []
    data = datasets.Dataset.from_list(rows)
    tuned = model.train(data, output_dir=tmp_path / "ours", eval_data=held_out, on_report=heard.append, **options)
    assert weights(tmp_path / "ours") == weights(tmp_path / "theirs")
    assert heard == tuned.history == log_of(tmp_path / "theirs") and heard[-1].eval_loss and not heard[0].eval_loss
    assert tuned.score(IDS) == on_rows("score", tmp_path / "theirs", IDS).rows != model.score(IDS)
    assert model.preview(str(tmp_path / "theirs.jsonl"), 1)[0].token_ids[:4] == IDS[0][:4]

    model.close()
    for job, options in (("merge", {}), ("quantize", dict(to="nf4")), ("convert", dict(dtype="float16"))):
        support.pintpot(job, tmp_path / "theirs", "-o", tmp_path / f"their {job}", *flags(**options))
        folders = getattr(tuned, job)(tmp_path / job, **options), tmp_path / f"their {job}"
        assert len({(folder / "model.safetensors").read_bytes() for folder in folders}) == 1
    with pytest.raises(pintpot.InputError, match="closed"):
        model.score(IDS)


def test_a_reward_model_gives_scores(model, tmp_path):
    rewarder = model.train(random_pairs(4), tmp_path / "reward", task="reward", max_steps=1)
    assert [each.score for each in rewarder.score(IDS)] == [
        row["score"] for row in on_rows("score", tmp_path / "reward", IDS).rows
    ]


def test_an_exception_from_on_report_saves_the_run(model, tmp_path):
    def stop(report):
        if report.step == 2:
            raise KeyboardInterrupt

    options = dict(batch_size=1, max_steps=4)
    with pytest.raises(KeyboardInterrupt), pytest.warns(pintpot.Note, match="after step 2 of 4.*`resume`"):
        model.train(IDS, tmp_path / "stopped", on_report=stop, **options)
    assert [each.step for each in model.train(IDS, tmp_path / "stopped", resume=True, **options).history] == [3, 4]
    model.train(IDS, tmp_path / "whole", **options)
    assert weights(tmp_path / "stopped") == weights(tmp_path / "whole")


def test_detect_takes_every_form_of_an_image(tmp_path):
    detr = save_detr(tmp_path / "detr", **small_resnet())
    photo = Image.open(PHOTOS / "coffee.png").crop((100, 50, 421, 263))
    (tmp_path / "photos").mkdir()
    photo.save(path := tmp_path / "photos/photo.png")
    (expected,) = objects(detr, path)
    model, pixels = pintpot.load(detr), np.array(photo)

    found = model.detect(pixels, threshold=0)
    assert found == expected and found[0].box.xmax == expected[0]["box"]["xmax"] and found.width == 321
    first_read = model.summary.read_bytes
    turned = photo.transpose(Image.Transpose.ROTATE_180)
    turned.getexif()[0x112] = 3
    images = [
        photo.convert("RGBA"),
        turned,
        np.array(photo.convert("RGBA")),
        np.asfortranarray(pixels),
        pixels[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
        np.pad(pixels.repeat(2, 1), ((3, 0), (0, 0), (0, 0)))[3:, ::2],
        torch.from_numpy(pixels.transpose(2, 0, 1).copy()).permute(1, 2, 0),
    ]
    for image in images:
        assert model.detect(image, threshold=0) == expected
        assert model.summary.read_bytes < first_read / 10
    assert model.detect(iter([path, *images]), threshold=0) == [expected] * 8
    assert model.detect(np.stack([pixels] * 2), threshold=0, draw=tmp_path / "drawn") == [expected] * 2
    assert model.detect(path.parent, threshold=0) == [expected] and len(os.listdir(tmp_path / "drawn")) == 2
    grey = photo.convert("L")
    assert model.detect(np.array(grey), threshold=0) == model.detect(grey, threshold=0) != expected

    huge = np.broadcast_to(np.uint8(0), (10**6, 10**6, 3))
    for bad in (pixels / 255, pixels.transpose(2, 0, 1), pixels[:0], huge, b"bytes", 3, None, "absent.png", [[1]]):
        with pytest.raises(pintpot.InputError):
            model.detect(bad)
    assert model.detect(pixels, threshold=0) == expected


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


BAD_CALLS = {
    "did you mean `max_new_tokens`": lambda m: m.generate(IDS, max_tokens=3),
    "`top_k` takes a whole number, not 1.5": lambda m: m.generate(IDS, top_k=1.5),
    "`seed` takes a whole number": lambda m: m.generate(IDS, seed=2**64),
    "`top_p` must be from 0 to 1, not nan": lambda m: m.generate(IDS, top_p=float("nan")),
    "`threads` must be from 1": lambda m: m.generate(IDS, threads=-1),
    "`raw` takes True or False": lambda m: m.generate(IDS, raw="no"),
    "`memory`": lambda m: m.score(IDS, memory=-1),
    "not NoneType": lambda m: m.generate(None),
    "row 2: a row is text": lambda m: m.score([IDS[0], 3.5]),
    "row 1: .*outside the model's vocabulary": lambda m: m.score([1, 10**6]),
    "row 1: .*surrogate": lambda m: m.score("\ud800"),
    "row 1: .*deeper": lambda m: m.score({"input_ids": nested(200)}),
    "row 1: .*recursion": lambda m: m.score({"input_ids": nested(100_000)}),
    "row 1: the record is over the limit": lambda m: m.score("a" * 17 * MIB),
    "more than the context": lambda m: m.generate([5] * 600),
    "no tokenizer": lambda m: list(m.stream("text")),
    "takes one row": lambda m: m.stream(IDS),
    "splits train": lambda m: m.score(datasets.DatasetDict(train=datasets.Dataset.from_list([]))),
    "two of its names": lambda m: m.train(IDS, "unmade", epochs=1, num_train_epochs=2),
    "`output_dir` takes a path": lambda m: m.convert("a\0b"),
    "`eval_split` is for a folder": lambda m: m.train(IDS, "unmade", eval_split="test"),
    "is no adapter": lambda m: m.merge("unmade"),
    "needs `to`": lambda m: m.quantize("unmade"),
    "no job 'serve'": lambda m: m.plan(job="serve"),
    "llama": lambda m: m.detect(np.zeros((9, 9, 3), np.uint8)),
    "\ufffd": lambda m: pintpot.load("/absent/\udcff"),
}


def test_bad_arguments_are_named_and_the_model_goes_on(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = model.generate(IDS[0], max_new_tokens=3)
    for message, call in BAD_CALLS.items():
        with pytest.raises(pintpot.InputError, match=message):
            call(model)
        assert model.generate(IDS[0], max_new_tokens=3) == expected
    with pytest.raises(ZeroDivisionError):
        model.score([1 // count] for count in (1, 0))
    with pytest.raises(pintpot.BudgetError, match='Use memory="') as refusal:
        model.generate(IDS, memory="1MiB")
    assert pickle.loads(pickle.dumps(refusal.value)).minimum_memory_bytes > MIB and not os.listdir()


@pytest.mark.parametrize("job", ["generate", "score"])
def test_a_call_uses_the_files_as_they_are_now(job, tiny, tmp_path):
    def result(model):
        return model.generate(IDS[0], max_new_tokens=12) if job == "generate" else model.score(IDS[0])

    folder = shutil.copytree(tiny, tmp_path / "base")
    pintpot.load(folder).train(IDS, tmp_path / "lora", max_steps=1)
    kept = pintpot.load(tmp_path / "lora")
    results = [result(kept)]
    for change in [
        lambda: pintpot.load(folder).train(IDS, tmp_path / "lora", max_steps=3, learning_rate=0.1, overwrite=True),
        lambda: edit_json(folder / "config.json", rms_norm_eps=10.0),
    ]:
        change()
        results.append(result(kept))
        assert results[-1] == result(pintpot.load(tmp_path / "lora")) != results[-2]


def test_a_source_language_lasts_for_one_call(tmp_path):
    tokenizer_builders.nllb_published(tmp_path)
    with pintpot.load(tmp_path) as model:
        usual = model.tokenize("Hello")
        assert model.tokenize("Hello", src_lang="fra_Latn") != usual == model.tokenize("Hello")
        model.plan("Hello", job="tokenize", src_lang="fra_Latn")
        assert model.tokenize("Hello") == usual


def test_a_model_outlives_a_change_of_folder(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny.parent)
    model = pintpot.load(tiny.name)
    monkeypatch.chdir(tmp_path)
    assert model.inspect().family == "llama"


@pytest.mark.parametrize(
    "command, method",
    [("run", "generate"), *((name, name) for name in ("score", "train", "detect", "merge", "quantize"))],
)
def test_every_flag_is_a_documented_keyword(command, method):
    functions = (pintpot.load, getattr(pintpot.Model, method))
    keywords = {name for function in functions for name in inspect.signature(function).parameters}
    options = re.findall(r"^\s+(?:-\w,\s+)?--([a-z0-9-]+)", support.pintpot(command, "--help").stdout, re.MULTILINE)
    own = {"help", "plan", "json", "stats", "input", "config", "preview", "no_stdin"}
    assert len(options) > 10 and {name.replace("-", "_") for name in options} - own <= keywords
    assert "threads: Compute threads" in functions[1].__doc__


@pytest.mark.full
def test_the_stubs_type_a_users_program(tmp_path):
    (tmp_path / "program.py").write_text(
        "import pintpot\n"
        "model = pintpot.load('m', memory=2**30)\n"
        "text: str = model.generate('Hi', top_k=3).text\n"
        "many: list[pintpot.Generation] = model.generate(['a', 'b'], stop=['.'])\n"
        "edge: int = model.train([{'text': 'a'}], 'out', lora_r=4).detect('a.png')[0].box.xmin\n"
        "model.train('data', 'out', lora_r='4')\n"
        "model.merge('out', top_k=3)\n"
    )
    shutil.copytree(PACKAGES / "pintpot", tmp_path / "pintpot", ignore=shutil.ignore_patterns("*.so"))
    check = [sys.executable, "-m", "mypy", "--strict", "--no-site-packages", "--ignore-missing-imports", "program.py"]
    output = subprocess.run(check, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"^(\S+): error", output, re.MULTILINE) == ["program.py:6", "program.py:7"], output
