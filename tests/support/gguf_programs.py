"""The real Ollama and llama.cpp, installed on first use."""

import contextlib
import functools
import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def installed(name):
    subprocess.run(["make", "-s", f".env/{name}/.ready"], cwd=ROOT, check=True)
    return ROOT / ".env" / name


class Ollama:
    def __init__(self, home):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.host = f"127.0.0.1:{probe.getsockname()[1]}"
        self.program = installed("ollama") / "bin/ollama"
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "OLLAMA_HOST": self.host,
            "OLLAMA_MODELS": str(home / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_MAX_LOADED_MODELS": "1",
        }
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def request(self, path, body=None):
        """The answer, or the object that describes an error."""
        data = body and json.dumps(body).encode()
        try:
            return json.load(self.opener.open(f"http://{self.host}/api/{path}", data, timeout=300))
        except urllib.error.HTTPError as error:
            return json.load(error)

    def create(self, folder):
        # Ollama would take a missing file for the name of a model to download.
        weights = (folder / "Modelfile").read_text().split("\n")[0].removeprefix("FROM ")
        assert (folder / weights).exists()
        command = [self.program, "create", "mine", "-f", folder / "Modelfile"]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def blob(self):
        lines = self.request("show", {"model": "mine"})["modelfile"].split("\n")
        return next(Path(line.removeprefix("FROM ")) for line in lines if line.startswith("FROM "))

    def ask(self, path, options=None, **fields):
        options = {"num_thread": 1, **(options or {})}
        return self.request(path, {"model": "mine", "stream": False, "options": options, **fields})

    def rendered(self, path="chat", **fields):
        answer = self.ask(path, truncate=False, _debug_render_only=True, **fields)
        return answer.get("error") or answer["_debug_info"]["rendered_template"]


@contextlib.contextmanager
def running_ollama(home):
    ollama = Ollama(home)
    with (home / "log").open("w") as log:
        server = subprocess.Popen([ollama.program, "serve"], env=ollama.environment, stdout=log, stderr=log)
    try:
        while True:
            assert server.poll() is None, (home / "log").read_text()
            with contextlib.suppress(urllib.error.URLError):
                ollama.request("version")
                break
            time.sleep(0.1)
        yield ollama
    finally:
        server.terminate()
        server.wait()
