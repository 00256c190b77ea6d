"""Reads the HTTP heads that the proxy must understand. h11 parses them, but the original bytes are passed on."""

from string import punctuation
from urllib.parse import SplitResult, quote_from_bytes, urlsplit

import h11

LONGEST_HEAD = 256 << 10
_CREDENTIALS = b"proxy-authorization"
_FOR_THE_PROXY = (_CREDENTIALS, b"proxy-connection")


class ProxyRequest:
    """The head of a request to the proxy. Raises ValueError if the bytes are no such head."""

    def __init__(self, head: bytes) -> None:
        self._line, *self._fields = head.splitlines(keepends=True)
        self._body: h11.Connection | None
        try:
            self._body, self._event = _parse(head)
        except ValueError:
            # The server may be more lenient than h11, so pass the request on without knowing where it ends.
            line = quote_from_bytes(self._line.rpartition(b" ")[0], punctuation + " ").encode()
            ours = (field for field in self._fields if _name(field) == _CREDENTIALS)
            self._body, self._event = None, _parse(b"".join([line, b" HTTP/1.0\r\n", *ours, b"\r\n"]))[1]
        self.is_tunnel = self._event.method == b"CONNECT"
        target = self._event.target.decode("latin-1")
        self.url: SplitResult = urlsplit(f"https://{target}" if self.is_tunnel else target)
        headers = dict(self._event.headers)
        scheme, _, self.credentials = headers.get(_CREDENTIALS, b"").partition(b" ")
        if scheme.lower() != b"basic":
            self.credentials = b""
        self.may_switch = b"upgrade" in headers

    def for_server(self) -> bytes:
        """The head as the client would have sent it without a proxy."""
        rest = self._line.partition(b"://")[2][len(self.url.netloc) :]
        return self._event.method + b" /" + rest.removeprefix(b"/") + self._others()

    def for_proxy(self, credentials_line: bytes = b"") -> bytes:
        return self._line + credentials_line + self._others()

    def end_in(self, data: bytes) -> int | None:
        """Takes the next bytes after the head. Returns the offset at which the request ends, if it ends in them."""
        if not self._body:
            return None
        if self._body.their_state is not h11.SEND_BODY:
            return 0
        if data:
            self._body.receive_data(data)
        try:
            while (event := self._body.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.EndOfMessage):
                    return len(data) - len(self._body.trailing_data[0])
        except h11.RemoteProtocolError:
            self._body = None
        return None

    def _others(self) -> bytes:
        return b"".join(field for field in self._fields if _name(field) not in _FOR_THE_PROXY)


def status_of(head: bytes) -> int | None:
    """The status of a response, or None if h11 cannot read its head."""
    parser = h11.Connection(h11.CLIENT, LONGEST_HEAD)
    # Only after such a request does h11 accept a switch of protocols.
    parser.send(h11.Request(method="GET", target="/", headers=[("Host", "any"), ("Upgrade", "any")]))
    parser.receive_data(head)
    try:
        return getattr(parser.next_event(), "status_code", None)
    except h11.RemoteProtocolError:
        return None


def head_size(data: bytes) -> int | None:
    """The head's size with its empty line, or None if it is unfinished. Raises ValueError if it is too long."""
    ends = [at + len(blank) for blank in (b"\n\r\n", b"\n\n") if (at := data.find(blank)) >= 0]
    if not ends and len(data) > LONGEST_HEAD:
        raise ValueError("the head is too long")
    return min(ends, default=None)


def _parse(head: bytes) -> tuple[h11.Connection, h11.Request]:
    parser = h11.Connection(h11.SERVER, LONGEST_HEAD)
    parser.receive_data(head)
    try:
        event = parser.next_event()
    except h11.RemoteProtocolError as error:
        raise ValueError(error) from None
    if not isinstance(event, h11.Request):
        raise ValueError("no request")
    return parser, event


def _name(field: bytes) -> bytes:
    return field.partition(b":")[0].lower()
