"""Models, adapters and data sets named by a URL, in a subfolder, or among the checkpoints of a stopped run."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
from checkpoint_support import byte_tensors, read, refusal
from gguf_files import make_model, write_gguf
from stand_in_hub import Reply, files_in, stand_in
from support import on_rows, pintpot, run, scores
from tiny_models import edit_json, random_ids, save_decoder
from training_support import train

ROWS = random_ids([9, 4])
SITE = "https://huggingface.co"


@pytest.fixture
def hub(tmp_path):
    with stand_in(tmp_path / "home") as hub:
        yield hub


def downloaded(hub, pattern):
    return sorted(str(path).split("/snapshots/")[1][41:] for path in Path(hub.env["HOME"]).rglob(pattern))


@pytest.fixture
def labelled(hub):
    """Each set of weights has one tensor, whose name says where it lies."""
    for revision in ("main", "v2", "refs/pr/7", "team/next"):
        places = ("model", "other", "sub/model", "sub/deep er/model")
        files = {f"{place}.safetensors": byte_tensors(**{f"{revision} {place}": b"1"}) for place in places}
        hub.publish("maker/tiny", files | {"config.json": b"{}", "sub/config.json": b"{}"}, revision)
    return hub


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        (f"{SITE}/maker/tiny", "main model"),
        ("hf.co/maker/tiny", "main model"),
        ("huggingface.co/maker/tiny/", "main model"),
        ("http://www.huggingface.co/maker/tiny?library=transformers#usage", "main model"),
        (f"{SITE}/maker/tiny.git", "main model"),
        ("ENDPOINT/maker/tiny/tree/v2", "v2 model"),
        (f"{SITE}/maker/tiny/tree/refs%2Fpr%2F7", "refs/pr/7 model"),
        (f"{SITE}/maker/tiny/tree/refs/pr/7/sub", "refs/pr/7 sub/model"),
        (f"{SITE}/maker/tiny/tree/team%2Fnext/sub/deep%20er", "team/next sub/deep er/model"),
        (f"{SITE}/maker/tiny/blob/v2/other.safetensors", "v2 other"),
        (f"{SITE}/maker/tiny/resolve/main/sub/model.safetensors?download=true", "main sub/model"),
        (f"{SITE}/maker/tiny/blob/main/sub/config.json", "main sub/model"),
        (f"{SITE}/maker/tiny?show_file_info=other.safetensors", "main other"),
        ("hf.co/maker/tiny/sub", "main sub/model"),
        ("hf://maker/tiny@v2/sub", "v2 sub/model"),
        ("hf://maker/tiny/other.safetensors", "main other"),
    ],
)
def test_a_url_names_a_revision_and_a_folder_or_file(labelled, name, tensor):
    assert read(name.replace("ENDPOINT", labelled.url), env=labelled.env)["tensors"][0][0] == tensor


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([f"{SITE}/maker/absent"], "was not found"),
        ([f"{SITE}/"], "is not the address of a model"),
        ([f"{SITE}/spaces/maker/tiny"], "is not the address of a model"),
        ([f"{SITE}/maker/tiny/tree/main/%2E%2E/up"], "is not the address of a model"),
        ([f"{SITE}/datasets/maker/tiny"], "is a data set, not a model"),
        (["https://models.invalid/maker/tiny"], "is not on the Hub"),
        ([f"{SITE}/maker/tiny/tree/v2", "--revision", "main"], "names the revision v2"),
        (["maker/tiny", "--subfolder", "absent"], "no subfolder absent with files in it. There are weights in sub,"),
        (["maker/tiny", "--subfolder", "../up"], "is not a folder inside"),
        ([f"{SITE}/maker/tiny/blob/main/other.safetensors", "--subfolder", "sub"], "is a file"),
    ],
)
def test_a_wrong_address_is_refused(labelled, arguments, message):
    assert message in pintpot("inspect", *arguments, status=2, env=labelled.env).stderr


def test_the_parts_of_a_gguf_model_are_found_in_their_subfolder(hub, tmp_path):
    folder = tmp_path / "repository"
    for index, name in enumerate(["Q4_K_M/tiny-Q4_K_M", "tiny-Q6_K/tiny", "tiny-Q2_K"]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        model = make_model(intermediate_size=64 + 32 * index)
        write_gguf(folder / f"{name}.gguf", model, **({"split_max_tensors": 8} if "/" in name else {}))
    (folder / "Q4_K_M/mmproj-Q4_K_M.gguf").write_text("not the model")
    hub.publish("maker/tiny-GGUF", files_in(folder))
    first = "Q4_K_M/tiny-Q4_K_M-00001-of-00003.gguf"
    expected = scores(folder / first, ROWS)

    for name in ("maker/tiny-GGUF:Q4_K_M", "hf.co/maker/tiny-GGUF:q4_k_m", f"{folder}:Q4_K_M"):
        assert scores(name, ROWS, env=hub.env) == expected
    for page in ("tree/main/Q4_K_M", f"blob/main/{first}"):
        assert scores(f"{SITE}/maker/tiny-GGUF/{page}", ROWS, env=hub.env) == expected
    assert downloaded(hub, "*.gguf") == [first.replace("1-of", f"{part}-of") for part in (1, 2, 3)]
    offline = on_rows("score", "maker/tiny-GGUF:Q4_K_M", ROWS, env=hub.env | {"HF_HUB_OFFLINE": "1"})
    assert [row["logprobs"] for row in offline.rows] == expected and offline.stderr == ""

    assert scores("maker/tiny-GGUF:Q6_K", ROWS, env=hub.env) == scores(folder / "tiny-Q6_K", ROWS) != expected
    assert first in refusal("maker/tiny-GGUF:Q8_0", env=hub.env)

    with contextlib.chdir(tmp_path):
        train("repository:Q4_K_M", ROWS, tmp_path / "lora", "--max-steps", 1)
    assert scores(tmp_path / "lora", ROWS) == scores(tmp_path / "lora", ROWS, "--base", folder / first)


@pytest.fixture(scope="module")
def finished(tiny, tmp_path_factory):
    """A run with checkpoint-5 and checkpoint-10, which sort the other way as text, and a later adapter."""
    folder = tmp_path_factory.mktemp("run") / "lora"
    train(tiny, ROWS, folder, "--max-steps", 12, "--save-steps", 5, "--save-total-limit", 3, "--learning-rate", 1e-2)
    shutil.rmtree(folder / "checkpoint-12", ignore_errors=True)
    return folder


def test_an_adapter_in_a_subfolder(hub, tiny, finished):
    hub.publish("maker/lora", files_in(finished))
    expected = scores(finished / "checkpoint-5", ROWS)
    assert expected != scores(finished, ROWS)
    for name in (finished, "maker/lora"):
        assert scores(name, ROWS, "--subfolder", "checkpoint-5/", env=hub.env) == expected
    assert scores(tiny, ROWS, "--adapter", f"{SITE}/maker/lora/tree/main/checkpoint-5", env=hub.env) == expected
    assert downloaded(hub, "*.safetensors") == ["checkpoint-5/adapter_model.safetensors"]
    assert scores("maker/lora", ROWS, "--subfolder", "checkpoint-5", env=hub.env | {"HF_HUB_OFFLINE": "1"}) == expected


def test_python_takes_a_subfolder(finished):
    import pintpot as package

    with package.load(finished, subfolder="checkpoint-5", quiet=True) as model:
        ours = model.score({"input_ids": ROWS[0]})["logprobs"]
    assert ours == pytest.approx(scores(finished / "checkpoint-5", ROWS)[0])


@pytest.mark.parametrize("left", [[], ["adapter_config.json"]], ids=["ours", "settings saved first"])
def test_a_stopped_run_stands_for_its_latest_checkpoint(hub, tiny, finished, tmp_path, left):
    stopped = shutil.copytree(finished, tmp_path / "stopped")
    for path in stopped.iterdir():
        if path.is_file() and path.name not in ["log.jsonl", *left]:
            path.unlink()
    (stopped / "checkpoint-15").mkdir()
    hub.publish("maker/stopped", files_in(stopped))
    expected = scores(finished / "checkpoint-10", ROWS)
    for name in (stopped, "maker/stopped"):
        assert scores(name, ROWS, env=hub.env) == scores(tiny, ROWS, "--adapter", name, env=hub.env) == expected
        assert "using the latest, checkpoint-10" in pintpot("inspect", name, env=hub.env).stderr


def test_a_finished_run_is_not_taken_for_a_stopped_one_offline(hub, finished):
    hub.publish("maker/lora", files_in(finished))
    scores("maker/lora", ROWS, "--subfolder", "checkpoint-5", env=hub.env)
    assert (
        "partly in the cache"
        in pintpot("inspect", "maker/lora", status=2, env=hub.env | {"HF_HUB_OFFLINE": "1"}).stderr
    )


def test_offline_a_job_is_refused_only_for_a_file_that_it_needs(hub, chatty, tmp_path):
    unused = ["special_tokens_map.json", "added_tokens.json", "preprocessor_config.json", "all_results.json"]
    hub.publish("maker/chatty", files_in(chatty) | dict.fromkeys(unused, b"{}"))
    pintpot("run", "maker/chatty", "Hi", "--max-new-tokens", 1, env=hub.env)
    offline = hub.env | {"HF_HUB_OFFLINE": "1"}
    train("maker/chatty", ROWS, tmp_path / "lora", "--max-steps", 1, "--num-processes", 2, env=offline)
    merge = ["merge", tmp_path / "lora", "-o", merged := tmp_path / "merged"]
    assert "preprocessor_config.json is not in the cache" in pintpot(*merge, status=2, env=offline).stderr
    assert not merged.exists()
    pintpot(*merge, env=hub.env)
    whole = files_in(merged)
    pintpot(*merge, "--overwrite", env=offline)
    assert files_in(merged) == whole and "preprocessor_config.json" in whole

    next(tmp_path.glob("home/**/generation_config.json")).unlink()
    refused = pintpot("convert", "maker/chatty", "-o", tmp_path / "converted", status=2, env=offline)
    assert "generation_config.json is not in the cache" in refused.stderr


def test_offline_no_file_of_a_model_is_left_out_unnoticed(hub, tiny, tmp_path):
    config = json.loads((tiny / "config.json").read_text()) | {"auto_map": {"AutoModel": "modeling_own.Own"}}
    hub.publish("maker/tiny", files_in(tiny) | {"LICENSE": b"Free"})
    hub.publish("maker/own", files_in(tiny) | {"config.json": json.dumps(config).encode(), "modeling_own.py": b""})
    for name in ("maker/tiny", "maker/own"):
        on_rows("run", name, ROWS, "--max-new-tokens", 1, env=hub.env)
    offline = hub.env | {"HF_HUB_OFFLINE": "1"}
    assert "without maker/tiny/LICENSE" in pintpot("convert", "maker/tiny", "-o", tmp_path / "a", env=offline).stderr
    refused = pintpot("convert", "maker/own", "-o", tmp_path / "b", status=2, env=offline)
    assert "modeling_own.py is not in the cache" in refused.stderr
    train("maker/own", ROWS, tmp_path / "lora", "--max-steps", 1, env=offline)


def test_serve_takes_an_adapters_url_with_a_query(hub, tiny, finished):
    hub.publish("maker/lora", files_in(finished))
    for adapter in (f"{SITE}/maker/lora?library=peft", f"own={SITE}/maker/lora?library=peft"):
        pintpot("serve", tiny, "--adapter", adapter, "--plan", env=hub.env)


def test_an_adapter_remembers_which_part_of_a_repository_its_base_is(hub, tiny, tmp_path):
    other = save_decoder(tmp_path / "other", intermediate_size=96)
    hub.publish("maker/tiny", files_in(tiny) | files_in(other, "other/"), "v2")
    for index, (base, where, recorded) in enumerate(
        [
            (tiny, [f"{SITE}/maker/tiny/tree/v2"], "maker/tiny"),
            (other, ["maker/tiny", "--revision", "v2", "--subfolder", "other"], f"{SITE}/maker/tiny/tree/v2/other"),
        ]
    ):
        lora = tmp_path / f"lora-{index}"
        train(where[0], ROWS, lora, *where[1:], "--max-steps", 1, env=hub.env)
        settings = json.loads((lora / "adapter_config.json").read_text())
        assert (settings["base_model_name_or_path"], settings["revision"]) == (recorded, "v2")
        assert "base_model: maker/tiny\n" in (lora / "README.md").read_text().replace('"', "")
        assert scores(lora, ROWS, env=hub.env) == scores(lora, ROWS, "--base", base)

    train(tmp_path, ROWS, lora := tmp_path.with_name(tmp_path.name + "-lora"), "--subfolder", "other", "--max-steps", 1)
    assert json.loads((lora / "adapter_config.json").read_text())["base_model_name_or_path"] == str(other)
    expected = scores(lora, ROWS)
    edit_json(lora / "adapter_config.json", base_model_name_or_path="hf.co/maker/tiny/tree/v2/other")
    assert scores(lora, ROWS, env=hub.env) == expected


def test_a_model_that_lies_only_in_subfolders_is_refused_with_their_names(tiny, tmp_path):
    for name in ("small", "large"):
        shutil.copytree(tiny, tmp_path / name)
    assert "weights in large, small: choose with --subfolder" in on_rows("score", tmp_path, ROWS, status=2).stderr


def test_a_data_set_by_its_url(hub):
    def publish(revision, **files):
        rows = {f"{name}.jsonl": json.dumps({"text": text}).encode() for name, text in files.items()}
        hub.publish("datasets/maker/talks", rows, revision)

    publish("main", train="a", test="b")
    publish("v2", **{"en/train": "c", "en/test": "d", "de/train": "e"})
    for name, text in {
        f"{SITE}/datasets/maker/talks": "a",
        "hf.co/datasets/maker/talks/viewer/default/test?row=0": "b",
        f"{SITE}/datasets/maker/talks/tree/v2/en": "c",
        f"{SITE}/datasets/maker/talks/resolve/v2/en/test.jsonl?download=true": "d",
        "hf://datasets/maker/talks@v2/de/train.jsonl": "e",
    }.items():
        assert run("rows_probe", "print", name, env=hub.env).rows == [{"text": text}]
    missing = run("rows_probe", "print", "hf://datasets/maker/talks/absent.csv", status=2, env=hub.env)
    assert "absent.csv is missing" in missing.stderr


def test_a_data_set_is_not_read_in_part_when_its_listing_fails(hub, tiny):
    hub.publish("datasets/maker/talks", {f"train-{part}.jsonl": b'{"text": "%d"}' % part for part in (1, 2)})
    run("rows_probe", "print", "hf://datasets/maker/talks/train-1.jsonl", env=hub.env)
    hub.tamper = lambda request, _: Reply(503, {"Retry-After": 0}) if "/tree/" in request.path else None
    assert "cannot list the files" in pintpot("score", tiny, "--input", "maker/talks", status=1, env=hub.env).stderr


def test_offline_a_data_set_with_no_listing_is_refused(hub, tiny):
    hub.publish("datasets/maker/talks", {f"train-{part}.jsonl": b'{"input_ids": [5, %d]}' % part for part in (1, 2)})
    pintpot("score", tiny, "--input", "hf://datasets/maker/talks/train-1.jsonl", env=hub.env)
    error = pintpot("score", tiny, "--input", "maker/talks", status=2, env=hub.env | {"HF_HUB_OFFLINE": "1"}).stderr
    assert "no list of its files" in error
    assert len(pintpot("score", tiny, "--input", error.split()[-1], "--json").rows) == 1
