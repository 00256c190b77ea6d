"""Which tool call an activity is put on, and what is left to the agent."""

import random

import pytest

from tests.support.dialogue import Agent, stored
from tests.support.growing import assert_growing_equals_whole
from tests.support.machine import AGENT, Machine
from witty_insight.model.exchange import Activity, Workspace
from witty_insight.model.places import place_of


@pytest.fixture
def machine():
    return Machine()


def placed(machine):
    """Each effect, with the tool call and the evidence for it."""
    if machine.agent.tools:
        machine.ask()
    with stored(machine.facts()) as store:
        return {one.text: (one.tool_call_id, one.linked_by) for one in store.effects(housekeeping=True)}


NOBODY = None, None


def test_parallel_commands_go_by_their_text_and_their_children_by_descent(machine):
    machine.shell(short="make", long="make test")
    second, first = (machine.run("bash", "-c", text) for text in ("make test", "make"))
    machine.run("git", "rev-parse")
    machine.do("created", "/work/a.o", by=machine.run("cc", under=first))
    machine.do("connected", by=second, address="10.0.0.1", port=443, host="tea.test")
    assert placed(machine) == {
        "ran bash -c 'make test'": ("long", "command"),
        "ran bash -c make": ("short", "command"),
        "ran git rev-parse": NOBODY,
        "ran cc": ("short", "descent"),
        "created /work/a.o": ("short", "descent"),
        "connected to tea.test:443": ("long", "descent"),
    }


@pytest.mark.parametrize(
    "argv",
    [
        (
            "bash",
            "-c",
            "source s.sh && eval 'grep \"a b\" '\"'\"'c'\"'\"' < /dev/null | wc -l' && pwd -P >| /tmp/cwd",
        ),
        ("zsh", "-lc", "(\n  trap x EXIT\ngrep \"a b\" 'c' | wc -l\n)\nexit $?"),
        ("sandbox", "--", "/bin/sh", "-c", "grep \"a b\" 'c' | wc -l"),
    ],
)
def test_a_wrapper_does_not_hide_the_text(machine, argv):
    machine.shell(call="grep \"a b\" 'c' | wc -l")
    machine.run(*argv)
    assert list(placed(machine).values()) == [("call", "command")]


def test_a_word_inside_another_command_is_not_the_text(machine):
    machine.shell(call="ls")
    machine.run("bash", "-c", "git ls-files; echo ls")
    assert list(placed(machine).values()) == [NOBODY]


def test_what_only_the_wrapper_does_is_housekeeping(machine):
    machine.shell(call="touch a")
    shell = machine.run("bash", "-c", "{ touch a; }; pgrep -g 0 >/tmp/pids")
    machine.do("created", "/tmp/pids", by=shell)
    machine.run("pgrep", "-g", "0", under=shell)
    machine.run("touch", "a", under=shell)
    assert list(placed(machine).values()) == [("call", "command"), NOBODY, NOBODY, ("call", "descent")]


def test_a_daemon_stays_with_the_call_that_started_it(machine):
    machine.shell(first="./serve &")
    shell = machine.run("sh", "-c", "./serve &")
    daemon = machine.run("./serve", under=shell)
    machine.end(shell)
    machine.shell(second="sleep 1")
    machine.run("sleep", "1", under=daemon)
    machine.ask()
    machine.wire.now_ns += 3600 * 10**9
    machine.do("modified", "/work/late.log", by=daemon)
    with stored(machine.facts()) as store:
        assert [one.tool_call_id for one in store.effects()] == ["first"] * 4


def test_a_shell_that_stays_open_serves_each_call_in_turn(machine):
    machine.shell(first="cd src; make all > log 2>&1")
    shell = machine.run("bash", "--norc")
    machine.do("created", "/work/src/log", by=shell)
    machine.run("make", "all", under=shell)
    machine.shell(second="rm $OLD")
    machine.do("deleted", "/work/old", by=machine.run("rm", "old", under=shell))
    assert placed(machine) == {
        "ran bash --norc": NOBODY,
        "created /work/src/log": ("first", "time"),
        "ran make all": ("first", "command_part"),
        "ran rm old": ("second", "time"),
        "deleted /work/old": ("second", "descent"),
    }


def test_the_agents_own_writes_go_by_path_and_a_draft_is_one_change(machine):
    machine.ask(
        ("look", "read", {"path": "a.txt"}),
        ("one", "write", {"path": "a.txt", "text": "b.txt"}),
        ("two", "write", {"path": "/work/new/b.txt"}),
    )
    machine.do("created", "/work/.a.tmp")
    machine.do("renamed", "/work/a.txt", old_path="/work/.a.tmp")
    machine.do("created", "/work/new")
    machine.do("created", "/work/new/b.txt")
    machine.do("modified", "/home/me/.agent/history")
    machine.do("created", "/work/unasked.txt")
    assert placed(machine) == {
        "modified /work/a.txt": ("one", "path"),
        "created /work/new": ("two", "path"),
        "created /work/new/b.txt": ("two", "path"),
        "modified /home/me/.agent/history": NOBODY,
        "created /work/unasked.txt": NOBODY,
    }


def test_time_counts_only_for_a_lone_call_and_never_for_a_habit(machine):
    machine.run("git", "status")
    machine.do("created", "/work/agent.log")
    machine.ask(("lone", "tidy", {}))
    machine.run("git", "diff")
    machine.do("modified", "/work/agent.log")
    machine.do("created", "/work/.state/1")
    machine.do("connected", address="10.0.0.2", port=443, host="llm.test")
    machine.run("pytest")
    machine.ask(("a", "tidy", {}), ("b", "tidy", {}))
    machine.run("ruff")
    found = placed(machine)
    assert found.pop("ran pytest") == ("lone", "time")
    assert set(found.values()) == {NOBODY}
    assert "ran ruff" in found
    assert not [text for text in found if "llm.test" in text]


def test_a_server_works_for_the_one_call_that_has_no_process_of_its_own(machine):
    server = machine.run("mcp-server")
    machine.ask(("command", "shell", {"command": "sleep 9"}), ("served", "tidy", {}))
    machine.run("sh", "-c", "sleep 9")
    machine.do("deleted", "/work/junk", by=server)
    machine.do("created", "/home/me/.cache/index", by=server)
    machine.ask(("a", "tidy", {}), ("b", "tidy", {}))
    machine.do("deleted", "/work/whose", by=server)
    found = placed(machine)
    assert found["deleted /work/junk"] == ("served", "time")
    assert found["created /home/me/.cache/index"] == found["deleted /work/whose"] == NOBODY


def test_a_subagents_effects_are_on_its_own_calls(machine):
    machine.ask(("start", "task", {"prompt": "Tidy the cellar, please."}))
    worker = Agent(machine.wire, "Work.", ("tidy",), pid=AGENT).user("Tidy the cellar, please.")
    machine.ask(("inner", "tidy", {}), agent=worker)
    machine.do("deleted", "/work/cellar")
    machine.ask(agent=worker)
    assert placed(machine) == {"deleted /work/cellar": ("inner", "time")}


def test_a_text_agents_effects_are_on_the_step():
    machine = Machine(tools=())
    machine.agent.reply("I will not use `git status`.\n```bash\nrm -r old && ls\n```")
    machine.run("git", "status")
    machine.do("deleted", "/work/old", by=machine.run("sh", "-c", "rm -r old && ls"))
    machine.do("created", "/work/trajectory.json")
    machine.agent.user("<returncode>0</returncode>").reply("Done.")
    assert list(placed(machine).values()) == [NOBODY, (None, "command"), (None, "descent"), NOBODY]
    with stored(machine.facts()) as store:
        steps = store.export("session", "last")["steps"]
    assert [one["step_id"] for step in steps for one in step["extra"].get("effects", {}).get("", ())] == [
        3,
        3,
    ]


@pytest.mark.parametrize(
    ("path", "place"),
    [
        ("/tmp/run/work/a", "workspace"),
        ("/tmp/run/work-old/a", "outside"),
        ("/tmp/run/home/.bashrc", "outside"),
        ("/tmp/run/home/.cache/pip/a", "scratch"),
        ("/tmp/run/tmp/a", "scratch"),
        ("/tmp/ccA1b2.s", "scratch"),
        ("/usr/lib/python3/__pycache__/os.pyc", "scratch"),
        ("/usr/lib/python3/os.py", "outside"),
        ("/tmpfoo", "outside"),
    ],
)
def test_places(path, place):
    folders = {"folder": "/tmp/run/work", "home": "/tmp/run/home", "temporary": "/tmp/run/tmp"}
    assert place_of(path, Workspace(pid=1, started_ns=1, at_ns=1, **folders))[0] == place


def busy_run(rng):
    machine = Machine()
    running = [machine.run("server")]
    for turn in range(8):
        calls = [
            rng.choice(
                [("shell", {"command": f"job {turn}{at}"}), ("write", {"path": f"f{at}"}), ("tidy", {})]
            )
            for at in range(rng.randint(1, 3))
        ]
        machine.ask(*((f"c{turn}{at}", *call) for at, call in enumerate(calls)))
        running += [machine.run("sh", "-c", one["command"]) for _, one in calls if "command" in one]
        for _ in range(rng.randint(0, 6)):
            by, path = (
                rng.choice([None, *running]),
                rng.choice(["/work/f0", "/work/f1", "/etc/a", "/home/me/.netrc"]),
            )
            if (
                action := rng.choice(["created", "modified", "deleted", "read", "run", "end", "end"])
            ) == "run":
                running.append(machine.run("cc", str(turn), under=by))
            elif action != "end":
                machine.do(action, path, by=by)
            elif by:
                machine.end(by, rng.choice([0, 1]))
                running.remove(by)
        machine.wire.now_ns += rng.choice([0, 0, 90 * 10**9])
        machine.do("modified", "/work/f0", by=rng.choice([None, *running]))
    machine.ask()
    facts = machine.facts()
    # Summaries and connections are stored late, and the workspace only after the first call.
    for _ in range(6):
        at = rng.choice([at for at, one in enumerate(facts) if isinstance(one, Activity | Workspace)])
        facts.insert(at + rng.randint(1, 12), facts.pop(at))
    return facts


@pytest.mark.parametrize("seed", range(4))
def test_effects_that_arrive_one_by_one_give_what_all_at_once_give(tmp_path, seed):
    whole = assert_growing_equals_whole(busy_run(random.Random(seed)), tmp_path / "store.db")
    assert any("effects" in step["extra"] for step in whole["exports"][0][0]["steps"])


@pytest.mark.parametrize("wrap", ["{}", "I will build it.\n```json\n{}\n```\nThen we will see."])
def test_commands_inside_a_replys_json_have_their_effects(wrap):
    machine = Machine(tools=())
    machine.agent.reply(
        wrap.format('{"plan": "rm nothing", "commands": [{"keystrokes": "make \\"a b\\"\\n"}]}')
    )
    machine.do("created", "/work/a.o", by=machine.run("make", "a b"))
    machine.run("rm", "nothing")
    machine.agent.user("New Terminal Output:\ndone").reply("Built.")
    assert {text: evidence for text, (_, evidence) in placed(machine).items()} == {
        "ran make 'a b'": "command",
        "created /work/a.o": "descent",
        "ran rm nothing": None,
    }


def test_what_the_agent_does_between_two_sessions_belongs_to_the_one_that_was_going_on(machine):
    def begin(name):
        machine.agent = Agent(machine.wire, tools=("shell",), pid=AGENT, headers={"x-session-id": name})
        machine.agent.user(f"Do the {name} thing.")
        machine.shell(**{name: f"make {name}"})
        machine.run("make", name)
        machine.ask()

    machine.do("created", "/work/at-start")
    begin("first")
    machine.agent.wait(3600)
    machine.do("modified", "/work/restored")
    begin("second")
    machine.do("created", "/work/at-end")
    with stored(machine.facts()) as store:
        assert [[one.text for one in store.effects(id, housekeeping=True)] for id in ("first", "second")] == [
            ["created /work/at-start", "ran make first", "modified /work/restored"],
            ["ran make second", "created /work/at-end"],
        ]


def test_the_first_statement_of_a_nested_shell_is_the_calls(machine):
    machine.shell(call='sh -c "touch a; sleep 1"')
    machine.run("touch", "a", under=machine.run("sh", "-c", "touch a; sleep 1"))
    assert placed(machine)["ran touch a"] == ("call", "descent")
