"""A Hub on loopback that answers as huggingface.co does, with large files on a second server and faults on demand."""

import hashlib
import json
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

TOKEN = "hf_stand_in"
PAGE = 3


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".parquet"))


def etag_of(name, data):
    if is_large(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Model:
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)
    gated: bool = False


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    at_cdn: bool


@dataclass
class Reply:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_after: int | None = None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        hub = self.server.hub
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.server is hub.cdn)
        hub.requests.append(request)
        reply = hub.reply_to(request)
        reply = hub.tamper(request, reply) or reply
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            body = reply.body[: reply.cut_after]
            hub.large_bytes_sent += len(body) * request.at_cdn
            self.wfile.write(body)
            self.close_connection = reply.cut_after is not None

    do_GET = do_HEAD = answer

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, hub, tls):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub = hub
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def handle_error(self, *_):
        pass  # Clients hang up once they have what they want.


def serve_bytes(request, data, headers):
    if "range" not in request.headers:
        return Reply(200, headers, data)
    first, last = request.headers["range"].removeprefix("bytes=").split("-")
    first, last = int(first), min(int(last or len(data)), len(data) - 1)
    return Reply(206, {**headers, "Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1])


class StandInHub:
    """`tamper(request, reply)` may change a reply or return another. A data set is published as datasets/OWNER/NAME."""

    def __init__(self, tls=None):
        self.models, self.renamed, self.blobs, self.requests = {}, {}, {}, []
        self.large_bytes_sent = 0
        self.tamper = lambda request, reply: None
        self.front, self.cdn = Server(self, tls), Server(self, tls)
        self.url = self.front.url

    def close(self):
        for server in (self.front, self.cdn):
            server.shutdown()
            server.server_close()

    def publish(self, name, files, revision="main", gated=False):
        model = self.models.setdefault(name, Model(gated=gated))
        etags = {path: etag_of(path, data) for path, data in files.items()}
        self.blobs.update({etags[path]: data for path, data in files.items()})
        commit = hashlib.sha1(repr(etags).encode()).hexdigest()
        model.commits[commit], model.refs[revision] = etags, commit
        return commit

    def reply_to(self, request):
        url = urlsplit(request.path)
        if url.path.startswith("/api/resolve-cache/") or request.at_cdn:
            etag = url.path.rsplit("/", 1)[1]
            return serve_bytes(request, self.blobs[etag], {"ETag": '"of-the-cdn"' if request.at_cdn else f'W/"{etag}"'})
        address = url.path.removeprefix("/api/models").removeprefix("/api")[1:]
        kind = "datasets/" if address.startswith("datasets/") else ""
        owner, name, route, revision, *rest = map(unquote, address.removeprefix(kind).split("/"))
        name, path = f"{kind}{owner}/{name}", "/".join(rest)
        if name in self.renamed:
            return Reply(307, {"Location": request.path.replace(name, self.renamed[name])})
        if not (model := self.models.get(name)):
            return Reply(401, {"X-Error-Message": "Invalid username or password."})
        if model.gated and route == "resolve" and request.headers.get("authorization") != f"Bearer {TOKEN}":
            return Reply(401, {"X-Error-Code": "GatedRepo"})
        commit = model.refs.get(revision, revision)
        if commit not in model.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        if route == "revision":
            return Reply(200, body=json.dumps({"id": name, "sha": commit}).encode())
        if route == "tree":
            return self.tree(url, model.commits[commit], path)
        return self.resolve(commit, path, model.commits[commit].get(path))

    def resolve(self, commit, path, etag):
        if etag is None:
            return Reply(404, {"X-Repo-Commit": commit, "X-Error-Code": "EntryNotFound"})
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{etag}"'}
        if is_large(path):
            headers |= {"X-Linked-Size": len(self.blobs[etag]), "Location": f"{self.cdn.url}/{etag}"}
            return Reply(302, headers, b"Found")
        return Reply(307, {**headers, "Location": f"/api/resolve-cache/{quote(path)}/{etag}"}, b"Redirecting")

    def tree(self, url, etags, folder):
        prefix = folder and folder + "/"
        entries = {}
        recursive = parse_qs(url.query).get("recursive") == ["true"]
        for path, etag in etags.items():
            if path.startswith(prefix):
                child = path if recursive else prefix + path.removeprefix(prefix).split("/")[0]
                kind = "file" if child == path else "directory"
                entries[child] = {"type": kind, "oid": etag, "size": len(self.blobs[etag]), "path": child}
        first = int(parse_qs(url.query).get("cursor", [0])[0])
        more = {"Link": f'<{self.url}{url.path}?recursive={str(recursive).lower()}&cursor={first + PAGE}>; rel="next"'}
        page = list(entries.values())[first : first + PAGE]
        return Reply(200, more if first + PAGE < len(entries) else {}, json.dumps(page).encode())


@contextmanager
def stand_in(home):
    """A Hub whose `env` is that of a user with this home folder."""
    with closing(StandInHub()) as hub:
        hub.env = {"HOME": str(home), "HF_ENDPOINT": hub.url}
        yield hub


def files_in(folder, prefix=""):
    return {prefix + str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
