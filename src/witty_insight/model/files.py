"""What is kept of a workspace's files, and what users are shown of it. Paths start at the workspace."""

import hashlib
from collections.abc import Callable
from typing import Literal

from msgspec import Struct, field

LARGEST_FILE = 4 << 20
MOST_FILES, MOST_BYTES = 10_000, 64 << 20
"""What is kept at the start, and from one model call to the next."""

Lack = Literal["", "ignored", "credentials", "large", "many", "unread", "redacted"]
LACKS: dict[Lack, str] = {
    "ignored": "it is ignored",
    "credentials": "it holds credentials",
    "large": f"it has more than {LARGEST_FILE >> 20} MB",
    "many": "too many files changed at once",
    "unread": "it could not be read in time",
    "redacted": "a secret in it was redacted",
}


class FileVersion(Struct, frozen=True, gc=False):
    mode: int
    """As `lstat` gives it. A link's content is its target."""
    hash: str = ""
    """Of the content that is kept, if any is."""
    lack: Lack = ""
    """Why it was not kept whole."""


class FileChange(Struct, frozen=True, gc=False):
    """How a path differed between two looks at it. With no times, it is how the path began, in place of the commit."""

    path: str
    before: FileVersion | None
    after: FileVersion | None
    since_ns: int = 0
    """When it was last seen as it was before."""
    written_ns: int = 0
    until_ns: int = 0
    """Its last write lies between these two times."""
    is_restore: bool = False
    """`restore` made it, at the time that all three give."""

    @property
    def lack(self) -> Lack:
        lacks = [one.lack for one in (self.before, self.after) if one and one.lack]
        return min(lacks, key=lambda lack: lack == "redacted", default="")


class StartingPoint(Struct, frozen=True, kw_only=True, omit_defaults=True):
    commits: dict[str, str] = {}
    """By the folder of each repository, which is empty or ends with a slash."""
    branch: str = ""
    command: tuple[str, ...] = ()
    subfolder: str = ""
    """Where the command was started."""
    read_ns: int = 0
    """When all of the workspace had been read."""
    refusal: str = ""
    """Why no contents are kept."""


class Tracking(Struct, frozen=True):
    """One recorder's following of one workspace."""

    folder: str
    started_ns: int
    start: StartingPoint
    looked_ns: int = 0
    """The changes up to this time are known."""

    def __hash__(self) -> int:
        return self.started_ns


class FileFacts(Struct, frozen=True):
    """More of a tracking, as it is stored in one transaction."""

    tracking: Tracking
    callers: list[str]
    """The processes whose model calls it accompanies, each as its `subject_of`."""
    changes: list[FileChange]
    contents: dict[str, bytes]
    """By hash, those that no earlier facts of the tracking had."""


ReadContent = Callable[[FileVersion], bytes | None]
"""Gives None for a version whose content is not kept."""


class FileDiff(Struct, frozen=True, kw_only=True, omit_defaults=True):
    path: str
    action: Literal["created", "modified", "deleted", "renamed"]
    old_path: str | None = field(default=None, name="from")
    step_ids: list[int]
    added: int
    removed: int
    is_binary: bool = False
    not_kept: str = ""
    """Why its contents were not kept whole."""
    doubt: str = ""
    """Who else may have a share in it."""
    patch: str


class Diff(Struct, frozen=True, kw_only=True):
    """What one step did to the files, or with no step what they all did in the end."""

    session_id: str
    step_id: int | None
    added: int
    removed: int
    files: list[FileDiff]
    notes: list[str]
    """What the patches leave out, a sentence each."""


class BlamedLine(Struct, frozen=True, kw_only=True, omit_defaults=True):
    line: int
    text: str
    session_id: str | None = None
    step_id: int | None = None
    timestamp: str | None = None
    agent: str | None = None
    query: str | None = None
    source: Literal["contents", "edit_tool"] | None = None
    """Whether the recorded contents show it, or only the arguments of the agent's edit tool."""


def hash_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
