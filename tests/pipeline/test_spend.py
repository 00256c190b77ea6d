from tests.support.dialogue import Agent, Wire
from witty_insight.pipeline.ingest import Ingest


def test_a_recorder_counts_only_its_own_calls_of_a_session_that_it_shares(tmp_path):
    agent = Agent(Wire())
    agent.model = "gpt-4.1"
    for number in range(4):
        agent.user(f"Q{number}").reply(f"A{number}", usage={"prompt_tokens": 1000, "completion_tokens": 1000})
    Agent(agent.wire).user("A model with no price").reply("Done")
    first, second, *others = agent.wire.exchanges
    with Ingest(tmp_path / "store.db") as ours, Ingest(tmp_path / "store.db") as theirs:
        ours.add([first])
        theirs.add([second])
        ours.add(others)
        ours.derive()
        assert ours.spend() == (0.03, 1, False)
        assert theirs.spend() == (0.01, 0, False)
