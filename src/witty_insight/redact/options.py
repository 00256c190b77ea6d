"""Passwords that their position on a command line gives away, however they look."""

import re
from collections.abc import Iterator, Sequence

from witty_insight.redact.secrets import placeholder

# By program, what comes before a password. A space stands for the gap between two words.
_BEFORE_PASSWORD = {
    r"mysql\w*|mariadb[\w-]*|7z[ar]?|(?:un)?rar": r"-p",
    r"sshpass|login|mongo\w*|cqlsh|clickhouse-client": r"-p ?",
    r"(?:redis|valkey)-(?:cli|benchmark)": r"-a ",
    r"sqlcmd|bcp|mosquitto_[ps]ub|ipmitool|(?:un)?zip": r"-P ?",
    r"ldap[a-z]+": r"-w ?",
    r"curl": r"(?:-[A-Za-z]*?[uU] ?|--(?:proxy-)?user[ =])[^: ]*:",
    r"https?|xh": r"-a [^: ]*:",
    r"smbclient|rpcclient": r"(?:-U ?|--user[ =])[^% ]*%",
}
_PROGRAM = re.compile(rf"(?:.*/)?(?:{'|'.join(f'({one})' for one in _BEFORE_PASSWORD)}|ssh|scp|sftp|rsync)")
_OPTIONS = [re.compile(one) for one in _BEFORE_PASSWORD.values()]
# The ports of a container that is named after its program.
_PORTS = re.compile(r"[\d.:]+:\d+\Z")


def without_passwords(command: Sequence[str]) -> Iterator[str]:
    """A program may be any word, since it may follow others such as `sudo` or `docker exec`."""
    option = None
    for before, word in zip(("", *command), command, strict=False):
        if option and (start := _start(option, before, word)) is not None:
            yield word[:start] + placeholder(word[start:].encode("utf-8", "replace")).decode()
            continue
        if program := _PROGRAM.fullmatch(word):
            option = _OPTIONS[program.lastindex - 1] if program.lastindex else None
        yield word


def _start(option: re.Pattern[str], before: str, word: str) -> int | None:
    """Where a password begins in a word."""
    for lead in (f"{before} ", ""):
        if (found := option.match(lead + word)) and len(lead) <= found.end() < len(lead + word):
            start = found.end() - len(lead)
            return None if _PORTS.match(word, start) or word.startswith("[REDACTED", start) else start
    return None
