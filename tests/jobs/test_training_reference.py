"""Training against PyTorch and peft, and what it writes in peft's hands."""

import re

import peft
import pytest
import torch
import transformers
from support import on_rows, pintpot, scores
from tiny_models import load_decoder, load_seq2seq, logprobs_of, make_seq2seq, random_ids, save_decoder
from training_support import (
    assert_trains_as_peft,
    dpo_loss,
    load_quietly,
    random_adapter,
    random_pairs,
    reward_loss,
    sft_loss,
    train,
    weights,
)

IDS = random_ids([9, 33, 4, 70, 18, 2, 25, 12])
ROWS = [{"input_ids": ids, "labels": [-100] * (i % 3) + ids[i % 3 :]} for i, ids in enumerate(IDS[:5])]
ROWS += [{"input_ids": ids} for ids in IDS[5:]]
BRIEFLY = ["--max-steps", 3, "--learning-rate", 1e-2]


def load_classifier(folder):
    return transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=1)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"target_modules": ["q_proj", "down_proj"], "use_rslora": True, "rank_pattern": {"down_proj": 7}},
        {"target_modules": ["embed_tokens", "v_proj", "lm_head"]},
        {"target_modules": ["k_proj"], "modules_to_save": ["lm_head", "embed_tokens", "input_layernorm"]},
    ],
)
def test_llama(tiny, tmp_path, settings):
    model = random_adapter(load_decoder(tiny), tmp_path / "start", **settings)
    assert_trains_as_peft(tiny, model, sft_loss, ROWS, tmp_path)


def test_t5(tmp_path):
    make_seq2seq("t5", feed_forward_proj="gated-gelu", dropout_rate=0.0).save_pretrained(tmp_path / "t5")
    model = random_adapter(load_seq2seq(tmp_path / "t5"), tmp_path / "start", "SEQ_2_SEQ_LM")
    rows = [{"input_ids": source, "labels": target} for source, target in zip(IDS, reversed(IDS), strict=True)]
    assert_trains_as_peft(tmp_path / "t5", model, sft_loss, rows, tmp_path, scheduler="linear")


def test_reward(tmp_path):
    folder = save_decoder(tmp_path / "base", pad_token_id=2)
    model = random_adapter(load_classifier(folder), tmp_path / "start", "SEQ_CLS")
    rows = random_pairs(8)
    rows[1]["chosen"].append(2)  # The score is read before a closing token that is also the padding.
    rows[2]["margin"], rows[3]["margin"] = 0.75, 2
    assert_trains_as_peft(folder, model, reward_loss, rows, tmp_path, "--task", "reward")


def test_dpo(tiny, tmp_path):
    model = random_adapter(load_decoder(tiny), tmp_path / "start")
    rows = [pair | {"margin": 2} for pair in random_pairs(8)]  # TRL reads that column only for a reward.
    assert_trains_as_peft(tiny, model, dpo_loss, rows, tmp_path, "--task", "dpo", "--beta", 0.3)


@pytest.mark.parametrize("warmup", [0.25, 1, 3])
def test_steps_are_counted_as_training_arguments_count_them(tiny, tmp_path, warmup):
    theirs = transformers.TrainingArguments(tmp_path, warmup_steps=warmup, use_cpu=True)
    options = ["--warmup-steps", warmup, "--max-steps", theirs.max_steps, "--epochs", 5, "--learning-rate", 1e-3]
    rates = [row["learning_rate"] for row in train(tiny, [[5, 6, 7]], tmp_path / "out", *options).rows]
    assert (len(rates), rates.index(1e-3)) == (5, theirs.get_warmup_steps(5))


def test_dpo_takes_the_frozen_adapter_into_its_reference(tiny, tmp_path):
    merged = random_adapter(load_decoder(tiny), tmp_path / "sft", seed=1).merge_and_unload()
    model = random_adapter(merged, tmp_path / "start")
    options = ["--task", "dpo", "--beta", 0.3, "--adapter", tmp_path / "sft"]
    assert_trains_as_peft(tiny, model, dpo_loss, random_pairs(8), tmp_path, *options)


@pytest.mark.parametrize("encoding", ["nf4", "int8"])
def test_a_quantized_base(tmp_path, encoding):
    from bitsandbytes import functional

    folder = save_decoder(tmp_path / "base", intermediate_size=128)
    base = load_decoder(folder)
    for layer in base.model.layers.modules():
        if not isinstance(layer, torch.nn.Linear):
            continue
        if encoding == "nf4":
            codes, state = functional.quantize_4bit(layer.weight.data, quant_type="nf4", compress_statistics=True)
            layer.weight.data = functional.dequantize_4bit(codes, state)
        else:
            codes, scales, _ = functional.int8_vectorwise_quant(layer.weight.data.half())
            layer.weight.data = functional.int8_vectorwise_dequant(codes, scales)
    model = random_adapter(base, tmp_path / "start")
    assert_trains_as_peft(folder, model, sft_loss, ROWS, tmp_path, "--quantize", encoding)


def assert_scores_as(model, folder, *args):
    torch.testing.assert_close(
        torch.tensor(scores(folder, [IDS[1]], *args)[0]), logprobs_of(model, IDS[1]), rtol=0, atol=1e-3
    )


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_new_adapter_is_the_same_in_peft_and_after_a_merge(tmp_path, family):
    config = dict(vocab_size=301, hidden_size=64, num_hidden_layers=2, num_attention_heads=4, tie_word_embeddings=True)
    torch.manual_seed(0)
    # Without the outer module, as GPT-2's own files are.
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **config)).save_pretrained(
        tmp_path / "base"
    )
    train(tmp_path / "base", ROWS, tmp_path / "out", *BRIEFLY)
    assert scores(tmp_path / "out", [IDS[1]]) != scores(tmp_path / "base", [IDS[1]])
    model = load_quietly(load_decoder(tmp_path / "base"), tmp_path / "out")
    assert_scores_as(model, tmp_path / "out")
    pintpot("merge", tmp_path / "out", "-o", tmp_path / "merged")
    assert_scores_as(model, tmp_path / "merged")


def test_the_first_weights_are_pefts(tiny, tmp_path):
    train(tiny, ROWS, tmp_path / "out", "--max-steps", 1, "--learning-rate", 0, "--target-modules", "up_proj,q_proj")
    tensors = peft.load_peft_weights(str(tmp_path / "out"))
    assert len(tensors) == 8
    for name, tensor in tensors.items():
        assert tensor.abs().max() == (pytest.approx(0.123, abs=0.002) if "lora_A" in name else 0)


def load_as_the_model_card_says(folder):
    names = {"ADAPTER": str(folder)}
    exec(re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1], names)
    return names["model"].eval()


def test_the_model_card_of_a_tune_over_qlora_keeps_both(tiny, tmp_path):
    train(tiny, ROWS, tmp_path / "first", "--quantize", "nf4", "--max-steps", 3, "--learning-rate", 1e-3)
    train(tmp_path / "first", ROWS, tmp_path / "out", *BRIEFLY)
    ours = torch.tensor(scores(tmp_path / "out", IDS[1:2], "--precision", "f32")[0])
    torch.testing.assert_close(
        logprobs_of(load_as_the_model_card_says(tmp_path / "out"), IDS[1]), ours, rtol=0, atol=2e-3
    )


def test_a_frozen_adapter_comes_along(tiny, tmp_path):
    random_adapter(load_decoder(tiny), tmp_path / "sft")
    before = weights(tmp_path / "sft")
    train(tiny, ROWS, tmp_path / "out", "--adapter", tmp_path / "sft", *BRIEFLY)
    assert weights(tmp_path / "sft") == before
    (tmp_path / "sft").rename(tmp_path / "moved")

    model = peft.PeftModel.from_pretrained(load_decoder(tiny), tmp_path / "moved").merge_and_unload()
    model = peft.PeftModel.from_pretrained(model, tmp_path / "out")
    assert_scores_as(model, tmp_path / "out")
    assert_scores_as(model, tmp_path / "out/checkpoint-3")
    assert_scores_as(model, tiny, "--adapter", tmp_path / "moved", "--adapter", tmp_path / "out")
    assert_scores_as(load_as_the_model_card_says(tmp_path / "out"), tmp_path / "out")

    again = [tiny, ROWS, tmp_path / "again", "--init-adapter", tmp_path / "out", *BRIEFLY]
    assert "add --adapter" in train(*again, status=2).stderr
    train(*again, "--adapter", tmp_path / "out/frozen-1")


def test_score_gives_a_reward_models_score(tiny, tmp_path):
    random_adapter(load_decoder(tiny), tmp_path / "sft")
    pairs = random_pairs(4)
    train(tiny, pairs, tmp_path / "out", "--task", "reward", "--adapter", tmp_path / "sft", *BRIEFLY)
    model = load_as_the_model_card_says(tmp_path / "out")
    sides = [ids for pair in pairs for ids in pair.values()]
    expected = [model(input_ids=torch.tensor([ids])).logits.item() for ids in sides]

    pintpot("merge", tmp_path / "out", "-o", tmp_path / "merged")
    for folder, rows in [("out", sides), ("out", pairs), ("merged", sides)]:
        found = [row["score"] for row in on_rows("score", tmp_path / folder, rows).rows]
        assert found == pytest.approx(expected, abs=1e-3)
    assert "reward model" in on_rows("run", tmp_path / "out", sides, status=2).stderr

    # A merged reward model keeps its head when it is tuned further.
    unchanged = train(tmp_path / "merged", pairs, tmp_path / "more", "--task", "reward", "--max-steps", 1).rows[0]
    assert unchanged["loss"] == pytest.approx(reward_loss(model, pairs).item(), abs=1e-3)
