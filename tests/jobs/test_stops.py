"""Where an answer ends, in `run`, `chat` and Python."""

import json

import pytest
from python_support import told
from reciter import save_reciter
from support import on_rows, pintpot

SPECIAL = ["<eos>", "<|im_end|>", "[THINK]", "[/THINK]"]
THINKING = "<think>\nQuestion: why?\n</think>\n\nSo. Question: next"
PROMPTS = {"turn": "x", "think": "x" * 30, "hidden": "x" * 100}
SCRIPTS = {1: "One<|im_end|>\nTwo", 30: THINKING, 100: "[THINK]Question: why?[/THINK]So. Question: next"}
SEARCHES = [[], ["--num-beams", 3], ["--speculate", "off"]]


@pytest.fixture
def model(tmp_path):
    return save_reciter(tmp_path, SCRIPTS, SPECIAL, "{{ messages[0].content }}")


def answer(model, name, *args):
    [row] = on_rows("run", model, [{"prompt": PROMPTS[name]}], "--max-new-tokens", 60, *args).rows
    assert row["finish_reason"] == "stop"
    return row


@pytest.mark.parametrize("listed", [None, {}, {"eos_token_id": [256, 5]}])
def test_the_tokenizers_end_of_text_stops_whatever_the_configs_list(listed, model):
    assert answer(model, "turn")["text"] == "One\nTwo"
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
    (model / "tokenizer_config.json").write_text(json.dumps(settings))
    if listed is not None:
        (model / "generation_config.json").write_text(json.dumps(listed))
    for search in SEARCHES:
        row = answer(model, "turn", *search)
        assert (row["text"], row["token_ids"][3:]) == ("One", [257])


@pytest.mark.parametrize("search", [*SEARCHES, ["--raw"]])
def test_a_stop_may_be_or_hold_a_special_token(search, model):
    row = answer(model, "turn", "--stop", "<|im_end|>", *search)
    assert (row["text"], row["token_ids"][3:]) == ("One", [257])
    assert answer(model, "turn", "--stop", "e<|im_end|>\n", *search)["text"] == "On"
    assert answer(model, "turn", "--stop", "<|im_end|>!", *search)["text"] == "One\nTwo"


def test_a_drafted_special_token_stops_too(model):
    row = answer(model, "turn", "--stop", "<|im_end|>", "--draft-model", model, "--num-assistant-tokens", 6)
    assert (row["text"], row["token_ids"][3:]) == ("One", [257])


@pytest.mark.parametrize("search", SEARCHES)
def test_stop_strings_pass_over_reasoning(search, model):
    stops = ["--stop", "Question:", "--stop", "\n", *search]
    assert answer(model, "think", *stops)["text"] == THINKING.removesuffix("Question: next")
    assert answer(model, "hidden", *stops)["text"] == "[THINK]Question: why?[/THINK]So. "


def test_a_mark_ends_reasoning_and_plain_text_has_none(model):
    assert answer(model, "think", "--stop", "</think>")["text"] == "<think>\nQuestion: why?\n"
    assert answer(model, "hidden", "--stop", "[/THINK]")["text"] == "[THINK]Question: why?"
    assert answer(model, "think", "--stop", "Question:", "--raw")["text"] == "<think>\n"


@pytest.mark.parametrize(
    "name, stop, text", [("turn", "<|im_end|>", "One"), ("think", "Question:", THINKING.removesuffix("Question: next"))]
)
def test_chat_and_python_stop_alike(name, stop, text, model):
    assert pintpot("chat", model, "--stop", stop, "--json", stdin=PROMPTS[name] + "\n").rows[0]["text"] == text
    code = """
        model = pintpot.load(sys.argv[1], quiet=True)
        options = dict(stop=[sys.argv[3]])
        tell(model.generate([sys.argv[2]], **options)[0].text, "".join(model.stream(sys.argv[2], **options)))
    """
    assert told(code, model, PROMPTS[name], stop) == [[text, text]]
