"""Splits a JSON request at its large values and at the elements of its arrays."""

import re
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Raw

from witty_insight.model.json_text import without_lone_surrogates
from witty_insight.model.pieces import HISTORY_KEYS, Chain, Hole, Piece, SplitBody
from witty_insight.store.recent import Known, Recent, history_start

# A smaller value costs less in the skeleton than in a row of its own.
SMALL_VALUE = 256
# Some formats wrap the request, as in {"request": {"contents": [...]}}.
WRAPPERS = frozenset({"request", "input", "response"})

Clean = Callable[[bytes], bytes]

_members = msgspec.json.Decoder(dict[str, Raw]).decode
_elements = msgspec.json.Decoder(list[Raw]).decode
_KEY = re.compile(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*"\s*:\s*')
_OBJECT_END = re.compile(rb"\s*\}")
_ARRAY_START = re.compile(rb"\[\s*")
_SEPARATOR = re.compile(rb"\s*,\s*")
_STAND_IN = b"{}"


class Splitter:
    """Remembers what it has seen, and gives the same objects for it again. So each piece is cleaned once."""

    def __init__(self, clean: Clean = bytes, clean_other: Clean = bytes) -> None:
        """`clean` gets stretches of JSON, and `clean_other` a body that could not be split."""
        self._clean, self._clean_other = clean, clean_other
        self._pieces: dict[bytes, Piece] = {}
        self._chains: dict[tuple[Chain | None, Piece], Chain] = {}
        self._recent = Recent()
        self.size = 0
        """Roughly the bytes that are held."""

    def split(self, body: bytes) -> SplitBody:
        """A body that is not one plain JSON object becomes a single piece."""
        start = history_start(body)
        shared = self._recent.take(body, start) if start else []
        for known in [shared, []] if shared else [[]]:
            # What is known is not read again: one element stands in for it.
            skipped = len(known[0].text) - len(_STAND_IN) if known else 0
            short = body[:start] + _STAND_IN + body[start + len(known[0].text) :] if known else body
            reading = _BodyScan(self, short, start, known[0] if known else None)
            with suppress(ValueError, RecursionError):
                split = reading.split()
                if known and not reading.ends:
                    continue
                ends = [(len(earlier.text), earlier.chain) for earlier in known[:0:-1]]
                ends += [(end + skipped - start, chain) for end, chain in reading.ends]
                self._recent.add(memoryview(body)[start:], ends, reading.separator)
                return split
        return SplitBody(b"", (Hole(0, (), Piece(self._clean_other(body))),))

    def piece(self, data: bytes) -> Piece:
        piece = self._pieces.get(data)
        if piece is None:
            piece = self._pieces[data] = Piece(self._clean(data))
            self.size += len(data) + 500
        return piece

    def extended(self, chain: Chain | None, element: bytes) -> Chain:
        key = (chain, self.piece(element))
        if key not in self._chains:
            self._chains[key] = Chain(*key)
            self.size += 500
        return self._chains[key]

    def skeleton(self, body: bytes, spans: list[tuple[Hole, int]]) -> SplitBody:
        kept, holes, done, length = [], [], 0, 0
        for hole, end in spans:
            kept.append(self._clean(body[done : hole.offset]))
            length += len(kept[-1])
            keys = tuple(msgspec.json.decode(self.piece(msgspec.json.encode(hole.keys)).data))
            holes.append(hole._replace(offset=length, keys=keys))
            done = end
        return SplitBody(b"".join([*kept, self._clean(body[done:])]), tuple(holes))


class _BodyScan:
    """Of one body. `known` is what the first element of the array at `history_at` stands for."""

    def __init__(self, splitter: Splitter, body: bytes, history_at: int, known: Known | None) -> None:
        self._splitter, self._body, self._history_at, self._known = splitter, body, history_at, known
        self.ends: list[tuple[int, Chain]] = []
        """Of that array's elements, if there is such an array."""
        self.separator = b""

    def split(self) -> SplitBody:
        body = self._body
        try:
            spans = self._split_object(body, 0, len(body), ())
        except msgspec.DecodeError:
            spans = self._split_object(without_lone_surrogates(body), 0, len(body), ())
        return self._splitter.skeleton(body, spans)

    def _split_object(
        self, readable: bytes, start: int, end: int, keys: tuple[str, ...]
    ) -> list[tuple[Hole, int]]:
        """Holes at their offsets in the body, each with its end. `readable` has the same offsets."""
        spans: list[tuple[Hole, int]] = []
        body, at = self._body, start
        for key, value in _members(memoryview(readable)[start:end]).items():
            found = _KEY.match(readable, at)
            if found is None or not readable.startswith(value, found.end()):
                raise ValueError("a key is repeated")
            begin = found.end()
            at = begin + len(value)
            is_small = len(value) < SMALL_VALUE and not (self._known and begin < self._history_at < at)
            if is_small and key not in HISTORY_KEYS:
                continue
            opener = body[begin : begin + 1]
            if opener == b"{" and key in WRAPPERS and not keys:
                spans += self._split_object(readable, begin, at, (key,))
            elif opener == b"[" and (span := self._split_array(begin, value, (*keys, key))):
                spans.append(span)
            elif not is_small:
                spans.append((Hole(begin, (*keys, key), self._splitter.piece(body[begin:at])), at))
        if at > start and not _OBJECT_END.match(readable, at):
            raise ValueError("a key is repeated")
        return spans

    def _split_array(self, begin: int, array: Raw, keys: tuple[str, ...]) -> tuple[Hole, int] | None:
        """None for an array that is empty, or whose elements are not evenly spaced."""
        opening = _ARRAY_START.match(self._body, begin)
        assert opening is not None
        at = opening.end()
        known = self._known if at == self._history_at else None
        chain: Chain | None = None
        separator = known.separator if known and known.chain.previous else b""
        ends = []
        for element in _elements(array):
            if chain is not None:
                gap = _SEPARATOR.match(self._body, at)
                if gap is None or (separator and gap[0] != separator):
                    return None
                separator, at = gap[0], gap.end()
            end = at + len(element)
            chain = known.chain if known and not chain else self._splitter.extended(chain, self._body[at:end])
            ends.append((at := end, chain))
        if opening.end() == self._history_at:
            self.ends, self.separator = ends, separator
        return (Hole(opening.end(), keys, chain, separator), at) if chain else None
