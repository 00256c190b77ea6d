import json

import pytest

from tests.support.commands import witty
from tests.support.dialogue import Agent, Wire, documents, outline, sessions
from witty_insight.errors import WittyError
from witty_insight.lineage.profile import Profiles, compiled
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store

IN_HOUSE = """
name = "helpdesk"
recognise = [{ from = "header.x-app", match = '^helpdesk/' }]
version = [{ from = "header.x-app", match = '/(.+)' }]
session = [{ from = "body.metadata.ticket" }]
side = [{ from = "system", match = '^Rate the mood' }]
injected = ['Customer record:']
"""


@pytest.fixture
def profiles(tmp_path, monkeypatch):
    monkeypatch.setenv("WITTY_INSIGHT_PROFILES", str(tmp_path))
    return tmp_path


def helpdesk():
    wire = Wire()
    options = {"headers": {"x-app": "helpdesk/4.2"}, "body": {"metadata": {"ticket": "T-17"}}}
    Agent(wire, **options).user("Where is my parcel?").user("Customer record: gold").reply("Soon")
    Agent(wire, system="Rate the mood.", **options).user("Calm or not?").reply("calm")
    return wire


def test_a_users_profile_applies_to_stored_calls_after_a_rebuild(profiles):
    path = profiles / "store.db"
    with Ingest(path) as ingest:
        ingest.add(helpdesk().exchanges)
    with open_store(path) as store:
        old_ids = [session.id for session in store.sessions()]
    assert len(old_ids) == 2
    (profiles / "HELPDESK.TOML").write_text("\ufeff" + IN_HOUSE.replace("\n", "\r\n"))
    witty("rebuild", "--db", path)
    with open_store(path) as store:
        session = store.export("session", "T-17")
        assert [store.export("session", id) for id in old_ids] == [session, session]
    assert (session["agent"]["name"], session["agent"]["version"]) == ("helpdesk", "4.2")
    assert outline(session) == [
        "user: Where is my parcel?",
        "context: Customer record: gold",
        "agent: Soon",
        "[side] user: Calm or not?",
        "[side] agent: calm",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name = ", "Invalid value"),
        ('name = "x"', "needs `name` and `recognise`"),
        (IN_HOUSE + "sesion = []", "unknown field `sesion`"),
        (IN_HOUSE + "results = ['(']", "not a regular expression"),
        (IN_HOUSE + "subagent = [{ from = 'cookie' }]", "`cookie` is not header.NAME"),
    ],
)
def test_a_broken_profile_is_refused_by_name(profiles, text, cause):
    (profiles / "broken.toml").write_text(text)
    with pytest.raises(WittyError, match=r"broken\.toml") as refusal:
        Ingest(profiles / "store.db")
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("user_agent", "pid", "name", "version"),
    [
        ("claude-cli/2.1.9 (external, cli)", 1, "claude-code", "2.1.9"),
        ("codex_cli_rs/0.9.1 (Linux)", None, "codex", "0.9.1"),
        ("GeminiCLI/0.5.0/gemini-2.5-pro (linux; x64)", None, "gemini-cli", "0.5.0"),
        ("QwenCode/0.2.1 (linux; x64)", None, "qwen-code", "0.2.1"),
        ("opencode/1.2.3 ai-sdk/provider-utils/4", None, "opencode", "1.2.3"),
        ("reviewbot/3.1", 1, "reviewbot", "3.1"),
        ("python-httpx/0.28", 1, "helper", "unknown"),
        ("OpenAI/Python 3.0", None, "unknown", "unknown"),
    ],
)
def test_the_agent_is_named_by_the_wire_then_by_its_process(user_agent, pid, name, version):
    wire = Wire()
    Agent(wire, headers={"user-agent": user_agent}, pid=pid).user("Q").reply("A")
    (session,) = documents(wire.exchanges)
    assert (session["agent"]["name"], session["agent"]["version"]) == (name, version)


def test_claude_codes_session_id_is_found_inside_a_json_string():
    wire = Wire()
    body = {"metadata": {"user_id": json.dumps({"session_id": "abc"})}}
    for query in ("Q1", "Q2"):
        Agent(wire, headers={"user-agent": "claude-cli/2.1.9"}, body=body).user(query).reply("A")
    assert len(sessions(wire)) == 1


def test_a_named_subagent_needs_no_matching_task():
    wire = Wire()
    codex = {"originator": "codex_exec", "session-id": "s", "thread-id": "s"}
    main = (
        Agent(wire, headers=codex).user("Q").reply(None, ("spawn_agent", {"message": "x"})).result("started")
    )
    child = {"thread-id": "t", "x-openai-subagent": "collab_spawn", "x-codex-parent-thread-id": "s"}
    Agent(wire, headers=codex | child).user("gAAAAencrypted").reply("From the child")
    main.reply("Done")
    assert sessions(wire)[0][2:4] == ["[subagent] user: gAAAAencrypted", "[subagent] agent: From the child"]


def test_opencodes_results_are_recovered_from_its_flattened_transcript():
    wire = Wire()
    headers = {"user-agent": "opencode/1.2.3", "x-opencode-session-id": "ses_1"}
    Agent(wire, headers=headers).user("Q").reply(None, ("read", {"path": "a"}), ("bash", {"command": "ls"}))
    transcript = (
        "<conversation>\n[User]: Q\n\n"
        '[Assistant tool call]: read({"path":"a"})\n[Tool result]: A\n'
        '[Assistant tool call]: bash({"command":"ls"})\n[Tool error]: two\nlines\n\n</conversation>'
    )
    Agent(wire, "You are a context summarization agent.", (), headers).user(transcript).reply("Summary")
    assert sessions(wire)[0][1] == "agent: read()=A bash()=two\nlines\n"


def test_our_own_profiles_are_valid_and_loading_them_compiles_only_their_rules():
    compiled.cache_clear()
    profiles = Profiles()
    loaded = compiled.cache_info().currsize
    for profile in (profiles.default, *profiles._by_name.values()):
        profile.check()
    assert loaded < compiled.cache_info().currsize / 2
