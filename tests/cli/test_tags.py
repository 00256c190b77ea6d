import json

import pytest

import witty_insight
from tests.support.commands import answer, document, witty
from tests.support.dialogue import Agent, Wire, har
from tests.support.fleet import record
from tests.support.product import PLANTED_KEY, stored_bytes
from tests.support.stories import query, recorded_run, reply, trajectory, write


def tags(*words):
    return [group["tags"] for group in answer("list", *words)]


@pytest.fixture
def scored():
    wire = Wire()
    for number, score in enumerate(("-1", "0", "0.5", "10", "none")):
        metadata = {"Side": "New" if number % 2 else "base", "score": score}
        Agent(wire, f"S{number}", body={"metadata": metadata}).user(f"Query {number}").fail().reply("Done")
    Agent(wire, "Bare").user("Untagged").reply("Done")
    record(wire.exchanges)


@pytest.mark.parametrize(
    ("filters", "scores"),
    [
        (["score"], ["-1", "0", "0.5", "10", "none"]),
        (["side=new"], ["0", "10"]),
        ([" SIDE = NEW "], ["0", "10"]),
        (["score>=0"], ["0", "0.5", "10"]),
        (["score<=2"], ["-1", "0", "0.5"]),
        (["score>=0", "side=base"], ["0.5"]),
        (["side=ne"], []),
        (["side=' OR 1=1 --"], []),
    ],
)
def test_filters(scored, filters, scores):
    words = [word for one in filters for word in ("--tag", one)]
    assert (
        [found["score"] for found in tags(*words)]
        == [found["score"] for found in tags("traces", *words)]
        == scores
    )
    assert sum(row["calls"] for row in answer("usage", *words)) == 2 * len(scores)
    assert len(answer("findings", *words)) == len(answer("search", "Query", *words)) == len(scores)


@pytest.mark.parametrize("bad", ["", "=x", "a=", "score>1", "score>=high", "score>=nan", "k" * 65])
def test_a_filter_that_cannot_be_read_is_wrong_usage(bad):
    assert "--tag" in witty("list", "--tag", bad, status=2).stderr


def test_usage_by_a_tag_adds_up_to_the_whole(scored):
    rows = answer("usage", "--by", "TAG:side ")
    assert {row["key"]: row["calls"] for row in rows} == {"base": 6, "New": 4, "(none)": 1}


def test_other_filters_take_spaces_and_capitals(scored):
    first = answer("list")[0]["id"]
    assert len(answer("list", "--since", "9999D ", "--model", " M-1 ")) == 6
    assert [group["id"] for group in answer("list", "--session", f"{first.upper()} ")] == [first]
    assert len(answer("findings", "--kind", "LLM_ERROR ")) == 5


def test_tags_are_set_replaced_and_removed_and_outlast_a_rebuild_and_a_har(tmp_path):
    agent = Agent(Wire(), body={"metadata": {"task": "a", "gone": 1}}, headers={"x-session-id": "own"})
    record(agent.user("Q").reply("A").user("Q2").reply("B").wire.exchanges)
    assert (
        witty("tag", "own", "score=1", "name=First try", "--remove", "GONE").stdout.split("\n")[0]
        == "name=First try"
    )
    witty("tag", "last", "Task=b, c=d")
    expected = {"Task": "b, c=d", "name": "First try", "score": "1"}
    witty("rebuild")
    assert tags() == [expected] and tags("traces") == [expected] * 2
    assert document("trace", "last", "--atif-version", "1.8")["extra"]["tags"] == expected
    assert witty("list").stdout.splitlines()[1].endswith("Task=b, c=d score=1  First try")
    assert answer("list")[0]["agent_session_id"] == "own" and "own session id: own" in witty("show").stdout
    for number, words in enumerate(
        (["last", "--format", "har"], ["trace", "last", "--format", "har"], ["last"])
    ):
        witty("import", "-", "--db", db := tmp_path / f"{number}.db", stdin=witty("export", *words).stdout)
        assert tags("--db", db) == [expected]


def test_sessions_that_turn_out_to_be_one_keep_the_tags_of_both():
    agent = Agent(Wire()).user("Q")
    for number in range(12):
        agent.read(f"file{number}", f"text {number}")
    first, *between, last = agent.wire.exchanges
    record([first, last])
    for session, tag in zip(answer("list"), ("a=1", "b=2"), strict=True):
        witty("tag", session["id"], tag)
    record(between)
    assert tags() == [{"a": "1", "b": "2"}]


def test_metadata_that_changes_keeps_its_first_value_and_an_agents_own_is_no_tag():
    own = "0b5c7a52-5c2f-4a55-9c3e-2f1d6c1f0a11"
    agent = Agent(Wire(), headers={"x-session-id": own}).user("Q")
    for number in range(3):
        agent.body = {
            "metadata": {"step": number, "prompt": f"{own}#1", "user": '{"a": 1}', "deep": {"a": 1}}
        }
        record(agent.read(f"f{number}", "text").wire.exchanges)
    assert tags() == [{"step": "0"}]


def test_an_import_tags_what_the_store_had_already_and_adds_nothing_the_second_time(tmp_path):
    files = [
        write(tmp_path / "run.har", har(recorded_run().exchanges)),
        write(
            tmp_path / "other.json", trajectory("other", query("Q"), reply("A"), extra={"tags": ["theirs"]})
        ),
    ]
    witty("import", *files)
    assert tags() == [{}, {}] and document("session", "other")["extra"] == {"tags": ["theirs"]}
    witty("import", *files, "--tag", "side=new")
    before = witty("export", "--all", "--format", "har").stdout
    witty("import", *files, "--tag", "side=new")
    assert witty("export", "--all", "--format", "har").stdout == before
    assert tags() == [{"side": "new"}] * 2
    assert document("session", "other")["extra"] == {"tags": {"side": "new"}, "imported_tags": ["theirs"]}


def test_a_harbor_job_gives_its_tasks_and_rewards(tmp_path):
    def rewards(value):
        return {"verifier_result": value is not None and {"rewards": {"reward": value}}}

    steps = [{"step_name": "one"} | rewards(0.0), {"step_name": "two"} | rewards(0.5)]
    for trial, place, result in (
        ("a__1", "agent", rewards(1.0)),
        ("b__1", "agent", rewards(None)),
        ("c__1", "steps/two/agent", rewards(0.25) | {"step_results": steps}),
        ("d__1", "agent", None),
    ):
        write(tmp_path / trial / place / "trajectory.json", trajectory(trial, query("Q"), reply("A")))
        names = {"task_name": trial[0], "trial_name": trial}
        write(tmp_path / trial / "result.json", names | result if result else b"{")
    assert "d__1/result.json" in witty("import", tmp_path, "--tag", "side=new", status=1).stderr
    assert {group["id"]: group["tags"] for group in answer("list")} == {
        "a__1": {"side": "new", "task": "a", "trial": "a__1", "reward": "1.0"},
        "b__1": {"side": "new", "task": "b", "trial": "b__1"},
        "c__1": {"side": "new", "task": "c", "trial": "c__1", "reward": "0.25"}
        | {"step.one": "0.0", "step.two": "0.5"},
        "d__1": {"side": "new"},
    }


def test_each_trial_of_a_harbor_job_is_one_session_with_its_own_reward(tmp_path):
    same = trajectory("same", query("Q"), reply("A"))
    steps = {f"steps/{name}/agent": trajectory(name, query(name), reply("Done")) for name in "za"}
    trials = {"one": {"agent": same}, "twin": {"agent": same}, "timeout": {}, "steps": steps}
    for reward, (name, places) in enumerate(trials.items()):
        for place, file in places.items():
            write(tmp_path / name / "t" / place / "trajectory.json", file)
        result = {"task_name": "t", "trial_name": name, "verifier_result": {"rewards": {"reward": reward}}}
        result["step_results"] = [{"step_name": step} for step in "za" if places is steps]
        write(tmp_path / name / "t/result.json", result)
    for name in [*trials] * 2:
        witty("import", tmp_path / name)
    found = sorted(answer("list"), key=lambda one: one["tags"]["reward"])
    assert [(one["tags"]["trial"], one["steps"], one["complete"]) for one in found] == [
        ("one", 2, True),
        ("twin", 2, True),
        ("timeout", 1, False),
        ("steps", 4, True),
    ]
    assert answer("compare", "trial=one", "task=t")["statistics"]["reward"]["b"]["mean"] == 1.5


def test_a_tag_stays_text_and_holds_no_key(tmp_path):
    witty("import", "-", "--db", db := tmp_path / "s.db", stdin=json.dumps(har(recorded_run().exchanges)))
    witty("tag", "last", f"key={PLANTED_KEY}", "name=\x1b[2J<b>", "sum==1+1", "--db", db)
    assert PLANTED_KEY.encode() not in stored_bytes(db)
    assert all(
        "\x1b[2J" not in witty(*words, "--db", db).stdout for words in (["list"], ["show"], ["tag", "last"])
    )
    assert "\n'=1+1," in witty("usage", "--by", "tag:sum", "--csv", "--db", db).stdout
    assert "&lt;b&gt;" in (page := witty("export", "last", "--format", "html", "--db", db).stdout)
    assert "[2J<b>" not in page


def test_the_python_api(scored):
    with witty_insight.open_store() as store:
        store.tag("last", {"score": 11, "side": "new"})
        store.tag(store.sessions("score=10")[0].id, {"side": None})
        assert [one.tags for one in store.sessions("score>=10")] == [
            {"score": "10"},
            {"score": "11", "side": "new"},
        ]
        assert len(set(store.sessions())) == 6
        with pytest.raises(ValueError, match="not a tag's key"):
            store.tag("last", {"a=b": "c"})


def test_equal_numbers_match_however_they_are_written_and_other_relations_are_refused(tmp_path):
    given = {"a": ("1.0", "1.1"), "b": ("1", "1.10"), "c": ("0.50", "2.0")}
    for name, (reward, task) in given.items():
        file = write(tmp_path / f"{name}.json", trajectory(name, query("Q"), reply("A")))
        witty("import", file, "--tag", f"reward={reward}", "--tag", f"task={task}")
    found = {"reward=1": "ab", "reward=1.0": "ab", "reward=.5": "c", "task=1.1": "a", "task=2": "c"}
    for asked, names in found.items():
        assert sorted(one["id"] for one in answer("list", "--tag", asked)) == list(names)
    for asked in ("reward!=1", "reward==1", "reward=>1", "task==a"):
        assert "KEY>=NUMBER" in witty("list", "--tag", asked, status=2).stderr
