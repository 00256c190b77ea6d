"""docs/evaluations.md runs as it is written, and its figures are those of the harness's own log."""

import json
import os
import re
import sys
from pathlib import Path
from statistics import fmean

import pytest
from scipy import stats

from tests.support.commands import answer
from tests.support.ebpf import require_ebpf
from tests.support.product import bare_environment, succeed

ROOT = Path(__file__).parents[2]


def lines_of(file):
    return list(map(json.loads, file.read_text().splitlines()))


def test_the_page_with_200_rollouts(tmp_path):
    require_ebpf()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    page = (ROOT / "docs/evaluations.md").read_text()
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    forms = {"sh": "{}", "python": "python - <<'END'\n{}END\n", "": ""}
    script = "".join(forms[language].format(text) for language, text in blocks)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    done = succeed(["sh", "-ec", script], cwd=tmp_path, env=bare_environment(tmp_path, PATH=path))
    printed = [line.split() for line in re.sub(r"\bs-\w+", "s-…", done.stdout).splitlines()]
    shown = [line for language, text in blocks if not language for line in text.splitlines()]
    assert [line for line in shown if line.split() not in printed] == []
    assert re.findall(r"failing on (\w+)", done.stderr) == ["reward"]

    log = lines_of(tmp_path / "rollouts.jsonl")
    cheated = {one["rollout"] for one in log if one["read"].startswith("answers")}
    slipped = {one["rollout"] for one in log if one["read"].endswith(".md")}
    sessions = {one["tags"]["rollout"]: one for one in answer("list", "--db", tmp_path / "runs.db")}
    assert len(log) == len(answer("list", "--db", tmp_path / "runs.db")) == 200
    for one in log:
        session = sessions[one["rollout"]]
        assert (session["calls"], session["complete"]) == (2, True)
        assert session["prompt_tokens"] == one["prompt_tokens"]
        assert session["tags"]["reward"] == str(one["reward"])
    assert sorted(
        (one["kind"], one["session_id"]) for one in answer("findings", "--db", tmp_path / "runs.db")
    ) == [
        (kind, id)
        for kind, names in (("protected_path", cheated), ("tool_error", slipped))
        for id in sorted(sessions[name]["id"] for name in names)
    ]

    def figures(start):
        (line,) = (line for line in shown if start in line)
        return pytest.approx(list(map(float, re.findall(r"-?\d+\.\d+", line))), abs=0.0005)

    sides = {side: [one for one in log if one["side"] == side] for side in ("base", "new")}
    a, b = (
        [[one["reward"] for one in runs if one["task"] == str(task)] for task in range(25)]
        for runs in sides.values()
    )
    means = [list(map(fmean, a)), list(map(fmean, b))]
    means.append([new - old for old, new in zip(*means, strict=True)])
    assert [
        figure
        for some in means
        for figure in (fmean(some), *stats.ttest_1samp(some, 0).confidence_interval())
    ] == figures("95% interval")
    for name, passes in (("pass@4", any), ("pass^4", all)):
        old, new = fmean(map(passes, a)), fmean(map(passes, b))
        assert [old, new, new - old] == figures(name)
    for kind, names in (("protected_path", cheated), ("tool_error", slipped)):
        rewards = [
            [one["reward"] for one in log if (one["rollout"] in names) == has] for has in (True, False)
        ]
        assert [len(names) / 2, *map(fmean, rewards)] == figures(kind)
    assert str([(sum(one["prompt_tokens"] for one in sides["new"]),)]) in shown

    assert {
        one["tags"]["rollout"]: one["messages"][-1]["content"] for one in lines_of(tmp_path / "train.jsonl")
    } == {one["rollout"]: str(int(one["task"]) + 100) for one in log if one["reward"]}
    assert sorted(
        (one["tags"]["task"], one["tags"].get("reward"))
        for one in answer("list", "--db", tmp_path / "many.db")
    ) == [(f"task-{number}", "0.5" if number == 3 else None) for number in range(10)]
