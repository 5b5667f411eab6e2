"""embed, against sentence-transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from support import assert_same_at_every_budget, on_rows, pintpot
from tiny_encoders import MINILM, save_encoder
from transformers import AutoModel

TEXTS = [
    "A man is eating food.",
    "  Naïve CAFÉ owners\tdon't\nsell 寿司 or 🍣!",
    "[CLS] <s> a text may spell <pad> or [PAD] [SEP]",
    "x",
    "This one goes on, and is longer than any model's limit. " * 60,
]
ROWS = [{"text": text} for text in TEXTS]


def embeddings(model, *args, rows=ROWS):
    return np.array([row["embedding"] for row in on_rows("embed", model, rows, *args).rows])


def reference(model, **options):
    return SentenceTransformer(str(model), device="cpu").encode(TEXTS, **options)


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() < 2e-5 * max(1, np.abs(theirs).max())


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("bert"))


def with_modules(folder, encoder, *later, **options):
    SentenceTransformer(modules=[modules.Transformer(str(encoder)), *later], device="cpu", **options).save(
        str(folder), create_model_card=False
    )
    return folder


@pytest.mark.parametrize(
    "name",
    [
        MINILM,
        "intfloat/e5-small-v2",
        *(
            pytest.param(name, marks=pytest.mark.full)
            for name in (
                "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
                "google-bert/bert-base-uncased",
                "distilbert/distilbert-base-uncased",
                "FacebookAI/roberta-base",
                "FacebookAI/xlm-roberta-base",
            )
        ),
    ],
)
def test_published_models(name):
    assert_close(embeddings(name), reference(name))


@pytest.mark.parametrize(
    ("model_class", "tokenizer"),
    [
        ("BertForMaskedLM", MINILM),
        ("DistilBertForSequenceClassification", MINILM),
        ("RobertaModel", "FacebookAI/roberta-base"),
        ("XLMRobertaForTokenClassification", "FacebookAI/roberta-base"),
    ],
)
def test_each_family(tmp_path, model_class, tokenizer):
    model = save_encoder(tmp_path, model_class, tokenizer)
    assert_close(embeddings(model), reference(model))


def test_norms_with_tensorflow_names(tmp_path, bert):
    old = shutil.copytree(bert, tmp_path / "old")
    tensors = load_file(old / "model.safetensors")
    renamed = {k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v for k, v in tensors.items()}
    assert renamed.keys() != tensors.keys()
    save_file(renamed, old / "model.safetensors")
    assert (embeddings(old) == embeddings(bert)).all()


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_mode_under_a_prompt(tmp_path, bert, include_prompt):
    pooling = modules.Pooling(64, modules.Pooling.POOLING_MODES[::-1], include_prompt=include_prompt)
    prompts = {"query": "Find this: ", "document": "passage: "}
    model = with_modules(tmp_path, bert, pooling, prompts=prompts, default_prompt_name="document")
    assert_close(embeddings(model), reference(model))
    assert_close(embeddings(model, "--prompt-name", "query"), reference(model, prompt_name="query"))
    assert_close(embeddings(model, "--prefix", ""), reference(model, prompt=""))
    assert "it has" in on_rows("embed", model, ROWS, "--prompt-name", "other", status=2).stderr


def test_dense_modules_and_options_survive_a_conversion(tmp_path, bert):
    dense = [modules.Dense(64, 48), modules.Dense(48, 40, bias=False, activation_function=None)]
    model = with_modules(tmp_path / "model", bert, modules.Pooling(64, "cls"), *dense, modules.Normalize())
    assert_close(embeddings(model), reference(model))
    shorter = embeddings(model, "--truncate-dim", 8, "--normalize-embeddings")
    assert_close(shorter, reference(model, truncate_dim=8, normalize_embeddings=True))
    for more in ([], ["--overwrite"]):
        pintpot("convert", model, "-o", tmp_path / "copy", *more)
    assert_close(embeddings(model), reference(tmp_path / "copy"))


def test_the_limit_and_lower_case_of_older_settings(tmp_path):
    model = save_encoder(tmp_path / "model", "RobertaModel", "FacebookAI/roberta-base")
    model = with_modules(tmp_path / "saved", model, modules.Pooling(64))
    (model / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 12, "do_lower_case": True}))
    assert_close(embeddings(model), reference(model))
    done = pintpot("embed", model, TEXTS[-1], "--json", "--max-seq-length", 50)
    assert (done.rows[0]["tokens"], done.rows[0]["truncated"]) == (50, True)
    assert "1 text is cut to 50 tokens" in done.stderr
    assert "96 positions" in pintpot("embed", model, "a", "--max-seq-length", 97, status=2).stderr


def test_an_adapter(tmp_path, bert):
    settings = LoraConfig(target_modules=["query", "dense"], init_lora_weights=False)
    tuned = get_peft_model(AutoModel.from_pretrained(bert), settings)
    tuned.save_pretrained(tmp_path / "adapter")
    merged = shutil.copytree(bert, tmp_path / "merged")
    with torch.no_grad():
        tuned.merge_and_unload().save_pretrained(merged)
    assert_close(embeddings(bert, "--adapter", tmp_path / "adapter"), reference(merged))
    assert np.abs(reference(merged) - reference(bert)).max() > 0.01


def test_neither_budget_nor_neighbours_change_a_bit(bert):
    assert_same_at_every_budget("embed", bert, [*ROWS[:-1], {"text": "a " * 90}])


def test_refusals_name_the_cause(tmp_path, bert, tiny):
    assert "pintpot embed" in pintpot("run", bert, "a", "--no-stdin", status=2).stderr
    assert "BERT" in pintpot("embed", tiny, "a", status=2).stderr
    pair = {"prompt": "a", "completion": "b"}
    assert "--dataset-text-field" in on_rows("embed", bert, [pair], status=2).stderr
    assert "30522" in on_rows("embed", bert, [[1, 30522]], status=2).stderr
    model = with_modules(tmp_path, bert, modules.Pooling(64), modules.LayerNorm(64))
    assert "LayerNorm" in pintpot("embed", model, "a", status=2).stderr
    assert pintpot("inspect", bert, "--json").rows[0]["minimum_memory_bytes"] > 0


def test_python_gives_the_same_from_call_to_call(bert):
    import pintpot as package

    expected = embeddings(bert).tolist()
    with package.load(bert, quiet=True) as model:
        assert [model.embed(text).embedding for text in TEXTS] == expected
        assert [row.embedding for row in model.embed(TEXTS)] == expected
        assert model.plan(TEXTS, job="embed").minimum_memory_bytes > 0


def test_each_vector_names_its_line_and_a_piped_table_is_one(bert, tmp_path):
    table = "id;Question\n1;alpha\n;\n\n3;gamma\n"
    (tmp_path / "faq.csv").write_text(table)
    options = ["--dataset-text-field", "question", "--json"]
    rows = pintpot("embed", bert, "--input", tmp_path / "faq.csv", *options).rows
    assert [row["origin"] for row in rows] == [f"{tmp_path}/faq.csv line {line}" for line in (2, 5)]
    expected = embeddings(bert, rows=[{"text": "alpha"}, {"text": "gamma"}]).tolist()
    for found in (rows, pintpot("embed", bert, "--input", "-", *options, stdin=table).rows):
        assert [row["embedding"] for row in found] == expected
    assert len(pintpot("embed", bert, "--input", "-", "--json", stdin="alpha\n\ngamma\n").rows) == 3
    refusal = pintpot("embed", bert, "--input", tmp_path / "faq.csv", "--prompt", "question", status=2).stderr
    assert "every text would be the same" in refusal


def test_quantizing_moves_the_vectors_a_little(bert):
    exact, rounded = embeddings(bert), embeddings(bert, "--quantize", "int8")
    assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)
