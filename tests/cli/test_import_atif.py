import gzip
import json
import socket

import pytest

from tests.support.commands import all_documents, answer, document, refusal, witty
from tests.support.harbor import harbor_errors
from tests.support.product import stored_bytes
from tests.support.stories import harbor_job, picture, png, query, reply, trajectory, use, write

pytestmark = pytest.mark.usefixtures("here")

RUN = trajectory("run-1", query("Count the herons"), use("a", "read", "3 herons"), reply("Three"))


def prompt_tokens():
    return sum(row["prompt_tokens"] for row in answer("usage"))


@pytest.mark.parametrize("minor", range(9))
def test_each_version_comes_back_with_equal_steps(here, minor):
    witty("import", write(here / "t.json", RUN | {"schema_version": f"ATIF-v1.{minor}"}))
    assert document("session", "run-1")["steps"] == RUN["steps"]
    assert prompt_tokens() == 200


def test_json_lines_gzip_and_stdin(here):
    lines = b"".join(json.dumps(RUN | {"session_id": name}).encode() + b"\n" for name in "ab")
    witty("import", write(here / "t.jsonl.gz", gzip.compress(lines)))
    witty("import", "-", stdin=json.dumps(RUN))
    assert sorted(session["id"] for session in answer("list")) == ["a", "b", "run-1"]


def test_a_job_is_one_session_and_copied_context_counts_once(here):
    files = harbor_job(here / "job")
    assert "3 ATIF documents in session trial" in witty("import", "job").stderr
    assert "3 already stored" in witty("import", "job").stderr
    assert prompt_tokens() == 1111
    assert document("session", "trial")["steps"] == files["trajectory.json"]["steps"]
    assert document("conversation", "child")["steps"] == files["trajectory.sub.json"]["steps"]
    assert [found["kind"] for found in answer("findings")] == ["tool_error"]
    assert [hit["session_id"] for hit in answer("search", "look around")] == ["trial"]
    assert all(text in witty("show", "trial").stdout for text in ("Fix the heron", "Seen", "Fixed"))


def test_naming_the_first_file_brings_the_rest_and_a_folder_export_resolves(here):
    harbor_job(here / "job")
    witty("import", "job/task__1/agent/trajectory.json")
    witty("export", "session", "--all", "-o", "out")
    assert "0 faults in 3 documents" in witty("validate", "out").stderr
    assert (here / "out/trial/images/shot.png").read_bytes() == png()
    witty("import", "out", "--db", "second.db")
    assert all_documents("session", "--db", "second.db") == all_documents("session")


def test_a_file_that_has_grown_replaces_its_beginning(here):
    witty("import", write(here / "t.json", RUN | {"steps": RUN["steps"][:2]}))
    witty("import", write(here / "t.json", RUN))
    witty("import", write(here / "old.json", RUN | {"steps": RUN["steps"][:2]}))
    assert [found["steps"] for found in all_documents("session")] == [RUN["steps"]]


def test_two_runs_with_one_id_stay_two(here):
    witty(
        "import",
        write(here / "a.json", RUN),
        write(here / "b.json", trajectory("run-1", query("Hi"), reply("Ho"))),
    )
    assert answer("compare", *(session["id"] for session in answer("list")))
    assert prompt_tokens() == 300


def test_what_an_older_version_cannot_hold_goes_into_extra_and_comes_back(here):
    sound = {"type": "audio", "source": {"media_type": "audio/wav", "path": "https://sounds.test/a.wav"}}
    child = trajectory("inner", query("Go"), reply("Gone", 7), version="1.8", trajectory_id="inner")
    delegating = use(
        "a", "task", "Gone", extra={"n": 1}, subagent_trajectory_ref=[{"trajectory_id": "inner"}]
    )
    given = trajectory(
        "new",
        query([sound]),
        delegating | {"llm_call_count": 2},
        version="1.8",
        subagent_trajectories=[child],
    )
    witty("import", write(here / "t.json", given))
    assert prompt_tokens() == 107
    for version in ("1.6", "1.7", "1.8"):
        older = document("session", "new", "--atif-version", version)
        assert harbor_errors(version, [older]) == [[]]
        witty("import", write(here / "older.json", older), "--db", f"{version}.db")
        assert document("session", "new", "--atif-version", "1.8", "--db", f"{version}.db") == given


def test_an_invalid_file_is_named_with_its_path_and_the_others_go_in(here):
    write(here / "in/good.json", RUN)
    write(
        here / "in/bad.json", trajectory("bad", query("Hi"), reply("Ho", tool_calls=[{"tool_call_id": "a"}]))
    )
    said = witty("import", "in", status=1).stderr
    assert "bad.json is not valid ATIF: $.steps[1].tool_calls[0].function_name: it is required" in said
    assert [session["id"] for session in answer("list")] == ["run-1"]


def test_a_broken_line_does_not_keep_out_the_next(here):
    lines = b'{"schema_version": "ATIF-v1.6", "steps": [}\n' + json.dumps(RUN).encode()
    assert "is not whole JSON" in witty("import", write(here / "t.jsonl", lines), status=1).stderr
    assert len(answer("list")) == 1


@pytest.mark.parametrize("way", ["../{}", "{here}/{}", "link/{}"])
def test_no_path_leads_out_of_the_folder(here, way):
    write(here / "private.png", png() + b"PRIVATE")
    write(here / "private.json", trajectory("private", query("PRIVATE")))
    image, more = (way.format(name, here=here) for name in ("private.png", "private.json"))
    write(
        here / "in/t.json",
        trajectory("t", query([picture(image)]), reply("A"), continued_trajectory_ref=more),
    )
    (here / "in/link").symlink_to(here)
    assert witty("import", "in", "--db", "s.db").stderr.count("is not followed") == 2
    assert b"PRIVATE" not in stored_bytes(here / "s.db")
    assert [session["complete"] for session in answer("list", "--db", "s.db")] == [False]


def test_a_url_is_never_fetched(here):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a"
        given = trajectory("t", query([picture(url)]), reply("A"), continued_trajectory_ref=url)
        witty("import", write(here / "t.json", given))
        witty("export", "session", "t", "-o", "out.json")
        witty("validate", "out.json")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_files_that_refer_to_each_other_end(here):
    for name, other in ("ab", "ba"):
        write(
            here / f"in/{name}.json", trajectory(name, reply(name), continued_trajectory_ref=f"{other}.json")
        )
    witty("import", "in")
    assert (len(answer("list")), prompt_tokens()) == (1, 200)


def test_an_import_has_no_traffic_to_export(here):
    witty("import", write(here / "t.json", RUN))
    assert "from an ATIF file" in refusal("export", "session", "last", "--format", "har")


def nameless(*steps, **fields):
    return trajectory(None, query("Count the herons"), *steps, version="1.7", **fields)


READ, THREE = use("a", "read", "3 herons"), reply("Three")
LOOKALIKES = {
    "model": nameless(READ, THREE | {"model_name": "o3"}),
    "agent's model": nameless(READ, THREE, agent=RUN["agent"] | {"model_name": "o3"}),
    "agent": nameless(READ, THREE, agent=RUN["agent"] | {"version": "3.0"}),
    "tool": nameless(use("a", "grep", "3 herons"), THREE),
    "tokens": nameless(READ, reply("Three", 101)),
    "reasoning": nameless(READ | {"reasoning_content": "Look first"}, THREE),
    "parts": nameless(READ, reply([{"type": "text", "text": "Four"}])),
    "extra": nameless(READ, THREE, extra={"trial": 2}),
}


@pytest.mark.parametrize("difference", LOOKALIKES)
def test_runs_with_no_ids_or_times_that_differ_in_one_thing_stay_two(here, difference):
    runs = [nameless(READ, THREE, extra={"trial": 1}), {"extra": {"trial": 1}} | LOOKALIKES[difference]]
    paths = [write(here / f"{at}.json", run) for at, run in enumerate(runs)]
    witty("import", *paths)
    sessions = all_documents("session", "--atif-version", "1.7")
    assert len(sessions) == 2
    assert all(run in [one | {"session_id": None} for one in sessions] for run in runs)
    witty("import", *paths[::-1], "--db", "reversed.db")
    assert {one["id"] for one in answer("list", "--db", "reversed.db")} == {
        one["session_id"] for one in sessions
    }
    for version in ("1.6", "1.7", "1.8"):
        witty("export", "session", "--all", "--atif-version", version, "-o", "out.jsonl")
        assert "4 already stored" in witty("import", "out.jsonl", *paths).stderr
    assert all_documents("session", "--atif-version", "1.7") == sessions


def test_a_grown_copy_replaces_its_own_beginning_and_not_a_lookalike(here):
    waiting = {name: value for name, value in READ.items() if name != "observation"}
    other = nameless(use("a", "grep", "3 herons"))
    witty("import", write(here / "a.json", other), write(here / "b.json", nameless(waiting, notes="Running")))
    ids = {one["id"] for one in answer("list")}
    witty("import", write(here / "b.json", grown := nameless(READ, THREE, notes="Done")))
    sessions = all_documents("session", "--atif-version", "1.7")
    assert {one["session_id"] for one in sessions} == ids
    assert sorted((one["steps"] for one in sessions), key=len) == [other["steps"], grown["steps"]]


def test_with_equal_times_a_revised_note_is_the_same_run_and_another_model_is_not(here):
    def run(model, note):
        step = reply("Three", timestamp="2026-05-28T20:26:40Z", model_name=model, extra={"note": note})
        return write(here / "t.json", trajectory("run-1", query("Count"), step))

    witty("import", run("o3", "first"))
    assert "1 already stored" in witty("import", run("o3", "second")).stderr
    witty("import", run("o4", "first"))
    assert prompt_tokens() == 200
