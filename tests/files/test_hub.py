import fcntl
import os
import random
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest
from checkpoint_support import byte_tensors, entry, frame, index, read, refusal
from stand_in_hub import TOKEN, Reply, StandInHub, etag_of
from support import BIN, MIB, SMOL

ID = "maker/tiny"
DATA = random.Random(0).randbytes(3 * MIB + 17)
WEIGHTS = byte_tensors(w=DATA)
ETAG = etag_of("model.safetensors", WEIGHTS)
FILES = {
    "README.md": b"Tiny",
    "config.json": b'{"model_type": "llama"}',
    "consolidated.safetensors": byte_tensors(other=b"1"),
    "empty.txt": b"",
    "model.safetensors": WEIGHTS,
    "naïve #1?.txt": b"odd name",
    "onnx/model.onnx": b"graph",
    "additional_chat_templates/tools.jinja": b"{{ tools }}",
}


class User:
    """Someone with a fresh home folder, whose Hub is the stand-in."""

    def __init__(self, hub, home):
        self.home = home
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.url}
        self.cache = home / ".cache/huggingface/hub"
        self.model = self.cache / "models--maker--tiny"

    def read(self, *options, name=ID, **env):
        return read(name, *options, env=self.env | env)

    def refusal(self, *options, name=ID, status=2, **env):
        return refusal(name, *options, status=status, env=self.env | env)

    def weights(self, *options, **settings):
        self.read(f"dump={self.home / 'dump'}", *options, **settings)
        return (self.home / "dump").read_bytes()


@pytest.fixture
def hub():
    hub = StandInHub()
    hub.commit = hub.publish(ID, FILES)
    yield hub
    hub.close()


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path)


def is_bulk(request, reply):
    return request.at_cdn and len(reply.body) > 100_000


def test_headers_are_read_without_downloading_weights(hub, user):
    result = user.read()
    assert result["tensors"] == [["w", "U8", [len(DATA)]]]
    assert result["missing_bytes"] == len(WEIGHTS)
    assert hub.large_bytes_sent <= 64 * 1024


def test_only_the_needed_files_are_downloaded_with_progress(hub, user):
    events = [event[1:] for event in user.read("open")["progress"] if "model.safetensors" in event[0]]
    assert sorted(os.listdir(user.model / "snapshots" / hub.commit)) == ["config.json", "model.safetensors"]
    done = [count for count, _ in events]
    assert done[0] == 0 and len(done) > 5 and done == sorted(set(done))
    assert events[-1] == [len(WEIGHTS), len(WEIGHTS)]
    assert user.weights() == DATA


def test_listing_follows_pages_and_covers_chat_templates(user):
    assert user.read("list")["list"] == sorted(set(FILES) - {"onnx/model.onnx"})


@pytest.mark.parametrize("name", ["naïve #1?.txt", "empty.txt", "onnx/model.onnx"])
def test_any_file_can_be_fetched(user, name):
    assert Path(user.read(f"fetch={name}")["fetched"]).read_bytes() == FILES[name]


def test_a_cached_model_costs_one_request_and_a_commit_none(hub, user):
    first = user.read("open", "list", "fetch=absent.json")
    for options, requests in [([], 1), ([f"revision={hub.commit}"], 0)]:
        hub.requests.clear()
        again = user.read("open", "list", "fetch=absent.json", *options)
        assert len(hub.requests) == requests
        assert again["progress"] == [] and again["missing_bytes"] == 0
        assert all(again[key] == first[key] for key in ("list", "memory_bytes", "working_bytes"))


def test_huggingface_hub_reads_our_cache(hub, user):
    user.read("open")
    path = huggingface_hub.hf_hub_download(ID, "model.safetensors", cache_dir=user.cache, local_files_only=True)
    assert Path(path).read_bytes() == WEIGHTS
    assert os.readlink(path) == f"../../blobs/{ETAG}"
    assert huggingface_hub.snapshot_download(ID, cache_dir=user.cache, local_files_only=True) == str(Path(path).parent)
    scan = huggingface_hub.scan_cache_dir(user.cache)
    assert scan.warnings == [] and [list(repo.refs) for repo in scan.repos] == [["main"]]


def test_we_read_the_cache_of_huggingface_hub(hub, user):
    for name in ("config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download(ID, name, cache_dir=user.cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert user.weights(HF_HUB_OFFLINE="yes") == DATA
    assert hub.requests == []
    assert user.weights() == DATA
    assert not any(request.at_cdn for request in hub.requests)


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/my hôme"}, "my hôme/hub"),
        ({"HF_HOME": "$HOME/${PART}s/$UNSET", "PART": "model"}, "models/$UNSET/hub"),
        ({"HF_HOME": "~/h", "HUGGINGFACE_HUB_CACHE": "~/old"}, "old"),
        ({"HUGGINGFACE_HUB_CACHE": "~/old", "HF_HUB_CACHE": "~/new"}, "new"),
    ],
)
def test_variables_choose_the_cache(user, variables, cache):
    assert Path(user.read("fetch=config.json", **variables)["fetched"]).parents[3] == user.home / cache


def test_symbolic_links_can_be_turned_off(user):
    path = Path(user.read("fetch=README.md", HF_HUB_DISABLE_SYMLINKS="1")["fetched"])
    assert not path.is_symlink() and path.read_bytes() == b"Tiny"


def test_revisions(hub, user):
    commit = hub.publish(ID, {"model.safetensors": byte_tensors(w=b"proposed")}, revision="refs/pr/7")
    assert user.weights("revision=refs/pr/7") == b"proposed"
    assert (user.model / "refs/refs/pr/7").read_text() == commit
    assert user.weights(f"revision={hub.commit}") == DATA
    assert "has no revision v2" in user.refusal("revision=v2")
    assert "not a branch" in user.refusal("revision=../../up")


def test_a_new_commit_is_followed_and_reuses_blobs(hub, user):
    user.read("open")
    commit = hub.publish(ID, FILES | {"config.json": b"{}"})
    assert user.read()["missing_bytes"] == 0
    sent = hub.large_bytes_sent
    assert user.weights() == DATA
    assert hub.large_bytes_sent - sent <= 64 * 1024
    assert (user.model / "refs/main").read_text() == commit


def test_shards_and_renamed_models(hub, user):
    shards = {"a.safetensors": byte_tensors(a=b"first"), "parts/b.safetensors": byte_tensors(b=b"second")}
    hub.publish(
        "new/name", shards | {"model.safetensors.index.json": index(a="a.safetensors", b="parts/b.safetensors")}
    )
    hub.renamed["old/name"] = "new/name"
    assert user.weights(name="old/name") == b"firstsecond"


@pytest.mark.parametrize("missing_route", ["/tree/", "none"])
def test_a_mirror_with_bare_errors_serves_an_adapter(hub, user, missing_route):
    hub.publish(ID, {"adapter_model.safetensors": WEIGHTS})
    hub.tamper = lambda request, reply: Reply(404) if reply.status == 404 or missing_route in request.path else None
    assert user.weights("adapter") == DATA


def test_a_gated_model_needs_the_token_which_stays_with_the_hub(hub, user):
    hub.models[ID].gated = True
    message = user.refusal()
    assert f"{ID} is gated" in message and "HF_TOKEN" in message
    assert "check that your token" in user.refusal(HF_TOKEN="wrong")
    assert "gated" in user.refusal(HF_TOKEN=TOKEN, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert user.read(HF_TOKEN=TOKEN)["count"] == 1
    (user.cache.parent / "token").write_text(f"\ufeff{TOKEN}\r\n")
    assert user.weights() == DATA
    assert {"authorization" in request.headers for request in hub.requests if request.at_cdn} == {False}


def refuse_tokens(request, _):
    if "authorization" in request.headers:
        return Reply(401, {"X-Error-Message": "User Access Token is expired"})


def test_a_public_model_is_read_without_a_token_that_has_expired(hub, user):
    hub.tamper = refuse_tokens
    result = user.read("open", HF_TOKEN="old")
    assert result["notes"].count("refuses the token in HF_TOKEN") == 1 and "expired" in result["notes"]
    assert sum("authorization" in request.headers for request in hub.requests) == 1
    hub.publish(ID, {"model.safetensors": byte_tensors(w=b"newer")})
    assert user.weights(HF_TOKEN="old") == b"newer"


@pytest.mark.parametrize(("name", "cause"), [(ID, "is gated"), ("maker/private", "was not found")])
def test_a_token_that_has_expired_is_named_where_it_is_needed(hub, user, name, cause):
    hub.models[ID].gated = True
    hub.tamper = refuse_tokens
    user.cache.parent.mkdir(parents=True)
    (user.cache.parent / "token").write_text("hf_old")
    message = user.refusal(name=name)
    assert cause in message and "Token is expired" in message and str(user.cache.parent / "token") in message
    assert "hf_old" not in message


def test_a_profile_chooses_the_token_as_in_huggingface_hub(hub, user):
    hub.models[ID].gated = True
    user.cache.parent.mkdir(parents=True)
    stored = f"[oauth-home]\nhf_token = wrong\n\n[oauth-work]\nhf_token = {TOKEN}\n\n[other]\nhf_token = {TOKEN}\n"
    (user.cache.parent / "stored_tokens").write_text(stored)
    assert "check that your token" in user.refusal(HF_PROFILE="home", HF_TOKEN=TOKEN)
    assert "set HF_TOKEN" in user.refusal(HF_PROFILE="other", HF_TOKEN=TOKEN)
    assert user.read(HF_PROFILE="work", HF_TOKEN="wrong")["count"] == 1
    ask = [sys.executable, "-c", "import huggingface_hub; print(huggingface_hub.get_token())"]
    env = user.env | {"HF_PROFILE": "work", "HF_TOKEN": "wrong"}
    assert subprocess.check_output(ask, env=env, text=True).strip() == TOKEN


def test_a_misspelt_id_is_refused_and_leaves_nothing(user):
    message = user.refusal(name="maker/tinny")
    assert "maker/tinny is not a folder or file here" in message and "spelling" in message
    assert not user.cache.exists()


@pytest.mark.parametrize("name", ["./tiny", "/no/such/model", "models/maker/tiny", "my model", "../tiny", "tiny/"])
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, user, name):
    assert f"cannot open {name}: No such file" in user.refusal(name=name)
    assert hub.requests == []


def test_offline_mode_says_what_the_cache_lacks(hub, user):
    assert "HF_HUB_OFFLINE" in user.refusal(TRANSFORMERS_OFFLINE="1")
    assert hub.requests == []
    user.read("open")
    result = user.read("fetch=README.md", "list", HF_HUB_OFFLINE="1")
    assert result["fetched"] == "" and f"without {ID}/README.md" in result["notes"]
    assert result["list"] == ["additional_chat_templates/tools.jinja", "config.json", "model.safetensors"]


@pytest.mark.parametrize("name", ["generation_config.json", "chat_template.jinja"])
def test_no_job_goes_on_without_settings_that_the_model_has(hub, user, name):
    hub.publish(ID, FILES | {name: b"{}"})
    user.read("open")
    assert f"{ID}/{name} is not in the cache" in user.refusal(f"fetch={name}", HF_HUB_OFFLINE="1")
    assert name in user.read("list", HF_HUB_OFFLINE="1")["list"]
    # A cached model gives the Hub one try, and more once it proves to lack a file.
    failures = [Reply(503)]
    hub.tamper = lambda *_: failures.pop() if failures else None
    assert Path(user.read(f"fetch={name}")["fetched"]).read_bytes() == b"{}"


@pytest.mark.parametrize("listens", [False, True], ids=["refusing", "silent"])
def test_the_cache_serves_when_the_hub_is_down(user, listens):
    user.read("open")
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listens:
            dead.listen()
        endpoint = f"http://127.0.0.1:{dead.getsockname()[1]}"
        assert user.weights(HF_ENDPOINT=endpoint, HF_HUB_ETAG_TIMEOUT="1500000000") == DATA


def test_a_slow_hub_is_waited_for_while_the_weights_are_missing(hub, user):
    user.read()
    assert "only partly in the cache" in user.refusal(HF_HUB_OFFLINE="1")
    hub.tamper = lambda request, _: time.sleep(2.5 if "/main/" in request.path else 0)
    assert user.weights() == DATA


def test_a_pinned_commit_without_a_listing_survives_an_outage(hub, user):
    user.read("open")
    shutil.rmtree(user.model / ".listings")
    hub.tamper = lambda *_: Reply(503)
    assert user.weights(f"revision={hub.commit}", "fetch=absent.json") == DATA


def test_passing_failures_are_retried_and_lasting_ones_reported(hub, user):
    statuses = [503, 0, 429, 500]
    hub.tamper = lambda *_: Reply(status, {"Retry-After": 0}) if statuses and (status := statuses.pop()) else None
    assert user.weights() == DATA
    hub.tamper = lambda *_: Reply(503, {"Retry-After": 0})
    assert user.weights() == DATA
    assert "answered 503" in user.refusal(name="maker/other")


@pytest.mark.parametrize("wait", [{"RateLimit": '"resolvers";r=0;t=0'}, {"Retry-After": 1}], ids=["hub", "standard"])
def test_a_rate_limit_is_waited_out(hub, user, wait):
    limited = []

    def limit(request, _):
        if "/tree/" in request.path and (not limited or time.monotonic() < limited[0] + 1):
            limited.append(time.monotonic())
            return Reply(429, wait)

    hub.tamper = limit
    assert "README.md" in user.read("list")["list"]
    assert len(limited) == 1
    hub.tamper = lambda *_: Reply(429, {"Retry-After": 0})
    assert "HF_TOKEN raises the limit" in user.refusal(name="maker/other")


def test_a_huge_file_is_asked_for_in_ranges(hub, user):
    """A CDN may also send less than is asked for, which stands in for the gigabytes."""
    size = 3 << 30
    head = frame({"w": entry(0, size)})
    hub.publish(ID, {"model.safetensors": head + DATA})

    def inflate(request, reply):
        if "X-Linked-Size" in reply.headers:
            reply.headers["X-Linked-Size"] = len(head) + size
        if request.at_cdn and not reply.body:
            return Reply(404)

    hub.tamper = inflate
    assert "Run again to resume" in user.refusal("open", status=1)
    ranges = [request.headers["range"] for request in hub.requests if request.at_cdn]
    start = len(head + DATA)
    assert ranges[-2:] == [f"bytes=0-{(2 << 30) - 1}", f"bytes={start}-{start + (2 << 30) - 1}"]


def test_a_broken_connection_resumes(hub, user):
    def cut(request, reply):
        reply.cut_after = MIB + 5 if is_bulk(request, reply) else None

    hub.tamper = cut
    assert user.weights() == DATA
    assert hub.large_bytes_sent == len(WEIGHTS) + 64 * 1024


def test_a_later_run_resumes(hub, user):
    def give_out(request, reply):
        if is_bulk(request, reply):
            reply.cut_after = 2 * MIB + 5
            hub.tamper = lambda *_: Reply(503, {"Retry-After": 0})

    hub.tamper = give_out
    assert "Run again to resume" in user.refusal("open", status=1)
    assert not (user.model / "blobs" / ETAG).exists()
    hub.tamper = lambda *_: None
    assert user.read()["missing_bytes"] == len(WEIGHTS) - 2 * MIB
    assert user.weights() == DATA
    assert hub.requests[-1].headers["range"].startswith(f"bytes={2 * MIB}-")


@pytest.mark.parametrize("ranges", [True, False], ids=["ranges", "no ranges"])
@pytest.mark.parametrize("left", [WEIGHTS[:70_001], bytes(MIB), WEIGHTS + bytes(5000)], ids=["sound", "wrong", "long"])
def test_whatever_an_earlier_run_left_the_result_is_right(hub, user, left, ranges):
    hub.tamper = lambda request, _: Reply(200, body=WEIGHTS) if request.at_cdn and not ranges else None
    user.read()
    (user.model / "blobs" / f"{ETAG}.incomplete").write_bytes(left)
    user.read("open")
    assert (user.model / "blobs" / ETAG).read_bytes() == WEIGHTS
    assert not list(user.model.glob("blobs/*.incomplete"))


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_damaged_bytes_never_enter_the_cache(hub, user, name):
    etag = etag_of(name, FILES[name])
    hub.blobs[etag] = FILES[name][:-1] + b"!"
    assert f"did not match the hash {etag}" in user.refusal("open", status=1)
    assert not list(user.model.glob(f"blobs/{etag}*"))


def test_disk_space_is_checked_for_all_shards_before_any_is_downloaded(hub, user):
    disk = os.statvfs(user.home)
    size = disk.f_bavail * disk.f_frsize * 2 // 3
    heads = {f"{name}.safetensors": frame({name: entry(0, size)}).ljust(64 * 1024) for name in "ab"}
    hub.publish(ID, heads | {"model.safetensors.index.json": index(a="a.safetensors", b="b.safetensors")})

    def inflate(request, reply):
        if "X-Linked-Size" in reply.headers:
            reply.headers["X-Linked-Size"] = len(frame({"a": entry(0, size)})) + size

    hub.tamper = inflate
    assert "of disk space" in user.refusal("open")
    assert not list(user.model.glob("blobs/*.incomplete"))


def test_the_lock_of_huggingface_hub_is_heeded(hub, user):
    user.read()
    header_read = threading.Event()
    hub.tamper = lambda request, _: header_read.set() if request.at_cdn else None
    with open(user.cache / ".locks" / user.model.name / f"{ETAG}.lock", "w") as lock, ThreadPoolExecutor() as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiting = pool.submit(user.weights)
        header_read.wait()
        with pytest.raises(TimeoutError):
            waiting.result(timeout=0.5)
        (user.model / "blobs" / ETAG).write_bytes(WEIGHTS)
        fcntl.flock(lock, fcntl.LOCK_UN)
        assert waiting.result() == DATA
    assert hub.large_bytes_sent < MIB


def test_several_processes_download_a_file_once(hub, user):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: user.read("open"), range(4)))
    assert (user.model / "blobs" / ETAG).read_bytes() == WEIGHTS
    assert hub.large_bytes_sent < len(WEIGHTS) + MIB


@pytest.mark.parametrize(("header", "status"), [("X-Repo-Commit", 2), ("X-Linked-Etag", 1)])
def test_a_commit_or_etag_that_is_a_path_is_refused(hub, user, header, status):
    hub.tamper = lambda _, reply: reply.headers.update({header: "../../../outside"})
    user.refusal("open", status=status)
    assert not list(user.home.rglob("outside*"))


def test_listed_names_that_leave_the_cache_are_dropped(hub, user):
    hub.publish(ID, {"model.safetensors": WEIGHTS, "placeholder": b""})
    hub.tamper = lambda _, reply: setattr(reply, "body", reply.body.replace(b"placeholder", b"../../outside"))
    result = user.read("list", "fetch=../../outside")
    assert result["list"] == ["model.safetensors"] and result["fetched"] == ""


def test_certificates_are_checked_against_the_bundle_that_a_variable_names(tmp_path, request):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -nodes -newkey ed25519 -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    openssl = BIN.parents[2] / ".env/build/bin/openssl"
    subprocess.run([openssl, *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hub = StandInHub(tls)
    request.addfinalizer(hub.close)
    hub.publish(ID, FILES)
    assert "certificate" in User(hub, tmp_path).refusal()
    assert hub.requests == []
    for variable in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
        assert User(hub, tmp_path / variable).read(**{variable: str(certificate)})["count"] == 1


def test_a_real_download_stays_in_its_bound_and_opens_in_transformers(tmp_path, request):
    """Over HTTPS, where the libraries take the most."""
    request.addfinalizer(lambda: shutil.rmtree(tmp_path))
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    online = read(SMOL, "brief", "open", env=env)
    offline = read(SMOL, "brief", "open", env=env | {"HF_HUB_OFFLINE": "1"})
    assert online["count"] == 272 and online["missing_bytes"] > 250 * MIB
    assert 0.7 * online["working_bytes"] < online["peak_bytes"] - offline["peak_bytes"] <= online["working_bytes"]
    assert online["resident_bytes"] - offline["resident_bytes"] <= online["retained_bytes"]

    load = f"import transformers; print(transformers.AutoModel.from_pretrained('{SMOL}').num_parameters())"
    assert int(subprocess.check_output([sys.executable, "-c", load], env=env | {"HF_HUB_OFFLINE": "1"})) == 134_515_008
