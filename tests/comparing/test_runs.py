import pytest
from msgspec.structs import replace

from tests.support.commands import answer
from tests.support.dialogue import SECOND, START_NS, Agent, Wire, documents
from tests.support.fleet import record
from witty_insight.atif.reading import read
from witty_insight.comparing.runs import Figure, compare
from witty_insight.paths import default_place
from witty_insight.replay.plan import make_plan
from witty_insight.replay.player import Player
from witty_insight.replay.recordings import from_store


def run(*steps, answer="Done", system="You read files."):
    agent = Agent(Wire(), system).user("Q")
    for path, result in steps:
        agent.read(path, result)
    return read(documents(agent.reply(answer).wire.exchanges)[0])


def alignment(comparison):
    return [
        (pair.a and pair.a.step_id, pair.b and pair.b.step_id, *pair.differences) for pair in comparison.steps
    ]


def test_runs_that_differ_only_in_ids_and_noise_do_not_diverge():
    comparison = compare(run(("a", "Wall time: 1 s\nA")), run(("a", "Wall time: 2 s\nA")))
    assert (comparison.first_divergence, comparison.setup_differences) == (None, [])


def test_an_extra_step_does_not_shift_the_rest():
    comparison = compare(
        run(("a", "A"), ("c", "C")), run(("a", "A"), ("b", "B"), ("c", "other"), system="New.")
    )
    assert alignment(comparison) == [(2, 2), (3, 3), (None, 4, "only_b"), (4, 5, "results"), (5, 6)]
    assert comparison.first_divergence.b.summary == 'read({"path":"b"})'
    assert comparison.setup_differences == ["system_prompt"]
    assert (comparison.tools, comparison.totals["prompt_tokens"]) == (
        {"read": Figure(2, 3, 1)},
        Figure(300, 400, 100),
    )
    assert comparison.totals["wall_time_ms"] == Figure(2500, 3500, 1000)
    assert comparison.totals["cost_usd"] == Figure(None, None, None)


def test_other_arguments_and_other_words_are_told_apart():
    comparison = compare(run(("a", "A")), run(("b", "A"), answer="Finished"))
    assert alignment(comparison) == [(2, 2), (3, 3, "arguments"), (4, 4, "message")]


def converse(
    wire,
    name,
    *,
    context="Use tabs.",
    later_system=None,
    image="QQ==",
    clock="09:00:01",
    folder="/work/a",
    body=None,
    model="gpt-4o-2024-08-06",
    masked=False,
):
    agent = Agent(wire, f"Working directory: {folder}", headers={"x-session-id": name}, body=body)
    agent.model = model
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
    agent.user(f"<system-reminder>{context}</system-reminder>").user(
        [{"type": "text", "text": "Look"}, picture]
    )
    agent.read(f"{folder}/a", f"Read {folder}/a at {clock}")
    agent.system = later_system or agent.system
    agent.read("b", "B")
    if masked:
        agent.history[3] = agent.history[3] | {"content": "[left out]"}
    return agent.reply("Done")


CHANGES = {
    "nothing": ({}, None),
    "a clock reading": ({"clock": "17:45:09"}, None),
    "the folder": ({"folder": "/srv/copy"}, None),
    "injected context": ({"context": "Use spaces."}, "message"),
    "an image": ({"image": "Qg=="}, "message"),
    "a later system prompt": ({"later_system": "Hurry."}, "system_prompt"),
    "a rewritten history": ({"masked": True}, "history"),
    "an output schema": ({"body": {"response_format": {"type": "json_object"}}}, "settings"),
    "a temperature": ({"body": {"temperature": 1}}, "sampling"),
    "the model's date": ({"model": "gpt-4o-2024-11-20"}, "model"),
}


@pytest.mark.parametrize(("change", "named"), CHANGES.values(), ids=CHANGES)
def test_compare_and_replay_agree_on_what_differs(change, named):
    old, new = (
        converse(Wire("a"), "one").wire,
        converse(Wire("a", START_NS + 9000 * SECOND), "two", **change).wire,
    )
    record(old.exchanges + new.exchanges)
    a, b = (session["id"] for session in answer("list"))
    found = answer("compare", a, b)
    said = found["setup_differences"] + [name for pair in found["steps"] for name in pair["differences"]]
    assert said == [named] * bool(named)

    player = Player(make_plan(from_store(default_place(), a)), here=change.get("folder", "/work/a"))
    for exchange in new.exchanges:
        player.answer(replace(exchange, status=None, response_body=b""))
    assert player.report().replayed == 3 and bool(player.report().differing) == bool(named)


@pytest.mark.parametrize(
    "name", ["a clock reading", "the folder", "injected context", "an image", "a later system prompt"]
)
def test_the_steps_alone_show_it_too(name):
    change, named = CHANGES[name]
    first = compare(
        *(read(documents(converse(Wire(), "one", **one).wire.exchanges)[0]) for one in ({}, change))
    ).first_divergence
    assert (first and first.differences) == (named and [named])


def test_an_elided_result_is_a_difference_in_the_history():
    wire = Wire()
    for pid, kept in ((1, "A"), (2, "[elided]")):
        agent = Agent(wire, pid=pid).user("Q").read("a", "A").reply("mid").user("next")
        agent.history[2]["content"] = kept
        agent.reply("end").wait()
    record(wire.exchanges)
    first = answer("compare", *(one["id"] for one in answer("list")))["first_divergence"]
    assert first["excerpts"] == {"history": ["A", "[elided]"]}
    assert [len(answer("list", "traces", one["id"])) for one in answer("list")] == [2, 2]
