"""CTranslate2 on the CPU. Its clock starts with the model loaded and the text tokenized."""

import json
import sys
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Tokenizer

from bench import process
from bench.harness import Settings, Unavailable
from bench.hub import download

PROGRAM = Path(__file__).with_name("ctranslate2_program.py")


def converted(settings: Settings, model: str, precision: str) -> Path:
    """Converts the model once, and keeps it in the scratch folder."""
    if not find_spec("ctranslate2"):
        raise Unavailable("needs ctranslate2, which `make bench` installs")
    path = settings.scratch / f"{Path(model).name}-ctranslate2-{precision}"
    if not path.exists():
        partial = path.with_suffix(".partial")
        job = ["--model", download(model), "--quantization", precision, "--output_dir", partial, "--force"]
        process.run(sys.executable, "-m", "ctranslate2.converters.transformers", *job)
        partial.rename(path)
    return path


@dataclass(frozen=True)
class Tuning:
    """The threads are divided among workers. A call's rows are sorted by length and cut into batches."""

    workers: int
    batch_rows: int
    uses_mkl: bool

    def __str__(self) -> str:
        library = "MKL" if self.uses_mkl else "no MKL"
        return f"{version('ctranslate2')}, inter_threads {self.workers}, batches of {self.batch_rows}, {library}"


@dataclass(frozen=True)
class Answers:
    token_ids: list[list[int]]
    seconds: float

    @property
    def tokens_per_second(self) -> float:
        return sum(map(len, self.token_ids)) / self.seconds


@dataclass(frozen=True)
class Translator:
    settings: Settings
    model: str
    precision: str
    calls: list[list[str]]
    beams: int
    max_new_tokens: int

    def translate(self, tuning: Tuning) -> Answers:
        tokenizer = Tokenizer.from_file(str(download(self.model) / "tokenizer.json"))
        job = {
            "environment": {"CT2_USE_MKL": str(int(tuning.uses_mkl)), "CT2_PACKED_GEMM": "1"},
            "loading": {
                "model_path": str(converted(self.settings, self.model, self.precision)),
                "compute_type": self.precision,
                "inter_threads": tuning.workers,
                "intra_threads": self.settings.threads // tuning.workers,
            },
            "search": {
                "beam_size": self.beams,
                "max_batch_size": tuning.batch_rows,
                "max_decoding_length": self.max_new_tokens,
                "return_end_token": True,
            },
            "calls": [[tokenizer.encode(text).tokens for text in call] for call in self.calls],
        }
        # Python runs isolated, or else this module would shadow the package.
        result = json.loads(process.run(sys.executable, "-I", PROGRAM, json.dumps(job)).stdout)
        return Answers([list(map(tokenizer.token_to_id, answer)) for answer in result["answers"]], result["seconds"])

    def fastest_tuning(self) -> Tuning:
        """Chooses the library and then the batches, on the first call. By default only Intel gets MKL."""
        rows, threads = len(self.calls[0]), self.settings.threads
        trial = replace(self, calls=self.calls[:1])
        rates: dict[Tuning, float] = {}

        def fastest_with(tunings: set[Tuning]) -> Tuning:
            rates.update({tuning: trial.translate(tuning).tokens_per_second for tuning in tunings - rates.keys()})
            return max(rates, key=rates.__getitem__)

        uses_mkl = fastest_with({Tuning(1, rows, choice) for choice in (False, True)}).uses_mkl
        worker_counts = [count for count in range(1, min(rows, threads) + 1) if threads % count == 0]
        return fastest_with(
            {Tuning(count, -(-rows // (count * turns)), uses_mkl) for count in worker_counts for turns in (1, 2)}
        )
