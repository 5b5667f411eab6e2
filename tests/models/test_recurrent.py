"""What a recurrent state makes harder than a KV cache: beams, shared starts, chat turns and a short budget."""

import json
import shutil

import pytest
import transformers
from families import DELTA_NET, FAMILIES, decoder, load_pretrained
from peft_adapters import save_adapter
from support import MIB, answers, assert_same_at_every_budget, on_rows, pintpot, plan, scores, within
from tiny_models import add_smol_tokenizer, edit_json, generated_by, load_decoder, logprobs_of, random_ids
from tokenizer_builders import qwen

F32 = ("--precision", "f32")
[START] = random_ids([100])
ROWS = [START + ending for ending in random_ids([70, 3, 50, 90], seed=1)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recurrent")
    decoder("qwen3_5_text", **DELTA_NET).save(folder)
    return folder


def reused_tokens(folder, rows, tmp_path, *args):
    outcome = on_rows("run", folder, rows, "--max-new-tokens", 6, *args, "--stats", tmp_path / "stats")
    assert outcome.rows == [on_rows("run", folder, [row], "--max-new-tokens", 6, *args).rows[0] for row in rows]
    return json.loads((tmp_path / "stats").read_text())["reused_tokens"]


def test_beams(folder):
    expected = generated_by(load_pretrained(folder), START, max_new_tokens=12, num_beams=4, num_return_sequences=3)
    options = ["--max-new-tokens", 12, "--num-beams", 4, "--num-return-sequences", 3]
    assert answers(folder, [START], *F32, *options) == expected


@pytest.mark.parametrize(
    "options", [("--num-beams", 3), ("--temperature", 1, "--seed", 1, "--num-return-sequences", 3)]
)
def test_same_answers_at_every_budget(folder, options):
    assert_same_at_every_budget("run", folder, ROWS, "--max-new-tokens", 9, *options, extra=(0, MIB, 99 * MIB))


def test_the_last_sequence_may_draft_into_the_rows_of_finished_ones(folder):
    rows = [[5, 6, 7, 8] * 6, *random_ids([500] * 7)]
    job = ["--max-context", 502, "--max-new-tokens", 60, "--min-new-tokens", 60]
    expected = answers(folder, rows, *job, "--speculate", "off")
    job += ["--num-assistant-tokens", 30]
    smallest = plan("run", folder, rows, *job)["minimum_memory_bytes"]
    for more in (MIB // 2, MIB, 2 * MIB):
        assert answers(folder, rows, *job, "--memory", smallest + more) == expected


def test_rows_that_start_alike_are_read_once(folder, tmp_path):
    assert reused_tokens(folder, ROWS, tmp_path) == 3 * 96
    # One at a time, only the second row shows where they part.
    assert reused_tokens(folder, ROWS[::-1], tmp_path, "--max-concurrency", 1) >= 2 * 80


def test_a_chat_turn_goes_on_from_the_last_prompt(tmp_path):
    decoder("qwen3_5_text", **DELTA_NET, vocab_size=49152, max_position_embeddings=2048).save(tmp_path)
    # As Qwen3.5's does, it ends a prompt with tokens that the next turn drops.
    (add_smol_tokenizer(tmp_path) / "chat_template.jinja").write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "<|im_start|>assistant\nLet me see.\n"
    )
    turns = ["My name is Ada. " * 40, "What is my name? " * 9, "Spell it."]
    options = ["--max-new-tokens", 8, "--stats", tmp_path / "stats"]
    chat = pintpot("chat", tmp_path, "--json", *options, stdin="\n".join(turns))
    reused = json.loads((tmp_path / "stats").read_text())["reused_tokens"]
    messages, lengths = [], []
    for turn, answer in zip(turns, chat.rows, strict=True):
        messages.append({"role": "user", "content": turn})
        assert on_rows("run", tmp_path, [{"messages": messages}], *options).rows == [answer]
        lengths.append(json.loads((tmp_path / "stats").read_text())["prompt_tokens"])
        messages.append({"role": "assistant", "content": answer["text"]})
    assert reused >= sum(length - 24 for length in lengths[:-1])


def test_states_of_the_published_size_spill(tmp_path):
    heads = dict(linear_num_value_heads=16, linear_key_head_dim=128, linear_value_head_dim=128)
    decoder("qwen3_5_text", **DELTA_NET | heads).save(tmp_path)
    assert scores(tmp_path, [START], *F32)[0] == pytest.approx(
        logprobs_of(load_pretrained(tmp_path), START).tolist(), abs=1e-3
    )
    options = ["--max-new-tokens", 4, "--num-beams", 8]
    smallest = plan("run", tmp_path, ROWS[:2], *options)["minimum_memory_bytes"]
    assert smallest < plan("run", tmp_path, ROWS[:2], *options[:2])["minimum_memory_bytes"] + 2 * MIB
    assert plan("run", tmp_path, ROWS[:2], *options, "--memory", smallest)["disk_bytes"] > 20 * MIB
    budgets = (smallest, smallest + 12 * MIB, 512 * MIB)
    assert len({within(budget, "run", tmp_path, ROWS[:2], *options) for budget in budgets}) == 1


def test_an_adapter_for_the_text_side_fits_the_whole_checkpoint(tmp_path):
    """AutoModelForCausalLM loads only that side, under shorter names."""
    FAMILIES["qwen3_5"].save(tmp_path / "base")
    tuned = save_adapter(tmp_path / "adapter", tmp_path / "base", loader=load_decoder, target_modules="all-linear")
    [ours] = scores(tmp_path / "base", [START], *F32, "--adapter", tmp_path / "adapter")
    assert ours == pytest.approx(logprobs_of(tuned, START).tolist(), abs=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        dict(output_gate_type="sigmoid"),
        dict(attn_output_gate=False),
        dict(linear_key_head_dim=512),
        dict(linear_conv_kernel_dim=17),
        dict(linear_num_key_heads=4),
        dict(layer_types=["linear_attention"] * 4),
        dict(layer_types=["full_attention", "sliding_attention"] * 2),
    ],
    ids=lambda change: next(iter(change)),
)
def test_refuses_by_name(folder, change, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    edit_json(tmp_path / "config.json", **change)
    assert next(iter(change)) in on_rows("score", tmp_path, [START], status=2).stderr


@pytest.mark.parametrize("ending", ["<|im_end|>", "<|endoftext|>"])
def test_an_answer_ends_with_its_turn_whatever_the_config_lists(ending, tmp_path):
    decoder("qwen3_5_text", **DELTA_NET, vocab_size=720).save(tmp_path)
    token = transformers.AutoTokenizer.from_pretrained(qwen(tmp_path)).convert_tokens_to_ids(ending)
    edit_json(tmp_path / "generation_config.json", suppress_tokens=[other for other in range(720) if other != token])
    [answer] = on_rows("run", tmp_path, [{"text": "Hi"}], "--max-new-tokens", 5).rows
    assert (answer["token_ids"], answer["text"], answer["finish_reason"]) == ([token], "", "stop")
