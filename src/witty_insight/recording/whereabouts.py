"""Finds where each recorded process works, and where it keeps its own history, while it can still be asked."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from witty_insight.locations import HISTORY_VARIABLES
from witty_insight.model.exchange import Exchange, Process, subject_of
from witty_insight.projects import Project, project_of

# The user may switch branches between two sessions of one process.
_FRESH_SECONDS = 2


@lru_cache(maxsize=256)
def _project_of(folder: str, _period: float) -> Project:
    return project_of(folder)


def with_project(exchange: Exchange) -> Exchange:
    """In a container, a folder's path leads elsewhere than it does here."""
    if not (process := exchange.process) or process.container:
        return exchange
    root, branch, _ = _project_of(process.cwd, time.monotonic() // _FRESH_SECONDS)
    return replace(exchange, process=replace(process, project=root, branch=branch)) if root else exchange


class Homes:
    """A command may give its agent another home than ours."""

    def __init__(self) -> None:
        self._asked: set[str] = set()
        self.environments: list[Mapping[str, str]] = [_telling(dict(os.environ))]

    def note_call(self, process: Process | None) -> None:
        if process and not process.container and (subject := subject_of(process)) not in self._asked:
            import psutil

            self._asked.add(subject)
            # It may have ended, or be another user's.
            with suppress(psutil.Error, OSError):
                if (found := _telling(psutil.Process(process.pid).environ())) not in self.environments:
                    self.environments.append(found)


def _telling(environment: dict[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in ("HOME", *HISTORY_VARIABLES) if name in environment}
