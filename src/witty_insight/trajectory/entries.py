"""Works out what each call of a session adds: every request repeats the ones before it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from os.path import commonprefix

from witty_insight.lineage.fingerprint import Reading
from witty_insight.lineage.profile import Profile, holds, starts
from witty_insight.lineage.rewritten import REWRITTEN, new_turn
from witty_insight.lineage.split_calls import whole_call
from witty_insight.lineage.turns import Turn, client_calls, echo_digest, spoken, turns_backwards
from witty_insight.lineage.user_text import (
    Said,
    SpeechKind,
    appended_result,
    has_action,
    read_speech,
    tool_results,
)
from witty_insight.model.call import Call
from witty_insight.model.message import Content, Image, Text, ToolCall, ToolResult, Unknown
from witty_insight.model.placement import Placement, group_id
from witty_insight.trajectory.entry import Entry, InputKind, NewInput
from witty_insight.trajectory.pairing import Pairing
from witty_insight.trajectory.prompt_change import prompt_change
from witty_insight.trajectory.roles import Roles

_NOT_RECORDED = "Its history holds replies of calls that were not recorded; they are shown as copied context."
_REFERS_AWAY = "It continues a response that was not recorded, so its earlier history is unknown."
_INPUT_AWAY = "Its input is in a conversation that the provider keeps, and was not recorded."
UNPAIRED = "It holds tool results whose calls were not recorded."
EARLIER_CALLS_MISSING = (_NOT_RECORDED, _REFERS_AWAY, UNPAIRED)


@dataclass
class _ShownSoFar:
    """What a conversation has shown so far."""

    seen: set[int] = field(default_factory=set)
    histories: set[int] = field(default_factory=set)


def bare_entry(place: Placement, call: Call, part: Callable[[str], Call | None]) -> Entry:
    """What needs no earlier call. `part` gives the call's pieces and its warm-up."""
    call = whole_call(call, filter(None, map(part, place.pieces))) if place.pieces else call
    prelude = warm_up.request.history if (warm_up := part(place.prelude)) else None
    tools = call.request.tools + (prelude.tools if prelude else ()) + call.request.history.tools
    return Entry(
        call, place, tools=tools, prelude=prelude, notes=[*call.exchange.losses, *call.reply.problems]
    )


class Entries:
    """Takes a session's calls in the order in which they were placed."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self._parts: dict[str, Call] = {}
        self._latest: dict[str, Entry] = {}
        self._roles = Roles()
        self._dialogues: dict[str, _ShownSoFar] = {}
        self._replies: set[int | str] = set()
        """The echo digests and tool call ids of all recorded replies."""
        self._tails: dict[str, Counter[int]] = {}
        self._unknown: set[Unknown] = set()
        self._pairing = Pairing()

    def add_parts(self, parts: Iterable[Call]) -> None:
        """Takes the exchanges that are no calls of their own, such as warm-ups."""
        self._parts.update((part.id, part) for part in parts)

    def add(self, reading: Reading, place: Placement) -> set[Entry]:
        """Returns the new entry, and the earlier ones that it may have answered."""
        entry = bare_entry(place, reading.call, self._parts.get)
        entry.number, entry.previous = len(self.entries), self._latest.get(place.conversation)
        call, profile, parent = entry.call, reading.profile, self.entries.get(place.parent)
        self._read_setup(entry, parent, profile)
        self._read_history(entry, parent, profile)
        self._read_unknown(entry)
        if parent and parent.place.conversation == place.conversation and not place.compacted:
            entry.prompt_change = prompt_change(parent, entry)
        self.entries[call.id] = self._latest[place.conversation] = entry
        self._roles.add(entry, profile, reading.rules.first(profile.role))
        self._pairing.add_reply(entry)
        for message in (call.reply.message, *call.reply.alternatives):
            self._replies.update(
                [echo_digest([message]), *(tool.id for tool in message.tool_calls if tool.id)]
            )
        changed, self._pairing.answered = self._pairing.answered | {entry}, set()
        return changed

    def _read_unknown(self, entry: Entry) -> None:
        request, reply = entry.call.request, entry.call.reply
        sent = (*(part for message in request.system for part in message.parts), *request.history.unknown)
        replied = (part for message in (reply.message, *reply.alternatives) for part in message.parts)
        entry.unknown = [part for part in sent if isinstance(part, Unknown) and part not in self._unknown]
        entry.unknown += (part for part in replied if isinstance(part, Unknown))
        self._unknown.update(entry.unknown)

    def _read_setup(self, entry: Entry, parent: Entry | None, profile: Profile) -> None:
        request, warm_up = entry.call.request, entry.prelude
        system = request.system + (warm_up.preamble if warm_up else ()) + request.history.preamble
        if parent and entry.place.evidence == "response_id":
            # The server has the earlier history, so system messages here are only more context.
            system, entry.tools = request.system, entry.tools or parent.tools
            if not system:
                entry.system, entry.stable_system = parent.system, parent.stable_system
            entry.inputs += [
                NewInput("context", [Text(sent.text)]) for sent in request.history.preamble if sent.text
            ]
        if system:
            entry.system = profile.system_prompt(system)
            entry.stable_system = (
                profile.system_prompt(system, stable=True) if profile.volatile else entry.system
            )
        if request.previous_response_id and not (parent or warm_up):
            entry.notes.append(_REFERS_AWAY)
        elif request.server_conversation and not request.history.digest and not parent:
            entry.notes.append(_INPUT_AWAY)

    def _read_history(self, entry: Entry, parent: Entry | None, profile: Profile) -> None:
        place, request = entry.place, entry.call.request
        dialogue = self._dialogue(entry, parent)
        is_rewritten = parent and place.evidence in REWRITTEN
        backwards = (
            iter([new_turn(entry.call, parent.call)])
            if parent and is_rewritten
            else turns_backwards(request.history)
        )
        holds_parent = parent is not None and place.evidence != "response_id"
        recent = list(islice(backwards, place.parent_turn + 1 if holds_parent else 1))[::-1]
        older: list[Turn] = []
        if parent and holds_parent:
            recent[0], older = _whole_turn(recent[0], parent, backwards)
        if holds_parent and place.extends_parent:
            older = []
        else:
            older += self._unseen_turns(dialogue, older[-1] if older else recent[0], backwards)
        if entry.prelude:
            older += turns_backwards(entry.prelude)
        turns = [*reversed(older), *recent]
        speeches = [_as_placed(read_speech(turn, profile), place) for turn in turns]
        queries = Counter(place.queries or _standing_query(entry, speeches))
        asking = turns[-2] if place.retells_plan and turns[1:] else turns[-1]
        # Turns after the parent's are calls that were missed, unless the agent wrote them itself.
        has_gap = not all(self._is_invented(entry, turn, profile) for turn in recent[1:])
        for turn, speech in zip(turns, speeches, strict=True):
            is_parents = holds_parent and turn is recent[0]
            is_tail = turn is turns[-1]
            is_new = (
                is_tail
                or is_parents
                or turn is asking
                or (not has_gap and any(turn is one for one in recent))
            )
            if is_tail and turn is not asking:
                entry.inputs.append(NewInput("context", [Text(spoken(turn.said))]))
                self._replies.add(echo_digest(turn.said))
            else:
                speaker = parent if is_parents or (is_tail and not turn.said) else None
                self._read_turn(entry, speaker, turn, is_tail, profile)
            if is_tail:
                speech = self._new_in_tail(entry, dialogue, speech)
            elif not is_parents:
                speech = [said for said in speech if said.digest not in dialogue.seen]
            wanted = queries if turn is asking or not place.queries else Counter()
            if parent and is_tail and tool_results(turn.after):
                speech = self._without_tool_images(entry, parent, speech, wanted)
            self._add_speech(
                entry, parent if is_parents or not has_gap else None, speech, wanted, is_new, profile
            )
            dialogue.seen.update(said.digest for said in speech)
        dialogue.histories.add(request.history.digest)
        if place.thread == "side" and (origin := self.entries.get(place.origin)) and origin.unanswered():
            self._pairing.pair_flattened(
                entry, origin, "".join(sent.text for sent in turns[-1].after), profile
            )

    def _is_invented(self, entry: Entry, turn: Turn, profile: Profile) -> bool:
        """Whether the agent wrote an assistant turn itself: it has sent it before, or it only pads the roles."""
        text, seen = spoken(turn.said), self._dialogues[entry.place.conversation].seen
        is_padding = entry.place.parent and not entry.place.queries and starts(profile.acknowledgements, text)
        is_known = echo_digest(turn.said) in seen or starts(profile.injected, text)
        return not client_calls(turn.said) and bool(is_padding or is_known)

    def _dialogue(self, entry: Entry, parent: Entry | None) -> _ShownSoFar:
        """A fork, or a side call that carries the history, does not show that history again."""
        if entry.place.conversation not in self._dialogues:
            holds_history = len(list(islice(turns_backwards(entry.call.request.history), 2))) > 1
            source = parent or (
                self.entries.get(entry.place.origin)
                if holds_history and entry.place.thread == "side"
                else None
            )
            known = self._dialogues[source.place.conversation] if source else _ShownSoFar()
            self._dialogues[entry.place.conversation] = _ShownSoFar(set(known.seen), set(known.histories))
        return self._dialogues[entry.place.conversation]

    @staticmethod
    def _unseen_turns(dialogue: _ShownSoFar, latest: Turn, backwards: Iterator[Turn]) -> Iterator[Turn]:
        while latest.said and latest.starts[0].digest not in dialogue.histories:
            latest = next(backwards)
            yield latest

    def _read_turn(
        self, entry: Entry, parent: Entry | None, turn: Turn, is_tail: bool, profile: Profile
    ) -> None:
        """The model's words in a turn, and their results. `parent` is given if the words are its reply."""
        calls, results = client_calls(turn.said), tool_results(turn.after)
        seen = self._dialogues[entry.place.conversation].seen
        echo, text = echo_digest(turn.said), spoken(turn.said)
        if parent:
            if turn.said:
                self._read_appended_result(entry, parent, turn, profile)
            self._replies.add(echo)
        elif echo and echo not in self._replies and self._replies.isdisjoint(_ids_in(calls, text)):
            if echo not in seen:
                # A request may end in the first words of its own reply.
                is_prefill = not (turn.after or calls or has_action(text, profile))
                invented = is_prefill or self._is_invented(entry, turn, profile)
                seen.add(echo)
                parts = [Text(text)] if text else []
                entry.inputs.append(
                    NewInput(
                        "context" if invented else "earlier_reply", [*parts], tuple(calls), tuple(results)
                    )
                )
                # Words alone, at the start of a history, may be examples that the agent's author wrote.
                is_answered = any(said.kind == "result" for said in read_speech(turn, profile))
                is_between = entry.place.parent_turn and not entry.place.compacted
                if not invented and (calls or is_answered or is_between or profile.knows_injections):
                    entry.notes.append(_NOT_RECORDED)
            return
        elif not is_tail:
            return
        if unpaired := self._pairing.pair(entry, parent, calls, results):
            self._add_unpaired(entry, unpaired)

    def _add_unpaired(self, entry: Entry, results: list[ToolResult]) -> None:
        if not entry.place.repeats and entry.place.thread != "side":
            entry.inputs.append(NewInput("unpaired_results", [], results=tuple(results)))
            entry.notes.append(UNPAIRED)

    def _read_appended_result(self, entry: Entry, parent: Entry, turn: Turn, profile: Profile) -> None:
        """Some agents write a tool's result at the end of the model's message, after cutting off its guess."""
        reply, echo = spoken([parent.call.reply.message]).strip(), spoken(turn.said[-1:]).strip()
        shared = len(commonprefix([reply, echo]))  # noqa: RUF071 - these are texts, not paths
        is_cut = shared < len(reply)
        has_action = holds(profile.actions, echo[:shared]) or any(
            call.is_written for call in parent.tool_calls
        )
        if shared == len(echo) or not (has_action or (reply and not is_cut)):
            return
        # Where the reply was cut, the real result may begin as the model's guess did.
        start = echo.rfind("\n", 0, shared) + 1 if is_cut else len(echo) - len(echo[shared:].lstrip())
        if result := appended_result(echo, profile, start) or (
            has_action and not turn.after and echo[start:]
        ):
            self._pairing.pair_text(entry, parent, [Text(result)], profile)
        elif not entry.place.repeats and entry.place.conversation == parent.place.conversation:
            entry.inputs.append(NewInput("context", [Text(echo[start:])]))

    def _new_in_tail(self, entry: Entry, dialogue: _ShownSoFar, speech: list[Said]) -> list[Said]:
        place = entry.place
        self._tails[entry.call.id] = Counter(said.digest for said in speech)
        sent = Counter(self._tails.get(place.repeats, ()))
        new = []
        for said in speech:
            if sent[said.digest]:
                sent[said.digest] -= 1
            elif (
                (place.parent and place.evidence != "hand_off")
                or said.digest in place.queries
                or said.digest not in dialogue.seen
            ):
                new.append(said)
        return new

    def _without_tool_images(
        self, entry: Entry, parent: Entry, speech: list[Said], queries: Counter[int]
    ) -> list[Said]:
        """Most formats allow no image in a tool's result, so agents send it in a user message that follows."""
        rest: list[Said] = []
        for _, run in groupby(speech, key=lambda said: said.message):
            message = list(run)
            parts = [said.part for said in message]
            has_image = any(isinstance(part, Image) for part in parts)
            is_query = any(queries[said.digest] for said in message)
            if not (has_image and not is_query and self._pairing.attach(entry, parent, parts)):
                rest += message
        return rest

    def _add_speech(
        self,
        entry: Entry,
        parent: Entry | None,
        speech: Sequence[Said],
        queries: Counter[int],
        is_new: bool,
        profile: Profile,
    ) -> None:
        # The agent answers the latest attempt, even if it dropped that reply from the history.
        attempt = self.entries.get(entry.place.repeats)
        target = attempt if attempt and not attempt.place.failed else parent
        kinds: list[InputKind | None] = []
        for said in reversed(speech):
            if queries[said.digest] and said.kind in ("ask", "peer"):
                queries[said.digest] -= 1
                kinds.append("query")
            elif said.kind == "result" and target and is_new:
                kinds.append(None)
            elif said.kind == "ask" and not is_new and not entry.place.compacted:
                kinds.append("earlier_query")
            else:
                kinds.append("summary" if said.kind == "summary" else "context")
        kinds.reverse()
        query: list[Content] = []
        for kind, run in groupby(zip(kinds, speech, strict=True), key=lambda pair: pair[0]):
            parts = [said.part for _, said in run]
            if kind is None:
                assert target is not None
                self._pairing.pair_text(entry, target, parts, profile)
            elif kind == "query" and query:
                # Context in the middle of a query does not make it two.
                query += parts
            else:
                entry.inputs.append(NewInput(kind, parts))
                query = parts if kind == "query" else query


def _as_placed(speech: list[Said], place: Placement) -> list[Said]:
    """Placing knows better than wording whether a text is a result or a query."""
    kinds: dict[int, SpeechKind] = dict.fromkeys(place.results, "result") | dict.fromkeys(
        place.queries, "ask"
    )  # type: ignore[assignment]
    return [said._replace(kind=kinds.get(said.digest, said.kind)) for said in speech] if kinds else speech


def _whole_turn(turn: Turn, parent: Entry, backwards: Iterator[Turn]) -> tuple[Turn, list[Turn]]:
    """Some clients put each result right after its call, so that one reply looks like several turns.

    Returns the reply's turn, and the turn before it if that had to be looked at.
    """
    while len(client_calls(turn.said)) < len(client_calls([parent.call.reply.message])) and turn.said:
        earlier = next(backwards)
        missing = {call.id for call in parent.tool_calls} - {call.id for call in client_calls(turn.said)}
        if not any(call.id in missing for call in client_calls(earlier.said)):
            return turn, [earlier]
        turn = Turn(earlier.starts + turn.starts, earlier.said + turn.said, earlier.after + turn.after)
    return turn, []


def _ids_in(calls: Sequence[ToolCall], text: str) -> list[str]:
    """An agent may write its tool calls out as text."""
    return [call.id for call in calls] or re.findall(r"\w[\w-]{7,}", text)


def _standing_query(entry: Entry, speeches: list[list[Said]]) -> list[int]:
    """A recording that begins in the middle of a trace has the query further back."""
    if entry.place.trace != group_id("trace", entry.call.id):
        return []
    asks = next(
        (asks for speech in reversed(speeches) if (asks := [s for s in speech if s.kind == "ask"])), []
    )
    return [said.digest for said in asks if said.message == asks[-1].message]
