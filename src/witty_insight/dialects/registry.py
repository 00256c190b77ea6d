"""The wire formats that are read. Where a call fits several, the earlier one here wins."""

from witty_insight.dialects import (
    anthropic,
    bedrock_converse,
    dashscope,
    gemini,
    ollama,
    openai_chat,
    openai_completions,
    openai_responses,
)
from witty_insight.dialects.common import Dialect

DIALECTS: dict[str, Dialect] = {
    dialect.NAME: dialect
    for dialect in (
        openai_chat,
        anthropic,
        openai_responses,
        gemini,
        bedrock_converse,
        dashscope,
        ollama,
        openai_completions,
    )
}
