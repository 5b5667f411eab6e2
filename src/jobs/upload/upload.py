"""Prepares a repository on the Hub, or fills it. pintpot holds this text, and runs it in the user's Python.

Its arguments are `prepare KIND ID private|public` or `upload KIND ID FOLDER CHANGES`, where KIND is `model` or
`adapter`, and CHANGES is JSON with the names to `add` and to `delete`, and the `licences` among the first. Its last
line is the result, or what went wrong.
"""

import sys

# `python -c` would prefer modules in the working folder, which may be a checkpoint's.
sys.path = [folder for folder in sys.path if folder]

import json  # noqa: E402
import zlib  # noqa: E402
from pathlib import Path  # noqa: E402
from typing import Any  # noqa: E402

FAILED, REFUSED, NO_LIBRARY = 1, 2, 127


def get(url: str) -> bytes:
    from huggingface_hub import utils

    response = utils.get_session().get(url, headers=utils.build_hf_headers())
    utils.hf_raise_for_status(response)
    return bytes(response.content)


def prepare(api: Any, kind: str, repo_id: str, visibility: str) -> str:
    """Making the repository is the one sure test that the token may."""
    user = api.whoami()
    if user.get("auth", {}).get("accessToken", {}).get("role") == "read":
        raise PermissionError(f"the token of {user['name']} may only read: use one that may write")
    if "/" not in repo_id:
        repo_id = f"{user['name']}/{repo_id}"
    api.create_repo(repo_id, private=visibility == "private", exist_ok=True)
    # auth_check() cannot ask about writing before huggingface_hub 1.
    get(f"{api.endpoint}/api/models/{repo_id}/auth-check/write")
    if visibility == "private" and not api.model_info(repo_id).private:
        raise PermissionError(f"{repo_id} is there already, and public: set --hub-private-repo to false to push to it")
    files = api.list_repo_files(repo_id)
    if kind == "model" and "adapter_config.json" in files:
        raise ValueError(f"{repo_id} holds an adapter, which loaders would apply to this model again: give another id")
    if kind == "adapter" and "config.json" in files and "adapter_config.json" not in files:
        raise ValueError(f"{repo_id} holds a whole model, which an adapter beside it would change: give another id")
    return json.dumps({"id": repo_id, "files": files})


def may_replace(url: str, ours: Path) -> bool:
    """Whether the file there is the same, or its last line still has the checksum of the rest: see stamp.h."""
    try:
        theirs = get(url)
    except Exception:
        return False
    text, newline, stamp = theirs.rstrip().rpartition(b"\n")
    return theirs == ours.read_bytes() or b" pintpot %08x" % zlib.adler32(text + newline) in stamp


def upload(api: Any, kind: str, repo_id: str, folder: str, changes: str) -> str:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    names, present = json.loads(changes), set(api.list_repo_files(repo_id))
    operations: list[Any] = [CommitOperationDelete(name) for name in names["delete"] if name in present]
    for name in names["add"]:
        is_for_people_to_edit = name.endswith(("README.md", "Modelfile")) or name in names["licences"]
        url, path = f"{api.endpoint}/{repo_id}/resolve/main/{name}", Path(folder, name)
        if is_for_people_to_edit and name in present and not may_replace(url, path):
            print(f"pintpot: {repo_id} keeps its own {name}", file=sys.stderr)
        else:
            operations.append(CommitOperationAdd(name, str(path)))
    api.create_commit(repo_id, operations, commit_message="Upload with pintpot")
    return f"{api.endpoint}/{repo_id}"


def main(step: str, *arguments: str) -> int:
    try:
        from huggingface_hub import HfApi, utils
    except ImportError:
        return NO_LIBRARY
    if not sys.stderr.isatty():
        utils.disable_progress_bars()
    try:
        print(prepare(HfApi(), *arguments) if step == "prepare" else upload(HfApi(), *arguments))
    except KeyboardInterrupt:
        print("interrupted")
        return FAILED
    except Exception as error:
        print(" ".join(str(error).split()))
        status = getattr(getattr(error, "response", None), "status_code", 0)
        is_refusal = isinstance(error, (PermissionError, ValueError)) or "Token" in type(error).__name__
        return REFUSED if is_refusal or status in (400, 401, 403, 404) else FAILED
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
