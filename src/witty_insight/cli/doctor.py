"""`doctor`: what this machine can record, and what to do about the rest."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import click
from msgspec import Struct

from witty_insight import privilege
from witty_insight.capture.ebpf import requirements
from witty_insight.cli.common import db_option, store_path
from witty_insight.cli.output import json_option, print_json
from witty_insight.errors import WittyError
from witty_insight.model.printable import printable
from witty_insight.store.database import Database


class Check(Struct):
    name: str
    ok: bool
    detail: str
    """What was found, or what is wrong and its remedy."""


@click.command("doctor", context_settings={"allow_interspersed_args": False})
@click.option("--session", metavar="ID", help="Only explain how this session's calls were linked.")
@json_option
@db_option
@click.argument("words", metavar="[CMD]", nargs=-1, type=click.UNPROCESSED)
def command(session: str | None, as_json: bool, db: str | None, words: tuple[str, ...]) -> None:
    """Check what recording needs, and whether CMD's TLS can be read. CMD is not run.

    Exits with 1 if a check fails. With --session, the output ends in a profile to start from.
    """
    if session is not None:
        if words:
            raise click.UsageError("give --session or CMD, not both")
        from witty_insight.cli.doctor_session import print_session

        print_session(session, as_json, db)
        return
    checks = [_check(name, test) for name, test in requirements.CHECKS.items()]
    if all(check.ok for check in checks):
        checks.append(_check("privilege", _load))
    has_ebpf = all(check.ok for check in checks)
    checks.append(_check("store", lambda: _store(store_path(db))))
    if words:
        checks.append(_check("TLS", lambda: _tls(words[0])))
    if as_json:
        print_json(checks)
    else:
        for check in checks:
            mark = click.style("ok  ", fg="green") if check.ok else click.style("FAIL", fg="red")
            click.echo(f"{mark}  {check.name:<9}  {printable(check.detail)}")
        click.echo(
            "`run` will use eBPF." if has_ebpf else "`run` will use the proxy, and `watch` cannot be used."
        )
    if not all(check.ok for check in checks):
        raise SystemExit(1)


def _check(name: str, test: Callable[[], str]) -> Check:
    try:
        return Check(name, True, test())
    except WittyError as error:
        return Check(name, False, str(error))


def _load() -> str:
    from witty_insight.capture.ebpf.channel import Channel
    from witty_insight.capture.ebpf.source import EbpfSource

    (channel := Channel()).open([])
    EbpfSource(channel).stop()
    how = "sudo" if channel.uses_sudo or privilege.sudo_user() else "capabilities" if os.geteuid() else "root"
    return f"{how}; the kernel accepts the BPF program"


def _store(path: Path) -> str:
    if os.path.exists(path):  # noqa: PTH110 - Path.exists raises if access is denied
        database = Database(path, create=False)
        try:
            database.check_writable()
        finally:
            database.close()
    folder = next(folder for folder in path.absolute().parents if os.path.exists(folder))  # noqa: PTH110
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise WittyError(f"{path} cannot be written, as {folder} cannot: name another store with --db")
    free = shutil.disk_usage(folder).free
    if free < 10 << 20:
        raise WittyError(f"the disk of {path} is full: free some space, or name another store with --db")
    return f"{path}{'' if path.exists() else ' (to be made)'}, with {free / 1e9:,.1f} GB free"


def _tls(name: str) -> str:
    from witty_insight.capture.ebpf.tls_inventory import inventory

    return inventory(name)
