"""What the proxy needs of something that answers in a model's place."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from witty_insight.capture.proxy.streams import Stream, Watcher
from witty_insight.capture.proxy.upstream import Address
from witty_insight.model.exchange import Process

Connect = Callable[[Address, bool], Awaitable[Stream]]
"""Opens a connection to a server, with TLS if the second argument is true. Raises OSError."""


class StandIn(Protocol):
    """It is pickled, and works in the proxy's process."""

    def replaces(self, address: Address) -> bool:
        """Whether it answers for this server, so that the proxy need not connect to it."""

    async def serve(
        self, client: Stream, origin: str, see: Watcher, connect: Connect, process: Process | None
    ) -> None:
        """Takes over a connection's plaintext. `origin` is the scheme and address for which the client opened it."""

    def report(self) -> object:
        """Goes to the recorder at the end."""
