"""Which files the processes have mapped as code."""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

# An overlay may put the number of the layer above these bits of an inode's.
INODE_BITS = 0xFFFFFFFF


def mapped_code(pid: int) -> list[tuple[str, int]]:
    """A path to each mapping, with its file's inode number."""
    with contextlib.suppress(OSError):  # It may end at any moment.
        # If the first thread has ended, only the others show the process's memory.
        return _mapped_code(pid) or _mapped_code(int(os.listdir(f"/proc/{pid}/task")[-1]))  # noqa: PTH208
    return []


def _mapped_code(thread: int) -> list[tuple[str, int]]:
    found = []
    lines = Path(f"/proc/{thread}/maps").read_bytes().splitlines()
    for span, permissions, _, _, inode, *_ in map(bytes.split, lines):
        if b"x" in permissions and int(inode):
            start, end = (int(address, 16) for address in span.split(b"-"))
            found.append((f"/proc/{thread}/map_files/{start:x}-{end:x}", int(inode)))
    return found


class MappedFiles:
    """Remembers one mapping of each file, so that the processes are searched only when that one has gone."""

    def __init__(self, running: Callable[[], Iterable[int]]) -> None:
        self._running = running
        self._mappings: dict[int, str] = {}

    def unused(self, files: Iterable[set[int]]) -> set[int]:
        """Takes the inode numbers that each file goes by, and returns those of the files that no process maps."""
        doubtful = [
            inodes
            for inodes in files
            if not any(os.path.lexists(self._mappings.get(inode, "")) for inode in inodes)
        ]
        if doubtful:
            # The lowest pid comes last and stays, as it is likely to live longest.
            pids = sorted(self._running(), reverse=True)
            self._mappings = {inode & INODE_BITS: path for pid in pids for path, inode in mapped_code(pid)}
        return {inode for inodes in doubtful if inodes.isdisjoint(self._mappings) for inode in inodes}
