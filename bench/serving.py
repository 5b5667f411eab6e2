"""Servers on this machine's loopback, and clients that time them."""

import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import machine
from bench.harness import Failure

STARTING_SECONDS = 600
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    port: int
    process_id: int

    def fetch(self, path: str, body: dict[str, Any] | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}", data, {"Content-Type": "application/json"}
        )
        with DIRECT.open(request) as response:
            return json.load(response)

    def chat(self, messages: list[dict[str, str]], **options: object) -> Any:
        return self.fetch("/v1/chat/completions", {"messages": messages, "temperature": 0, **options})

    def tokens_per_second(self, prompts: list[str], new_tokens: int, **options: object) -> float:
        """Starts one client per prompt, all at once. `options` must make each answer run to its full length."""

        def ask(prompt: str) -> int:
            response = self.chat([{"role": "user", "content": prompt}], max_tokens=new_tokens, **options)
            return int(response["usage"]["completion_tokens"])

        start = time.perf_counter()
        with ThreadPoolExecutor(len(prompts)) as clients:
            tokens = sum(clients.map(ask, prompts))
        if tokens != len(prompts) * new_tokens:
            raise Failure(f"the server made {tokens} of {len(prompts) * new_tokens} tokens")
        return tokens / (time.perf_counter() - start)

    def peak_bytes(self) -> int:
        return int(machine.fields(f"/proc/{self.process_id}/status", ":")["VmHWM"].removesuffix("kB")) * 1024


@contextmanager
def serving(program: Path, *arguments: object) -> Iterator[Server]:
    """Starts any server that takes --port and answers /health once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = finder.getsockname()[1]
    command = [str(word) for word in (program, *arguments, "--port", port)]
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as child:
        try:
            server = Server(port, child.pid)
            deadline = time.monotonic() + STARTING_SECONDS
            while True:
                time.sleep(0.2)
                if child.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise Failure(f"{program.name} did not start\n{log.read()[-2000:].decode(errors='replace')}")
                with suppress(OSError):
                    server.fetch("/health")
                    break
            yield server
        finally:
            child.kill()
