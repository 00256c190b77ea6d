"""The wire formats that are read. Where a call fits several, the earlier one here wins."""

from witty_insight.dialects import (
    anthropic,
    bedrock_converse,
    cohere,
    dashscope,
    gemini,
    gemini_interactions,
    ollama,
    openai_chat,
    openai_completions,
    openai_realtime,
    openai_responses,
)
from witty_insight.dialects.common import Dialect

DIALECTS: dict[str, Dialect] = {
    dialect.NAME: dialect
    for dialect in (
        openai_chat,
        anthropic,
        openai_realtime,
        openai_responses,
        gemini,
        bedrock_converse,
        dashscope,
        ollama,
        cohere,
        openai_completions,
        gemini_interactions,
    )
}
