"""`run`: record one command."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

import click

from witty_insight import privilege
from witty_insight.capture.credential_files import CredentialFiles, with_link_targets
from witty_insight.cli.common import db_option, effects_option, on_finding_option, tag_option
from witty_insight.cli.run_contents import contents_option, start_follower
from witty_insight.cli.values import Parsed, Word
from witty_insight.errors import WittyError
from witty_insight.model.finding_kinds import KINDS
from witty_insight.model.tags import number_in, written
from witty_insight.process_name import set_process_name
from witty_insight.recording.child import Child
from witty_insight.recording.limits import Limits
from witty_insight.recording.roll_call import is_recorded_already
from witty_insight.recording.ticket import DECLINED, Ticket
from witty_insight.render.terminal import say

if TYPE_CHECKING:
    from witty_insight.capture.source import Source

_SUPERVISION = "witty_insight.cli.run_supervision"


def _dollars(text: str) -> float:
    amount = number_in(text.strip().removeprefix("$"))
    if amount is None or amount <= 0:
        raise ValueError("give an amount of US dollars above 0, such as 2.50")
    return amount


def _named_path(text: str) -> str:
    if not text:
        raise ValueError("give a file or a folder")
    return os.path.expanduser(text)  # noqa: PTH111 - it does not fail on an unknown user


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--capture",
    type=click.Choice(["auto", "ebpf", "proxy"]),
    default="auto",
    show_default=True,
    help="ebpf changes nothing in CMD's environment; proxy needs no privilege; auto takes eBPF where it can.",
)
@effects_option
@contents_option
@tag_option
@click.option("--max-calls", metavar="N", type=click.IntRange(1), help="End CMD once it has made N calls.")
@click.option(
    "--max-cost", metavar="USD", type=Parsed(_dollars), help="End CMD once its calls have cost this."
)
@click.option(
    "--stop-on",
    metavar="KIND",
    type=Word([*KINDS, "any"]),
    multiple=True,
    help="End CMD at a finding of this kind, or at all with `any`. Repeatable.",
)
@click.option(
    "--protect",
    metavar="PATH",
    type=Parsed(_named_path),
    multiple=True,
    help="Make a finding when a tool reads or changes this file or folder. Needs eBPF. Repeatable.",
)
@on_finding_option
@db_option
@click.option("--ticket", type=Path, hidden=True, help="For the shell functions of `init`.")
@click.argument("words", metavar="-- CMD...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    capture: str,
    effects: bool,
    contents: bool,
    tags: tuple[tuple[str, str], ...],
    max_calls: int | None,
    max_cost: float | None,
    stop_on: tuple[str, ...],
    protect: tuple[str, ...],
    on_finding: str | None,
    db: str | None,
    ticket: Path | None,
    words: tuple[str, ...],
) -> None:
    """Run CMD and record its model calls.

    Its descendants are recorded too, and an agent that outlives it goes on being recorded in the background.
    Exits with CMD's status once its calls are stored, or with 3 if it reached a limit.
    """
    if protect and (capture == "proxy" or not effects):
        raise WittyError("--protect needs effects, which only eBPF records, and only without --no-effects")
    if "protected_path" in stop_on and not protect:
        raise WittyError("--stop-on protected_path cannot be checked: name the paths with --protect")
    for path in filterfalse(os.path.lexists, protect):
        say(f"--protect {path} does not exist yet")
    protected = with_link_targets(protect)
    set_process_name("witty-insight run")
    from_shell = Ticket(ticket) if ticket else None
    with _or_left_to_shell(from_shell, words[0]) if from_shell else nullcontext():
        privilege.check_install_is_readable()
        follower = start_follower(words, db) if contents else None
        means, source, child = _prepare(
            capture, CredentialFiles(protected) if effects and capture != "proxy" else None, words
        )
        from msgspec.structs import replace

        supervision = import_module(_SUPERVISION)
        supervision.record_and_end(
            means,
            source,
            child,
            db,
            lambda exchange: replace(exchange, tags=written(dict(tags))),
            limits=Limits(max_calls, max_cost, stop_on),
            hook=on_finding,
            launch=supervision.Launch(words, from_shell, protected),
            follower=follower,
        )


@contextmanager
def _or_left_to_shell(ticket: Ticket, name: str) -> Iterator[None]:
    """Lets the shell function start the agent if there is nothing to record, or if we cannot."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # So that the function can tell Ctrl-C from a failure.
    if not shutil.which(name) or is_recorded_already():
        sys.exit(DECLINED)
    try:
        yield
    except WittyError as error:
        ticket.say(f"{name} runs unrecorded: {error}")
        sys.exit(DECLINED)


def _prepare(
    capture: str, credentials: CredentialFiles | None, words: tuple[str, ...]
) -> tuple[str, "Source", Child]:
    """Afterwards, this process has no privilege."""
    if capture != "proxy":
        try:
            return "eBPF", *with_ebpf(credentials, words)
        except WittyError as error:
            if capture == "ebpf":
                raise
            if credentials and credentials.protected:
                raise WittyError(f"--protect needs effects, and eBPF cannot be used ({error})") from None
            say(f"recording through a proxy, as eBPF cannot be used ({error})")
    from witty_insight.capture.proxy.source import ProxySource

    privilege.give_up()
    proxy, child = ProxySource(), Child(words)
    proxy.start(child.pid, words)
    child.variables |= proxy.variables
    return "the proxy", proxy, child


def with_ebpf(credentials: CredentialFiles | None, words: tuple[str, ...]) -> tuple["Source", Child]:
    from witty_insight.capture.ebpf.channel import Channel
    from witty_insight.capture.ebpf.command_files import command_files

    channel, child = Channel(credentials), Child(words)
    channel.open([f"--from-exec={child.pid}", "--files"])
    # The loader needs a sixth of a second, which is time for `ldd` and the rest of our imports.
    channel.name_files(command_files(words[0]))
    from witty_insight.capture.ebpf.source import EbpfSource

    import_module(_SUPERVISION)
    try:
        source = EbpfSource(channel)
    except WittyError:
        child.discard()
        raise
    privilege.give_up()
    return source, child
