"""Records and replays small agents through the real proxy."""

import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.product import WITTY_INSIGHT, succeed
from tests.support.scripted_model import Reply, ToolCall
from tests.support.shell_runs import surroundings
from witty_insight.demo.loopback import serve_https

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/regression"
ASKING = [sys.executable, "-IS", EXAMPLE / "agent.py", "What does oolong cost?"]
SHELL_AGENT = [sys.executable, "-IS", ROOT / "tests/support/shell_agent.py"]


@contextmanager
def model_at(tmp_path, model):
    with serve_https(model) as endpoint:
        (tmp_path / "authority.pem").write_bytes(endpoint.authority_file.read_bytes())
        yield [*SHELL_AGENT, endpoint.url]


def record(tmp_path, command, **variables):
    words = [*WITTY_INSIGHT, "run", "--db", tmp_path / "store.db", "--capture=proxy", "--", *command]
    options = surroundings(tmp_path)
    succeed(words, cwd=options["cwd"], env=options["env"] | variables)


def commands(*texts):
    return [
        Reply("", [ToolCall(f"call_{at}", "shell", {"command": text})], 100) for at, text in enumerate(texts)
    ]
