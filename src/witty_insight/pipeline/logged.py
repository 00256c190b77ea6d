"""A session that has transcripts. Its steps are not stored: they are made from the records whenever they are read."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from witty_insight.insights.examination import Examination
from witty_insight.lineage.labels import Labels
from witty_insight.lineage.profile import Profiles
from witty_insight.model.call import Kind
from witty_insight.model.counts import Indexed
from witty_insight.model.group import Group, Sources, timestamp
from witty_insight.model.json_text import Json, as_dict
from witty_insight.model.message import Image, digest, images_in
from witty_insight.model.placement import group_id
from witty_insight.model.trajectory import CallSteps
from witty_insight.model.transcript import CallMark, id_for
from witty_insight.pricing.cost import add_costs
from witty_insight.pricing.prices import Prices
from witty_insight.render.terminal import counted
from witty_insight.store.blobs import Blobs, Damaged
from witty_insight.store.transcripts import StoredTranscript
from witty_insight.trajectory.assembly import assemble
from witty_insight.trajectory.content import image_file
from witty_insight.trajectory.groups import Groups
from witty_insight.trajectory.processes import ProcessFacts
from witty_insight.transcripts import READERS
from witty_insight.transcripts.codex import TITLES
from witty_insight.transcripts.joining import joined
from witty_insight.transcripts.lines import records_in
from witty_insight.transcripts.log import AgentLog, LoggedCall, LoggedResult, Remark
from witty_insight.transcripts.matching import ended_ns
from witty_insight.transcripts.steps import ReadTranscript, gathered

_KINDS: dict[str, Kind] = {"s": "session", "t": "trace", "c": "conversation"}
_KINDS_NAMED = 5


class Wire(NamedTuple):
    """What the session's recorded calls give by themselves."""

    calls: Sequence[CallSteps] = ()
    group: Callable[[str], Group | None] = {}.get  # type: ignore[assignment]
    facts: ProcessFacts | None = None


class TranscriptTies(NamedTuple):
    names: set[str]
    marks: list[CallMark]
    images: set[str]


class LoggedSums(NamedTuple):
    """All that the store keeps of the session, besides its facts."""

    groups: list[Group]
    aliases: dict[tuple[str, Kind], str]
    indexed: Indexed | None
    ties: dict[str, TranscriptTies]


class LoggedSession:
    def __init__(self, id: str, transcripts: list[StoredTranscript], profiles: Profiles, wire: Wire) -> None:
        self._id, self._profiles, self._wire = id, profiles, wire
        self._lost: Counter[str] = Counter()
        """What could not be read, and may have held a part of the dialogue."""
        self._unknown: Counter[str] = Counter()
        self._sources = [ReadTranscript(one.identity, self._read(one)) for one in transcripts]
        self._ties = {source.identity.id: _ties_of(source) for source in self._sources}
        logged, self._by_conversation = gathered(self._sources, profiles)
        self._joined = joined(logged, list(wire.calls))
        self.calls = self._joined.calls if any(call.step.is_call for call in self._joined.calls) else []
        if self.calls:
            last = self.calls[-1].step
            last.notes = [
                *last.notes,
                *(f"{counted(n, 'line')} of its transcript {why}." for why, n in self._lost.items()),
            ]

    def _read(self, transcript: StoredTranscript) -> AgentLog:
        reader, records = READERS[transcript.identity.agent], list[Json]()
        for chunk in transcript.chunks:
            self._lost += {"could not be read": chunk.broken_lines}
            try:
                records += records_in(Blobs().unpack(chunk.data))
            except Damaged:
                self._lost["or more are damaged in the store"] += 1
        for record in records:
            if kind := reader.unknown_kind(record)[:80]:
                self._unknown[kind] += 1
                if not {"message", "usage", "content"}.isdisjoint(as_dict(record.get("payload")) or record):
                    self._lost[f"may hold a part of the dialogue, in the unknown kind `{kind}`"] += 1
        return reader.read(records, transcript.identity, self._profiles.named(reader.NAME))

    def image(self, name: str) -> bytes | None:
        files = (image_file(image) for source in self._sources for image in _images_of(source.log))
        return next((file.data for file in files if file and file.name == name), None)

    def sums(self, labels: Labels, prices: Prices | None) -> LoggedSums:
        groups = {group.id: group for group in self._groups()}
        if self._id not in groups:
            return LoggedSums([], {}, None, self._ties)
        groups[self._id] = session = self._labelled(groups[self._id], labels)
        indexed = None
        if prices:
            assembly = assemble(session, self.calls)
            if self._wire.facts:
                assembly.add_callers(self._wire.facts)
            assembly.trajectory.label(session)
            add_costs(assembly.trajectory.steps, prices)
            examination = Examination(assembly.trajectory, prices, self._profiles.named(session.agent))
            indexed = examination.take_changes(groups.get)
        names = {
            group_id("session", id_for(one.identity.agent, one.identity.session, "")) for one in self._sources
        }
        names.update(name for ties in self._ties.values() for name in ties.names)
        aliases: dict[tuple[str, Kind], str] = {(name, "session"): self._id for name in names - {self._id}}
        aliases |= {
            (old, _KINDS[old[0]]): new for old, new in self._joined.renamed.items() if old not in groups
        }
        return LoggedSums(list(groups.values()), aliases, indexed, self._ties)

    def _groups(self) -> list[Group]:
        groups, renamed = Groups(self._id), self._joined.renamed
        agents = {
            renamed.get(id, id): (source.identity.agent, source.log.version or "unknown")
            for id, source in self._by_conversation.items()
        }
        for call in self.calls:
            conversation = call.step.conversation
            if agents.setdefault(conversation, ("unknown", "unknown"))[1] == "unknown":
                recorded = self._wire.group(conversation)
                if recorded and agents[conversation][0] in (recorded.agent, "unknown"):
                    agents[conversation] = recorded.agent, recorded.agent_version
            groups.add_call(call, agents[conversation], timestamp(ended_ns(call)))
        return groups.take_changed()

    def _labelled(self, session: Group, labels: Labels) -> Group:
        identity, log = next(iter(self._by_conversation.values()), self._sources[0])
        title = log.title or next((one.log.title for one in self._sources if one.identity.part == TITLES), "")
        session = labels.applied_to(session, title)
        is_recorded = (
            next(one.step for one in self.calls if one.step.is_call).call.recorded_through != "transcript"
        )
        return replace(
            session,
            agent_session_id=session.agent_session_id or identity.session,
            project=identity.project or identity.folder or log.folder or session.project,
            branch=log.branch or (session.branch if is_recorded else None),
            sources=self._lacks(),
        )

    def _lacks(self) -> Sources:
        join, agents = self._joined, dict.fromkeys(source.identity.agent for source in self._sources)
        transcript = [READERS[agent].LACKS for agent in agents]
        transcript += [f"{counted(join.only_on_wire, 'call')} that the wire has"] * bool(join.only_on_wire)
        if self._unknown:
            kinds = ", ".join(sorted(self._unknown)[:_KINDS_NAMED])
            transcript.append(
                f"whatever {counted(self._unknown.total(), 'line')} of unknown kinds held ({kinds})"
            )
        missed = ((join.only_logged, "call"), (join.results_added, "tool result"))
        wire = [f"{counted(number, noun)} that the transcript has" for number, noun in missed if number]
        return ({"wire": wire} if self._wire.calls else {}) | {"transcript": transcript}


def marks_of(source: ReadTranscript) -> list[CallMark]:
    return [
        CallMark(
            call.id_in(source.identity.agent),
            call.at_ns,
            call.usage.prompt_tokens,
            call.usage.completion_tokens,
            digest(call.response_id) if call.response_id else 0,
        )
        for thread in source.log.threads
        for call in thread.events
        if isinstance(call, LoggedCall)
    ]


def _ties_of(source: ReadTranscript) -> TranscriptTies:
    images = {file.name for file in map(image_file, _images_of(source.log)) if file}
    return TranscriptTies({source.identity.session, *source.log.other_names} - {""}, marks_of(source), images)


def _images_of(log: AgentLog) -> list[Image]:
    found: list[Image] = []
    for event in (event for thread in log.threads for event in thread.events):
        if isinstance(event, LoggedResult):
            found += images_in(event.result.content)
        elif isinstance(event, Remark | LoggedCall):
            found += images_in(tuple(event.parts))
    return found
