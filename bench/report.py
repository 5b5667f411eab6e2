"""Measures cases and prints them as a Markdown table, a row as soon as it is known."""

import sys

from bench.harness import Case, Failure, Figures, Settings, Unavailable

COLUMNS = ["work", "pintpot", "against", "theirs", "ratio", "target", "met", "note"]


def print_row(cells: list[str]) -> None:
    print("|", " | ".join(cell.replace("|", r"\|") for cell in cells), "|", flush=True)


def quantity(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 99.95 else f"{value:#.3g} {unit}"


def measured_cells(case: Case, figures: Figures) -> dict[str, str]:
    ratio = case.ratio(figures)
    return {
        "pintpot": quantity(figures.ours, case.unit),
        "theirs": quantity(figures.peer, case.unit),
        "ratio": f"{ratio:.2f}x",
        "met": "yes" if ratio >= case.target else "no",
        "note": figures.note,
    }


def print_table(cases: dict[str, Case], settings: Settings) -> bool:
    """False if a case failed to run. A missed target or a skipped case is not a failure."""
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    all_ran = True
    for title, case in cases.items():
        cells = {"work": title, "against": case.peer, "target": f"{case.target:g}x"}
        try:
            cells |= measured_cells(case, case.measure(settings))
        except Unavailable as reason:
            cells |= {"met": "skipped", "note": str(reason)}
        except (Failure, OSError) as failure:
            print(f"{title}: {failure}", file=sys.stderr)
            cells |= {"met": "failed", "note": str(failure).rpartition("\n")[2]}
            all_ran = False
        print_row([cells.get(column, "") for column in COLUMNS])
    return all_ran
