"""A server for a test, on a port of its own on this machine."""

import http.client
import json
import re
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import openai
from support import BIN, SANITIZED

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"


class Server:
    def __init__(self, process, url, key):
        self.process, self.port, self.key = process, urlsplit(url).port, key
        # The client checks each response against its own types.
        self.client = openai.OpenAI(
            base_url=url,
            api_key=key or "none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=True,
        )
        self.model = self.client.models.list().data[0].id

    def chat(self, messages, **options):
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return self.client.chat.completions.create(**{"model": self.model, "messages": messages, **options})

    def complete(self, prompt, **options):
        return self.client.completions.create(**{"model": self.model, "prompt": prompt, **options})

    def token_ids(self, prompt, extra=None, **options):
        choices = self.complete(prompt, extra_body={"return_token_ids": True, **(extra or {})}, **options).choices
        return [choice.token_ids for choice in choices]

    def send(self, method, path, body=None, headers=None):
        """Leaves the response to be read, or the connection to be closed."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        usual = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self.key}"} if self.key else {})
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, usual | (headers or {}))
        return connection

    def fetch(self, *request, **options):
        connection = self.send(*request, **options)
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        return response.status, text

    def refusal(self, *request, **options):
        status, text = self.fetch(*request, **options)
        error = json.loads(text)["error"]
        assert set(error) == {"message", "type", "param", "code"} and error["message"]
        return status, error

    def metrics(self):
        lines = self.fetch("GET", "/metrics")[1].splitlines()
        return {line.split()[0].removeprefix("pintpot_"): float(line.split()[1]) for line in lines if line[0] != "#"}

    def wait_for(self, **wanted):
        deadline = time.monotonic() + 120
        while not wanted.items() <= (metrics := self.metrics()).items():
            assert time.monotonic() < deadline, metrics
            time.sleep(0.02)
        return metrics

    def memory_bytes(self, field):
        """The kernel's count: VmRSS now, or VmHWM at most."""
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) * 1024


@contextmanager
def serving(model, *args, key=None, budget=None):
    """Checks that it kept to the budget, stops cleanly and says nothing."""
    options = [*(["--api-key", key] if key else []), *(["--memory", budget] if budget else []), *args]
    command = [BIN / "pintpot", "serve", model, "--port", 0, "--json", "--quiet", *options]
    with tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=errors) as process:
            try:
                line = process.stdout.readline()
                if line:
                    server = Server(process, json.loads(line)["url"], key)
                    yield server
                    assert not budget or SANITIZED or server.memory_bytes("VmHWM") <= budget
                    process.send_signal(signal.SIGTERM)
                process.wait(120)
            finally:
                process.kill()
        errors.seek(0)
        assert (process.returncode, errors.read()) == (0, "")


def smallest_budget(model, *args):
    command = [BIN / "pintpot", "serve", model, "--plan", "--json", *args]
    return json.loads(subprocess.check_output(list(map(str, command))))["minimum_memory_bytes"]
