"""One declaration of an option serves the command line, config files, Python, the server and the manual."""

import pickle

import pintpot
import pytest
import support
from serving import COMPLETIONS, serving
from support import BIN, answers, flags

from tools.option_tables import PAGE, declared_options, flag, page

PROMPT = [5, 9, 14]
# The openai client warns of /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


@pytest.fixture(scope="module")
def declared():
    return declared_options(BIN / "pintpot")


@pytest.fixture(scope="module")
def server(tiny):
    with serving(tiny) as running:
        yield running


def test_the_manuals_tables_are_up_to_date(declared):
    assert PAGE.read_text() == page(declared), f"run: python tools/option_tables.py {BIN / 'pintpot'}"


def test_each_default_obeys_its_own_rules(declared):
    for command in {option["command"] for option in declared}:
        own = [option for option in declared if option["command"] == command and option["default_value"]]
        support.pintpot(command, *(f"{flag(one['names'][0])}={one['default_value']}" for one in own), "--help")
    # Values are checked even when --help follows them.
    support.pintpot("run", "--top-p=2", "--help", status=2)


def test_a_range_holds_in_every_front_end(tiny, server, tmp_path):
    assert "--top-p must be from 0 to 1, not 2" in support.pintpot("run", tiny, "Hi", "--top-p", 2, status=2).stderr
    config = tmp_path / "job.yaml"
    config.write_text("warmup_ratio: 2")
    assert "must be from 0 to 1, not 2" in support.pintpot("train", tiny, "--config", config, status=2).stderr
    with pintpot.load(tiny) as model, pytest.raises(pintpot.InputError, match="`top_p` must be from 0 to 1") as raised:
        model.generate(PROMPT, top_p=2)
    assert (raised.value.kind, raised.value.option) == ("invalid_value", "top_p")
    _, error = server.refusal("POST", COMPLETIONS, {"prompt": PROMPT, "top_p": 2})
    assert error["message"] == "top_p must be from 0 to 1, not 2"


def test_the_server_names_the_field_at_fault(declared, server):
    fields = {one["request_field"]: one["placeholder"] for one in declared if one["request_field"]}
    bad_values = {"N": -7, "NUMBER": -7.0, "JSON": {"x": 1}, "TEXT...": [""]}
    del fields["seed"]  # Any whole number is a seed.
    assert {"max_tokens", "presence_penalty", "logit_bias", "stop"} <= set(fields)
    for field, placeholder in fields.items():
        status, error = server.refusal("POST", COMPLETIONS, {"prompt": PROMPT, field: bad_values[placeholder]})
        assert (status, error["param"], error["code"]) == (400, field, "invalid_value")


def test_text_that_looks_like_an_option_is_not_taken_for_one(tmp_path):
    path = tmp_path / "--top-p"
    with pytest.raises(pintpot.InputError) as raised:
        pintpot.load(path)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert str(path) in str(error) and (error.kind, error.option, error.path) == ("not_found", None, str(path))


def test_a_budget_error_names_its_option(tiny):
    with pytest.raises(pintpot.BudgetError) as raised, pintpot.load(tiny, memory="1MiB") as model:
        model.generate(PROMPT, max_new_tokens=1)
    assert (raised.value.kind, raised.value.option) == ("budget_too_small", "memory")


@pytest.mark.parametrize(
    "option, typed",
    [({"presence_penalty": -2}, -2), ({"frequency_penalty": -2}, -2), ({"logit_bias": {7: 100}}, '{"7": 100}')],
)
def test_penalties_and_biases_give_the_same_tokens_in_every_front_end(option, typed, tiny, server):
    greedy = dict(temperature=0, max_new_tokens=24)
    [expected] = answers(tiny, [PROMPT], *flags(**greedy), flag(*option), typed)
    with pintpot.load(tiny) as model:
        assert model.generate(PROMPT, **greedy, **option).token_ids == expected
        assert model.generate(PROMPT, **greedy).token_ids != expected
    assert server.token_ids(PROMPT, temperature=0, max_tokens=24, **option) == [expected]
