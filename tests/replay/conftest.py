import subprocess

import pytest

from tests.replay.runs import ASKING, EXAMPLE
from tests.support.product import WITTY_INSIGHT
from tests.support.shell_runs import surroundings


@pytest.fixture
def work(tmp_path, monkeypatch):
    surroundings(tmp_path)
    monkeypatch.setenv("WITTY_INSIGHT_DB", str(tmp_path / "store.db"))
    (tmp_path / "work/prices.txt").write_text("oolong: 7 euros")
    return tmp_path / "work"


@pytest.fixture
def replay(tmp_path, work):
    def run(*options, recording=EXAMPLE / "price.har", command=ASKING, status=0, cwd=work, **variables):
        words = [
            *WITTY_INSIGHT,
            "replay",
            recording,
            "--db",
            tmp_path / "store.db",
            "--capture=proxy",
            *options,
        ]
        environment = surroundings(tmp_path)["env"] | variables
        done = subprocess.run(
            list(map(str, [*words, "--", *command])),
            capture_output=True,
            text=True,
            timeout=60,
            cwd=cwd,
            env=environment,
        )
        assert done.returncode == status, done.stderr
        return done

    return run
