"""`replay`: run an agent again from its recording."""

import os
import re
import signal
import socket
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NoReturn

import click

from witty_insight import privilege
from witty_insight.capture.credential_files import CredentialFiles
from witty_insight.capture.proxy.source import ProxySource
from witty_insight.capture.source import Source
from witty_insight.cli.common import (
    chosen_place,
    db_option,
    effects_option,
    named_store,
    store_path,
    store_place,
)
from witty_insight.cli.run import with_ebpf
from witty_insight.cli.run_contents import contents_option, start_follower
from witty_insight.cli.run_supervision import FAILED, record_and_end
from witty_insight.errors import StoreError, WittyError
from witty_insight.paths import own_store
from witty_insight.process_name import set_process_name
from witty_insight.recording.child import Child
from witty_insight.recording.recorder import Recorder
from witty_insight.recording.storing import Storing
from witty_insight.render.terminal import counted, say, to_stderr
from witty_insight.replay import read_only, recordings
from witty_insight.replay.blocking import block
from witty_insight.replay.checks import check_marks, key_warnings
from witty_insight.replay.keys import WithheldKeys
from witty_insight.replay.marking import Marker
from witty_insight.replay.originals import original_folders
from witty_insight.replay.own_replies import read_own_reply
from witty_insight.replay.plan import make_plan
from witty_insight.replay.redacted import Secrets
from witty_insight.replay.report import Report
from witty_insight.replay.serving import Model
from witty_insight.replay.summary import summary_lines


def _replies(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[int, Path]:
    found = [re.fullmatch(r"([1-9]\d{0,8})=(.+)", value) for value in values]
    if not all(found):
        raise click.BadParameter("give a step and a file, as in 14=reply.txt")
    return {int(one[1]): Path(one[2]).expanduser() for one in found if one}


def _patterns(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    for value in values:
        try:
            re.compile(value)
        except re.error as error:
            raise click.BadParameter(f"{value} is no regular expression: {error}") from None
    return values


@click.command("replay")
@click.argument("recording", metavar="ID|FILE.har")
@click.option(
    "--strict", is_flag=True, help="Exit with 1 if an input differs, or a recorded call is not made."
)
@click.option(
    "--ignore", metavar="REGEX", multiple=True, callback=_patterns, help="Text that may vary. Repeatable."
)
@click.option(
    "--live-from", metavar="STEP", type=click.IntRange(1), help="Send calls from here on to the provider."
)
@click.option(
    "--reply",
    "replies",
    metavar="STEP=FILE",
    multiple=True,
    callback=_replies,
    help="Answer this step with the text in FILE, or with the tool calls in FILE.json. Repeatable.",
)
@click.option("--pace", is_flag=True, help="Answer as slowly as the model did, instead of at once.")
@click.option(
    "--keep-key",
    "kept",
    metavar="NAME",
    multiple=True,
    help="Give CMD this variable, not a dummy. Repeatable.",
)
@click.option(
    "--allow-direct", is_flag=True, help="Let CMD connect to the recorded servers without the proxy."
)
@click.option("--allow-redacted", is_flag=True, help="Send a reply even if a secret in it is only a mark.")
@click.option(
    "--secrets-by-name",
    is_flag=True,
    help="Take a short redacted secret to be today's value of the same name.",
)
@click.option("--allow-original", is_flag=True, help="Let CMD change the recorded folder from a copy of it.")
@click.option(
    "--port", type=click.IntRange(1, 65535), help="In place of CMD, serve a base URL here until Ctrl-C."
)
@click.option(
    "--capture",
    type=click.Choice(["auto", "ebpf", "proxy"]),
    default="auto",
    help="How the replay itself is recorded, as in `run`.",
)
@click.option(
    "--fresh", is_flag=True, help="Build the recorded workspace in a temporary folder, and run there."
)
@effects_option
@contents_option
@db_option
@click.argument("words", metavar="-- CMD...", nargs=-1, type=click.UNPROCESSED)
def command(
    recording: str,
    strict: bool,
    ignore: tuple[str, ...],
    live_from: int | None,
    replies: dict[int, Path],
    pace: bool,
    kept: tuple[str, ...],
    allow_direct: bool,
    allow_redacted: bool,
    secrets_by_name: bool,
    allow_original: bool,
    port: int | None,
    capture: str,
    fresh: bool,
    effects: bool,
    contents: bool,
    db: str | None,
    words: tuple[str, ...],
) -> None:
    """Run CMD again, and answer its model calls from a recording.

    It needs no key and no network, and says at the end where CMD's input differed from the recorded one.

    TOOLS RUN FOR REAL: the agent changes files and runs commands as it did the first time. So use --fresh, or a clean
    copy of its folder. Replies that name the recorded folder will name the present one.

    With no CMD, it shows the recorded command and asks before it runs that.
    """
    if port and (words or fresh):
        raise click.UsageError("--port goes with neither a command nor --fresh")
    set_process_name("witty-insight replay")
    privilege.check_install_is_readable()
    is_file, folder = recordings.is_file(recording), None
    if fresh or not (words or port):
        from witty_insight.cli.replay_start import find_start

        words, folder = find_start(recording, words, db, fresh)
    if fresh and folder:
        recording = str(Path(recording).absolute()) if is_file else recording
        replies = {step: file.absolute() for step, file in replies.items()}
        db = str(store.absolute()) if (store := named_store(db)) else None
        os.chdir(folder)

    def model() -> tuple[Model, list[str]]:
        """Also gives the folders that are to be read-only for the command."""
        own = {step: read_own_reply(file) for step, file in replies.items()}
        if is_file:
            privilege.give_up()
        original = (
            recordings.from_file(Path(recording))
            if is_file
            else recordings.from_store(store_place(db), recording)
        )
        plan, here = make_plan(original, live_from, own, is_paced=pace), str(Path.cwd())
        secrets = Secrets(Path(here), os.environ, by_name=secrets_by_name)
        keys = WithheldKeys(os.environ, kept) if words and not live_from else WithheldKeys()
        if not allow_redacted:
            check_marks(plan, secrets)
        if is_file:
            try:
                recordings.keep(Path(recording), plan.session, own_store(chosen_place(db)))
            except StoreError as error:
                say(f"{recording} itself was not stored, so import it before you compare: {error}")
        for warning in (*plan.warnings, *key_warnings(plan, keys)):
            say(warning)
        originals = original_folders(plan, here) if words and not allow_original else []
        protected = originals if originals and read_only.can_protect(originals) else []
        safe = ["/"] if allow_original else protected
        return Model(plan, ignore, here, secrets, keys, is_base_url=bool(port), safe=safe), protected

    if port:
        _serve(model()[0], port, db, strict)
    else:
        follower = start_follower(words, db) if contents else None
        _run(
            model, words, capture, CredentialFiles() if effects else None, db, strict, allow_direct, follower
        )


def _run(
    make_model: Callable[[], tuple[Model, list[str]]],
    words: tuple[str, ...],
    capture: str,
    credentials: CredentialFiles | None,
    db: str | None,
    is_strict: bool,
    allows_direct: bool,
    follower: socket.socket | None,
) -> NoReturn:
    ebpf: Source | None = None
    try:
        ebpf, child = with_ebpf(credentials, words) if capture != "proxy" else (None, Child(words))
    except WittyError:
        if capture == "ebpf":
            raise
        child = Child(words)
    privilege.give_up()
    model, protected = make_model()
    proxy, marker = ProxySource(model, is_muted=ebpf is not None), Marker(model.plan)
    proxy.start(child.pid, (*words, *(f"BASE_URL={origin}" for origin in model.plan.origins)))
    child.variables |= model.keys.variables | proxy.variables
    if os.path.realpath(os.environ.get("PWD", ".")) != str(Path.cwd()):
        child.variables["PWD"] = str(Path.cwd())  # Some agents take their folder from it.
    limits, confinements = [], []
    if model.keys.variables:
        limits.append(f"the command had dummies in {', '.join(sorted(model.keys.variables))}; see --keep-key")
    if blocked := None if allows_direct else block(model.plan.origins, proxy.variables["HTTPS_PROXY"]):
        confinements.append(blocked.apply)
        limits.append(f"{blocked.what} were blocked; see --allow-direct")
    if protected:
        confinements.append(partial(read_only.protect, protected))
        limits.append(f"the original {' and '.join(protected)} was read-only; see --allow-original")
    child.prepare = partial(_call_each, confinements)

    def conclude(status: int) -> int:
        if ebpf:
            proxy.stop()
            for _ in proxy.batches(lambda: 1):
                pass
        report = proxy.report
        has_failed = _tell(report, model, marker, is_strict)
        if isinstance(report, Report) and (has_failed or status or report.differing or report.is_empty):
            for line in limits:
                say(line)
        return (
            FAILED
            if has_failed or (not status and isinstance(report, Report) and report.is_empty)
            else status
        )

    record_and_end(
        "eBPF" if ebpf else "the proxy", ebpf or proxy, child, db, marker.mark, conclude, follower=follower
    )


def _call_each(functions: list[Callable[[], None]]) -> None:
    for function in functions:
        function()


def _serve(model: Model, port: int, db: str | None, is_strict: bool) -> NoReturn:
    from witty_insight.replay.port import HOST, PortSource
    from witty_insight.server.access import peer_uid

    with closing(Storing(store_path(db), summarise=True, environment=os.environ)) as storing:
        source = PortSource(model, port, lambda client, server: peer_uid(client, server) in (0, os.getuid()))
        recorder, marker = Recorder(source, storing, lambda _: None, lambda _: None), Marker(model.plan)
        recorder.mark = marker.mark
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: recorder.stop())
        say(
            f"replaying {model.plan.session} until Ctrl-C; use http://{HOST}:{port} in place of {model.plan.origins[0]}"
        )
        to_stderr("ready")
        recorder.record()
        summary = storing.summary()
    for line in (
        *(f"stored as session {id}" for id in (summary.session_ids if summary else ())),
        *storing.shortfall(),
    ):
        say(line)
    report = model.report()
    raise SystemExit(_tell(report, model, marker, is_strict) or report.is_empty or not storing.is_whole)


def _tell(report: object, model: Model, marker: Marker, is_strict: bool) -> bool:
    """Returns whether the replay has failed."""
    if not isinstance(report, Report):
        say("the proxy ended early, so nothing is known of how the replay went")
        return True
    for line in summary_lines(report, model.plan.session):
        (to_stderr if line.startswith(" ") else say)(line)
    if marker.escaped:
        say(
            f"{counted(marker.escaped, 'call')} ignored the proxy and reached a real model; use --port as its base URL"
        )
    elif report.is_empty and not (report.unanswered or model.is_base_url):
        say("no call reached the replay; if the client ignores HTTPS_PROXY, use --port as its base URL")
    return bool(marker.escaped) or report.has_failed(is_strict=is_strict)
