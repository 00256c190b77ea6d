"""witty-insight demo"""

import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path

import click

from witty_insight import privilege
from witty_insight.cli import diff, restore
from witty_insight.cli.common import named_store
from witty_insight.demo.stage import set_stage
from witty_insight.demo.story import QUERIES
from witty_insight.errors import WittyError
from witty_insight.model.filters import Filters
from witty_insight.query import open_store
from witty_insight.render.terminal import say, to_stderr

_HOST = "127.0.0.1"


def _own_folder(name: str | Path) -> Path:
    """Under sudo, `run` works as the user."""
    if user := privilege.sudo_user():
        os.chown(name, user, -1)
    return Path(name)


def _record(path: Path) -> str:
    """Records the agent as a user would, and gives the id of its session."""
    began = datetime.now(UTC)
    with set_stage() as stage:
        for folder in (stage.folder, Path(stage.environment["SSL_CERT_FILE"]).parent):
            _own_folder(folder)
        run = [sys.executable, "-P", "-m", "witty_insight", "run", "--db", str(path), "--", *stage.command]
        status = subprocess.run(run, cwd=stage.folder, env=stage.environment, check=False).returncode
        if status:
            # `run` or the agent has said why.
            raise click.exceptions.Exit(1)
        privilege.give_up()
        with open_store(path) as store:
            recorded = store.groups("session", Filters(since=began))
            # Another agent may be recorded into the same store, and its files must not be touched.
            id = next((one.id for one in reversed(recorded) if one.query == QUERIES[0]), None)
            if not id:
                raise WittyError(
                    f"the demo's agent ran, but was not recorded: ask `witty-insight doctor {sys.executable}`"
                )
            effects, diffs = store.effects(id), store.diffs(id)
        for effect in effects or ():
            say(
                f"the tool call of step {effect.step_id} {effect.text}; `witty-insight effects` shows such changes"
            )
        for step in (one.step_id for one in diffs[-1:]):
            _show_command(f"diff last --step {step}", diff.command, id=id, step=step, db=str(path))
            _show_command(
                f"restore last --before {step}", restore.command, id=id, step=step, db=str(path), yes=True
            )
    return id


def _show_command(words: str, shown: click.Command, **options: object) -> None:
    to_stderr(f"$ witty-insight {words}")
    with redirect_stdout(sys.stderr):
        click.get_current_context().invoke(shown, **options)


@click.command("demo")
@click.option("--db", metavar="PATH", help="The store. Default: $WITTY_INSIGHT_DB, else a new temporary one.")
@click.option(
    "--port", type=click.IntRange(1, 65535), default=7396, show_default=True, help="The viewer's port."
)
def command(db: str | None, port: int) -> None:
    """Record a bundled agent, with no key and no network.

    At a terminal, the recording is then served until Ctrl-C.
    """
    path = (
        named_store(db) or _own_folder(tempfile.mkdtemp(prefix="witty-insight-demo-")) / "demo.db"
    ).absolute()
    session_id = _record(path)
    if not sys.stdout.isatty():
        say(f"see the demo: witty-insight export --db {shlex.quote(str(path))} session {session_id}")
        say(f"or in the viewer: witty-insight serve --db {shlex.quote(str(path))}")
        return
    from witty_insight.server import serve

    say(f"see it at http://{_HOST}:{port}/sessions/{session_id}")
    say(f"or, in another terminal: curl http://{_HOST}:{port}/api/export/atif/session/{session_id}")
    serve(path, _HOST, port)
