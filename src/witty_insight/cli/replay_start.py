"""`replay --fresh`, and `replay` with no command."""

import os
import shlex
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import click

from witty_insight import privilege
from witty_insight.cli.common import store_place
from witty_insight.errors import WittyError
from witty_insight.render.terminal import say
from witty_insight.replay.recordings import is_file
from witty_insight.replay.starting import beginning_in_file, beginning_in_store, build_fresh


def find_start(
    recording: str, words: tuple[str, ...], db: str | None, is_fresh: bool
) -> tuple[tuple[str, ...], Path]:
    """Gives the command and its folder. We still need our privilege, so a process without any does the reading."""
    terminal = os.dup(0) if os.isatty(0) else None  # That process has no stdin.
    try:
        with ProcessPoolExecutor(1, get_context("fork"), privilege.give_up) as pool:
            found = pool.submit(_find, recording, words, db, is_fresh, terminal).result()
    finally:
        if terminal is not None:
            os.close(terminal)
    if isinstance(found, str):
        raise WittyError(found)
    return found


def _find(
    recording: str, words: tuple[str, ...], db: str | None, is_fresh: bool, terminal: int | None
) -> tuple[tuple[str, ...], Path] | str:
    """A failure comes as its text, since not every error can be pickled."""
    try:
        command, bundle = (
            beginning_in_file(Path(recording), with_files=is_fresh)
            if is_file(recording)
            else beginning_in_store(store_place(db), recording, with_files=is_fresh)
        )
        if not words:
            _confirm(command, terminal)
        folder = build_fresh(bundle) if bundle else Path.cwd()
    except WittyError as error:
        return str(error)
    for line in (*bundle.notes, f"replaying in {folder}, which stays for you to look at") if bundle else ():
        say(line)
    return words or command, folder


def _confirm(command: tuple[str, ...], terminal: int | None) -> None:
    if not command or "\0" in "".join(command):
        raise WittyError("the recording names no command; give one after --")
    say(f"the recorded command is: {shlex.join(command)}")
    if terminal is None:
        raise WittyError("nothing was run; confirm at a terminal, or give the command after --")
    sys.stdin = os.fdopen(terminal)
    with suppress(click.Abort):
        if click.confirm("Run it, and the tool calls of the recording, on this machine?", err=True):
            return
    raise WittyError("nothing was run")
