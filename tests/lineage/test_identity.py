import pytest
from msgspec.structs import replace

from tests.support.dialogue import Agent, Wire, documents, stored

BROWSER = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) {}Chrome/140.0 Safari/537.36"
)
BOTO = "Boto3/1.40.1 md/Botocore#1.40.1 ua/2.1 os/macos#24 lang/python#3.12 m/0,D cfg/retry-mode#legacy Botocore/1.40"


def named(headers, system="You read files."):
    wire = Wire()
    Agent(wire, system, headers=headers).user("Q").reply("A")
    (session,) = documents(wire.exchanges)
    return session["agent"]["name"], session["agent"]["version"]


@pytest.mark.parametrize(
    ("headers", "name", "version"),
    [
        ({"user-agent": "google-genai-sdk/3.1 gl-python/3.11 google-adk/2.1"}, "google-adk", "2.1"),
        ({"user-agent": f"{BOTO} ledger-bot/v0.4"}, "ledger-bot", "0.4"),
        ({"user-agent": BROWSER.format("NoteDesk/1.5 ") + " Electron/37.1"}, "NoteDesk", "1.5"),
        ({"user-agent": "bundler/2 node/22"}, "bundler", "2"),
        ({"x-goog-api-client": "gl-node/22 planner/7"}, "planner", "7"),
        ({"user-agent": "litellm/1.9", "x-title": "Help Desk"}, "Help Desk", "unknown"),
        ({"user-agent": "HelpDesk/2.0", "x-title": "Help Desk"}, "HelpDesk", "2.0"),
        ({"user-agent": "framework/2.0", "x-openrouter-title": "Shop"}, "Shop", "unknown"),
        ({"user-agent": "litellm/1.9", "x-title": "liteLLM"}, "unknown", "unknown"),
        ({"user-agent": "openclaw/2026.1.2"}, "openclaw", "2026.1.2"),
        ({"user-agent": "Cline/3.2.1"}, "cline", "3.2.1"),
        ({"x-title": "Cline", "x-cline-version": "3.2"}, "cline", "3.2"),
        ({"editor-version": "aider/0.80.1"}, "aider", "0.80.1"),
        ({"x-title": "Aider"}, "aider", "unknown"),
    ],
)
def test_any_header_that_names_the_agent_is_used(headers, name, version):
    assert named(headers) == (name, version)


@pytest.mark.parametrize(
    "user_agent",
    [
        BOTO,
        BROWSER.format(""),
        "ai/7.0 ai-sdk-provider-utils/5.0 node.js/26",
        "ai-sdk/openai/2.0 ai-sdk/provider-utils/3.0 runtime/bun/1.4",
        "ollama-python/0.5 (arm64 darwin) Python/3.12",
        "Together/v1 PythonBindings/1.5",
        "cohere/5.1",
        "newvendor-python/1.0",
        "NewVendor/JS 1.0",
        "Go-http-client/2.0",
        "langchain-anthropic/1.9",
        "okhttp/4 (helper/1.0)",
    ],
)
def test_no_library_or_platform_becomes_a_name(user_agent):
    assert named({"user-agent": user_agent}) == ("unknown", "unknown")


@pytest.mark.parametrize(
    ("system", "name"),
    [
        ("<!-- openclaw:part -->\nHelp.", "openclaw"),
        ("You are Cline, and you help.", "cline"),
        ("Act as an expert software developer.\nBe brief.", "aider"),
        ("Compare Cline, aider and OpenClaw.", "unknown"),
    ],
)
def test_an_agent_that_sends_no_header_is_known_by_its_prompt(system, name):
    assert named({}, system)[0] == name


def test_the_session_ids_of_openclaw_and_cline_join_their_runs_and_find_them():
    wire = Wire()
    for id, query in (("one", "Tea?"), ("two", "Milk?"), ("one", "Sugar?")):
        first = f"{query}\n\nRuntime: agent=a | sessionId=claw-{id} | host=h"
        Agent(wire, "<!-- openclaw:part -->").user(first).read("f", query).reply(f"Yes to {query}")
        Agent(wire, "You are Cline, hi.", headers={"x-task-id": f"cline-{id}"}).user(query).reply("No")
    with stored(wire.exchanges) as store:
        calls = [store.listed(id).calls for id in ("claw-one", "claw-two", "cline-one", "cline-two")]
    assert calls == [4, 2, 2, 1]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (("/usr/lib/node_modules/acme/bin/.acme",), "acme"),
        (("node", "/opt/node_modules/@scope/ledger-agent/dist/cli.js"), "ledger-agent"),
        (("python3", "-m", "ledger"), "ledger"),
    ],
)
def test_an_agent_that_gives_no_name_is_known_by_its_program(command, name):
    wire = Wire()
    Agent(wire, headers={"user-agent": "CLI/2.1"}, pid=1).user("Q").reply("A")
    (session,) = documents(
        [replace(one, process=replace(one.process, command=command)) for one in wire.exchanges]
    )
    assert session["agent"]["name"] == name
