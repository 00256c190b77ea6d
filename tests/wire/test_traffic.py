import tracemalloc

from tests.wire.script import (
    IN,
    OUT,
    Skipped,
    events,
    everything,
    feed,
    message,
    ok,
    outline,
    play,
    post,
    streamed,
)
from witty_insight.model.stream import Chunk
from witty_insight.wire.limits import MIB, ParserLimits
from witty_insight.wire.traffic import Traffic


def left_open(script, connection=1):
    return list(events(script, connection))[:-1]


def test_an_exchange_comes_with_the_end_of_its_response_and_the_rest_at_close():
    traffic = Traffic(everything)
    script = [(OUT, post(b"/a")), (IN, ok(b"1")), (OUT, post(b"/b")), (IN, streamed(b"2", end=b""))]
    assert [len(traffic.feed(event)) for event in left_open(script)] == [0, 0, 1, 0, 0]
    assert outline(traffic.close(9)) == [("/b", b"2", False)]
    assert traffic.close(10) == []


def test_the_server_side_gives_nothing_even_if_it_serves_http_as_text():
    assert play((IN, post(b"/a", ok())), (OUT, ok(post()))) == []


def test_the_end_of_a_recording_marks_what_was_open():
    traffic = Traffic(everything)
    feed(traffic, left_open([(OUT, post()), (IN, streamed(b"1", end=b""))]))
    (exchange,) = traffic.close(9, cut=True)
    assert exchange.response_body == b"1"
    assert exchange.losses == ("The response was not followed to its end, as the recording ended.",)


def test_gaps_are_counted_unless_they_were_meant():
    traffic = Traffic(everything)
    feed(traffic, events([(OUT, post()), (IN, 5), (OUT, 6), (IN, Skipped(100))]))
    assert traffic.lost_bytes == 11


def test_unwanted_exchanges_keep_the_others_in_step():
    script = (OUT, post(b"/skip") + post(b"/a")), (IN, ok(b"1") + ok(b"2"))
    assert outline(play(*script, wanted=lambda method, url: url.endswith("/a"))) == [("/a", b"2", False)]


def test_downloads_and_other_protocols_are_not_buffered():
    traffic = Traffic(lambda method, url: False)
    feed(traffic, left_open([(OUT, post()), (IN, message(b"HTTP/1.1 200 OK"))], 1) + left_open([], 2))
    tracemalloc.start()
    for _ in range(30):
        feed(traffic, [Chunk(1, IN, bytes(MIB), 3), Chunk(2, OUT, bytes(MIB), 3)])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * MIB


def test_a_body_past_its_limit_is_cut_and_marked():
    script = (OUT, post()), (IN, ok(b"0123456789")), (OUT, post(b"/b")), (IN, ok(b"0123"))
    exchanges = play(*script, limits=ParserLimits(body_bytes=4))
    assert outline(exchanges) == [("/a", b"0123", True), ("/b", b"0123", False)]


def test_bodies_share_a_bound_and_give_their_room_back():
    traffic = Traffic(everything, ParserLimits(buffered_bytes=10))
    feed(traffic, left_open([(OUT, post(b"/a", b"01234567"))], 1))
    script = [(OUT, post(b"/b", b"")), (IN, ok(b"0123"))]
    assert outline(feed(traffic, events(script, 2))) == [("/b", b"01", True)]
    traffic.close(5)
    assert outline(feed(traffic, events(script, 3))) == [("/b", b"0123", False)]


def test_headers_past_their_limit_are_cut_and_marked():
    script = (
        (OUT, post(b"/a", b"{}", b"X: " + b"y" * 300)),
        (IN, ok(b"1")),
        (OUT, post(b"/b")),
        (IN, ok(b"2")),
    )
    assert outline(play(*script, limits=ParserLimits(head_bytes=100))) == [
        ("/a", b"1", True),
        ("/b", b"2", False),
    ]


def test_the_idlest_connection_gives_way_at_the_limit():
    traffic = Traffic(everything, ParserLimits(connections=2))
    feed(traffic, left_open([(OUT, post(b"/a"))], 1) + left_open([(OUT, post(b"/b"))], 2))
    traffic.feed(Chunk(1, IN, b"HTTP", 2))
    assert outline(feed(traffic, left_open([], 3))) == [("/b", b"", True)]


def test_unanswered_requests_have_a_bound_and_the_rest_stay_in_step():
    script = (OUT, post(b"/a") + post(b"/b") + post(b"/c")), (IN, ok(b"1") + ok(b"2") + ok(b"3"))
    exchanges = play(*script, limits=ParserLimits(unanswered_requests=2))
    assert outline(exchanges) == [("/a", b"", True), ("/b", b"2", False), ("/c", b"3", False)]
