"""Prepares a recorded session for a replay, and refuses one that cannot work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from msgspec.structs import replace

from witty_insight.dialects import openai_responses, path_of
from witty_insight.dialects.aws_frames import is_framed
from witty_insight.errors import WittyError
from witty_insight.lineage.profile import current_profiles
from witty_insight.model.call import Call
from witty_insight.model.exchange import HOLE, Headers, header
from witty_insight.model.trajectory import Trajectory
from witty_insight.replay.answers import Answer
from witty_insight.replay.own_replies import WRITERS, OwnReply, body_of
from witty_insight.replay.positions import Positions, Request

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


@dataclass
class Recorded:
    step: int
    """0 for a warm-up."""
    is_side: bool
    url: str
    request: Request
    answer: Answer | None
    """None if it was not recorded whole."""


@dataclass
class Plan:
    session: str
    folder: str
    """Where the agent worked, if that is known."""
    calls: list[Recorded]
    live_from: int | None = None
    pieces: dict[tuple[str, str], list[Answer]] = field(default_factory=dict)
    """By method and path, the answers to polls for a reply, and to input that was sent ahead."""
    warnings: list[str] = field(default_factory=list)

    @property
    def origins(self) -> list[str]:
        return list(dict.fromkeys(origin_of(call.url) for call in self.calls))


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme.replace('ws', 'http')}://{parts.netloc}"


def make_plan(
    trajectory: Trajectory,
    calls: Sequence[tuple[Call, bytes]],
    live_from: int | None,
    replies: Mapping[int, OwnReply],
    *,
    is_paced: bool,
) -> Plan:
    """Takes the session's calls in time order, each with its response's body."""
    steps, positions, profiles = (
        {step.call.call_id: step for step in trajectory.calls},
        Positions(),
        current_profiles(),
    )
    plan = Plan(trajectory.id, next((one.cwd for one in trajectory.callers), ""), [], live_from)
    keeps_history, gaps = [], {}
    for call, body in calls:
        if call.request.piece:
            key = call.exchange.method, path_of(call.exchange.url)
            plan.pieces.setdefault(key, []).append(_answer(call, body, is_paced))
            continue
        if not (step := steps.get(call.id)) and call.request.generates:
            continue  # It is a second record of another call.
        number, request = step.number if step else 0, positions.read(call, profiles.of(call))
        if gap := _gap(call, body):
            gaps[number] = gap
        answer = None if gap else _answer(call, body, is_paced)
        if number in replies:
            answer = _own_answer(replies[number], call, request, number)
        positions.answer(call, request, len(plan.calls))
        plan.calls.append(
            Recorded(number, not step or step.thread == "side", call.exchange.url, request, answer)
        )
        if call.request.previous_response_id or call.request.server_conversation or request.position.form[1]:
            keeps_history.append(number)
    if not any(call.step for call in plan.calls):
        raise WittyError(
            f"{plan.session} holds no request that a model answered; record the run from its start"
        )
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


def _answer(call: Call, body: bytes, is_paced: bool) -> Answer:
    exchange = call.exchange
    left_out = {MARK, *_NOT_REPEATED, *(() if is_paced else _WAITING)}
    headers = tuple(
        (name, value)
        for name, value in exchange.response_headers
        if name not in left_out
        and name[:1] != ":"
        and "[REDACTED" not in value
        and value.isascii()
        and value.isprintable()
    )
    is_cut = call.reply.streamed and not call.reply.finished and call.reply.error is None
    answer = Answer(exchange.status, _with_type(headers, body), body, is_cut)
    if not is_paced:
        return answer
    ended_ns = exchange.ended_ns or exchange.started_ns
    first_ns = exchange.first_byte_ns or ended_ns
    return replace(
        answer, wait_seconds=(first_ns - exchange.started_ns) / 1e9, body_seconds=(ended_ns - first_ns) / 1e9
    )


def _own_answer(reply: OwnReply, call: Call, request: Request, step: int) -> Answer:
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
