"""A replay in a copy works on the copy, however the recorded replies name the original."""

import json
import shutil

import pytest

from tests.dialects.servers import SERVERS, Answer
from tests.replay.runs import SHELL_AGENT, commands, model_at, record
from tests.support.dialogue import Agent, Wire, har
from tests.support.scripted_model import Reply, ScriptedModel
from witty_insight.comparing.inputs import ComparedTurn, Input
from witty_insight.comparing.renaming import Renaming
from witty_insight.replay.folders import Whereabouts, moved_folders, whereabouts
from witty_insight.replay.rewriting import rewritten


def renaming(names):
    (made := Renaming()).add(names)
    return made


def answer_in(folder):
    calls = (
        ("t1", "edit", {"path": folder, "also": [f"{folder}/a", "/work/茶2"]}),
        ("t2", "sh", {"run": f"ls\n{folder}"}),
    )
    return Answer("Hm.", f"See {folder}/a and {folder}.", calls)


@pytest.mark.parametrize("size", [1, 3, 8, 500])
@pytest.mark.parametrize("server", SERVERS.values(), ids=SERVERS)
def test_a_path_is_found_in_every_format_however_a_stream_cuts_it(server, size):
    edit = renaming({"/work/茶": '/a "new" one'}).changes
    moved = rewritten(server.frame(server.stream(answer_in("/work/茶"), size)), edit)
    assert server.reply(moved) == server.reply(server.stream(answer_in('/a "new" one'), size))
    whole = rewritten(json.dumps(server.whole(answer_in("/work/茶"))).replace("/", r"\/").encode(), edit)
    assert json.loads(whole) != server.whole(answer_in("/work/茶"))
    assert server.reply(whole) == server.reply(json.dumps(server.whole(answer_in('/a "new" one'))).encode())


def test_signed_thinking_and_a_reply_with_no_path_keep_their_bytes():
    server = SERVERS["anthropic"]
    body = server.frame(server.stream(Answer("I am in /work/app."), 4))
    assert rewritten(body, renaming({"/work/app": "/copy"}).changes) == body


@pytest.mark.parametrize(
    "text",
    [
        "cd {}&&ls",
        "cc -I{}/x",
        "PATH=/bin:{}",
        "file://{}/a",
        "sqlite:///{}/db",
        "'{}'",
        "${{D:-{}}}",
        "在{}/a",
        "{}.",
    ],
)
def test_a_whole_path_is_renamed(text):
    assert renaming({"/work/app": "/copy"}).apply(text.format("/work/app")) == text.format("/copy")


@pytest.mark.parametrize(
    "text",
    [
        "/work/app2",
        "/work/app.bak",
        "/work/app-old/a",
        "/old/work/app",
        "http://host/work/app",
        "$X/work/app",
    ],
)
def test_a_path_that_only_holds_its_name_is_not(text):
    assert renaming({"/work/app": "/copy"}).apply(text) == text


def test_the_home_the_repository_and_a_stated_folder_move_too(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    (tmp_path / ".git").mkdir()
    moved = renaming(moved_folders(Whereabouts("/home/ann/shop/web"), Whereabouts(f"{tmp_path}/web"), "/"))
    named = "/home/ann/shop/README ~/shop/web/a $HOME/shop ~/other"
    assert moved.apply(named) == f"{tmp_path}/README {tmp_path}/web/a {tmp_path} ~/other"
    assert moved_folders(Whereabouts("/a", "/a"), Whereabouts("/a", "/b"), "/a")["/a"] == "/b"
    assert moved_folders(Whereabouts("/w/shop"), Whereabouts("/w/copy"), "/")["../shop"] == "../copy"


@pytest.fixture
def recorded(tmp_path, work):
    """The agent goes down into a folder by itself, and names that through a link too."""
    (work / "web").mkdir()
    (tmp_path / "link").symlink_to(work / "web")
    script = commands(f"echo new > {work}/web/a; pwd", f"echo new > {tmp_path}/link/b")
    with model_at(tmp_path, ScriptedModel([*script, Reply("Done.")])) as agent:
        record(tmp_path, command := ["sh", "-c", 'cd web && exec "$@"', "sh", *agent])
    for name in "ab":
        (work / "web" / name).write_text("mine")
    return command


def texts(folder):
    return [(folder / "web" / name).read_text().strip() for name in "ab"]


@pytest.mark.parametrize("name", ["work2", "work/inner"])
def test_a_replay_in_a_copy_leaves_the_original_alone_and_passes_strict(
    tmp_path, work, replay, recorded, name
):
    shutil.copytree(work / "web", tmp_path / name / "web")
    replay("--strict", recording="last", command=recorded, cwd=tmp_path / name)
    assert (texts(work), texts(tmp_path / name)) == (["mine", "mine"], ["new", "new"])


def test_a_command_that_a_space_in_the_new_folder_would_break_is_not_sent(tmp_path, work, replay, recorded):
    copy = shutil.copytree(work, tmp_path / "my copy")
    assert "has no spaces" in replay(recording="last", command=recorded, cwd=copy, status=1).stderr
    assert (texts(work), (tmp_path / "my").exists()) == (["mine", "mine"], False)


def test_a_har_that_names_no_folder_moves_from_the_one_that_this_is_a_copy_of(tmp_path, work, replay):
    archive = har(
        Agent(Wire()).user("Q").reply(None, ("shell", {"command": f"touch {work}/a"})).wire.exchanges
    )
    (tmp_path / "bare.har").write_text(json.dumps(archive))
    copy = shutil.copytree(work, tmp_path / "copy")
    replay(recording=tmp_path / "bare.har", command=[*SHELL_AGENT, "https://llm.test"], cwd=copy, status=1)
    assert ((work / "a").exists(), (copy / "a").exists()) == (False, True)


@pytest.mark.parametrize(
    "prompt",
    [
        " - Primary working directory: /a b/shop\n - Platform: linux",
        "<cwd>/a b/shop</cwd>",
        "- **Workspace Directories:**\n  - /a b/shop\n",
        "I'm currently working in the directory: /a b/shop. The files are in /a b/shop/web.",
    ],
)
def test_the_folder_that_an_agent_states_is_read(prompt):
    assert whereabouts(None, Input("m", prompt, {}, {}, ComparedTurn(None, ()))).stated == "/a b/shop"
