"""Chat templates against transformers, and against jinja2 as transformers sets it up."""

import json
import random
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from chat_conversations import ASK, CONVERSATIONS, ONE_CALL, SYSTEM, TOOLS, TURNS
from huggingface_hub import hf_hub_download
from support import SMOL, run
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

FAMILIES = Path(find_spec("trl").origin).parent / "chat_templates"
SNIPPETS = (Path(__file__).parent / "jinja_snippets.txt").read_text(encoding="utf-8").splitlines()
VARIABLES = {
    "text": "aßç😀 éz",
    "numbers": [3, 1, 4, 1, 5],
    "people": [{"name": "b", "age": 40, "pet": ["cat"]}, {"name": "C", "age": 30}, {"name": "a", "age": 40}],
    "data": {"text": '<é😀> "\\\n', "list": [1.0, None, {"b": True, "a": []}], "huge": 2**64 - 1},
}


def write_checkpoint(folder, files):
    """Each file is given as text, bytes or JSON."""
    Tokenizer(models.BPE({"a": 0}, [])).save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        text = json.dumps(content) if isinstance(content, dict) else content
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


@pytest.fixture
def folder(tmp_path):
    return write_checkpoint(tmp_path, {"tokenizer_config.json": {"bos_token": "<s>", "eos_token": "</s>"}})


def case(template=None, messages=(ASK,), variables=None, prompt=False):
    request = {"messages": list(messages), "variables": variables or {}, "add_generation_prompt": prompt}
    return request if template is None else {**request, "template": template}


def probe(folder, cases):
    return run("template_probe", stdin="".join(json.dumps({"folder": str(folder), **c}) + "\n" for c in cases))


def render(folder, *args, **options):
    return probe(folder, [case(*args, **options)]).rows[0]


def reference(tokenizer, request):
    """None where transformers raises."""
    try:
        return tokenizer.apply_chat_template(
            request["messages"],
            chat_template=request.get("template"),
            add_generation_prompt=request["add_generation_prompt"],
            tokenize=False,
            **request["variables"],
        )
    except Exception:
        return None


def compare(folder, cases):
    """Asserts that each case gives transformers' text or fails as it does, and returns the texts."""
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    expected = [reference(tokenizer, request) for request in cases]
    differences = [
        (request.get("template", "")[:300], answer.get("text", answer.get("error")), text)
        for request, answer, text in zip(cases, probe(folder, cases).rows, expected, strict=True)
        # A template that prints the time may have been rendered either side of a tick.
        if answer.get("text") != text and answer.get("text") != reference(tokenizer, request)
    ]
    assert not differences
    return expected


def conversations(template):
    return [case(template, *conversation, prompt) for conversation in CONVERSATIONS for prompt in (False, True)]


def test_the_main_families(folder):
    paths = sorted(FAMILIES.glob("*.jinja"))
    assert len(paths) > 20
    texts = compare(folder, [c for path in paths for c in conversations(path.read_text(encoding="utf-8"))])
    assert 0 < texts.count(None) < len(texts) / 3


def test_a_real_checkpoint(tmp_path):
    for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        shutil.copy(hf_hub_download(SMOL, name), tmp_path)
    assert compare(tmp_path, conversations(None))[1].endswith("Zürich?<|im_end|>\n<|im_start|>assistant\n")


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_snippets(folder):
    texts = compare(folder, [case(snippet + "{{ '' }}", variables=VARIABLES) for snippet in SNIPPETS])
    assert 0 < texts.count(None) < len(texts) / 2


def test_whitespace_control(folder):
    choose = random.Random(0).choice

    def space():
        return "".join(choose(["", " ", "\t", "\n", "\n", "\r\n", "\r", "\u00a0", "x"]) for _ in range(3))

    def tag(start, inside, end):
        signs = ["", "", "-", "+"]
        return f"{start}{choose(signs)} {inside} {choose(signs[:3] if end == '}}' else signs)}{end}{space()}"

    def piece():
        opening, closing = choose([("if 1", "endif"), ("raw", "endraw")])
        block = tag("{%", opening, "%}").replace("raw +", "raw ") + tag("{%", closing, "%}")
        return choose([tag("{{", "1", "}}"), tag("{#", "c", "#}"), block])

    templates = [space() + piece() + piece() + tag("{%", "set a = 1", "%}") for _ in range(500)]
    assert None not in compare(folder, [case(template) for template in templates])


TOKENS = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}|{{ boi_token }}|{{ add_bos_token }}"
NAMED = [{"name": name, "template": "{{ '" + name + "' }}"} for name in ("default", "tool_use", "rag")]
ADDED = {"__type": "AddedToken", "content": "<s>", "lstrip": False}
LEGACY = {"bos_token": {"content": "<old>"}, "pad_token": "<pad>", "additional_special_tokens": ["<x>"]}
LAYOUTS = {
    "string": {"tokenizer_config.json": {"chat_template": "{{ 1 }}"}},
    "list": {"tokenizer_config.json": {"chat_template": NAMED}},
    "no default": {"tokenizer_config.json": {"chat_template": NAMED[1:]}},
    "broken tool_use": {"tokenizer_config.json": {"chat_template": [NAMED[0], {"name": "tool_use", "template": "{{"}]}},
    "file over config": {"tokenizer_config.json": {"chat_template": NAMED}, "chat_template.jinja": "file\r\n\r\n"},
    "folder": {
        "tokenizer_config.json": {},
        "chat_template.jinja": "file",
        "additional_chat_templates/tool_use.jinja": "tools",
    },
    "tokens": {
        "tokenizer_config.json": {
            "chat_template": TOKENS,
            "added_tokens_decoder": {},
            "add_bos_token": True,
            "bos_token": ADDED,
            "pad_token": None,
            "image_token": "<image>",
            "extra_special_tokens": {"boi_token": "<boi>"},
        },
        "special_tokens_map.json": LEGACY,
    },
    "legacy tokens": {
        "tokenizer_config.json": {"extra_special_tokens": ["<y>"], "chat_template": TOKENS, "bos_token": "<s>"},
        "special_tokens_map.json": LEGACY,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_where_templates_and_tokens_are_found(tmp_path, layout):
    variables = [{}, TOOLS, {"tools": []}, {"tools": None}, {"eos_token": "mine"}, {"tools": ["bad"]}]
    cases = [*(case(variables=v) for v in variables), case(messages=[]), case(messages=["bad"])]
    assert any(compare(write_checkpoint(tmp_path, LAYOUTS[layout]), cases))


def test_replacements(tmp_path):
    write_checkpoint(tmp_path, LAYOUTS["list"] | {"mine.jinja": "\ufeff{% if 1 %}\r\nmine\r\n{% endif %}\r\n"})
    assert render(tmp_path, "rag", variables=TOOLS)["text"] == "rag"
    assert render(tmp_path, str(tmp_path / "mine.jinja"))["text"] == "mine\n"
    assert "(default, tool_use, rag)" in render(tmp_path, "misspelt.jinja")["error"]
    write_checkpoint(tmp_path, {"additional_chat_templates/rag.jinja": "from a file"})
    assert render(tmp_path, "rag")["text"] == "from a file"


def test_a_processor_template_is_the_last_resort(folder):
    assert render(folder).keys() == {"rendering_bytes"}
    write_checkpoint(folder, {"chat_template.json": "\ufeff" + json.dumps({"chat_template": "{{ bos_token }}"})})
    assert render(folder)["text"] == "<s>"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("chat_template.jinja", "a\n\n{{ 1 + }}", ", line 3: expected an expression, found '}}'"),
        ("chat_template.jinja", "\n{{ raise_exception('Roles must alternate') }}", ", line 2: .*Roles must alternate"),
        ("chat_template.jinja", "{{ user.name }}", ", line 1: 'user' is undefined"),
        ("chat_template.jinja", "{{ 1 | urlize }}", ", line 1: no filter named 'urlize' is implemented"),
        ("chat_template.jinja", b"caf\xe9", ": the template is not UTF-8"),
        ("tokenizer_config.json", '{"chat_template": "a', ": not valid JSON"),
        ("tokenizer_config.json", {"chat_template": [1]}, ": chat_template must be a string"),
        ("tokenizer_config.json", {f"a{i}_token": "a" for i in range(3000)}, ": .* limit of 4096 values"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, name, content, cause):
    assert re.match(
        re.escape(str(tmp_path / name)) + cause, render(write_checkpoint(tmp_path, {name: content}))["error"]
    )


def forever(body, before=""):
    loop = "{% for i in range(100000) %}"
    return before + "{% set ns = namespace(x='ab', l=[]) %}" + loop * 2 + body + "{% endfor %}" * 2


BIG = "{% set s = 'a' * 200000 %}"
DOUBLED = "{% set a = [] %}{% set b = [] %}" + "{% set a = [a, a] %}{% set b = [b, b] %}" * 60
RUNAWAYS = [
    ("steps", forever("")),
    ("steps", forever("{% if s[:100000] ~ 'b' in s %}{% endif %}", BIG)),
    ("steps", forever("{% set n = s | length + s | upper | length %}", BIG)),
    ("steps", forever("{% set n = s[150000] ~ s.strip('a') %}", BIG)),
    ("steps", forever("{% set n = range(9000) | sort(true) %}")),
    ("steps", DOUBLED + "{{ a == b }}"),
    ("steps", "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}"),
    ("memory", forever("text")),
    ("memory", forever("{% set ns.x = ns.x + ns.x %}")),
    ("memory", forever("{% set ns.l = ns.l + ns.l + [1] %}")),
    ("memory", forever("{% set ns.x = namespace(next=ns.x) %}")),
    ("memory", DOUBLED + "{{ a | tojson }}"),
    ("memory", "{{ 'ab' * 9223372036854775807 }}"),
    ("memory", BIG + "{{ s.replace('a', s) }}"),
    ("nesting", forever("{% set ns.l = [ns.l] %}")),
    ("nesting", "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"),
    ("nesting", "{% macro m() %}{% for i in [1] if m() %}{% endfor %}{% endmacro %}{{ m() }}"),
    ("nesting", "{% set ns = namespace() %}{% set ns.me = [ns] %}{{ ns }}"),
    ("nesting", "{{ 'a' | map(*['map'] * 5000) }}"),
    ("nesting", "{{ " + "(" * 5000 + " }}"),
    ("nesting", "{{ " + "not " * 5000 + " }}"),
    ("nesting", "{{ 1" + " + 1" * 5000 + " }}"),
    ("nesting", "{% if 1 %}" * 5000),
    ("64 bits", "{{ 9 ** 9999999999 }}"),
]


@pytest.fixture
def idle_bytes(folder):
    """The probe's own peak, with the code that reports an error paged in."""
    return probe(folder, [case("{{ [1] | tojson | upper + 1 }}")]).peak_bytes


@pytest.mark.parametrize(("limit", "template"), RUNAWAYS, ids=range(len(RUNAWAYS)))
def test_a_runaway_template_is_refused_within_its_memory(folder, idle_bytes, limit, template):
    outcome = probe(write_checkpoint(folder, {"chat_template.jinja": template}), [case()])
    [answer] = outcome.rows
    assert re.search(rf"chat_template\.jinja, line 1: .*limit of .*{limit}", answer["error"])
    assert outcome.peak_bytes - idle_bytes <= answer["rendering_bytes"]


def test_a_config_of_many_added_tokens_is_not_held(folder, idle_bytes):
    added = {str(i): {"content": f"<unused{i}>", "special": False} for i in range(100_000)}
    config = {"added_tokens_decoder": added, "chat_template": "{{ eos_token }}", "eos_token": "<eos>"}
    outcome = probe(write_checkpoint(folder, {"tokenizer_config.json": config}), [case()])
    [answer] = outcome.rows
    assert answer["text"] == "<eos>"
    assert outcome.peak_bytes - idle_bytes <= answer["memory_bytes"] + answer["rendering_bytes"] < 3 << 20


@pytest.mark.parametrize("family", ["llama3_1", "qwen3", "gptoss", pytest.param("gemma4", marks=pytest.mark.full)])
def test_long_conversations_fit_the_limits(folder, family):
    template = (FAMILIES / f"{family}.jinja").read_text(encoding="utf-8")
    long_message = {"role": "user", "content": "Zürich " * 300_000}
    turns = [SYSTEM, *TURNS[:2] * 1000]
    cases = [case(template, turns), case(template, [long_message]), case(template, ONE_CALL * 100, TOOLS)]
    assert None not in compare(folder, cases)
