from witty_insight.capture.ebpf import records
from witty_insight.capture.ebpf.decode import Decoder
from witty_insight.model.exchange import Process
from witty_insight.model.stream import Chunk, Closed, Gap, Opened


def record(kind, data=b"", *, received=0, sent=0, skipped=0, flags=0, at_ns=5):
    identity = records.IDENTITY.pack(1, 2, 77, 3)
    return records.RECORD.pack(identity, received, sent, skipped, 0, at_ns, kind, flags, len(data)) + data


def decode(*batch):
    return Decoder(1000).decode(b"".join(batch))


def test_the_lost_end_of_a_response_is_told_before_the_next_request():
    assert decode(
        record(records.FOLDER, b"77\0of\0"),
        record(records.OPENED, b"agent\0\0-x\0"),
        record(records.SENT, b"ask"),
        record(records.SENT, b"again", sent=3, received=10),
        record(records.CLOSED, sent=9, received=12),
    ) == [
        Opened(1, Process(pid=77, started_ns=1005, command=("agent", "", "-x"), cwd="/of/77"), tls=True),
        Chunk(1, True, b"ask", 1005),
        Gap(1, False, 10, 1005),
        Chunk(1, True, b"again", 1005),
        Gap(1, True, 1, 1005),
        Gap(1, False, 2, 1005),
        Closed(1, 1005),
    ]


def test_a_connection_whose_opening_was_lost_is_opened_with_no_process():
    assert decode(record(records.RECEIVED, b"x")) == [Opened(1, None, tls=True), Chunk(1, False, b"x", 1005)]


def test_an_argument_that_the_kernel_cut_is_dropped():
    (opened,) = decode(record(records.OPENED, b"agent\0".ljust(records.COMMAND_SIZE, b"k")))
    assert opened.process.command == ("agent",)


def test_a_connection_that_is_closed_twice_shows_no_loss():
    closing = record(records.CLOSED, sent=3)
    events = decode(record(records.OPENED), record(records.SENT, b"ask"), closing, closing)
    assert [type(event) for event in events] == [Opened, Chunk, Closed]


def test_skipped_bytes_are_told_from_lost_ones():
    events = decode(record(records.OPENED), record(records.CLOSED, received=10, skipped=7))
    assert events[1:3] == [Gap(1, False, 7, 1005, skipped=True), Gap(1, False, 3, 1005)]


def test_an_answer_that_was_read_before_its_write_returned_comes_after_it():
    early = records.PLAIN | records.EARLY
    assert decode(
        record(records.RECEIVED, b"answer", flags=early),
        record(records.SENT, b"ask", received=6, flags=early, at_ns=9),
    ) == [Opened(1, None, tls=False), Chunk(1, True, b"ask", 1009), Chunk(1, False, b"answer", 1009)]


def test_a_write_of_tls_that_began_before_an_early_answer_comes_first():
    events = decode(
        record(records.RECEIVED, b"answer", flags=records.EARLY, at_ns=9),
        record(records.SENT, b"ask", received=6, at_ns=5),
        record(records.RECEIVED, b"too", received=6, sent=3, flags=records.EARLY, at_ns=19),
        record(records.SENT, b"more", received=9, sent=3, flags=records.EARLY, at_ns=15),
    )
    assert [event.data for event in events[1:]] == [b"ask", b"answer", b"more", b"too"]


def test_an_early_answer_does_not_wait_for_ever():
    decoder = Decoder(0)
    assert len(decoder.decode(record(records.RECEIVED, b"no", flags=records.PLAIN | records.EARLY))) == 1
    assert decoder.advance(10**10) == [Chunk(1, False, b"no", 5)]
