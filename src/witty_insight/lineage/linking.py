"""Links one call to the calls that started before it. Calls that are linked, directly or not, are one session."""

from typing import NamedTuple

from msgspec.structs import replace

from witty_insight.lineage import keys, parents, rewritten, sources, surroundings
from witty_insight.lineage.fingerprint import Reading, text_in
from witty_insight.lineage.parents import Parent
from witty_insight.lineage.past import KeyTable, Past, same_setup, standing_offers
from witty_insight.lineage.turns import Turn, spoken
from witty_insight.lineage.user_text import read_speech
from witty_insight.model.fingerprint import Edge, Link, Linked, Sought
from witty_insight.model.message import Text, digest


class Linking(NamedTuple):
    linked: Linked
    offered: set[tuple[int, int]]
    """Each key with the time from which it can be found."""
    sought: list[Sought]


def link(reading: Reading, table: KeyTable) -> Linking:
    call, past = reading.fingerprint, Past(table, reading.fingerprint)
    offered = [] if call.piece == "input" else list(keys.offers(reading.call))
    if not call.piece and (original := parents.find_original(reading, offered, past)):
        found = Link(original=original.call.id, settled_ns=max(call.ended_ns, original.link.settled_ns))
        is_answer = not call.failed and call.pid != original.call.pid
        took = {(parents.took_key(parents.sent_key(call)), call.started_ns)}
        return Linking(Linked(call, found), took if is_answer else set(), past.sought)
    linker = _LinkBuilder(reading, past)
    new = linker.run()
    offered += map(parents.session_key, surroundings.own_names(call))
    offered += (*surroundings.whole_call_keys(call), *linker.offered)
    timed = {(key, call.started_ns) for key in offered}
    if call.is_call and not call.piece:
        timed.update(standing_offers(*new))
        timed.update((key, call.started_ns) for key in sources.source_offers(new, past))
        if not call.replies and call.asks:
            timed.add((rewritten.template_key(reading), call.ended_ns))
    return Linking(new, timed, past.sought)


class _LinkBuilder:
    def __init__(self, reading: Reading, past: Past) -> None:
        self._reading, self._past, self._call = reading, past, reading.fingerprint
        call = self._call
        self._link = Link(
            root=call.id,
            system=call.system,
            tools=call.tools,
            marks=call.marks,
            opening=tuple(ask.digest for ask in call.asks),
            query=tuple(ask.excerpt for ask in call.asks if ask.excerpt),
            is_commanded=any(ask.is_on_command_line for ask in call.asks),
        )
        self._earlier: Linked | None = None
        """The parent, or else the attempt before."""
        self._warm_up: Linked | None = None
        self._edges: list[Edge] = []
        self.offered = [parents.sent_key(call)] if call.process else []
        self.offered += [keys.failed_key(call.history)] if call.failed or call.cut_short else []

    @property
    def _new(self) -> Linked:
        return Linked(self._call, self._link)

    def run(self) -> Linked:
        call = self._call
        if not call.piece:
            self._find_parent()
        if call.is_call and not call.piece:
            if not self._link.extends_parent:
                self._find_earlier_version()
            if not self._link.attempt and call.understood:
                self._find_sources()
            if not self._earlier:
                self._find_surroundings()
        self._edges += surroundings.declared_edges(call, self._earlier, self._past)
        tied = (*self._link.joined(), *(edge.target for edge in self._edges))
        settled_ns = max([call.ended_ns, *(self._past.seen[id].link.settled_ns for id in tied)])
        return Linked(self._call, replace(self._link, edges=tuple(self._edges), settled_ns=settled_ns))

    def _find_parent(self) -> None:
        for found in parents.find_parents(self._new, self._reading, self._past):
            if found.linked.call.is_call or found.linked.call.piece:
                self._continue(found)
                return
            if not self._link.prelude:
                self._inherit(warm_up := found.linked)
                self._link = replace(self._link, prelude=warm_up.call.id, root=self._call.id)
                self._warm_up = warm_up
        if self._warm_up and self._warm_up.link.parent:
            # The warm-up sent the history, so it has found the parent.
            link = self._warm_up.link
            seek = keys.Seek(digest("warmed", link.parent), link.evidence, link.parent_turn)
            self._continue(Parent(self._past.parent_of(self._warm_up), seek))
            self._link = replace(self._link, extends_parent=link.extends_parent)

    def _continue(self, parent: Parent) -> None:
        self._inherit(parent.linked)
        self._earlier = parent.linked
        self._link = replace(
            self._link,
            parent=parent.linked.call.id,
            evidence=parent.seek.evidence,
            parent_turn=parent.seek.turn,
            extends_parent=parent.is_extended,
            is_ambiguous=parent.is_ambiguous,
        )
        self.offered.append(parents.took_key(parent.seek.key))
        if not parent.is_extended and parent.linked.call.asks[1:] and self._drops_last_ask(parent.linked):
            self._link = replace(self._link, has_transient_end=True)

    def _drops_last_ask(self, parent: Linked) -> bool:
        """Where the history has other words in its place, it was only reworded."""
        turn = self._reading.turn(1)
        kept = {said.digest for said in read_speech(turn, self._reading.profile)} if turn else set()
        sent = {ask.digest for ask in parent.call.asks}
        return bool(kept & sent) and parent.call.asks[-1].digest not in kept

    def _inherit(self, earlier: Linked) -> None:
        call, link = self._call, earlier.link
        self._link = replace(
            self._link,
            root=link.root,
            system=call.system or link.system,
            tools=call.tools or (0 if call.system else link.tools),
            marks=tuple(mark for mark in link.marks if mark in call.marks),
            opening=link.opening or self._link.opening,
            query=link.query if call.has_results else self._link.query or link.query,
            is_one_of_many=link.is_one_of_many,
            is_delegated=link.is_delegated,
            has_transient_end=link.has_transient_end,
            is_commanded=link.is_commanded
            if call.process == earlier.call.process
            else self._link.is_commanded,
        )

    def _find_earlier_version(self) -> None:
        call, reading, past, parent = self._call, self._reading, self._past, None
        if not self._earlier and (attempt := parents.find_attempt(self._new, reading, past)):
            self._inherit(attempt)
            self._earlier = attempt
            self._link = replace(self._link, attempt=attempt.call.id, evidence="retry")
        elif call.knows_injections or call.declared or self._link.has_transient_end:
            return
        elif self._earlier:
            parent = rewritten.find_reordered(self._new, reading, self._earlier, past)
        elif call.asks and not call.replies:
            parent = rewritten.find_earlier_version(self._new, reading, past)
        if parent:
            self._continue(parent)
            self._end_in(rewritten.new_turn(reading.call, past.reading(parent.linked.call.id).call))
            query = parent.linked.link.query
            self._link = replace(self._link, extends_parent=True, query=query)

    def _end_in(self, turn: Turn) -> None:
        self._call = self._reading.ending_in(turn).fingerprint

    def _find_sources(self) -> None:
        call, link, reading, past = self._call, self._link, self._reading, self._past
        is_restart = not link.extends_parent and not (
            self._earlier and call.replies > self._earlier.call.replies
        )
        is_exact = link.parent and link.evidence != "prefix" and not link.parent_turn
        if link.evidence in rewritten.REWRITTEN or not (reading.speech or is_restart or not is_exact):
            return
        text = reading.prompt if is_restart else text_in(reading.last_turn.after)
        invented = spoken(reading.last_turn.said[1:] if is_exact else reading.last_turn.said)
        if not call.declared and (link.parent or not call.joins_midway):
            self._add(sources.find_task(self._new, text, self._earlier, past))
        if self._earlier and any(ask.reads_as_result for ask in call.asks):
            self._edges += sources.find_code_workers(self._earlier, past)
        if is_restart or not call.knows_injections:
            self._note_heard(sources.find_heard(self._new, f"{text}\n{invented}", past), text, invented)
        if not call.has_results and any(not (link.parent and ask.reads_as_result) for ask in call.asks):
            self._add(sources.find_same_query(self._new, reading, text, past))

    def _note_heard(self, heard: dict[Edge, list[str]], text: str, invented: str) -> None:
        reading, new = self._reading, self._new
        quoting: set[int] = set()
        has_query = any(sources.has_query_of(text, self._past.seen[edge.target]) for edge in heard)
        for edge, words in heard.items():
            other = self._past.seen[edge.target]
            if any(one.target == edge.target and not one.joins for one in self._edges):
                continue
            parts = (said for said in reading.speech if isinstance(said.part, Text))
            quoting.update(said.digest for said in parts if any(one in said.part.text for one in words))  # type: ignore[union-attr]
            quoting.update(other.link.opening if not self._earlier else ())
            if edge.kind == "overheard" and not self._earlier and self._is_hand_off(other):
                self._continue(Parent(other, keys.Seek(digest("hand off", edge.target), "hand_off")))
                continue
            is_retold = edge.kind == "heard" and any(one in invented for one in words)
            if is_retold and same_setup(new, other) and other.call.first_input == new.call.first_input:
                # The agent has folded a whole turn, with its tools' results, into one message.
                if not self._past.children(other):
                    self._continue(Parent(other, keys.Seek(digest("folded", edge.target), "echo")))
                continue
            if (
                is_retold
                and not (same_setup(new, other) or self._call.has_summary or reading.last_turn.said[1:])
                and (turn := reading.turn(1))
            ):
                self._end_in(turn)
                self._link = replace(self._link, retells_plan=True)
            self._add(edge)
        self._link = replace(self._link, quoting=tuple(sorted(quoting)), has_sources_query=has_query)

    def _is_hand_off(self, other: Linked) -> bool:
        """The agent that takes over gets the query as it was, and then the other's turns as user messages."""
        call = self._call
        has_query = any(ask.digest in other.link.opening for ask in call.asks[:-1])
        return has_query and not (call.declared or same_setup(self._new, other) or self._past.children(other))

    def _find_surroundings(self) -> None:
        kinds = {edge.kind for edge in self._edges if edge.joins}
        if "task" not in kinds and not self._call.joins_midway and not self._call.declared:
            self._add(surroundings.find_starter(self._reading, self._past))
        ties = [self._past.seen[edge.target] for edge in self._edges if edge.joins]
        is_one_of_many = any(other.link.is_one_of_many for other in ties)
        if not ties:
            edge, is_one_of_many = surroundings.find_in_process(self._new, self._past)
            self._add(edge)
        self._link = replace(self._link, is_one_of_many=is_one_of_many)

    def _add(self, edge: Edge | None) -> None:
        if edge:
            self._edges.append(edge)
            if edge.kind in ("task", "started_by", "during_tool") and not self._link.parent:
                self._link = replace(self._link, is_delegated=True)
