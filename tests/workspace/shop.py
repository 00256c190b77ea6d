"""A workspace in which a scripted agent is recorded, with what the folder really held at each step."""

import os
import stat
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

from tests.support.commands import answer, witty
from tests.support.product import WITTY_INSIGHT, eventually, succeed
from tests.support.scripted_model import Reply, ScriptedModel, ToolCall
from tests.support.shell_runs import surroundings
from witty_insight.demo.loopback import LoopbackResponse, serve_https

AGENT = [sys.executable, "-IS", str(Path(__file__).with_name("agent.py"))]
THINKING_SECONDS = 0.15


def tree(folder, modes=0o777):
    """Each file's mode and bytes, and each link's target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in (*folders, *files)):
            mode = path.lstat().st_mode
            if stat.S_ISLNK(mode):
                found[str(path.relative_to(folder))] = str(path.readlink())
            elif stat.S_ISREG(mode):
                found[str(path.relative_to(folder))] = mode & modes, path.read_bytes()
    return found


def applied(folder, patch, *options):
    if patch:
        succeed(["find", folder, "-mindepth", "1", "-type", "d", "-empty", "-delete"])  # No patch has those.
        done = subprocess.run(["git", "apply", *options], cwd=folder, input=patch, capture_output=True)
        assert done.returncode == 0, (done.stderr, patch)
    return tree(folder)


def patch_of(*words):
    return witty("diff", *words).stdout_bytes


def _has_read_workspace(recorder):
    """The process that follows the files lowers its priority once it has read them."""
    children = Path(f"/proc/{recorder}/task/{recorder}/children").read_text().split()
    with suppress(ProcessLookupError):
        return any(os.getpriority(os.PRIO_PROCESS, int(pid)) > os.nice(0) for pid in children)


def _is_at_work(pid):
    """Whether a thread of the process, or of one below it, runs or waits for a core or a disk."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return any(
            (task / "stat").read_text().rpartition(") ")[2][0] in "RD"
            or any(map(_is_at_work, (task / "children").read_text().split()))
            for task in Path(f"/proc/{pid}/task").iterdir()
        )


def _think(seconds, recorder):
    """On a busy machine a pause lasts longer, since only the time in which the recorder is idle counts."""
    latest = time.monotonic() + seconds + 5
    while seconds > 0 and time.monotonic() < latest:
        time.sleep(0.02)
        seconds -= 0 if _is_at_work(recorder) else 0.02


class Shop:
    def __init__(self, folder, capture="proxy"):
        self.folder, self.work, self.capture = folder, folder / "work", capture
        self.options = surroundings(folder)
        (folder / "home/.gitconfig").write_text(
            "[user]\nname = A\nemail = a@b.test\n[init]\ndefaultBranch = main"
        )
        self.trees = []
        """As the last recording's calls began."""

    def sh(self, script):
        return succeed(["sh", "-ec", script], **self.options).stdout

    def commit(self, script=""):
        self.sh(f"{script}\ngit init -q; git add -A; git commit -q --allow-empty -m work")

    def record(
        self, *turns, pause=THINKING_SECONDS, options=(), query=None, status=0, under=(), is_watched=True
    ):
        """A turn is a list of commands, or else a script that the user runs before the next one."""
        replies = [
            Reply("Done.")
            if text is None
            else Reply("", [ToolCall(f"call_{uuid.uuid4().hex}", "shell", {"command": text})])
            for turn in turns
            if isinstance(turn, list)
            for text in (*turn, None)
        ]
        model, waiting, self.trees = ScriptedModel(replies), iter(enumerate(turns, 1)), []

        may_answer = threading.Event()

        def serve(request):
            may_answer.wait(30)
            if request.target != "/query":
                self.trees += [tree(self.work)] if is_watched else []
                _think(pause, recorder.pid) if is_watched else time.sleep(pause)
                return model(request)
            for number, turn in waiting:
                if isinstance(turn, list):
                    return LoopbackResponse([], f"Task {number}, please.".encode())
                time.sleep(THINKING_SECONDS)
                self.sh(turn)
            return LoopbackResponse([], b"")

        with serve_https(serve) as endpoint:
            (self.folder / "authority.pem").write_bytes(endpoint.authority_file.read_bytes())
            run = ["run", "--db", self.folder / "store.db", "--capture", self.capture, *options]
            self.url = endpoint.url
            words = [*WITTY_INSIGHT, *run, "--", *under, *AGENT, endpoint.url, *filter(None, [query])]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen(words, **pipes, **self.options) as recorder:
                if is_watched and "--no-contents" not in options:
                    eventually(lambda: _has_read_workspace(recorder.pid))
                may_answer.set()
                done = subprocess.CompletedProcess(words, 0, *recorder.communicate(timeout=600))
        assert recorder.returncode == status, done.stderr
        return done

    def steps(self):
        """The numbers of the last session's calls."""
        return [step["step_id"] for step in answer("show", "last")["steps"] if step["source"] == "agent"]
