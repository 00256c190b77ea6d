"""What `import` says of agents' transcripts, and how it keeps up with them."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from witty_insight.errors import DiskFull, StoreLocked
from witty_insight.interchange.history import HistoryImport
from witty_insight.interchange.importing import Importer
from witty_insight.model.tags import Tags
from witty_insight.pipeline.ingest import Ingest
from witty_insight.redact import Redactor
from witty_insight.render.terminal import counted, say

NONE_FOUND = (
    "found no transcripts of Claude Code, Codex, Gemini CLI, Qwen Code, opencode or Pi in your home; "
    "if they are elsewhere, name their folder"
)
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 60
_KINDS_NAMED = 5


def describe_history(history: HistoryImport, ingest: Ingest) -> str:
    """It is empty if there were no transcripts."""
    if not (history.seen or history.pruned or history.unfinished):
        return ""
    sessions = ingest.sessions_of(history.grown)
    calls = counted(sum(session.calls for session in sessions), "call")
    held = (
        f"session {sessions[0].id}, which has"
        if len(sessions) == 1
        else f"{len(sessions):,} sessions, which have"
    )
    parts = [
        f"imported {counted(len(history.grown), 'transcript')}"
        + (f" into {held} {calls}" if sessions else "")
    ]
    kinds = ", ".join(sorted(history.unknown_kinds)[:_KINDS_NAMED])
    for number, noun, what in (
        (history.unchanged, "file", "had nothing new"),
        (history.pruned, "pruned session", "stayed out"),
        (history.unfinished, "unfinished last line", "will be read once whole"),
        (history.broken_lines, "line", "could not be read"),
        (history.unknown_kinds.total(), "line", f"of unknown kinds ({kinds}) can be stored but not shown"),
    ):
        parts += [f"{counted(number, noun)} {what}"] if number else []
    return "; ".join(parts)


def keep_importing(store: Path, tags: Tags) -> None:
    """Runs until SIGINT or SIGTERM. It says what the first round found, and after that only what goes wrong."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    said: set[str] = set()
    is_first = True
    with suppress(KeyboardInterrupt):
        while True:
            with Ingest(store, summarise=False, redactor=Redactor(os.environ)) as ingest:
                while ingest.is_in_place():
                    began = time.process_time()
                    problems = _round(ingest, tags, is_first=is_first)
                    for problem in sorted(problems - said):
                        say(problem)
                    # A long session is derived whole, so the pause keeps this to a twentieth of a core.
                    pause = 0 if is_first else 20 * (time.process_time() - began)
                    said, is_first = problems, False
                    time.sleep(min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE))


def _round(ingest: Ingest, tags: Tags, *, is_first: bool) -> set[str]:
    importer = Importer(ingest, tags=tags)
    try:
        importer.add_own_transcripts(checks_folders=is_first)
        if importer.history.grown or is_first:
            importer.history.seen = importer.history.seen if is_first else importer.history.grown
            importer.apply_tags()
            ingest.sessions_of(())
            ingest.derive()
    except (StoreLocked, DiskFull) as error:
        return {f"{error}; still following"}
    if is_first:
        say(f"{describe_history(importer.history, ingest) or NONE_FOUND}; following")
    return set(importer.errors)
