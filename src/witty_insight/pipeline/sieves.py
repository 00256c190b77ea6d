"""Decides which of a transcript's records are stored, by the names that it shares with sessions in the store.

A name is a hash: of the id that an agent gave a session or, where the wire shows none, of a call's tokens and time.
"""

from collections.abc import Iterable, Iterator, Mapping

from witty_insight import transcripts
from witty_insight.lineage.profile import current_profiles
from witty_insight.model.fingerprint import Fingerprint
from witty_insight.model.json_text import Json, as_dict
from witty_insight.model.transcript import Identity, id_for
from witty_insight.transcripts.log import LoggedCall, time_of

_WINDOW_NS = 10 * 10**9
# The wire always has the names of these agents' sessions.
_NAMED_ON_WIRE = ("claude-code", "codex", "opencode")


def names_of_calls(calls: Iterable[Fingerprint]) -> Iterator[str]:
    for call in calls:
        if call.own_session:
            yield id_for(call.own_session)
        if call.is_nameless and call.usage.prompt_tokens:
            for at_ns in (call.ended_ns - _WINDOW_NS // 2, call.ended_ns + _WINDOW_NS // 2):
                yield _name_of_call(call.usage.prompt_tokens, at_ns)


def _name_of_call(prompt_tokens: int | None, at_ns: int) -> str:
    return id_for(str(prompt_tokens), str(at_ns // _WINDOW_NS))


def _calls_in(identity: Identity, records: list[Json]) -> list[LoggedCall]:
    reader = transcripts.READERS[identity.agent]
    log = reader.read(records, identity, current_profiles().named(reader.NAME))
    return [event for thread in log.threads for event in thread.events if isinstance(event, LoggedCall)]


def _names_in(identity: Identity, records: list[Json]) -> set[str]:
    """A fork has the ids of the calls that it copied."""
    calls = _calls_in(identity, records)
    by_tokens = (_name_of_call(call.usage.prompt_tokens, call.at_ns) for call in calls)
    return {
        id_for(identity.session),
        *(call.id_in(identity.agent) for call in calls),
        *(() if identity.agent in _NAMED_ON_WIRE else by_tokens),
    }


def without_pruned(pruned: Mapping[str, int], identity: Identity, records: Iterator[Json]) -> Iterator[Json]:
    """Of a pruned session, only what was added after its end comes through, and only once that has a call."""
    until_ns = pruned.get(id_for(identity.session), 0)
    if pruned and not until_ns:
        listed = list(records)
        until_ns, records = max(pruned.get(name, 0) for name in _names_in(identity, listed)), iter(listed)
    if not until_ns:
        return records
    later = list(_after(until_ns, identity, list(records), pruned))
    return iter(later if _calls_in(identity, later) else ())


def _after(
    until_ns: int, identity: Identity, records: list[Json], pruned: Mapping[str, int]
) -> Iterator[Json]:
    """A record with no time goes with the one before it. A fork may have given its copies new times."""
    copies = (call for call in _calls_in(identity, records) if call.id_in(identity.agent) in pruned)
    until_ns, at_ns = max([until_ns, *(call.at_ns for call in copies)]), 0
    for record in records:
        if (at_ns := _time_of(record) or at_ns) > until_ns:
            yield record


def only_named(
    names: set[str], pruned: Mapping[str, int], identity: Identity, records: Iterator[Json]
) -> Iterator[Json]:
    if id_for(identity.session) not in names:
        listed = list(records)
        records = iter(() if names.isdisjoint(_names_in(identity, listed)) else listed)
    return without_pruned(pruned, identity, records)


def _time_of(record: Json) -> int:
    return time_of(record.get("timestamp") or as_dict(record.get("time")).get("created"))
