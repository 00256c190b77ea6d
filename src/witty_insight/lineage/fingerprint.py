"""What linking needs to know of one call. It depends on no other call."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from witty_insight.lineage.identity import identify
from witty_insight.lineage.profile import Profile, compiled, first_value, holds, starts
from witty_insight.lineage.speech import Said, has_appended_result, read_speech, tool_results
from witty_insight.lineage.turns import Turn, client_calls, echo_digest, spoken, turns_backwards
from witty_insight.model.call import Call, Usage
from witty_insight.model.exchange import header
from witty_insight.model.message import Attachment, History, Message, Text, ToolResult, digest, part_digest

EXCERPT_LENGTH = 200
# A shorter text turns up in unrelated calls by chance.
DISTINCT_TEXT = 24
DISTINCT_TASK = 12
DISTINCT_ID = 16
# How many calls in a row can be missed before a history is no longer recognised.
TURNS_SEARCHED = 4
SYSTEM_TEXT, LAST_TURN_TEXT = 0, 1

_CODE = re.compile(r"<code>|```|^Action", re.MULTILINE)
_STRING = re.compile(r'"""(.+?)"""|"([^"\n]+)"|(?<!\w)\'([^\'\n]+)\'', re.DOTALL)


class Ask(Struct, frozen=True, array_like=True):
    digest: int
    excerpt: str
    message: int
    is_peer: bool = False


class Task(Struct, frozen=True, array_like=True):
    """An argument of a tool call, which could be the prompt of a sub-agent."""

    tool: int | None
    """None for a call that the model wrote as text."""
    digest: int
    excerpt: str


class Seek(Struct, frozen=True, array_like=True):
    """A key under which an earlier call would have offered the reply that this history holds."""

    key: int
    evidence: str
    turn: int = 0
    """How many later turns the history has."""
    before: int = 0
    """The digest of the history before that reply."""


class Fingerprint(Struct, frozen=True, kw_only=True, array_like=True):
    id: str
    started_ns: int
    ended_ns: int
    profile: str = ""
    agent: str
    agent_version: str
    client: int
    process: int = 0
    pid: int = 0
    process_started_ns: int = 0
    ancestors: tuple[int, ...] = ()
    host: int
    relays: bool = False
    model: str
    usage: Usage
    is_call: bool = True
    understood: bool = True
    failed: bool = False
    cut_short: bool = False
    """The response stopped early, and not for any loss of ours."""
    partial: bool = False

    own_session: str = ""
    own_parent_session: str = ""
    own_subagent: str = ""
    declared: Literal["", "side", "compaction"] = ""
    housekeeping: bool = False
    knows_injections: bool = False

    system: int
    """0 where the request leaves its system prompt, and perhaps its tools, to the response that it continues."""
    tools: int = 0
    history: int
    last_input: int
    shorter: tuple[int, ...] = ()
    """The digests of the history without its last few messages, back to the model's last word."""
    joins_midway: bool = False
    has_summary: bool = False
    has_results: bool = False
    was_interrupted: bool = False
    """Its last tool result says that the tool was stopped."""
    ends_in_acknowledgement: bool = False
    """Its last assistant turn is a bare "OK", which the agent may have written itself."""
    asks: tuple[Ask, ...] = ()
    earlier_asks: tuple[Ask, ...] = ()
    """Those before the last assistant turn."""
    ends_with_ask: bool = False
    lead: tuple[int, ...] = ()
    """The digests of the first texts of a short history, where a summary would be."""
    seeks: tuple[Seek, ...] = ()

    response_id: int = 0
    reply: int = 0
    summarises: bool = False
    """Its reply holds the provider's summary of the history."""
    offers: tuple[int, ...] = ()
    tool_calls: int = 0
    closes_turn: bool = False
    """It calls a tool that hands the turn back to the user."""
    tasks: tuple[Task, ...] = ()
    answer: str = ""
    answer_end: str = ""
    answer_digest: int = 0

    server_conversation: int = 0
    steers: bool = False
    piece: str = ""
    pieces: tuple[str, ...] = ()
    """The ids of the exchanges that were joined to it."""

    @property
    def lacks_reply(self) -> bool:
        return self.response_id != 0 and (self.partial or self.cut_short)

    @property
    def has_distinct_answer(self) -> bool:
        return is_distinct(self.answer, DISTINCT_TEXT)


def squeezed(text: str) -> str:
    """Text as it is searched: agents re-indent what they quote."""
    return " ".join(text.split())


def excerpt(text: str) -> str:
    return squeezed(text.lstrip()[: 8 * EXCERPT_LENGTH])[:EXCERPT_LENGTH]


def is_distinct(text: str, length: int) -> bool:
    """Counted in bytes, since a Chinese character says as much as a short word."""
    return len(text[:length].encode("utf-8", "replace")) >= length


def prefix_key(history: int) -> int:
    return digest("prefix", history)


def fingerprint(call: Call, profile: Profile) -> Fingerprint:
    exchange, request, reply = call.exchange, call.request, call.reply
    turns = list(islice(turns_backwards(request.history), TURNS_SEARCHED))
    speech = read_speech(turns[0], profile)
    opening = read_speech(turns[-1], profile) if len(turns) > 1 else speech
    tools = request.tools + request.history.tools
    agent, version = identify(call, profile)
    answer = spoken([reply.message])
    process = exchange.process
    conversation = request.server_conversation or (reply.id if request.piece == "input" else "")
    is_compaction = request.compacts or first_value(profile.compaction, call)
    keeps_setup = request.previous_response_id and not request.system
    results = tool_results(turns[0].after)
    is_side = request.fills_cache or first_value(profile.side, call)
    return Fingerprint(
        id=call.id,
        started_ns=exchange.started_ns,
        ended_ns=exchange.ended_ns or exchange.started_ns,
        profile=profile.name,
        agent=agent,
        agent_version=version,
        client=digest(profile.name or header(exchange.request_headers, "user-agent").removeprefix("Async")),
        process=digest("process", process.pid, process.started_ns) if process else 0,
        pid=process.pid if process else 0,
        process_started_ns=process.started_ns if process else 0,
        ancestors=tuple(digest("process", *ancestor) for ancestor in process.ancestors) if process else (),
        host=digest(exchange.url.partition("://")[2].partition("/")[0]),
        relays=exchange.relays,
        model=reply.model or request.model,
        usage=reply.usage,
        is_call=request.generates,
        understood=bool(call.dialect),
        failed=reply.error is not None,
        cut_short=not reply.finished and not exchange.losses and reply.error is None,
        partial=bool(exchange.losses or reply.problems),
        own_session=first_value(profile.session, call),
        own_parent_session=first_value(profile.parent_session, call),
        own_subagent=first_value(profile.subagent, call),
        declared="compaction" if is_compaction else "side" if is_side else "",
        housekeeping=bool(speech and first_value(profile.housekeeping, call)),
        knows_injections=profile.knows_injections,
        system=0
        if keeps_setup
        else digest(profile.system_prompt(request.system + request.history.preamble, stable=True)),
        tools=digest(*sorted(tool["function"]["name"] for tool in tools)) if tools else 0,
        history=digest(request.previous_response_id, request.history.digest)
        if request.previous_response_id
        else request.history.digest,
        last_input=request.history.last_part,
        shorter=tuple(_shorter(request.history, len(turns[0].after))),
        joins_midway=bool(request.previous_response_id or any(client_calls(turn.said) for turn in turns)),
        has_summary=any(said.kind == "summary" for said in speech + opening),
        has_results=bool(results)
        or any(said.kind == "result" for said in speech)
        or has_appended_result(turns[0], profile),
        was_interrupted=any(_is_interruption(result, profile) for result in results[-1:]),
        ends_in_acknowledgement=starts(profile.acknowledgements, spoken(turns[0].said)),
        asks=_asks(speech),
        earlier_asks=_asks(read_speech(turns[1], profile))
        if turns[1:] and not profile.knows_injections
        else (),
        ends_with_ask=bool(speech) and speech[-1].kind == "ask",
        lead=() if turns[-1].said else tuple(said.digest for said in opening[:3]),
        seeks=tuple(_seeks(call, turns)),
        response_id=digest(reply.id) if reply.id else 0,
        reply=echo_digest([reply.message]),
        summarises=bool(reply.message.summaries),
        offers=tuple(_offers(call)),
        tool_calls=len(client_calls([reply.message])),
        closes_turn=any(
            compiled(profile.closing_tools).fullmatch(tool.name) for tool in reply.message.tool_calls
        ),
        tasks=tuple(_tasks(reply.message)),
        answer=excerpt(answer),
        answer_end=_answer_end(answer),
        answer_digest=digest(answer.strip()) if answer.strip() else 0,
        server_conversation=digest("conversation", conversation) if conversation else 0,
        steers=request.steers,
        piece=request.piece,
    )


def prompt_texts(call: Call) -> dict[int, str]:
    """The texts of a request in which a quotation could be: those in the user's role by digest, and two more."""
    messages = [message for _, message in call.request.history.backwards() if message.role != "assistant"]
    texts = {
        part_hash: squeezed(part.text if isinstance(part, Text) else part.name)
        for message in messages
        for part, part_hash in zip(message.parts, message.digests, strict=True)
        if isinstance(part, Text | Attachment)
    }
    system = " ".join(message.text for message in call.request.system + call.request.history.preamble)
    last_turn = spoken(next(turns_backwards(call.request.history)).said)
    return {SYSTEM_TEXT: squeezed(system), LAST_TURN_TEXT: squeezed(last_turn), **texts}


def _is_interruption(result: ToolResult, profile: Profile) -> bool:
    return any(
        isinstance(part, Text) and holds(profile.interruptions, part.text) for part in result.content[:1]
    )


def _asks(speech: list[Said]) -> tuple[Ask, ...]:
    return tuple(
        Ask(
            said.digest,
            excerpt(said.part.text) if isinstance(said.part, Text) else "",
            said.message,
            said.kind == "peer",
        )
        for said in speech
        if said.kind in ("ask", "peer")
    )


def _answer_end(answer: str) -> str:
    """The last words before any closing tags."""
    words = [text.strip() for text in re.split(r"</?[\w-]+>", squeezed(answer[-4 * EXCERPT_LENGTH :]))]
    return next(
        (text[-EXCERPT_LENGTH // 2 :] for text in reversed(words) if is_distinct(text, DISTINCT_TEXT)), ""
    )


def _shorter(history: History, messages: int) -> Iterator[int]:
    for node, _ in islice(history.backwards(), 1, min(messages, 6)):
        if node.digest != history.digest:
            yield node.digest


def _reply_keys(before: History, said: Sequence[Message]) -> Iterator[tuple[int, str]]:
    """The keys of a reply, strongest first. Its call offers them, and a history that holds it seeks them."""
    echo = echo_digest(said)
    ids = [call.id for call in client_calls(said) if call.id]
    signatures = [signature for message in said for signature in message.signatures]
    if ids:
        yield digest("ids", echo, *ids), "tool_call_id"
    if signatures:
        yield digest("signature", echo, signatures[0]), "signature"
    if echo:
        yield digest("history", before.digest, echo), "history"
    if ids and len(ids[-1]) >= DISTINCT_ID and not ids[-1].startswith("functions."):
        yield digest("id", ids[-1]), "tool_call_id"
    if echo and before.last_part:
        yield digest("after", before.last_part, echo), "echo"
    if echo and is_distinct(spoken(said).strip(), DISTINCT_TEXT):
        yield digest("echo", echo), "echo"
    if before.digest:
        yield prefix_key(before.digest), "prefix"


def _offers(call: Call) -> Iterator[int]:
    if call.reply.id:
        yield digest("response", call.reply.id)
    if call.request.server_conversation and call.reply.error is None:
        yield digest("conversation", call.request.server_conversation)
    yield from map(part_digest, call.reply.message.summaries)
    if call.request.generates or call.request.piece == "reply":
        for message in (call.reply.message, *call.reply.alternatives):
            yield from (key for key, _ in _reply_keys(call.request.history, [message]))


def _seeks(call: Call, turns: list[Turn]) -> Iterator[Seek]:
    if call.request.previous_response_id:
        yield Seek(digest("response", call.request.previous_response_id), "response_id")
    if call.request.server_conversation:
        yield Seek(digest("conversation", call.request.server_conversation), "response_id")
    last, *earlier = turns
    # A run of assistant messages is usually one reply, but some agents append one reply to another.
    offsets = sorted({0, *range(len(last.said))[-3:]}) if last.said else []
    found = [
        Seek(key, evidence, 0, last.starts[offset].digest)
        for offset in offsets
        for key, evidence in _reply_keys(last.starts[offset], last.said[offset:])
        if offset == 0 or evidence in ("history", "prefix") or (evidence == "echo" and offset == offsets[-1])
    ]
    yield from (seek for seek in found if seek.evidence != "prefix")
    for message in (*last.said, *last.after):
        yield from (Seek(part_digest(summary), "summary") for summary in message.summaries)
    yield from (seek for seek in reversed(found) if seek.evidence == "prefix")
    for depth, turn in enumerate(earlier, 1):
        if turn.said:
            keys = _reply_keys(turn.starts[0], turn.said)
            strong = (
                (key, evidence) for key, evidence in keys if evidence in ("tool_call_id", "history", "prefix")
            )
            yield from (
                Seek(key, evidence, depth, turn.starts[0].digest) for key, evidence in islice(strong, 2)
            )


def _tasks(reply: Message) -> Iterator[Task]:
    for index, call in enumerate(reply.tool_calls):
        for text in sorted(set(_strings(call.arguments)), key=lambda text: (-len(text), text))[:4]:
            if text:
                yield Task(index, digest(text), excerpt(text))
    if not reply.tool_calls and (code := _CODE.search(reply.text)):
        literals = {
            found[found.lastindex or 0].strip() for found in _STRING.finditer(reply.text, code.start())
        }
        for text in sorted(literals, key=lambda text: (-len(text), text))[:4]:
            # What follows an escape reads differently once the code has run.
            if is_distinct(start := text.partition("\\")[0], DISTINCT_TASK):
                yield Task(None, digest(text), excerpt(start))


def _strings(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, dict | list) and depth < 4:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item, depth + 1)
