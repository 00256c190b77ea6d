"""Reads from a call the few things that linking and placing need."""

import re
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import islice
from typing import Literal

from witty_insight.lineage.identity import identify
from witty_insight.lineage.labels import metadata_tags, run_marks
from witty_insight.lineage.phrases import arguments_of, first_phrase, phrases_of
from witty_insight.lineage.profile import Profile, Profiles, RuleReader, compiled, holds, starts
from witty_insight.lineage.turns import Turn, client_calls, echo_digest, spoken, turns_backwards
from witty_insight.lineage.user_text import Said, closes_turn, has_action, read_speech, tool_results
from witty_insight.model.call import Call
from witty_insight.model.exchange import header
from witty_insight.model.fingerprint import Ask, Fingerprint
from witty_insight.model.message import Attachment, Message, Text, digest
from witty_insight.model.pieces import SplitBody

EXCERPT_LENGTH = 200
# Texts that an agent makes from one template open alike for about this long.
_STEM_LENGTH = 20
_SEARCHED = 4000
_RETRIES = "x-stainless-retry-count"
_OUTPUT_SETTINGS = ("response_format", "text", "output_config", "generationConfig")
_NUMBER, _WORD = re.compile(r"\d+"), re.compile(r"[A-Za-z_]{4,}")


class Reading:
    """A call as lineage reads it. All but its fingerprint is worked out only if it is needed."""

    def __init__(self, call: Call, request: SplitBody, profiles: Profiles) -> None:
        self.call, self.request, self.rules = call, request, RuleReader(call)
        self.profile = profiles.of(self.rules)
        self._read(next(turns_backwards(call.request.history)))

    def _read(self, turn: Turn) -> None:
        self.last_turn, self.speech = turn, read_speech(turn, self.profile)
        self.fingerprint = _fingerprint(self, self.rules)

    def ending_in(self, turn: Turn) -> "Reading":
        """The same call, where what is new in it is not at the end of its history."""
        other = copy(self)
        other._read(turn)
        return other

    def turn(self, back: int) -> Turn | None:
        return next(islice(turns_backwards(self.call.request.history), back, None), None)

    @cached_property
    def opening(self) -> list[Message]:
        """What comes before the model's first word."""
        *_, first = turns_backwards(self.call.request.history)
        return first.after

    @cached_property
    def system_text(self) -> str:
        return text_in(self.call.request.system + self.call.request.history.preamble)

    def stated(self, patterns: Sequence[str]) -> str:
        """The first group of a pattern, in what the agent tells the model of its surroundings."""
        text = f"{self.system_text}\n{text_in(self.opening)}" if patterns else ""
        return next((found[1].strip() for one in patterns if (found := compiled(one).search(text))), "")

    @cached_property
    def prompt(self) -> str:
        """The texts in which a first call could quote another call."""
        said = [message for _, message in self.call.request.history.backwards()][::-1]
        # An agent's own system prompt may recall an earlier query, whereas a lone call may have all its input there.
        return f"{'' if self.fingerprint.tools else self.system_text}\n{text_in(said)}"


def text_in(messages: Sequence[Message]) -> str:
    """Leaves out tool calls and their results."""
    parts = (part for message in messages for part in message.parts)
    return "\n".join(
        part.text if isinstance(part, Text) else part.name
        for part in parts
        if isinstance(part, Text | Attachment)
    )


def _fingerprint(reading: Reading, rules: RuleReader) -> Fingerprint:
    call, profile, turn, speech = reading.call, reading.profile, reading.last_turn, reading.speech
    exchange, request, reply, process = call.exchange, call.request, call.reply, call.exchange.process
    tools, calls = request.tools + request.history.tools, client_calls([reply.message])
    agent, version = identify(call, profile, rules)
    answer, command = spoken([reply.message]).strip(), process.command if process else ()
    asks = tuple(_ask(said, command, profile) for said in speech if said.kind in ("ask", "peer", "result"))
    conversation = request.server_conversation or (reply.id if request.piece == "input" else "")
    own_session = rules.first(profile.session)
    metadata = metadata_tags(call, own_session)
    is_unfinished = (
        not reply.finished and not exchange.losses and (reply.error is None or not exchange.status)
    )
    return Fingerprint(
        id=call.id,
        started_ns=exchange.started_ns,
        ended_ns=exchange.ended_ns or exchange.started_ns,
        profile=profile.name,
        agent=agent,
        agent_version=version,
        client=digest(profile.name or header(exchange.request_headers, "user-agent").removeprefix("Async")),
        process=process_digest(process.pid, process.started_ns) if process else 0,
        pid=process.pid if process else 0,
        host=digest(exchange.url.partition("://")[2].partition("/")[0]),
        connection=exchange.connection,
        model=reply.model or request.model,
        usage=reply.usage,
        is_call=request.generates,
        understood=bool(call.dialect),
        failed=reply.error is not None and not is_unfinished,
        cut_short=is_unfinished,
        closed_by=exchange.closed_by or "",
        is_retry=retries != "0" if (retries := header(exchange.request_headers, _RETRIES)) else None,
        partial=bool(exchange.losses or reply.problems),
        is_cut=call.is_cut,
        own_session=_in_run(own_session, call),
        own_parent_session=_in_run(rules.first(profile.parent_session), call),
        own_subagent=rules.first(profile.subagent),
        declared=_declared(call, profile, rules),
        sounds_like=_sounds_like(profile, rules)
        if speech
        else ""
        if request.history.digest or tools
        else "housekeeping",
        knows_injections=profile.knows_injections,
        system=_system_digest(call, profile),
        tools=digest(*sorted([tool["function"]["name"] for tool in tools])) if tools else 0,
        output_form=0 if tools else digest(repr([call.fields.get(name) for name in _OUTPUT_SETTINGS])),
        history=digest(request.previous_response_id, request.history.digest)
        if request.previous_response_id
        else request.history.digest,
        first_input=request.history.first_part,
        last_input=request.history.last_part,
        replies=request.history.replies,
        joins_midway=bool(request.previous_response_id or request.history.has_tool_calls),
        has_summary=_has_summary(reading),
        has_results=bool(tool_results(turn.after)),
        was_interrupted=bool(speech) and _was_interrupted(turn, profile),
        ends_in_acknowledgement=bool(asks) and starts(profile.acknowledgements, spoken(turn.said)),
        asks=asks,
        ends_with_ask=bool(speech) and speech[-1].kind == "ask",
        response_id=digest(reply.id) if reply.id else 0,
        reply=echo_digest([reply.message]),
        summarises=bool(reply.message.summaries),
        tool_names=tuple([tool.name for tool in calls]),
        tool_id=calls[-1].id if calls else "",
        closes_turn=closes_turn(calls, profile),
        writes_action=not calls and has_action(answer, profile),
        is_taught=any(ask.reads_as_result for ask in asks) and _is_taught(reading, asks),
        arguments=tuple(arguments_of(reply.message)),
        phrases=_own_phrases(answer, turn),
        answer_start=first_phrase(answer),
        server_conversation=digest("conversation", conversation) if conversation else 0,
        steers=request.steers,
        piece=request.piece,
        replay=exchange.replay.started_ns if exchange.replay else 0,
        tags=(*exchange.tags, *(process.tags if process else ())),
        metadata=metadata,
        marks=run_marks(call, metadata),
    )


def process_digest(pid: int, started_ns: int) -> int:
    return digest("process", pid, started_ns)


def _in_run(own_session: str, call: Call) -> str:
    """An agent that is told its session's id has the same one in a replay."""
    replay = call.exchange.replay
    return f"replay-{replay.started_ns}-{own_session}" if replay and own_session else own_session


def _declared(call: Call, profile: Profile, rules: RuleReader) -> Literal["", "side", "compaction"]:
    if call.request.compacts or rules.first(profile.compaction):
        return "compaction"
    return "side" if call.request.fills_cache or rules.first(profile.side) else ""


def _sounds_like(profile: Profile, rules: RuleReader) -> Literal["", "housekeeping", "summary"]:
    if rules.first(profile.summary_requests):
        return "summary"
    return "housekeeping" if rules.first(profile.housekeeping) else ""


def _system_digest(call: Call, profile: Profile) -> int:
    request = call.request
    if request.previous_response_id and not request.system:
        return 0
    return digest(profile.system_prompt(request.system + request.history.preamble, stable=True))


def _has_summary(reading: Reading) -> bool:
    """A summary is at the end of a history, or opens one that is still short."""
    is_short = 0 < reading.call.request.history.replies < 6 and reading.profile.summaries
    opening = read_speech(Turn([], [], reading.opening), reading.profile) if is_short else []
    return any(said.kind == "summary" for said in (*reading.speech, *opening))


def _was_interrupted(turn: Turn, profile: Profile) -> bool:
    outputs = (part for result in tool_results(turn.after)[-1:] for part in result.content[:1])
    parts = (*outputs, *(part for message in turn.after for part in message.parts))
    return any(
        isinstance(part, Text) and holds(profile.interruptions, part.text[:_SEARCHED]) for part in parts
    )


def _is_taught(reading: Reading, asks: tuple[Ask, ...]) -> bool:
    """Whether the first word of the action, or of its result, is in the instructions."""
    instructions, said = reading.system_text + text_in(reading.opening), spoken(reading.last_turn.said)
    actions = (compiled(pattern).search(said) for pattern in reading.profile.actions)
    labels = [ask.excerpt for ask in asks if starts(reading.profile.results, ask.excerpt)]
    words = (_WORD.search(text) for text in (*(found[0] for found in actions if found), *labels))
    return any(word[0] in instructions for word in words if word)


def _own_phrases(answer: str, turn: Turn) -> tuple[str, ...]:
    """A line that the model only copied from its prompt proves nothing."""
    phrases = phrases_of(answer) if answer else ()
    given = text_in(turn.after) if phrases else ""
    return tuple(phrase for phrase in phrases if phrase not in given)


def _ask(said: Said, command: Sequence[str], profile: Profile) -> Ask:
    text = said.part.text if isinstance(said.part, Text) else ""
    start = text.lstrip()[:EXCERPT_LENGTH].rstrip()
    return Ask(
        said.digest,
        start,
        said.message,
        stem=digest(_NUMBER.sub("0", start)[:_STEM_LENGTH]) if start else said.digest,
        is_peer=said.kind == "peer",
        is_on_command_line=bool(start and command) and _is_on_command_line(text, command),
        reads_as_result=said.kind == "result" or holds(profile.outputs, text[:_SEARCHED]),
        reads_as_nudge=holds(profile.nudges, start),
    )


def _is_on_command_line(text: str, command: Sequence[str]) -> bool:
    """Either the text is some of the arguments, or it holds one that is a phrase."""
    phrases = (word.strip() for word in command[1:] if " " in word.strip() or not word.isascii())
    return f" {text.strip()} " in f" {' '.join(command[1:])} " or any(phrase in text for phrase in phrases)
