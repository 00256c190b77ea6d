"""Compares texts line by line."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from io import BytesIO
from itertools import compress, count
from operator import ne
from typing import TypeVar

Block = tuple[int, int, int]
"""Lines that two texts share: where they begin in each, and how many they are."""
_Candidate = TypeVar("_Candidate")
# difflib takes time with the square of the length.
_MOST_PAIRS = 250_000


def lines_of(content: bytes) -> list[bytes]:
    """As git has them: only a line feed ends one."""
    return BytesIO(content).readlines()


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:8000]


def shared_blocks(old: list[bytes], new: list[bytes]) -> list[Block]:
    """In order. This is the patience method: lines that are unique in both part the texts into smaller problems."""
    blocks: list[Block] = []
    waiting = [(0, old, 0, new)]
    while waiting:
        old_at, old, new_at, new = waiting.pop()
        head = _common(old, new, min(len(old), len(new)))
        tail = _common(reversed(old), reversed(new), min(len(old), len(new)) - head)
        blocks += [(old_at, new_at, head), (old_at + len(old) - tail, new_at + len(new) - tail, tail)]
        old, new = old[head : len(old) - tail], new[head : len(new) - tail]
        old_at, new_at = old_at + head, new_at + head
        if not (old and new):
            continue
        if anchors := _anchors(old, new):
            # Each part but the first begins with an anchor.
            for (one, other), (end, other_end) in zip(
                [(0, 0), *anchors], [*anchors, (len(old), len(new))], strict=True
            ):
                waiting.append((old_at + one, old[one:end], new_at + other, new[other:other_end]))
        elif len(old) * len(new) <= _MOST_PAIRS:
            found = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
            blocks += [(old_at + one, new_at + other, size) for one, other, size in found]
    return sorted(block for block in blocks if block[2])


def differences(old: list[bytes], new: list[bytes]) -> Iterator[tuple[slice, slice]]:
    """The lines that were removed, each time with those that took their place."""
    old_done = new_done = 0
    for old_at, new_at, size in [*shared_blocks(old, new), (len(old), len(new), 0)]:
        if old_at > old_done or new_at > new_done:
            yield slice(old_done, old_at), slice(new_done, new_at)
        old_done, new_done = old_at + size, new_at + size


def most_alike(content: bytes, candidates: Iterable[tuple[_Candidate, bytes | None]]) -> _Candidate | None:
    """As for git, a file is another's earlier self if they share half their bytes."""
    best, best_share, own = None, 0.5, Counter(lines_of(content))
    for candidate, other in candidates if content else ():
        shared = sum(len(line) * times for line, times in (own & Counter(lines_of(other or b""))).items())
        if (share := shared / max(len(content), len(other or b""))) > best_share:
            best, best_share = candidate, share
    return best


def _common(old: Iterable[bytes], new: Iterable[bytes], most: int) -> int:
    return min(most, next(compress(count(), map(ne, old, new)), most))


def _anchors(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """The longest run of unique lines that has the same order in both."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: at for at, line in enumerate(new) if in_new[line] == 1 and in_old[line] == 1}
    ends: list[int] = []
    before: dict[int, tuple[int, int]] = {}
    for old_at, line in enumerate(old):
        if (new_at := places.get(line)) is not None:
            length = bisect_left(ends, new_at)
            before[new_at] = old_at, ends[length - 1] if length else -1
            ends[length : length + 1] = [new_at]
    anchors, new_at = [], ends[-1] if ends else -1
    while new_at >= 0:
        anchors.append((before[new_at][0], new_at))
        new_at = before[new_at][1]
    return anchors[::-1]
