"""Messages on stderr."""

import os
import sys
from pathlib import Path

import click

from witty_insight.model.printable import printable


def say(message: str) -> None:
    to_stderr(f"witty-insight: {printable(message)}")


def to_stderr(line: str) -> None:
    try:
        click.echo(line, err=True)
    except OSError:
        # Nobody reads it. Python would try again as it exits, and then replace our status with 120.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
