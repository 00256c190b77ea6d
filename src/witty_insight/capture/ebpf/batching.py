"""Packs the kernel's records into batches for the recorder, and joins the small reads of a fast stream."""

from collections.abc import Callable, Iterable, Iterator

from witty_insight.capture.ebpf.records import ALERT_SIZE, GONE, PLAIN, RECEIVED, RECORD, Head

BATCH_BYTES = 1 << 20
BURST_NS = 2_000_000
"""Reads within this time become one record with the time of the last, since each record costs the recorder."""


def batches(records: Iterable[tuple[Head, bytes]], closings: Callable[[Head], bytes]) -> Iterator[bytearray]:
    """`closings` gives the records that take the place of a `GONE`."""
    batch = bytearray()
    for head, payload in _joined(records):
        batch += closings(head) if head[6] == GONE else RECORD.pack(*head) + payload
        if len(batch) >= BATCH_BYTES:
            yield batch
            batch = bytearray()
    if batch:
        yield batch


def _joined(records: Iterable[tuple[Head, bytes]]) -> Iterator[tuple[Head, bytes]]:
    first: Head | None = None
    parts: list[bytes] = []
    sequel, last_ns, until_ns = (b"", 0, 0, 0, 0), 0, 0
    for head, payload in records:
        identity, received, sent, _, _, at_ns, kind, flags, size = head
        if (identity, received, sent, kind, flags) != sequel or at_ns > until_ns or size == ALERT_SIZE:
            if first:
                yield _whole(first, parts, last_ns)
            # A read of an alert's size stays apart, so that the recorder sees that it was no alert.
            may_join = kind == RECEIVED and flags <= PLAIN and size != ALERT_SIZE
            first, parts, until_ns = head, [], at_ns + BURST_NS if may_join else -1
        parts.append(payload)
        sequel, last_ns = (identity, received + size, sent, kind, flags), at_ns
    if first:
        yield _whole(first, parts, last_ns)


def _whole(first: Head, parts: list[bytes], at_ns: int) -> tuple[Head, bytes]:
    payload = b"".join(parts)
    return (*first[:5], at_ns, first[6], first[7], len(payload)), payload
