"""Conversations that reach the branches of real chat templates, each with its template variables."""

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": 'Gets the weather <now> & in "°C".\nIt\'s quick.',
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Such as Zürich"},
                "unit": {"type": "string", "enum": ["c", "f"], "default": "c", "description": "The unit"},
                "days": {"type": "array", "items": {"type": "integer", "minimum": 0}, "description": "Days ahead"},
                "where": {
                    "type": "object",
                    "description": "A place",
                    "properties": {
                        "lat": {"type": "number", "maximum": 90.0, "description": "North", "nullable": True}
                    },
                    "required": ["lat"],
                },
            },
            "required": ["city"],
        },
    },
}
CLOCK = {
    "type": "function",
    "function": {"name": "now", "description": "The time", "parameters": {"type": "object", "properties": {}}},
}
TOOLS = {"tools": [WEATHER, CLOCK]}
ARGUMENTS = {"city": "Zürich 'Nord'", "days": [1, 2], "where": {"lat": 47.5, "tiny": 1e-7}, "exact": True, "unit": None}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(name, arguments, number):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(name, content, number):
    return say("tool", content, name=name, tool_call_id=f"call0000{number}")


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


SYSTEM = say("system", " Be brief.\n")
ASK = say("user", "Weather in Zürich?")
TURNS = [ASK, say("assistant", "Sunny. "), say("user", "\nAnd tomorrow?")]
ONE_CALL = [ASK, say("assistant", "", tool_calls=[call("get_weather", ARGUMENTS, 1)]), result("get_weather", "21", 1)]
TWO_CALLS = [
    ASK,
    say("assistant", "Looking.", tool_calls=[call("get_weather", ARGUMENTS, 1), call("now", {}, 2)], reasoning="Ask."),
    result("get_weather", '{"c": 21}', 1),
    result("now", "noon", 2),
    say("assistant", "21 at noon."),
]

CONVERSATIONS = [
    ([ASK], {}),
    ([SYSTEM, ASK], {}),
    ([SYSTEM, *TURNS, say("assistant", "Rain.")], {}),
    (TURNS, {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"}),
    ([SYSTEM, *TURNS], {"enable_thinking": False, "date_string": "01 Jan 2025"}),
    ([say("user", "\u3000naïve 日本語 👩‍👧 İß\u00a0\r\n"), say("assistant", "{{ 7 * 7 }} {% raw %} \\n\x00")], {}),
    ([ASK, say("assistant", "<think>\nHm.\n</think>\n\nSunny."), ASK, say("assistant", "<think>So.</think>Yes.")], {}),
    ([ASK, say("assistant", "Sunny.", reasoning_content="Hm."), ASK, say("assistant", "Yes.", thinking="So.")], {}),
    ([say("system", parts("Be brief.")), say("user", parts("One", " two ")), say("assistant", parts("Three"))], {}),
    ([say("user", [{"type": "image"}, *parts("What is this?")])], {}),
    ([ASK], TOOLS),
    ([SYSTEM, *ONE_CALL], TOOLS),
    ([*TWO_CALLS, ASK], TOOLS),
    ([ASK, say("assistant", None, tool_calls=[call("now", '{"zone": "CET"}', 1)]), result("now", {"h": 12}, 1)], TOOLS),
    ([ASK], {"tools": [], "documents": [{"title": "Alps", "text": "High."}]}),
    ([say("developer", "Rules."), ASK, ASK, SYSTEM, say("narrator", "")], {}),
]
