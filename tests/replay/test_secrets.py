"""A replay keeps keys from its command, and never writes a redaction's mark into a file."""

import json
import sys

import pytest

from tests.replay.runs import SHELL_AGENT, commands, model_at, record
from tests.support.dialogue import Agent, Wire, har
from tests.support.product import stored_bytes
from tests.support.scripted_model import Reply, ScriptedModel
from witty_insight.demo.loopback import LoopbackResponse
from witty_insight.replay.keys import WithheldKeys

KEY = "sk-ant-api03-Zq8vR2mXk4Lp9TnWb7Yc3Hd6Jf1Gs5Ua"
TOKEN = "Vb7Kq2Zx9Lm4Rt8Wn3Yc6Hd1"


@pytest.mark.parametrize(
    ("name", "value", "key"),
    [
        ("ANTHROPIC_API_KEY", KEY, KEY),
        ("MY_MODEL", KEY, KEY),
        ("gateway_token", TOKEN, TOKEN),
        ("LITELLM_MASTER_KEY", "sk-1234", "sk-1234"),
        ("AWS_SECRET_ACCESS_KEY", f"{TOKEN}/+{TOKEN}", TOKEN),
        ("EXTRA_HEADERS", f"Authorization: Bearer {TOKEN}", TOKEN),
        ("LLM_CONFIG", json.dumps({"apiKey": TOKEN}), TOKEN),
    ],
)
def test_a_key_under_any_name_gets_a_dummy_of_its_length(name, value, key):
    dummy = WithheldKeys({name: value}).variables[name]
    assert (key in dummy, len(dummy)) == (False, len(value))
    assert dummy.startswith("sk-ant-api03-") == (key == KEY)


def test_settings_paths_and_passwords_stay():
    environment = {
        "MAX_TOKENS": "4096",
        "AUTH_MODE": "api-key",
        "USE_TOKEN": "true",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/gcp.json",
        "SSH_AUTH_SOCK": "/tmp/ssh-Zq8vR2mXk4/agent.1",
        "DB_PASSWORD": TOKEN,
        "DATABASE_URL": f"postgres://app:{TOKEN}@localhost/app",
        "KEPT_KEY": KEY,
    }
    assert WithheldKeys(environment, ["KEPT_KEY"]).variables == {}


def test_only_a_fork_or_a_request_for_it_gives_the_command_a_real_key(tmp_path, work, replay):
    script = commands("printenv MODEL_KEY | tee seen")
    with model_at(tmp_path, ScriptedModel([*script, Reply("Done."), Reply("Live.")])) as agent:
        record(tmp_path, agent, MODEL_KEY=KEY)
        for options, is_real in (
            (["--strict"], False),
            (["--keep-key", "MODEL_KEY"], True),
            (["--live-from", 3], True),
        ):
            replay(*options, recording="last", command=agent, MODEL_KEY=KEY)
            assert (KEY in (work / "seen").read_text()) == is_real


def test_a_tool_still_logs_in_to_its_own_service_and_no_model_gets_the_key(tmp_path, replay):
    seen = []
    fetch = """
import os, sys, urllib.request as u
for path in ("/search", "/v1/embeddings"):
    u.urlopen(u.Request(f"{sys.argv[1]}{path}?key={os.environ['SEARCH_KEY']}", b"{}"))
"""
    with model_at(
        tmp_path, lambda request: seen.append(TOKEN in request.target) or LoopbackResponse([], b"")
    ) as agent:
        replay(command=[sys.executable, "-IS", "-c", fetch, agent[-1]], status=1, SEARCH_KEY=TOKEN)
    assert seen == [True, False]


@pytest.mark.parametrize(("secret", "options"), [(KEY, []), ("plum&tree\\7", ["--secrets-by-name"])])
def test_a_secret_that_is_still_at_hand_is_put_back(tmp_path, work, replay, secret, options):
    (work / ".env").write_text(line := f"DB_PASSWORD='{secret}'\n")
    script = commands("cat .env", f"cat > copy.txt <<'END'\n{line}END\ncat copy.txt")
    with model_at(tmp_path, ScriptedModel([*script, Reply("Done.")])) as agent:
        record(tmp_path, agent)
    (work / "copy.txt").unlink()
    replay("--strict", *options, recording="last", command=agent)
    assert (work / "copy.txt").read_text() == line
    assert secret[:9].encode() not in stored_bytes(tmp_path / "store.db")


def test_the_same_name_does_not_show_that_a_short_secret_is_the_same(tmp_path, work, replay):
    (work / ".env").write_text("DB_PASSWORD=plum-tree-7\n")
    script = commands("cat .env", "echo DB_PASSWORD=Fixture55pw > ci.env")
    with model_at(tmp_path, ScriptedModel([*script, Reply("Done.")])) as agent:
        record(tmp_path, agent)
    refused = replay(recording="last", command=agent, status=1).stderr
    assert "of step 3, and" in refused and "--secrets-by-name" in refused
    assert (work / "ci.env").read_text() == "DB_PASSWORD=Fixture55pw\n"


def test_one_that_is_not_is_refused_beforehand_unless_it_is_only_shown(tmp_path, work, replay):
    (work / ".env").write_text("DB_PASSWORD=plum-tree-7\n")
    script = commands("touch ran", "echo postgres://app:devpassword123@localhost > url")
    with model_at(tmp_path, ScriptedModel([*script, Reply(f"The key is {KEY}.")])) as agent:
        record(tmp_path, agent)
    (work / "ran").unlink()
    refused = replay(recording="last", command=agent, status=1).stderr
    assert ("of step 3, and" in refused, "--allow-redacted" in refused, (work / "ran").exists()) == (
        True,
        True,
        False,
    )
    replay("--allow-redacted", recording="last", command=agent)
    assert "app:[REDACTED]@" in (work / "url").read_text()


def test_a_har_that_has_the_secret_gives_it_to_the_tool_and_not_to_the_store(tmp_path, work, replay):
    agent = (
        Agent(Wire())
        .user("Q")
        .reply(None, ("shell", {"command": f"echo {KEY} > key"}))
        .result("")
        .reply("Done.")
    )
    (tmp_path / "raw.har").write_text(json.dumps(har(agent.wire.exchanges)))
    replay(recording=tmp_path / "raw.har", command=[*SHELL_AGENT, "https://llm.test"])
    assert (work / "key").read_text().strip() == KEY
    assert KEY.encode() not in stored_bytes(tmp_path / "store.db")
