"""Records a command in a private network, with an empty HOME, against a provider that a test scripts."""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tests.support.network import in_private_network, run_to_end
from tests.support.product import WITTY_INSIGHT, bare_environment, recording
from tests.support.provider import Asked, providing

VENV = Path(sys.prefix)
NODE = shutil.which("node")
PATH = os.pathsep.join([os.defpath, *([str(Path(NODE).parent)] if NODE else [])])


@dataclass(frozen=True)
class Run:
    db: Path
    stdout: str
    stderr: str
    asked: list[Asked]
    """What the provider received: a witness that owes nothing to the recorder."""


def endings(document):
    """The working directory and exit status of each process that made calls."""
    return {(process.get("cwd"), process.get("exit_status")) for process in document["extra"]["processes"]}


class Stage:
    def __init__(self, folder, capture):
        self.folder, self.capture = folder, capture
        self.home, self.work, self.temporary = (folder / name for name in ("home", "work", "tmp"))
        for made in (self.home, self.work, self.temporary):
            made.mkdir()
        self.authority = folder / "trusted" / "authority.pem"

    def record(self, command, model, variables, http2=False, timeout=120):
        db = self.folder / "store.db"
        environment = bare_environment(self.home, PATH=PATH, TMPDIR=self.temporary, **variables)

        def perform():
            with providing(model, self.authority.parent, http2) as provider:
                done = run_to_end(
                    recording(db, command, self.capture), timeout, cwd=self.work, env=environment
                )
            return Run(db, done.stdout, done.stderr, provider.asked)

        return in_private_network(perform)

    def replay(self, command, variables, *options, model=None, status=0):
        """There is no provider in the network unless there is a `model`."""
        db = self.folder / "store.db"
        environment = bare_environment(self.home, PATH=PATH, TMPDIR=self.temporary, **variables)
        words = [
            *WITTY_INSIGHT,
            "replay",
            "last",
            "--db",
            db,
            "--capture",
            self.capture,
            *options,
            "--",
            *command,
        ]

        def perform():
            with ExitStack() as stack:
                if model:
                    shutil.rmtree(self.authority.parent)
                provider = model and stack.enter_context(providing(model, self.authority.parent))
                done = run_to_end(list(map(str, words)), 120, status, cwd=self.work, env=environment)
            return Run(db, done.stdout, done.stderr, provider.asked if model else [])

        return in_private_network(perform)

    def start_afresh(self):
        """Empties the working folder, and moves to a new home."""
        shutil.rmtree(self.work)
        self.work.mkdir()
        self.home = Path(tempfile.mkdtemp(prefix="home", dir=self.folder))
