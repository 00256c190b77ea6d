"""Input past a limit, under caps on memory and on CPU time."""

import base64
import gzip
import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.support.commands import all_documents, answer
from tests.support.dialogue import SECOND, START_NS, Agent, Wire, har
from tests.support.memory import measured
from tests.support.parts import require_programs
from tests.support.product import WITTY_INSIGHT
from tests.support.stories import write

CAPPED = ["prlimit", f"--data={1500 << 20}", "--cpu=60", *WITTY_INSIGHT]
MEGABYTE_OF_A = gzip.compress(b"a" * (1 << 20))


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b'{"log": {"entries": ["') + MEGABYTE_OF_A * 4000, "more than 256 MB"),
        (b'{"log": {"entries": [' + b"[" * 10**6, "nested too deeply"),
        (json.dumps({"agent": nested(300), "steps": []}).encode(), "nested more than 200 deep"),
        (b'{"steps": ' + b"9" * 10**6 + b"}", "too many digits"),
    ],
    ids=["huge", "deep HAR", "deep ATIF", "long number"],
)
def test_a_file_past_a_limit_is_refused(tmp_path, content, cause):
    require_programs("prlimit")
    done = measured([*CAPPED, "import", write(tmp_path / "a.json", content)])
    assert (done.status, cause in done.output, "Traceback" in done.output) == (1, True, False), done


def test_a_body_past_a_limit_is_marked_and_the_others_are_whole(tmp_path):
    require_programs("prlimit")
    wire = Wire()
    Agent(wire).user("Bomb").reply("A")
    wire.now_ns += 7200 * SECOND
    Agent(wire).user([{"type": "text", "text": "Deep", "more": nested(500)}]).reply("A")
    wire.now_ns += 7200 * SECOND
    Agent(wire).user("Deep arguments").reply(None, ("set", {"value": nested(500)}))
    Agent(wire).user("-----BEGIN PRIVATE KEY-----\n" * 10**5 + "secret=" * 10**5).reply("A")
    archive = har(wire.exchanges)
    bomb = {"text": base64.b64encode(MEGABYTE_OF_A * 4000).decode(), "encoding": "base64"}
    archive["log"]["entries"][0]["response"]["content"] = bomb
    assert measured([*CAPPED, "import", write(tmp_path / "a.har", archive)]).status == 0
    cut, deep, arguments, plain = all_documents("session")
    assert "was cut at the limit" in cut["notes"] and "nested more than 128 deep" in deep["notes"]
    assert json.loads(arguments["steps"][-1]["tool_calls"][0]["arguments"]["_raw"]) == {"value": nested(500)}
    assert plain["extra"]["complete"] and len(answer("list")) == 4


def write_har(path, megabytes):
    """Sessions of 100 calls, of which each has a new result of 4 KB."""
    with path.open("w") as file:
        file.write(
            '{"log": {"entries": [{"startedDateTime": "2026-01-01", "request": {"method": "GET", "url": "/"}}'
        )
        sessions = 0
        while file.tell() < megabytes << 20:
            sessions += 1
            agent = Agent(Wire(str(sessions), START_NS + sessions * 7200 * SECOND)).user(f"Run {sessions}")
            for step in range(100):
                agent.read(str(step), f"{sessions} {step} " * 700)
            file.writelines("," + json.dumps(entry) for entry in har(agent.wire.exchanges)["log"]["entries"])
        file.write("]}}")
    return sessions


@pytest.mark.slow
def test_a_har_of_1_gb_imports_in_the_memory_of_a_small_one(tmp_path):
    peaks = []
    for megabytes in (200, 1024):
        sessions, db = write_har(tmp_path / "a.har", megabytes), tmp_path / f"{megabytes}.db"
        done = measured([*WITTY_INSIGHT, "import", tmp_path / "a.har", "--db", db])
        (tmp_path / "a.har").unlink()
        assert f"imported {sessions * 100:,} calls in {sessions} sessions" in done.output
        peaks.append(done.peak_mb)
    print(peaks)
    assert peaks[1] < peaks[0] * 1.5


def test_a_large_import_shows_its_progress_at_a_terminal(tmp_path):
    write_har(tmp_path / "a.har", 40)
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen([*WITTY_INSIGHT, "import", tmp_path / "a.har"], stderr=terminal), suppress(OSError):
        os.close(terminal)
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert shown.count(b"%") > 3 and b"100%" in shown
