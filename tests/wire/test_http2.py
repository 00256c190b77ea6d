import gzip
import random

import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.settings import SettingCodes

from tests.wire.script import IN, OUT, contents, message, outline, play, record, with_gap
from witty_insight.model.exchange import HOLE
from witty_insight.wire.limits import ParserLimits

seeded = pytest.mark.parametrize("seed", range(4))


class Peers:
    """A client and a server of the h2 library, with the script of what passes between them."""

    def __init__(self):
        self.client = H2Connection(H2Configuration(client_side=True))
        self.server = H2Connection(H2Configuration(client_side=False))
        self.script = []

    def start(self):
        self.client.initiate_connection()
        self.server.initiate_connection()
        self.flush()
        return self

    def flush(self):
        for _ in range(2):
            for sent, writer, reader in (OUT, self.client, self.server), (IN, self.server, self.client):
                if data := writer.data_to_send():
                    self.script.append((sent, data))
                    reader.receive_data(data)

    def ask(self, path, body=b"{}", *headers, pad=None, **options):
        stream = self.client.get_next_available_stream_id()
        head = [(":method", "POST"), (":scheme", "https"), (":authority", "model.test"), (":path", path)]
        self.client.send_headers(stream, [*head, *headers], **options)
        self.client.send_data(stream, body, end_stream=True, pad_length=pad)
        self.flush()
        return stream

    def begin(self, stream, *headers, status="200"):
        self.server.send_headers(
            stream, [(":status", status), ("content-type", "text/event-stream"), *headers]
        )
        self.flush()

    def say(self, stream, data, end=False, pad=None):
        self.server.send_data(stream, data, end_stream=end, pad_length=pad)
        self.flush()

    def call(self, path, answer=b"fine"):
        stream = self.ask(path)
        self.begin(stream)
        self.say(stream, answer, end=True)

    def lose(self, line):
        sent, data = self.script[line]
        self.script[line] = (sent, len(data))


def test_concurrent_streams_with_padding_priority_continuation_and_trailers():
    peers = Peers().start()
    long = ("x-long", "~" * 20_000)
    first = peers.ask("/a", gzip.compress(b"asked"), long, ("content-encoding", "gzip"), pad=7)
    second = peers.ask("/b", priority_weight=3)
    peers.server.send_headers(second, [(":status", "103")])
    peers.begin(second, status="429")
    peers.begin(first)
    peers.say(first, "好".encode()[:1], pad=0)
    peers.say(second, b"0\r\n\r\n", end=True, pad=200)
    peers.say(first, "好".encode()[1:])
    peers.server.send_headers(first, [("digest", "z")], end_stream=True)
    peers.flush()
    b, a = play(*peers.script)
    assert outline([a, b]) == [("/a", "好".encode(), False), ("/b", b"0\r\n\r\n", False)]
    assert (a.protocol, a.method, a.status, b.status, a.request_body) == (
        "http/2",
        "POST",
        200,
        429,
        b"asked",
    )
    assert a.request_headers == (long, ("content-encoding", "gzip"))
    assert a.response_headers == (("content-type", "text/event-stream"),)


@pytest.mark.parametrize("size", [0, 100, 65_536])
def test_a_change_of_table_size_and_a_pushed_stream(size):
    peers = Peers().start()
    peers.call("/a")
    for peer in peers.client, peers.server:
        peer.update_settings({SettingCodes.HEADER_TABLE_SIZE: size})
    peers.flush()
    big = ("x-big", "v" * 5000)
    for _ in range(2):
        stream = peers.ask("/a", b"{}", big)
        promised = [(":method", "GET"), (":scheme", "https"), (":authority", "x"), (":path", "/pushed")]
        peers.server.push_stream(stream, stream + 1, promised)
        peers.begin(stream + 1, big)
        peers.begin(stream, big)
        peers.say(stream, b"fine", end=True)
    exchanges = play(*peers.script)
    assert outline(exchanges) == [("/a", b"fine", False)] * 3
    assert big in exchanges[2].request_headers
    assert big in exchanges[2].response_headers


def test_a_reset_and_a_goaway_end_their_streams_at_once():
    peers = Peers().start()
    first, second, _ = peers.ask("/a"), peers.ask("/b"), peers.ask("/refused")
    peers.begin(first)
    peers.begin(second)
    peers.say(second, b"half")
    peers.client.reset_stream(second)
    peers.flush()
    peers.server.close_connection(last_stream_id=second)
    peers.flush()
    exchanges = play(*peers.script)
    assert outline(exchanges) == [("/b", b"half", False), ("/refused", b"", False), ("/a", b"", False)]
    assert [exchange.status for exchange in exchanges] == [200, None, 200]


def test_an_upgrade_to_h2c():
    peers = Peers()
    peers.server.initiate_upgrade_connection(peers.client.initiate_upgrade_connection())
    peers.script += [
        (
            OUT,
            message(b"POST /a HTTP/1.1", b"{}", b"Host: model.test", b"Content-Length: 2", b"Upgrade: h2c"),
        ),
        (IN, message(b"HTTP/1.1 101 Switching Protocols", b"", b"Upgrade: h2c")),
    ]
    peers.begin(1)
    peers.say(1, b"first", end=True)
    peers.call("/b")
    exchanges = play(*peers.script)
    assert outline(exchanges) == [("/a", b"first", False), ("/b", b"fine", False)]
    assert (exchanges[0].status, exchanges[0].request_body) == (200, b"{}")


def test_open_streams_have_a_bound():
    peers = Peers().start()
    peers.ask("/a")
    peers.call("/b")
    assert outline(play(*peers.script, limits=ParserLimits(streams=1))) == [
        ("/a", b"", True),
        ("/b", b"fine", False),
    ]


def test_a_lost_frame_keeps_the_events_after_it_and_later_calls_are_whole():
    peers = Peers().start()
    stream = peers.ask("/a")
    peers.begin(stream)
    for number in range(3):
        peers.say(stream, b'data: {"n":%d}\n\n' % number, end=number == 2)
    peers.lose(-2)
    peers.call("/b")
    exchanges, misses = record(peers.script)
    kept = b'data: {"n":0}\n\n' + HOLE + b'data: {"n":2}\n\n'
    assert (outline(exchanges), misses) == ([("/a", kept, True), ("/b", b"fine", False)], [])


def test_a_lost_request_is_a_miss_and_no_later_one_takes_a_stale_path():
    peers = Peers().start()
    peers.call("/a")
    line = len(peers.script)
    for path in "/lost", "/lost", "/new", "/new":
        peers.call(path)
    peers.lose(line)
    exchanges, misses = record(peers.script)
    assert [(e.url.rpartition("/")[2], bool(e.losses)) for e in exchanges] == [
        ("a", False),
        *[("new", True)] * 2,
    ]
    assert len(misses) == 2


def test_joining_midway_recovers_the_calls_whose_path_is_spelled_out():
    peers = Peers().start()
    peers.call("/a")
    peers.script.clear()
    peers.call("/b", b"data: {}")
    peers.call("/a")
    (exchange,), misses = record(peers.script)
    assert contents([exchange]) == [("https://unknown.invalid/b", b"{}", b"data: {}")]
    assert exchange.losses
    assert misses


def dialogue(rng):
    peers, truth, answers = Peers().start(), {}, {}
    for number in range(6):
        asked = b'{"ask":%d}' % number
        stream = peers.ask(f"/{number % 4}", asked, ("x-call", str(number)), pad=rng.choice([None, 3]))
        lines = [f'data: {{"call":{number},"text":"汉字🙂{n}"}}\n\n'.encode() for n in range(4)]
        answers[stream] = [None, *lines]
        truth[asked] = (f"/{number % 4}", lines, str(number))
        while answers and (number == 5 or rng.random() < 0.8):
            stream = rng.choice(list(answers))
            line = answers[stream].pop(0)
            if line is None:
                peers.begin(stream, ("x-call", str(stream // 2)))
            else:
                peers.say(stream, line, end=not answers[stream], pad=rng.choice([None, 0, 9]))
            if not answers[stream]:
                del answers[stream]
    return peers.script, truth


@seeded
def test_any_split_gives_the_same_exchanges(seed):
    rng = random.Random(seed)
    for _ in range(15):
        script, truth = dialogue(rng)
        exchanges, misses = record(script, rng)
        assert (exchanges, misses) == (record(script)[0], [])
        assert {e.request_body: e.response_body for e in exchanges if not e.losses} == {
            asked: b"".join(lines) for asked, (_, lines, _) in truth.items()
        }


@seeded
def test_after_any_gap_each_call_is_right_or_marked_or_missed(seed):
    rng = random.Random(seed)
    for _ in range(10):
        script, truth = dialogue(rng)
        for _ in range(25):
            exchanges, misses = record(with_gap(rng, script, rng.randrange(3, len(script))), rng)
            assert len(exchanges) == len(truth) or misses
            for exchange in exchanges:
                number = dict(exchange.request_headers).get("x-call")
                if exchange.request_body not in truth:
                    assert exchange.losses
                    continue
                path, lines, true_number = truth[exchange.request_body]
                assert exchange.url.endswith(path)
                assert {number, dict(exchange.response_headers).get("x-call")} <= {true_number, None}
                assert exchange.losses or (exchange.response_body, number) == (b"".join(lines), true_number)
                for piece in exchange.response_body.split(HOLE):
                    assert piece in b"".join(lines)


@seeded
def test_damaged_bytes_raise_nothing_and_do_not_depend_on_the_split(seed):
    rng = random.Random(seed)
    script, _ = dialogue(rng)
    for _ in range(150):
        damaged = script[:1]
        for sent, data in script[1:]:
            at = rng.randrange(len(data))
            noise = rng.randbytes(rng.randrange(4))
            damaged.append(
                (sent, data[:at] + noise + data[at + len(noise) :] if rng.random() < 0.3 else data)
            )
        assert contents(record(damaged, rng)[0]) == contents(record(damaged)[0])
