"""How one request differs from another, apart from the text that varies between any two runs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher, unified_diff
from functools import cache
from itertools import chain, takewhile, zip_longest
from typing import NamedTuple, Self

from witty_insight.comparing.inputs import ComparedTurn, Input, Item
from witty_insight.comparing.renaming import Renaming
from witty_insight.lineage.profile import Profile, current_profiles

_VARIES = "‹varies›"
_DIFF_LINES, _LINE_LENGTH = 200, 200
_DAY = 24 * 3600
_CLAUSE_END = re.compile(r"(?<=[.;,] )|(?<=\\n)|(?<=,)(?=[\"{\[])|(?<=[。，])")
_NUMBER = re.compile(r"(?<![\w.])\d{2,7}(?![\w.])")
_NOTHING = Item("message", "", "")


class Difference(NamedTuple):
    what: str
    """Such as "the system prompt" or "the result of read"."""
    old: str
    new: str
    """Empty if the new request lacks it. In both texts, what may vary is masked."""
    kind: str = "setup"
    """That of its `Item`, if it is in the history."""
    turn: int = 0
    """The number of its turn in the old request."""

    def diff(self) -> list[str]:
        """The lines of a unified diff. A long line is compared clause by clause."""
        old, new = (list(_short_lines(text)) for text in (self.old, self.new))
        lines = list(unified_diff(old, new, lineterm="", n=1))[2:] or ["(only in its line endings)"]
        shown = [_excerpt(line, lines[:_DIFF_LINES]) for line in lines[:_DIFF_LINES]]
        return shown + [f"… and {len(lines) - _DIFF_LINES:,} more lines"] * (len(lines) > _DIFF_LINES)


class Comparer:
    """For the requests of two runs. It remembers what it has compared, so a request costs what is new in it."""

    def __init__(
        self,
        varying: Iterable[str],
        result_noise: Iterable[str] = (),
        renaming: Renaming | None = None,
        times: Iterable[float] = (),
    ) -> None:
        """Text that matches `varying` may differ anywhere, and `result_noise` may come and go in a tool's result.

        `renaming` has the folders and ids of the old run with their names in the new one, and may still grow.
        `times` are those of both runs' calls, in seconds since 1970.
        """
        self._varying = [re.compile(pattern) for pattern in dict.fromkeys(varying)]
        self._noise = [re.compile(pattern) for pattern in result_noise]
        self._renaming = Renaming() if renaming is None else renaming
        self._times = {round(time, -3) for time in times}
        self._masked = cache(self._mask)
        self._of_turns: dict[tuple[ComparedTurn, ComparedTurn], list[Difference]] = {}

    @classmethod
    def of_agent(
        cls, profile: Profile, renaming: Renaming, times: Iterable[float], ignored: Iterable[str] = ()
    ) -> Self:
        varying = (*ignored, *profile.varying, *current_profiles().default.varying)
        return cls(varying, profile.result_noise, renaming, times)

    def differences(self, old: Input, new: Input) -> list[Difference]:
        return [*self.of_history(old.turns, new.turns), *chain(*self.of_setup(old, new).values())]

    def of_setup(self, old: Input, new: Input) -> dict[str, list[Difference]]:
        return {
            "system_prompt": list(self.of_texts("the system prompt", old.system, new.system)),
            "tool_definitions": list(self._of_named("the tool", old.tools, new.tools)),
            "settings": list(self._of_named("the setting", old.settings, new.settings)),
            # The date in a model's name is no clock reading.
            "model": [Difference("the model", old.model, new.model)] * (old.model != new.model),
        }

    def key(self, text: str, kind: str) -> str:
        """It is equal for nearly all texts that do not differ, and so serves to line them up."""
        return self._masked(self._renaming.apply(text), kind)

    def renamed(self, old: Input, new: Input) -> dict[str, str]:
        """The ids in the last turn and the system prompt of the old request, with those in their places in the new.

        An id is what the group `id` of a varying pattern matches. A number in a result may be a process's.
        """
        pairs = [(one.text, other.text, one.kind) for one, other in _paired(old.turns.items, new.turns.items)]
        return self.renamed_in([*pairs, (old.system, new.system, "setup")])

    def renamed_in(self, pairs: Iterable[tuple[str, str, str]]) -> dict[str, str]:
        """Takes old texts, each with the new one and their kind."""
        names: dict[str, str] = {}
        for text, new_text, kind in pairs:
            if text == new_text or kind == "reply":
                continue
            for pattern in (*self._varying, *[_NUMBER] * (kind == "result")):
                ids, new_ids = (_ids(pattern, one) for one in (text, new_text))
                if len(ids) == len(new_ids):
                    names = {
                        id: new_id for id, new_id in zip(ids, new_ids, strict=True) if id not in new_ids
                    } | names
        return names

    def of_history(self, old: ComparedTurn, new: ComparedTurn) -> list[Difference]:
        if old.number != new.number:
            return list(self._of_items([*old.backwards()][::-1], [*new.backwards()][::-1]))
        found: list[Difference] = []
        unseen = []
        for pair in zip(old.backwards(), new.backwards(), strict=True):
            if pair in self._of_turns:
                found = self._of_turns[pair]
                break
            unseen.append(pair)
        for one, other in reversed(unseen):
            found = self._of_turns[one, other] = [*found, *self._of_items([one], [other])]
        return found

    def _of_items(self, old: Sequence[ComparedTurn], new: Sequence[ComparedTurn]) -> Iterator[Difference]:
        """Items are lined up first, so that one which was dropped or added is a single difference."""
        olds, news = ([item for turn in turns for item in turn.items] for turns in (old, new))
        if olds == news:
            return
        numbers = [turn.number for turn in old for _ in turn.items] or [old[0].number]
        keys, new_keys = (
            [(one.label, self._masked(one.text, one.kind)) for one in items] for items in (olds, news)
        )
        for how, begin, end, new_begin, new_end in SequenceMatcher(None, keys, new_keys).get_opcodes():
            at = begin - 1
            for one, other in _paired(olds[begin:end], news[new_begin:new_end]) if how != "equal" else ():
                at += one is not _NOTHING
                named = other if one is _NOTHING else one
                texts = (item.text or "(empty)" * bool(item.label) for item in (one, other))
                for found in self.of_texts(named.label, next(texts), next(texts), named.kind):
                    yield found._replace(turn=numbers[max(at, 0)])

    def _of_named(self, what: str, old: dict[str, str], new: dict[str, str]) -> Iterator[Difference]:
        for name in sorted(old.keys() | new.keys()) if old != new else ():
            texts = (f"{name}: {values[name]}" if name in values else "" for values in (old, new))
            yield from self.of_texts(f"{what} {name}", next(texts), next(texts))

    def of_texts(self, what: str, old: str, new: str, kind: str = "setup") -> Iterator[Difference]:
        if old == new or self._masked(old, kind) == self._masked(new, kind):
            return
        # The new text is renamed too, since a file may hold the old name in both runs.
        expected, given = (self._masked(self._renaming.apply(text), kind) for text in (old, new))
        as_it_is = self._masked(new, kind)
        if (
            expected not in (given, as_it_is)
            and self._masked(self._renaming.apply(old, is_loose=True), kind) != as_it_is
        ):
            yield Difference(what, expected, given, kind)

    def _mask(self, text: str, kind: str) -> str:
        for pattern in self._noise if kind == "result" else ():
            text = pattern.sub("", text)
        for pattern in self._varying:
            text = pattern.sub(self._if_recent if "seconds" in pattern.groupindex else _VARIES, text)
        return text.strip()

    def _if_recent(self, found: re.Match[str]) -> str:
        """A number is a time only if it is near that of a call."""
        seconds = found["seconds"] or ""
        is_time = seconds.isdecimal() and any(abs(float(seconds) - time) < _DAY for time in self._times)
        return _VARIES if is_time else found[0]


def likeness(old: Input, new: Input) -> float:
    """From 0 to 3: the shares of words that the last turn and the system prompt keep, and of the rest that is equal."""
    last, new_last = ("\n".join(item.text for item in one.turns.items) for one in (old, new))
    rest = (old.tools == new.tools) + (old.model == new.model) + (old.settings == new.settings)
    return _shared(last, new_last) + _shared(old.system, new.system) + rest / 3


def _paired(olds: Sequence[Item], news: Sequence[Item]) -> Iterator[tuple[Item, Item]]:
    """Pairs items of one label in their order. One that has no partner gets an empty one."""
    for _, begin, end, new_begin, new_end in SequenceMatcher(
        None, [item.label for item in olds], [item.label for item in news], autojunk=False
    ).get_opcodes():
        for old, new in zip_longest(olds[begin:end], news[new_begin:new_end], fillvalue=_NOTHING):
            yield from [(old, new)] if old.label == new.label else [(old, _NOTHING), (_NOTHING, new)]


def _ids(pattern: re.Pattern[str], text: str) -> list[str]:
    if pattern is _NUMBER:
        return pattern.findall(text)
    return (
        [found["id"] for found in pattern.finditer(text) if found["id"]] if "id" in pattern.groupindex else []
    )


def _shared(one: str, other: str) -> float:
    if one == other:
        return 1
    words, others = set(one.split()), set(other.split())
    return len(words & others) / (len(words | others) + 1)


def _short_lines(text: str) -> Iterator[str]:
    for line in text.splitlines():
        yield from filter(None, _CLAUSE_END.split(line)) if len(line) > _LINE_LENGTH else [line]


def _excerpt(line: str, lines: Sequence[str]) -> str:
    """A line that is still too long is shown from just before the place where it differs."""
    if len(line) <= _LINE_LENGTH:
        return line
    others = (other[1:] for other in lines if {other[0], line[0]} == {"-", "+"})
    same = (sum(takewhile(bool, map(str.__eq__, line[1:], other))) for other in others)
    start = max(0, max(same, default=0) - _LINE_LENGTH // 2)
    rest = line[1 + start :]
    return line[0] + "…" * bool(start) + rest[:_LINE_LENGTH] + "…" * (len(rest) > _LINE_LENGTH)
