"""The recorded facts: exchanges, each a request with its response, and small annotations beside them."""

from enum import StrEnum
from typing import Annotated, ClassVar, Literal, get_args

from msgspec import Meta, Struct

from witty_insight.model.files import FileFacts

Int64 = Annotated[int, Meta(ge=-(2**62), le=2**62)]
"""A file may hold any number, and SQLite does not."""
ALL_TIME = (-(2**62), 2**62)

Headers = tuple[tuple[str, str], ...]
"""In wire order, with names in lower case."""

Side = Literal["client", "server"]

HOLE = b"\n\n: bytes lost\n\n"
"""Stands for what the capture lost of a streamed body. To a reader of server-sent events it is a comment."""

NEAR_NS = 600 * 10**9
"""A process can outlast a session, so a miss counts only if it is this near to the session's calls."""


class Container(Struct, frozen=True, omit_defaults=True):
    id: str
    pod: str = ""
    namespace: str = ""
    """The pod's, in Kubernetes."""


class Process(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The process that sent a request."""

    pid: Int64
    started_ns: Int64
    """Tells apart two processes that had the same pid."""
    command: tuple[str, ...] = ()
    cwd: str = ""
    project: str = ""
    """The root of the repository that its folder is in."""
    branch: str = ""
    ancestors: tuple[tuple[Int64, Int64], ...] = ()
    """The pid and start of its parent, that one's parent and so on, as far as they are recorded too."""
    container: Container | None = None
    tags: tuple[str, ...] = ()
    """From its environment, each as KEY=VALUE."""


class Replay(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Marks an exchange that an agent made under `replay`."""

    of: str
    """The session that was replayed."""
    started_ns: Int64
    """Tells one replay from another."""
    is_live: bool = False
    """The provider answered it, so it counts as spend."""


class Exchange(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Times are nanoseconds since the Unix epoch. Bodies are free of transfer and content encodings.

    On a WebSocket, each message of the client is one exchange with the handshake's method, URL, headers and
    status. Its response body is the server's messages for it, each followed by a line feed. Where a
    request took several messages, its body is an object that lists them as `socket_messages`.
    """

    id: str = ""
    """Only of one that has been in a store."""
    started_ns: Int64
    first_byte_ns: Int64 | None = None
    """When the response's body began."""
    ended_ns: Int64 | None = None
    protocol: Literal["http/1.1", "http/2", "websocket"] = "http/1.1"
    method: str
    url: str
    request_headers: Headers = ()
    request_body: bytes = b""
    status: Int64 | None = None
    """None if no response was seen."""
    response_headers: Headers = ()
    response_body: bytes = b""
    losses: tuple[str, ...] = ()
    """What the capture lost or cut, a sentence each. An exchange with any is partial."""
    connection: str = ""
    """Tells its connection from the others of its process, where that is known."""
    closed_by: Side | None = None
    """Who ended the connection, HTTP/2 stream or WebSocket before the response had ended. It is None if the
    response ended normally, or if that is not known."""
    process: Process | None = None
    recorded_through: Literal["proxy"] | None = None
    """Set if our proxy was the source, which cannot tell whether other calls went past it."""
    recorder: Int64 = 0
    """Tells the `run` or `watch` that recorded it from all others."""
    relays: bool = False
    """Its process was then itself serving a request that may be a model call, as a gateway does."""
    replay: Replay | None = None
    tags: tuple[str, ...] = ()
    """From the recorder's command line, each as KEY=VALUE."""


class Exit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a process ended: with a status, or by a signal."""

    kind: ClassVar[str] = "exits"
    is_final: ClassVar[bool] = True
    pid: Int64
    started_ns: Int64
    at_ns: Int64
    status: Int64 | None = None
    signal: Int64 | None = None

    @property
    def subject(self) -> str:
        return subject_of(self)


class Miss(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Traffic that may have held calls, and of which no exchange could be made."""

    kind: ClassVar[str] = "misses"
    is_final: ClassVar[bool] = False
    at_ns: Int64
    process: Process | None = None
    note: str
    """A sentence that says what was missed, where it went, and what to try instead."""
    recorder: Int64 = 0
    """With no process, it concerns only the calls of this recorder, or of any if that is not known."""

    @property
    def subject(self) -> str:
        return subject_of(self.process)


class Workspace(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Says that the effects of a process that makes model calls are being recorded, and where it works."""

    kind: ClassVar[str] = "workspaces"
    is_final: ClassVar[bool] = True
    pid: Int64
    started_ns: Int64
    at_ns: Int64
    folder: str
    home: str = ""
    temporary: str = ""
    git_folder: str = ""
    """Where its repository keeps its history, which for a worktree or a subfolder is outside `folder`."""
    protected: tuple[str, ...] = ()
    """The paths of `run --protect`."""

    @property
    def subject(self) -> str:
        return subject_of(self)


class Action(StrEnum):
    STARTED = "started"
    ENDED = "ended"
    CREATED = "created"
    MODIFIED = "modified"
    DELETED = "deleted"
    RENAMED = "renamed"
    READ = "read"
    CONNECTED = "connected"


class Activity(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One thing that the kernel saw a process do. Effects are made of these."""

    kind: ClassVar[str] = "activities"
    is_final: ClassVar[bool] = False
    at_ns: Int64
    action: Action
    pid: Int64
    ancestry: Annotated[tuple[Int64, ...], Meta(min_length=1)]
    """The `mark_of` the process, of its parent and so on, up to the owner."""
    owner: tuple[Int64, Int64] = (0, 0)
    """The pid and start of the nearest of those that makes model calls, or else of the command of `run`."""
    path: str = ""
    """For a program that starts, its working directory."""
    old_path: str = ""
    is_new: bool = False
    """The rename is known to have found no file in its way."""
    has_replaced: bool = False
    """It is known to have replaced one."""
    is_protected: bool = False
    is_plain_read: bool = False
    """The file holds no credentials, so the read is kept only because it is protected."""
    argv: tuple[str, ...] = ()
    is_cut: bool = False
    parent_pid: Int64 | None = None
    status: Int64 | None = None
    signal: Int64 | None = None
    cpu_ms: Int64 | None = None
    max_rss_bytes: Int64 | None = None
    address: str = ""
    port: Int64 | None = None
    host: str = ""
    count: Int64 | None = None
    """It stands for this many, which were past the bound. Its path is then their folder."""

    @property
    def subject(self) -> str:
        return "{}@{}".format(*self.owner)


class Tagging(Struct, frozen=True, kw_only=True):
    """Changes a tag of whichever session holds a call or an imported document."""

    kind: ClassVar[str] = "taggings"
    is_final: ClassVar[bool] = False
    at_ns: Int64
    subject: str
    change: str
    """KEY=VALUE, or a key alone to remove that tag."""


Annotation = Exit | Miss | Workspace | Activity | Tagging
"""A small fact about a process or a call. All kinds are redacted, stored, pruned and exported alike.

Each has a time `at_ns`, a `kind` that names it in stores and HAR files, and a `subject`, which is the
`subject_of` a process, or the id of a call or an imported document. A subject has at most one fact of a
kind that `is_final`.
"""
KINDS: dict[str, type[Annotation]] = {kind.kind: kind for kind in get_args(Annotation)}

Fact = Exchange | Annotation | FileFacts
"""All that a recording gives the store."""


def subject_of(process: Process | Exit | Workspace | None) -> str:
    """It is empty for a fact that could be about any process."""
    return f"{process.pid}@{process.started_ns}" if process else ""


def mark_of(pid: int, started_ns: int) -> int:
    """One number that tells a process from all others, and is within a few milliseconds of its start."""
    return started_ns + pid


def header(headers: Headers, name: str) -> str:
    """The first value of a header, or an empty string."""
    return next((value for key, value in headers if key == name), "")
