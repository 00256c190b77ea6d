"""Takes in the transcripts that a recorded command has written."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from witty_insight.errors import StoreLocked, WittyError, fault
from witty_insight.locations import written_since
from witty_insight.pipeline.ingest import Ingest

_LOCK_SECONDS = 5


def take_transcripts(
    ingest: Ingest,
    environments: list[Mapping[str, str]],
    began_ns: int,
    is_hurried: Callable[[], bool],
    *,
    by_any_recorder: bool,
) -> list[str]:
    """Returns what there is to say. The calls are stored by now, so nothing here may fail the run."""
    paths: list[Path] = written_since(began_ns, environments)
    until = time.monotonic() + _LOCK_SECONDS
    while paths:
        from witty_insight.interchange.history import HistoryImport

        try:
            (history := HistoryImport(ingest)).add_named(
                paths, ingest.names_of_calls(began_ns if by_any_recorder else None)
            )
            ingest.hide_in_transcripts()
            ingest.derive()
            return history.take_errors()
        except Exception as error:
            if not isinstance(error, StoreLocked) or is_hurried() or time.monotonic() > until:
                cause = error if isinstance(error, WittyError) else fault(error)
                return [
                    f"the agent's transcript was not read ({cause}); `witty-insight import --agents` reads it"
                ]
    return []
