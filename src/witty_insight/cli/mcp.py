"""`mcp`: lets an agent look into its own past."""

from pathlib import Path

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.projects import project_of


@click.command("mcp")
@click.option(
    "--project",
    metavar="FOLDER",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The project whose sessions it may read. Default: the one that it starts in.",
)
@click.option("--all-projects", is_flag=True, help="Let it read the sessions of every project.")
@db_option
def command(project: Path | None, all_projects: bool, db: str | None) -> None:
    """Serve the recorded sessions to an agent, as a read-only MCP server on stdio."""
    if project and all_projects:
        raise click.UsageError("give --project or --all-projects, not both")
    from witty_insight.mcp_server import make_server

    folder = str((project or Path()).expanduser().resolve())
    make_server(store_place(db), None if all_projects else project_of(folder).root or folder).run()
