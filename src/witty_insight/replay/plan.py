"""Prepares a recorded session for a replay, and refuses one that cannot work."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from itertools import pairwise
from urllib.parse import urlsplit

from msgspec.structs import replace

from witty_insight.comparing.inputs import ComparedTurn
from witty_insight.comparing.positions import PlacedRequest, Positions
from witty_insight.dialects import openai_responses, path_of
from witty_insight.dialects.aws_frames import is_framed
from witty_insight.errors import WittyError
from witty_insight.lineage.profile import RuleReader, current_profiles
from witty_insight.model.call import Call
from witty_insight.model.exchange import HOLE, Exchange, Headers, header
from witty_insight.model.json_text import as_count, dumps
from witty_insight.replay.answers import Answer, work_key
from witty_insight.replay.folders import Whereabouts, whereabouts
from witty_insight.replay.own_replies import WRITERS, OwnReply, body_of
from witty_insight.replay.recordings import Original

MARK = "witty-replay"
"""The header by which the recorder learns whether a response was `recorded` or `live`."""
_NOT_REPEATED = {
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "connection",
    "keep-alive",
    "date",
    "alt-svc",
}
_WAITING = {"retry-after", "retry-after-ms"}
_QUERY_SECONDS = 0.2
"""Agents prepare their tools while the model reads a query, and some rely on having that time."""
_SHORT_WAIT_SECONDS = 60
"""Clients sit out a wait of this length."""


@dataclass
class Recorded:
    step: int
    """0 for a warm-up."""
    is_side: bool
    url: str
    started_ns: int
    request: PlacedRequest
    answer: Answer | None
    """None if it was not recorded whole."""
    first: int | None
    """The first call of its dialogue, as an index."""
    whereabouts: Whereabouts
    actions: tuple[str, ...]
    """What a program acts on in its reply: the arguments of its tool calls, and text that is not merely shown."""
    has_marks: bool
    """Whether a secret was redacted from its reply."""


@dataclass
class Plan:
    session: str
    turns: list[ComparedTurn] = field(default_factory=list)
    """Those of all the inputs. They come first and in order, so that pickle need not recurse along a history."""
    calls: list[Recorded] = field(default_factory=list)
    live_from: int | None = None
    replaced: frozenset[int] = frozenset()
    """The steps that get a reply of the user's."""
    pieces: dict[tuple[str, str], list[Recorded]] = field(default_factory=dict)
    """By method and path, the polls for a reply, and the input that was sent ahead."""
    other_work: dict[tuple[str, bytes], list[Answer]] = field(default_factory=dict)
    """The answers to embeddings and the like, by their `work_key`."""
    conversations: list[str] = field(default_factory=list)
    """The ids of the conversations on the provider's side that were made empty."""
    warnings: list[str] = field(default_factory=list)

    @property
    def origins(self) -> list[str]:
        return list(dict.fromkeys(origin_of(call.url) for call in self.calls))


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme.replace('ws', 'http')}://{parts.netloc}"


def make_plan(
    original: Original,
    live_from: int | None = None,
    replies: Mapping[int, OwnReply] | None = None,
    *,
    is_paced: bool = False,
) -> Plan:
    trajectory, replies = original.trajectory, replies or {}
    steps = {step.call.call_id: step for step in trajectory.calls}
    plan = Plan(trajectory.id, live_from=live_from, replaced=frozenset(replies))
    positions, profiles = Positions(), current_profiles()
    keeps_history, gaps, ahead = [], {}, []
    for call, body in original.calls:
        step = steps.get(call.id)
        if not (step or call.request.piece) and call.request.generates:
            continue  # It is a second record of another call.
        number, request = step.number if step else 0, positions.read(call, profiles.of(RuleReader(call)))
        after = request.position.after
        recorded = Recorded(
            step=number,
            is_side=not step or step.thread == "side",
            url=call.exchange.url,
            started_ns=call.exchange.started_ns,
            request=request,
            answer=_answer(call, request, body, is_paced),
            first=len(plan.calls) if after is None else plan.calls[after].first,
            whereabouts=whereabouts(call.exchange.process, request.input),
            actions=_actions(call, request, body),
            has_marks=is_framed(body) or b"[REDACTED" in body,
        )
        if call.request.piece:
            recorded.request = request._replace(input=positions.inputs.read(call))
            recorded.is_side, recorded.step = (
                False,
                number or max((one.step for one in plan.calls), default=0),
            )
            plan.pieces.setdefault((call.exchange.method, path_of(call.exchange.url)), []).append(recorded)
            ahead += [recorded] * (call.request.piece == "input")
            continue
        while ahead:
            ahead.pop().step = number
        if gap := _gap(call, body):
            gaps[number], recorded.answer = gap, None
        if number in replies:
            recorded.answer = _own_answer(replies[number], call, request, number)
            recorded.actions = tuple(dumps(one.arguments) for one in replies[number].tool_calls)
        positions.answer(call, request, len(plan.calls))
        plan.calls.append(recorded)
        if call.request.previous_response_id or call.request.server_conversation or request.position.form[1]:
            keeps_history.append(number)
    if not any(call.step for call in plan.calls):
        raise WittyError(
            f"{plan.session} holds no request that a model answered; record the run from its start"
        )
    plan.turns = positions.inputs.turns()
    _add_other_answers(plan, original)
    if not is_paced:
        _skip_waits(plan)
    _check_steps(plan, len(trajectory.steps), replies)
    if live_from and (later := [number for number in keeps_history if number >= live_from or replies]):
        raise WittyError(
            f"a fork cannot work here: at step {max(later)} the agent leaves its history with the provider, which "
            "would not have seen the replayed calls; record a run in which it sends the whole history, over HTTP"
        )
    _check_gaps(plan, {number: gap for number, gap in gaps.items() if number not in replies})
    if trajectory.notes and not gaps:
        plan.warnings.append(
            f"the recording is incomplete, so the replay may stop early: {trajectory.notes.splitlines()[0]}"
        )
    return plan


def _actions(call: Call, request: PlacedRequest, body: bytes) -> tuple[str, ...]:
    if not call.dialect:
        return (body.decode(errors="replace"),)
    messages = (call.reply.message, *call.reply.alternatives)
    arguments = (dumps(tool.arguments) for one in messages for tool in one.tool_calls if not tool.on_server)
    # An agent with no tools takes its edits and commands from the text.
    texts = (one.text for one in messages if not request.position.has_tools or one.text.lstrip()[:1] == "{")
    return (*arguments, *texts)


def _add_other_answers(plan: Plan, original: Original) -> None:
    for exchange in original.other_work:
        answer = Answer(exchange.status, _headers(exchange, exchange.response_body), exchange.response_body)
        plan.other_work.setdefault(work_key(exchange), []).append(answer)
    made = {call.reply.id for call, _ in original.calls if call.request.piece}
    named = dict.fromkeys(call.request.server_conversation for call, _ in original.calls)
    plan.conversations = [id for id in named if id and id not in made]


def _skip_waits(plan: Plan) -> None:
    """Drops a `Retry-After` if the client waited and tried again. If it gave up instead, it must do so again."""
    tries = defaultdict(list)
    for call in plan.calls:
        sent = call.request.input
        tries[origin_of(call.url), call.request.position, sent.model, sent.turns].append(call)
    for call, retry in (pair for calls in tries.values() for pair in pairwise(calls)):
        if call.answer:
            asked = as_count(header(call.answer.headers, "retry-after")) or 0
            if asked <= max(_SHORT_WAIT_SECONDS, (retry.started_ns - call.started_ns) / 1e9):
                headers = tuple(one for one in call.answer.headers if one[0] not in _WAITING)
                call.answer = replace(call.answer, headers=headers)


def _check_steps(plan: Plan, last: int, replies: Mapping[int, OwnReply]) -> None:
    calls = sorted(call.step for call in plan.calls if call.step)
    hint = f"`witty-insight show {plan.session}` numbers its {last} steps"
    for number in replies.keys() - calls:
        raise WittyError(f"step {number} is no model call, so it has no reply to replace; {hint}")
    # After a new last reply, the agent may well go on.
    if plan.live_from and plan.live_from > calls[-1] + (calls[-1] in replies):
        raise WittyError(f"there is no model call from step {plan.live_from} on; {hint}")
    if plan.live_from and max(replies, default=0) >= plan.live_from:
        raise WittyError(
            f"step {max(replies)} cannot both be live and have your reply; go live from a later step"
        )


def _check_gaps(plan: Plan, gaps: dict[int, str]) -> None:
    needed = sorted(
        call.step for call in plan.calls if not call.is_side and call.step < (plan.live_from or 1 << 62)
    )
    if missing := [number for number in needed if number in gaps]:
        cause = f"step {missing[0]} cannot be replayed, as {gaps[missing[0]]}"
        if missing[0] == needed[0]:
            raise WittyError(f"{cause}; record the run again")
        plan.warnings.append(f"the replay can only work up to a gap: {cause}")


def _gap(call: Call, body: bytes) -> str:
    exchange = call.exchange
    if exchange.losses or HOLE in body or call.is_cut:
        return f"it was not recorded whole ({exchange.losses[0] if exchange.losses else 'a body is missing or cut'})"
    if exchange.status == 200 and not body.strip() and call.reply.problems:
        return "its response has no body"
    if call.request.steers or (exchange.protocol == "websocket" and call.dialect != openai_responses.NAME):
        return "it is a part of a live dialogue on a WebSocket, whose timing a replay cannot repeat"
    return ""


def _answer(call: Call, request: PlacedRequest, body: bytes, is_paced: bool) -> Answer:
    exchange = call.exchange
    is_cut = call.reply.streamed and not call.reply.finished and call.reply.error is None
    ended_ns = exchange.ended_ns or exchange.started_ns
    first_ns = exchange.first_byte_ns or ended_ns
    wait, length = (first_ns - exchange.started_ns) / 1e9, (ended_ns - first_ns) / 1e9
    if not is_paced:
        is_query = request.position.has_tools and all(
            one.kind != "result" for one in request.input.turns.items
        )
        wait, length = min(wait, _QUERY_SECONDS) * is_query, 0
    return Answer(exchange.status, _headers(exchange, body), body, is_cut, wait, length)


def _headers(exchange: Exchange, body: bytes) -> Headers:
    headers = tuple(
        (name, _in_seconds(value, exchange) if name == "retry-after" else value)
        for name, value in exchange.response_headers
        if name not in (MARK, *_NOT_REPEATED)
        and name[:1] != ":"
        and "[REDACTED" not in value
        and value.isascii()
        and value.isprintable()
    )
    return _with_type(headers, body)


def _in_seconds(retry_after: str, exchange: Exchange) -> str:
    """It may be a date, which has passed by now."""
    with suppress(ValueError):
        return str(max(0, round(parsedate_to_datetime(retry_after).timestamp() - exchange.started_ns / 1e9)))
    return retry_after


def _own_answer(reply: OwnReply, call: Call, request: PlacedRequest, step: int) -> Answer:
    if call.dialect not in WRITERS or "/invoke-with-response-stream" in call.exchange.url:
        raise WittyError(f"--reply cannot write the format of step {step}; it writes {', '.join(WRITERS)}")
    body = body_of(reply, request.position.form, call.request.model, f"own{call.id}", call.exchange.url)
    return Answer(200, _with_type((), body), body)


def _with_type(headers: Headers, body: bytes) -> Headers:
    """Some HAR files have no headers."""
    if header(headers, "content-type"):
        return headers
    kind = "application/json" if body.lstrip().startswith((b"{", b"[")) else "text/event-stream"
    return (*headers, ("content-type", "application/vnd.amazon.eventstream" if is_framed(body) else kind))
