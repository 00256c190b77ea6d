"""Asks where the new text of a request came from, and makes an edge to each call that gave some of it.

task            Its prompt is an argument of the other's tool call.
ran_code        It brings the result of the model's code, which gave the other its task.
heard           It quotes the other's reply.
overheard       It tells of the other's tool call, among other things.
wraps_query     It has the other's query inside words of its own.
wrapped_query   The other has its query inside words of its own.
same_query      Both were asked the very same.
"""

import re
from collections.abc import Iterator
from itertools import product

from witty_insight.lineage.fingerprint import Reading
from witty_insight.lineage.parents import session_key
from witty_insight.lineage.past import (
    NEIGHBOURS,
    Past,
    agreement,
    circles,
    is_other_run,
    may_share_session,
    same_setup,
)
from witty_insight.lineage.phrases import DISTINCT_QUERY, first_phrase, is_distinct, is_sentence, stands_in
from witty_insight.lineage.timing import ALONGSIDE_NS, AT_ONCE_NS, TIME_TO_TYPE_NS, gap_ns
from witty_insight.model.fingerprint import Argument, Edge, EdgeKind, Linked
from witty_insight.model.message import digest

QUERY_EDGES = ("wraps_query", "wrapped_query", "same_query")


def source_offers(new: Linked, past: Past) -> Iterator[int]:
    call, link = new
    yield from (_argument_key(one.digest) for one in call.arguments if is_sentence(one.phrase))
    if call.is_asked:
        yield from (digest(_sort_of(new), circle) for circle in circles(call))
    for edge in link.edges:
        if edge.kind == "task":
            yield _worker_key(edge.target, edge.tool)
        elif edge.kind in QUERY_EDGES:
            yield from (_pair_key(new, past.seen[edge.target]), _pair_key(past.seen[edge.target], new))


def _argument_key(text: int) -> int:
    return digest("argument", text)


def _worker_key(id: str, tool: int | None) -> int:
    return digest("works for", id, str(tool))


def _pair_key(one: Linked, other: Linked) -> int:
    """Says that a call has shared its query with one of the other's kind."""
    return digest("paired", one.call.id, *other.setup, other.call.output_form)


def _is_agent(one: Linked) -> bool:
    return bool(one.link.tools or one.link.parent) and not one.call.declared


def _sort_of(one: Linked) -> str:
    """Calls of one sort do not serve each other, so runs of one prompt never have to look at each other."""
    return f"asked {_is_agent(one)} {bool(one.call.sounds_like or one.call.declared)}"


def find_task(new: Linked, text: str, parent: Linked | None, past: Past) -> Edge | None:
    call = new.call
    asked = {ask.digest for ask in call.asks}
    if parent and not call.own_subagent and not parent.link.is_delegated:
        givers = [parent]
    else:
        givers = [one for key in asked for one in past.offering(_argument_key(key), is_recent=True)]
        givers += past.finished + past.offering(digest("gave arguments"), NEIGHBOURS, is_recent=True)
    if call.own_subagent or call.own_parent_session:
        givers += past.offering(session_key(call.own_parent_session or call.own_session), NEIGHBOURS)
    matches = [
        (other, argument)
        for other in {one.call.id: one for one in givers}.values()
        for argument in other.call.arguments
        if (argument.digest in asked or (argument.phrase in text and _is_whole_task(argument.phrase, text)))
        and (may_share_session(call, other.call) or _is_awaited_task(argument, asked, other, past))
        and (not parent or other.call.position >= parent.call.position)
        and _may_delegate(new, other, argument, past)
    ]

    def fit(match: tuple[Linked, Argument]) -> tuple[object, ...]:
        other, argument = match
        is_free = not past.offering(_worker_key(other.call.id, argument.tool), 1)
        likeness = argument.digest in asked, agreement(call, other.call), other.call.process == call.process
        return (
            may_share_session(call, other.call),
            likeness,
            is_free,
            past.is_waiting(other),
            len(argument.phrase),
            other.call.position,
        )

    if not matches:
        return None
    other, argument = max(matches, key=fit)
    # A model may only have suggested its code. Whether that ran shows when its result comes.
    return Edge("task", other.call.id, argument.tool, joins=argument.tool is not None or other.call.acts)


def find_code_workers(parent: Linked, past: Past) -> list[Edge]:
    has_code = any(one.tool is None for one in parent.call.arguments)
    workers = past.offering(_worker_key(parent.call.id, None)) if has_code else []
    return [Edge("ran_code", worker.call.id) for worker in workers]


def _is_awaited_task(argument: Argument, asked: set[int], giver: Linked, past: Past) -> bool:
    """A sub-agent may have an id of its own that does not name its parent."""
    is_own_wording = not any(argument.phrase in query for query in giver.link.query)
    return argument.digest in asked and is_own_wording and past.is_waiting(giver)


def _is_whole_task(phrase: str, text: str) -> bool:
    return is_sentence(phrase) and stands_in(phrase, text)


def _may_delegate(new: Linked, other: Linked, argument: Argument, past: Past) -> bool:
    call = new.call
    if call.own_subagent or call.own_parent_session or other.call.id == new.link.parent:
        return True
    if is_sentence(argument.phrase) and not any(argument.phrase in query for query in other.link.query):
        is_exact = any(ask.digest == argument.digest for ask in call.asks)
        return is_exact or past.is_waiting(other)
    # These are no words of the model's own, so a second run of the query has them too.
    is_at_hand = gap_ns(call, other.call) < TIME_TO_TYPE_NS or (
        call.process and call.process == other.call.process
    )
    is_alone = not is_other_run(call, other) and not past.offering(
        _worker_key(other.call.id, argument.tool), 1
    )
    return bool(is_at_hand) and is_alone and not same_setup(new, other) and past.is_waiting(other)


def find_heard(new: Linked, text: str, past: Past) -> dict[Edge, list[str]]:
    """Each edge comes with the words that show it. Of calls that said the same, the likeliest is taken."""
    call = new.call
    found: dict[int, tuple[Linked, list[str]]] = {}
    for other in sorted(past.finished, key=lambda other: agreement(call, other.call), reverse=True):
        said = other.call
        words = [phrase for phrase in said.phrases if phrase in text]
        if not words and not same_setup(new, other) and has_query_of(text, other):
            # A short reply, or the name of a tool, proves something only beside the query that it answers.
            told = (
                [said.tool_names[-1], *(one.phrase for one in said.arguments[-1:])]
                if said.tool_names
                else [said.answer_start]
            )
            is_told = all(
                _is_word_in(one, text) and not any(one in query for query in other.link.query)
                for one in told[:1]
            )
            words = told[:1] if is_told and all(one in text for one in told) else []
        if words and other.call.id != new.link.parent and _may_hear(new, text, other):
            found.setdefault(said.reply, (other, words))
    return {
        Edge("overheard" if other.call.tool_names else "heard", other.call.id): words
        for other, words in _of_one_run(list(found.values()))
    }


def _is_word_in(word: str, text: str) -> bool:
    return bool(
        word and word in text and re.search(rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])", text)
    )


def _may_hear(new: Linked, text: str, other: Linked) -> bool:
    call = new.call
    is_own_past = other.link.root == new.link.root and new.link.extends_parent and same_setup(new, other)
    if is_own_past and new.link.evidence != "prefix":
        return False
    if is_other_run(call, other):
        # Each stage of a pipeline may have marks of its own.
        return not same_setup(new, other) and has_query_of(text, other)
    return may_share_session(call, other.call)


def has_query_of(text: str, other: Linked) -> bool:
    return any(first_phrase(query) in text for query in other.link.query)


def _of_one_run(found: list[tuple[Linked, list[str]]]) -> list[tuple[Linked, list[str]]]:
    """A judge that is shown several runs does not make them one."""
    for (one, _), (other, _) in product(found, repeat=2):
        is_twin = (
            one.link.parent and one.link.root != other.link.root and one.link.opening == other.link.opening
        )
        if same_setup(one, other) and (
            is_other_run(one.call, other) or (is_twin and one.link.is_one_of_many)
        ):
            return []
    return found


def find_same_query(new: Linked, reading: Reading, text: str, past: Past) -> Edge | None:
    """A call of another kind that was given the same query: an agent, and its title or its router."""
    call, found = new.call, list[Linked]()
    for is_agent, is_chore in product((True, False), repeat=2):
        sort = f"asked {is_agent} {is_chore}"
        if sort != _sort_of(new) and not (new.link.parent and _is_agent(new) and is_agent):
            found += (other for other in past.around(sort) if _may_serve(new, other))
    found.sort(key=lambda other: (-agreement(call, other.call), gap_ns(call, other.call)))
    for other in found:
        kind = _how_shared(new, text, other, past)
        if kind and not past.offering(_pair_key(other, new), 1):
            return Edge(kind, other.call.id)
    return None


def _may_serve(new: Linked, other: Linked) -> bool:
    call, earlier = new.call, other.call
    if (
        new.setup == other.setup
        or is_other_run(call, other)
        or (not call.process and call.client != earlier.client)
    ):
        return False
    if not (may_share_session(call, earlier) or call.declared or earlier.declared):
        return False
    if _is_agent(new) and _is_agent(other):
        return gap_ns(call, earlier) < AT_ONCE_NS and not same_setup(new, other)
    return gap_ns(call, earlier) <= ALONGSIDE_NS or bool(call.sounds_like and not _is_agent(new))


def _how_shared(new: Linked, text: str, other: Linked, past: Past) -> EdgeKind | None:
    if {ask.digest for ask in new.call.asks} & {
        ask.digest for ask in other.call.asks[-1 if other.link.tools else 0 :]
    }:
        return "same_query"
    is_beside = gap_ns(new.call, other.call) < TIME_TO_TYPE_NS
    if _holds_ask(text, other, is_beside):
        return "wraps_query"
    is_wrapped = not other.link.parent and _holds_ask(past.reading(other.call.id).prompt, new, is_beside)
    return "wrapped_query" if is_wrapped else None


def _holds_ask(text: str, asker: Linked, is_beside: bool) -> bool:
    """A very short query counts only at the same moment, and where it stands by itself."""
    phrases = (first_phrase(ask.excerpt) for ask in asker.call.asks)
    return any(
        phrase in text if is_distinct(phrase, DISTINCT_QUERY) else is_beside and stands_in(phrase, text)
        for phrase in phrases
    )
