"""The machine's own limits, which no engine that holds its weights in RAM can beat."""

from bench import process
from bench.harness import Settings


def ram_bytes_per_second(settings: Settings) -> float:
    return float(process.run(process.BIN / "machine_limits", "ram", settings.threads).stdout)


def operations_per_second(settings: Settings, dtype: str) -> float:
    """The peak rate of matmuls, in the precision that weights of `dtype` get."""
    precision = "bf16" if dtype == "bfloat16" else "f32"
    return float(process.run(process.BIN / "machine_limits", precision, settings.threads).stdout)
