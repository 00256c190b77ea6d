"""A file that can be sliced like bytes, and raises TimeoutError once its time is up."""

import os
import time


class FileBytes:
    """It reads the file instead of mapping it, since a mapped file that is truncated kills us with SIGBUS."""

    def __init__(self, fd: int, seconds: float) -> None:
        self._fd = fd
        self._size = os.fstat(fd).st_size
        self._deadline = time.monotonic() + seconds

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        start, stop, _ = span.indices(self._size)
        return os.pread(self._fd, max(stop - start, 0), start)
