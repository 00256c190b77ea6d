import pytest

from tests.wire.script import IN, OUT, PROCESS, chunks, message, ok, outline, play, post, record, streamed
from witty_insight.model.exchange import Exchange

NEXT = ((OUT, post(b"/next")), (IN, ok(b"next")))
WHOLE_NEXT = ("/next", b"next", False)


def test_an_exchange_has_every_field():
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nX-Long: a\r\n  b\r\n\r\n"
    script = [(OUT, post(b"/v1?x=1")), (IN, head), (IN, chunks(b"one")), (IN, chunks(b"two", b""))]
    (found,) = play(*script)
    assert found.connection
    assert [found] == [
        Exchange(
            connection=found.connection,
            started_ns=1,
            first_byte_ns=3,
            ended_ns=4,
            method="POST",
            url="https://model.test/v1?x=1",
            request_headers=(("host", "model.test"), ("content-length", "2")),
            request_body=b"{}",
            status=200,
            response_headers=(("transfer-encoding", "chunked"), ("x-long", "a b")),
            response_body=b"onetwo",
            process=PROCESS,
        )
    ]


def test_pipelined_requests_are_answered_in_order():
    exchanges = play((OUT, post(b"/a") + post(b"/b")), (IN, streamed(b"1") + ok(b"2")))
    assert outline(exchanges) == [("/a", b"1", False), ("/b", b"2", False)]


def test_framing_inside_a_payload_is_payload():
    payload = b"0\r\n\r\n" + ok(b"inner") + "好".encode()
    exchanges = play((OUT, post(b"/a", post(b"/inner"))), (IN, streamed(payload)), *NEXT)
    assert outline(exchanges) == [("/a", payload, False), WHOLE_NEXT]


def test_a_chunked_request_with_extensions_and_trailers():
    body = b"2;x=y\r\nab\r\nA \r\n0123456789\r\n0\r\nDigest: z\r\n\r\n"
    request = message(b"POST /a HTTP/1.1", body, b"Host: model.test", b"Transfer-Encoding: Chunked")
    first, second = play((OUT, request), (IN, ok()), *NEXT)
    assert (first.request_body, first.losses, second.response_body) == (b"ab0123456789", (), b"next")


@pytest.mark.parametrize(("method", "status"), [(b"HEAD", b"200"), (b"GET", b"204"), (b"GET", b"304")])
def test_responses_that_have_no_body_whatever_they_state(method, status):
    request = message(method + b" /a HTTP/1.1", b"", b"Host: model.test")
    response = message(b"HTTP/1.1 " + status, b"", b"Content-Length: 9")
    assert outline(play((OUT, request), (IN, response), *NEXT)) == [("/a", b"", False), WHOLE_NEXT]


def test_http_1_0_with_bare_line_feeds_through_a_proxy_ends_at_close():
    (exchange,) = play((OUT, b"GET http://model.test/a HTTP/1.0\n\n"), (IN, b"HTTP/1.0 200 OK\n\nall of it"))
    assert outline([exchange]) == [("http://model.test/a", b"all of it", False)]


def test_interim_responses_are_passed_over():
    head = post(b"/a", b"{}", b"Expect: 100-continue")[:-2]
    interim = message(b"HTTP/1.1 100 Continue"), message(b"HTTP/1.1 103 Early Hints", b"", b"Link: </x>")
    (exchange,) = play((OUT, head), (IN, interim[0]), (OUT, b"{}"), (IN, interim[1] + ok()))
    assert (exchange.status, exchange.request_body, exchange.losses) == (200, b"{}", ())


def test_a_body_that_was_refused_is_not_waited_for():
    head = post(b"/a", b"x" * 500, b"Expect: 100-continue")[:-500]
    refusal = message(b"HTTP/1.1 401 No", b"no", b"Content-Length: 2")
    assert outline(play((OUT, head), (IN, refusal), *NEXT)) == [("/a", b"no", False), WHOLE_NEXT]


@pytest.mark.parametrize("response", [streamed(b"data", end=b""), streamed(b"data!")[:-8], ok(b"data!")[:-1]])
def test_an_abandoned_response_keeps_what_arrived_and_is_no_loss(response):
    (exchange,) = play((OUT, post()), (IN, response))
    assert (exchange.response_body, exchange.losses, exchange.ended_ns) == (b"data", (), 2)


def test_a_request_with_no_answer():
    (exchange,) = play((OUT, post()))
    assert (exchange.status, exchange.request_body, exchange.losses) == (None, b"{}", ())


@pytest.mark.parametrize(
    ("response", "kept"),
    [(streamed(b"ab", end=b"zz\r\n"), b"ab"), (ok(b"abc", b"Content-Length: 4"), b"")],
)
def test_unreadable_framing_is_a_loss_and_the_next_message_is_found(response, kept):
    assert outline(play((OUT, post()), (IN, response), *NEXT)) == [("/a", kept, True), WHOLE_NEXT]


def test_what_follows_an_unknown_upgrade_is_not_read_and_that_is_said():
    script = (OUT, post()), (IN, message(b"HTTP/1.1 101 Switching Protocols", b"", b"Upgrade: spdy")), *NEXT
    exchanges, (miss,) = record(script)
    assert exchanges == []
    assert "model.test went on in the protocol 'spdy'" in miss.note


def test_joining_midway():
    assert outline(play((IN, chunks(b"the rest of a stream", b"")), *NEXT)) == [WHOLE_NEXT]


class TestGaps:
    def test_in_a_request_keeps_its_beginning_and_the_response(self):
        request = post(b"/a", b"0123456789")
        first, second = play((OUT, request[:-6]), (OUT, 2), (OUT, b"6789"), (IN, ok()), *NEXT)
        assert (first.request_body, first.response_body, second.losses) == (b"0123", b"fine", ())
        assert first.losses == ("The request is cut short where the capture lost 2 bytes.",)

    def test_at_the_end_of_a_request_reported_after_its_response(self):
        exchanges = play((OUT, post(b"/a", b"0123456789")[:-6]), (IN, ok()), (OUT, 6), *NEXT)
        assert outline(exchanges) == [("/a", b"fine", True), WHOLE_NEXT]

    def test_at_the_end_of_a_response_reported_after_the_next_request(self):
        exchanges = play((OUT, post()), (IN, streamed(b"ab", end=b"")), NEXT[0], (IN, 50), NEXT[1])
        assert outline(exchanges) == [("/a", b"ab", True), WHOLE_NEXT]

    def test_over_whole_responses_gives_the_next_to_the_newest_request(self):
        exchanges = play((OUT, post(b"/a")), (OUT, post(b"/b")), NEXT[0], (IN, 90), NEXT[1])
        assert outline(exchanges) == [("/a", b"", True), ("/b", b"", True), WHOLE_NEXT]

    def test_over_a_whole_request_leaves_its_response_out(self):
        assert outline(play((OUT, 70), (IN, ok()), *NEXT)) == [WHOLE_NEXT]
        assert outline(play((IN, ok()), (OUT, 70), *NEXT)) == [WHOLE_NEXT]

    def test_in_both_directions_never_passes_off_another_response_as_whole(self):
        told_at_once = play((OUT, post()), (OUT, 70), (IN, 40), (IN, ok(b"other")), *NEXT)
        assert outline(told_at_once) == [("/a", b"", True), WHOLE_NEXT]
        told_late = play((OUT, post()), (IN, 40), (IN, ok(b"other")), (OUT, 70), *NEXT)
        assert outline(told_late) == [("/a", b"other", True), ("/next", b"next", True)]

    def test_among_pipelined_responses_puts_the_rest_in_doubt(self):
        requests = post(b"/a") + post(b"/b")
        exchanges = play((OUT, requests), (IN, streamed(b"1", end=b"")), (IN, 5), (IN, ok(b"2")), *NEXT)
        assert outline(exchanges) == [("/a", b"1", True), ("/b", b"2", True), WHOLE_NEXT]

    def test_a_status_line_that_the_model_quotes_is_not_the_next_response(self):
        quoted = chunks(b'data: {"text": "HTTP/1.1 500 Oops"}\r\n\r\n', b"")
        exchanges = play((OUT, post()), (IN, streamed(end=b"")), NEXT[0], (IN, 9), (IN, quoted), NEXT[1])
        assert outline(exchanges) == [("/a", b"", True), WHOLE_NEXT]


ODD_STATUS_LINES = [
    b'HTTP/1.1 400 Unknown model "x"',
    b"HTTP/1.1 400 C:\\models",
    b"HTTP/1.1 400 " + b"long " * 200,
    b"HTTP/1.1 400 \tung\xfcltig",
    b"HTTP/1.1 400 Upstream said HTTP/1.1 200 OK",
    b"HTTP/1.1 400 ",
    b"HTTP/1.1  400\tBad",
]
UNREADABLE = [b"HTTP/1.1 4x0 Bad\r\n\r\n", b"ICY 200 OK\r\n\r\n", b"<html>Bad gateway</html>"]


@pytest.mark.parametrize("line", ODD_STATUS_LINES, ids=lambda line: line[9:30])
@pytest.mark.parametrize(
    "before", [ok(b"1"), ok(b"1") + b"\r\n", streamed(b"1", end=b"0\r\nX-Sum: 1\r\n\r\n")]
)
def test_any_reason_phrase_is_read(line, before):
    refusal = message(line, b"no", b"Content-Length: 2")
    expected = [("/a", b"no", False), ("/b", b"1", False), ("/c", b"no", False), WHOLE_NEXT]
    sent, received = [post(b"/a"), post(b"/b"), post(b"/c")], [refusal, before, refusal]
    in_turn = [one for pair in zip(sent, received, strict=True) for one in zip((OUT, IN), pair, strict=True)]
    for script in (in_turn, [(OUT, b"".join(sent)), (IN, b"".join(received))]):
        exchanges = play(*script, *NEXT)
        assert outline(exchanges) == expected
        assert [exchange.status for exchange in exchanges] == [400, 200, 400, 200]


@pytest.mark.parametrize("response", UNREADABLE)
def test_a_response_that_is_not_http_is_a_loss_and_shifts_no_other(response):
    exchanges = play((OUT, post()), (IN, response), *NEXT)
    assert outline(exchanges) == [("/a", b"", True), WHOLE_NEXT]
    assert exchanges[0].losses == ("The response could not be read as HTTP.",)


@pytest.mark.parametrize("response", [*UNREADABLE, 30])
def test_in_a_pipeline_every_response_after_a_missed_one_is_in_doubt(response):
    script = (OUT, post(b"/0") + post(b"/a") + post(b"/b")), (IN, ok()), (IN, response), (IN, ok(b"b")), *NEXT
    assert [bool(exchange.losses) for exchange in play(*script)] == [False, True, True, True]
