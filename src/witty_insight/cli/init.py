"""`init`: print what keeps the recording always on. A shell runs this at every start, so it imports little."""

import os
import shlex
import sys
from pathlib import Path

import click

from witty_insight.capture.agents import COMMANDS
from witty_insight.recording.ticket import DECLINED, STDERR

# Each function stands alone, because agents copy some of a shell's functions, and none of its variables, into their
# own shells. `function NAME` is not expanded as an alias. A status of 130 is Ctrl-C, and those from 145 are Ctrl-Z.
_BOURNE = """\
typeset -f {name} >/dev/null || function {name} {{
    local witty_ticket witty_status=0
    if witty_ticket=$(command mktemp 2>/dev/null); then
        command {program} run --ticket "$witty_ticket" -- {name} "$@" {stderr}>&2 2>/dev/null || witty_status=$?
        case $witty_status in 14[5-9] | 150) return $witty_status ;; esac
        [ -e "$witty_ticket" ] && command rm -- "$witty_ticket" 2>/dev/null || return $witty_status
        [ $witty_status != 130 ] || return 130
    fi
    [ $witty_status = {declined} ] || echo "witty-insight: {name} {failed}" >&2 || :
    command {name} "$@"
}}
"""
_FISH_HELPER = """\
function __witty_insight_run
    set -l witty_status 0
    if set -l witty_ticket (command mktemp 2>/dev/null); and test -x {executable}
        command {program} run --ticket $witty_ticket -- $argv {stderr}>&2 2>/dev/null
        set witty_status $status
        contains $witty_status 145 146 147 148 149 150; and return $witty_status
        test -e $witty_ticket; and command rm -- $witty_ticket 2>/dev/null; or return $witty_status
        test $witty_status = 130; and return 130
    else if test -n "$witty_ticket"
        command rm -- $witty_ticket
    end
    test $witty_status = {declined}; or echo "witty-insight: $argv[1] {failed}" >&2
    command $argv
end
"""
# In fish an alias is a function, with a line that starts the command.
_FISH = """\
if functions -q {name}
    functions {name} | string replace -r '^(\\s*)command {name} ' '$1__witty_insight_run {name} ' | source
else
    function {name}
        __witty_insight_run {name} $argv
    end
end
"""
_FAILED = "runs unrecorded, as the recorder could not start; try: witty-insight doctor"


@click.command("init")
@click.argument("kind", type=click.Choice(["bash", "zsh", "fish", "systemd", "launchd"]))
def command(kind: str) -> None:
    """Print what keeps the recording always on.

    For a shell, it is code that records claude, codex, gemini, qwen, opencode and pi whenever you type them. Put one
    of these at the end of the shell's startup file:

    \b
        eval "$(witty-insight init bash)"
        eval "$(witty-insight init zsh)"
        witty-insight init fish | source

    For systemd or launchd, it is a service of your own that keeps importing the agents' transcripts.
    """
    if kind in ("systemd", "launchd"):
        from witty_insight.cli import init_services

        text = (init_services.systemd if kind == "systemd" else init_services.launchd)(_program())
    else:
        text = _shell_code(kind, _program())
    click.echo(os.fsencode(text), nl=False)


def _program() -> list[str]:
    """The words that start this install, whatever PATH and the current folder are by then."""
    script = Path(sys.argv[0]).absolute()
    return [str(script)] if script.name == "witty-insight" else [sys.executable, "-P", "-m", "witty_insight"]


def _shell_code(shell: str, program: list[str]) -> str:
    words = list(map(_fish_quote if shell == "fish" else shlex.quote, program))
    fields = {"program": " ".join(words), "stderr": STDERR, "declined": DECLINED, "failed": _FAILED}
    if shell != "fish":
        return "".join(_BOURNE.format(name=name, **fields) for name in COMMANDS)
    helper = _FISH_HELPER.format(executable=words[0], **fields)
    return helper + "".join(_FISH.format(name=name) for name in COMMANDS)


def _fish_quote(word: str) -> str:
    return "'" + word.replace("\\", "\\\\").replace("'", "\\'") + "'"
