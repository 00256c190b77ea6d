"""A bystander in the command's process group, with every signal blocked.

A signal does not say whether it was sent to a process or to its group. If this one has it too, from the same
sender, it was the group. So its name shares no word with the recorder's, which may be killed by name.
"""

import os
import select
import signal
import sys

WAKE_WITH_COMMAND = 0
"""The recorder is about to stop because the command has. Any other question is a signal's number."""
NOBODY = -1
"""The answer if that signal is not pending here. Otherwise it is the sender's pid."""


def _is_stopped(pid: int) -> bool:
    with open(f"/proc/{pid}/stat", "rb") as status:  # noqa: PTH123 - pathlib would double the start-up time
        return status.read().rpartition(b")")[2].split()[0] == b"T"


def _wake_with(command: int, recorder: int) -> None:
    """Someone may continue or kill the command alone. The recorder's next question shows that it is awake."""
    while not select.select([0], [], [], 0.1)[0]:
        if not _is_stopped(command):
            os.kill(recorder, signal.SIGCONT)
            if not _is_stopped(recorder):
                return


if __name__ == "__main__":
    recorder = os.getppid()
    while question := os.read(0, 1):
        waking = question[0] == WAKE_WITH_COMMAND
        pending = None if waking else signal.sigtimedwait([question[0]], 0)
        os.write(1, b"%d" % (pending.si_pid if pending else NOBODY))
        if waking:
            _wake_with(int(sys.argv[1]), recorder)
