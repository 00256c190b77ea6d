"""What a process did to the machine, as users see it."""

import shlex
from typing import Literal

from msgspec import Struct, field

IN_TEXT = -1
"""In place of a tool call's position, for what an agent ran from the text of a reply."""

OVERLAP = "overlap"
"""A `linked_by` too weak for a finding: a protected path was touched, by no known call, while this one was at work."""

FileAction = Literal["created", "modified", "deleted", "renamed", "read"]


class Effect(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A command, a change to a file or a connection. docs/effects.md describes each field."""

    kind: Literal["command", "file", "connection"]
    time: str
    pid: int
    session_id: str = ""
    step_id: int | None = None
    tool_call_id: str | None = None
    linked_by: str | None = None
    argv: tuple[str, ...] | None = None
    argv_is_cut: bool = False
    cwd: str | None = None
    parent_pid: int | None = None
    exit_status: int | None = None
    signal: int | None = None
    duration_ms: int | None = None
    cpu_ms: int | None = None
    max_rss_bytes: int | None = None
    is_tool: bool = False
    """The tool call waited for this command, so the tool's time and status are the command's."""
    path: str | None = None
    action: FileAction | None = None
    old_path: str | None = field(default=None, name="from")
    overwrote: bool = False
    """The rename replaced a file."""
    commit: str | None = None
    """The hash of the commit that git has made, on the change that records it in a branch."""
    outside_workspace: bool = False
    protected: bool = False
    plain_read: bool = False
    """The file is protected, and holds no credentials."""
    address: str | None = None
    port: int | None = None
    host: str | None = None
    count: int | None = None
    """It is a summary of this many effects: those in one folder, of one program or to one server."""

    @property
    def has_failed(self) -> bool:
        return bool(self.exit_status or self.signal)

    @property
    def reads_credentials(self) -> bool:
        return self.action == "read" and not self.plain_read

    @property
    def server(self) -> str:
        name = self.host or self.address or ""
        return f"[{name}]:{self.port}" if ":" in name else f"{name}:{self.port}"

    @property
    def text(self) -> str:
        """Says what happened, such as `deleted /srv/build`."""
        more = f"{self.count:,} more" if self.count else ""
        if self.kind == "connection":
            return f"connected to {self.server}" + (more and f" {more} times")
        if self.kind == "command":
            return f"ran {shlex.join(self.argv or ())}" + "…" * self.argv_is_cut + (more and f" {more} times")
        if self.commit:
            return f"committed {self.commit}"
        if more:
            return f"{self.action} {more} under {self.path}"
        return f"renamed {self.old_path} to {self.path}" if self.old_path else f"{self.action} {self.path}"
