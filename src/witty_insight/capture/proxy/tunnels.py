"""Decrypts a tunnel's TLS if neither side would notice, and otherwise passes it on untouched."""

import socket
import ssl
import time
import weakref
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from functools import cache
from pathlib import PurePath

from witty_insight.capture.ebpf.handshake import encrypted_sizes
from witty_insight.capture.proxy.authority import Hello, read_hello
from witty_insight.capture.proxy.standing_in import StandingIn
from witty_insight.capture.proxy.streams import BROKEN, Stream, carry, peek_hello, speaks_http
from witty_insight.capture.proxy.tap import Tap
from witty_insight.capture.proxy.trust import Trust
from witty_insight.capture.proxy.upstream import Address
from witty_insight.model.exchange import Process

_HANDSHAKE, _CERTIFICATE_REQUEST = 22, 13
_VERDICT_SECONDS = 60
_OPENING_BYTES = 64 << 10
_LONGEST_FORMALITIES = 160
"""The most that a Finished message and an alert take together. No model call is this short."""
# These make no model calls, and often take their authorities from settings that lack ours.
_DOWNLOADERS = ("wget", "git-remote-http", "git-remote-https", "npm")
_APT = "/apt/methods/"
_POSTING = ("--post", "--body")
_USE_EBPF = "use --capture ebpf"

_Program = tuple[tuple[str, ...], Address]


class _Unreadable(Exception):
    """The proxy cannot read this server. The message says why, and what to do."""


class Tunnels:
    def __init__(self, tap: Tap, trust: Trust, standing_in: StandingIn | None = None) -> None:
        self._standing_in = standing_in
        self._tap = tap
        self._trust = trust
        self._verdicts: dict[tuple[Address, str | None], tuple[float, str]] = {}
        """Until when, and why, each server is passed on unread. This saves a trial handshake for each connection."""
        self._accepts_us: dict[_Program, bool] = {}
        self._reported: set[tuple[Process | None, Address]] = set()
        self._asked_for_certificate: weakref.WeakSet[ssl.SSLObject] = weakref.WeakSet()
        self._listening_context = cache(self._new_listening_context)

    async def serve(
        self,
        client: socket.socket,
        server: Stream,
        address: Address,
        process: Process | None,
        connect_again: Callable[[], Awaitable[Stream]],
    ) -> None:
        record = await peek_hello(client, server)
        if not record or not (self._tap.is_recording or self._standing_in):
            with closing(await Stream.accepted(client)) as near:
                await self._carry(near, server, f"http://{address}", process)
            return
        hello, program = read_hello(record), (process.command[:2] if process else (), address)
        if hello and hello.protocol and self._standing_in:
            hello = hello._replace(protocol="http/1.1")
        with ExitStack() as opened:
            if not hello:
                why = f"its kind of TLS is not ours; {_USE_EBPF}"
            elif _is_downloader(program[0]):
                is_posting = process and any(word.startswith(_POSTING) for word in process.command)
                why = f"wget cannot be made to trust us; {_USE_EBPF}" if is_posting else ""
            elif not self._accepts_us.get(program, True):
                why = f"it refused our certificate before; {_USE_EBPF}"
            elif not (why := self._verdict(address, hello)):
                try:
                    context = await self._secure(server, address, hello)
                except _Unreadable as reason:
                    why = str(reason)
                    server.close()
                    server = opened.enter_context(closing(await connect_again()))
                else:
                    await self._read(client, server, context, program, process)
                    return
            with closing(await Stream.accepted(client)) as near:
                await self._pass_on(near, server, address, process, why)

    def _verdict(self, address: Address, hello: Hello) -> str:
        until, why = self._verdicts.get((address, hello.server_name), (0, ""))
        return why if time.monotonic() < until else ""

    async def _secure(self, server: Stream, address: Address, hello: Hello) -> ssl.SSLContext:
        """Makes our handshake with the server, and returns the context to show the client. Raises _Unreadable."""
        name, best = hello.server_name or address.hostname, hello.protocol
        offers = ("h2", "http/1.1") if best == "h2" else (best,) if best else ()
        try:
            await server.writer.start_tls(self._listening_context(offers), server_hostname=name)
            secured: ssl.SSLObject = server.writer.get_extra_info("ssl_object")
            if secured not in self._asked_for_certificate:
                secured.context = _QUIET
                agreed = secured.selected_alpn_protocol()
                return self._trust.stand_in_for(secured).context(name, (agreed,) if agreed else ())
            why = f"the server asks for a client certificate; {_USE_EBPF}"
        except ssl.SSLCertVerificationError as error:
            why = (
                f"we cannot verify the server ({error.verify_message}); name its issuer in the client's "
                f"CA variable, such as SSL_CERT_FILE, or {_USE_EBPF}"
            )
        except BROKEN:  # This may pass, so the next connection is tried afresh.
            raise _Unreadable(f"our own handshake with the server failed; {_USE_EBPF}") from None
        self._verdicts[address, hello.server_name] = time.monotonic() + _VERDICT_SECONDS, why
        raise _Unreadable(why)

    def _new_listening_context(self, protocols: tuple[str, ...]) -> ssl.SSLContext:
        """A context that notices a request for a client certificate, which in TLS 1.3 fails no handshake."""

        def listen(
            peer: ssl.SSLObject, _way: str, _version: int, content: int, kind: int, _data: bytes
        ) -> None:
            if (content, kind) == (_HANDSHAKE, _CERTIFICATE_REQUEST):
                self._asked_for_certificate.add(peer)

        context = self._trust.new_context(protocols)
        context._msg_callback = listen  # type: ignore[attr-defined]  # The ssl module has no public way.
        return context

    async def _read(
        self,
        client: socket.socket,
        server: Stream,
        context: ssl.SSLContext,
        program: _Program,
        process: Process | None,
    ) -> None:
        try:
            near = await Stream.accepted(client, context)
        except OSError as error:
            # Some clients refuse by hanging up, but so does one that has merely timed out.
            if isinstance(error, ssl.SSLError) or program not in self._accepts_us:
                self._accepts_us[program] = False
                self._reported.add((process, program[1]))
                self._tap.miss(
                    process,
                    f"A client of {program[1]} refused the proxy's certificate, and its later connections were "
                    f"passed on unread; if it trusts that server, make it trust SSL_CERT_FILE, or {_USE_EBPF}.",
                )
            return
        self._accepts_us[program] = True
        with closing(near):
            await self._carry(near, server, f"https://{program[1]}", process)

    async def _carry(self, client: Stream, server: Stream, origin: str, process: Process | None) -> None:
        if self._standing_in and await speaks_http(client, server):
            server.close()
            await self._standing_in.serve(client, origin, process)
            return
        with self._tap.watching(process, tls=origin.startswith("https")) as see:
            await carry(client, server, see)

    async def _pass_on(
        self, client: Stream, server: Stream, address: Address, process: Process | None, why: str
    ) -> None:
        """Passes the bytes on unread. If there is a `why`, it notes a miss once they are enough for a call."""
        opening = bytearray()

        def see(sent: bool, data: bytes) -> None:
            if sent and why and len(opening) < _OPENING_BYTES and (process, address) not in self._reported:
                opening.extend(data)
                if sum(encrypted_sizes(bytes(opening))) > _LONGEST_FORMALITIES:
                    self._reported.add((process, address))
                    who = PurePath(process.command[0]).name if process and process.command else "a program"
                    note = (
                        f"The proxy passed on the TLS of {who} to {address} unread, with any calls, as {why}."
                    )
                    self._tap.miss(process, note)

        await carry(client, server, see)


_QUIET = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Replaces the listening context after the handshake, so that no callback runs for each record."""


def _is_downloader(command: tuple[str, ...]) -> bool:
    program = command[0] if command else ""
    # npm makes its title of its arguments.
    return _APT in program or PurePath(program).name in _DOWNLOADERS or program.startswith("npm ")
