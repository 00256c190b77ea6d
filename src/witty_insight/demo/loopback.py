"""An HTTPS server on loopback, with a certificate authority that lives as long as it does."""

import ssl
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme

HOST = "127.0.0.1"


@dataclass(frozen=True)
class LoopbackRequest:
    method: str
    target: str
    headers: dict[str, str]
    """The names are in lower case."""
    body: bytes


@dataclass(frozen=True)
class LoopbackResponse:
    headers: Iterable[tuple[str, str]]
    body: bytes | Iterable[bytes]
    """If it is an iterable, each item is sent as one chunk."""
    status: int = 200


@dataclass(frozen=True)
class Endpoint:
    port: int
    authority_file: Path
    """The certificate that a client must trust."""

    @property
    def url(self) -> str:
        return f"https://{HOST}:{self.port}"


def _handler(answer: Callable[[LoopbackRequest], LoopbackResponse]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            # A client may hang up as soon as it has the last event.
            with suppress(ConnectionError, ssl.SSLError):
                super().handle()

        def respond(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = self.rfile.read(int(headers.get("content-length", 0)))
            response = answer(LoopbackRequest(self.command, self.path, headers, body))
            self.send_response_only(response.status)
            for name, value in response.headers:
                self.send_header(name, value)
            if isinstance(response.body, bytes):
                self.send_header("Content-Length", str(len(response.body)))
                self.end_headers()
                self.wfile.write(response.body)
                return
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for piece in filter(None, response.body):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = respond

    return Handler


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def serve_https(answer: Callable[[LoopbackRequest], LoopbackResponse]) -> Iterator[Endpoint]:
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(context)
    with tempfile.TemporaryDirectory() as folder, _Server((HOST, 0), _handler(answer)) as server:
        authority_file = Path(folder) / "authority.pem"
        authority.cert_pem.write_to_path(authority_file)
        # Each handshake is left to its own thread, so that a stalled one holds up no other.
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield Endpoint(server.server_port, authority_file)
        finally:
            server.shutdown()
