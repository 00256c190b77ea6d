"""The binary layouts of the kernel's records (bpf/records.h) and of the loader's frames to the recorder."""

from enum import IntEnum
from struct import Struct

OPENED, RECEIVED, SENT, CLOSED, GONE, FOLDER, FORKED, EXITED, PEER, LEFT, MAPPED, CONNECTING, OVERDUE = range(
    13
)
PROBED = 13
"""A kind that only the loader sends: it has just probed a file that a running process had mapped already."""
STARTED, DIALLED, CREATED, MODIFIED, DELETED, WAS_READ, MOVED_FROM, MOVED_TO, MOVED_TO_NEW = range(14, 23)
WAS_ABSENT, TAGS, CGROUP, ENVIRONMENT, WAS_PRESENT = range(23, 28)
PLAIN, SEALED, EARLY = 1, 2, 4
STILL_OPEN = 8
"""On a `CLOSED` that only gives a connection's offsets: with a sign of its end, or when the recording ends."""
BY_CLIENT, BY_SERVER, BY_ALERT = 16, 32, 64
ALERT_SIZE = 2

RECORD = Struct("=32sQQQQQHHI")
"""`IDENTITY`, the offsets (received, sent), how much of each was skipped, the time, the kind, the flags, and
the size of what follows."""
Head = tuple[bytes, int, int, int, int, int, int, int, int]
"""The fields of a `RECORD`."""
IDENTITY = Struct("=QQQQ")
"""Identifies a connection: its process's address space, its handle, the pid, and when it was opened."""
CONNECTION_KEY = Struct("=QQQ")
CONNECTION = Struct("=QQQQQ24xQ")
"""A connection's state: when it was opened, the offsets, how much of each was skipped, and the flags."""
ADDRESS = Struct("=16sH2s")
"""The address, its family, and the port in network order."""
PROCESS = Struct("=24xI12x")
"""A process in the scope, of which only the pid is read."""
FILE_KEY = Struct("=Q16x")
"""A mapped file, of which only the inode number is read."""
PID, TIME = Struct("=I"), Struct("=Q")
STATE = Struct("=9Q")
NAME_KEY = Struct("=I64s")
"""How the name of a file with credentials begins: the length in bits, and the text."""
NOBODY, SOME, EVERYONE = range(3)
COMMAND_SIZE, ARGUMENTS_SIZE, TAGS_SIZE = 4096, 16384, 4096

FRAME = Struct("=BI")
"""The head of each frame on the loader's stdout: its `Frame`, and the size of what follows."""
TOTALS = Struct("=QQQ")
"""How many effects and other events the kernel had no room for, and how many processes are still in the scope."""


class FrameKind(IntEnum):
    READY = 0
    RECORDS = 1
    WARNING = 2
    FAILED = 3
    DONE = 4
    """The last frame. It carries `TOTALS`."""
    UNTRACKED = 5
    """Carries the `TOTALS` so far, whenever the kernel has had no room for more events."""
    SCOPE_ENDED = 6
    """The named processes and all their descendants have ended, so `DONE` follows."""
    MARK = 7
    """Answers a byte on stdin: all that was captured before that has been handed on."""
