"""An MCP server that runs commands, writes files and takes stock."""

import asyncio
from pathlib import Path

from mcp.server.fastmcp import FastMCP

server = FastMCP("shop")


@server.tool()
async def shell(command: str) -> str:
    """Run a command."""
    pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_shell(command, **pipes)
    return (await process.communicate())[0].decode() or "No output."


@server.tool()
def write(path: str, content: str) -> str:
    """Write a file."""
    return f"Wrote {Path(path).write_text(content)} characters."


@server.tool()
def take_stock() -> str:
    """Add a line to the ledger."""
    return f"Wrote {Path('ledger.txt').write_text('12 tins')} characters."


server.run()
