"""`run`: record one command."""

from importlib import import_module

import click

from witty_insight import privilege
from witty_insight.capture.credential_files import CredentialFiles
from witty_insight.capture.source import Source
from witty_insight.cli.common import db_option, effects_option
from witty_insight.errors import WittyError
from witty_insight.process_name import set_process_name
from witty_insight.recording.child import Child
from witty_insight.render.terminal import say

_SUPERVISION = "witty_insight.cli.run_supervision"


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--capture",
    type=click.Choice(["auto", "ebpf", "proxy"]),
    default="auto",
    show_default=True,
    help="ebpf changes nothing in CMD's environment; proxy needs no privilege; auto takes eBPF where it can.",
)
@effects_option
@db_option
@click.argument("words", metavar="-- CMD...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(capture: str, effects: bool, db: str | None, words: tuple[str, ...]) -> None:
    """Run CMD and record its model calls.

    Its descendants are recorded too. Exits with CMD's status once all is stored.
    """
    set_process_name("witty-insight run")
    privilege.check_install_is_readable()
    means, source, child = _prepare(
        capture, CredentialFiles() if effects and capture != "proxy" else None, words
    )
    import_module(_SUPERVISION).record_and_end(means, source, child, db)


def _prepare(
    capture: str, credentials: CredentialFiles | None, words: tuple[str, ...]
) -> tuple[str, Source, Child]:
    """Afterwards, this process has no privilege."""
    if capture != "proxy":
        try:
            return "eBPF", *with_ebpf(credentials, words)
        except WittyError as error:
            if capture == "ebpf":
                raise
            say(f"recording through a proxy, as eBPF cannot be used ({error})")
    from witty_insight.capture.proxy.source import ProxySource

    privilege.give_up()
    proxy, child = ProxySource(), Child(words)
    proxy.start(child.pid, words)
    child.variables |= proxy.variables
    return "the proxy", proxy, child


def with_ebpf(credentials: CredentialFiles | None, words: tuple[str, ...]) -> tuple[Source, Child]:
    from witty_insight.capture.ebpf.command import CommandSource

    source = CommandSource(credentials)
    source.while_loading = lambda: import_module(_SUPERVISION)
    child = Child(words)
    try:
        source.attach(child.pid, words[0])
    except WittyError:
        child.discard()
        raise
    privilege.give_up()
    return source, child
