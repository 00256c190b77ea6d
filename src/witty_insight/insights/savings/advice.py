"""The change that each saving asks for, in the terms of the agent's settings or of the API that was called."""

from witty_insight.insights.savings.layout import CUT_TO_TOKENS, OF_THE_CACHE, Prompt, SavingKind
from witty_insight.insights.savings.repricing import is_stored_whole
from witty_insight.insights.tokens import BYTES_A_TOKEN
from witty_insight.lineage.profile import Profile
from witty_insight.model.json_text import dumps

_MARK = '"cache_control": {"type": "ephemeral"}'
_CHANGING = {
    "tools": "Send the same `tools`, in the same order, in every call",
    "system": "Keep the system prompt fixed, and put what changes in the last message",
    "history": "Leave earlier messages as they were sent, and put what changes in the last one",
}
_FIXED: dict[SavingKind, str] = {
    "longer_cache": 'Keep the cache through the pauses: add "ttl": "1h" to each of the cache marks.',
    "unused_tools": "Take the tools that are never called out of `tools`, or disconnect their MCP server.",
    "repeated_result": "When a result is already in the context, have the tool say only that it is unchanged.",
    "oversized_result": (
        f"Cut these tools' results to {CUT_TO_TOKENS * BYTES_A_TOKEN:,} characters, and let the model ask for a range."
    ),
}


def advice(kind: SavingKind, prompts: list[Prompt], profile: Profile) -> tuple[str, str]:
    """The change, and an example of what it mends, if that needs one."""
    change, example = _for_own_code(kind, prompts)
    return profile.advice.get(kind, change), example


def _for_own_code(kind: SavingKind, prompts: list[Prompt]) -> tuple[str, str]:
    if kind in OF_THE_CACHE and (rules := prompts[0].rules) and rules.ignores_marks:
        own = "Use the provider's own Messages API, since this endpoint caches nothing. "
        rest, example = _for_own_code(kind, [prompts[0]._replace(rules=None), *prompts[1:]])
        return own + rest, example
    if kind == "longer_cache" and not any(is_stored_whole(prompt.step.usage) for prompt in prompts):
        return f"{_for_own_code('enable_cache', prompts)[0]} {_FIXED[kind]}", ""
    if kind == "enable_cache":
        if "bedrock" in prompts[0].step.call.host:
            point = '{"cachePoint": {"type": "default"}}'
            return (
                f"End the last message of each request with {point}; with InvokeModel, give its last block {_MARK}.",
                "",
            )
        return f"Add {_MARK} to the last content block of the last message in each request.", ""
    changes = (prompt.step.call.prompt_change for prompt in prompts if prompt.previous)
    if kind == "stable_prefix" and (change := next(filter(None, changes), None)):
        return f"{_CHANGING[change.where]}.", f"{dumps(change.before)} became {dumps(change.after)}"
    return _FIXED.get(kind, ""), ""
