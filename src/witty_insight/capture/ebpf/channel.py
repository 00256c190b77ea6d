"""The recorder's line to the loader. It imports little, so that the loader starts before the recorder's imports."""

import contextlib
import fcntl
import os
import select
import socket
from collections.abc import Sequence
from pathlib import Path

from witty_insight.capture.credential_files import CredentialFiles
from witty_insight.capture.ebpf import launch
from witty_insight.capture.ebpf.records import FRAME

_PIPE_BYTES = 1 << 20


class Channel:
    def __init__(self, credentials: CredentialFiles | None = None) -> None:
        """Raises WittyError if eBPF cannot be used. Effects are recorded if it is told which files hold credentials."""
        self.credentials = credentials
        self._command = launch.loader_command()
        if credentials:
            self._command += ["--effects", *(f"--credential={one.hex()}" for one in credentials.name_starts)]

    @property
    def uses_sudo(self) -> bool:
        return self._command[0].endswith("sudo")

    def open(self, arguments: Sequence[str]) -> None:
        """Starts the loader, and does not wait for it. Fork the command before this, or it would hold the pipes."""
        self._requests, loader_end = socket.socketpair()
        self._frames, frames_end = os.pipe()
        with contextlib.suppress(OSError):  # A smaller pipe is only slower.
            fcntl.fcntl(self._frames, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        with loader_end:
            launch.start_loader([*self._command, *arguments], loader_end.fileno(), frames_end)
        os.close(frames_end)

    def name_files(self, files: Sequence[Path]) -> None:
        """A loader that was given `--files` waits for this."""
        with contextlib.suppress(OSError):  # Its frames say why it has gone.
            self._requests.sendall(b"".join(bytes(file) + b"\0" for file in files) + b"\0")

    def has_frame(self, seconds: float) -> bool:
        waiting = select.poll()
        waiting.register(self._frames, select.POLLIN)
        return bool(waiting.poll(seconds * 1000))

    def next_frame(self) -> tuple[int | None, bytes]:
        """Its kind is None if the loader has gone."""
        try:
            kind, size = FRAME.unpack(self._read(FRAME.size))
            return kind, self._read(size)
        except EOFError:
            return None, b""

    def ask_for_mark(self) -> None:
        with contextlib.suppress(OSError):
            self._requests.send(b"m")

    def ask_to_finish(self) -> None:
        with contextlib.suppress(OSError):
            self._requests.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        os.close(self._frames)

    def _read(self, size: int) -> bytes:
        parts = []
        while size:
            parts.append(os.read(self._frames, size))
            if not parts[-1]:
                raise EOFError
            size -= len(parts[-1])
        return b"".join(parts)
