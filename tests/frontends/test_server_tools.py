"""Reasoning and calls of tools in each family's notation, from a model that recites them a byte at a time."""

import json

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from reciter import save_reciter
from serving import serving
from tokenizers import pre_tokenizers

PARIS = ("weather", {"city": "Paris", "days": 3})
SEVEN = ("weather", {"city": "7", "hourly": True, "where": {"near": ["a:b", 1.5]}})
JSON_CALL = '{"name": "weather", "arguments": {"city": "Paris", "days": 3}}'
ARGUMENTS = '{"city": "Paris", "days": 3}'
# What the model writes; then the reasoning, content and calls that come of it.
SCRIPTS = {
    "plain": (" Two  spaces, a <tag> and é\n", "", " Two  spaces, a <tag> and é\n", []),
    "think": ("<think>\nHmm.\nYes.\n</think>\n\nIt is.", "Hmm.\nYes.", "It is.", []),
    "think, opened by the template": ("Hmm.\n</think>\n\nIt is.", "Hmm.", "It is.", []),
    "think, cut short": ("<think>Hmm </thi", "Hmm </thi", "", []),
    "qwen": (
        f"<think>So.</think>\nLooking.\n<tool_call>\n{JSON_CALL}\n</tool_call>\n<tool_call>\n{JSON_CALL}\n</tool_call>",
        "So.",
        "Looking.",
        [PARIS, PARIS],
    ),
    "qwen3.5": (
        "<tool_call>\n<function=weather>\n<parameter=city>\n7\n</parameter>\n<parameter=hourly>\nTrue\n</parameter>\n"
        '<parameter=where>\n{"near": ["a:b", 1.5]}\n</parameter>\n</function>\n</tool_call>',
        "",
        None,
        [SEVEN],
    ),
    "qwen3-coder, in Python's literals": (
        "<tool_call>\n<function=weather>\n<parameter=days>\nNone\n</parameter>\n<parameter=where>\n{'near': [False]}\n"
        "</parameter>\n</function>\n</tool_call>",
        "",
        None,
        [("weather", {"days": None, "where": {"near": [False]}})],
    ),
    "gemma, with None": ("<|tool_call>call:weather{days:None}<tool_call|>", "", None, [("weather", {"days": None})]),
    "glm": (
        "<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Paris</arg_value>\n<arg_key>days</arg_key>\n"
        "<arg_value>3</arg_value>\n</tool_call>",
        "",
        None,
        [PARIS],
    ),
    "llama": (JSON_CALL.replace("arguments", "parameters"), "", None, [PARIS]),
    "llama, tagged": ("<|python_tag|>" + JSON_CALL.replace("arguments", "parameters"), "", None, [PARIS]),
    "mistral": (f"[TOOL_CALLS] [{JSON_CALL}, {JSON_CALL}]", "", None, [PARIS, PARIS]),
    "mistral, later": (
        f"[THINK]So.[/THINK][TOOL_CALLS]weather[ARGS]{ARGUMENTS}[TOOL_CALLS]weather[CALL_ID]a1[ARGS]{ARGUMENTS}",
        "So.",
        None,
        [PARIS, PARIS],
    ),
    "phi": (f"<|tool_call|>[{JSON_CALL}]<|/tool_call|>", "", None, [PARIS]),
    "gemma": (
        '<|channel>thought\nSo.\n<channel|><|tool_call>call:weather{city:<|"|>7<|"|>,hourly:true,'
        'where:{near:[<|"|>a:b<|"|>,1.5]}}<tool_call|>',
        "So.",
        None,
        [SEVEN],
    ),
    "gpt-oss": (
        "<|channel|>analysis<|message|>So.<|end|><|start|>assistant<|channel|>final<|message|>It is.",
        "So.",
        "It is.",
        [],
    ),
    "gpt-oss, calling": (
        "<|channel|>analysis<|message|>So.<|end|><|start|>assistant<|channel|>commentary to=functions.weather "
        f"<|constrain|>json<|message|>{ARGUMENTS}<|call|>",
        "So.",
        None,
        [PARIS],
    ),
    "glm-4": (f"weather\n{ARGUMENTS}", "", None, [PARIS]),
    "glm-4, after text": (
        f"\nLooking.<|assistant|>weather\n{ARGUMENTS}<|assistant|>weather\n{ARGUMENTS}",
        "",
        "Looking.",
        [PARIS, PARIS],
    ),
    "glm-4, text that starts with the name": ("weather\nis fine", "", "weather\nis fine", []),
    "glm-4, another name": (f"climate\n{ARGUMENTS}", "", f"climate\n{ARGUMENTS}", []),
    "glm-z1": (f"<think>So.</think>\nweather\n{ARGUMENTS}", "So.", None, [PARIS]),
    "olmo": (
        '<function_calls>weather(city="Paris", days=3)\n'
        'weather(city="7", hourly=true, where={"near": ["a:b", 1.5]})</function_calls>',
        "",
        None,
        [PARIS, SEVEN],
    ),
    "olmo, in Python's literals": (
        "On it.<function_calls>weather(city='It\\'s \"(a=1)\"\\n\\u00e9', at=(-1, None, True),)\n"
        "weather()</function_calls>",
        "",
        "On it.",
        [("weather", {"city": 'It\'s "(a=1)"\né', "at": [-1, None, True]}), ("weather", {})],
    ),
    "olmo, with no literal": (
        "<function_calls>weather(city=town)</function_calls>",
        "",
        "<function_calls>weather(city=town)</function_calls>",
        [],
    ),
    "llama, as Python": ("[weather(city='Paris', days=3), weather(city='Paris', days=3)]", "", None, [PARIS, PARIS]),
    "llama, as a tag": (f"<function=weather>{ARGUMENTS}</function>", "", None, [PARIS]),
    "llama, several": (f"<|python_tag|>{JSON_CALL}; {JSON_CALL}", "", None, [PARIS, PARIS]),
    "llama, indented": (json.dumps(json.loads(JSON_CALL), indent=1), "", None, [PARIS]),
    "phi, bare": (f"[{JSON_CALL}]", "", None, [PARIS]),
    "phi, functools": (f"functools[{JSON_CALL}]", "", None, [PARIS]),
    "granite": (f"<|tool_call|>[{JSON_CALL}]", "", None, [PARIS]),
    "granite 3.2, thinking": ("Here is my thought process:\nSo.\n\nHere is my response:\nIt is.", "So.", "It is.", []),
    "granite 3.3, thinking": ("<think>So.</think><response>It is.</response>", "So.", "It is.", []),
    "a response tag of another's": ("<think>So.</think><response>It is.", "So.", "<response>It is.", []),
    "functiongemma": (
        "<start_function_call>call:weather{city:<escape>Paris<escape>,days:3}<end_function_call>",
        "",
        None,
        [PARIS],
    ),
    "a broken call": ('<tool_call>{"name": </tool_call>', "", '<tool_call>{"name": </tool_call>', []),
    "a call cut short": ("<tool_call>weather", "", "<tool_call>weather", []),
    "JSON that is no call": ('{"name": "Ann"}', "", '{"name": "Ann"}', []),
}
SPECIAL = [
    "<eos>",
    "[TOOL_CALLS]",
    "[ARGS]",
    "[CALL_ID]",
    "[THINK]",
    "[/THINK]",
    "<|python_tag|>",
    "<|tool_call|>",
    "<|/tool_call|>",
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    '<|"|>',
    "<|channel|>",
    "<|message|>",
    "<|end|>",
    "<|start|>",
    "<|constrain|>",
    "<|call|>",
    "<|assistant|>",
    "<|end_of_role|>",
    "<function_calls>",
    "<escape>",
]
TEMPLATE = (
    "{% if raises %}{{ raise_exception(messages | tojson ~ tools | tojson) }}{% endif %}"
    "{% if enable_thinking is false %}{{ raise_exception('no thinking') }}{% endif %}"
    "{{ 'T' if tools else '-' }}{{ messages[0].content }}{{ last }}"
)
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Forecast", "parameters": PARAMETERS}}]
SPACING = 220
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


def prompt_for(name):
    """The model goes by position alone, so a prompt's length chooses its script."""
    ending = "<think>\n" if "opened by the template" in name else ""
    return ending.rjust(SPACING * list(SCRIPTS).index(name) + 9, "x")


def chat(server, name, **options):
    """The last token of a prompt tells some families from others."""
    prompt, last = prompt_for(name), {"glm-4": "<|assistant|>", "granite": "<|end_of_role|>"}
    last = last.get(name.split()[0].rstrip(","), "")
    return server.chat(prompt[bool(last) :], extra_body={"chat_template_kwargs": {"last": last}}, **options)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    scripts = {1 + len(prompt_for(name)): script for name, (script, *_) in SCRIPTS.items()}
    folder = save_reciter(tmp_path_factory.mktemp("reciter"), scripts, SPECIAL, TEMPLATE)
    with serving(folder, "--speculate", "off") as running:
        yield running


def parts_of(choice):
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or []]
    assert choice.finish_reason == ("tool_calls" if calls else "stop")
    return getattr(choice.message, "reasoning_content", ""), choice.message.content, calls


@pytest.mark.parametrize("name", SCRIPTS)
def test_answers_are_sorted_alike_whole_and_streamed(name, server):
    _, reasoning, content, calls = SCRIPTS[name]
    assert parts_of(chat(server, name, tools=TOOLS).choices[0]) == (reasoning, content, calls)
    state = ChatCompletionStreamState()
    for chunk in chat(server, name, tools=TOOLS, stream=True):
        state.handle_chunk(chunk)
    streamed = parts_of(state.get_final_completion().choices[0])
    assert (streamed[0], streamed[1] or "", streamed[2]) == (reasoning, content or "", calls)


def test_a_jumble_of_marks_does_no_harm(server):
    spellings = sorted(pre_tokenizers.ByteLevel.alphabet())
    likely = [*range(257, 256 + len(SPECIAL)), *(spellings.index(c) for c in '{}[]":,<>a1')]
    options = dict(temperature=20, logit_bias={str(token): 100 for token in likely}, extra_body={"top_k": 0})
    choices = server.chat("x", tools=TOOLS, n=128, max_tokens=30, seed=0, **options).choices
    assert len({choice.message.content for choice in choices}) > 100
    assert any(hasattr(choice.message, "reasoning_content") for choice in choices)


def test_without_tools_a_call_is_text(server):
    script = SCRIPTS["qwen"][0].removeprefix("<think>So.</think>\n")
    for options in ({}, dict(tools=TOOLS, tool_choice="none")):
        assert parts_of(server.chat(prompt_for("qwen"), **options).choices[0]) == ("So.", script, [])
    assert server.complete("x" + prompt_for("think")).choices[0].text == SCRIPTS["think"][0]


@pytest.mark.parametrize(
    "name, stop, reasoning, content",
    [
        ("think", ["Yes", "\n"], "Hmm.\nYes.", "It is."),
        ("think", ["."], "Hmm.\nYes.", "It is"),
        ("think", ["</think>"], "Hmm.\nYes.", ""),
        ("think, opened by the template", ["Hmm", " is"], "Hmm.", "It"),
        ("gpt-oss", ["So", "final", "s."], "So.", "It i"),
        ("glm-4, after text", ["\n", "Paris"], "", "Looking."),
        ("qwen", ["So", "Paris", "}"], "So.", "Looking."),
        ("JSON that is no call", ["Ann"], "", '{"name": "'),
    ],
)
def test_stop_strings_apply_to_the_content_alone(name, stop, reasoning, content, server):
    expected = (reasoning, content, SCRIPTS[name][3])
    assert parts_of(chat(server, name, tools=TOOLS, stop=stop).choices[0]) == expected
    deltas = [chunk.choices[0].delta for chunk in chat(server, name, tools=TOOLS, stop=stop, stream=True)]
    assert "".join(delta.content or "" for delta in deltas) == content
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == reasoning


def test_a_stop_may_be_a_mark_or_a_special_token(server):
    assert parts_of(chat(server, "qwen", tools=TOOLS, stop="</tool_call>").choices[0]) == ("So.", "Looking.", [PARIS])
    assert parts_of(chat(server, "mistral, later", tools=TOOLS, stop="[TOOL_CALLS]").choices[0]) == ("So.", "", [])
    [choice] = server.complete("x" + prompt_for("gpt-oss"), stop="<|end|>").choices
    assert choice.text == "<|channel|>analysis<|message|>So."


def test_no_reasoning_effort_is_the_templates_switch(server):
    with pytest.raises(openai.BadRequestError, match="no thinking"):
        server.chat("Hi", reasoning_effort="none")
    with pytest.raises(openai.BadRequestError, match="does not take reasoning_effort"):
        server.chat("Hi", reasoning_effort="low")


def test_a_call_and_its_result_go_back_to_the_template(server):
    message = server.chat(prompt_for("qwen"), tools=TOOLS, parallel_tool_calls=False).choices[0].message
    [call] = message.tool_calls
    parts = [{"type": "text", "text": "Sun"}, {"type": "text", "text": "Rain"}]
    messages = [
        {"role": "developer", "content": "Hi"},
        message,
        {"role": "tool", "tool_call_id": call.id, "content": parts},
    ]
    with pytest.raises(openai.BadRequestError) as shown:
        server.chat(messages, tools=TOOLS, extra_body={"chat_template_kwargs": {"raises": True}})
    text = shown.value.body["message"]
    seen, end = json.JSONDecoder().raw_decode(text, text.index("[{"))
    assert [turn["role"] for turn in seen] == ["system", "assistant", "tool"]
    assert seen[1]["reasoning_content"] == "So."
    assert seen[1]["tool_calls"] == [
        {"id": call.id, "type": "function", "function": {"name": "weather", "arguments": PARIS[1]}}
    ]
    assert seen[2] == {"role": "tool", "content": "Sun\nRain", "tool_call_id": call.id}
    assert text[end:].startswith(json.dumps(TOOLS))
