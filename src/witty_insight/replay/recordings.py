"""Reads the session that is to be replayed, from a store or from a HAR file."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from witty_insight.dialects import may_be_call
from witty_insight.errors import WittyError
from witty_insight.model.call import Call
from witty_insight.model.exchange import Exchange
from witty_insight.model.exchange_id import exchange_id
from witty_insight.model.trajectory import Trajectory
from witty_insight.paths import Place
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store


class Original(NamedTuple):
    trajectory: Trajectory
    calls: Sequence[tuple[Call, bytes]]
    """In time order, each with its response's body."""
    other_work: Sequence[Exchange] = ()
    """Embeddings, token counts and the like. Only a HAR file of another tool has them."""


def is_file(name: str) -> bool:
    return "/" in name or ".har" in name.lower() or Path(name).is_file()


def from_store(place: Place, id: str) -> Original:
    with open_store(place) as store:
        trajectory, calls = store.answered_calls(id)
        # A replay is itself the last session, and running the same command twice should do the same.
        is_mere_replay = id == "last" and all(step.call.replayed for step in trajectory.calls)
        if is_mere_replay and trajectory.replay_of in {session.id for session in store.sessions()}:
            return Original(*store.answered_calls(trajectory.replay_of))
        return Original(trajectory, calls)


def from_file(file: Path) -> Original:
    """Its replies keep the secrets that the file has. Those stay in memory."""
    from witty_insight.interchange import files
    from witty_insight.interchange.har import HarFile

    with tempfile.TemporaryDirectory() as folder:
        sessions = _import(file, path := Path(folder, "store.db"))
        if len(sessions) > 1:
            raise WittyError(f"{file} holds {len(sessions):,} sessions; import it, and replay one by its id")
        with open_store(path) as store:
            trajectory, calls = store.answered_calls(sessions[0])
    bodies, other_work = {}, []
    with files.opened(file) as stream:
        for exchange in HarFile(stream).exchanges():
            if exchange.method != "POST" or may_be_call(exchange.method, exchange.url):
                bodies[exchange_id(exchange)] = exchange.response_body
            elif exchange.status and not exchange.losses:
                other_work.append(exchange)
    return Original(trajectory, [(call, bodies.get(call.id, body)) for call, body in calls], other_work)


def keep(file: Path, session: str, store: Path) -> None:
    """Stores the session of a HAR file, so that its replays can be compared with it. Raises WittyError."""
    with suppress(WittyError), open_store(store) as opened:
        opened.peek(session)
        return
    _import(file, store)


def _import(file: Path, store: Path) -> list[str]:
    from witty_insight.interchange.importing import Importer

    with Ingest(store) as ingest:
        (importer := Importer(ingest)).add(file)
        sessions = ingest.summary().session_ids
    if importer.errors or not sessions:
        raise WittyError(next(iter(importer.errors), f"{file} holds no model call"))
    return list(sessions)
