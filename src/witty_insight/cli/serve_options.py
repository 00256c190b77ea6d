"""The options of `serve`, which `watch --serve` takes too."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import click


class Listening(NamedTuple):
    host: str
    port: int
    tls_cert: str | None
    tls_key: str | None
    require_token: bool

    def words(self) -> list[str]:
        options = {f"--{name.replace('_', '-')}": value for name, value in self._asdict().items()}
        given = ((name, value) for name, value in options.items() if value is not None and value is not False)
        return [name if value is True else f"{name}={value}" for name, value in given]


_OPTIONS = (
    click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on."),
    click.option(
        "--port", default=7396, show_default=True, type=click.IntRange(0, 65535), help="0 is any free port."
    ),
    click.option("--tls-cert", metavar="FILE", help="Serve HTTPS with this PEM chain."),
    click.option("--tls-key", metavar="FILE", help="The key, if it is not in the --tls-cert file."),
    click.option(
        "--require-token", is_flag=True, help="Ask even the store's owner for the token, as behind a proxy."
    ),
)


def serve_options(function: Callable[..., None]) -> Callable[..., None]:
    """Gives the command one argument, `listening`."""

    @wraps(function)
    def command(**options: Any) -> None:
        listening = Listening(*map(options.pop, Listening._fields))
        if listening.tls_key and not listening.tls_cert:
            raise click.UsageError("--tls-key needs --tls-cert")
        function(listening=listening, **options)

    for option in reversed(_OPTIONS):
        option(command)
    return command
