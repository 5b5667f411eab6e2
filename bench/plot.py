"""The manual's one plot."""

from pathlib import Path

from bench.harness import MIB

# Bytes of memory, and tokens a second.
Point = tuple[int, float]


def plot_speed_against_budget(ours: list[Point], peers: dict[str, Point], path: Path) -> None:
    from matplotlib import pyplot, ticker  # Listing the benchmarks must work without matplotlib.

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7, 3.8), layout="constrained")
    axes.plot([size / MIB for size, _ in ours], [rate for _, rate in ours], marker="o", label="pintpot")
    for (name, (size, rate)), marker in zip(peers.items(), "s^", strict=True):
        axes.plot(size / MIB, rate, marker=marker, markersize=8, linestyle="none", label=name)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
    axes.set(xlabel="memory, MiB", ylabel="tokens a second, start to finish", ylim=(0, None))
    axes.set_title("One answer from SmolLM2-1.7B-Instruct (3,264 MiB of bf16), read from disk")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
