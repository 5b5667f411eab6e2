"""Times pintpot beside its peers and prints a Markdown table. A ratio above 1 is in pintpot's favour."""

import argparse
import os
import sys
from importlib.metadata import version
from pathlib import Path

from bench import machine, process
from bench.arguments import existing_path, positive
from bench.harness import Case, Settings, delete_temporary_models
from bench.report import print_table
from bench.suites import SUITES


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("filters", nargs="*", metavar="FILTER", help=f"a suite ({', '.join(SUITES)}) or part of a row's title")
    add("--list", action="store_true", help="print the rows' titles and measure nothing")
    add("--rounds", type=positive, default=3, help="each side's best of this many turns (default: %(default)s)")
    add("--threads", type=positive, default=machine.usable_cores(), help="for every side (default: %(default)s)")
    add("--scratch", type=Path, default=Path("build/bench"), help="for models and GGUFs (default: %(default)s)")
    add("--keep", action="store_true", help="keep random models for the next run")
    for option, variable, meaning in [
        ("--llama-cpp-source", "LLAMA_CPP_SOURCE", "the folder that holds convert_hf_to_gguf.py"),
        ("--llama-bench", "LLAMA_BENCH", "a native build of llama-bench"),
        ("--llama-bench-avx2", "LLAMA_BENCH_AVX2", "a build of it for AVX2"),
        ("--ik-llama-bench", "IK_LLAMA_BENCH", "ik_llama.cpp's llama-bench; the faster of the two is then the peer"),
    ]:
        add(option, type=existing_path, default=os.environ.get(variable) or None, help=f"{meaning} (or ${variable})")
    return parser


def select(filters: list[str]) -> dict[str, Case]:
    """The cases that match any filter, by title. Raises LookupError for a filter that matches none."""
    cases = {f"{suite}: {case.name}": case for suite, members in SUITES.items() for case in members}
    selected: dict[str, Case] = {}
    for text in filters or [""]:
        matches = {title: case for title, case in cases.items() if text.lower() in title.lower()}
        if not matches:
            raise LookupError(f"no row matches '{text}': see --list")
        selected |= matches
    return selected


def main() -> int:
    parser = argument_parser()
    options = parser.parse_intermixed_args()
    try:
        cases = select(options.filters)
    except LookupError as error:
        parser.error(str(error))
    if options.list:
        print(*cases, sep="\n")
        return 0
    if not (process.BIN / "peak_memory").exists():
        parser.error("the programs are not built: run `make bench`")

    options.scratch.mkdir(parents=True, exist_ok=True)
    settings = Settings(
        options.scratch,
        options.threads,
        options.rounds,
        options.keep,
        options.llama_cpp_source,
        options.llama_bench,
        options.llama_bench_avx2,
        options.ik_llama_bench,
    )
    peers = ", ".join(f"{package} {version(package)}" for package in ("torch", "transformers", "accelerate"))
    print(f"{machine.describe()}. {peers}. {settings.threads} threads, best of {settings.rounds}.\n")
    try:
        return 0 if print_table(cases, settings) else 1
    finally:
        delete_temporary_models(settings)


if __name__ == "__main__":
    sys.exit(main())
