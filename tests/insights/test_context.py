import pytest

from tests.support.commands import answer, document, refusal, witty
from tests.support.dialogue import Agent, Wire, tokens
from tests.support.fleet import record
from tests.support.transcripts import Claude, first_turn

RULES = "<system-reminder>Contents of /work/CLAUDE.md: Never push.</system-reminder>"


@pytest.fixture
def numbers():
    """A session whose second call is edited before the third, and which is then compacted."""
    agent = Agent(Wire(), tools=("read", "mcp__mail__send"), headers={"x-session-id": "one"})
    agent.user(RULES).user("Find the code.").read(
        "a", "The code is 4711." + "\nword" * 400, usage=tokens(500)
    )
    agent.read(
        "b", "Nothing.\n<system-reminder>" + "Be brief. " * 50 + "</system-reminder>", usage=tokens(1001)
    )
    next(one for one in agent.history if "4711" in str(one))["content"] = "[cleared]"
    agent.reply("Found it.", usage=tokens(700))
    summary = "The files a and b were read, and the code that the user had asked for was found in the first."
    agent.fork().user("Summarise the conversation so far.").reply(summary)
    agent.history[:] = [{"role": "user", "content": f"Summary of the conversation so far: {summary}"}]
    record(agent.user("Go on.").reply("Done.", usage=tokens(333)).wire.exchanges)
    replies = (step for step in document("session", "last")["steps"] if step["source"] == "agent")
    return [step["step_id"] for step in replies if step["extra"]["thread"] == "main"]


def outline(parts):
    return [(part["kind"], part.get("name"), part.get("step_id"), part.get("change")) for part in parts]


def test_each_part_has_its_step_its_change_and_its_share(numbers):
    first, second, third, _ = numbers
    context = answer("context", "last", "--step", third)
    assert outline(context["parts"]) == [
        ("system", None, 1, None),
        ("tool", "read", None, None),
        ("tool", "mcp__mail__send", None, None),
        ("context", "/work/CLAUDE.md", 2, None),
        ("query", None, 3, None),
        ("tool_call", "read", first, None),
        ("result", "read", first, "edited"),
        ("tool_call", "read", second, "added"),
        ("result", "read", second, "added"),
    ]
    assert (context["dropped"], context["previous_step_id"], context["parts"][2]["server"]) == (
        [],
        second,
        "mail",
    )
    totals = [sum(part["tokens"] for part in answer("context", "--step", at)["parts"]) for at in numbers]
    assert totals == [500, 1001, 700, 333]
    assert "1 tool of mail" in witty("context", "--step", third).stdout


def test_a_compaction_lists_what_the_model_no_longer_has(numbers):
    assert [
        part["text"] for part in answer("context")["dropped"] if part["kind"] in ("query", "context")
    ] == [
        RULES,
        "Find the code.",
    ]
    assert "Find the code." in witty("context", "--full").stdout.partition("no longer has")[2]


def test_when_a_text_entered_and_left(numbers):
    first, second, third, _ = numbers
    (stay,) = answer("context", "--text", "CODE is 4711")
    assert [stay[f"{name}_step_id"] for name in ("from", "first", "last", "gone_at")] == [
        first,
        second,
        second,
        third,
    ]
    assert answer("context", "--text", "Done.") == []


def test_a_step_that_is_no_call_or_no_step(numbers):
    context = answer("context", "--step", 3)
    assert context["step_id"] == numbers[0] and "no call" in context["notes"][0]
    assert "has no step 99" in refusal("context", "--step", 99)


def test_a_transcript_says_what_is_not_known(tmp_path):
    witty("import", first_turn(Claude(tmp_path)).save().path)
    context = answer("context")
    assert context["parts"][0]["kind"] == "unknown" and "not at hand" in context["notes"][0]
    assert sum(part["tokens"] for part in context["parts"]) == 200


def test_show_folds_the_agents_own_text_and_takes_steps(numbers):
    first, second, *_ = numbers
    assert (
        witty("show").stdout.count("Be brief.") < 6
        and witty("show", "--full").stdout.count("Be brief.") == 50
    )
    assert (
        "Find the code." not in (shown := witty("show", "--step", f"{first}-{second}").stdout)
        and "4711" in shown
    )
    assert [step["step_id"] for step in answer("show", "--step", f"{second}..{numbers[2]}")] == numbers[1:3]
    assert "no such step" in refusal("show", "--step", "99-")
    witty("show", "--step", "5-2", status=2)


def test_a_step_has_one_number_whatever_names_it():
    agent = Agent(Wire()).user("One.").reply("First.", usage=tokens(10)).user("Two.")
    record(agent.read("a", "needle", usage=tokens(20)).reply("Second.", usage=tokens(30)).wire.exchanges)
    trace, (hit,) = answer("list", "traces")[-1]["id"], answer("search", "needle")
    assert "needle" in witty("show", trace, "--step", hit["step_id"]).stdout
    assert answer("show", trace, "--step", hit["step_id"])[0]["step_id"] == hit["step_id"]
    assert f"## {hit['step_id']}. " in witty("show", trace, "--format", "markdown").stdout
    assert [part["step_id"] for part in answer("usage", trace)["parts"] if part.get("tool")] == [
        hit["step_id"]
    ]
    assert answer("context", trace)["parts"][-1]["step_id"] == hit["step_id"] == 5
