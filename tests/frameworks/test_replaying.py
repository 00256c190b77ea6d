"""Frameworks are replayed through the proxy alone, with no model in the network."""

import pytest

from tests.frameworks.scenarios import SCENARIOS
from tests.frameworks.test_frameworks import AGENTS, PYTHON
from tests.support.network import in_private_network, run_to_end
from tests.support.parts import require
from tests.support.product import WITTY_INSIGHT, bare_environment, exported, steps
from tests.support.sandbox import record_sandboxed


@pytest.mark.parametrize("name", ["smolagents-managed", "llamaindex-react", "autogen-selector"])
def test_a_replay_gives_the_same_answer_and_passes_strict(tmp_path, name):
    require(PYTHON.exists(), "the frameworks are not installed: run scripts/setup --all")
    scenario = SCENARIOS[name]
    command = [PYTHON, AGENTS / f"on_{scenario.framework}.py", scenario.agent, *scenario.traces]
    first = record_sandboxed(tmp_path, command, scenario.replies)
    (home := tmp_path / "fresh").mkdir()
    environment = bare_environment(home, OPENAI_API_KEY="dummy", OPENAI_BASE_URL="https://api.openai.com/v1")
    words = [
        *WITTY_INSIGHT,
        "replay",
        "last",
        "--db",
        first.db,
        "--strict",
        "--capture",
        "proxy",
        "--",
        *command,
    ]
    again = in_private_network(lambda: run_to_end(words, 120, cwd=home, env=environment))
    assert again.stdout == first.stdout
    assert f"replayed {len(scenario.calls)} calls" in again.stderr
    original, replayed = (
        [step["message"] for step in steps(one, "agent")] for one in exported(first.db, "session")
    )
    assert replayed == original
