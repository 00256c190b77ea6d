"""The user's service that keeps importing the agents' transcripts, for systemd and for launchd."""

import os
import plistlib
from pathlib import Path

from witty_insight.locations import HISTORY_VARIABLES

_ARGUMENTS = ["import", "--agents", "--follow"]
_VARIABLES = ("WITTY_INSIGHT_DB", "WITTY_INSIGHT_HOST", *HISTORY_VARIABLES)
"""They move the store or the agents' folders, and a service does not read the shell's startup files."""
_RESTART_SECONDS = 60
_UNIT = """\
# Save this as ~/.config/systemd/user/witty-insight-import.service, and run:
#   systemctl --user enable --now witty-insight-import
[Unit]
Description=Witty-Insight, importing the transcripts of AI agents

[Service]
ExecStart={command}
{variables}Restart=on-failure
RestartSec={restart_seconds}
Nice=19
CPUSchedulingPolicy=batch
IOSchedulingClass=best-effort
IOSchedulingPriority=7
UMask=0077
NoNewPrivileges=yes

[Install]
WantedBy=default.target
"""


def systemd(program: list[str]) -> str:
    return _UNIT.format(
        command=" ".join([*map(_unit_quote, program), *_ARGUMENTS]),
        variables="".join(f"Environment={_unit_quote('='.join(one))}\n" for one in _variables().items()),
        restart_seconds=_RESTART_SECONDS,
    )


def launchd(program: list[str]) -> str:
    job = {
        "Label": "witty-insight.import",
        "ProgramArguments": [*program, *_ARGUMENTS],
        "EnvironmentVariables": _variables(),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": _RESTART_SECONDS,
        "ProcessType": "Background",
        "Nice": 19,
        "LowPriorityIO": True,
        "Umask": 0o077,
        "StandardErrorPath": str(Path.home() / "Library" / "Logs" / "witty-insight-import.log"),
    }
    return plistlib.dumps(job, sort_keys=False).decode()


def _variables() -> dict[str, str]:
    return {name: value for name in _VARIABLES if (value := os.environ.get(name))}


def _unit_quote(word: str) -> str:
    for sign, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%")):
        word = word.replace(sign, escaped)
    return f'"{word}"'
