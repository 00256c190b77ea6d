"""The recorder's side of a capture by eBPF: it turns the loader's frames into events."""

import os
import time
from collections.abc import Callable, Generator

from witty_insight.capture.ebpf import launch
from witty_insight.capture.ebpf.channel import Channel
from witty_insight.capture.ebpf.clock import since_boot_ns
from witty_insight.capture.ebpf.decode import Decoder
from witty_insight.capture.ebpf.records import TOTALS, FrameKind
from witty_insight.capture.source import Batch
from witty_insight.errors import WittyError
from witty_insight.model.exchange import Miss
from witty_insight.model.stream import Event

_START_SECONDS = 600
_WARNINGS_KEPT = 100


class EbpfSource:
    """A `Source` that reads from the loader. Creating it raises WittyError if eBPF cannot be used."""

    def __init__(self, channel: Channel) -> None:
        """Takes an open channel, and returns once the loader's probes are attached."""
        self._channel = channel
        self.has_effects = channel.credentials is not None
        self.warnings: list[str] = []
        """One sentence for each thing that may have been missed."""
        self._misses: list[Miss] = []
        self._lost_effects = self._untracked = self._left_running = 0
        self._stopped_in_order = False
        self.scope_has_ended = False
        """True once all processes in the scope have ended and no other can enter it. The batches then end."""
        self._booted_ns = time.time_ns() - since_boot_ns()
        self._decoder = Decoder(self._booted_ns, channel.credentials)
        while channel.has_frame(_START_SECONDS) and (kind := self._next_frame()[0]) is not None:
            if kind == FrameKind.READY:
                return
        if channel.uses_sudo:
            raise launch.no_privilege()
        raise WittyError("the process that loads eBPF did not start: reinstall witty-insight, and try again")

    def batches(self, idle_seconds: Callable[[], float]) -> Generator[Batch, None, None]:
        try:
            while True:
                if not self._channel.has_frame(idle_seconds()):
                    yield self._batch(self._decoder.advance(self._booted_ns + since_boot_ns()))
                    continue
                kind, payload = self._next_frame()
                if kind == FrameKind.RECORDS:
                    yield self._batch(self._decoder.decode(payload))
                elif kind == FrameKind.MARK:
                    self._settle()
                    yield self._batch(self._decoder.close_dropped())._replace(is_mark=True)
                elif kind in (FrameKind.DONE, None):
                    break
        finally:
            self._channel.close()
        self._settle()
        if kind is None or not self._stopped_in_order:
            self._warn("the process that loads eBPF ended early, so any later calls were missed")
        yield self._batch([])

    def stop(self, status: int | None = None) -> None:
        self._stopped_in_order = True
        self._channel.ask_to_finish()

    def mark(self, status: int) -> None:
        self._channel.ask_for_mark()

    def survivors(self) -> list[int]:
        return self._decoder.processes.descendants()

    def includes(self, pid: int) -> bool:
        return self._decoder.processes.includes(pid)

    def remarks(self) -> list[str]:
        outlived = f"{self._left_running:,} of the command's processes outlived it; recording ended with it"
        return [
            *self._decoder.unprobed.sentences(),
            *([outlived] if self._left_running else []),
            *self.warnings,
        ]

    def why_no_calls(self) -> str | None:
        if self._decoder.unprobed.sentences():
            return "the command uses TLS that could not be read"
        if self._decoder.connections:
            return None
        return "no HTTP or TLS was seen; the command made no call, or made them over a Unix socket or through a daemon"

    def _settle(self) -> None:
        self._decoder.unprobed.settle(None)
        self._decoder.activities.settle(None)

    def _batch(self, events: list[Event]) -> Batch:
        if self._decoder.unprobed.overdue:
            self._warn("a TLS handshake could not wait for its probes, so calls may be missing")
        misses, self._misses = self._misses, []
        misses += self._decoder.unprobed.take_misses()
        environments, self._decoder.environments = self._decoder.environments, []
        activities, exits = self._decoder.activities.take(), self._decoder.processes.take_exits()
        return Batch(events, [*activities, *exits, *misses], environments)

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings = [*self.warnings[1 - _WARNINGS_KEPT :], warning]
            self._misses.append(Miss(at_ns=time.time_ns(), note=f"While recording, {warning}."))

    def _next_frame(self) -> tuple[int | None, bytes]:
        """Reads one frame and notes any warning in it."""
        kind, payload = self._channel.next_frame()
        if kind == FrameKind.FAILED:
            raise WittyError(os.fsdecode(payload))
        if kind == FrameKind.SCOPE_ENDED:
            self.scope_has_ended = self._stopped_in_order = True
        if kind == FrameKind.WARNING:
            self._warn(payload.decode(errors="replace"))
        if kind in (FrameKind.UNTRACKED, FrameKind.DONE):
            effects, untracked, self._left_running = TOTALS.unpack(payload)
            if more := untracked - self._untracked:
                self._warn(f"the kernel had no room for {more:,} events, so calls may be missing")
            if more := effects - self._lost_effects:
                lost = f"{more:,} effect(s) were lost, of {effects:,} in all"
                self._warn(f"{lost}: they came too fast, or their paths were too long")
            self._lost_effects, self._untracked = effects, untracked
        return kind, payload
