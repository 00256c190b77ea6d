"""An AutoGen agent whose tools are all in one long-lived MCP server."""

import asyncio
import os
import sys
from pathlib import Path

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from autogen_ext.tools.mcp import McpWorkbench, StdioServerParams


async def main():
    arguments = [str(Path(__file__).with_name("mcp_shop.py"))]
    server = StdioServerParams(
        command=sys.executable, args=arguments, env=dict(os.environ), read_timeout_seconds=60
    )
    async with McpWorkbench(server) as workbench:
        model = OpenAIChatCompletionClient(model="gpt-4o")
        await AssistantAgent("keeper", model, workbench=workbench, max_tool_iterations=9).run(
            task="Tidy the shop."
        )


asyncio.run(main())
