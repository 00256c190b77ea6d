"""Reads from a call the few things that linking needs."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from witty_insight.lineage.identity import identify
from witty_insight.lineage.keys import DISTINCT_TASK, TURNS_SEARCHED, offers, seeks
from witty_insight.lineage.labels import metadata_tags
from witty_insight.lineage.profile import Profile, first_value, holds, starts
from witty_insight.lineage.turns import client_calls, echo_digest, spoken, turns_backwards
from witty_insight.lineage.user_text import Said, closes_turn, has_appended_result, read_speech, tool_results
from witty_insight.model.call import Call
from witty_insight.model.exchange import header
from witty_insight.model.fingerprint import DISTINCT_TEXT, Ask, Fingerprint, Task, is_distinct
from witty_insight.model.message import Attachment, History, Message, Text, ToolResult, digest

EXCERPT_LENGTH = 200
# Texts that an agent makes from one template open alike for about this long.
_STEM_LENGTH = 20
_OUTPUT_SEARCHED = 4000
SYSTEM_TEXT, LAST_TURN_TEXT = 0, 1

_CODE = re.compile(r"<code>|```|^Action", re.MULTILINE)
_STRING = re.compile(r'"""(.+?)"""|"([^"\n]+)"|(?<!\w)\'([^\'\n]+)\'', re.DOTALL)


def squeezed(text: str) -> str:
    """Text as it is searched: agents re-indent what they quote."""
    return " ".join(text.split())


def excerpt(text: str) -> str:
    return squeezed(text.lstrip()[: 8 * EXCERPT_LENGTH])[:EXCERPT_LENGTH]


def fingerprint(call: Call, profile: Profile) -> Fingerprint:
    exchange, request, reply = call.exchange, call.request, call.reply
    turns = list(islice(turns_backwards(request.history), TURNS_SEARCHED))
    speech = read_speech(turns[0], profile)
    opening = read_speech(turns[-1], profile) if len(turns) > 1 else speech
    tools = request.tools + request.history.tools
    agent, version = identify(call, profile)
    answer = spoken([reply.message])
    process = exchange.process
    command = process.command if process else ()
    conversation = request.server_conversation or (reply.id if request.piece == "input" else "")
    is_compaction = request.compacts or first_value(profile.compaction, call)
    keeps_setup = request.previous_response_id and not request.system
    results = tool_results(turns[0].after)
    is_side = request.fills_cache or first_value(profile.side, call)
    own_session = first_value(profile.session, call)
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
        is_cut=call.is_cut,
        own_session=_in_run(own_session, call),
        own_parent_session=_in_run(first_value(profile.parent_session, call), call),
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
        first_input=request.history.first_part,
        replies=request.history.replies,
        last_input=request.history.last_part,
        shorter=tuple(_shorter(request.history, len(turns[0].after))),
        joins_midway=bool(request.previous_response_id or any(client_calls(turn.said) for turn in turns)),
        has_summary=any(said.kind == "summary" for said in speech + opening),
        has_results=bool(results)
        or any(said.kind == "result" for said in speech)
        or has_appended_result(turns[0], profile),
        was_interrupted=any(_is_interruption(result, profile) for result in results[-1:]),
        ends_in_acknowledgement=starts(profile.acknowledgements, spoken(turns[0].said)),
        asks=_asks(speech, command, profile),
        earlier_asks=_asks(read_speech(turns[1], profile), command, profile)
        if turns[1:] and not profile.knows_injections
        else (),
        ends_with_ask=bool(speech) and speech[-1].kind == "ask",
        lead=() if turns[-1].said else tuple(said.digest for said in opening[:3]),
        seeks=tuple(seeks(call, turns)),
        response_id=digest(reply.id) if reply.id else 0,
        reply=echo_digest([reply.message]),
        summarises=bool(reply.message.summaries),
        offers=tuple(offers(call)),
        tool_calls=len(client_calls([reply.message])),
        tool_names=tuple(tool.name for tool in client_calls([reply.message])),
        closes_turn=closes_turn(reply.message.tool_calls, profile),
        tasks=tuple(_tasks(reply.message)),
        answer=excerpt(answer),
        answer_end=_answer_end(answer),
        answer_digest=digest(answer.strip()) if answer.strip() else 0,
        server_conversation=digest("conversation", conversation) if conversation else 0,
        steers=request.steers,
        piece=request.piece,
        replay=exchange.replay.started_ns if exchange.replay else 0,
        tags=(*exchange.tags, *(process.tags if process else ())),
        metadata=metadata_tags(call, own_session),
    )


def _in_run(own_session: str, call: Call) -> str:
    """An agent that is told its session's id has the same one in a replay."""
    replay = call.exchange.replay
    return f"replay-{replay.started_ns}-{own_session}" if replay and own_session else own_session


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


def _asks(speech: list[Said], command: Sequence[str], profile: Profile) -> tuple[Ask, ...]:
    asks = []
    for said in speech:
        if said.kind in ("ask", "peer"):
            text = said.part.text if isinstance(said.part, Text) else ""
            start = excerpt(text)
            asks.append(
                Ask(
                    said.digest,
                    start,
                    said.message,
                    is_peer=said.kind == "peer",
                    stem=digest(re.sub(r"\d+", "0", start)[:_STEM_LENGTH]) if start else said.digest,
                    is_on_command_line=bool(start) and _is_on_command_line(text, command),
                    is_output=holds(profile.outputs, text[:_OUTPUT_SEARCHED]),
                )
            )
    return tuple(asks)


def _is_on_command_line(text: str, command: Sequence[str]) -> bool:
    """Either the text is some of the arguments, or it holds one that is a phrase."""
    phrases = (word.strip() for word in command[1:] if " " in word.strip() or not word.isascii())
    return f" {text.strip()} " in f" {' '.join(command[1:])} " or any(phrase in text for phrase in phrases)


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
