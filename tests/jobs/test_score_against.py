"""score --against, beside torch."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import MIB, assert_same_at_every_budget, on_rows, pintpot, plan, scores
from tiny_models import add_smol_tokenizer, load_decoder, load_seq2seq, make_seq2seq, random_ids, save_decoder

ROWS = random_ids([70, 1, 5, 33, 2, 17])


def perturbed(source, folder):
    shutil.copytree(source, folder)
    generator = torch.Generator().manual_seed(1)
    tensors = load_file(source / "model.safetensors")
    noisy = {
        name: value * (1 + 0.15 * torch.randn(value.shape, generator=generator)) for name, value in tensors.items()
    }
    save_file(noisy, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def near(tiny, tmp_path_factory):
    return perturbed(tiny, tmp_path_factory.mktemp("near") / "model")


def assert_matches(result, logits, reference):
    divergence = torch.kl_div(logits.log_softmax(-1), reference.log_softmax(-1), reduction=0, log_target=True).sum(-1)
    assert result["kl_divergence"] == pytest.approx(divergence.mean().item(), rel=1e-3)
    assert result["top1_agreement"] == pytest.approx((logits.argmax(-1) == reference.argmax(-1)).double().mean().item())


@torch.no_grad()
def test_rows_and_the_summary_match_torch(near, tiny, tmp_path):
    masked = {"input_ids": ROWS[3], "labels": [-100 if i % 3 else token for i, token in enumerate(ROWS[3])]}
    outcome = on_rows("score", near, [*ROWS, masked], "--against", tiny, "--stats", tmp_path / "stats.json")
    assert [row["logprobs"] for row in outcome.rows] == scores(near, [*ROWS, masked])

    sides = []
    for model in map(load_decoder, (near, tiny)):
        logits = [model(torch.tensor([ids])).logits[0, :-1] for ids in ROWS]
        sides.append([*logits, logits[3][2::3]])
    for row, logits, reference in zip(outcome.rows, *sides, strict=True):
        if len(logits) == 0:
            assert row == {"logprobs": [], "kl_divergence": None, "top1_agreement": None}
        else:
            assert_matches(row, logits, reference)
    summary = json.loads((tmp_path / "stats.json").read_text())
    assert_matches(summary, *map(torch.cat, sides))
    assert 0.1 < summary["top1_agreement"] < 0.9


@torch.no_grad()
def test_encoder_decoders(tiny, tmp_path):
    make_seq2seq("bart").save_pretrained(tmp_path / "base")
    folders = perturbed(tmp_path / "base", tmp_path / "near"), tmp_path / "base"
    pairs = [{"input_ids": ROWS[0], "labels": ROWS[3]}, {"input_ids": ROWS[2], "labels": ROWS[5]}]
    models = [load_seq2seq(folder) for folder in folders]
    for pair, row in zip(pairs, on_rows("score", folders[0], pairs, "--against", folders[1]).rows, strict=True):
        assert_matches(
            row, *(model(**{key: torch.tensor([ids]) for key, ids in pair.items()}).logits[0] for model in models)
        )
    assert "encoder" in on_rows("score", tiny, ROWS, "--against", folders[1], status=2).stderr


def test_a_model_against_itself_in_text(tiny):
    outcome = pintpot("score", tiny, "--input", "-", "--against", tiny, stdin=json.dumps({"input_ids": ROWS[0]}))
    assert outcome.stdout.endswith("  kl 0.000000  top-1 100.00%\n")
    assert "KL divergence 0.000000, top-1 agreement 100.00%" in outcome.stderr


def test_both_fit_in_one_budget(tiny, tmp_path):
    wide = save_decoder(tmp_path, hidden_size=256, intermediate_size=4096)
    assert_same_at_every_budget("score", tiny, ROWS, "--against", wide, extra=(0, 2 * MIB, 12 * MIB, 200 * MIB))
    minimum = plan("score", tiny, ROWS, "--against", wide)["minimum_memory_bytes"]
    assert plan("score", tiny, ROWS, "--against", wide, "--memory", minimum)["planned_memory_bytes"] <= minimum
    refusal = on_rows("score", tiny, ROWS, "--against", wide, "--memory", minimum - MIB, status=3).stderr
    assert f"--memory {minimum // MIB}MiB" in refusal


def test_another_vocabulary_or_a_shorter_context_is_refused(tiny, tmp_path):
    larger = save_decoder(tmp_path / "larger", vocab_size=400)
    assert "301 tokens and 400" in on_rows("score", tiny, ROWS, "--against", larger, status=2).stderr
    short = save_decoder(tmp_path / "short", max_position_embeddings=64)
    assert "--against" in on_rows("score", tiny, ROWS, "--against", short, status=2).stderr

    first, second = (add_smol_tokenizer(shutil.copytree(tiny, tmp_path / name)) for name in ("first", "second"))
    assert on_rows("score", first, ROWS[:1], "--against", second).rows[0]["top1_agreement"] == 1
    tokenizer = json.loads((second / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (second / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert '"a" and "b"' in on_rows("score", first, ROWS, "--against", second, status=2).stderr
