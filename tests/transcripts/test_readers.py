"""What each agent's files give."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

from tests.support.commands import all_documents, answer, document, witty
from tests.support.product import results, steps
from tests.support.transcripts import (
    FIRST_TURN,
    FOLDER,
    LINE_WRITERS,
    WRITERS,
    Claude,
    Codex,
    Gemini,
    Opencode,
    Pi,
    Qwen,
    first_turn,
    outline,
)
from witty_insight.atif import validation


def imported(*writers):
    for writer in writers:
        writer.save()
    said = witty("import", "--agents").stderr
    assert "could not be read (" not in said
    documents = all_documents("session")
    for one in (*documents, *all_documents("trace"), *all_documents("conversation")):
        validation.read(one)
    return documents


@pytest.mark.parametrize("kind", WRITERS)
def test_queries_calls_tokens_and_results(home, kind):
    (session,) = imported(writer := first_turn(kind(home)))
    assert outline(session) == FIRST_TURN
    assert dict(results(session)) == {"t1": "12 tins", "t2": "7 €"}
    totals = session["final_metrics"]
    assert [totals[f"total_{name}_tokens"] for name in ("prompt", "completion", "cached")] == [300, 20, 80]
    extra = session["extra"]
    assert (session["agent"]["name"], extra["project"], extra["agent_session_id"]) == (
        kind.name,
        FOLDER,
        writer.session,
    )
    assert (list(extra["sources"]), extra["recorded_through"], extra["complete"]) == (
        ["transcript"],
        "transcript",
        True,
    )
    assert extra.get("branch") == ("oolong" if kind in (Claude, Codex, Qwen) else None)
    assert document("session", writer.session) == document("session", writer.session[:8]) == session
    assert [hit["field"] for hit in answer("search", "7 €")] == ["result"]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_rewound_turn_is_marked_and_still_counts(home, kind):
    imported(writer := first_turn(kind(home)).user("Sell them.").reply(300, "Sold."))
    (session,) = imported(writer.rewind().user("Keep them.").reply(400, "Kept."))
    rewound = [("Sell them.", None, "abandoned"), ("Sold.", 300, "abandoned")]
    assert outline(session) == [*FIRST_TURN, *rewound, ("Keep them.", None), ("Kept.", 400)]
    assert len(answer("list", "traces")) == 3


@pytest.mark.parametrize("kind", [Claude, Codex])
@pytest.mark.parametrize("fork_first", [False, True])
def test_a_forks_copy_counts_once_and_every_id_keeps_exporting(home, kind, fork_first):
    fork = (parent := first_turn(kind(home))).fork("b").user("And now?").reply(300, "Still 12.")
    imported(fork if fork_first else parent)
    listed = [
        (noun, one["id"])
        for noun in ("session", "trace", "conversation")
        for one in answer("list", f"{noun}s")
    ]
    (session,) = imported(parent, fork)
    assert outline(session) == [*FIRST_TURN, ("And now?", None), ("Still 12.", 300)]
    assert all(document(*named)["extra"]["session_id"] == session["session_id"] for named in listed)


def test_subagents_go_under_their_calls_and_a_missing_one_is_stated(home):
    main = (
        Claude(home)
        .user("Share it out.")
        .reply(100, "Yes.", ("t1", "Count."), ("t2", "Price."), ("t3", "Lost."))
    )
    second, first = (
        main.subagent(id).user(task).reply(n, "Done.")
        for id, task, n in (("b", "Price.", 70), ("c", "Count.", 60))
    )
    main.now_ns = second.now_ns
    main.result("t1", "a").result("t2", "b").result("t3", "c", agentId="gone").reply(200, "All done.")
    (session,) = imported(main, first, second)
    started = {
        step["metrics"]["prompt_tokens"]: step["extra"].get("origin_tool") for step in steps(session, "agent")
    }
    assert started == {100: None, 60: 0, 70: 1, 200: None}
    assert len(answer("list", "traces")) == 1
    assert "sub-agent that it started is missing" in session["notes"]


@pytest.mark.parametrize("has_own_file", [False, True])
def test_a_subagent_in_progress_lines_counts_once(home, has_own_file):
    main = Claude(home).user("Share it out.").reply(100, "Yes.", ("t1", "Count."))
    helper = main.subagent("b").user("Count.").reply(60, "12.")
    for record in helper.records:
        data = {"type": "agent_progress", "agentId": "b", "message": record | {"parentUuid": None}}
        main.line("progress", data=data, parentToolUseID="t1")
    (session,) = imported(main.result("t1", "12.", agentId="b").reply(200, "12."), *[helper] * has_own_file)
    assert [step["extra"]["thread"] for step in steps(session, "agent")] == ["main", "subagent", "main"]
    assert session["extra"]["complete"]


def test_only_what_the_user_typed_into_claude_code_is_a_query(home):
    writer = (
        Claude(home)
        .say("<command-name>/model</command-name>")
        .say("<local-command-stdout>Set</local-command-stdout>")
    )
    writer.say(
        "<command-message>brew</command-message>\n<command-name>/brew</command-name>\n<command-args>green</command-args>"
    )
    writer.say("The text of that command.", isMeta=True).reply(100, "Brewing.", ("t1", "brew")).result(
        "t1", "ok"
    )
    writer.line(
        "attachment", attachment={"type": "queued_command", "prompt": "Stronger.", "commandMode": "prompt"}
    )
    writer.reply(200, "Yes.").say("<task-notification>Done</task-notification>").reply(300, "It is ready.")
    writer.user("Pour it.").say("[Request interrupted by user]").user("Wait.").reply(400, "Waiting.")
    (session,) = imported(writer)
    assert [step["message"] for step in steps(session, "user")] == [
        "/brew green",
        "Stronger.",
        "Pour it.",
        "Wait.",
    ]
    assert [(one["query"], one["calls"]) for one in answer("list", "traces")] == [
        ("/brew green", 1),
        ("Stronger.", 2),
        ("Pour it.", 0),
        ("Wait.", 1),
    ]


def test_what_claude_code_did_not_write_down_is_stated(home):
    writer = first_turn(Claude(home)).line("system", subtype="compact_boundary", parentUuid=None)
    writer.say("This session is being continued.", isCompactSummary=True).user("Go on.").reply(
        300, "Yes.", stop=None
    )
    (session,) = imported(writer)
    assert "abandoned" not in json.dumps(session)
    assert [note.partition(": ")[2][:30] for note in session["notes"].splitlines()] == [
        "The call that wrote this summa",
        "The agent wrote down its outpu",
    ]


def test_replies_with_one_id_are_told_apart_and_a_result_may_come_first(home):
    writer = (
        Claude(home)
        .user("Go.")
        .result("t1", "early")
        .reply(100, "One.", ("t1", "a"), id="same")
        .reply(200, "Two.", id="same")
    )
    (session,) = imported(writer)
    assert (outline(session), results(session)) == (
        [("Go.", None), ("One.", 100), ("Two.", 200)],
        [("t1", "early")],
    )


@pytest.mark.parametrize(("user", "named"), [("Tea time", "Tea time"), ("", "Stock of tea")])
def test_the_agents_title_names_the_session_until_a_tag_does(home, user, named):
    writer = first_turn(Claude(home)).add({"type": "custom-title", "customTitle": user})
    (session,) = imported(writer.add({"type": "ai-title", "aiTitle": "Stock of tea"}))
    assert session["extra"]["tags"] == {"name": named}
    witty("tag", "last", "name=Mine")
    assert imported(writer.user("More.").reply(300, "Yes."))[0]["extra"]["tags"] == {"name": "Mine"}


def test_codex_has_its_titles_in_a_database(home):
    writer = first_turn(Codex(home)).save()
    with closing(sqlite3.connect(home / ".codex/state_5.sqlite")) as database, database:
        database.execute("CREATE TABLE threads (id, title, first_user_message)")
        database.executemany(
            "INSERT INTO threads VALUES (?, 'Stock of tea', 'q')", [(writer.session,), ("gone",)]
        )
    assert [one["extra"]["tags"] for one in imported()] == [{"name": "Stock of tea"}]


def test_codex_forks_without_turn_ids_keep_their_own_calls(home):
    fork = (parent := first_turn(Codex(home))).fork("b").user("Again.").reply(300, "A.")
    parent.user("Again.").reply(400, "B.")
    for writer in (parent, fork):
        writer.records = [one for one in writer.records if one["payload"].get("type") != "task_started"]
    (session,) = imported(parent, fork)
    assert session["final_metrics"]["total_prompt_tokens"] == 1000


def test_an_older_gemini_file_is_one_object_that_is_written_anew(home):
    writer = first_turn(Gemini(home)).save()
    writer.path.unlink()
    for more in (lambda: None, lambda: writer.user("More.").reply(300, "Yes.")):
        more()
        header, *messages = writer.records
        whole = header | {"messages": list({one["id"]: one for one in messages}.values())}
        writer.path.with_suffix(".json").write_text(json.dumps(whole, indent=2))
        (session,) = imported()
    assert outline(session) == [*FIRST_TURN, ("More.", None), ("Yes.", 300)]


def test_an_older_opencode_keeps_a_file_for_each_part(home):
    writer, storage = first_turn(Opencode(home)), home / ".local/share/opencode/storage"
    files = {"session/tea/ses_1": {"id": "ses_1", "directory": FOLDER}}
    for id, data, parts in writer.records:
        files |= {f"message/ses_1/{id}": data} | {
            f"part/{id}/prt_{id}{at}": part | {"messageID": id} for at, part in enumerate(parts)
        }
    for name, content in files.items():
        (storage / name).parent.mkdir(parents=True, exist_ok=True)
        (storage / f"{name}.json").write_text(json.dumps(content, indent=2))
    assert list(map(outline, imported())) == [FIRST_TURN]


def test_qwens_subagents_and_side_calls_come_from_its_telemetry(home):
    writer = Qwen(home).user("Share it out.").reply(100, "Yes.", ("t1", "counter"))
    writer.report(60, prompt_id="s#counter-x1#0", subagent_name="counter").result("t1", "12").report(
        70
    ).reply(200, "12.")
    (session,) = imported(writer)
    calls = [(step["metrics"]["prompt_tokens"], step["extra"]["thread"]) for step in steps(session, "agent")]
    assert calls == [(100, "main"), (60, "subagent"), (70, "side"), (200, "main")]


def test_counts_that_are_missing_are_left_out_and_not_zero(home):
    zeros = {"input": 0, "output": 0, "cacheRead": 0}
    writer = (
        Pi(home)
        .user("Go.")
        .message(role="assistant", content="Hal", model="m", usage=zeros, stopReason="aborted")
    )
    (session,) = imported(writer)
    (step,) = steps(session, "agent")
    assert "metrics" not in step and step["extra"]["cancelled"] and "duration_ms" not in step["extra"]
    assert answer("list")[0]["uncounted_calls"] == 1


def damaged(value, chance):
    if chance.random() < 0.04:
        return chance.choice([None, True, -1, 1e30, "", "x", [], [[]], [{}], {}, {"type": []}])
    if isinstance(value, dict):
        return {key: damaged(item, chance) for key, item in value.items() if chance.random() > 0.02}
    return [damaged(item, chance) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(20))
def test_values_of_the_wrong_type_stop_nothing(home, seed):
    chance, writers = random.Random(seed), []
    for number, kind in enumerate(LINE_WRITERS * 8):
        writer = first_turn(kind(home, str(number))).rewind().user("More.").reply(300, "Yes.")
        writer.records[1:] = [damaged(one, chance) for one in writer.records[1:]]
        writers.append(writer)
    assert len(imported(*writers)) >= 38


def test_an_early_codex_writes_the_counts_before_the_reply(home):
    writer = Codex(home).user("Count.")
    for tokens, text, tools in ((100, "Looking.", [("t1", "ls")]), (200, "12.", [])):
        start = len(writer.line("turn_context", model="gpt-5.5").records)
        writer.reply(tokens, text, *tools)
        writer.records[start:] = writer.records[-2:] + writer.records[start:-2]
        writer.result("t1", "12") if tools else None
    assert list(map(outline, imported(writer))) == [[("Count.", None), ("Looking.", 100), ("12.", 200)]]


def test_a_codex_fork_that_only_names_its_parent_is_in_its_session_and_a_review_is_no_call(home):
    fork = Codex(home, "b", (parent := first_turn(Codex(home))).now_ns)
    fork.records[0]["payload"]["forked_from_id"] = parent.session
    fork.user("And now?").reply(300, "Still 12.")
    fork.line("response_item", type="message", role="user", content="<user_action>A review.</user_action>")
    fork.line("response_item", type="message", role="assistant", content="No faults.")
    assert list(map(outline, imported(parent, fork))) == [
        [*FIRST_TURN, ("And now?", None), ("Still 12.", 300)]
    ]


def test_qwens_turn_after_a_background_agent_is_one_main_call(home):
    writer = Qwen(home).user("Count.").reply(100, "12.")
    writer.records[1]["systemPayload"]["uiEvent"] |= {"prompt_id": "s########1", "subagent_name": "counter"}
    assert list(map(outline, imported(writer))) == [[("Count.", None), ("12.", 100)]]


def test_a_tool_that_is_stopped_in_pi_is_no_call_and_no_error(home):
    writer = Pi(home).user("Wait.").reply(100, "Waiting.", ("t1", "sleep 9"))
    writer.message(role="toolResult", toolCallId="t1", content="Command aborted", isError=True)
    writer.message(role="assistant", content=[], stopReason="aborted", model="gpt-5.5")
    imported(writer)
    assert ([one["calls"] for one in answer("list")], answer("findings")) == ([1], [])


def test_a_history_that_gemini_writes_again_holds_no_new_query(home):
    writer = first_turn(Gemini(home))
    now = writer.tick()
    for kind, text in (("user", "An old query."), ("gemini", "An old reply.")):
        writer.add({"id": writer.new_id(), "timestamp": now, "type": kind, "content": [{"text": text}]})
    writer.user("And now?").reply(300, "Still 12.")
    assert list(map(outline, imported(writer))) == [[*FIRST_TURN, ("And now?", None), ("Still 12.", 300)]]


def test_an_older_claude_code_has_queued_words_only_in_its_queue(home):
    writer = Claude(home).user("Count.").reply(100, "Looking.", ("t1", "ls"))
    writer.add({"type": "queue-operation", "operation": "enqueue", "content": "Tins only."}).result(
        "t1", "12"
    )
    writer.add({"type": "queue-operation", "operation": "remove", "timestamp": writer.tick()}).reply(
        200, "12."
    )
    writer.records[0] |= {"version": "2.0.65"}
    writer.records = [one | {"gitBranch": "HEAD"} for one in writer.records]
    (session,) = imported(writer)
    assert outline(session) == [("Count.", None), ("Looking.", 100), ("Tins only.", None), ("12.", 200)]
    assert "branch" not in session["extra"]


def test_an_undo_that_opencode_takes_back_abandons_nothing(home):
    writer = first_turn(Opencode(home)).save()
    for later_ms, revert in enumerate((None, json.dumps({"messageID": writer.records[0][0]}), None)):
        with closing(sqlite3.connect(writer.path)) as database, database:
            database.execute(
                "UPDATE session SET revert = ?, time_updated = time_updated + ?", (revert, later_ms)
            )
        (session,) = imported()
        assert len(outline(session)[0]) == 2 + bool(revert)
