"""A fault of ours on one exchange costs no other."""

import pytest

import witty_insight
from tests.support.commands import witty
from tests.support.dialogue import SECOND, Agent, Wire, documents, outline, stored
from tests.wire.script import IN, OUT, events, everything, feed, ok, post
from witty_insight import dialects, errors, redact
from witty_insight.dialects import openai_chat
from witty_insight.errors import WittyError
from witty_insight.insights.findings import calls
from witty_insight.insights.tokens import Prompts
from witty_insight.lineage import fingerprint
from witty_insight.pipeline import session
from witty_insight.pipeline.ingest import Ingest
from witty_insight.wire.http1 import Http1
from witty_insight.wire.traffic import Traffic


def failing_on_poison(monkeypatch, owner, name):
    sound = getattr(owner, name)

    def failing(*arguments):
        if "POISON" in repr(arguments):
            raise ZeroDivisionError
        return sound(*arguments)

    monkeypatch.setattr(owner, name, failing)


def three_calls():
    wire = Wire()
    for text in ("First", "POISON", "Last"):
        wire.now_ns += 7200 * SECOND
        Agent(wire).user(text).reply(text)
    return wire.exchanges


@pytest.mark.parametrize(
    "place",
    [(redact, "hide_in_response"), (openai_chat, "read_reply"), (fingerprint, "read_speech")],
    ids=lambda place: place[1],
)
def test_the_call_is_kept_and_marked_and_those_after_it_are_whole(monkeypatch, place):
    failing_on_poison(monkeypatch, dialects, "is_model_traffic")
    failing_on_poison(monkeypatch, *place)
    first, poisoned, last = documents(three_calls())
    assert (first["extra"]["complete"], outline(last)) == (True, ["user: Last", "agent: Last"])
    assert "ZeroDivisionError" in poisoned["notes"]


def test_a_session_that_cannot_be_indexed_is_listed_with_the_others(monkeypatch):
    failing_on_poison(monkeypatch, Prompts, "add")
    with stored(three_calls()) as store:
        assert [session.complete for session in store.sessions()] == [True, False, True]


def test_a_session_whose_steps_cannot_be_made_is_listed_with_the_others(monkeypatch):
    failing_on_poison(monkeypatch, session, "call_steps")
    with stored(three_calls()) as store:
        assert [listed.complete for listed in store.sessions()] == [True, False, True]
        assert outline(store.export("session", "last")) == ["user: Last", "agent: Last"]


def test_a_connection_goes_on_after_its_reader_has_raised(monkeypatch):
    failing_on_poison(monkeypatch, Http1, "feed")
    traffic = Traffic(everything)
    script = [(OUT, post(b"/a")), (IN, ok(b"POISON")), (OUT, post(b"/b")), (IN, ok())]
    broken, whole = feed(traffic, events(script))
    assert (bool(broken.losses), whole.losses, whole.response_body) == (True, (), b"fine")
    assert "ZeroDivisionError" in traffic.take_misses()[0].note


def test_debugging_shows_where_a_parser_or_the_redactor_failed(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv(errors.DEBUG_VARIABLE, "1")
    failing_on_poison(monkeypatch, Http1, "feed")
    failing_on_poison(monkeypatch, redact, "hide_in_response")
    feed(Traffic(everything), events([(OUT, post(b"/a")), (IN, ok(b"POISON"))]))
    assert "in failing\n" in capsys.readouterr().err
    with Ingest(tmp_path / "store.db") as ingest:
        ingest.add(three_calls())
    assert "in failing\n" in capsys.readouterr().err


def test_a_check_that_could_not_run_fails_and_says_where_on_request(monkeypatch, tmp_path):
    failing_on_poison(monkeypatch, calls, "endings")
    db = tmp_path / "store.db"
    with Ingest(db) as ingest:
        ingest.add(three_calls())
    quiet = witty("findings", "--fail-on", "any", "--db", db, status=1).stderr
    assert ("1 session(s) could not be examined" in quiet, "Traceback" in quiet) == (True, False)
    assert "could not be examined" in witty("usage", "--db", db).stderr
    with witty_insight.open_store(db) as store, pytest.raises(WittyError):
        store.findings()
    witty("findings", "last", "--fail-on", "any", "--db", db)
    monkeypatch.setattr(errors, "_switches", set())
    told = witty("--debug", "findings", "--db", db, status=1).stderr
    assert "in failing\n" in told
    assert "ZeroDivisionError" in told
