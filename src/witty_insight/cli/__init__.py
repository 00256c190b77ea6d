"""The command line: one module a command."""

import gc
import importlib
from pathlib import Path

import click

from witty_insight import __version__
from witty_insight.errors import DEBUG_VARIABLE, WittyError, fault, start_debugging
from witty_insight.render.terminal import say

COMMANDS = {
    "run": "run",
    "init": "init",
    "replay": "replay",
    "watch": "watch",
    "demo": "demo",
    "doctor": "doctor",
    "import": "import_",
    "list": "list_",
    "show": "show",
    "context": "context",
    "tag": "tag",
    "findings": "findings",
    "effects": "effects",
    "diff": "diff",
    "blame": "blame",
    "restore": "restore",
    "usage": "usage",
    "savings": "savings",
    "quota": "quota",
    "search": "search",
    "compare": "compare",
    "export": "export",
    "validate": "validate",
    "otlp": "otlp",
    "serve": "serve",
    "mcp": "mcp",
    "ship": "ship",
    "expire": "expire",
    "prune": "prune",
    "rebuild": "rebuild",
}


class Commands(click.Group):
    """Imports a command only when it is asked for, so that none pays for another's libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = formatter.width - 6 - max(map(len, COMMANDS))
        helps = (click.Command(name, help=_help_of(module)) for name, module in COMMANDS.items())
        with formatter.section("Commands"):
            formatter.write_dl([(one.name or "", one.get_short_help_str(width)) for one in helps])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except WittyError as error:
            fault(error.__cause__ or error)
            say(str(error))
            ctx.exit(1)


def _help_of(module: str) -> str | None:
    """It is read from the source, since importing every command would take longer than running one."""
    import ast

    body = ast.parse(Path(__file__).with_name(f"{module}.py").read_bytes()).body
    return next(
        ast.get_docstring(one) for one in body if isinstance(one, ast.FunctionDef) and one.name == "command"
    )


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="witty-insight")
@click.option("--db", metavar="PATH", help="The store to use. Commands take this option too.")
@click.option("--debug", is_flag=True, help=f"Print a traceback for each fault, as {DEBUG_VARIABLE}=1 does.")
def cli(db: str | None, debug: bool) -> None:
    """Record the LLM calls of an unmodified agent, and export them as ATIF trajectories."""
    if debug:
        start_debugging()


def main() -> None:
    # Imports and parsed JSON make many objects and little garbage, and at the exit all of it goes anyway.
    gc.set_threshold(50_000)
    try:
        cli(prog_name="witty-insight")
    finally:
        gc.freeze()
