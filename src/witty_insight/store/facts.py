"""The redacted exchanges: the only thing in a store that cannot be made again."""

import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from witty_insight.model.exchange import HOLE, Exchange
from witty_insight.model.pieces import Chain, Hole, Piece, SplitBody
from witty_insight.store.blobs import Blobs, Damaged, checked
from witty_insight.store.database import Database
from witty_insight.store.split import Splitter

# Past this, what is remembered of recent requests is forgotten, at the cost of reading some of it again.
CACHE_BYTES = 32 << 20
# Or after this many, added or read. Ended dialogues are small objects, whose memory Python seldom gives back.
CACHE_CALLS = 1500
_PROMPT_IDS = re.compile(rb'prompt_token_ids":\s*\[([\d,\s]*+)\]')
_IDS_PIECE_BYTES = 2048
_DAMAGED_PIECE = "A part of its request is damaged in the store, and is left out."
_DAMAGED_HEAD = "Its request is damaged in the store, so only its response is known."


class _StoredHole(Struct, array_like=True):
    offset: int
    keys: tuple[str, ...]
    is_chain: bool
    row: int
    separator: bytes


class ExchangeHead(Struct, omit_defaults=True):
    exchange: Exchange
    skeleton: bytes
    holes: list[_StoredHole]
    prompt_ids: int | None = None
    """The link that holds the prompt's token ids, which are cut out of the response."""


class SplitExchange(NamedTuple):
    id: str
    exchange: Exchange
    """Without its bodies."""
    request: SplitBody


read_head = checked(msgspec.msgpack.Decoder(ExchangeHead).decode)


class Facts:
    """Every method but `split` runs inside a transaction of the caller's."""

    def __init__(self, database: Database, new_splitter: Callable[[], Splitter] = Splitter) -> None:
        self._database = database
        self._new_splitter = new_splitter
        self._sweeps = 0
        blobs = Blobs()
        self._compress, self._decompress = blobs.pack, blobs.unpack
        self.forget()

    def forget(self) -> None:
        """Needed after a rollback, which takes back the rows that pieces and chains remember."""
        self._splitter = self._new_splitter()
        self._pieces: dict[int, Piece] = {}
        self._chains: dict[int, Chain] = {}
        self._damaged: set[Piece | Chain | None] = set()
        self._loaded_size = self._calls = self._longest = 0

    def forget_if_swept(self) -> bool:
        """Pruning deletes rows too. If this is true, what was split before must be split again."""
        sweeps: int = self._database.state("sweeps") or 0
        if is_swept := self._sweeps != sweeps:
            self._sweeps = sweeps
            self.forget()
        return is_swept

    def trim(self) -> None:
        # A history that goes on would only be read again, so a longer one puts off the forgetting.
        is_stale = self._calls >= CACHE_CALLS + 2 * self._longest
        if is_stale or self._splitter.size + self._loaded_size > CACHE_BYTES:
            self.forget()

    def split(self, body: bytes) -> SplitBody:
        return self._splitter.split(body)

    def row_of(self, id: str) -> int | None:
        found = self._database.execute("SELECT row FROM exchanges WHERE id = ?", (id,)).fetchone()
        return found[0] if found else None

    def has(self, row: int) -> bool:
        return bool(self._database.execute("SELECT 1 FROM exchanges WHERE row = ?", (row,)).fetchone())

    def add(self, id: str, exchange: Exchange, request: SplitBody) -> int:
        return self._insert(
            "INSERT INTO exchanges (id, started_ns, head, response) VALUES (?, ?, ?, ?)",
            id,
            exchange.started_ns,
            *self._packed(exchange, request),
        )

    def _packed(self, exchange: Exchange, request: SplitBody) -> tuple[bytes, bytes]:
        self._count(request.holes)
        holes = [
            _StoredHole(
                hole.offset,
                hole.keys,
                isinstance(hole.content, Chain),
                self._add_chain(hole.content)
                if isinstance(hole.content, Chain)
                else self._add_piece(hole.content),
                hole.separator,
            )
            for hole in request.holes
        ]
        response, ids = self._without_prompt_ids(exchange.response_body, request)
        head = ExchangeHead(
            replace(exchange, id="", request_body=b"", response_body=b""), request.skeleton, holes, ids
        )
        return self._compress(msgspec.msgpack.encode(head)), self._compress(response)

    def _without_prompt_ids(self, response: bytes, request: SplitBody) -> tuple[bytes, int | None]:
        """They repeat the history as a request does, and would spell out any secret that was redacted from it."""
        if not (found := _PROMPT_IDS.search(response)):
            return response, None
        if b"[REDACTED" in request.join():
            return _PROMPT_IDS.sub(b'prompt_token_ids":[]', response), None
        ids, chain = found[1], None
        for at in range(0, len(ids), _IDS_PIECE_BYTES):
            chain = self._splitter.extended(chain, ids[at : at + _IDS_PIECE_BYTES])
        return response[: found.start(1)] + response[found.end(1) :], self._add_chain(
            chain
        ) if chain else None

    def drop_telling_ids(self, row: int) -> bool:
        """Takes out the prompt's token ids if the request has been redacted since. Returns whether it did."""
        response = self.response_body(row)
        if not ((found := _PROMPT_IDS.search(response)) and found[1]):
            return False
        _, exchange, request = self.fact(row)
        if is_telling := b"[REDACTED" in request.join():
            columns = self._packed(replace(exchange, response_body=response), request)
            self._database.execute(
                "UPDATE exchanges SET head = ?, response = ? WHERE row = ?", (*columns, row)
            )
        return is_telling

    def last_row(self) -> int:
        return int(self._database.execute("SELECT coalesce(max(row), 0) FROM exchanges").fetchone()[0])

    def rows_after(self, row: int, limit: int) -> list[int]:
        query = "SELECT row FROM exchanges WHERE row > ? ORDER BY row LIMIT ?"
        return [found for (found,) in self._database.execute(query, (row, limit))]

    def starts_between(self, first: int, last: int) -> list[tuple[int, int]]:
        """Each row with the time at which its exchange began."""
        query = "SELECT row, started_ns FROM exchanges WHERE row BETWEEN ? AND ?"
        return self._database.execute(query, (first, last)).fetchall()

    def fact(self, row: int) -> SplitExchange:
        id, head = self._head(row)
        holes = tuple(
            Hole(
                hole.offset,
                hole.keys,
                (self._chain if hole.is_chain else self.piece)(hole.row),
                hole.separator,
            )
            for hole in head.holes
        )
        self._count(holes)
        exchange = head.exchange
        if any(hole.content in self._damaged for hole in holes):
            exchange = replace(exchange, losses=(*exchange.losses, _DAMAGED_PIECE))
        return SplitExchange(id, exchange, SplitBody(head.skeleton, holes))

    def head(self, row: int) -> Exchange:
        return self._head(row)[1].exchange

    def roots(self, stored_head: bytes) -> list[tuple[bool, int]]:
        """The links (True) and pieces that a head refers to."""
        head = self._decoded(stored_head, 0)
        ids = [(True, head.prompt_ids)] if head.prompt_ids else []
        return [(hole.is_chain, hole.row) for hole in head.holes] + ids

    def response_body(self, row: int) -> bytes:
        (stored,) = self._database.execute("SELECT response FROM exchanges WHERE row = ?", (row,)).fetchone()
        data = self._sound(stored)
        if data and (found := _PROMPT_IDS.search(data)) and (link := self._head(row)[1].prompt_ids):
            chain = self._chain(link)
            ids = b"" if chain in self._damaged else b"".join(piece.data for piece in chain.pieces())
            return data[: found.start(1)] + ids + data[found.end(1) :]
        return HOLE if data is None else data

    def _count(self, holes: tuple[Hole, ...]) -> None:
        self._calls += 1
        lengths = (hole.content.length for hole in holes if isinstance(hole.content, Chain))
        self._longest = max([self._longest, *lengths])

    def _head(self, row: int) -> tuple[str, ExchangeHead]:
        query = "SELECT id, started_ns, head FROM exchanges WHERE row = ?"
        id, started_ns, stored = self._database.execute(query, (row,)).fetchone()
        return id, self._decoded(stored, started_ns)

    def _decoded(self, stored_head: bytes, started_ns: int) -> ExchangeHead:
        try:
            return read_head(self._decompress(stored_head))
        except Damaged:
            # The response is kept apart, and still gives the reply and its tokens.
            bare = Exchange(started_ns=started_ns, method="POST", url="", status=200, losses=(_DAMAGED_HEAD,))
            return ExchangeHead(bare, b"", [])

    def _sound(self, stored: bytes) -> bytes | None:
        """None for a damaged value, which the caller must report."""
        try:
            return self._decompress(stored)
        except Damaged:
            return None

    def _insert(self, statement: str, *values: object) -> int:
        row = self._database.execute(statement, values).lastrowid
        assert row is not None
        return row

    def _add_piece(self, piece: Piece) -> int:
        if piece.row is None:
            content_hash = hashlib.sha256(piece.data).digest()[:16]
            found = self._database.execute(
                "SELECT row, data FROM pieces WHERE hash = ?", (content_hash,)
            ).fetchone()
            insert = "INSERT INTO pieces (hash, data) VALUES (?, ?)"
            piece.row = found[0] if found else self._insert(insert, content_hash, self._compress(piece.data))
            if found and self._sound(found[1]) != piece.data:
                mend = "UPDATE pieces SET data = ? WHERE row = ?"
                self._database.execute(mend, (self._compress(piece.data), piece.row))
            self._pieces[piece.row] = piece
            self._loaded_size += len(piece.data)
        return piece.row

    def _add_chain(self, chain: Chain) -> int:
        new = []
        for link in chain.backwards():
            if link.row is not None:
                break
            new.append(link)
        for link in reversed(new):
            previous = link.previous.row if link.previous else None
            content = (previous, self._add_piece(link.piece))
            # The store may have it from before we last forgot, or from another process.
            query = "SELECT row FROM links WHERE previous IS ? AND piece = ? AND coalesce(previous, 0) < row"
            found = self._database.execute(query, content).fetchone()
            link.row = found[0] if found else self._insert("INSERT INTO links VALUES (NULL, ?, ?)", *content)
            self._chains[link.row] = link
        assert chain.row is not None
        return chain.row

    def piece_data(self, rows: set[int]) -> dict[int, bytes]:
        """Reads many at once, and remembers none. Raises Damaged."""
        query = "SELECT row, data FROM pieces WHERE row IN (SELECT value FROM json_each(?))"
        if len(found := self._database.execute(query, (str(list(rows)),)).fetchall()) < len(rows):
            raise Damaged
        return {row: self._decompress(stored) for row, stored in found}

    def piece(self, row: int) -> Piece:
        if row not in self._pieces:
            found = self._database.execute("SELECT data FROM pieces WHERE row = ?", (row,)).fetchone()
            data = self._sound(found[0]) if found else None
            self._pieces[row] = Piece(b"{}" if data is None else data, row)
            if data is None:
                self._damaged.add(self._pieces[row])
            self._loaded_size += len(self._pieces[row].data) + 500
        return self._pieces[row]

    def _chain(self, row: int) -> Chain:
        missing = []
        at: int | None = row
        while at is not None and at not in self._chains:
            # A link always follows the one before it, so any other row is damaged, and has no piece.
            query = "SELECT previous, piece FROM links WHERE row = ? AND coalesce(previous, 0) < row"
            previous, piece = self._database.execute(query, (at,)).fetchone() or (None, 0)
            missing.append((at, previous, piece))
            at = previous
        for link, previous, piece in reversed(missing):
            self._chains[link] = Chain(self._chains[previous] if previous else None, self.piece(piece), link)
            if self._damaged & {self._chains[link].previous, self._chains[link].piece}:
                self._damaged.add(self._chains[link])
            self._loaded_size += 500
        return self._chains[row]
