"""Requests that do not simply add to the end of the history before.

A scratchpad, a flattened chat and a rendered state keep most lines of the prompt before, and a reordered history keeps
all its messages. What is new in such a request, less the reply that it holds, is read as the turn after that reply.
"""

from collections import Counter
from os.path import commonprefix

from witty_insight.lineage.fingerprint import Reading, text_in
from witty_insight.lineage.keys import Seek
from witty_insight.lineage.parents import Parent, took_key
from witty_insight.lineage.past import Past, agreement, may_share_session, same_setup
from witty_insight.lineage.phrases import PHRASE_LENGTH, first_phrase, phrases_of
from witty_insight.lineage.turns import Turn, echo_digest, spoken
from witty_insight.lineage.user_text import tagged_query, tool_results
from witty_insight.model.call import Call
from witty_insight.model.fingerprint import Fingerprint, Linked
from witty_insight.model.message import Content, Message, Text, digest, part_digest

REWRITTEN = ("rewritten", "same_task", "reordered")
"""The evidence of such a link."""
_TRIED, _KEPT_START, _LABEL = 8, 16, 40


def template_key(reading: Reading) -> int:
    """It is the same for all versions of one prompt, which keep their task or else their start."""
    call, text = reading.fingerprint, text_in(reading.opening)
    kept = tagged_query(text, reading.profile) or first_phrase(text)[:_KEPT_START]
    return digest("template", call.client, call.process, call.tools or call.system, kept)


def find_earlier_version(new: Linked, reading: Reading, past: Past) -> Parent | None:
    call, text, key = new.call, reading.prompt, template_key(reading)
    found = [
        other
        for other in past.offering(key, is_recent=True)
        if (other.call.acts or _is_quoted(other.call, text))
        and same_setup(new, other)
        and may_share_session(call, other.call)
    ]
    taken = {one.link.parent for one in past.offering(took_key(key), is_recent=True)} if found else set()
    free = [other for other in found if other.call.id not in taken and other.call.history != call.history]
    free.sort(key=lambda other: (agreement(call, other.call), _is_quoted(other.call, text)), reverse=True)
    for other in free[:_TRIED]:
        if evidence := _evidence(reading, past.reading(other.call.id)):
            return Parent(other, Seek(key, evidence))
    return None


def _is_quoted(call: Fingerprint, text: str) -> bool:
    phrases = (call.answer_start, *call.phrases, *(one.phrase for one in call.arguments))
    return any(phrase and phrase in text for phrase in phrases)


def _evidence(reading: Reading, earlier: Reading) -> str:
    now, before, reply = text_in(reading.opening), text_in(earlier.opening), earlier.call.reply.message
    answer = spoken([reply]).strip()
    task = tagged_query(now, reading.profile)
    has_same_task = bool(task) and task == tagged_query(before, reading.profile)
    lost = Counter(before.splitlines()) - Counter(now.splitlines())
    # The last line is often a cue, such as "Thought:", that the reply has now been added to.
    has_only_grown = len(now) > len(before) and all(line.strip() in now for line in lost)
    marks = [*phrases_of(answer), first_phrase(answer), *(call.name for call in reply.tool_calls)]
    tells_reply = any(mark and now.count(mark) > before.count(mark) for mark in marks)
    # A chat goes on with the reply. A program that asks for a better one says more before it quotes that.
    added = now[max(0, len(commonprefix([before, now])) - _LABEL) :][: 2 * _LABEL + PHRASE_LENGTH]  # noqa: RUF071
    goes_on = earlier.fingerprint.acts or any(mark and mark in added for mark in marks)
    if tells_reply and ((has_only_grown and goes_on) or has_same_task):
        return "rewritten"
    # A state replaces some lines, and need not tell of the reply. Then only an action leads to a next call.
    keeps_start = first_phrase(before) == first_phrase(now) and len(now.splitlines()) > len(
        before.splitlines()
    )
    return (
        "same_task" if earlier.fingerprint.acts and (has_same_task or (tells_reply and keeps_start)) else ""
    )


def find_reordered(new: Linked, reading: Reading, parent: Linked, past: Past) -> Parent | None:
    """`parent` gave the last reply in the history, which need not be the latest one."""
    is_behind = parent.call.replies + 1 < new.call.replies
    for other in past.finished if is_behind else [parent]:
        if other.link.root == parent.link.root and other.call.replies + 1 == new.call.replies:
            turn, last = _moved_turn(reading.call, past.reading(other.call.id).call), reading.last_turn
            # Otherwise it ends in the usual way, and has only gained something further up.
            if turn and (is_behind or not last.after or any(one not in turn.after for one in last.after)):
                return Parent(other, Seek(digest("reordered", other.call.id), "reordered"))
    return None


def _moved_turn(call: Call, parent: Call) -> Turn | None:
    def name(message: Message) -> tuple[object, ...]:
        return *message.digests, *(result.call_id for result in tool_results([message]))

    known, new = Counter(map(name, _messages(parent))), []
    for message in _messages(call):
        known[name(message)] -= 1
        new += [message] * (known[name(message)] < 0)
    said = [message for message in new if message.role == "assistant"]
    if +known or echo_digest(said) != echo_digest([parent.reply.message]):
        return None
    return Turn([parent.request.history] * len(said), said, [one for one in new if one.role != "assistant"])


def _messages(call: Call) -> list[Message]:
    return [message for _, message in call.request.history.backwards()][::-1]


def new_turn(call: Call, parent: Call) -> Turn:
    """The parent's reply, and after it the messages, or else the lines and files, that the parent did not have."""
    if call.request.history.replies and (moved := _moved_turn(call, parent)):
        return moved
    now, before = _messages(call), _messages(parent)
    known = Counter(line.strip() for line in text_in(before).splitlines())
    echoes = [line.strip() for line in spoken([parent.reply.message]).splitlines() if line.strip()]
    lines = []
    for line in text_in(now).splitlines():
        if known[line.strip()] > 0:
            known[line.strip()] -= 1
        elif echo := next((echo for echo in echoes if line.rstrip().endswith(echo)), None):
            echoes.remove(echo)
        else:
            lines.append(line)
    old = {one for message in before for one in message.digests}
    files = (part for message in now for part in message.parts if isinstance(part, Content))
    new_files = (part for part in files if not isinstance(part, Text) and part_digest(part) not in old)
    after = Message("user", (Text("\n".join(lines).strip()), *new_files))
    return Turn([parent.request.history], [parent.reply.message], [after])
