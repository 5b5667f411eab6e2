"""Clients that are slow, stalled or greedy delay nobody else, and the budget holds."""

import json
import socket
from contextlib import ExitStack, suppress

import pytest
from serving import COMPLETIONS, serving, smallest_budget
from support import MIB
from tiny_models import save_decoder

SHORT = {"prompt": [5], "max_tokens": 2}
# More than the room for answers, and more JSON than a socket takes from the server.
LARGE = {"prompt": [5], "n": 32, "min_tokens": 300, "max_tokens": 300, "logprobs": 20, "temperature": 1, "seed": 1}
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")
LIMIT = MIB
ARGS = ["--max-request-size", LIMIT, "--max-concurrency", 4, "--max-queue", 4, "--threads", 1]


def head(*lines, version="1.1"):
    return "\r\n".join(
        [f"POST {COMPLETIONS} HTTP/{version}", "Content-Type: application/json", *lines, "", ""]
    ).encode()


def post(request, *lines, **options):
    body = json.dumps(request).encode()
    return head(f"Content-Length: {len(body)}", *lines, **options) + body


def connect(server, sent=b""):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", server.port))
    connection.sendall(sent)
    return connection


def heard(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read()


def is_open(connection):
    with suppress(BlockingIOError):
        return connection.recv(1, socket.MSG_DONTWAIT | socket.MSG_PEEK) != b""
    return True


@pytest.fixture(scope="module")
def server(tiny):
    with serving(tiny, *ARGS, budget=smallest_budget(tiny, *ARGS) + 8 * MIB) as running:
        yield running


def test_others_are_answered_while_stalled_clients_are_still_there(tiny):
    body = json.dumps(SHORT).encode().rjust(LIMIT)
    with ExitStack() as clients, serving(tiny, *ARGS, budget=smallest_budget(tiny, *ARGS)) as server:
        starts = [b""] * 50 + [b"GET /health HTTP/1.1\r\n" + b"A: b\r\n" * 1300] * 100
        starts += [head("Transfer-Encoding: chunked") + b"5\r\n "] * 20
        # Far more than memory has room for.
        starts += [head(f"Content-Length: {LIMIT}") + body[:-1]] * 60
        stalled = [clients.enter_context(connect(server, start)) for start in starts]
        assert server.fetch("GET", "/health")[0] == 200
        assert server.fetch("POST", COMPLETIONS, body)[0] == 200
        assert all(map(is_open, stalled))
        stalled[-1].sendall(body[-1:])
        assert heard(stalled[-1]).startswith(b"HTTP/1.1 200")


def test_the_slowest_connections_make_way_for_new_ones(server):
    with ExitStack() as clients:
        idle = [clients.enter_context(connect(server)) for _ in range(400)]
        assert server.fetch("POST", COMPLETIONS, SHORT)[0] == 200
        assert not is_open(idle[0]) and is_open(idle[-1])


def test_answers_beyond_their_room_arrive_whole_and_unread_ones_hold_up_nobody(server):
    tokens = server.metrics()["generated_tokens_total"] + 2 * 32 * 300
    whole, streamed = (server.send("POST", COMPLETIONS, LARGE | {"stream": stream}) for stream in (False, True))
    server.wait_for(generated_tokens_total=tokens)
    status, text = server.fetch("POST", COMPLETIONS, LARGE | {"n": 2})
    choices = json.load(whole.getresponse())["choices"]
    assert status == 200 and json.loads(text)["choices"] == choices[:2]
    *events, last = streamed.getresponse().read().decode().removesuffix("\n\n").split("\n\n")
    assert last == "data: [DONE]"
    logprobs = [[] for _ in choices]
    for event in events:
        [choice] = json.loads(event.removeprefix("data: "))["choices"]
        logprobs[choice["index"]] += choice["logprobs"]["top_logprobs"]
    assert logprobs == [choice["logprobs"]["top_logprobs"] for choice in choices]
    assert [(choice["index"], len(choice["token_ids"])) for choice in choices] == [(i, 300) for i in range(32)]


def test_choices_that_end_out_of_turn_keep_their_order(server):
    options = dict(max_tokens=200, temperature=1, seed=2, logit_bias={"2": 4})
    prompts = [[token] for token in range(5, 17)]
    together = server.token_ids(prompts, **options)
    assert together == [server.token_ids(prompt, **options)[0] for prompt in prompts]
    assert list(map(len, together)) != sorted(map(len, together))


def test_an_answer_that_cannot_fit_is_refused_before_any_work(tmp_path):
    with serving(save_decoder(tmp_path, max_position_embeddings=20_000), "--max-concurrency", 1) as server:
        status, error = server.refusal("POST", COMPLETIONS, LARGE | {"max_tokens": 19_000})
        assert status == 400 and "lower max_tokens" in error["message"]
        assert server.metrics()["passes_total"] == 0


def test_a_request_may_arrive_a_byte_at_a_time(server):
    body = json.dumps(SHORT).encode()
    connection = connect(server)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in head("Transfer-Encoding: chunked") + b"%x;note\r\n%s\r\n0\r\nAfter: 1\r\n\r\n" % (len(body), body):
        connection.sendall(bytes([byte]))
        server.fetch("GET", "/health")
    assert heard(connection).startswith(b"HTTP/1.1 200")


def test_the_corners_of_http(server):
    request = post(SHORT, "Expect: 100-continue")
    connection = connect(server, request[: request.index(b"{")])
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(request[request.index(b"{") :])
    assert heard(connection).startswith(b"HTTP/1.1 200")

    assert heard(connect(server, post(SHORT | {"stream": True}, version="1.0"))).endswith(b"data: [DONE]\n\n")
    assert heard(connect(server, b"HEAD /%68ealth?a=1 HTTP/1.1\r\n\r\n")).endswith(b"Content-Length: 15\r\n\r\n")
    connection = connect(server, b"GET /health HTTP/1.1\r\n\r\n")
    connection.shutdown(socket.SHUT_WR)
    assert heard(connection).endswith(b'{"status":"ok"}')
    for status, sent in [
        (400, b"\x16\x03\x01 no HTTP\r\n\r\n"),
        (400, b"GET /health HTTP/1.1\r\n" + b"A: b\r\n" * 3000),
        (400, head("Content-Length: 2", "Transfer-Encoding: chunked")),
        (400, head("Content-Length: -1")),
        (400, head("Transfer-Encoding: chunked") + b"1;" + b"a" * 20_000),
        (413, head(f"Content-Length: {LIMIT + 1}", "Expect: 100-continue")),
        (415, post(SHORT, "Content-Encoding: gzip")),
    ]:
        assert heard(connect(server, sent)).startswith(b"HTTP/1.1 %d" % status), sent[:200]
