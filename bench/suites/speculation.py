"""Everyday requests to SmolLM2-1.7B-Instruct, with speculation at its defaults."""

import json
from functools import cache, partial

from bench import machine, ours
from bench.harness import GIB, MIB, Case, Figures, Settings, alternate
from bench.hub import SMOL_1_7B, download
from bench.peers import accelerate
from bench.peers.llama_cpp import LlamaBench
from bench.suites.streamed import ACCELERATE_WEIGHT_BYTES, RAM_LEFT_BYTES

NEW_TOKENS = 256
# accelerate takes a second for each token, so its time for the rest is taken from its rate over these.
ACCELERATE_TOKENS = 12
# Nothing was tuned on these.
REQUESTS = [
    "Plan a three-day trip to Lisbon for a family with two young children.",
    "Write a Python function that merges overlapping intervals, and explain how it works.",
    "What is the difference between a virus and a bacterium, and why does it matter for treatment?",
    "Write a short story about a lighthouse keeper who finds a message in a bottle.",
    "Give me a recipe for a vegetarian chili, with quantities and steps.",
    "Draft a polite email asking my landlord to repair the heating, and explain my options if they refuse.",
    "Explain how compound interest works, with a worked example.",
    "What were the main causes of the French Revolution?",
]
WARM_UP = "Describe how bread is made, from the field to the table."
NOTICE = (
    "The library will be closed from Monday 3 March to Friday 14 March while the roof is repaired. Books that are due "
    "during that time may be kept until Saturday 22 March without a fine. The return box by the side door will stay "
    "open, and the mobile library will stop in the market square every Tuesday and Thursday from ten until two. "
    "Children's story hour moves to the community hall on Mill Lane, at the usual time. Members who need a computer "
    "or a printer may use those at the town hall free of charge by showing their card. We are sorry for the trouble, "
    "and look forward to welcoming you back to a drier and warmer building."
)
EDITS = [
    f"Repeat this notice word for word, but change March to April:\n\n{NOTICE}",
    f"Correct the spelling in this text and give it back whole:\n\n{NOTICE.replace('library', 'libary')}",
]


def answer(
    settings: Settings,
    prompts: list[str],
    budget_bytes: int | None,
    temperature: float = 0,
    speculate: str = "auto",
    new_tokens: int = NEW_TOKENS,
) -> ours.Run:
    model = download(SMOL_1_7B)
    (machine.evict if budget_bytes else machine.preload)(machine.weight_files(model))
    options = ("--temperature", temperature, "--seed", 1, "--speculate", speculate, *ours.ONE_AT_A_TIME)
    rows = [{"prompt": prompt} for prompt in prompts]
    job = ours.Generation(settings, model, rows, new_tokens, options=options, may_end_early=True)
    return job.run(budget_bytes)


def total(runs: list[ours.Run], name: str) -> float:
    return sum(run.stats[name] for run in runs)


def note_on(runs: list[ours.Run]) -> str:
    return f"{total(runs, 'new_tokens') / total(runs, 'passes'):.1f} tokens a pass"


@cache
def accelerate_costs(settings: Settings) -> tuple[float, float, int]:
    """The seconds until its first token, start-up included, and for each further one; and its peak."""
    model = download(SMOL_1_7B)
    machine.evict(machine.weight_files(model))
    finished = accelerate.generate(settings, model, REQUESTS[0], ACCELERATE_TOKENS, ACCELERATE_WEIGHT_BYTES)
    times = [float(json.loads(line)["time"]) for line in finished.stdout.splitlines()]
    return finished.seconds - (times[-1] - times[0]), (times[-1] - times[0]) / (len(times) - 1), finished.peak_bytes


def streamed(temperature: float, settings: Settings) -> Figures:
    with machine.only_ram_left(RAM_LEFT_BYTES):
        start, each, _ = accelerate_costs(settings)
        runs = [answer(settings, [request], 1600 * MIB, temperature) for request in REQUESTS]
    tokens = total(runs, "new_tokens")
    theirs = len(runs) * start + (tokens - len(runs)) * each
    note = f"{note_on(runs)}; {RAM_LEFT_BYTES / GIB:.1f} GiB of RAM left"
    return Figures(tokens / sum(run.seconds for run in runs), tokens / theirs, note)


def resident(temperature: float, settings: Settings) -> Figures:
    """One process answers them in turn. The first request, which builds the self-draft, goes in the note."""
    peer = LlamaBench(settings, SMOL_1_7B, new_tokens=NEW_TOKENS // 2)
    before = peer.tokens_per_second()
    run = answer(settings, [WARM_UP, *REQUESTS], None, temperature)
    rate = sum(map(len, run.answers[1:])) / (run.answer_seconds[-1] - run.answer_seconds[0])
    note = (
        f"{note_on([run])}, prompts included; {len(run.answers[0]) / run.answer_seconds[0]:.1f} tokens/s in the first"
    )
    return Figures(rate, max(before, peer.tokens_per_second()), note)


def editing(settings: Settings) -> Figures:
    runs, plain = ([answer(settings, [edit], 256 * MIB, speculate=way) for edit in EDITS] for way in ("auto", "off"))
    rates = (total(some, "new_tokens") / sum(run.seconds for run in some) for some in (runs, plain))
    return Figures(next(rates), next(rates), note_on(runs))


def never_slower(budget_bytes: int | None, new_tokens: int, settings: Settings) -> Figures:
    """The peer's figure is the time that is allowed: 5% or a second more than without speculation."""

    def seconds(speculate: str) -> float:
        return answer(settings, REQUESTS[3:4], budget_bytes, 1.5, speculate, new_tokens).seconds

    mine, plain = alternate(settings, partial(seconds, "auto"), partial(seconds, "off"), best=min)
    return Figures(mine, plain + max(1, plain / 20), f"{plain:.2f} s without")


CASES = [
    Case("1600 MiB, cold, greedy", "accelerate", "tokens/s", 10, partial(streamed, 0)),
    Case("1600 MiB, cold, temperature 0.7", "accelerate", "tokens/s", 10, partial(streamed, 0.7)),
    Case("resident, greedy", "llama.cpp", "tokens/s", 2, partial(resident, 0)),
    Case("resident, temperature 0.7", "llama.cpp", "tokens/s", 2, partial(resident, 0.7)),
    Case("editing in 256 MiB", "--speculate off", "tokens/s", 4, editing),
    *(
        Case(f"{tokens} tokens {where}", "allowed", "s", 1, partial(never_slower, budget, tokens), True)
        for where, budget, tokens in [
            ("resident", None, 72),
            ("in 1600 MiB", 1600 * MIB, 9),
            ("in 256 MiB", 256 * MIB, 32),
        ]
    ),
]
