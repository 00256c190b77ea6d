"""The layouts of bpf/records.h, and of what the loader says to the recorder."""

from enum import IntEnum
from struct import Struct

OPENED, RECEIVED, SENT, CLOSED, GONE, FOLDER, FORKED, EXITED, PEER, LEFT, MAPPED, CONNECTING, OVERDUE = range(
    13
)
PROBED = 13
"""The loader's own: it has just probed a file that a running process had mapped already."""
PLAIN, SEALED, EARLY = 1, 2, 4
STILL_OPEN = 8
"""The loader's own flag, on a `CLOSED` that only gives the offsets at the end of the recording."""

RECORD = Struct("=32sQQQQQHHI")
"""`IDENTITY`, the offsets (received, sent), how much of each was skipped, the time, the kind, the flags, and
the size of what follows."""
IDENTITY = Struct("=QQQQ")
"""Image, handle, pid, and when it was opened."""
CONNECTION_KEY = Struct("=QQQ")
CONNECTION = Struct("=QQQQQ24xQ")
"""When it was opened, the offsets, how much of each was skipped, and the flags."""
ADDRESS = Struct("=16sH2s")
"""The address, its family, and the port in network order."""
PROCESS = Struct("=24xI12x")
"""Its pid."""
FILE_KEY = Struct("=Q16x")
"""Its inode number."""
PID, TIME = Struct("=I"), Struct("=Q")
STATE = Struct("=QQQQQQQ")
NOBODY, SOME, EVERYONE = range(3)
COMMAND_SIZE = 4096

FRAME = Struct("=BI")
"""On the loader's stdout: a `Frame`, and the size of what follows."""
TOTALS = Struct("=QQ")
"""Events that went untracked, and processes still in the scope."""


class Frame(IntEnum):
    READY = 0
    RECORDS = 1
    WARNING = 2
    FAILED = 3
    DONE = 4
    """`TOTALS`."""
    UNTRACKED = 5
    """`TOTALS` so far, once more events have gone untracked."""
