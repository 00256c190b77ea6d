"""A call that is on the wire and in a transcript counts once."""

import os
import random
from pathlib import Path

import pytest

from tests.support.commands import all_documents, answer, document, witty
from tests.support.dialogue import SECOND, START_NS, Agent, Wire
from tests.support.product import results, steps
from tests.support.transcripts import Claude, Gemini, Pi, outline
from witty_insight.cli.run_history import take_transcripts
from witty_insight.pipeline.ingest import Ingest
from witty_insight.redact import Redactor


class Both:
    """An agent that writes its transcript as its calls go over the wire. Only Claude Code names its session there."""

    def __init__(self, kind, home, name="a", start_ns=START_NS):
        self.writer, self.wire = kind(home, name, start_ns), Wire(name, start_ns)
        headers = {"x-claude-code-session-id": self.writer.session} if kind is Claude else {}
        self.agent = Agent(self.wire, headers=headers, tools=("Bash",))

    def user(self, typed, sent=None):
        self.writer.user(typed), self.agent.user(sent or typed)
        return self

    def reply(self, tokens, text, *tools):
        calls = [("Bash", {"command": what}) for _, what in tools]
        self.agent.reply(text, *calls, ids=[id for id, _ in tools], usage={"prompt_tokens": tokens})
        self.writer.now_ns = self.wire.exchanges[-1].ended_ns
        id = self.wire.exchanges[-1].response_body.split(b'"')[3].decode()
        self.writer.reply(tokens, text, *tools, **({"id": id} if isinstance(self.writer, Claude) else {}))
        return self

    def result(self, id, text):
        self.writer.result(id, text), self.agent.result(text)
        return self


def record(exchanges, db=None):
    with Ingest(db or Path(os.environ["WITTY_INSIGHT_DB"])) as ingest:
        ingest.add(exchanges)


def listed():
    return [
        (kind, one["id"])
        for kind in ("session", "trace", "conversation")
        for one in answer("list", f"{kind}s")
    ]


def story(both):
    both.user("Count.").reply(100, "Looking.", ("t1", "ls")).result("t1", "12").reply(200, "12.")
    return both.user("Price.").reply(300, "Looking again.", ("t2", "cat")).result("t2", "7 €")


STORY = [("Count.", None), ("Looking.", 100), ("12.", 200), ("Price.", None), ("Looking again.", 300)]


@pytest.mark.parametrize("kind", [Claude, Gemini])
@pytest.mark.parametrize("seed", range(12))
def test_any_order_of_arrival_gives_one_session_whose_ids_all_last(home, kind, seed):
    both, chance, ids = story(Both(kind, home)), random.Random(seed), set()
    exchanges, records = list(both.wire.exchanges), both.writer.records
    arrivals = ["call"] * len(exchanges) + ["line"] * len(records)
    both.writer.records = []
    for arrival in chance.sample(arrivals, len(arrivals)):
        if arrival == "call":
            record([exchanges.pop(0)])
        else:
            both.writer.add(records.pop(0)).save()
            witty("import", "--agents")
        ids.update(listed())
    (session,) = all_documents("session")
    assert (outline(session), results(session)) == (STORY, [("t1", "12"), ("t2", "7 €")])
    assert session["extra"]["sources"]["wire"] == {"lacks": ["1 tool result that the transcript has"]}
    assert "recorded_through" not in session["extra"]
    assert {document(*named)["extra"]["session_id"] for named in ids} == {session["session_id"]}
    sums = answer("list"), answer("list", "traces"), answer("usage")
    witty("rebuild")
    assert (all_documents("session"), (answer("list"), answer("list", "traces"), answer("usage"))) == (
        [session],
        sums,
    )


@pytest.mark.parametrize("kind", [Claude, Gemini])
@pytest.mark.parametrize("recorded", [[0], [1], [2], [0, 2], [1, 2]])
def test_the_transcript_fills_in_the_calls_that_were_not_recorded(home, kind, recorded):
    both = story(Both(kind, home))
    both.writer.save()
    record([both.wire.exchanges[at] for at in recorded])
    witty("import", "--agents")
    (session,) = all_documents("session")
    assert outline(session, "earlier_query", "earlier_reply", "unpaired_results") == STORY
    assert session["extra"]["complete"], session["notes"]
    assert session["extra"]["sources"]["wire"]["lacks"][0].startswith(f"{3 - len(recorded)} call")
    assert [one["calls"] for one in answer("list", "traces")] == [2, 1]


def test_the_wire_decides_tokens_and_the_transcript_who_typed_what(home):
    both = Both(Claude, home).user("Count @stock", "Count this file: 12 tins").reply(100, "12.")
    both.agent.user("Carry on with the plan.")
    both.writer.say("Carry on with the plan.", isMeta=True)
    both.reply(200, "Done.").writer.records[-1]["message"]["usage"]["output_tokens"] = 2
    both.agent.fork(system="You are naming a coding session", tools=()).user("Name it.").reply(
        "Tea", usage={"prompt_tokens": 50}
    )
    record(both.wire.exchanges)
    assert len(answer("list", "traces")) == 2
    witty("tag", "last", "task=tea")
    both.writer.save()
    witty("import", "--agents")
    (session,) = all_documents("session")
    assert [step["message"] for step in steps(session, "user") if step["extra"]["thread"] == "main"] == [
        "Count @stock"
    ]
    assert [step["metrics"]["completion_tokens"] for step in steps(session, "agent")] == [10, 10, 10]
    assert (len(answer("list", "traces")), session["extra"]["tags"]) == (1, {"task": "tea"})
    assert "1 call that the wire has" in session["extra"]["sources"]["transcript"]["lacks"]


def test_the_transcript_says_that_the_user_stopped_a_call(home):
    both = Both(Claude, home).user("Count.")
    both.agent.stop("There a", closed_by=None)
    record(both.wire.exchanges)
    assert answer("list")[0]["failed_calls"] == 1
    both.writer.say("[Request interrupted by user]").save()
    witty("import", "--agents")
    (session,) = all_documents("session")
    assert (outline(session), answer("list")[0]["failed_calls"]) == ([("Count.", None), ("There a", None)], 0)
    assert session["extra"]["complete"]


@pytest.mark.parametrize("wire_first", [False, True])
def test_runs_that_are_alike_in_every_count_stay_apart(home, wire_first):
    runs = [
        Both(Gemini, home, str(n), START_NS + n * SECOND // 100).user("Count.").reply(100, "12.")
        for n in range(5)
    ]
    for run in runs:
        run.writer.save()
    for is_wire in (wire_first, not wire_first):
        for run in runs:
            record(run.wire.exchanges) if is_wire else witty("import", run.writer.path)
    assert [(one["calls"], list(one["sources"])) for one in answer("list")] == [
        (1, ["wire", "transcript"])
    ] * 5


def test_a_later_run_with_the_same_counts_is_another_session(home):
    record(story(Both(Gemini, home)).wire.exchanges)
    story(Both(Gemini, home, "b", START_NS + 60 * SECOND)).writer.save()
    witty("import", "--agents")
    assert [list(one["sources"]) for one in answer("list")] == [["wire"], ["transcript"]]


@pytest.mark.parametrize("kind", [Claude, Gemini])
def test_a_recording_that_was_pruned_does_not_come_back_as_a_transcript(home, kind):
    record((both := story(Both(kind, home))).wire.exchanges)
    witty("prune", "--session", "last")
    both.writer.save()
    witty("import", "--agents")
    assert answer("list") == []


def test_a_recorder_hides_its_secrets_in_what_an_import_stored_meanwhile(home):
    both = Both(Claude, home).user("Log in with tinkettle63q.").reply(100, "Done.")
    both.writer.save()
    witty("import", "--agents")
    assert answer("search", "tinkettle63q")
    with Ingest(
        Path(os.environ["WITTY_INSIGHT_DB"]), redactor=Redactor({"MY_PASSWORD": "tinkettle63q"})
    ) as ingest:
        ingest.add(both.wire.exchanges)
        assert take_transcripts(ingest, [os.environ], 0, bool, by_any_recorder=False) == []
    assert outline(document("session", "last")) == [("Log in with [REDACTED].", None), ("Done.", 100)]
    assert not answer("search", "tinkettle63q")


def test_two_calls_that_pi_writes_down_as_one_summary_count_as_two(home):
    both = story(Both(Pi, home))
    for tokens in (50, 70):
        summariser = Agent(both.wire, system="You summarise conversations.")
        summariser.user(f"Summarise this, part {tokens}: Count. Looking. 12. Price. Looking again.")
        summariser.reply(f"Summary {tokens}.", usage={"prompt_tokens": tokens, "completion_tokens": 5})
    both.writer.now_ns = both.wire.exchanges[-1].ended_ns
    summed = {"summary": "Summary 50. Summary 70.", "usage": {"input": 120, "output": 10}}
    both.writer.add({"type": "compaction", "id": "c1", "timestamp": both.writer.tick()} | summed).save()
    record(both.wire.exchanges)
    witty("import", "--agents")
    assert [(row["calls"], row["prompt_tokens"]) for row in answer("usage", "--by", "day")] == [(5, 720)]


def test_the_branch_of_a_later_recording_is_not_that_of_the_start(home):
    both = Both(Gemini, home)
    both.agent = Agent(both.wire, system="Working directory: /home/user/tea\nCurrent branch: later")
    story(both).writer.save()
    record(both.wire.exchanges[2:])
    assert answer("list")[0]["branch"] == "later"
    witty("import", "--agents")
    assert not answer("list")[0].get("branch")
