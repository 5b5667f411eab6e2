"""--push-to-hub, with the real huggingface_hub. The Hub is a stand-in on loopback, which takes large files by LFS."""

import base64
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from python_support import told
from stand_in_hub import TOKEN, Handler, Reply, Server, is_large
from support import pintpot, write_rows
from tiny_models import random_ids

ROLES = {TOKEN: "write", "hf_reader": "read"}


def as_json(value, status=200):
    return Reply(status, {"Content-Type": "application/json"}, json.dumps(value).encode())


class WritingHandler(Handler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.hub.reply(self.command, urlsplit(self.path).path, self.headers, body)
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_POST = do_PUT = answer


class WritableHub:
    """Its one user is `me`."""

    def __init__(self):
        self.repositories, self.large_files, self.takes_commits = {}, {}, True
        self.server = Server(self, None)
        self.server.RequestHandlerClass = WritingHandler

    def reply(self, method, path, headers, body):
        if method == "PUT":
            self.large_files[hashlib.sha256(body).hexdigest()] = body
            return Reply(200)
        role = ROLES.get(headers.get("Authorization", "").removeprefix("Bearer "))
        if role is None:
            return as_json({"error": "Invalid credentials"}, 401)
        if path == "/api/whoami-v2":
            return as_json({"name": "me", "auth": {"accessToken": {"role": role}}})
        if path == "/api/validate-yaml":
            return as_json({})
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        if path.endswith("/objects/batch"):
            action = {"upload": {"href": f"{self.server.url}/large"}}
            return as_json({"objects": [each | {"actions": action} for each in json.loads(body)["objects"]]})
        owner, name, *route = path.removeprefix("/api/models")[1:].split("/")
        if not (repository := self.repositories.get(f"{owner}/{name}")):
            return as_json({"error": "Repository not found"}, 404)
        match route:
            case []:
                return as_json({"id": f"{owner}/{name}", "private": repository.private})
            case ["auth-check", "write"] if owner == "me":
                return as_json({})
            case ["tree", "main"]:
                return as_json([{"type": "file", "path": file, "size": 1, "oid": "0"} for file in repository.files])
            case ["resolve", "main", file]:
                return Reply(200, body=repository.files[file])
            case ["preupload", "main"]:
                modes = {
                    each["path"]: "lfs" if is_large(each["path"]) else "regular" for each in json.loads(body)["files"]
                }
                return as_json(
                    {"files": [dict(path=path, uploadMode=modes[path], shouldIgnore=False) for path in modes]}
                )
            case ["commit", "main"] if self.takes_commits:
                self.commit(repository.files, map(json.loads, body.splitlines()))
                return as_json(
                    {"commitOid": "1" * 40, "commitUrl": f"{self.server.url}/{owner}/{name}/commit/{'1' * 40}"}
                )
        return as_json({"error": "Forbidden"}, 403)

    def create(self, request):
        name = f"{request['organization']}/{request['name']}"
        answer = {"url": f"{self.server.url}/{name}"}
        if name in self.repositories:
            return as_json(answer, 409)
        if request["organization"] != "me":
            return as_json({"error": "You may not create a model under that name"}, 403)
        is_private = request.get("private") or request.get("visibility") == "private"
        self.repositories[name] = SimpleNamespace(private=is_private, files={})
        return as_json(answer)

    def commit(self, files, changes):
        for change in changes:
            kind, file = change["key"], change["value"]
            if kind == "deletedFile":
                del files[file["path"]]
            elif kind != "header":
                files[file["path"]] = (
                    base64.b64decode(file["content"]) if kind == "file" else self.large_files[file["oid"]]
                )


@pytest.fixture
def hub(tmp_path):
    hub = WritableHub()
    hub.env = {
        "HF_ENDPOINT": hub.server.url,
        "HF_TOKEN": TOKEN,
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        # PINTPOT_HUB_PYTHON names a python3 with another version of huggingface_hub.
        "PATH": str(Path(os.environ.get("PINTPOT_HUB_PYTHON", sys.executable)).parent),
    }
    yield hub
    hub.server.shutdown()
    hub.server.server_close()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_train_merge_and_quantize_push_what_they_wrote(hub, tiny, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": ids} for ids in random_ids([5, 9])])
    lora, merged, rounded = (tmp_path / name for name in ("lora", "merged", "rounded"))
    (tmp_path / "run.yaml").write_text("push_to_hub: true\nmax_steps: 1\n")
    trained = pintpot("train", tiny, "--data", rows, "-o", f"{lora}/", "--config", tmp_path / "run.yaml", env=hub.env)
    assert f"pushed to {hub.server.url}/me/lora" in trained.stderr and (lora / "checkpoint-1").exists()
    assert vars(hub.repositories["me/lora"]) == dict(private=True, files=files_in(lora))

    pushed = pintpot("merge", lora, "-o", merged, "--push-to-hub", "me/whole", "--quiet", env=hub.env)
    assert vars(hub.repositories["me/whole"]) == dict(private=True, files=files_in(merged)) and pushed.stderr == ""

    # Shards take the place of the one file, and what is not ours stays.
    hub.repositories["me/whole"].files["NOTES"] = b"Mine"
    options = ["--to", "nf4", "--max-shard-size", "100KB", "--hub-model-id", "whole", "--push-to-hub"]
    pintpot("quantize", merged, "-o", rounded, *options, env=hub.env)
    assert hub.repositories["me/whole"].files == files_in(rounded) | {"NOTES": b"Mine"}
    assert "model.safetensors" not in files_in(rounded)


def test_a_push_sends_and_replaces_only_the_jobs_own_files(hub, tiny, tmp_path):
    base, out = shutil.copytree(tiny, tmp_path / "base"), tmp_path / "out"
    out.mkdir()
    for folder in (base, out):
        (folder / "service_account.json").write_text("{}")
    (base / "LICENSE").write_text("The base's")
    (base / "NOTICE").write_text("The base's")
    theirs = {"model_ema.safetensors": b"Mine", "README.md": b"My card", "LICENSE": b"My terms"}
    hub.repositories["me/out"] = SimpleNamespace(private=True, files=dict(theirs))
    pushed = pintpot("convert", base, "-o", out, "--overwrite", "--push-to-hub", "hf.co/me/out/tree/main", env=hub.env)
    files = hub.repositories["me/out"].files
    assert set(files) == {*theirs, "NOTICE", *files_in(tiny)} and theirs.items() <= files.items()
    assert "keeps its own LICENSE" in pushed.stderr


@pytest.mark.full
def test_a_push_replaces_an_earlier_one_but_no_edited_card(hub, tiny, chatty, tmp_path):
    rows, out = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [5, 6]}]), tmp_path / "lora"
    job = ["--data", rows, "-o", out, "--overwrite", "--push-to-hub", "--max-steps"]
    pintpot("train", chatty, *job, 1, env=hub.env)
    pintpot("train", tiny, *job, 2, env=hub.env)
    files = hub.repositories["me/lora"].files
    assert files == files_in(out) and "tokenizer.json" not in files
    files["README.md"] = edited = files["README.md"].replace(b"A LoRA", b"My own")
    assert "keeps its own README.md" in pintpot("train", tiny, *job, 1, env=hub.env).stderr
    assert files == files_in(out) | {"README.md": edited}
    pintpot("convert", chatty, "-o", tmp_path / "m.gguf", "--push-to-hub", env=hub.env)
    assert set(hub.repositories["me/m"].files) == {"m.gguf", "m.Modelfile"}


@pytest.mark.full
def test_a_push_never_spoils_another_kind_of_file(hub, tiny, smol, tmp_path):
    model, adapter = {"config.json": b"{}", "model.safetensors": b"Mine"}, {"adapter_config.json": b"{}"}
    hub.repositories = {
        id: SimpleNamespace(private=True, files=dict(files))
        for id, files in [("me/model", model), ("me/lora", adapter)]
    }
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [5, 6]}])
    out = ["-o", tmp_path / "out", "--push-to-hub"]
    assert "whole model" in pintpot("train", tiny, "--data", rows, *out, "model", status=2, env=hub.env).stderr
    assert "holds an adapter" in pintpot("convert", tiny, *out, "lora", status=2, env=hub.env).stderr
    pintpot("convert", smol, "--format", "gguf", "--to", "q8_0", *out, "model", env=hub.env)
    assert hub.repositories["me/model"].files == model | files_in(tmp_path / "out")


@pytest.mark.full
def test_python_pushes_too(hub, tiny, tmp_path):
    code = """
    os.chdir(sys.argv[2])
    tuned = pintpot.load(sys.argv[1]).train([[5, 6]], "lora", max_steps=1, push_to_hub=True)
    tuned.merge("merged", push_to_hub="open", hub_private_repo=False)
    tell(tuned.summary.hub_url)
    os.environ["HF_TOKEN"] = "hf_wrong"
    try:
        tuned.quantize("rounded", to="int8", push_to_hub=True)
    except pintpot.InputError as error:
        tell(str(error))
    """
    (tmp_path / "typing.py").write_text("raise SystemExit('code from the working folder was run')")
    (url,), (refusal,) = told(code, tiny, tmp_path, env=hub.env | {"PATH": ""})
    assert (
        url == f"{hub.server.url}/me/open" and "Invalid user token" in refusal and not (tmp_path / "rounded").exists()
    )
    assert vars(hub.repositories["me/lora"]) == dict(private=True, files=files_in(tmp_path / "lora"))
    assert vars(hub.repositories["me/open"]) == dict(private=False, files=files_in(tmp_path / "merged"))


@pytest.mark.parametrize(
    "name, env, message",
    [
        pytest.param("new", {"HF_TOKEN": ""}, "Token is required", marks=pytest.mark.full),
        ("new", {"HF_TOKEN": "hf_reader"}, "may only read"),
        ("new", {"PATH": ""}, "pip install huggingface_hub"),
        pytest.param("other/new", {}, "may not create", marks=pytest.mark.full),
        pytest.param("other/theirs", {}, "Forbidden", marks=pytest.mark.full),
        ("https://huggingface.co/me/new/tree/v2", {}, "main branch"),
        ("hf.co/datasets/me/new", {}, "main branch"),
        ("public", {}, "there already, and public"),
        pytest.param("a/b/c", {}, "Repo id must be", marks=pytest.mark.full),
    ],
)
def test_what_would_fail_is_refused_before_the_job(hub, tiny, tmp_path, name, env, message):
    hub.repositories = {
        id: SimpleNamespace(private=id != "me/public", files={}) for id in ("me/public", "other/theirs")
    }
    refusal = pintpot("convert", tiny, "-o", tmp_path / "new", "--push-to-hub", name, status=2, env=hub.env | env)
    assert message in refusal.stderr and not (tmp_path / "new").exists() and len(hub.repositories) == 2


@pytest.mark.full
def test_a_plan_makes_nothing_and_a_failed_push_keeps_the_output(hub, tiny, tmp_path):
    job = ["convert", tiny, "-o", tmp_path / "new", "--push-to-hub"]
    pintpot(*job, "--plan", env=hub.env)
    assert not hub.repositories
    hub.takes_commits = False
    assert "is whole, but was not pushed" in pintpot(*job, status=1, env=hub.env).stderr
    pintpot("inspect", tmp_path / "new")
