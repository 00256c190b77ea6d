"""`restore`: put the files back as they were before a step."""

import shutil
import signal
import sys
import time
from collections import defaultdict
from pathlib import Path

import click

from witty_insight.cli.common import db_option, store_path
from witty_insight.cli.diff import path_option
from witty_insight.errors import WittyError
from witty_insight.model.files import FileChange, FileFacts, Tracking
from witty_insight.model.printable import printable
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import Queries, open_store
from witty_insight.render.terminal import counted, say
from witty_insight.workspace.diffs import SessionFiles, shown
from witty_insight.workspace.rebuilding import build_step
from witty_insight.workspace.restoring import RestorePlan, leftover_drafts, plan_restore, plan_undo


@click.command("restore")
@click.argument("id", required=False)
@click.option("--before", "step", metavar="STEP", type=click.IntRange(1), help="The first step to take back.")
@click.option("--undo", is_flag=True, help="Take back the last restore, or the last one of this session.")
@path_option
@click.option(
    "--into",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Build the whole workspace in this new folder instead.",
)
@click.option("--yes", is_flag=True, help="Do not ask.")
@db_option
def command(
    id: str | None,
    step: int | None,
    undo: bool,
    paths: tuple[str, ...],
    into: Path | None,
    yes: bool,
    db: str | None,
) -> None:
    """Put the files back as they were before a step.

    It shows what it would do and asks, and then changes all or nothing. git's history and index stay as they are.
    """
    if undo == bool(step) or (step and not id):
        raise click.UsageError("give an ID (or `last`) with --before STEP, or else --undo")
    if into and (undo or paths):
        raise click.UsageError("--into goes with neither --undo nor --path")
    path = store_path(db)
    with open_store(path) as store:
        if into and id and step:
            with store.files(id, step) as files:
                return _build(files, step, into.expanduser().absolute())
        plan = _plan(store, id, step, paths)
        _show(plan)
        if not plan.swaps:
            return say("there is nothing to restore")
        if not yes:
            if not sys.stdin.isatty():
                raise WittyError("nothing was changed; confirm at a terminal, or add --yes")
            click.confirm(f"Change {counted(len(plan.swaps), 'file')}?", abort=True, err=True)
            if (again := _plan(store, id, step, paths)).conflicts or again.swaps != plan.swaps:
                raise WittyError("nothing was changed, as the files changed while you were asked; try again")
    _note(plan, path)
    stops = [one for one in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(one) == signal.SIG_DFL]
    try:
        for number in stops:
            signal.signal(number, signal.default_int_handler)
        plan.carry_out()
    except KeyboardInterrupt:
        raise WittyError("nothing was changed, as the restore was stopped") from None
    except OSError as error:
        raise WittyError(
            f"nothing was changed, as {error.filename or 'a file'} could not be written: {error.strerror}"
        ) from None
    finally:
        for number in stops:
            signal.signal(number, signal.SIG_DFL)
    return say(f"restored {counted(len(plan.swaps), 'file')}; `witty-insight restore --undo` takes that back")


def _plan(store: Queries, id: str | None, step: int | None, paths: tuple[str, ...]) -> RestorePlan:
    with store.files(id or store.last_restored(), step) as files:
        for draft in leftover_drafts(files.changes):
            draft.unlink()
        if gone := [
            one.folder for one in files.trackings if not (one.start.refusal or Path(one.folder).is_dir())
        ]:
            raise WittyError(
                f"{gone[0]} is gone; --into DIR builds the workspace anew, if it needs no commit"
            )
        return plan_restore(files, step, paths) if step else plan_undo(files, paths)


def _show(plan: RestorePlan) -> None:
    for line in (*plan.remarks, *plan.conflicts):
        say(line)
    if plan.conflicts:
        raise WittyError("nothing was changed; choose the other files with --path, or use --into DIR")
    for swap in plan.swaps:
        verb = "delete" if not swap.wanted else "revert" if swap.present else "create"
        click.echo(f"{verb} {printable(shown(str(swap.file)))}")


def _note(plan: RestorePlan, store: Path) -> None:
    """This comes first, so that a restore can be undone wherever it is cut off."""
    now_ns, changes = time.time_ns(), defaultdict[Tracking, list[FileChange]](list)
    for tracking, path, present, wanted in (*plan.settled, *plan.swaps):
        changes[tracking].append(FileChange(path, present, wanted, now_ns, now_ns, now_ns, is_restore=True))
    with Ingest(store) as ingest:
        ingest.add(FileFacts(tracking, [], own, plan.contents) for tracking, own in changes.items())


def _build(files: SessionFiles, step: int, folder: Path) -> None:
    try:
        if (is_there := folder.exists()) and any(folder.iterdir()):
            raise WittyError(f"{folder} is not empty; name a new folder")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            notes = build_step(files, step, folder)
        except BaseException:
            shutil.rmtree(folder)
            if is_there:
                folder.mkdir()
            raise
    except OSError as error:
        raise WittyError(f"cannot build the workspace in {folder}: {error.strerror}") from None
    for line in (*notes, f"{folder} has the workspace as it was before step {step}, without ignored files"):
        say(line)
