"""Quantizing: to NF4 beside bitsandbytes, and to GPTQ beside GPTQModel."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

from bench import machine, ours, process
from bench.harness import GIB, MIB, Case, Failure, Figures, Settings, alternate
from bench.hub import SMOL_1_7B, SMOL_360M, download

PEER = Path(__file__).parent.parent / "peers/quantizing_program.py"
ROW_TOKENS = 512
CALIBRATION_ROWS = 16


def quantize(settings: Settings, model: Path, output: Path, budget_bytes: int, *options: object) -> process.Finished:
    resources = ["--memory", budget_bytes, "--threads", settings.threads]
    finished = process.run(ours.PINTPOT, "quantize", model, "-o", output, *resources, *options)
    if finished.peak_bytes > budget_bytes:
        raise Failure(f"pintpot held {finished.peak_bytes} bytes under a budget of {budget_bytes}")
    return finished


def run_peer(settings: Settings, *paths: Path) -> tuple[process.Finished, float]:
    """Also returns the seconds that the peer took after its imports."""
    finished = process.run(sys.executable, "-I", PEER, settings.threads, *paths)
    return finished, float(finished.stdout.split()[-1])


def to_nf4(settings: Settings) -> Figures:
    """Both start cold. Ours includes writing and syncing the result, which the peer keeps in memory."""
    model = download(SMOL_1_7B)
    notes = {}

    def our_seconds() -> float:
        machine.evict(machine.weight_files(model))
        with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
            finished = quantize(settings, model, Path(folder, "nf4"), 128 * MIB, "--to", "nf4")
        notes["ours"] = f"in {finished.peak_bytes / MIB:.0f} MiB"
        return finished.seconds

    def their_seconds() -> float:
        machine.evict(machine.weight_files(model))
        finished, loading = run_peer(settings, model)
        notes["theirs"] = f"the peer in {finished.peak_bytes / GIB:.1f} GiB, and {loading:.1f} s after its imports"
        return finished.seconds

    mine, theirs = alternate(settings, our_seconds, their_seconds, best=min)
    return Figures(mine, theirs, "; ".join(notes.values()))


def write_text(model: Path, folder: Path) -> tuple[Path, Path]:
    """Writes calibration and scoring examples, from the language reference that every Python carries."""
    texts = folder / "topics.jsonl"
    texts.write_text("".join(json.dumps({"text": text}) + "\n" for text in sorted(set(topics.values()))))
    lines = process.run(ours.PINTPOT, "tokenize", model, "--input", texts, "--json").stdout.splitlines()
    ids = [token for line in lines for token in json.loads(line)["token_ids"]]
    rows = [json.dumps({"input_ids": ids[i : i + ROW_TOKENS]}) + "\n" for i in range(0, len(ids), ROW_TOKENS)]
    step = len(rows) // CALIBRATION_ROWS
    calibration, held_out = folder / "calibration.jsonl", folder / "held_out.jsonl"
    calibration.write_text("".join(rows[::step][:CALIBRATION_ROWS]))
    held_out.write_text("".join(rows[step // 2 :: step][:CALIBRATION_ROWS]))
    return calibration, held_out


def perplexity(settings: Settings, model: Path, rows: Path) -> float:
    stats = rows.with_name("stats.json")
    process.run(ours.PINTPOT, "score", model, "--input", rows, "--threads", settings.threads, "--stats", stats)
    return float(json.loads(stats.read_text())["perplexity"])


def to_gptq(name: str, has_peer: bool, settings: Settings) -> Figures:
    """Without a peer, the figures are the peak memory and the budget."""
    model = download(name)
    with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
        calibration, held_out = write_text(model, Path(folder))
        mine, theirs = Path(folder, "ours"), Path(folder, "theirs")
        finished = quantize(settings, model, mine, GIB, "--to", "gptq", "--calibration", calibration)
        before, after = perplexity(settings, model, held_out), perplexity(settings, mine, held_out)
        note = (
            f"{finished.seconds:.0f} s in {finished.peak_bytes / MIB:.0f} MiB; perplexity {before:.3f} to {after:.3f}"
        )
        if not has_peer:
            return Figures(finished.peak_bytes / MIB, GIB / MIB, note)
        peer, seconds = run_peer(settings, model, calibration, theirs)
        note += f"; the peer {seconds:.0f} s in {peer.peak_bytes / GIB:.1f} GiB"
        return Figures(after, perplexity(settings, theirs, held_out), note)


CASES = [
    Case("to NF4, 1.7B in 128 MiB", "bitsandbytes' load", "s", 10, to_nf4, lower_is_better=True),
    Case("to GPTQ, 1.7B", "the budget", "MiB", 1, partial(to_gptq, SMOL_1_7B, False), lower_is_better=True),
    Case("to GPTQ, 360M", "GPTQModel", "perplexity", 1 / 1.02, partial(to_gptq, SMOL_360M, True), lower_is_better=True),
]
