"""A provider's front door, for a private network: plain HTTP on port 80; HTTP/1.1, HTTP/2 and WebSocket over
TLS on port 443; and a proxy that tunnels to the latter. It notes how each request really came.
"""

import select
import socket
import ssl
import struct
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from socketserver import ThreadingTCPServer

import h2.config
import h2.connection
import h2.events
import h11
import trustme
from websockets.extensions.permessage_deflate import ServerPerMessageDeflateFactory
from websockets.frames import DATA_OPCODES
from websockets.server import ServerProtocol

from tests.support.codings import DECODERS
from tests.support.network import HOSTS
from tests.support.parts import require_programs

PROXY_PORT = 3128
PROXY_URL = f"http://127.0.0.1:{PROXY_PORT}"
# Long enough for a client to read one write before the next.
PAUSE_SECONDS = 0.001


@dataclass(frozen=True)
class Asked:
    transport: str
    """http, https, h2, websocket, websocket+deflate or proxy."""
    target: str
    headers: dict[str, str]
    body: bytes
    """Decoded."""
    cipher_suites: tuple[int, ...]
    """Those that the client offered, which tell TLS libraries apart."""


@dataclass(frozen=True)
class Answer:
    pieces: list[bytes] = field(default_factory=list)
    """A write each. On a WebSocket, a message each."""
    headers: tuple = (("content-type", "text/event-stream"),)
    status: int = 200
    together: int = 1
    """On HTTP/2, it is held until the connection has this many, and their frames then take turns."""


def inside_character(data):
    """An offset that splits the first multi-byte character, or 0."""
    return next((offset + 1 for offset, byte in enumerate(data) if byte >= 0xC0), 0)


class Provider:
    def __init__(self, model, http2):
        self.model = model
        self.asked = []
        self.tunnel_ports = set()
        self.connection = threading.local()
        self.authority = trustme.CA()
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.context.set_alpn_protocols(["h2", "http/1.1"] if http2 else ["http/1.1"])
        # The websockets library reads in a second thread, and may hang if a ticket comes while it writes.
        self.context.num_tickets = 0
        self.authority.issue_cert(*HOSTS).configure_cert(self.context)

    def answer(self, transport, target, headers, body):
        body = DECODERS[headers.get("content-encoding", "identity")](body)
        suites = getattr(self.connection, "cipher_suites", ())
        self.asked.append(asked := Asked(transport, target, headers, body, suites))
        return self.model(asked)

    def serve_tls(self, plain):
        if not (hello := plain.recv(1 << 12, socket.MSG_PEEK)):
            return
        self.connection.cipher_suites = _cipher_suites(hello)
        with self.context.wrap_socket(plain, server_side=True) as peer:
            if peer.selected_alpn_protocol() == "h2":
                self.serve_http2(peer)
            else:
                self.serve_http1(peer, "proxy" if peer.getpeername()[1] in self.tunnel_ports else "https")

    def serve_http1(self, peer, transport="http"):
        connection = h11.Connection(h11.SERVER)
        while message := _next_request(connection, peer):
            request, body = message
            headers = {name.decode(): value.decode() for name, value in request.headers}
            if headers.get("upgrade", "").lower() == "websocket":
                self.serve_websocket(peer, request.target.decode(), headers)
                return
            answer = self.answer(transport, request.target.decode(), headers, body)
            peer.sendall(
                connection.send(h11.Response(status_code=answer.status, headers=list(answer.headers)))
            )
            for piece in filter(None, answer.pieces):
                # A chunk's size, its payload and its end go in a write each.
                _write(peer, *connection.send_with_data_passthrough(h11.Data(data=piece)))
            peer.sendall(connection.send(h11.EndOfMessage()))
            if connection.our_state is not h11.DONE:
                return
            connection.start_next_cycle()

    def serve_http2(self, peer):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(False, header_encoding="utf-8"))
        connection.initiate_connection()
        requests, held = {}, {}
        while data := peer.recv(1 << 16):
            for event in connection.receive_data(data):
                match event:
                    case h2.events.RequestReceived():
                        requests[event.stream_id] = dict(event.headers), bytearray()
                    case h2.events.DataReceived():
                        requests[event.stream_id][1].extend(event.data)
                        connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                    case h2.events.StreamEnded():
                        headers, body = requests.pop(event.stream_id)
                        held[event.stream_id] = self.answer("h2", headers[":path"], headers, bytes(body))
            if held and all(answer.together <= len(held) for answer in held.values()):
                _interleave(connection, peer, held)
                held.clear()
            peer.sendall(connection.data_to_send())

    def serve_websocket(self, peer, target, headers):
        protocol = ServerProtocol(extensions=[ServerPerMessageDeflateFactory()], max_size=None)
        lines = [f"GET {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        protocol.receive_data("\r\n".join(lines).encode())
        protocol.send_response(protocol.accept(*protocol.events_received()))
        _write(peer, *protocol.data_to_send())
        transport = "websocket+deflate" if protocol.extensions else "websocket"
        message = b""
        while not protocol.close_expected() and (data := peer.recv(1 << 16)):
            protocol.receive_data(data)
            for frame in protocol.events_received():
                if frame.opcode not in DATA_OPCODES:
                    continue
                message += frame.data
                if frame.fin:
                    for piece in self.answer(transport, target, headers, message).pieces:
                        cut = inside_character(piece)
                        protocol.send_text(piece[: cut or None], fin=not cut)
                        if cut:
                            protocol.send_continuation(piece[cut:], fin=True)
                    message = b""
            _write(peer, *protocol.data_to_send())

    def serve_proxy(self, peer):
        """Whatever host it is asked for, it leads to this provider."""
        request, _ = _next_request(h11.Connection(h11.SERVER), peer)
        assert request.method == b"CONNECT"
        with socket.create_connection(("127.0.0.1", 443)) as onward:
            self.tunnel_ports.add(onward.getsockname()[1])
            peer.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            while True:
                for source in select.select([peer, onward], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    (onward if source is peer else peer).sendall(data)


def _cipher_suites(hello):
    """They follow 43 bytes of fixed fields and the session id."""
    start = 44 + hello[43]
    (size,) = struct.unpack_from("!H", hello, start)
    return struct.unpack_from(f"!{size // 2}H", hello, start + 2)


def _next_request(connection, peer):
    request, body = None, b""
    while True:
        match event := connection.next_event():
            case h11.NEED_DATA:
                connection.receive_data(peer.recv(1 << 16))
            case h11.Request():
                request = event
            case h11.Data():
                body += event.data
            case h11.EndOfMessage():
                return request, body
            case _:
                return None


def _interleave(connection, peer, answers):
    for stream, answer in answers.items():
        connection.send_headers(stream, [(":status", str(answer.status)), *answer.headers])
    for turn in zip_longest(*(answer.pieces for answer in answers.values())):
        for stream, piece in zip(answers, turn, strict=True):
            if piece:
                connection.send_data(stream, piece)
                _write(peer, connection.data_to_send())
    for stream in answers:
        connection.end_stream(stream)


def _write(peer, *writes):
    for data in filter(None, writes):
        peer.sendall(data)
        time.sleep(PAUSE_SECONDS)


class _Listener(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, port, serve):
        super().__init__(("127.0.0.1", port), None)
        self.serve = serve

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        # A client may hang up as soon as it has the last event.
        with suppress(ConnectionError, ssl.SSLError):
            self.serve(request)


@contextmanager
def providing(model, authority_folder, http2=False):
    """Model takes an Asked and gives an Answer. The folder gets authority.pem, and serves as SSL_CERT_DIR."""
    require_programs("openssl")
    provider = Provider(model, http2)
    authority_folder.mkdir()
    provider.authority.cert_pem.write_to_path(authority_folder / "authority.pem")
    subprocess.run(["openssl", "rehash", authority_folder], check=True)
    doors = {80: provider.serve_http1, 443: provider.serve_tls, PROXY_PORT: provider.serve_proxy}
    with ExitStack() as stack:
        for port, serve in doors.items():
            listener = stack.enter_context(_Listener(port, serve))
            threading.Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(listener.shutdown)
        yield provider
