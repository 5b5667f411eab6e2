"""On AVX2, quantized weights are multiplied as integers. A real model has the outliers that make this hard."""

import numpy as np
import pytest
from support import MIB, assert_same_at_every_budget, pintpot, scores
from tiny_models import random_ids, save_decoder
from training_support import losses

from bench.suites.speculation import NOTICE, REQUESTS

TEXTS = [{"text": NOTICE}, {"text": " ".join(REQUESTS)}]


@pytest.fixture(autouse=True)
def without_bf16(monkeypatch):
    monkeypatch.setenv("PINTPOT_CPU", "avx2")


def logprobs(model, *args):
    return np.concatenate(scores(model, TEXTS, *args))


@pytest.fixture(scope="module")
def exact(smol):
    return logprobs(smol, "--precision", "f32")


@pytest.mark.parametrize("scheme", ["q4_0", "q4_k_m", "nf4"])
def test_it_adds_under_a_tenth_to_the_quantizations_own_error(smol, exact, scheme, tmp_path):
    pintpot("quantize", smol, "--to", scheme, "-o", tmp_path / "out")
    decoded, rounded = logprobs(tmp_path / "out", "--precision", "f32"), logprobs(tmp_path / "out")
    assert 0 < np.mean((rounded - decoded) ** 2) < 0.1 * np.mean((decoded - exact) ** 2)


@pytest.mark.parametrize("scheme", ["nf4", "int8"])
def test_every_budget_batch_and_job_gives_the_same_bits(scheme, tmp_path):
    # One matrix ends inside a stripe, and the other has a second run of columns.
    base = save_decoder(tmp_path / "base", hidden_size=576, intermediate_size=2112, num_hidden_layers=1)
    pintpot("quantize", base, "--to", scheme, "-o", model := tmp_path / "model")
    rows = random_ids([3, 40, 7])
    assert_same_at_every_budget("score", model, rows, extra=(0, 100 * MIB))
    assert_same_at_every_budget("run", model, rows, "--max-new-tokens", 5, extra=(0, 100 * MIB))
    example = {"input_ids": rows[1], "labels": [-100] * 39 + rows[1][-1:]}
    [loss] = losses(model, [example], tmp_path / "out", "--max-steps", 1)
    assert np.float32(loss) == -np.float32(scores(model, rows[1:2])[0][-1])
