"""The requests of a session's calls, each read when it is first asked for."""

from collections.abc import Iterator, Mapping

from witty_insight.lineage.profile import Profiles
from witty_insight.model.call import Call
from witty_insight.model.placement import Placement
from witty_insight.pipeline.sessions import read_call
from witty_insight.store.facts import Facts
from witty_insight.trajectory.entries import bare_entry
from witty_insight.trajectory.entry import Entry


class LazyEntries(Mapping[str, Entry]):
    """Bare entries by the id of their call."""

    def __init__(self, places: Mapping[str, Placement], facts: Facts, profiles: Profiles) -> None:
        self._places, self._facts, self._profiles = places, facts, profiles
        self._entries: dict[str, Entry] = {}

    def __getitem__(self, id: str) -> Entry:
        if id not in self._entries and id in self._places and (call := self._call(id)):
            self._entries[id] = bare_entry(self._places[id], call, self._call)
        return self._entries[id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def _call(self, id: str) -> Call | None:
        row = id and self._facts.row_of(id)
        return read_call(self._facts, row, self._profiles).call if row else None
