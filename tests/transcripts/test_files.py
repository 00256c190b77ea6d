"""Finding, reading and keeping agents' files."""

import base64
import codecs
import gzip
import os
import random
import signal
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest
import zstandard

from tests.support.commands import all_documents, answer, refusal, witty
from tests.support.dialogue import SECOND, START_NS
from tests.support.product import PLANTED_KEY, WITTY_INSIGHT, eventually, stored_bytes
from tests.support.stories import png
from tests.support.transcripts import (
    FIRST_TURN,
    LINE_WRITERS,
    WRITERS,
    Claude,
    Codex,
    Opencode,
    Pi,
    first_turn,
    outline,
)
from witty_insight.interchange import history
from witty_insight.locations import HISTORY_VARIABLES, places_in
from witty_insight.pipeline import searching


def store():
    return Path(os.environ["WITTY_INSIGHT_DB"])


def outlines(*options):
    return list(map(outline, all_documents("session", *options)))


def chunks(db=None):
    with closing(sqlite3.connect(db or store())) as database:
        return [
            zstandard.decompress(data) for (data,) in database.execute("SELECT data FROM transcript_chunks")
        ]


@pytest.mark.parametrize("kind", LINE_WRITERS)
@pytest.mark.parametrize("seed", range(6))
def test_a_file_that_grows_by_any_bytes_gives_what_it_gives_whole(home, kind, seed):
    writer = (
        first_turn(kind(home))
        .user("Sell.")
        .reply(300, "Sold.")
        .rewind()
        .user("Keep.")
        .reply(400, "Kept.")
        .save()
    )
    data, listed = writer.path.read_bytes(), set()
    witty("import", "--agents", "--db", whole := home.with_name("whole.db"))
    for end in [*sorted(random.Random(seed).sample(range(len(data)), 7)), len(data)]:
        writer.path.write_bytes(data[:end])
        assert "could not be read" not in witty("import", "--agents").stderr
        listed |= {
            one["id"] for kinds in ("sessions", "traces", "conversations") for one in answer("list", kinds)
        }
    assert all_documents("session") == all_documents("session", "--db", whole)
    for id in listed:
        witty("show", id)
    assert b"\n".join(chunks()) == b"\n".join(chunks(whole))


def test_only_what_was_added_is_read(home):
    writer = first_turn(Claude(home)).save()
    witty("import", "--agents")
    assert witty("import", "--agents").stderr.endswith("imported 0 transcripts; 1 file had nothing new\n")
    writer.user("More.").reply(300, "Yes.")
    writer.path.write_text(writer.text.replace("Looking.", "Changed."))
    witty("import", "--agents")
    assert outlines() == [[*FIRST_TURN, ("More.", None), ("Yes.", 300)]]
    assert b"Changed." not in b"".join(chunks())


SAVINGS = {
    "a byte order mark": (".jsonl", lambda data: codecs.BOM_UTF8 + data),
    "CRLF and blank lines": (".jsonl", lambda data: data.replace(b"\n", b"\r\n\r\n")),
    "no last newline": (".jsonl", bytes.rstrip),
    "two records in a line": (".jsonl", lambda data: data.replace(b"\n", b"", 3)),
    "zeros from a crash": (".jsonl", lambda data: data.replace(b"\n", b"\n\0\0\0", 2)),
    "gzip": (".jsonl.gz", gzip.compress),
    "zstd": (".jsonl.zst", zstandard.compress),
}


@pytest.mark.parametrize("kind", [Claude, Codex])
@pytest.mark.parametrize(("suffix", "saved"), SAVINGS.values(), ids=SAVINGS)
def test_a_copy_as_users_save_it_is_the_same_transcript(home, tmp_path, kind, suffix, saved):
    writer = first_turn(kind(home)).save()
    (copy := tmp_path / f"copy{suffix}").write_bytes(saved(writer.path.read_bytes()))
    witty("import", copy)
    before, stored = all_documents("session"), chunks()
    witty("import", "--agents")
    assert (all_documents("session"), chunks(), outlines()) == (before, stored, [FIRST_TURN])
    assert before[0]["extra"]["complete"]


def test_a_broken_or_unknown_line_costs_only_itself_and_is_counted(home):
    writer = (
        first_turn(Claude(home)).add({"type": "weather"}).add({"type": "whisper", "message": "psst"}).save()
    )
    first, second, *rest = writer.text.splitlines(keepends=True)
    writer.path.write_text(
        "".join([first, "not json\n", '{"cut":{"a":1},"b', second, "[" * 9999 + "\n", *rest, '{"unfin'])
    )
    said = witty("import", "--agents").stderr
    assert "1 unfinished last line" in said and "3 lines could not be read" in said
    assert "2 lines of unknown kinds (weather, whisper)" in said
    (session,) = all_documents("session")
    assert outline(session) == FIRST_TURN
    assert "3 lines of its transcript could not be read" in session["notes"]
    assert "whisper" in session["notes"] and "weather" not in session["notes"]
    assert "weather" in witty("show", "last").stdout


def test_a_damaged_archive_is_refused_and_the_others_go_in(home):
    first_turn(Claude(home)).save()
    path = first_turn(Codex(home)).save().path
    path.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(path.read_bytes())[:-30])
    path.unlink()
    assert f"cannot read {path}.zst" in witty("import", "--agents", status=1).stderr
    assert outlines() == [FIRST_TURN]


@pytest.mark.parametrize("kind", WRITERS)
def test_what_is_read_is_redacted_holds_no_repeats_and_outlives_its_file(home, kind, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "oolong-Cellar-1")
    (project := home / "shop").mkdir()
    (project / ".env").write_text("DB_PASSWORD=sencha-Attic-22\n")
    writer = kind(home, folder=str(project)).user(f"Use {PLANTED_KEY}").reply(100, "Yes.", ("t1", "echo"))
    writer.result("t1", "oolong-Cellar-1 and sencha-Attic-22 and matcha-9").reply(200, "Done.").save()
    witty("import", "--agents")
    writer.path.unlink()
    witty("rebuild")
    for text in (PLANTED_KEY, "oolong-Cellar-1", "sencha-Attic-22", "only repeated", "a login of its own"):
        assert text.encode() not in stored_bytes(store())
    assert len(answer("search", "matcha-9")) == 1
    (patterns := home / "secrets.txt").write_text(r"matcha-\d")
    monkeypatch.setenv("WITTY_INSIGHT_SECRETS", str(patterns))
    witty("rebuild", "--redact")
    assert b"matcha-9" not in stored_bytes(store()) and len(outlines()[0]) == 3


AUDITED = """
import runpy, sys
sys.addaudithook(lambda event, args: event == "open" and print("opened", args[0]))
runpy.run_module("witty_insight", run_name="__main__")
"""


@pytest.mark.parametrize("words", [["--agents"], ["."], [".codex", ".claude", ".local/share/opencode"]])
def test_no_login_is_opened_and_nothing_is_written(home, words):
    for kind in WRITERS:
        first_turn(kind(home, folder=str(home))).save()
    logins = [
        ".claude/.credentials.json",
        ".claude.json",
        ".codex/auth.json",
        ".gemini/oauth_creds.json",
        ".gemini/.env",
    ]
    for name in (logins := [*logins, ".pi/agent/auth.json", ".local/share/opencode/auth.json"]):
        (home / name).write_text("{}")
    before = {path: path.stat().st_mtime_ns for path in home.rglob("*")}
    command = [sys.executable, "-c", AUDITED, "import", *words]
    opened = subprocess.run(command, cwd=home, capture_output=True, text=True, check=True).stdout
    assert "rollout-" in opened and [name for name in logins if name in opened] == []
    assert {path: path.stat().st_mtime_ns for path in home.rglob("*")} == before


def test_a_database_that_is_in_use_is_read_with_its_latest_rows(home):
    writer = first_turn(Opencode(home)).save()
    with closing(sqlite3.connect(writer.path)) as agent:
        agent.execute("SELECT * FROM session").fetchall()
        writer.user("More.").reply(300, "Yes.").save()
        subprocess.run([*WITTY_INSIGHT, "import", "--agents"], check=True)
    assert outlines() == [[*FIRST_TURN, ("More.", None), ("Yes.", 300)]]


@pytest.mark.parametrize(
    ("kind", "variable", "usual"),
    [
        *zip(
            WRITERS,
            (
                "CLAUDE_CONFIG_DIR",
                "CODEX_HOME",
                "GEMINI_CLI_HOME",
                "QWEN_HOME",
                "PI_CODING_AGENT_DIR",
                "XDG_DATA_HOME",
            ),
            (".claude", ".codex", ".", ".qwen", ".pi/agent", ".local/share"),
            strict=True,
        )
    ],
)
def test_a_variable_moves_an_agents_folder(home, tmp_path, monkeypatch, kind, variable, usual):
    first_turn(kind(tmp_path)).save()
    assert "found no transcripts" in witty("import", "--agents").stderr
    monkeypatch.setenv(variable, str(tmp_path / usual))
    witty("import", "--agents")
    assert outlines() == [FIRST_TURN]


def test_the_list_of_variables_is_whole():
    class Asked(defaultdict):
        def get(self, name, default=None):
            return self[name]

    list(places_in(Path("/home/user"), asked := Asked(str)))
    assert set(asked) == set(HISTORY_VARIABLES)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_pruned_session_does_not_come_back_but_what_is_added_to_it_comes(home, tmp_path, kind):
    writer = first_turn(kind(home)).save()
    witty("import", "--agents")
    witty("prune", "--session", "last")
    assert "龙井".encode() not in stored_bytes(store()) and writer.session.encode() not in stored_bytes(
        store()
    )
    first_turn(kind(tmp_path)).save()
    assert "1 pruned session stayed out" in witty("import", "--agents", tmp_path).stderr
    assert (outlines(), chunks()) == ([], [])
    writer.now_ns += 60 * SECOND
    writer.user("More.").reply(300, "Yes.").save()
    witty("import", "--agents")
    assert outlines() == [[("More.", None), ("Yes.", 300)]]


def test_many_sessions_on_all_cores_give_what_one_core_gives(home, monkeypatch):
    for number in range(40):
        first_turn(LINE_WRITERS[number % 5](home, str(number), START_NS + number * SECOND)).save()
    code = f"from {history.__package__} import history; history._WORTH_WORKERS_BYTES = 0; import witty_insight.__main__"
    subprocess.run([sys.executable, "-c", code, "import", "--agents"], check=True)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    witty("import", "--agents", "--db", single := home / "single.db")
    assert len(answer("list")) == 40 and answer("list") == answer("list", "--db", single)
    monkeypatch.setattr(searching, "CALLS_LEFT", 0)
    assert len(answer("search", "cat stock", "--limit", 99)) == 40


def test_following_keeps_up_until_it_is_stopped(home):
    with subprocess.Popen(
        [*WITTY_INSIGHT, "import", "--agents", "--follow", "--tag", "via=follow"],
        stderr=subprocess.PIPE,
        text=True,
    ) as follower:
        try:
            assert "following" in follower.stderr.readline()
            writer = first_turn(Claude(home)).save()
            eventually(lambda: outlines() == [FIRST_TURN])
            store().unlink()
            writer.user("More.").reply(300, "Yes.").save()
            eventually(
                lambda: store().exists() and [one["calls"] for one in answer("list", "--tag", "via")] == [3]
            )
        finally:
            follower.send_signal(signal.SIGTERM)
    assert follower.returncode == 0


def test_projects_are_the_roots_of_repositories(home, monkeypatch):
    shop, tree = home / "shop", home / "elsewhere"
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", "-C", shop]
    (shop / "cart").mkdir(parents=True)
    for words in (["init", "-q"], ["commit", "-qm", "a", "--allow-empty"], ["worktree", "add", "-q", tree]):
        subprocess.run([*git, *words], check=True)
    for number, folder in enumerate((shop / "cart", tree, shop / "gone", "/srv/tea")):
        first_turn(Claude(home, str(number), folder=str(folder))).save()
    witty("import", "--agents")
    assert [(row["key"], row["calls"]) for row in answer("usage", "--by", "project")] == [
        (str(shop), 6),
        ("/srv/tea", 2),
    ]
    assert [one["project"] for one in answer("list", "traces", "--project", "TEA/")] == ["/srv/tea"]
    monkeypatch.chdir(shop / "cart")
    assert len(answer("list", "--project", ".")) == 3


def test_an_empty_store_says_how_many_transcripts_there_are(home):
    assert "transcript" not in witty("list").stderr
    for kind in (Claude, Codex):
        first_turn(kind(home)).save()
    assert (
        "left 2 transcripts; import any that you have not pruned with `witty-insight import --agents`"
        in witty("list").stderr
    )


def test_the_commands_work_on_a_transcript_or_say_why_not(home, tmp_path):
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": base64.b64encode(png()).decode()},
    }
    first_turn(Claude(home)).say([image, {"type": "text", "text": "And this?"}]).reply(300, "A leaf.").save()
    witty("import", "--agents")
    for words in (
        ["show", "last"],
        ["findings"],
        ["usage", "last"],
        ["savings"],
        ["compare", "last", "last"],
    ):
        witty(*words)
    assert (
        "12 tins" in witty("export", "session", "last", "--format", "chat", "--include", "transcript").stdout
    )
    witty("export", "session", "last", "-o", tmp_path / "out.json")
    assert [path.read_bytes() for path in tmp_path.glob("images/*")] == [png()]
    witty("validate", tmp_path / "out.json")
    assert "transcript" in refusal("export", "session", "last", "--format", "har")
    assert "transcript" in refusal("doctor", "--session", "last")
    assert "transcript" in refusal("replay", "last", "--", "true")
    witty("import", tmp_path / "out.json")
    for source in (tmp_path / "out.json", "--agents"):
        witty("import", source, "--db", other := tmp_path / "other.db")
    for options in ([], ["--db", other]):
        assert [one["calls"] for one in answer("list", *options)] == [3]
        witty("rebuild", *options)
        assert sum(row["calls"] for row in answer("usage", *options)) == 3


@pytest.mark.parametrize("kind", LINE_WRITERS)
def test_a_broken_first_line_costs_only_itself(home, kind):
    writer = first_turn(kind(home)).save()
    writer.path.write_text(writer.text[:20] + writer.text[writer.text.index("\n") :], encoding="utf-8")
    witty("import", "--agents")
    assert [(one["prompt_tokens"], one["complete"]) for one in answer("list")] == [(300, False)]


def test_a_file_with_no_sound_line_and_a_closed_folder_are_named(home, monkeypatch):
    writer, closed = first_turn(Pi(home)).save(), first_turn(Claude(home)).save().path.parent
    writer.path.write_text("{broken\n")

    def scandir(path, usual=os.scandir):
        """Root may read any folder."""
        if Path(path) == closed:
            raise PermissionError(13, "Permission denied", path)
        return usual(path)

    monkeypatch.setattr(os, "scandir", scandir)
    said = witty("import", "--agents", status=1).stderr
    assert (
        f"cannot read {closed}: Permission denied" in said and f"cannot read {writer.path}: no line" in said
    )


@pytest.mark.parametrize("kind", [Claude, Codex])
def test_a_pruned_session_does_not_come_back_in_a_fork(home, kind):
    writer = first_turn(kind(home)).save()
    witty("import", "--agents")
    witty("prune", "--session", "last")
    writer.now_ns += 60 * SECOND
    writer.fork("b").user("More.").reply(300, "Yes.").save()
    witty("import", "--agents")
    assert outlines() == [[("More.", None), ("Yes.", 300)]]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_password_that_was_hidden_once_stays_hidden_when_it_is_read_again(
    home, tmp_path, monkeypatch, kind
):
    def writer(home):
        return kind(home).user("Log in with tinkettle63q.").reply(100, "Done.")

    writer(home).save()
    with monkeypatch.context() as patch:
        patch.setenv("MY_PASSWORD", "tinkettle63q")
        witty("import", "--agents")
    writer(tmp_path).user("Is tinkettle63q safe?").reply(200, "No.").save()
    witty("import", tmp_path)
    assert [text for text, _ in outlines()[0]] == [
        "Log in with [REDACTED].",
        "Done.",
        "Is [REDACTED] safe?",
        "No.",
    ]
