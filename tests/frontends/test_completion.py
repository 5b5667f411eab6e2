"""Shell completion, in the shells themselves, against what --help lists."""

import os
import re
import subprocess
import sys

import pytest
from support import BIN, pintpot

ROOT = BIN.parents[2]


def listed_flags(*command):
    names = re.findall(r"^ {1,12}(-\w,)? *((?:--[\w-]+,? ?)+)", pintpot(*command, "--help").stdout, re.MULTILINE)
    return set(re.findall(r"-[\w-]+", " ".join(short + long for short, long in names)))


def listed_commands():
    return set(re.findall(r"^  (\w+)", pintpot("--help").stdout.split("COMMANDS")[1], re.MULTILINE))


def in_bash(line):
    script = """source <(pintpot completion bash); COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _pintpot
                printf '%s\\n' "${COMPREPLY[@]}" """
    return ["bash", "-c", script, "bash", *line.split(" ")]


def in_fish(line):
    return ["fish", "--no-config", "-c", "pintpot completion fish | source; complete -C $argv[1] | cut -f1", line]


def in_zsh(line):
    """Types the line and a tab into a terminal, where each match is written out in place of being offered."""
    # With auto_list, zsh would ask before listing more than a screenful, and wait for an answer.
    inner = """unsetopt auto_list; autoload compinit; compinit -u -D; source <(pintpot completion zsh)
               compadd() { local -a found; [[ " $* " == *" -"[ADO]" "* ]] && { builtin compadd "$@"; return }
                           builtin compadd -O found "$@"; print -l -- "" "FOUND "${^found} }
               comppostfuncs=(exit)"""
    script = """zmodload zsh/zpty; zpty shell zsh -f -i; zpty -w shell 'eval $INNER'; zpty -w -n shell $1$'\\t'
                zpty -r shell > >(sed -n 's/^FOUND //p')"""
    return ["env", f"INNER={inner}", "zsh", "-f", "-c", script, "zsh", line]


def check(shell, home, path=os.defpath):
    def offered(line):
        env = {"PATH": f"{BIN}:{path}", "HOME": str(home), "TERM": "dumb"}
        done = subprocess.run(shell(line), env=env, capture_output=True, text=True, timeout=120)
        return set(done.stdout.split())

    assert {"run", "train", "completion"} <= listed_commands() == offered("pintpot ") - listed_flags()
    assert offered("pintpot tr") == {"train"}
    assert offered("pintpot run model --max-new") == {"--max-new-tokens"}
    for command in listed_commands():
        assert offered(f"pintpot {command} -") == listed_flags(command)


def test_bash_offers_every_command_and_option(tmp_path):
    check(in_bash, tmp_path)


def test_another_shell_is_refused():
    assert "bash, zsh or fish" in pintpot("completion", "csh", status=2).stderr


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    definition = folder / "environment.yml"
    definition.write_text("{channels: [conda-forge], dependencies: [zsh, fish, actionlint, shellcheck]}")
    command = [sys.executable, ROOT / "tools/create_environment.py", definition, folder / "environment"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT / ".env/bootstrap")}, check=True)
    return f"{folder}/environment/bin:{os.defpath}"


@pytest.mark.full
@pytest.mark.parametrize("shell", [in_zsh, in_fish])
def test_other_shells_offer_every_command_and_option(shell, programs, tmp_path):
    check(shell, tmp_path, programs)


@pytest.mark.full
def test_the_release_workflow_is_sound(programs):
    subprocess.run(["actionlint", ROOT / ".github/workflows/release.yml"], env={"PATH": programs}, check=True)
