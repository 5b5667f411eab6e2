"""llama.cpp's own llama-bench, on its own GGUF. Build it natively: packaged builds aim at old CPUs."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from bench import process
from bench.harness import Settings, Unavailable
from bench.hub import download


def gguf(settings: Settings, model: str) -> Path:
    """Converts the model once, and keeps it in the scratch folder."""
    path = settings.scratch / f"{Path(model).name}-bf16.gguf"
    if not path.exists():
        if not settings.llama_cpp_source:
            raise Unavailable("needs --llama-cpp-source")
        converter, partial = settings.llama_cpp_source / "convert_hf_to_gguf.py", path.with_suffix(".partial")
        process.run(sys.executable, converter, download(model), "--outtype", "bf16", "--outfile", partial)
        partial.rename(path)
    return path


def quantized_gguf(settings: Settings, model: str, weight_type: str) -> Path:
    """The model in one of llama-quantize's types, such as Q4_0."""
    path = settings.scratch / f"{Path(model).name}-{weight_type}.gguf"
    if not path.exists():
        program = settings.llama_bench and settings.llama_bench.with_name("llama-quantize")
        if not program or not program.exists():
            raise Unavailable("needs llama-quantize beside --llama-bench")
        partial = path.with_suffix(".partial")
        process.run(program, gguf(settings, model), partial, weight_type, settings.threads)
        partial.rename(path)
    return path


@dataclass
class LlamaBench:
    """Times a prefill or a decode, whichever has tokens. `model` is a Hub id, or the path of a GGUF file."""

    settings: Settings
    model: str | Path
    prompt_tokens: int = 0
    new_tokens: int = 0
    weight_type: str | None = None
    # The tokens that are in the cache before the clock starts.
    depth: int = 0

    def __post_init__(self) -> None:
        if not self.settings.llama_bench:
            raise Unavailable("needs --llama-bench")
        self._program = self.settings.llama_bench
        self._best: dict[str, float] = {}
        if isinstance(self.model, Path):
            self._weights = self.model
        elif self.weight_type:
            self._weights = quantized_gguf(self.settings, self.model, self.weight_type)
        else:
            self._weights = gguf(self.settings, self.model)

    def rates(self) -> dict[str, float]:
        """Each peer's best rate: with flash attention on and off, and for ik_llama.cpp with and without repacking."""
        work = ["--model", self._weights, "--n-prompt", self.prompt_tokens, "--n-gen", self.new_tokens]
        work += ["--threads", self.settings.threads, "--n-gpu-layers", 0, "--repetitions", 1, "--output", "json"]

        def best(program: Path, *settings: str | int) -> float:
            return max(float(result["avg_ts"]) for result in json.loads(process.run(program, *work, *settings).stdout))

        rates = {"llama.cpp": best(self._program, "--n-depth", self.depth, "--flash-attn", "on,off")}
        # It cannot start from a filled cache.
        if (fork := self.settings.ik_llama_bench) and self.depth == 0:
            rates["ik_llama.cpp"] = max(best(fork, "-fa", "1,0", "-rtr", repacks) for repacks in (0, 1))
        return rates

    def tokens_per_second(self) -> float:
        """That of the faster peer."""
        rates = self.rates()
        for name, rate in rates.items():
            self._best[name] = max(rate, self._best.get(name, 0))
        return max(rates.values())

    def note(self) -> str:
        return ", ".join(f"{name} {rate:.1f}" for name, rate in self._best.items())
