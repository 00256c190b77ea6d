"""A response that is cut short says which side ended it."""

import random
from itertools import chain

import pytest
from websockets.frames import Frame, Opcode

from tests.wire.script import IN, OUT, events, everything, feed, message, ok, post, streamed
from tests.wire.test_http2 import Peers
from tests.wire.test_websocket import HANDSHAKE, dialogue, text
from witty_insight.model.exchange_id import exchange_id
from witty_insight.model.stream import HungUp
from witty_insight.wire.traffic import Traffic

OTHER = {"client": "server", "server": "client"}
each_side = pytest.mark.parametrize("side", OTHER)
BEGUN = streamed(b"data: {}\n\n", end=b"")


def played(script, *sides):
    *before, closed = events(script)
    return feed(
        Traffic(everything), chain(before, (HungUp(1, side, closed.at_ns) for side in sides), [closed])
    )


def closers(script, *sides):
    return [exchange.closed_by for exchange in played(script, *sides)]


@each_side
@pytest.mark.parametrize("response", [b"", b"HTTP/1.1 2", BEGUN, ok()[:-1]])
def test_only_the_unfinished_response_names_the_side_that_hung_up_first(side, response):
    script = [(OUT, post()), (IN, ok()), (OUT, post(b"/b")), (IN, response)]
    assert closers(script, side, OTHER[side]) == [None, side]
    assert closers(script) == [None, None]


@each_side
def test_it_changes_neither_id_nor_losses(side):
    (known,), (unknown,) = (played([(OUT, post()), (IN, BEGUN)], *sides) for sides in ([side], []))
    assert (exchange_id(known), known.losses) == (exchange_id(unknown), unknown.losses)


def test_a_body_of_no_stated_length_ends_normally_when_the_server_closes():
    script = [(OUT, post()), (IN, message(b"HTTP/1.1 200 OK", b"data: {}\n\n"))]
    assert (closers(script, "server"), closers(script, "client")) == ([None], ["client"])


def test_it_is_unknown_if_the_end_of_the_response_may_have_been_lost():
    peers = Peers().start()
    peers.begin(stream := peers.ask("/a"))
    peers.say(stream, b"last", end=True)
    peers.lose(-1)
    socket = dialogue(random.Random(0), "plain", calls=1)[0]
    for script in [(OUT, post()), (IN, BEGUN), (IN, 50)], peers.script, [*socket[:-1], (IN, 50)]:
        assert closers(script, "client") == [None]


@each_side
def test_http2_names_who_reset_a_stream_apart_from_who_closed_the_connection(side):
    peers = Peers().start()
    peers.call("/whole")
    peers.begin(reset := peers.ask("/reset"))
    peers.ask("/left")
    getattr(peers, side).reset_stream(reset)
    peers.flush()
    assert closers(peers.script, OTHER[side]) == [None, side, OTHER[side]]


@pytest.mark.parametrize(("code", "of_the_accepted"), [(0, "client"), (2, "server")])
def test_a_server_that_goes_away_ends_what_it_refuses_and_with_an_error_all(code, of_the_accepted):
    peers = Peers().start()
    peers.begin(accepted := peers.ask("/accepted"))
    peers.ask("/refused")
    peers.server.close_connection(code, last_stream_id=accepted)
    peers.flush()
    assert closers(peers.script, "client") == ["server", of_the_accepted]


@each_side
@pytest.mark.parametrize("path", [b"/v1/responses", b"/v1/realtime"])
def test_on_a_websocket_the_first_close_frame_decides(side, path):
    def frame(sender, opcode, data=b""):
        return sender == "client", Frame(opcode, data).serialize(mask=sender == "client")

    script = [(sent, data.replace(b"/v1/responses", path)) for sent, data in HANDSHAKE]
    script += [frame("client", Opcode.TEXT, text("create", 1))]
    script += [frame("server", Opcode.TEXT, text("created", 1, response={"id": "r"}))]
    assert closers(script, side) == [side]
    script += [frame(side, Opcode.CLOSE), frame(OTHER[side], Opcode.CLOSE)]
    assert closers(script, OTHER[side]) == [side]
