"""Tools, calls and results reach the prompt in the form that each family's template reads, or are refused."""

import importlib.util
import json
from pathlib import Path

import pytest
from reciter import save_reciter
from serving import CHAT, serving
from support import on_rows, pintpot, write_rows

FUNCTION = {
    "name": "weather",
    "description": "Forecast",
    "parameters": {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}},
}
TOOLS = [{"type": "function", "function": FUNCTION}]


def call(city, number):
    function = {"name": "weather", "arguments": {"city": city}}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def history(*cities):
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "content": "", "tool_calls": [call(city, i) for i, city in enumerate(cities)]},
        *({"role": "tool", "tool_call_id": f"call0000{i}", "content": f"Drizzle {i}"} for i in range(len(cities))),
    ]


def each_message(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


PLAIN = each_message("<{{ m.role }}>{{ m.content }}")
NAMES = "{% for tool in tools or [] %}#{{ tool.function.name }}{% endfor %}"
OSLO, BERN = (json.dumps(call(city, 0)["function"]) for city in ("Oslo", "Bern"))
START = "<system>Be brief.<user>Rain?"
GLM_TURNS = '<assistant>weather\n{"city": "Oslo"}<assistant>weather\n{"city": "Bern"}'
# A template that reads what the family's does, and what it should make of history("Oslo", "Bern").
DIALECTS = {
    "glm-4-0414": (
        NAMES
        + each_message(
            "{% if m.role == 'observation' %}<|observation|>{{ m.content }}{% elif m.role != 'tool' %}<{{ m.role }}>"
            "{% if m.metadata %}{{ m.metadata ~ '\n' }}{% endif %}{{ m.content }}{% endif %}"
        ),
        f"#weather{START}{GLM_TURNS}<|observation|>Drizzle 0<|observation|>Drizzle 1",
    ),
    "glm-4": (
        "[gMASK]"
        + each_message(
            "{% for tool in m.tools %}{% if tool.type == 'function' %}#{{ tool.function.name }}{% endif %}{% endfor %}"
            "<{{ m.role }}>{% if m.metadata %}{{ m.metadata ~ '\n' }}{% endif %}{{ m.content }}"
        ),
        f"[gMASK]#weather{START}{GLM_TURNS}<observation>Drizzle 0<observation>Drizzle 1",
    ),
    "olmo": (
        each_message(
            "{% if m.role != 'tool' %}<{{ m.role }}>{{ m.content }}{{ m.functions }}{{ m.function_calls }}{% endif %}"
        ),
        f'<system>Be brief.{json.dumps(TOOLS)}<user>Rain?<assistant>weather(city="Oslo")\nweather(city="Bern")'
        "<environment>Drizzle 0<environment>Drizzle 1",
    ),
    "phi": (
        each_message("<{{ m.role }}>{{ m.content }}{% if m.tools %}{{ '<|tool|>' + m.tools }}{% endif %}"),
        f"<system>Be brief.<|tool|>{json.dumps([FUNCTION])}<user>Rain?<assistant><|tool_call|>[{OSLO}, {BERN}]"
        "<|/tool_call|><tool_response>Drizzle 0<tool_response>Drizzle 1",
    ),
    "granite 3.0": (
        NAMES + each_message("<{{ 'call' if m.role == 'assistant_tool_call' else m.role }}>{{ m.content }}"),
        f"#weather{START}<call>[{OSLO}, {BERN}]<tool_response>Drizzle 0<tool_response>Drizzle 1",
    ),
    "granite": (
        NAMES + "Use <|tool_call|>" + PLAIN,
        f"#weatherUse <|tool_call|>{START}<assistant><|tool_call|>[{OSLO}, {BERN}]"
        "<tool_response>Drizzle 0<tool_response>Drizzle 1",
    ),
    "smollm3": (
        NAMES + "Use <tool_call>" + PLAIN,
        f"#weatherUse <tool_call>{START}<assistant><tool_call>\n{OSLO}\n</tool_call>\n<tool_call>\n{BERN}\n</tool_call>"
        "<tool>Drizzle 0<tool>Drizzle 1",
    ),
}
CALLS = "{% for call in m.tool_calls %}{{ call.function.arguments }}{% endfor %}"
DROPPING = {
    "does not take tools": each_message("{{ m.content }}" + CALLS),
    "does not take tools with these messages": "{% if messages | length == 1 %}" + NAMES + "{% endif %}" + PLAIN,
    "drops a tool call at messages[2]": NAMES + PLAIN,
    "drops a tool call": NAMES + each_message("{{ m.content }}{% if m.tool_calls %}{{ m.tool_calls[0] }}{% endif %}"),
    "drops the tool message at messages[3]": NAMES + each_message("{{ m.content if m.role != 'tool' }}" + CALLS),
    "drops the system message": NAMES + each_message("{{ m.content if m.role != 'system' }}" + CALLS),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_reciter(tmp_path_factory.mktemp("reciter"), {8000: ""}, ["<eos>"], PLAIN)


def prompt_text(model, template, messages):
    """`run` must take it too."""
    row, args = {"messages": messages, "tools": TOOLS}, ["--chat-template", template]
    on_rows("run", model, [row], *args, "--max-new-tokens", 1)
    return on_rows("tokenize", model, [row], *args).rows[0]["text"]


def request_for(messages):
    for given in messages[2]["tool_calls"]:
        given["function"]["arguments"] = json.dumps(given["function"]["arguments"])
    return {"messages": messages, "tools": TOOLS, "max_tokens": 1}


@pytest.mark.parametrize("name", DIALECTS)
def test_a_history_takes_the_templates_own_form(name, model):
    template, expected = DIALECTS[name]
    assert prompt_text(model, template, history("Oslo", "Bern")) == expected
    with serving(model, "--chat-template", template) as server:
        status, text = server.fetch("POST", CHAT, request_for(history("Oslo", "Bern")))
    assert status == 200 and json.loads(text)["usage"]["prompt_tokens"] == len(expected)


def test_tools_get_a_system_message_if_they_need_one(model):
    text = prompt_text(model, DIALECTS["phi"][0], [{"role": "user", "content": "Rain?"}])
    assert text.startswith("<system>You are") and text.endswith(f"<|tool|>{json.dumps([FUNCTION])}<user>Rain?")


@pytest.mark.parametrize("cause", DROPPING)
def test_what_a_template_drops_is_refused(cause, model):
    args = ["--chat-template", DROPPING[cause]]
    assert (
        cause in on_rows("run", model, [{"messages": history("Oslo", "Bern"), "tools": TOOLS}], *args, status=2).stderr
    )
    with serving(model, *args) as server:
        status, error = server.refusal("POST", CHAT, request_for(history("Oslo", "Bern")))
    assert status == 400 and cause in error["message"]


@pytest.mark.parametrize(
    "name",
    [
        "gemma4",
        "gptoss",
        "llama3_1",
        "llama3_2",
        "mistral_7b_v0_3",
        "mistral_nemo",
        "olmo3_instruct",
        "olmo3_think",
        "phi4_mini",
        "qwen2_5",
        "qwen3",
        "qwen3_5_think",
        "qwen3_6",
        "qwen3_coder",
        "qwen3_vl",
        "smollm3",
    ],
)
def test_publishers_templates_show_everything(name, model):
    """TRL carries them."""
    template = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates") / f"{name}.jinja"
    source = '{% set bos_token, eos_token = "", "" %}' + template.read_text()
    text = prompt_text(model, source, history("Oslo"))
    assert [part for part in ("Be brief.", "Forecast", "Rain?", "Oslo", "Drizzle 0") if text.count(part) != 1] == []


ANSWER = {"role": "assistant", "content": "Wet."}


@pytest.mark.parametrize("cause", DROPPING)
def test_rows_to_learn_or_score_are_refused_alike(cause, model, tmp_path):
    rows = write_rows(
        tmp_path / "rows.jsonl",
        [{"input_ids": [5, 6]}, {"messages": [*history("Oslo", "Bern"), ANSWER], "tools": TOOLS}],
    )
    for job in (["score", model, "--input", rows], ["train", model, "--data", rows, "-o", tmp_path / "lora"]):
        error = pintpot(*job, "--chat-template", DROPPING[cause], status=2).stderr
        assert cause in error and "line 2" in error and "--chat-template" in error


@pytest.mark.parametrize(
    "row, task",
    [
        ({"prompt": "Rain?", "completion": "Wet."}, "sft"),
        (
            {
                "messages": [
                    {"role": "user", "content": "Rain?"},
                    ANSWER | {"content": [{"type": "text", "text": "Wet."}]},
                ]
            },
            "sft",
        ),
        ({"prompt": "Rain?", "chosen": "Wet.", "rejected": "Dry."}, "dpo"),
        ({"prompt": "Rain?", "chosen": "Wet.", "rejected": "Dry."}, "reward"),
    ],
)
def test_a_dropped_answer_is_refused(row, task, model, tmp_path):
    template = each_message("<{{ m.role }}>{{ m.content if m.role == 'user' }}")
    job = ["--data", write_rows(tmp_path / "rows.jsonl", [row]), "--task", task, "--preview", 1]
    assert "drops the assistant message" in pintpot("train", model, *job, "--chat-template", template, status=2).stderr


@pytest.mark.parametrize("name", ["mistral_7b_v0_3", "mistral_nemo"])
def test_mistrals_system_text_is_learnt_where_a_prompt_has_it(name, model):
    template = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates") / f"{name}.jinja"
    args = ["--chat-template", '{% set bos_token, eos_token = "", "" %}' + template.read_text()]
    rows = [{"messages": history()[:2]}, {"messages": [*history()[:2], ANSWER]}]
    question, whole = (row["text"] for row in on_rows("tokenize", model, rows, *args).rows)
    assert "Be brief." in question and whole.startswith(question)
    on_rows("score", model, rows, *args)
