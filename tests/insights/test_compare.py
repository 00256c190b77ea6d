from tests.support.dialogue import Agent, Wire, documents
from witty_insight.atif.reading import read
from witty_insight.insights.compare import Figure, compare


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
