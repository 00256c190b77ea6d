"""The server's side of an HTTP/1 connection, read only to know when its process acts as a gateway."""

from witty_insight.model.exchange import Side
from witty_insight.model.stream import Chunk, Gap, Opened
from witty_insight.wire.context import Context
from witty_insight.wire.http1_framing import REQUEST_LINE, STATUS_LINE

_LONGEST_LINE = 8192


class Http1ServerSide:
    """It reads only start lines, since the capture skips most of what follows them."""

    def __init__(self, context: Context, opened: Opened) -> None:
        self._context = context
        self._process = opened.process
        self._held = b""
        self._asked = False
        self._counted = False
        self._switched = False

    def feed(self, chunk: Chunk) -> None:
        if self._switched or chunk.sent != self._asked:
            return
        data = self._held + chunk.data
        self._held = data[-_LONGEST_LINE:]
        if b"HTTP/1." not in data:
            return
        if chunk.sent:
            statuses = (int(line[1]) for line in STATUS_LINE.finditer(data))
            status = next((status for status in statuses if status == 101 or status >= 200), None)
            # On a WebSocket, a call may be waiting at any time.
            self._switched = status == 101
            if status and not self._switched:
                self._answer()
        elif line := REQUEST_LINE.search(data):
            self._held, self._asked = b"", True
            self._counted = self._context.wanted(line[1].decode(), line[2].decode("latin-1"))
            self._context.count_serving(self._process, self._counted)

    def skip(self, gap: Gap) -> None:
        if gap.sent and not self._switched:
            self._answer()

    def close(self, at_ns: int, fault: str | None, closed_by: Side | None) -> None:
        self._answer()

    def _answer(self) -> None:
        self._context.count_serving(self._process, -self._counted)
        self._held, self._asked, self._counted = b"", False, False
