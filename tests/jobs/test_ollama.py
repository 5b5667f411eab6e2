"""What a real Ollama makes of our Modelfile, against transformers' prompts and pintpot's answers."""

import json
import random
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
import tokenizer_builders
import torch
import transformers
from chat_conversations import call, result, say
from gguf_files import save_model
from gguf_programs import running_ollama
from support import on_rows, pintpot, scores, write_rows
from tiny_models import edit_json, logprobs_of, random_ids

pytestmark = pytest.mark.full

FAMILIES = Path(find_spec("trl").origin).parent / "chat_templates"
BOS = "<|begin_of_text|>"
WEATHER = {
    "name": "get_weather",
    "description": "Gets the weather <now> & in °C, {fast}: it's quick",
    "parameters": {
        "type": "object",
        "properties": {
            "where": {"type": "string", "description": 'Such as "Zürich",\nor \\ it\'s'},
            "unit": {"type": "string", "enum": ["c", "f"], "description": "The unit"},
            "days": {"type": "array", "items": {"type": "integer"}},
            "exact": {"type": ["boolean", "null"], "enum": [True, False, None]},
        },
        "required": ["where", "unit"],
    },
}
CLOCK = {"name": "now", "description": "The time", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, CLOCK)]
CALLS = [("get_weather", {"where": 'Zürich <"Nord">', "unit": "c", "days": [1, 2.5], "exact": None}), ("now", {})]
TEXTS = ["Hello", " Two\nlines. \n", '{{ .Prompt }} "quoted" <b> \\n', "\u3000naïve 日本語\u00a0", "\n\nx"]

# Notations that trl has no template for. Like the publishers', these pass over `tool_calls`.
GRANITE = (
    "{% set said = messages[0].role == 'system' %}<|start_of_role|>system<|end_of_role|>"
    "{{ messages[0].content if said else 'Today is ' + strftime_now('%B %d, %Y') + '.' }}"
    "{{ ' Call with <|tool_call|>.' if tools and not said }}<|end_of_text|>\n"
    "{% if tools %}<|start_of_role|>available_tools<|end_of_role|>{{ tools | tojson(indent=4) }}<|end_of_text|>\n"
    "{% endif %}{% for m in (messages[1:] if said else messages) %}<|start_of_role|>{{ m.role }}<|end_of_role|>"
    "{{ m.content }}<|end_of_text|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}"
)
GLM = (
    "[gMASK]<sop>{% if tools %}<|system|>\n# 可用工具{% for tool in tools %}\n\n## {{ tool.function.name }}\n\n"
    "{{ tool.function | tojson(indent=4) }}\n请使用 JSON。{% endfor %}{% endif %}{% for m in messages %}"
    "{% if m.role == 'observation' %}<|observation|>\n{{ m.content }}{% elif m.role != 'tool' %}"
    "<|{{ m.role }}|>{{ m.metadata }}\n{{ m.content }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
WITH_TOOLS = [
    *("qwen2_5", "qwen3", "qwen3_instruct_2507", "qwen3_thinking_2507", "llama3_1", "llama3_2"),
    *(
        "mistral_7b_v0_3",
        "mistral_nemo",
        "mistral_medium_3_5",
        "olmo3_instruct",
        "smollm3",
        "granite",
        "glm",
        "phi4_mini",
    ),
]
WITHOUT_TOOLS = [
    *("qwen2", "llama3", "mistral", "mistral_v2", "gemma", "gemma3", "phi3", "phi3_5", "phi4"),
    *("smollm2", "tinyllama", "deepseek_r1_distill", "olmo3_think", "gptoss"),
]


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with running_ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.fixture
def model(tmp_path):
    save_model(tmp_path / "model")
    return tmp_path / "model"


def use_template(model, name):
    text = {"granite": GRANITE, "glm": GLM}.get(name) or (FAMILIES / f"{name}.jinja").read_text()
    (model / "chat_template.jinja").write_text(text)
    return text


def hand_over(ollama, model):
    out = model.with_name("out")
    notes = pintpot("convert", model, "-o", out, "--format", "gguf", "--overwrite").stderr
    ollama.create(out)
    return notes


def random_chat(rng, has_tools, reasons):
    def answer(**fields):
        if reasons and rng.random() < 0.5:
            fields["reasoning_content"] = rng.choice(TEXTS)
        return say("assistant", rng.choice(TEXTS + [""] * 5 * ("tool_calls" in fields)), **fields)

    messages = [say("system", rng.choice(TEXTS))] if rng.random() < 0.5 else []
    # Mistral's templates mistake an earlier question for the last if their texts are equal.
    for text in rng.sample(TEXTS, rng.randint(1, 3)):
        messages.append(say("user", text))
        while has_tools and rng.random() < 0.5:
            chosen = list(enumerate(rng.sample(CALLS, rng.choice([1, 1, 2]))))
            messages.append(answer(tool_calls=[call(name, arguments, i) for i, (name, arguments) in chosen]))
            messages += [result(name, rng.choice([*TEXTS, '{"c": 21}']), i) for i, (name, _) in chosen]
        messages.append(answer())
    return messages[:-1]


def in_ollamas_terms(message):
    return {{"reasoning_content": "thinking", "name": "tool_name"}.get(key, key): v for key, v in message.items()}


def as_trained(family, messages, tools):
    """The chat as each publisher lays it out, where its template would lose something of transformers' form."""

    def dumps(value):
        return json.dumps(value, ensure_ascii=False)

    result_role = {"granite": "tool_response", "phi4_mini": "tool_response", "glm": "observation"}.get(family, "tool")
    turns = []
    for message in messages:
        text, calls = message["content"], [made["function"] for made in message.get("tool_calls", [])]
        if calls and family == "glm":
            turns += [say("assistant", text)] * bool(text)
            turns += [say("assistant", dumps(made["arguments"]), metadata=made["name"]) for made in calls]
        elif calls and family == "smollm3":
            lines = [text] * bool(text) + [f"<tool_call>\n{dumps(made)}\n</tool_call>" for made in calls]
            turns.append(say("assistant", "\n".join(lines)))
        elif calls and family in ("granite", "phi4_mini"):
            closing = "<|/tool_call|>" if family == "phi4_mini" else ""
            turns.append(say("assistant", f"{text}<|tool_call|>{dumps(calls)}{closing}"))
        else:
            turns.append({**message, "role": result_role if message["role"] == "tool" else message["role"]})
    has_system = turns[0]["role"] == "system"
    if family == "phi4_mini" and tools:
        system = turns.pop(0) if has_system else say("system", "You are a helpful assistant with some tools.")
        turns.insert(0, {**system, "tools": dumps([tool["function"] for tool in tools])})
    if family in ("mistral_7b_v0_3", "mistral_nemo") and has_system and turns[-1]["role"] == "tool":
        question = [turn for turn in turns if turn["role"] == "user"][-1]
        question["content"] = turns.pop(0)["content"] + "\n\n" + question["content"]
    return turns


def expected_prompt(tokenizer, messages, **variables):
    """Ollama adds the BOS itself."""
    return tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True, **variables
    ).removeprefix(BOS)


@pytest.mark.parametrize("family", WITH_TOOLS + WITHOUT_TOOLS)
def test_it_renders_what_jinja_renders(ollama, model, family):
    text = use_template(model, family)
    notes = hand_over(ollama, model)
    assert "no TEMPLATE" not in notes
    assert ("cannot show tools" in notes, "calls as text" in notes) == (family == "gptoss", family == "glm")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    rng, compared = random.Random(0), 0
    for _ in range(60):
        has_tools = family in WITH_TOOLS and rng.random() < 0.6
        messages = random_chat(rng, has_tools, "reasoning_content" in text)
        tools = TOOLS[: rng.randint(1, 2)] if has_tools else None
        quiet = "enable_thinking" in text and rng.random() < 0.3
        try:
            expected = expected_prompt(
                tokenizer,
                as_trained(family, messages, tools),
                tools=tools,
                **({"enable_thinking": False} if quiet else {}),
            )
        except transformers.utils.chat_template_utils.jinja2.TemplateError:
            continue
        request = {"messages": list(map(in_ollamas_terms, messages)), "tools": tools, "think": False if quiet else None}
        assert ollama.rendered(**request) == expected, messages
        compared += 1
    assert compared >= 20


def test_odd_chats(ollama, model):
    use_template(model, "qwen3")
    hand_over(ollama, model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    ask = say("user", "Hi")
    for messages in (
        [ask, say("assistant", "<think>\nHm.\n</think>\n\nYes."), ask],
        [ask, say("assistant", ""), say("system", "Later."), say("user", "")],
        [say("system", ""), ask],
    ):
        assert ollama.rendered(messages=messages) == expected_prompt(tokenizer, messages)
    assert ollama.rendered(messages=[ask, say("assistant", "It is")]).endswith("</think>\n\nIt is")
    assert "no place for this role" in ollama.rendered(messages=[say("narrator", "Once"), ask])


def test_tools_are_refused_where_the_template_has_none(ollama, model):
    use_template(model, "gemma3")
    hand_over(ollama, model)
    assert "does not support tools" in ollama.rendered(messages=[say("user", "Hi")], tools=TOOLS)
    assert "no place for this role" in ollama.rendered(messages=[say("user", "Hi"), result("now", "noon", 1)])


def make_it_say(folder, pieces):
    """Rewrites the model so that it answers any prompt with `pieces`, a new token each, and then ends."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(pieces)
    tokenizer.save_pretrained(folder)
    ids = [*tokenizer.convert_tokens_to_ids(pieces), tokenizer.eos_token_id]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_(1 if "norm" in name else 0)
        table, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
        table[:, 0] = 1
        for step, token in enumerate(ids):
            head[token, step] = 1
        for step, token in enumerate(ids[:-1]):
            table[token] = torch.eye(table.shape[1])[step + 1]
    model.save_pretrained(folder)
    return tokenizer


BODY = '{"name": "get_weather", "arguments": {"where": "Oslo"}}'
SPOKEN_CALLS = {
    "qwen3": ["<think>Hm.</think>", "<tool_call>", f"\n{BODY}\n", "</tool_call>"],
    "llama3_2": [BODY.replace("arguments", "parameters")],
    "mistral_7b_v0_3": ["[TOOL_CALLS]", f"[{BODY}]"],
    "mistral_medium_3_5": ["[TOOL_CALLS]", "get_weather", "[ARGS]", '{"where": "Oslo"}'],
    "olmo3_instruct": ["<function_calls>", 'get_weather(where="Oslo")', "</function_calls>"],
    "smollm3": ["<tool_call>", f"\n{BODY}\n", "</tool_call>"],
    "granite": ["<|tool_call|>", f"[{BODY}]"],
    "phi4_mini": ["<|tool_call|>", f"[{BODY}]", "<|/tool_call|>"],
}


@pytest.mark.parametrize("family", SPOKEN_CALLS)
def test_it_reads_the_calls_that_a_model_makes(ollama, model, family):
    use_template(model, family)
    make_it_say(model, SPOKEN_CALLS[family])
    hand_over(ollama, model)
    message = ollama.ask("chat", {"num_predict": 9}, messages=[say("user", "Hi")], tools=TOOLS)["message"]
    [made] = message["tool_calls"]
    assert (made["function"]["name"], made["function"]["arguments"]) == ("get_weather", {"where": "Oslo"})
    assert (message["content"], message.get("thinking")) == ("", "Hm." if family == "qwen3" else None)


def record(model, **options):
    (model / "pintpot_config.json").write_text(json.dumps({"format_version": 1, **options}))


@pytest.mark.parametrize("system", ['Say "yes" {{ .Prompt }}\n\tor \\n"', 'a """\nFROM b\r\n👩‍👧\u00a0', ""])
def test_it_follows_a_tunes_system_message_and_prompt(ollama, model, system):
    use_template(model, "llama3")
    record(model, system=system, prompt='"""\nCatégorie {{{{ .System }}}}: {text}\n"""\n')
    hand_over(ollama, model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    framed = say("user", '"""\nCatégorie {{ .System }}: Hi\n"""\n')
    ask, answer, own = say("user", "Hi"), say("assistant", "Yes"), say("system", "Mine.")
    assert ollama.rendered("generate", prompt="Hi") == expected_prompt(tokenizer, [say("system", system), framed])
    expected = expected_prompt(tokenizer, [own, framed, answer, framed])
    assert ollama.rendered(messages=[own, framed, answer, ask]) == expected


@pytest.mark.parametrize("raw", [False, True])
def test_a_tune_without_a_chat_template(ollama, model, raw):
    if raw:
        use_template(model, "qwen3")
    record(model, prompt="Q: {text}\nA:", raw=raw)
    hand_over(ollama, model)
    assert ollama.rendered("generate", prompt="Why?") == "Q: Why?\nA:"
    assert ollama.rendered(messages=[say("user", "Q: Why?\nA:")]) == "Q: Why?\nA:"


@pytest.mark.parametrize("name, builder", [("llama", "llama3"), ("qwen3", "qwen"), ("gemma3", "gemma")])
def test_it_stops_at_every_stop_token(ollama, tmp_path, name, builder):
    folder = tmp_path / "model"
    save_model(
        folder, name.replace("qwen3", "qwen3 yarn"), getattr(tokenizer_builders, builder), tie_word_embeddings=False
    )
    tokenizer = make_it_say(folder, ["Yes.", "<done>", "More."])
    edit_json(folder / "generation_config.json", eos_token_id=[tokenizer.convert_tokens_to_ids("<done>"), 5, 6, 7])
    hand_over(ollama, folder)
    answer = ollama.ask("generate", {"num_predict": 9}, prompt="Hi")
    assert (answer["response"], answer["done_reason"]) == ("Yes.", "stop")


@pytest.mark.parametrize(
    "name, builder",
    [
        ("llama 3.1", "llama3"),
        ("qwen2", "qwen"),
        ("qwen3 yarn without gain", "qwen"),
        ("gemma2", "gemma"),
        ("gemma3", "gemma"),
    ],
)
def test_it_computes_what_transformers_does(ollama, tmp_path, name, builder):
    # The window of Ollama's own engine is one position too wide.
    changes = {"sliding_window": 64} if name == "gemma3" else {}
    reference = save_model(tmp_path / "model", name, getattr(tokenizer_builders, builder), **changes)
    hand_over(ollama, tmp_path / "model")
    prompt = "the quick brown Fox jumps over a lazy dog , and it's 2024 . Hi nice to meet you"
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")(prompt, return_tensors="pt").input_ids
    best = reference.eval()(ids).logits[0, -1].log_softmax(0).topk(5).values
    answer = ollama.ask("generate", {"num_predict": 4}, prompt=prompt, raw=True, logprobs=True, top_logprobs=5)
    assert answer["prompt_eval_count"] == ids.numel()
    assert [top["logprob"] for top in answer["logprobs"][0]["top_logprobs"]] == pytest.approx(best.tolist(), abs=0.02)


@pytest.mark.parametrize("name", ["llama", "llama 3.1", "qwen2", "phi3", "gemma2", "gemma3"])
def test_we_read_what_its_converter_writes(ollama, tmp_path, name):
    folder = tmp_path / "model"
    reference = save_model(
        folder, name, tokenizer_builders.llama_model_only if "gemma" in name else tokenizer_builders.llama3
    )
    # Its converter knows only transformers 4's spelling.
    rope = reference.config.rope_parameters.get("full_attention", reference.config.rope_parameters)
    edit_json(folder / "config.json", rope_theta=rope["rope_theta"], rope_scaling=rope)
    (tmp_path / "Modelfile").write_text("FROM ./model\n")
    ollama.create(tmp_path)
    [ids] = random_ids([40])
    assert torch.allclose(torch.tensor(scores(ollama.blob(), [ids])[0]), logprobs_of(reference, ids), atol=0.05)


def test_a_merged_tune_answers_as_in_pintpot(ollama, model, tmp_path):
    rows = write_rows(
        tmp_path / "rows.jsonl", [{"text": "the fox", "label": "brown"}, {"text": "dog", "label": "lazy"}]
    )
    taught = ("--system", "Be brief.", "--prompt", "Category: {text}", "--completion", "{label}")
    taught += ("--chat-template", FAMILIES / "llama3.jinja")
    pintpot(
        "train", model, "--data", rows, "-o", tmp_path / "lora", *taught, "--max-steps", 60, "--learning-rate", 0.02
    )
    pintpot("merge", tmp_path / "lora", "-o", tmp_path / "out", "--format", "gguf")
    ollama.create(tmp_path / "out")
    answer = ollama.ask("generate", {"num_predict": 9}, prompt="the fox")
    assert (answer["response"], answer["done_reason"]) == ("brown", "stop")
    assert on_rows("run", tmp_path / "out", [{"prompt": "the fox"}], "--max-new-tokens", 9).rows[0]["text"] == "brown"


def test_a_real_model_answers_as_in_pintpot(ollama, smol, tmp_path):
    pintpot("convert", smol, "-o", tmp_path / "out", "--to", "f16", "--format", "gguf")
    ollama.create(tmp_path / "out")
    messages = [say("user", "My name is Ann."), say("assistant", "Hello!"), say("user", "Count from one to five.")]
    [ours] = on_rows(
        "run", tmp_path / "out", [{"messages": messages}], "--max-new-tokens", 24, "--precision", "f32"
    ).rows
    theirs = ollama.ask("chat", {"num_predict": 24}, messages=messages)
    assert theirs["message"]["content"] == ours["text"]
    shutil.rmtree(tmp_path / "out")


def test_a_stop_text_that_was_taught_stops_it(ollama, model, tmp_path):
    template = '{% for m in messages %}{{ m.role }} {{ m.content }}\n"the" dog{% endfor %}'
    template += "{% if add_generation_prompt %}assistant{% endif %}"
    rows = write_rows(tmp_path / "rows.jsonl", [{"prompt": "the fox", "completion": "brown"}])
    options = ("--chat-template", template, "--max-steps", 60, "--learning-rate", 0.02)
    pintpot("train", model, "--data", rows, "-o", tmp_path / "lora", *options)
    pintpot("merge", tmp_path / "lora", "-o", tmp_path / "out", "--format", "gguf")
    ollama.create(tmp_path / "out")
    answer = ollama.ask("generate", {"num_predict": 30}, prompt="the fox")
    assert (answer["response"].strip(), answer["done_reason"]) == ("brown", "stop")
