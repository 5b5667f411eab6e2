"""`serve`, through the openai client, against the command line and transformers."""

import json
import random
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from families import DELTA_NET, decoder
from peft_adapters import save_adapter
from serving import CHAT, COMPLETIONS, serving, smallest_budget
from support import MIB, answers, flags, on_rows, pintpot
from tiny_models import add_smol_tokenizer, edit_json, load_decoder, make_seq2seq, random_ids, save_decoder

HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
# Far more work than a test waits for, so it is still under way whenever the test looks.
ENDLESS = {"prompt": [5] * 40, "min_tokens": 10**6, "temperature": 1}
LONG_CONTEXT = ["--max-context", 200_000]
# The client warns of /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    """Random, with SmolLM2's tokenizer and template."""
    folder = tmp_path_factory.mktemp("talker")
    save_decoder(folder, vocab_size=49152, hidden_size=32, tie_word_embeddings=True)
    return add_smol_tokenizer(folder)


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    return save_decoder(tmp_path_factory.mktemp("endless"), max_position_embeddings=200_000)


@pytest.fixture(scope="module")
def server(talker):
    with serving(talker) as running:
        yield running


def at_once(work, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def test_a_real_model_answers_as_the_command_line_does(smol):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Say café 😀"}]
    [expected] = on_rows("run", smol, [{"messages": messages}], "--max-new-tokens", 12).rows
    with serving(smol, "--max-context", 512) as server:
        whole = server.chat(messages, max_completion_tokens=12, logprobs=True, extra_body={"return_token_ids": True})
        chunks = list(server.chat(messages, max_tokens=12, stream=True, stream_options={"include_usage": True}))
    [choice] = whole.choices
    assert (choice.message.content, choice.token_ids) == (expected["text"], expected["token_ids"])
    assert choice.finish_reason == chunks[-2].choices[0].finish_reason == expected["finish_reason"]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == expected["text"]
    assert chunks[0].choices[0].delta.role == "assistant" and len({chunk.id for chunk in chunks}) == 1
    assert chunks[-1].choices == [] and chunks[-1].usage.total_tokens == whole.usage.total_tokens
    assert whole.usage.completion_tokens == len(expected["token_ids"])
    spelt = b"".join(bytes(token.bytes) for token in choice.logprobs.content)
    assert spelt.decode(errors="replace").removesuffix("<|im_end|>") == expected["text"]


@pytest.mark.parametrize("extra", [0, 30 * MIB, 1024 * MIB])
def test_tokens_are_the_command_lines_whatever_else_is_in_the_batch(extra, tiny):
    settings = [
        dict(temperature=0),
        dict(temperature=0.9, seed=7),
        dict(temperature=1.3, top_p=0.8, top_k=20, seed=-3, repetition_penalty=1.2),
    ]
    start = random_ids([70], seed=9)[0]
    prompts = [start[: 17 * i] + ids for i, ids in enumerate(random_ids([1, 9, 40, 150, 300]))]
    expected = [row for s in settings for row in answers(tiny, prompts, *flags(max_new_tokens=40, **s))]
    with serving(tiny, budget=smallest_budget(tiny) + extra) as server:
        jobs = [(prompt, setting) for setting in settings for prompt in prompts]
        assert at_once(lambda job: server.token_ids(job[0], job[1], max_tokens=40)[0], jobs) == expected


def test_n_and_several_prompts(server, talker):
    prompts = ["One", "Two words"]
    options = dict(temperature=1, seed=3)
    rows = [{"text": prompt} for prompt in prompts]
    expected = on_rows("run", talker, rows, *flags(max_new_tokens=9, num_return_sequences=3, **options)).rows
    whole = server.complete(prompts, n=3, max_tokens=9, echo=True, **options)
    assert [choice.text for choice in whole.choices] == [prompts[i // 3] + r["text"] for i, r in enumerate(expected)]
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (3, 54)
    streamed = [""] * 3
    for chunk in server.chat("Hi", n=3, max_tokens=9, stream=True, **options):
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == [choice.message.content for choice in server.chat("Hi", n=3, max_tokens=9, **options).choices]
    assert len(set(streamed)) == 3


def test_a_stop_string_is_never_streamed(server):
    options = dict(max_tokens=12, temperature=1, seed=1)
    text = server.chat("Hi", **options).choices[0].message.content
    stop = text[len(text) // 2 :][:9]
    chunks = [chunk.choices[0] for chunk in server.chat("Hi", stop=["never", stop], stream=True, **options)]
    assert "".join(chunk.delta.content or "" for chunk in chunks) == text[: text.index(stop)]
    assert chunks[-1].finish_reason == "stop"


def test_logprobs_penalties_and_biases_match_transformers(tiny):
    [prompt] = random_ids([12])
    with serving(tiny) as server:
        options = dict(presence_penalty=-1.5, frequency_penalty=0.7, logit_bias={"7": 3, "2": -100})
        [choice] = server.complete(prompt, max_tokens=30, temperature=0, logprobs=3, **options).choices
    ids = choice.token_ids
    with torch.no_grad():
        logprobs = load_decoder(tiny)(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 :].log_softmax(-1)
    assert len(ids) == 30 > len(set(ids))
    for i, token in enumerate(ids):
        counts = torch.bincount(torch.tensor(ids[:i], dtype=torch.long), minlength=logprobs.shape[1])
        scores = logprobs[i] + 1.5 * (counts > 0) - 0.7 * counts
        scores[7] += 3
        scores[2] -= 100
        assert token == scores.argmax()
        assert choice.logprobs.token_logprobs[i] == pytest.approx(logprobs[i, token].item(), abs=1e-3)
        listed = {f"token_id:{j}": logprobs[i, j].item() for j in [*logprobs[i].topk(3).indices.tolist(), token]}
        assert choice.logprobs.top_logprobs[i] == pytest.approx(listed, abs=1e-3)


def test_streamed_logprobs_are_the_same(server):
    options = dict(max_tokens=20, temperature=2, seed=5, logprobs=True, top_logprobs=20)
    whole = server.chat(HELLO["messages"], n=3, **options).choices
    # The client's own helper puts the stream together.
    with server.client.chat.completions.stream(
        model=server.model, messages=HELLO["messages"], n=3, **options
    ) as stream:
        streamed = stream.until_done().current_completion_snapshot.choices
    for ours, theirs in zip(streamed, whole, strict=True):
        assert (ours.index, ours.message.content, ours.logprobs) == (
            theirs.index,
            theirs.message.content,
            theirs.logprobs,
        )
        assert [len(token.top_logprobs) for token in ours.logprobs.content] == [20] * 20


def test_labels_and_hints_change_nothing(server):
    hints = dict(
        metadata={"run": "7"},
        service_tier="default",
        prediction={"type": "content", "content": "Hello"},
        prompt_cache_options={"ttl": "30m"},
        prompt_cache_retention="24h",
        verbosity="medium",
        function_call="none",
    )
    part = {"type": "text", "text": "Hi", "prompt_cache_breakpoint": {"mode": "explicit"}}
    hinted = server.chat([{"role": "user", "content": [part]}], max_tokens=6, **hints)
    assert hinted.choices == server.chat("Hi", max_tokens=6).choices


def test_later_turns_do_not_read_their_prefix_again(server):
    conversations = [[{"role": "user", "content": f"{name} has a long story. " * 12}] for name in ("Ann", "Bo", "Cy")]
    firsts = [server.chat(messages, max_tokens=4) for messages in conversations]
    for messages, first in zip(conversations, firsts, strict=True):
        second = server.chat([*messages, first.choices[0].message, {"role": "user", "content": "Go on"}], max_tokens=4)
        assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens // 16 * 16 > 64


@pytest.mark.parametrize(
    "dtype, options, extra",
    [
        (torch.float32, [], 0),
        (torch.bfloat16, ["--num-assistant-tokens", 3], 100 * MIB),
        (torch.bfloat16, ["--quantize", "nf4", "--precision", "int8"], 100 * MIB),
    ],
)
def test_adapters_are_models_that_run_at_once(dtype, options, extra, tmp_path):
    base = save_decoder(tmp_path / "base", dtype=dtype, intermediate_size=128)
    kinds = {
        "lora": {},
        "dora": dict(use_dora=True),
        "whole": dict(modules_to_save=["lm_head", "embed_tokens", "norm"]),
    }
    for seed, (name, settings) in enumerate(kinds.items()):
        save_adapter(tmp_path / name, base, seed=seed, **settings)
    shutil.copy(base / "generation_config.json", tmp_path / "dora")
    edit_json(tmp_path / "dora/generation_config.json", repetition_penalty=1.5)
    prompts = random_ids([40, 3])
    expected = {"base": answers(base, prompts, "--max-new-tokens", 40, *options)}
    for name in kinds:
        expected[name] = answers(base, prompts, "--max-new-tokens", 40, "--adapter", tmp_path / name, *options)
    assert len({str(rows) for rows in expected.values()}) == 4

    args = [*options, "--adapter", tmp_path / "lora", *(f"--adapter={n}={tmp_path / n}" for n in ("dora", "whole"))]
    with serving(base, *args, budget=smallest_budget(base, *args) + extra) as server:
        assert [model.id for model in server.client.models.list()] == [
            str(base),
            str(tmp_path / "lora"),
            "dora",
            "whole",
        ]
        assert server.client.models.retrieve("dora").parent == str(base)
        names = [*expected] * 3
        results = at_once(lambda name: server.token_ids(prompts, model=name, max_tokens=40), names)
    assert results == [expected[name] for name in names]


@pytest.mark.parametrize("kind", ["recurrent", "sliding", "drafted"])
def test_conversations_that_fork_and_are_dropped_keep_their_tokens(kind, tiny, tmp_path):
    model = tiny if kind == "drafted" else tmp_path
    if kind == "recurrent":
        decoder("qwen3_5_text", **DELTA_NET).save(model)
    if kind == "sliding":
        save_decoder(model, "mistral", sliding_window=24, max_position_embeddings=4096)
    args = ["--max-concurrency", 3, *(["--draft-model", tiny] if kind == "drafted" else [])]
    chance = random.Random(0)
    prompts = random_ids([50, 90, 400])
    for ending in random_ids([20] * 27):
        earlier = chance.choice(prompts)
        prompts.append(earlier[: chance.choice([40, 420])] + ending)
    expected = answers(model, prompts, "--max-new-tokens", 12, "--speculate", "off")
    with serving(model, *args, budget=smallest_budget(model, *args) + 6 * MIB) as server:

        def ask(prompt):
            server.send("POST", COMPLETIONS, {"prompt": prompt}).close()
            return server.token_ids(prompt, max_tokens=12)[0]

        with ThreadPoolExecutor(5) as pool:
            assert list(pool.map(ask, prompts)) == expected
        assert server.wait_for(pages_running=0)["cached_tokens_total"] > 0


def test_speculation_is_on_unless_turned_off(tiny):
    for options, drafts in ([], True), (["--speculate", "off"], False):
        with serving(tiny, *options) as server:
            # Only the same token again and again, which is worth drafting however the clock runs.
            server.complete([7] * 50, max_tokens=400, logit_bias={"7": 100})
            assert (server.metrics()["accepted_draft_tokens_total"] > 0) == drafts


def test_an_adapter_that_cannot_share_a_batch_is_refused(tiny, tmp_path):
    save_adapter(tmp_path, tiny, vocabulary=310, modules_to_save=["lm_head", "embed_tokens"])
    assert "give it as MODEL" in pintpot("serve", tiny, "--adapter", tmp_path, "--plan", status=2).stderr


@pytest.mark.parametrize("beams", [1, 3])
def test_an_encoder_decoder(beams, tmp_path):
    make_seq2seq("bart").save_pretrained(tmp_path)
    prompts = random_ids([5, 60, 200, 33, 7])
    expected = answers(tmp_path, prompts, *flags(max_new_tokens=20, num_beams=beams))
    with serving(tmp_path, "--num-beams", beams) as server:
        assert at_once(lambda prompt: server.token_ids(prompt, max_tokens=20)[0], prompts) == expected


def chat_with(**fields):
    return CHAT, HELLO | fields


def completion_with(**fields):
    return COMPLETIONS, {"prompt": "Hi", "max_tokens": 2} | fields


TOOL = {"type": "function", "function": {"name": "f", "parameters": {}}}
BAD_REQUESTS = [
    (CHAT, "", 400, "not valid JSON"),
    (CHAT, '{"messages": [', 400, "not valid JSON"),
    (CHAT, b'{"messages": "\xff"}', 400, "not valid JSON"),
    (CHAT, '{"messages": [{"role": "user", "content": "\\ud800"}]}', 400, "not valid JSON"),
    (CHAT, "[]", 400, "must be an object"),
    (CHAT, "[" * 20_000, 400, "nests deeper"),
    (CHAT, "[" + "0," * 15_000 + "0]", 400, "values"),
    (CHAT, {str(i): 0 for i in range(2000)}, 400, "keys"),
    (CHAT, {}, 400, "messages"),
    (*chat_with(messages=[{"role": "user", "content": "x" * 100_000}]), 413, "over the limit"),
    (*chat_with(messages=[{"role": "user", "content": "1" * 600}]), 400, "the context of 512"),
    (*chat_with(messages=[{"role": "king", "content": ""}]), 400, "messages[0].role"),
    (*chat_with(messages=[{"role": "user"}]), 400, "messages[0].content"),
    (*chat_with(messages=[7]), 400, "messages[0]"),
    (*chat_with(messages=[{"role": "user", "content": [{"type": "image_url"}]}]), 400, "content[0].type"),
    (*chat_with(model="other"), 404, "no such model"),
    (*chat_with(temperature=-1), 400, "temperature must be"),
    (*chat_with(top_p="high"), 400, "top_p must be a number"),
    (*chat_with(max_tokens=0), 400, "max_tokens must be"),
    (*chat_with(max_tokens=1.5), 400, "whole number"),
    (*chat_with(seed=2**63), 400, "seed"),
    (*chat_with(n=129), 400, "n must be"),
    (*chat_with(stop=[""]), 400, "stop must not be empty"),
    (*chat_with(stop=["x"] * 17), 400, "stop"),
    (*chat_with(logit_bias={"49152": 1}), 400, "logit_bias"),
    (*chat_with(logit_bias={"a": 1}), 400, "logit_bias"),
    (*chat_with(logprobs=True, top_logprobs=21), 400, "top_logprobs"),
    (*chat_with(top_logprobs=2), 400, "needs logprobs"),
    (*chat_with(response_format={"type": "json_object"}), 400, "response_format"),
    (*chat_with(tools=[TOOL], tool_choice="required"), 400, "tool_choice"),
    (*chat_with(tools=[TOOL]), 400, "does not take tools"),
    (*chat_with(reasoning_effort="low"), 400, "does not take reasoning_effort"),
    (*chat_with(reasoning_effort="none"), 400, "does not take reasoning_effort"),
    (*chat_with(verbosity="low"), 400, "verbosity"),
    (*chat_with(audio={}), 400, "audio is not supported"),
    (*chat_with(chat_template="template.jinja"), 400, "chat_template is not supported"),
    (*chat_with(stream_options={"other": 1}), 400, "stream_options.other"),
    (*completion_with(prompt=[49152]), 400, "vocabulary"),
    (*completion_with(prompt=[-1]), 400, "prompt"),
    (*completion_with(prompt=None), 400, "prompt"),
    (*completion_with(prompt=["a"] * 65, n=2), 400, "128"),
    (*completion_with(best_of=3), 400, "best_of"),
    (*completion_with(suffix="end"), 400, "suffix"),
    (*completion_with(echo=True, logprobs=1), 400, "echo"),
    ("/v1/embeddings", {}, 404, "no such path"),
    ("/health", {}, 405, "GET"),
]


def test_bad_requests_get_errors_in_the_protocols_shape(server):
    for path, body, status, cause in BAD_REQUESTS:
        got, error = server.refusal("POST", path, body)
        assert got == status and cause in error["message"], (body, error)
    assert server.refusal("POST", CHAT, iter([b" " * 30_000] * 2))[0] == 413
    assert server.refusal("POST", CHAT, b" " * (8 * MIB))[0] == 413
    assert server.refusal("POST", CHAT, HELLO, {"Content-Type": "text/plain"})[0] == 415
    assert server.refusal("GET", "/health", headers={"Long": "x" * 3000})[0] == 400
    assert server.fetch("POST", CHAT, iter([json.dumps(HELLO).encode()]))[0] == 200
    with pytest.raises(openai.BadRequestError) as refusal:
        server.chat("1" * 600)
    assert refusal.value.code == "context_length_exceeded"


def test_a_request_cannot_name_a_path(server, tiny):
    for name in (str(tiny), "..", f"{server.model}/../{tiny.name}"):
        with pytest.raises(openai.NotFoundError):
            server.complete([5], model=name)
        assert server.refusal("GET", f"/v1/models/{name}")[0] == 404


def test_a_failing_request_leaves_the_others_alone(tmp_path):
    model = save_decoder(tmp_path, vocab_size=40)
    with serving(model) as server:
        bans_all = {"prompt": [5], "no_repeat_ngram_size": 1, "min_tokens": 100}
        status, error = server.refusal("POST", COMPLETIONS, bans_all)
        assert status == 500 and "ban every token" in error["message"]
        assert server.token_ids([5], max_tokens=9) == answers(model, [[5]], "--max-new-tokens", 9)


def test_web_pages_are_refused(server):
    for headers in ({"Origin": "https://page.example"}, {"Origin": "null"}, {"Host": f"page.example:{server.port}"}):
        for method, path in (("POST", CHAT), ("OPTIONS", CHAT), ("GET", "/v1/models")):
            assert server.refusal(method, path, HELLO if method == "POST" else None, headers)[0] == 403
    for host in ("localhost", "[::1]:80", "127.0.0.1"):
        assert server.fetch("GET", "/health", headers={"Host": host}) == (200, '{"status":"ok"}')


def test_a_refused_requests_body_is_never_read_as_a_request(server):
    inner = "GET /health HTTP/1.1\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"POST {CHAT} HTTP/1.1\r\nReferer: {'x' * 3000}\r\n\r\n{inner}".encode())
        heard = connection.makefile("rb").read()
    assert heard.count(b"HTTP/1.1 ") == 1 and heard.startswith(b"HTTP/1.1 400")


def test_a_key_guards_all_but_health(tiny):
    with serving(tiny, key="sesame") as server:
        assert len(server.token_ids([5], max_tokens=1)[0]) == 1
        for given in ("", "Bearer sesam", "Bearer sesamesesame", "Basic sesame"):
            for path in ("/v1/models", "/metrics"):
                assert server.refusal("GET", path, headers={"Authorization": given})[0] == 401
        assert server.fetch("GET", "/health", headers={"Authorization": ""})[0] == 200


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--host", "0.0.0.0"], "needs --api-key"),
        (["--host", "::"], "needs --api-key"),
        (["--host", "0.0.0.0", "--api-key", ""], "must not be empty"),
        (["--port", 70000], "--port"),
        (["--max-queue", -1], "--max-queue"),
        (["--adapter", "a=x", "--adapter", "a=y"], "two models"),
    ],
)
def test_bad_options(options, cause, tiny):
    assert cause in pintpot("serve", tiny, "--plan", *options, status=2).stderr


def test_a_port_is_not_shared(server, tiny):
    assert "cannot listen" in pintpot("serve", tiny, "--port", server.port, status=2, timeout=120).stderr


def test_a_full_queue_gets_429_and_clients_that_leave_free_their_pages(endless):
    with serving(endless, *LONG_CONTEXT, "--max-concurrency", 2, "--max-queue", 2) as server:
        clients = [server.send("POST", COMPLETIONS, ENDLESS | {"stream": i % 2 == 0}) for i in range(4)]
        assert server.wait_for(requests_running=2, requests_waiting=2)["requests_limit"] == 4
        with pytest.raises(openai.RateLimitError):
            server.complete([5], max_tokens=1)
        while server.metrics()["pages_running"] < 6:
            pass
        for client in clients:
            client.close()
        server.wait_for(requests_running=0, requests_waiting=0, pages_running=0, requests_cancelled_total=4)
        assert server.token_ids([5] * 50, max_tokens=9) == answers(endless, [[5] * 50], "--max-new-tokens", 9)


def test_a_short_request_does_not_wait_for_a_long_one_and_a_signal_ends_both(endless):
    with serving(endless, *LONG_CONTEXT) as server:
        client = server.send("POST", COMPLETIONS, ENDLESS)
        server.wait_for(requests_running=1)
        assert len(server.token_ids([9], {"min_tokens": 5}, max_tokens=5)[0]) == 5
    assert client.getresponse().status == 500


def test_a_request_waits_for_free_pages(tmp_path):
    model = save_decoder(tmp_path, max_position_embeddings=200_000, head_dim=512)
    args = [*LONG_CONTEXT, "--max-concurrency", 2, "--speculate", "off"]
    with serving(model, *args, budget=smallest_budget(model, *args) + 48 * MIB) as server:
        plan = server.metrics()
        assert plan["sequences_limit"] == 2 and plan["pages_resident"] < 128
        first = server.send("POST", COMPLETIONS, ENDLESS)
        server.wait_for(requests_running=1)
        second = server.send("POST", COMPLETIONS, ENDLESS | {"prompt": [6] * 2000})
        passes = server.wait_for(requests_waiting=1)["passes_total"]
        while server.metrics()["passes_total"] < passes + 3:
            pass
        assert server.metrics()["requests_waiting"] == 1
        first.close()
        server.wait_for(requests_running=1, requests_waiting=0, requests_cancelled_total=1)
        second.close()


def test_a_request_that_the_template_inflates_is_refused(talker, tmp_path):
    (tmp_path / "wordy.jinja").write_text("{{ messages[0].content * 2000 }}")
    with serving(talker, "--chat-template", tmp_path / "wordy.jinja", "--max-request-size", "1KiB") as server:
        status, error = server.refusal("POST", CHAT, HELLO)
    assert status == 400 and "chat template makes" in error["message"]


def mixed_requests(server, count, seed):
    chance = random.Random(seed)

    def good():
        text = "".join(chance.choices("ab 1é", k=chance.randrange(1, 60)))
        options = dict(stream=chance.random() < 0.5, n=chance.choice([1, 1, 2]), temperature=chance.choice([0, 1]))
        return *chat_with(messages=[{"role": "user", "content": text}], logprobs=chance.random() < 0.2, **options), 200

    requests = [good() if chance.random() < 0.5 else chance.choice(BAD_REQUESTS)[:3] for _ in range(count)]

    def check(request):
        path, body, status = request
        assert server.fetch("POST", path, body)[0] == status

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(check, requests))


@pytest.mark.parametrize(("precision", "cache"), [("bf16", 112 * MIB), ("f32", 225 * MIB)], ids=["bf16", "f32"])
def test_a_stated_concurrency_has_its_cache_ready(smol, precision, cache):
    """The cache holds 16 answers of 320 tokens, and no weight has been read yet. Its default type is the CPU's."""
    options = ["--max-concurrency", 16, "--max-context", 320, "--precision", precision]
    with serving(smol, *options, budget=1024 * MIB) as server:
        assert cache < server.memory_bytes("VmRSS") < cache + 88 * MIB
        server.wait_for(pages_running=0, pages_cached=0)


def test_the_smallest_budget_holds_under_load(talker):
    with serving(talker, budget=smallest_budget(talker)) as server:
        mixed_requests(server, 300, seed=0)
        largest = chat_with(messages=[{"role": "user", "content": "1 " * 18_000}])
        assert set(at_once(lambda _: server.fetch("POST", *largest)[0], range(72))) == {400}


@pytest.mark.full
def test_ten_thousand_mixed_requests_leave_memory_flat(talker):
    with serving(talker, budget=smallest_budget(talker) + 30 * MIB) as server:
        mixed_requests(server, 2000, seed=1)
        baseline = server.memory_bytes("VmRSS")
        mixed_requests(server, 10_000, seed=2)
        assert server.memory_bytes("VmRSS") < baseline + 3 * MIB
        server.wait_for(pages_running=0)
