"""Joining a burst of reads changes nothing that the recorder learns, but for times within the burst."""

from hypothesis import given
from hypothesis import strategies as st

from witty_insight.capture.ebpf import records
from witty_insight.capture.ebpf.batching import BURST_NS, batches
from witty_insight.capture.ebpf.decode import Decoder
from witty_insight.model.stream import Chunk, Gap

MOVES = st.tuples(
    st.sampled_from([1, 1, 1, 2]),
    st.sampled_from([records.RECEIVED] * 4 + [records.SENT]),
    st.binary(min_size=1, max_size=3),
    st.sampled_from([0, 0, 0, 5]),
    st.sampled_from([1, BURST_NS // 3, BURST_NS + 1]),
)


def kernel_records(moves):
    """Each move is a connection, a direction, its bytes, how many were lost before them, and the pause before."""
    offsets, now = {}, 0
    for handle, kind, data, lost, pause in moves:
        own = offsets.setdefault(handle, {records.RECEIVED: 0, records.SENT: 0})
        own[kind] += lost
        now += pause
        identity = records.IDENTITY.pack(1, handle, 7, 0)
        yield (identity, *own.values(), 0, 0, now, kind, 0, len(data)), data
        own[kind] += len(data)


def decoded(batch):
    return Decoder(0).decode(bytes(batch))


def joined(moves):
    return decoded(b"".join(batches(kernel_records(moves), bytes)))


def byte_by_byte(events):
    for event in events:
        if isinstance(event, Chunk):
            yield from (((event.connection, event.sent, byte), event.at_ns) for byte in event.data)
        elif isinstance(event, Gap):
            yield (event.connection, event.sent, f"lost {event.size}"), event.at_ns


@given(st.lists(MOVES, max_size=30))
def test_every_byte_and_gap_keeps_its_place_and_nearly_its_time(moves):
    apart = decoded(b"".join(records.RECORD.pack(*head) + data for head, data in kernel_records(moves)))
    expected, found = list(byte_by_byte(apart)), list(byte_by_byte(joined(moves)))
    assert [what for what, _ in found] == [what for what, _ in expected]
    assert all(0 <= late - exact <= BURST_NS for (_, late), (_, exact) in zip(found, expected, strict=True))
    assert found[-1:] == expected[-1:]


def test_a_burst_becomes_one_chunk_and_a_pause_begins_another():
    pauses = {b"a": 1, b"b": 1, b"c": 1, b"d": BURST_NS, b"e": 1}
    events = joined([(1, records.RECEIVED, data, 0, pause) for data, pause in pauses.items()])
    chunks = [(event.data, event.at_ns) for event in events if isinstance(event, Chunk)]
    assert chunks == [(b"abc", 3), (b"de", BURST_NS + 4)]
