import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_the_agent_still_finds_the_price(tmp_path):
    (tmp_path / "prices.txt").write_text("oolong: 7 euros")
    replay = ["witty-insight", "replay", HERE / "price.har", "--strict", "--db", tmp_path / "runs.db"]
    agent = [sys.executable, HERE / "agent.py", "What does oolong cost?"]
    done = subprocess.run([*replay, "--", *agent], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "7 euros" in done.stdout
