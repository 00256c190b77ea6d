"""Each target takes any bytes, and raises only for a fault of ours. Each has seeds that are valid input."""

import json
import random
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from msgspec.structs import replace

from tests.dialects.samples import REQUESTS
from tests.dialects.servers import SERVERS, Answer
from tests.dialects.wire import aws_frame, encode
from tests.support.dialogue import Wire
from tests.wire import script as wire
from tests.wire.test_http2 import Peers
from tests.wire.test_websocket import dialogue
from witty_insight import dialects
from witty_insight.atif.text import to_bytes
from witty_insight.atif.writing import write
from witty_insight.capture.ebpf.elf import Elf
from witty_insight.capture.ebpf.locate import locate
from witty_insight.dialects.events import read_events
from witty_insight.lineage.fingerprint import Reading
from witty_insight.lineage.linking import link
from witty_insight.lineage.placing import Placer
from witty_insight.lineage.profile import Profiles
from witty_insight.redact import Redactor
from witty_insight.store.split import Splitter
from witty_insight.trajectory.assembly import Setups, assemble
from witty_insight.trajectory.entries import Entries
from witty_insight.trajectory.groups import Groups
from witty_insight.trajectory.steps import call_steps
from witty_insight.wire.limits import ParserLimits
from witty_insight.wire.traffic import Traffic

CUT = b"\xfe\xfd"
SMALL = ParserLimits(head_bytes=512, body_bytes=4096, buffered_bytes=16_384, unanswered_requests=4, streams=4)
PROFILES, REDACTOR = Profiles(Path("/nonexistent")), Redactor()
KEY = "sk-" + "Ab3" * 12


def connection(data):
    """Stretches of traffic, each after a byte that gives its direction and whether it was lost."""
    stretches = filter(None, data.split(CUT))
    script = [(bool(part[0] & 1), len(part) if part[0] & 2 else part[1:]) for part in stretches]
    traffic = Traffic(wire.everything, SMALL)
    wire.feed(traffic, wire.events(script))
    assert not [miss.note for miss in traffic.take_misses() if miss.note.startswith("The parser failed")]
    assert traffic._context.room == SMALL.buffered_bytes


def packed(script):
    return CUT.join(bytes([sent]) + data for sent, data in script)


def http_seeds():
    stream = wire.streamed(b"data: {}\n\n", b"data: [DONE]\n\n")
    tunnel = [(True, wire.message(b"CONNECT a:80 HTTP/1.1")), (False, wire.message(b"HTTP/1.1 200 OK"))]
    plain = [(True, wire.post()), (False, wire.ok()), (True, wire.post()), (False, stream)]
    peers = Peers().start()
    peers.call("/a")
    peers.call("/b")
    return map(packed, (plain, tunnel + plain, peers.script))


def websocket_seeds():
    return (packed(dialogue(random.Random(1), mode, 2, 5)[0]) for mode in ("plain", "takeover"))


def response(data):
    """Redaction reads the framing too, and must leave as many events as there were."""
    redacted = REDACTOR.exchange(Wire().send(b"", data)).response_body
    before, after = read_events(data), read_events(redacted)
    assert before.unreadable or len(after.items) == len(before.items)


def sse_seeds():
    return (server.frame(server.stream(Answer(text=KEY), 20)) for server in SERVERS.values())


def event_stream(data):
    """No mutation would get past the checksums, so the input is also framed."""
    response(b"\0" + data)
    kinds = ({":event-type": "chunk"}, {":message-type": "exception"}, {":event-type": "contentBlockDelta"})
    parts = (part.partition(b"|") for part in filter(None, data.split(CUT)))
    response(b"".join(aws_frame(kinds[len(raw) % 3], payload, raw) for raw, _, payload in parts))


def event_stream_seeds():
    return (
        b'|{"bytes":"eyJhIjoxfQ=="}' + CUT + b'\x01a\x00|{"message":"m"}',
        b'\x00\x00|{"text":"%b"}' % KEY.encode(),
    )


def dialect(data):
    """A path, a request and a response, all the way to a document."""
    path, request, body = [*data.split(CUT), b"", b""][:3]
    exchange = replace(Wire().send(b"", body), url="https://a.test" + path.decode("latin-1"))
    split = Splitter(REDACTOR.json, REDACTOR.body).split(request)
    call = dialects.read_call("0" * 20, exchange, split, body)
    assert not [
        note for note in call.reply.problems if note.startswith("It could not") and "nested" not in note
    ]
    reading, placer, groups = Reading(call, split, PROFILES), Placer("s"), Groups("s")
    if placer.add([link(reading, SimpleNamespace(offering=lambda *_: [], reading=None)).linked]):
        (entry,) = Entries().add(reading, placer.places[call.id])
        groups.add((steps := call_steps(entry)).step, ("agent", "1"), steps.step.timestamp)
        trajectory = assemble(groups.get("s"), Setups().filled([steps])).trajectory
        json.loads(to_bytes(write(trajectory), indent=False))


def dialect_seeds():
    for server in SERVERS.values():
        for body in (encode(server.whole(Answer())), server.frame(server.stream(Answer(), 99))):
            yield CUT.join([server.path.encode(), encode(server.request), body])
    yield from (CUT.join([path.encode(), encode(request)]) for path, request in REQUESTS.items())


def elf(data):
    with suppress(ValueError):
        assert all(0 <= site.offset < len(data) for site in locate(Elf(data)).sites)


def elf_seeds():
    source = Path(__file__).parents[1] / "tests/capture/ebpf/nested.c"
    with tempfile.NamedTemporaryFile() as library:
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-Wl,-z,noseparate-code", source, "-o", library.name], check=True
        )
        return [Path(library.name).read_bytes()]


TARGETS = {
    "http": (connection, http_seeds),
    "websocket": (connection, websocket_seeds),
    "sse": (response, sse_seeds),
    "event-stream": (event_stream, event_stream_seeds),
    "dialects": (dialect, dialect_seeds),
    "elf": (elf, elf_seeds),
}
