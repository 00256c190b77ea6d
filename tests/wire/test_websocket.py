import json
import random
import zlib

import pytest
from websockets.extensions.permessage_deflate import PerMessageDeflate
from websockets.frames import Frame, Opcode

from tests.wire.script import IN, OUT, message, play, record, with_gap
from witty_insight.wire.limits import ParserLimits

HANDSHAKE = [
    (OUT, message(b"GET /v1/responses HTTP/1.1", b"", b"Host: model.test", b"Upgrade: websocket")),
    (IN, message(b"HTTP/1.1 101 Switching Protocols", b"", b"Upgrade: websocket")),
]
each_mode = pytest.mark.parametrize("mode", ["plain", "takeover", "no takeover"])


def text(kind, call, **fields):
    return json.dumps({"type": f"response.{kind}", "call": call, **fields}, ensure_ascii=False).encode()


def dialogue(rng, mode, calls=4, filler=300):
    """Frames from the websockets library, a message to a line, and the two bodies of each call."""
    fresh = mode == "no takeover"
    extensions = {
        sent: [] if mode == "plain" else [PerMessageDeflate(fresh, fresh, 15, 15)] for sent in (OUT, IN)
    }

    def line(sent, payload):
        cut = rng.randrange(30, len(payload))
        frames = [Frame(Opcode.TEXT, payload)]
        if rng.random() < 0.3:
            first, rest = Frame(Opcode.TEXT, payload[:cut], fin=False), Frame(Opcode.CONT, payload[cut:])
            frames = [first, Frame(Opcode.PING, b"0\r\n\r\n"), rest]
        return sent, b"".join(frame.serialize(mask=sent, extensions=extensions[sent]) for frame in frames)

    script, truth = list(HANDSHAKE), []
    for call in range(calls):
        asked = text("create", call, input="汉字🙂" * rng.randrange(filler))
        events = [
            text("created", call),
            text("delta", call, delta="好" * 50),
            text("completed", call, usage=7),
        ]
        script += [line(OUT, asked), *(line(IN, event) for event in events)]
        truth.append((asked, b"\n".join([*events, b""])))
    return script, truth


@pytest.fixture(autouse=True)
def seeded_masks(monkeypatch):
    monkeypatch.setattr("secrets.token_bytes", random.Random(0).randbytes)


def bodies(exchanges):
    return [(e.request_body, e.response_body) for e in exchanges]


@each_mode
def test_each_request_is_an_exchange_with_the_handshake(mode):
    script, truth = dialogue(random.Random(0), mode)
    exchanges = play(*script, (OUT, Frame(Opcode.CLOSE, b"\x03\xe8").serialize(mask=True)))
    assert bodies(exchanges) == truth
    assert {(e.protocol, e.url, e.status, e.losses) for e in exchanges} == {
        ("websocket", "https://model.test/v1/responses", 101, ())
    }
    assert (exchanges[0].started_ns, exchanges[0].first_byte_ns, exchanges[0].ended_ns) == (3, 4, 6)


@each_mode
def test_any_split_gives_the_same_exchanges(mode):
    rng = random.Random(1)
    for _ in range(30):
        script, truth = dialogue(rng, mode, filler=rng.choice([5, 20_000]))
        exchanges, misses = record(script, rng)
        assert (bodies(exchanges), misses) == (truth, [])
        assert exchanges == record(script)[0]


def test_a_frame_in_the_same_read_as_the_handshake_is_kept_in_step():
    script, truth = dialogue(random.Random(0), "plain")
    script[1:2] = [(IN, HANDSHAKE[1][1] + b"\x89\x02h"), (IN, b"i")]
    exchanges = play(*script)
    assert (bodies(exchanges), exchanges[0].losses) == (truth, ())


@each_mode
def test_after_any_gap_each_call_is_right_or_marked_or_missed(mode):
    rng = random.Random(2)
    for _ in range(400):
        script, truth = dialogue(rng, mode)
        exchanges, misses = record(with_gap(rng, script, rng.randrange(2, len(script) - 4)), rng)
        assert len(exchanges) == len(truth)
        for exchange, (asked, answered) in zip(exchanges, truth, strict=True):
            assert exchange.request_body == asked or (
                not exchange.request_body and misses and exchange.losses
            )
            assert exchange.response_body == answered or exchange.losses
            assert set(exchange.response_body.splitlines()) <= set(answered.splitlines())
        if mode != "takeover":
            assert (bodies(exchanges)[-1], exchanges[-1].losses) == (truth[-1], ())


def test_a_lost_event_keeps_the_usage_after_it():
    script, _ = dialogue(random.Random(0), "no takeover", calls=1)
    script[4] = (IN, len(script[4][1]))
    (exchange,), misses = record(script)
    assert exchange.response_body.splitlines() == [text("created", 0), text("completed", 0, usage=7)]
    assert (exchange.losses, misses) == (("The capture lost events of the response.",), [])


@each_mode
@pytest.mark.parametrize("lost", [[(IN, len(HANDSHAKE[1][1]))], None], ids=["lost", "midway"])
def test_a_socket_whose_handshake_was_not_seen_is_a_miss(mode, lost):
    script, _ = dialogue(random.Random(0), mode)
    _, misses = record(([HANDSHAKE[0], *lost] if lost else []) + script[2:])
    assert len(misses) == 1


def test_a_bomb_is_a_miss():
    packer = zlib.compressobj(wbits=-15)
    bomb = (packer.compress(bytes(100_000)) + packer.flush(zlib.Z_SYNC_FLUSH))[:-4]
    frame = b"\xc1\xfe" + len(bomb).to_bytes(2) + bytes(4) + bomb
    exchanges, misses = record([*HANDSHAKE, (OUT, frame)], limits=ParserLimits(body_bytes=1000))
    assert (exchanges, len(misses)) == ([], 1)


def test_random_bytes_raise_nothing_and_make_no_whole_exchange():
    rng = random.Random(3)
    for _ in range(300):
        noise = [(sent, rng.randbytes(2000)) for sent in (OUT, IN, OUT, IN)]
        exchanges, misses = record([*HANDSHAKE, *noise], rng)
        # Noise may also read as the start of a frame that is never finished.
        assert misses or not exchanges
        assert all(exchange.losses for exchange in exchanges)
