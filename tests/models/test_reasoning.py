"""`run` and `chat` show the marks around reasoning and calls, and `chat` keeps reasoning apart in its history."""

import pytest
from reciter import save_reciter
from support import on_rows, pintpot

SPECIAL = ["<eos>", "<pad>", "[THINK]", "[/THINK]", "<|channel>", "<channel|>", "<|channel|>", "<|message|>", "<|end|>"]
SPECIAL += ["<|start|>", "[TOOL_CALLS]", "[ARGS]"]
HARMONY = "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant<|channel|>final<|message|>Yes."
# The eight tokens of a prompt, the answer, and the reasoning in it.
ANSWERS = {
    "gpt-oss": ("12345678", HARMONY, "Hmm."),
    "magistral": ("12345678", "[THINK]Hmm.[/THINK]Yes.", "Hmm."),
    "gemma 4": ("12345678", "<|channel>thought\nHmm.\n<channel|>Yes.", "Hmm."),
    "qwen": ("12345678", "<think>\nHmm.\n</think>\n\nYes.", "Hmm."),
    "opened by the template": ("1<think>", "Hmm.</think>Yes.", "Hmm."),
    "no reasoning": ("12345678", "Yes.", ""),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_reasoning_is_shown_with_its_marks_and_kept_apart(name, tmp_path):
    prompt, script, reasoning = ANSWERS[name]
    # The second turn's prompt has the right length only if the content is "Yes." and the reasoning is in `thinking`.
    template = "{% for m in messages %}{{ m.content }}{{ (m.thinking or '') * 3 }}{% endfor %}"
    model = save_reciter(tmp_path, {8: script, 100: "Bye."}, SPECIAL, template)
    assert pintpot("run", model, prompt).stdout == script + "\n"
    second = "x" * (100 - len(prompt) - len("Yes.") - 3 * len(reasoning))
    assert pintpot("chat", model, stdin=f"{prompt}\n{second}\n").stdout == f"{script}\nBye.\n"


def test_a_call_keeps_its_marks_and_other_special_tokens_stay_hidden(tmp_path):
    model = save_reciter(tmp_path, {1: "So.<pad>[TOOL_CALLS]f[ARGS]{}"}, SPECIAL, "{{ messages[0].content }}")
    assert on_rows("run", model, [{"prompt": "x"}]).rows[0]["text"] == "So.[TOOL_CALLS]f[ARGS]{}"
