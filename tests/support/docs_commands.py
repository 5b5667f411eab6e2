"""Finds the commands and programs in a page of Markdown."""

import re
import textwrap
from dataclasses import dataclass

FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)
INDENTED = re.compile(r"(?<=\n\n)(?:    .*\n)+")
SPAN = re.compile(r"`([^`]+)`")
IN_PROSE = re.compile(r"(pintpot|make|pip|cmake|python3?|source|sbatch) |(mpirun|mpiexec|srun) .* (pintpot|python) ")
SHELLS = {"", "sh", "bash"}
ONLY_SHOWN = {"text", "json", "yaml", "cpp", "cmake", "mermaid"}


@dataclass(frozen=True, order=True)
class Command:
    line: int
    text: str
    language: str = "sh"


def split_shell(first_line, block):
    """A script with a #! line stays whole. Where there is a prompt, the lines without one are output."""
    if block.startswith("#!"):
        return [Command(first_line, block, "script")]
    if block.startswith("$ "):
        block = re.sub(r"^\$ |^.*", "", block, flags=re.M)
    commands, pending = [], []
    for number, line in enumerate(block.splitlines(), first_line):
        pending.append(re.sub(r"(^|\s+)# .*", "", line))
        if not pending[-1].endswith(("\\", "|", "&&")):
            commands.append(Command(number + 1 - len(pending), "\n".join(pending)))
            pending = []
    return [command for command in commands if command.text.strip()]


def without(pattern, page):
    return pattern.sub(lambda match: "\n" * match[0].count("\n"), page)


def prose_of(page):
    return without(INDENTED, without(FENCE, page))


def commands_in(page):
    """In order: from fenced blocks, indented blocks, and code in the prose that names a known program."""

    def line_of(match):
        return match.string.count("\n", 0, match.start()) + 1

    commands = []
    for match in FENCE.finditer(page):
        language, block = match[2], textwrap.dedent(match[3])
        if language in SHELLS:
            commands += split_shell(line_of(match) + 1, block)
        elif language not in ONLY_SHOWN:
            commands.append(Command(line_of(match) + 1, block, language))
    for match in INDENTED.finditer(without(FENCE, page)):
        commands += split_shell(line_of(match), textwrap.dedent(match[0]))
    for match in SPAN.finditer(prose_of(page)):
        if IN_PROSE.match(match[1]):
            commands.append(Command(line_of(match), " ".join(match[1].split()).replace("\\|", "|")))
    return sorted(commands)
