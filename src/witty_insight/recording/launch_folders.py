"""Gives each call of Codex's daemon the folder of the launch that it serves.

The daemon stays in the folder of the first launch. Left at that, another project's files would count as outside
the workspace, and its secrets would not be learned.
"""

import re
from collections import OrderedDict

import msgspec
from msgspec.structs import replace

from witty_insight.capture.agents import CODEX_DAEMON
from witty_insight.model.exchange import Exchange

# The first is Codex's own. A later one may be in a tool's result.
_STATED = re.compile(rb'"<environment_context>\\n *<cwd>(/(?:[^"\\<]|\\.)*)</cwd>')
_SESSIONS_KEPT = 4096


class LaunchFolders:
    def __init__(self) -> None:
        self._by_session: OrderedDict[str, str] = OrderedDict()
        """On a WebSocket, only a session's first request has its history."""

    def place(self, exchange: Exchange) -> Exchange:
        process = exchange.process
        if not process or not CODEX_DAEMON.is_run_by(process.command):
            return exchange
        session = next(
            (value for name, value in exchange.request_headers if name.lower() == "session-id"), ""
        )
        if stated := _STATED.search(exchange.request_body):
            try:
                self._by_session[session] = msgspec.json.decode(b'"%s"' % stated[1], type=str)
            except (msgspec.DecodeError, UnicodeDecodeError):
                return exchange
            if len(self._by_session) > _SESSIONS_KEPT:
                self._by_session.popitem(last=False)
        return replace(exchange, process=replace(process, cwd=self._by_session.get(session, process.cwd)))
