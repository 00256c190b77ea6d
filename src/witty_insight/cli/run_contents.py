"""Starts the process that follows the workspace. This comes first, so that it reads while the capture starts."""

import os
import socket
from contextlib import suppress

import click

from witty_insight import privilege
from witty_insight.capture.credential_files import CredentialFiles
from witty_insight.cli.common import chosen_place
from witty_insight.errors import fault
from witty_insight.paths import own_store
from witty_insight.process_name import set_process_name
from witty_insight.recording.forking import fork_into_background

contents_option = click.option(
    "--contents/--no-contents",
    default=True,
    help="Whether to keep what each step did to the workspace's files, for diff, blame and restore. Default: yes.",
)


def start_follower(words: tuple[str, ...], db: str | None) -> socket.socket:
    """It ends when its socket is closed."""
    ours, theirs = socket.socketpair()
    outputs = set()
    for number in (1, 2):
        with suppress(OSError):
            outputs.add(((status := os.fstat(number)).st_ino, status.st_dev))
    if fork_into_background(ours.close):
        theirs.close()
        return ours
    try:
        set_process_name("witty-insight files")
        privilege.give_up()
        from witty_insight.workspace.follower import Follower

        follower = Follower(words, own_store(chosen_place(db)), outputs, CredentialFiles().hold)
        follower.serve(theirs)
    except Exception as error:  # The recorder says that we have gone.
        fault(error)
    finally:
        os._exit(0)
