"""Decides which of the new texts in the user's role are the user's words, and which are a tool's result."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from witty_insight.lineage.hindsight import Hindsight
from witty_insight.lineage.rewritten import REWRITTEN
from witty_insight.lineage.threads import Verdict
from witty_insight.lineage.timing import AT_ONCE_NS, TIME_TO_TYPE_NS, gap_ns
from witty_insight.model.fingerprint import Ask, Linked

_TYPED_IN_MID_TURN = "Words that came with a tool's result were taken for the user's, but may be the agent's."
_NUDGE = "Words that came with a tool's result were taken for the agent's, by their timing or their wording."
_RESULT_BY_WORDING = "A message was taken for a tool's result by its wording, and because it came so soon."
_TOO_SOON = "Words that came sooner than a person can type were taken for the agent's."
_LAST_OF_SEVERAL = "Several messages could be the query, and the last was taken."


class Surroundings(NamedTuple):
    verdict: Verdict
    parent: Linked | None
    previous: Linked | None
    """The conversation's latest call."""
    attempt: Linked | None
    """An earlier call with the same parent."""
    asked: set[int]
    """All that the conversation was asked before."""


class Speech:
    """Of one call."""

    def __init__(self, new: Linked, around: Surroundings, hindsight: Hindsight) -> None:
        self._new, self._around, self._knows = new, around, hindsight.knows
        sources = [around.parent, around.previous, *(other for _, other in hindsight.edges(new, "heard"))]
        gaps = [gap_ns(new.call, other.call) for other in sources if other]
        self._gap = min(gaps, default=TIME_TO_TYPE_NS)
        self.doubts: list[str] = []
        self.results: list[Ask] = []
        self.queries = self._queries()

    def _queries(self) -> list[Ask]:
        (call, link), (verdict, parent, previous, attempt, _) = self._new, self._around
        asks = [ask for ask in self._new.call.asks if verdict.thread != "main" or not ask.is_peer]
        if call.is_cut and (attempt or (previous and not parent)):
            # What is left of a cut request ends somewhere in its old history.
            return []
        self.results = [ask for ask in asks if self._is_result(ask)]
        asks = [ask for ask in asks if ask not in self.results]
        if parent and parent.call.writes_action:
            # The model is waiting for a result, so a query that comes again is only a reminder.
            asks = [ask for ask in asks if ask.digest not in self._around.asked]
        if attempt:
            asks = _without(asks, Counter(ask.digest for ask in attempt.call.asks))
        if (
            asks
            and link.quoting
            and not link.retells_plan
            and not (verdict.thread == "subagent" and verdict.origin)
        ):
            asks = self._without_quotations(asks)
        if asks and previous and not attempt and (verdict.is_compacted or not parent):
            asks = self._after_restart(asks, previous)
        if asks and not call.knows_injections:
            asks = self._users_words(asks)
            self.doubts += [_LAST_OF_SEVERAL] * (len({ask.message for ask in asks}) > 1)
        if call.knows_injections and previous:
            return asks
        return [ask for ask in asks if ask.message == asks[-1].message]

    def _is_result(self, ask: Ask) -> bool:
        """A text is a result if the prompt taught a way to act, or if the pattern repeats."""
        call, parent = self._new.call, self._around.parent
        if call.knows_injections or call.has_results or ask.digest in self._new.link.quoting:
            return False
        if parent is None:
            return ask.reads_as_result and call.replies > 0 and call.is_taught
        if parent.call.tool_names and (ask.reads_as_result or self._new.link.evidence in REWRITTEN):
            return not parent.call.closes_turn
        if not ask.reads_as_result or self._around.verdict.origin:
            return False
        if call.is_taught or (parent.call.writes_action and self._recurs("stem", ask.stem)):
            return True
        is_quick = self._gap < TIME_TO_TYPE_NS and call.process == parent.call.process
        if is_quick and not self._recurs("stem", ask.stem):
            self.doubts[:] = [_RESULT_BY_WORDING]
        return is_quick

    def _recurs(self, kind: str, text: int) -> bool:
        return bool(self._knows("recurs", kind, self._new.link.root, text))

    def _without_quotations(self, asks: list[Ask]) -> list[Ask]:
        """A prompt that a program has made from other calls' words is no query, though a person may paste them too."""
        quoting, is_quick = self._new.link.quoting, self._gap < TIME_TO_TYPE_NS
        told = [ask for ask in asks if ask.digest in quoting]
        stems = {ask.stem for ask in told}
        last = max((at for at, ask in enumerate(asks) if ask.stem in stems), default=-1)
        rest = asks[last + 1 :]
        is_opening = self._around.parent is None or self._new.link.evidence == "hand_off"
        if is_opening and not self._around.verdict.is_compacted and is_quick:
            return []
        is_programs = is_quick or self._around.verdict.is_compacted or self._new.link.has_sources_query
        return rest or ([] if is_programs else told)

    def _after_restart(self, asks: list[Ask], previous: Linked) -> list[Ask]:
        """A compacted history may list old queries again. Only at rest can the user have said one anew."""
        call, is_at_rest = self._new.call, not (previous.call.acts or previous.call.failed)
        if previous.call.acts and self._around.verdict.is_compacted and not call.knows_injections:
            return []
        said_again = call.asks[-1] if is_at_rest and call.ends_with_ask else None
        return [ask for ask in asks if ask.digest not in self._around.asked or ask is said_again]

    def _users_words(self, asks: list[Ask]) -> list[Ask]:
        """For an agent whose own texts no profile lists."""
        call, root = self._new.call, self._new.link.root
        verdict, _, previous, attempt, _ = self._around
        is_same_run = previous is not None and previous.call.process == call.process and not verdict.origin
        if not is_same_run:
            asks = _preferring(asks, lambda ask: ask.is_on_command_line)
        elif self._is_mid_turn():
            return self._typed_during_tool(asks)
        elif self._gap < AT_ONCE_NS:
            if (
                attempt
                and previous is attempt
                and not (attempt.call.failed or attempt.call.cut_short)
                and self._is_feedback(attempt)
            ):
                return []
            asks = [ask for ask in asks if ask.is_on_command_line or not self._is_programs(ask)]
        while len(asks) > 1 and asks[-1].excerpt and any(ask.excerpt for ask in asks[:-1]):
            is_transient = asks[-1] == self._new.call.asks[-1] and self._knows("transient end", root)
            if not (is_transient or (self._recurs("text", asks[-1].digest) and not self._all_recur(asks))):
                break
            asks = asks[:-1]
        return asks

    def _all_recur(self, asks: list[Ask]) -> bool:
        return all(self._recurs("text", ask.digest) for ask in asks if ask.excerpt)

    def _is_feedback(self, attempt: Linked) -> bool:
        """The agent threw a reply away and at once asked again, saying what was wrong with it."""
        sent = [ask.digest for ask in attempt.call.asks]
        return [ask.digest for ask in self._new.call.asks][: len(sent)] == sent

    def _is_programs(self, ask: Ask) -> bool:
        """Only a script asks so soon, and a script's queries neither recur nor follow one from the command line."""
        root, first = self._new.link.root, self._around.previous
        if ask.reads_as_nudge or (first and first.link.is_commanded):
            self.doubts[:] = [_TOO_SOON]
            return True
        return self._recurs("text", ask.digest) and not self._knows("came slowly", "text", root, ask.digest)

    def _is_mid_turn(self) -> bool:
        """Whether it brings the results that the model is waiting for."""
        (call, link), waiting = self._new, self._around.parent
        if not (waiting and waiting.call.tool_names) or call.was_interrupted:
            return False
        if self._around.previous is not waiting and not self._around.attempt:
            return False
        has_file = not all(ask.excerpt for ask in call.asks)
        is_padded = link.parent_turn == 1 and call.ends_in_acknowledgement and has_file
        return is_padded or (call.has_results and not link.parent_turn)

    def _typed_during_tool(self, asks: list[Ask]) -> list[Ask]:
        root, parent = self._new.link.root, self._around.parent
        assert parent
        if not all(ask.excerpt for ask in asks) and not parent.call.closes_turn:
            return []
        is_habit = (
            not parent.call.closes_turn
            and self._knows("nudges", root)
            and not self._knows("bare results", root)
        )
        if is_habit and self._gap >= AT_ONCE_NS:
            return []
        is_transient = self._knows("transient end", root)
        own = [ask for ask in asks[: -1 if is_transient else None] if not self._is_template(ask)]
        if not own or parent.call.closes_turn:
            return own
        is_typed = self._gap >= TIME_TO_TYPE_NS and not all(ask.reads_as_nudge for ask in own)
        self.doubts[:] = [_TYPED_IN_MID_TURN if is_typed else _NUDGE]
        return own if is_typed else []

    def _is_template(self, ask: Ask) -> bool:
        root = self._new.link.root
        is_quick = self._gap < AT_ONCE_NS and not self._knows("came slowly", "stem", root, ask.stem)
        return self._recurs("text", ask.digest) or (is_quick and self._recurs("stem", ask.stem))


def _preferring(asks: list[Ask], is_likelier: Callable[[Ask], bool]) -> list[Ask]:
    """Narrows the choice only where words are left. An image or a file stays with the words of its message."""
    chosen = [ask for ask in asks if ask.excerpt and is_likelier(ask)]
    messages = {ask.message for ask in chosen}
    return [ask for ask in asks if ask in chosen or (not ask.excerpt and ask.message in messages)] or asks


def _without(asks: list[Ask], sent: Counter[int]) -> list[Ask]:
    kept = []
    for ask in asks:
        if sent[ask.digest]:
            sent[ask.digest] -= 1
        else:
            kept.append(ask)
    return kept
