"""Each kind of adapter, merged and unmerged, against peft."""

import json
import shutil
from contextlib import closing

import peft
import pytest
import torch
import transformers
from peft_adapters import (
    IDS,
    LINEARS,
    assert_same_logits,
    contents_of,
    load_quietly,
    logits_of,
    save_adapter,
    save_base,
    tensors_in,
)
from safetensors.torch import load_file, save_file
from stand_in_hub import StandInHub
from support import MIB, answers, on_rows, pintpot, plan, scores
from tiny_models import LLAMA, VOCABULARY, edit_json, generated_by, logprobs_of, save_decoder
from tokenizers import Tokenizer, models, pre_tokenizers

TABLES = ["embed_tokens", "lm_head"]
TOKENS = [IDS[3], IDS[7], 1]
GROWN = VOCABULARY + 2
VARIANTS = {
    "lora": {},
    "rslora": dict(use_rslora=True),
    "dora": dict(use_dora=True, target_modules=LINEARS + TABLES),
    "patterns": dict(rank_pattern={r"1\.mlp\..*": 7, "up_proj": 2}, alpha_pattern={"^model.layers.0.*v_proj": 3}),
    "embedding": dict(target_modules=["embed_tokens"]),
    "head": dict(target_modules=["lm_head"]),
    "all biases": dict(bias="all"),
    "lora bias": dict(lora_bias=True),
    "saved head and norms": dict(modules_to_save=["lm_head", "input_layernorm"]),
    "saved tables": dict(modules_to_save=TABLES),
    "tokens": dict(trainable_token_indices=TOKENS),
    "tokens by module": dict(trainable_token_indices={"embed_tokens": TOKENS, "lm_head": [IDS[5]]}),
    "grown": dict(vocabulary=GROWN),
    "grown and adapted": dict(vocabulary=GROWN, target_modules=LINEARS + TABLES),
    "grown with a saved head": dict(vocabulary=GROWN, modules_to_save=["lm_head"]),
    "grown with tokens": dict(vocabulary=GROWN, trainable_token_indices=[GROWN - 1, IDS[2]]),
    "shrunk": dict(vocabulary=max(IDS) + 1),
    "parameter": dict(
        target_modules=[], target_parameters=["up_proj.weight"], rank_pattern={"1.mlp.up_proj.weight": 2}
    ),
    "pytorch file": dict(save={"safe_serialization": False}, target_modules=["q_proj", "embed_tokens"]),
}
KEEPING_TIES = {
    "shared lora": dict(ensure_weight_tying=True, target_modules=["embed_tokens", "q_proj"]),
    "shared copy": dict(ensure_weight_tying=True, modules_to_save=["embed_tokens"]),
}
STAY_TIED = {*KEEPING_TIES, "lora", "tokens", "grown", "grown with tokens", "shrunk"}


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    settings = dict(attention_bias=True, mlp_bias=True)
    return [
        save_decoder(tmp_path_factory.mktemp("base"), tie_word_embeddings=tied, **settings) for tied in (False, True)
    ]


def merge(*args, out):
    assert pintpot("merge", *args, "-o", out, "--quiet").stderr == ""
    return out


def assert_same_scores(model, reference, *args, ids=IDS):
    [ours] = scores(model, [ids], *args)
    torch.testing.assert_close(torch.tensor(ours), logprobs_of(reference, ids), atol=1e-3, rtol=0)


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize(
    ("variant", "tied"),
    [(name, tied) for name in VARIANTS for tied in (False, True)] + [(n, True) for n in KEEPING_TIES],
)
def test_variant(bases, variant, tied, tmp_path):
    base, adapter = bases[tied], tmp_path / "adapter"
    reference = save_adapter(adapter, base, **(VARIANTS | KEEPING_TIES)[variant])
    ids = [*IDS, reference.config.vocab_size - 1, 5]
    merged = merge(base, adapter, out=tmp_path / "merged")
    assert_same_logits(merged, reference, ids)
    assert_same_scores(base, reference, "--adapter", adapter, ids=ids)
    if tied and variant in STAY_TIED:
        assert config_of(merged)["tie_word_embeddings"] and "lm_head.weight" not in tensors_in(merged)


@pytest.mark.parametrize("variant", ["tokens", "grown with tokens", "head", *KEEPING_TIES])
def test_a_tied_head_that_the_base_stores_as_a_copy(bases, variant, tmp_path):
    base, adapter = shutil.copytree(bases[True], tmp_path / "base"), tmp_path / "adapter"
    tensors = tensors_in(bases[True])
    save_file(tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()}, base / "model.safetensors")
    reference = save_adapter(adapter, base, **(VARIANTS | KEEPING_TIES)[variant])
    merged = merge(adapter, out=tmp_path / "merged")
    assert_same_logits(merged, reference)
    assert_same_scores(adapter, reference)
    if variant == "tokens":
        assert config_of(merged)["tie_word_embeddings"]


SMALL = dict(vocab_size=VOCABULARY, bos_token_id=1, eos_token_id=2, pad_token_id=0)
MOE = LLAMA | SMALL | dict(num_experts_per_tok=2, head_dim=16)
EXPERTS = dict(target_modules=["q_proj"], target_parameters=["experts.gate_up_proj", "mlp.experts.down_proj"])
GPT2 = SMALL | dict(n_embd=32, n_layer=2, n_head=2)
T5 = dict(vocab_size=VOCABULARY, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, decoder_start_token_id=0)
T5 |= dict(auto=transformers.AutoModelForSeq2SeqLM)
VISION = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28)
GEMMA = dict(text_config=LLAMA | dict(head_dim=16), vision_config=VISION | dict(patch_size=14), mm_tokens_per_image=4)
FAMILIES = {
    "transposed": ("gpt2", GPT2, dict(target_modules=["c_attn", "c_proj", "c_fc"], fan_in_fan_out=True)),
    "transposed dora and a head": ("gpt2", GPT2, dict(target_modules=["c_proj", "lm_head"], use_dora=True)),
    "split experts": ("qwen3_moe", MOE | dict(num_experts=3, moe_intermediate_size=24), EXPERTS),
    "square experts": ("qwen3_moe", MOE | dict(num_experts=3, moe_intermediate_size=32), EXPERTS),
    "renamed experts": ("mixtral", MOE | dict(num_local_experts=3), EXPERTS),
    "fused experts": ("gpt_oss", MOE | dict(num_local_experts=3, intermediate_size=64), EXPERTS),
    "renamed head": ("gpt_neox", LLAMA, dict(target_modules=["dense"], vocabulary=GROWN)),
    "renamed prefixes": ("gemma3", GEMMA, dict(target_modules=["q_proj", "lm_head"])),
    "t5": ("t5", T5, dict(target_modules=["q", "v"])),
    "t5 with a head": ("t5", T5, dict(target_modules=["q", "lm_head"])),
}


@pytest.mark.parametrize("case", FAMILIES)
def test_merging_goes_by_names_and_shapes(case, tmp_path):
    family, shape, settings = FAMILIES[case]
    base = save_base(tmp_path / "base", family, **shape)
    reference = save_adapter(tmp_path / "adapter", base, **settings)
    merged = merge(base, tmp_path / "adapter", out=tmp_path / "merged")
    if case == "t5 with a head":  # transformers takes every T5 to be tied, and remarks on any that is not.
        loaded = transformers.AutoModelForSeq2SeqLM.from_pretrained(merged)
        torch.testing.assert_close(logits_of(loaded), logits_of(reference), atol=3e-4, rtol=1e-4)
    else:
        assert_same_logits(merged, reference)


def test_a_reward_head_makes_a_classifier(tiny, tmp_path):
    def loader(base, **options):
        return transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=1, **options)

    reference = save_adapter(tmp_path / "adapter", tiny, loader=loader, task_type="SEQ_CLS")
    assert_same_logits(merge(tiny, tmp_path / "adapter", out=tmp_path / "merged"), reference)


def test_adapters_apply_in_turn(tiny, tmp_path):
    first = save_adapter(tmp_path / "first", tiny, use_dora=True).merge_and_unload()
    first.save_pretrained(tmp_path / "between")
    second = save_adapter(tmp_path / "second", tmp_path / "between", seed=2, use_dora=True, r=3)
    assert_same_logits(merge(tiny, tmp_path / "first", tmp_path / "second", out=tmp_path / "merged"), second)
    assert_same_scores(tmp_path / "first", second, "--adapter", tmp_path / "second")


def test_rslora_scale_and_a_single_rounding(tmp_path):
    base = save_decoder(tmp_path / "base", dtype=torch.bfloat16)
    save_adapter(tmp_path / "adapter", base, r=16, lora_alpha=16, use_rslora=True)
    factors, name = tensors_in(tmp_path / "adapter"), "model.layers.0.mlp.up_proj"
    a, b = (factors[f"base_model.model.{name}.lora_{side}.weight"].double() for side in "AB")
    exact = tensors_in(base)[f"{name}.weight"].double() + 4 * b @ a
    merged = tensors_in(merge(base, tmp_path / "adapter", out=tmp_path / "merged"))[f"{name}.weight"]
    # One stochastic rounding takes a value to either neighbour, and to the nearer three times in four.
    steps = (merged.double() - exact).abs() / 2.0 ** (exact.abs().log2().floor() - 7)
    assert merged.dtype == torch.bfloat16 and (steps > 1).float().mean() < 1e-3
    assert (steps < 0.5).float().mean() == pytest.approx(0.75, abs=0.03)


def test_changing_only_the_head_unties_it(bases, tmp_path):
    save_adapter(tmp_path / "adapter", bases[True], target_modules=["lm_head"])
    merged = merge(bases[True], tmp_path / "adapter", out=tmp_path / "merged")
    before, after = tensors_in(bases[True]), tensors_in(merged)
    assert config_of(merged)["tie_word_embeddings"] is False
    assert torch.equal(after["model.embed_tokens.weight"], before["model.embed_tokens.weight"])
    assert not torch.equal(after["lm_head.weight"], before["model.embed_tokens.weight"])


def save_tokenizer(folder, size=VOCABULARY, added=(), template=None):
    tokenizer = Tokenizer(models.Unigram([(f"w{i}", -1.0) for i in range(size)], 0))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template)
    wrapped.add_tokens(list(added), special_tokens=True)
    wrapped.save_pretrained(folder)


@pytest.fixture
def worded(tiny, tmp_path):
    base = shutil.copytree(tiny, tmp_path / "base")
    save_tokenizer(base, template="w5 {{ messages[0].content }}")
    return base


@pytest.mark.parametrize(("padding", "rows"), [([], GROWN), (["--pad-to-multiple-of", 8], 304)])
def test_a_grown_vocabulary_agrees_everywhere(worded, padding, rows, tmp_path):
    adapter = tmp_path / "adapter"
    reference = save_adapter(adapter, worded, vocabulary=GROWN)
    save_tokenizer(adapter, added=["<pad>", "<turn>"], template="<turn> {{ messages[0].content }}")
    (adapter / "trainer_state.json").write_text("{}")
    merged = merge(worded, adapter, *padding, out=tmp_path / "merged")

    model, tokenizer = load_quietly(merged), transformers.AutoTokenizer.from_pretrained(merged)
    assert model.config.vocab_size == len(model.get_input_embeddings().weight) == len(model.lm_head.weight) == rows
    assert len(tokenizer) == GROWN and tokenizer.chat_template.startswith("<turn>")
    assert not {"trainer_state.json", "adapter_config.json", "README.md"} & {file.name for file in merged.iterdir()}
    torch.testing.assert_close(logits_of(model)[..., :GROWN], logits_of(reference), atol=3e-4, rtol=1e-4)
    expected = generated_by(reference.get_base_model(), [GROWN - 1, 9], max_new_tokens=6)
    assert answers(adapter, [{"prompt": "w9"}], "--max-new-tokens", 6) == expected


def test_tokens_without_rows_get_the_mean_row(worded, tmp_path):
    adapter = tmp_path / "adapter"
    save_adapter(adapter, worded)
    save_tokenizer(adapter, added=["<pad>"])
    assert "mean row" in pintpot("merge", adapter, "-o", tmp_path / "merged", "--quiet").stderr
    before, after = tensors_in(worded), tensors_in(tmp_path / "merged")
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        torch.testing.assert_close(after[name], torch.cat([before[name], before[name].mean(0, keepdim=True)]))
    assert (tmp_path / "merged/chat_template.jinja").read_text().startswith("w5")
    assert_same_scores(adapter, load_quietly(tmp_path / "merged"), ids=[*IDS, VOCABULARY, 4])


def test_saved_rows_need_no_note_about_a_bias_that_peft_leaves_out(tmp_path):
    shape = dict(vocab_size=VOCABULARY, d_model=32, encoder_layers=1, decoder_layers=1, auto=T5["auto"])
    base = save_base(tmp_path / "base", "bart", **shape)
    reference = save_adapter(tmp_path / "adapter", base, target_modules=["q_proj"], vocabulary=GROWN)
    assert_same_logits(merge(tmp_path / "adapter", out=tmp_path / "merged"), reference)


def test_chat_speaks_with_the_adapter(worded, tmp_path):
    adapter = tmp_path / "adapter"
    reference = save_adapter(adapter, worded, vocabulary=GROWN).get_base_model()
    save_tokenizer(
        adapter, added=["<pad>", "<turn>"], template="{% for m in messages %}<turn> {{ m.content }} {% endfor %}"
    )
    first, second = pintpot(
        "chat", worded, "--adapter", adapter, "--json", "--max-new-tokens", 6, stdin="w9\nw7\n"
    ).rows
    history = transformers.AutoTokenizer.from_pretrained(adapter).encode(f"<turn> w9 <turn> {first['text']} <turn> w7")
    assert [first["token_ids"]] == generated_by(reference, [GROWN - 1, 9], max_new_tokens=6)
    assert [second["token_ids"]] == generated_by(reference, history, max_new_tokens=6)


def test_a_tokenizer_without_a_template_keeps_the_one_in_the_bases_config(worded, tmp_path):
    (worded / "chat_template.jinja").unlink()
    edit_json(worded / "tokenizer_config.json", chat_template="w6 {{ messages[0].content }}")
    adapter = tmp_path / "adapter"
    reference = save_adapter(adapter, worded).get_base_model()
    save_tokenizer(adapter)
    assert answers(adapter, [{"prompt": "w9"}], "--max-new-tokens", 6) == generated_by(
        reference, [6, 9], max_new_tokens=6
    )
    merged = merge(adapter, out=tmp_path / "merged")
    assert transformers.AutoTokenizer.from_pretrained(merged).chat_template.startswith("w6")


def test_an_adapter_and_its_base_from_the_hub(worded, tmp_path):
    adapter = tmp_path / "adapter"
    reference = save_adapter(adapter, worded, vocabulary=GROWN)
    save_tokenizer(adapter, added=["<pad>", "<turn>"])
    expected = contents_of(merge(adapter, out=tmp_path / "local"))
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="maker/base", revision="first")
    with closing(StandInHub()) as hub:
        hub.publish("maker/base", contents_of(worded), revision="first")
        hub.publish("tuner/lora", contents_of(adapter) | {"training_args.bin": b"unwanted"}, revision="best")
        hub.publish("tuner/latest", contents_of(adapter))
        env = {"HOME": str(tmp_path / "home"), "HF_ENDPOINT": hub.url}
        job = ["merge", "tuner/lora", "--revision", "best", "-o", tmp_path / "merged"]
        [planned] = pintpot(*job, "--plan", "--json", env=env).rows
        assert planned["download_bytes"] >= sum(t.nbytes for t in (tensors_in(worded) | tensors_in(adapter)).values())
        budget = planned["minimum_memory_bytes"]
        assert pintpot(*job, "--memory", budget, env=env).peak_bytes <= budget
        assert bool(contents_of(tmp_path / "merged") == expected)
        [ours] = scores(worded, [IDS], "--adapter", "tuner/latest", env=env)
        assert not any("training_args" in request.path for request in hub.requests)
    torch.testing.assert_close(torch.tensor(ours), logprobs_of(reference, IDS), atol=1e-3, rtol=0)


def test_an_adapter_as_unsloth_saves_it(tiny, tmp_path):
    adapter = tmp_path / "adapter"
    reference = save_adapter(adapter, tiny)
    notes = dict(revision="unsloth", unsloth_training_method="qlora", unsloth_load_in_4bit=True)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="maker/base", **notes)
    with closing(StandInHub()) as hub:
        hub.publish("maker/base", contents_of(tiny))
        [ours] = scores(adapter, [IDS], env={"HOME": str(tmp_path / "home"), "HF_ENDPOINT": hub.url})
    torch.testing.assert_close(torch.tensor(ours), logprobs_of(reference, IDS), atol=1e-3, rtol=0)


def test_a_base_that_was_already_short_of_rows_stays_so(worded, tmp_path):
    save_adapter(tmp_path / "adapter", worded)
    for folder in (worded, tmp_path / "adapter"):
        save_tokenizer(folder, added=["<image>"])
    assert config_of(merge(tmp_path / "adapter", out=tmp_path / "merged"))["vocab_size"] == VOCABULARY


def test_an_adapter_as_the_model(tiny, tmp_path):
    reference = save_adapter(tmp_path, tiny)
    assert_same_scores(tmp_path, reference)
    assert_same_scores(tmp_path / "adapter_model.safetensors", reference)
    edit_json(tmp_path / "adapter_config.json", base_model_name_or_path=str(tmp_path / "gone"))
    assert "--base" in on_rows("score", tmp_path, [IDS], status=2).stderr
    assert_same_scores(tmp_path, reference, "--base", tiny)
    assert "no adapter_config.json" in on_rows("score", tiny, [IDS], "--base", tiny, status=2).stderr


def test_an_encoder_decoder_runs_with_an_adapter(tmp_path):
    base = save_base(tmp_path / "base", "t5", **T5)
    reference = save_adapter(tmp_path / "adapter", base, target_modules=["q", "k", "v", "wo"], use_dora=True)
    with torch.no_grad():
        logits = reference(input_ids=torch.tensor([IDS]), labels=torch.tensor([IDS[:9]])).logits[0]
    [ours] = scores(tmp_path / "adapter", [{"input_ids": IDS, "labels": IDS[:9]}])
    torch.testing.assert_close(torch.tensor(ours), logits.log_softmax(-1)[range(9), IDS[:9]], atol=1e-3, rtol=0)


@pytest.mark.parametrize("settings", [{}, dict(use_dora=True, target_modules=LINEARS + TABLES)])
def test_running_gives_the_same_bits_at_every_budget(settings, tmp_path):
    base = save_decoder(tmp_path / "base", dtype=torch.bfloat16, intermediate_size=12000, vocab_size=9000)
    save_adapter(tmp_path / "adapter", base, r=64, **settings)
    results = set()
    for threads, more in [(1, 0), (3, 0), (2, 12 * MIB), (2, 500 * MIB)]:
        job = ("score", tmp_path / "adapter", [IDS], "--threads", threads)
        budget = plan(*job)["minimum_memory_bytes"] + more
        outcome = on_rows(*job, "--memory", budget)
        assert outcome.peak_bytes <= budget
        results.add(outcome.stdout)
    assert len(results) == 1


@pytest.fixture(scope="module")
def sound(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    save_adapter(folder, tiny)
    return folder


UP = "base_model.model.model.layers.1.mlp.up_proj"
BAD_SETTINGS = [
    ({"init_lora_weights": "pissa_niter_4"}, "pissa_niter_4"),
    ({"init_lora_weights": "loftq"}, "altered"),
    ({"peft_type": "IA3"}, "IA3"),
    ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
    ({"use_novelty": True}, "use_novelty"),
    ({"r": 8}, "rank of 8"),
    ({"use_dora": True}, "lora_magnitude_vector"),
    ({"rank_pattern": {"(": 2}}, "rank_pattern"),
]
BAD_TENSORS = [
    ({f"{UP}.lora_B.weight": None}, "lacks its lora_B"),
    ({f"{UP}.lora_B.weight": torch.ones(105, 4)}, "[105, 64]"),
    ({f"{UP}.lora_B.weight": torch.ones(104, 4, dtype=torch.int8)}, "I8"),
    ({f"{UP}.lora_B.bias": torch.ones(104)}, "up_proj.lora_B.bias"),
    ({f"{UP}x.lora_A.weight": torch.ones(4, 9), f"{UP}x.lora_B.weight": torch.ones(9, 4)}, "mlp.up_projx"),
    ({"v_head.weight": torch.ones(1), "odd": torch.ones(())}, "odd, v_head.weight"),
    ({"base_model.model.lm_head.weight": torch.ones(VOCABULARY, 65)}, "[301, 65]"),
]


@pytest.mark.parametrize(
    ("settings", "tensors", "cause"), [(s, {}, c) for s, c in BAD_SETTINGS] + [({}, t, c) for t, c in BAD_TENSORS]
)
def test_a_bad_adapter_is_refused_by_name(tiny, sound, settings, tensors, cause, tmp_path):
    adapter = shutil.copytree(sound, tmp_path / "adapter")
    edit_json(adapter / "adapter_config.json", **settings)
    weights = load_file(sound / "adapter_model.safetensors") | tensors
    save_file({k: v for k, v in weights.items() if v is not None}, adapter / "adapter_model.safetensors")
    assert cause in pintpot("merge", tiny, adapter, "-o", tmp_path / "merged", status=2).stderr
    assert list(tmp_path.iterdir()) == [adapter]
    assert cause in on_rows("score", tiny, [IDS], "--adapter", adapter, status=2).stderr
    [problem] = pintpot("inspect", adapter, "--json").rows[0]["problems"]
    assert cause in problem


@pytest.mark.filterwarnings("ignore:PiSSA changes")
def test_a_converted_pissa_adapter_merges(tiny, tmp_path):
    model = peft.get_peft_model(load_quietly(tiny), peft.LoraConfig(init_lora_weights="pissa", target_modules=LINEARS))
    model.peft_config["default"].init_lora_weights = True
    model.save_pretrained(tmp_path / "start")
    model.peft_config["default"].init_lora_weights = "pissa"
    with torch.no_grad():
        for tensor in model.parameters():
            tensor.mul_(1.1 if tensor.requires_grad else 1)
    model.save_pretrained(tmp_path / "adapter", path_initial_model_for_weight_conversion=str(tmp_path / "start"))
    assert_same_logits(merge(tiny, tmp_path / "adapter", out=tmp_path / "merged"), model.eval())


def test_inspect(tiny, sound, tmp_path):
    report = pintpot("inspect", sound, "--json").rows[0]
    parameters = sum(tensor.numel() for tensor in tensors_in(tiny).values())
    assert (report["family"], report["parameters"], report["encodings"]) == (
        "llama",
        parameters,
        {"F32": 4 * parameters},
    )
    assert (report["vocab_size"], report["tied"], report["problems"]) == (VOCABULARY, False, [])
    assert [(a["r"], a["lora_alpha"], a["targets"]) for a in report["adapters"]] == [(4, 12, sorted(LINEARS))]
    on_rows("run", sound, [IDS], "--max-new-tokens", 2, "--memory", report["minimum_memory_bytes"])
    assert "rank 4, alpha 12" in pintpot("inspect", sound).stdout

    other = save_base(tmp_path / "other", "gpt_bigcode", **GPT2)
    report = pintpot("inspect", other, "--json").rows[0]
    assert report["tied"] and report["problems"] == [] and "gpt_bigcode" in report["cannot_run"]
    assert "does not fit" in pintpot("inspect", other, "--adapter", sound).stdout
    report = pintpot("inspect", sound, "--base", tmp_path / "gone", "--json").rows[0]
    assert "gone" in report["problems"][0] and len(report["adapters"]) == 1
