"""Translating with encoder-decoders, in f32.

flan-t5's answers end by themselves, and the clocks cover only the passes through the model. pintpot has no load phase,
so it is charged with bringing the weights in from the page cache. Random weights never end an
answer, so NLLB's have a fixed length. Its rows take minutes, and get one round.
"""

from functools import partial
from pathlib import Path

from bench import machine, ours
from bench.checkpoints.shapes import SHAPES
from bench.harness import GIB, MIB, Case, Figures, Settings, Unavailable, alternate, random_model
from bench.hub import FLAN_T5_BASE, download
from bench.peers import accelerate, ctranslate2
from bench.sentences import SENTENCES
from bench.suites import memory

F32 = ("--precision", "f32")
PROMPTS = [f"translate English to German: {sentence}" for sentence in SENTENCES]
ONE_AT_A_TIME = [[prompt] for prompt in PROMPTS[:8]]
LENGTH_LIMIT = 64

NLLB = "nllb-3.3b"
LANGUAGES = ("eng_Latn", "kor_Hang")
NEW_TOKENS = 24
SPEAKERS = ["Anna", "Ben", "Clara", "David", "Emma", "Frank", "Grace", "Henry"]
MANY_SENTENCES = [f"{speaker} said: {sentence}" for speaker in SPEAKERS for sentence in SENTENCES]
# Beside a side's weights: room for Python, torch and the tokenizer.
SPARE_RAM_BYTES = 2 * GIB


def against_ctranslate2(calls: list[list[str]], beams: int, precision: str, settings: Settings) -> Figures:
    """Each call's prompts are given at once."""
    model = download(FLAN_T5_BASE)
    translator = ctranslate2.Translator(settings, FLAN_T5_BASE, precision, calls, beams, LENGTH_LIMIT)
    tuning = translator.fastest_tuning()
    rows = [{"prompt": prompt} for call in calls for prompt in call]
    options = (*F32, "--num-beams", beams, "--max-concurrency", len(calls[0]))
    generation = ours.Generation(settings, model, rows, LENGTH_LIMIT, options=options, may_end_early=True)
    answers = {}

    def our_rate() -> float:
        machine.preload(machine.weight_files(model))
        run = generation.run()
        answers["ours"] = run.answers
        return sum(map(len, run.answers)) / (run.stats["prefill_seconds"] + run.stats["decode_seconds"])

    def their_rate() -> float:
        result = translator.translate(tuning)
        answers["theirs"] = result.token_ids
        return result.tokens_per_second

    mine, theirs = alternate(settings, our_rate, their_rate)
    agreements = [first == second for first, second in zip(*answers.values(), strict=True)]
    return Figures(mine, theirs, f"{sum(agreements)} of {len(agreements)} answers agree; {tuning}")


def translation(settings: Settings, model: Path, texts: list[str], new_tokens: int) -> ours.Generation:
    options = (*F32, "--raw", "--src-lang", LANGUAGES[0], "--tgt-lang", LANGUAGES[1])
    return ours.Generation(settings, model, [{"prompt": text} for text in texts], new_tokens, options=options)


def smallest_budget(limit_mib: int, settings: Settings) -> Figures:
    """The budget for an answer of max_length. A source that long fills as much cache, in far fewer passes."""
    model, length = random_model(settings, NLLB), SHAPES[NLLB].config["max_length"]
    long_answer = translation(settings, model, SENTENCES[:1], length - 1)
    long_source = translation(settings, model, [memory.text_of_length(model, length)], memory.NEW_TOKENS)
    minimum = max(long_answer.minimum_memory_bytes(), long_source.minimum_memory_bytes())
    return Figures(minimum / MIB, limit_mib, f"peak {long_source.run(minimum).peak_bytes / MIB:.1f} MiB")


def against_accelerate(budget_bytes: int, settings: Settings) -> Figures:
    """From a cold start to the end of the process. The budget bounds all of pintpot, and only accelerate's weights."""
    model = random_model(settings, NLLB)
    files = machine.weight_files(model)
    with machine.only_ram_left(budget_bytes + SPARE_RAM_BYTES):
        machine.evict(files)
        theirs = accelerate.generate(settings, model, SENTENCES[0], NEW_TOKENS, budget_bytes, LANGUAGES)
        machine.evict(files)
        mine = translation(settings, model, SENTENCES[:1], NEW_TOKENS).run(budget_bytes)
    peaks = f"peaks of {mine.peak_bytes / GIB:.1f} and {theirs.peak_bytes / GIB:.1f} GiB"
    return Figures(mine.seconds, theirs.seconds, f"{NEW_TOKENS} new tokens, {peaks}, one round")


def against_resident(budget_bytes: int, settings: Settings) -> Figures:
    if machine.available_bytes() < SHAPES[NLLB].weight_bytes + SPARE_RAM_BYTES:
        raise Unavailable("the model does not fit in this machine's RAM")
    model = random_model(settings, NLLB)
    files = machine.weight_files(model)
    generation = translation(settings, model, MANY_SENTENCES, NEW_TOKENS)
    machine.preload(files)
    resident = generation.run()
    machine.evict(files)
    with machine.only_ram_left(budget_bytes + SPARE_RAM_BYTES):
        streamed = generation.run(budget_bytes)
    mine, theirs = (run.per_second("new_tokens", "total_seconds") for run in (streamed, resident))
    return Figures(mine, theirs, f"{NEW_TOKENS} new tokens each, one round")


CASES = [
    Case(
        f"flan-t5-base, {work}, against {precision}",
        "CTranslate2",
        "tokens/s",
        target,
        partial(against_ctranslate2, calls, beams, precision),
    )
    for work, calls, beams, targets in [
        ("one at a time", ONE_AT_A_TIME, 1, {"float32": 2, "int8": 1}),
        (f"{len(PROMPTS)} at once", [PROMPTS], 1, {"float32": 2, "int8": 1}),
        (f"{len(PROMPTS)} with 4 beams", [PROMPTS], 4, {"float32": 2}),
    ]
    for precision, target in targets.items()
] + [
    Case(
        "NLLB-3.3B shape, smallest budget", "the limit", "MiB", 1, partial(smallest_budget, 256), lower_is_better=True
    ),
    Case(
        "NLLB-3.3B shape, one sentence in 4 GiB",
        "accelerate",
        "s",
        2.3,
        partial(against_accelerate, 4 * GIB),
        lower_is_better=True,
    ),
    Case(
        f"NLLB-3.3B shape, {len(MANY_SENTENCES)} sentences in 1 GiB",
        "resident",
        "tokens/s",
        0.5,
        partial(against_resident, GIB),
    ),
]
