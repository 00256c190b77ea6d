"""A request body as pieces, so that what an agent sends again is stored and read only once."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from witty_insight.model.json_text import Json, as_dict, loads, loads_start

HISTORY_KEYS = frozenset({"messages", "input", "contents"})


class Piece:
    """One JSON value of a request. All requests that hold it share this object, so it is parsed only once."""

    __slots__ = ("data", "memo", "row")

    def __init__(self, data: bytes, row: int | None = None) -> None:
        self.data = data
        self.row = row
        self.memo: dict[object, Any] = {}

    def json(self) -> Any:
        if loads not in self.memo:
            self.memo[loads] = loads(self.data)
        return self.memo[loads]


class Chain:
    """A JSON array as a linked list: its last element, and the array before it. Arrays share their common start."""

    __slots__ = ("length", "memo", "piece", "previous", "row")

    def __init__(self, previous: "Chain | None", piece: Piece, row: int | None = None) -> None:
        self.previous = previous
        self.length: int = previous.length + 1 if previous else 1
        self.piece = piece
        self.row = row
        self.memo: dict[object, Any] = {}

    def backwards(self) -> Iterator["Chain"]:
        node: Chain | None = self
        while node is not None:
            yield node
            node = node.previous

    def pieces(self) -> list[Piece]:
        return [node.piece for node in self.backwards()][::-1]


class Hole(NamedTuple):
    """A part of the body that is kept apart: a value, or the elements of an array."""

    offset: int
    keys: tuple[str, ...]
    """The keys that lead to it in the JSON. There are none if it is a whole body that could not be split."""
    content: Piece | Chain
    separator: bytes = b""


class SplitBody(NamedTuple):
    skeleton: bytes
    """The body without its holes."""
    holes: tuple[Hole, ...]

    def join(self) -> bytes:
        """The body, byte for byte."""
        return self._filled([_bytes_of(hole) for hole in self.holes])

    def fields(self) -> tuple[Json, bool]:
        """Returns the body as JSON, in which a history stays a Chain, and whether all of it could be read."""
        if not self.skeleton:
            data = self.join()
            try:
                return as_dict(loads(data)), True
            except ValueError:
                return as_dict(loads_start(data)), False
        fields: Json = loads(self._filled([b"0"] * len(self.holes)))
        for hole in self.holes:
            *outer, key = hole.keys
            parent = fields
            for name in outer:
                parent = parent[name]
            if isinstance(hole.content, Piece):
                parent[key] = hole.content.json()
            elif key in HISTORY_KEYS:
                parent[key] = hole.content
            else:
                parent[key] = [piece.json() for piece in hole.content.pieces()]
        return fields, True

    def _filled(self, fillings: list[bytes]) -> bytes:
        parts, done = [], 0
        for hole, filling in zip(self.holes, fillings, strict=True):
            parts += [self.skeleton[done : hole.offset], filling]
            done = hole.offset
        return b"".join([*parts, self.skeleton[done:]])


def _bytes_of(hole: Hole) -> bytes:
    if isinstance(hole.content, Piece):
        return hole.content.data
    return hole.separator.join(piece.data for piece in hole.content.pieces())
